"""Compresses the events between a prompt and its result into one row, called a pack.

Frames repeat their ids, paths and field names, so a turn compresses to a seventh of its size.
Prompts, results and the recorder's own events stay uncompressed, so that any SQLite client can
query them.
"""

import io
from collections.abc import Iterator

import msgspec
from isal import isal_zlib

from acreplay.model import event_kinds
from acreplay.model.events import DECODE_ERRORS, Event

PACK_KIND = "pack"
"""The `kind` of a pack's row. Its `seq` and `time` are those of its last event."""
UNCOMPRESSED_KINDS = (
    event_kinds.APP_USER,
    event_kinds.CLI_RESULT,
    event_kinds.STARTED,
    event_kinds.CONTEXT,
    event_kinds.GAP,
    event_kinds.REMOVED,
    event_kinds.ENDED,
)
MAX_PACK_EVENTS = 200
_MIN_PACK_BYTES = 1000

type EventRow = tuple[int, int, str, bytes | str, int | None]
"""The columns `seq`, `time`, `kind`, `body` and `size` (a pack's uncompressed byte count)."""

_PACK_DECODER = msgspec.json.Decoder(list[tuple[int, int, str, msgspec.Raw]])
_HEADERS_DECODER = msgspec.json.Decoder(list[Event])
_LINE_FEED = ord("\n")
_BODY_PLACEHOLDER = msgspec.Raw(b"\n")
_encode_json = msgspec.json.Encoder().encode


def build_rows(events: list[Event]) -> Iterator[EventRow]:
    """Yield the rows that store `events`.

    Trailing events stay uncompressed until an event of `UNCOMPRESSED_KINDS` follows them or their
    count reaches `MAX_PACK_EVENTS`.
    """
    pending_events: list[Event] = []
    for event in events:
        if event.kind in UNCOMPRESSED_KINDS:
            yield from _build_pack_rows(pending_events)
            yield _build_uncompressed_row(event)
            pending_events = []
        else:
            pending_events.append(event)
            if len(pending_events) == MAX_PACK_EVENTS:
                yield from _build_pack_rows(pending_events)
                pending_events = []
    yield from map(_build_uncompressed_row, pending_events)


def _build_uncompressed_row(event: Event) -> EventRow:
    return event.seq, event.time, event.kind, event.body.decode(errors="replace"), None


def _build_pack_rows(events: list[Event]) -> list[EventRow]:
    """Compress the JSON array [[seq, time, kind, body], ...], with each body on its own line."""
    headers = _encode_json([(e.seq, e.time, e.kind, _BODY_PLACEHOLDER) for e in events])
    lines = [b""] * (2 * len(events) + 1)
    lines[::2], lines[1::2] = headers.split(b"\n"), [event.body for event in events]
    pack_json = b"\n".join(lines)
    if (
        len(pack_json) < _MIN_PACK_BYTES
        or any(_LINE_FEED in event.body for event in events)
        or not _is_valid_pack(pack_json)
    ):
        # One malformed body would make the whole pack undecodable.
        return [_build_uncompressed_row(event) for event in events]
    return [
        (
            events[-1].seq,
            events[-1].time,
            PACK_KIND,
            isal_zlib.compress(pack_json, 1),
            len(pack_json),
        )
    ]


def _is_valid_pack(pack_json: bytes) -> bool:
    try:
        return bool(_PACK_DECODER.decode(pack_json))
    except DECODE_ERRORS:
        return False


def decompress_pack(data: bytes) -> bytes:
    """ISA-L decompresses the zlib format in less than half the time of `zlib`."""
    try:
        return isal_zlib.decompress(data, bufsize=8 * len(data) + 1)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub declares an instance.
        return b""


def decode_pack(pack_json: bytes, after_seq: int) -> list[Event]:
    """Return the events with `seq` above `after_seq`. A corrupt pack has none, leaving a gap."""
    lines = io.BytesIO(pack_json).readlines()  # Three times as fast as `split`.
    try:
        events = _HEADERS_DECODER.decode(b'""'.join(lines[::2]))
    except DECODE_ERRORS:
        return []
    for event, line in zip(events, lines[1::2], strict=False):
        event.body = line[:-1]
    if not events or events[0].seq > after_seq:
        return events
    return [event for event in events if event.seq > after_seq]
