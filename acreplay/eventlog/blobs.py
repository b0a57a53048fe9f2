"""Deduplicates large JSON values as content-addressed blobs.

A tool's output occurs in up to four frames, and every session repeats the CLI's lists of tools and
commands and the project's instructions. In a stored body, such a value is replaced by a reference
to the `texts` table.
"""

import hashlib
import re
from collections.abc import Callable, Iterator

import msgspec

MIN_BLOB_BYTES = 4096
_MIN_BOILERPLATE_BYTES = 1024
_MIN_CONTEXT_BYTES = 256
_BOILERPLATE_KEYS = frozenset({
    "agents", "commands", "models", "skills", "slash_commands", "systemPrompt", "tools",
})  # fmt: skip

# Compact JSON never contains a raw tab, so recorded content cannot match a reference.
REFERENCE_MARKER = ord("\t")
_REFERENCE_PATTERN = re.compile(rb'\{"\$text":\t"([0-9a-f]{32})"\}')

_OBJECT_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


def has_context(body: bytes) -> bool:
    """Return whether `body` has text that repeats in every session, such as CLAUDE.md."""
    return len(body) >= _MIN_CONTEXT_BYTES and (
        b'"contextTexts"' in body or b'"isSynthetic"' in body or b'"isMeta"' in body
    )


def extract_blobs(body: bytes, blobs_by_digest: dict[str, bytes]) -> bytes:
    """Replace the large values in `body` with references, and add them to `blobs_by_digest`."""
    min_bytes = _MIN_CONTEXT_BYTES if has_context(body) else MIN_BLOB_BYTES
    try:
        return bytes(_extract_from_value(msgspec.Raw(body), "", min_bytes, blobs_by_digest))
    except msgspec.DecodeError, RecursionError:
        return body


def _extract_from_value(
    value: msgspec.Raw, key: str, min_bytes: int, blobs_by_digest: dict[str, bytes]
) -> msgspec.Raw:
    is_boilerplate = key in _BOILERPLATE_KEYS
    if len(value) < (_MIN_BOILERPLATE_BYTES if is_boilerplate else min_bytes):
        return value
    first_byte = bytes(memoryview(value)[:1])
    if first_byte == b"{" and not is_boilerplate:
        fields = {
            k: _extract_from_value(v, k, min_bytes, blobs_by_digest)
            for k, v in _OBJECT_DECODER.decode(value).items()
        }
        return msgspec.Raw(msgspec.json.encode(fields))
    if first_byte == b"[" and not is_boilerplate:
        items = [
            _extract_from_value(item, "", min_bytes, blobs_by_digest)
            for item in _ARRAY_DECODER.decode(value)
        ]
        return msgspec.Raw(msgspec.json.encode(items))
    digest = hashlib.sha256(value).hexdigest()[:32]
    blobs_by_digest[digest] = bytes(value)
    return msgspec.Raw(b'{"$text":\t"%s"}' % digest.encode())


def resolve_references(body: bytes, load_blob: Callable[[str], bytes]) -> bytes:
    """Invert `extract_blobs`. `load_blob` returns the value for a digest."""
    parts = _REFERENCE_PATTERN.split(body)
    parts[1::2] = [load_blob(digest.decode()) for digest in parts[1::2]]
    return b"".join(parts)


def find_referenced_digests(body: bytes) -> Iterator[str]:
    """Return the digests of the blobs that the stored `body` references."""
    return (digest.decode() for digest in _REFERENCE_PATTERN.findall(body))
