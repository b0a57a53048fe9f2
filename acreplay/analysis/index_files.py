"""Locates and locks index files, and detects changed logs and code without opening a log.

Each index has a state file, which is also its lock. The state is cleared before a write and stored
after it, with the version of the index file. So an index whose writer was killed, or that another
program changed, has no valid state and is rebuilt.
"""

import fcntl
import functools
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from acreplay._util.paths import LogPath
from acreplay.errors import AcreplayError
from acreplay.eventlog.spill import DIRECTORY_SUFFIX, has_spills
from acreplay.settings.variables import Settings

TIMESTAMP_RESOLUTION_NS = 20_000_000
"""A file that changed this recently can change again without a new timestamp."""
_MAX_UNUSED_SECONDS = 30 * 86_400
_SOURCE_PACKAGES = ("_util", "analysis", "archive", "emitter", "eventlog", "logset", "model")


class IndexState(msgspec.Struct):
    sources: list[str] = []
    fingerprint: str = ""
    """A digest of the code and the masking settings that built the index."""
    index_version: str | None = None
    sources_version: str | None = None
    """A digest of the versions of all logs, if all are files and were readable."""
    has_full_text: bool = False


class LockedIndexFile:
    def __init__(self, path: Path, state_file: BinaryIO) -> None:
        self.path, self._state_file = path, state_file
        try:
            self.state = msgspec.json.decode(state_file.read(), type=IndexState)
        except msgspec.DecodeError, UnicodeError:
            self.state = IndexState()

    @property
    def is_intact(self) -> bool:
        version = self.state.index_version
        return version is not None and version == self._read_version()

    def _read_version(self) -> str | None:
        with suppress(FileNotFoundError):
            return _format_version(self.path.stat())
        return None

    def clear_state(self) -> None:
        self._state_file.truncate(0)
        self._state_file.seek(0)

    def store_state(self, state: IndexState) -> None:
        state.index_version = self._read_version()
        self.clear_state()
        self._state_file.write(msgspec.json.encode(state))
        self.state = state

    def remove_index(self) -> None:
        self.clear_state()
        self.state = IndexState()
        self.path.unlink(missing_ok=True)


def compute_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def format_log_name(path: LogPath) -> str:
    name = path if isinstance(path, str) else os.path.abspath(path)
    return os.fsencode(name).decode(errors="backslashreplace")


def get_index_path(paths: Sequence[LogPath], *, is_partial: bool = False) -> Path:
    """`is_partial` selects a second index, for the part of an archive that a filter lists."""
    names = {p.rstrip("/") if isinstance(p, str) else os.path.realpath(p) for p in paths}
    return Settings().cache_directory / f"index-{compute_digest((sorted(names), is_partial))}.db"


def list_index_paths() -> list[Path]:
    return sorted(Settings().cache_directory.glob("index-*.db"))


@contextmanager
def lock_index_file(path: Path, *, wait: bool = True) -> Iterator[LockedIndexFile]:
    """Without `wait`, raise `BlockingIOError` if another process has the lock."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path.with_suffix(".state"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise AcreplayError(
            f"The index can't be stored in {path.parent}: {error.strerror}. "
            "Set ACREPLAY_CACHE_DIR to a writable directory."
        ) from None
    with open(descriptor, "r+b", buffering=0) as state_file:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield LockedIndexFile(path, state_file)


def remove_obsolete_indexes() -> None:
    """Remove each index that is unused for 30 days, or has a source that no longer exists."""
    for path in list_index_paths():
        with suppress(OSError), lock_index_file(path, wait=False) as file:
            unused_seconds = time.time() - path.with_suffix(".state").stat().st_mtime
            local_sources = filter(os.path.isabs, file.state.sources)
            if (
                not file.is_intact
                or unused_seconds > _MAX_UNUSED_SECONDS
                or not all(map(os.path.exists, local_sources))
            ):
                file.remove_index()


@functools.cache
def compute_code_digest() -> str:
    """Return a digest of the source files that determine the rows of an index."""
    digest, root = hashlib.sha256(), Path(__file__).parent.parent
    for package in _SOURCE_PACKAGES:
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _format_version(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def read_file_versions(paths: Iterable[LogPath]) -> dict[str, str | None]:
    """Return the version of each log in `paths` by absolute path, with one `stat` for each.

    The version is None if `stat` can't detect a change: for an archive, a log with spill
    segments, a log that changed just now, and a path that can't be read.
    """
    versions: dict[str, str | None] = {}
    max_time_ns = time.time_ns() - TIMESTAMP_RESOLUTION_NS

    def add_file(path: str, *, may_be_link: bool) -> None:
        if path not in versions and not (may_be_link and has_spills(Path(path))):
            with suppress(OSError):
                if (status := os.stat(path)).st_ctime_ns < max_time_ns:
                    versions[path] = _format_version(status)
        versions.setdefault(path, None)

    def add_directory(directory: str) -> None:
        try:
            entries = list(os.scandir(directory))
        except OSError:
            versions[directory] = None
            return
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if entry.name.endswith(".db"):
                    add_file(entry.path, may_be_link=entry.is_symlink())
                continue
            if entry.name.endswith(f".db{DIRECTORY_SUFFIX}"):
                versions[entry.path.removesuffix(DIRECTORY_SUFFIX)] = None
            add_directory(entry.path)

    for path in paths:
        if isinstance(path, str):
            versions[path] = None
        elif os.path.isdir(path):
            add_directory(os.path.abspath(path))
        else:
            add_file(os.path.abspath(path), may_be_link=True)
    return versions
