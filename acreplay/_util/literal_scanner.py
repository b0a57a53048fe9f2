"""Searches bytes for many literals in one pass."""

from collections.abc import Callable, Sequence

import hyperscan


class LiteralScanner:
    """A thread-safe search for `literals` that ignores ASCII case."""

    def __init__(self, literals: Sequence[bytes]) -> None:
        self._database = hyperscan.Database()
        self._database.compile(
            expressions=literals,
            ids=list(range(len(literals))),
            flags=hyperscan.HS_FLAG_CASELESS,
            literal=True,
        )
        self._idle_scratches: list[hyperscan.Scratch] = []
        """Each concurrent scan needs its own scratch space."""

    def find_matches(self, data: bytes) -> list[tuple[int, int]]:
        """Return the end offset and the literal's index of each occurrence, in ascending order."""
        matches: list[tuple[int, int]] = []
        self._scan_data(data, lambda index, _, end, *__: matches.append((end, index)))
        matches.sort()
        return matches

    def has_match(self, data: bytes) -> bool:
        try:
            self._scan_data(data, lambda *_: True)
        except hyperscan.ScanTerminated:
            return True
        return False

    def _scan_data(self, data: bytes, on_match: Callable[..., bool | None]) -> None:
        try:
            scratch = self._idle_scratches.pop()
        except IndexError:
            scratch = hyperscan.Scratch(self._database)
        try:
            self._database.scan(data, on_match, scratch=scratch)
        finally:
            self._idle_scratches.append(scratch)


def encode_characters(text: str) -> bytes:
    """Return one byte for each character, so that the offset of a match is an index into `text`."""
    return text.encode("ascii", "replace")
