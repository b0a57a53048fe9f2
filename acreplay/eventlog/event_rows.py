"""Converts between events and the rows of `events` and `texts`. The caller has the transaction."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap

from isal import isal_zlib

from acreplay.eventlog import blobs, compression
from acreplay.model import event_kinds
from acreplay.model.events import Event

SELECT_EVENTS = (
    "SELECT seq, CAST(time AS INTEGER), CAST(kind AS TEXT), CAST(body AS BLOB)"
    " FROM events WHERE recording = ? AND seq > ? ORDER BY seq"
)
# Rows of these kinds are never merged into a later pack.
_FINAL_KINDS = (compression.PACK_KIND, *compression.UNCOMPRESSED_KINDS)
_CONTEXT_KINDS = (event_kinds.CLI_TRANSCRIPT_MIRROR, event_kinds.CLI_USER)
_SELECT_LAST_FINAL_SEQ = (
    f"SELECT seq FROM events WHERE recording = ? AND kind IN {_FINAL_KINDS}"
    " ORDER BY seq DESC LIMIT 1"
)


def decode_row(
    row: tuple[int, int, str, bytes], after_seq: int, load_blob: Callable[[str], bytes] | None
) -> Iterable[Event]:
    """Return the events above `after_seq` in a row of `SELECT_EVENTS`.

    Blob references are resolved if `load_blob` is given.
    """
    seq, time_ns, kind, body = row
    if kind == compression.PACK_KIND:
        body = compression.decompress_pack(body)
        events = compression.decode_pack(body, after_seq)
    else:
        events = [Event(seq, time_ns, kind, body)]
    if load_blob and blobs.REFERENCE_MARKER in body:
        return _resolve_blobs(events, load_blob)
    return events


def _resolve_blobs(events: list[Event], load_blob: Callable[[str], bytes]) -> Iterator[Event]:
    """Resolve the references of one event at a time, because blobs can be large."""
    for event in events:
        if blobs.REFERENCE_MARKER in event.body:
            body = blobs.resolve_references(event.body, load_blob)
            yield Event(event.seq, event.time, event.kind, body)
        else:
            yield event


def insert_events(db: sqlite3.Connection, recording_id: int, events: list[Event]) -> None:
    """Insert `events`. A pack that they complete includes the rows of earlier batches."""
    if not events:
        return
    [(last_final_seq,)] = db.execute(_SELECT_LAST_FINAL_SEQ, (recording_id,)).fetchall() or [(-1,)]
    is_pack_full = events[-1].seq - last_final_seq >= compression.MAX_PACK_EVENTS
    if is_pack_full or any(event.kind in compression.UNCOMPRESSED_KINDS for event in events):
        stored_events = list(
            starmap(Event, db.execute(SELECT_EVENTS, (recording_id, last_final_seq)))
        )
        if stored_events:
            db.execute(
                "DELETE FROM events WHERE recording = ? AND seq > ?", (recording_id, last_final_seq)
            )
        events = stored_events + events
    rows = [(recording_id, *row) for row in compression.build_rows(events)]
    db.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)


def remove_recordings(db: sqlite3.Connection, id_rows: list[tuple[int]]) -> None:
    for table in ("events", "sessions", "settled"):
        db.executemany(f"DELETE FROM {table} WHERE recording = ?", id_rows)
    db.executemany("DELETE FROM recordings WHERE id = ?", id_rows)


def extract_event_blobs(event: Event, blobs_by_digest: dict[str, bytes]) -> Event:
    is_small = len(event.body) < blobs.MIN_BLOB_BYTES
    if is_small and not (event.kind in _CONTEXT_KINDS and blobs.has_context(event.body)):
        return event
    return Event(
        event.seq, event.time, event.kind, blobs.extract_blobs(event.body, blobs_by_digest)
    )


def insert_blobs(db: sqlite3.Connection, blobs_by_digest: dict[str, bytes]) -> None:
    """Insert new blobs, compressed in the SQLite Archive format that the `sqlite3` shell reads."""
    for digest, blob in blobs_by_digest.items():
        if not db.execute("SELECT 1 FROM texts WHERE hash = ?", (digest,)).fetchall():
            data = min(blob, isal_zlib.compress(blob, 1), key=len)
            db.execute("INSERT INTO texts VALUES (?, ?, ?)", (digest, len(blob), data))


def store_blobs(db: sqlite3.Connection, events: list[Event]) -> list[Event]:
    """Insert the blobs of `events`, and return the events with references to them."""
    blobs_by_digest: dict[str, bytes] = {}
    events = [extract_event_blobs(event, blobs_by_digest) for event in events]
    insert_blobs(db, blobs_by_digest)
    return events
