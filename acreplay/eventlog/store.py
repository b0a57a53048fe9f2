"""Reads and appends the events of a log. Every read includes the unmerged spill segments."""

import hashlib
import sqlite3
import sys
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched, chain, starmap

import msgspec
from isal import isal_zlib

from acreplay.errors import LogError
from acreplay.eventlog import scores
from acreplay.eventlog.connection import Connection
from acreplay.eventlog.event_rows import (
    SELECT_EVENTS,
    decode_row,
    extract_event_blobs,
    insert_blobs,
    insert_events,
    store_blobs,
)
from acreplay.eventlog.liveness import has_process_exited
from acreplay.eventlog.segments import Segment, SegmentHeader
from acreplay.eventlog.spill import SpillFile
from acreplay.model import event_kinds
from acreplay.model.events import Event
from acreplay.model.scores import Score

IMPORTED_UID_PREFIX = "import-"
"""Prefix of the uid of a recording that was imported from a transcript."""

MERGE_TRANSACTION_BYTES = 4 << 20

_PAGE_SIZE = 200
_ROWS_PER_BATCH = 40
_MAX_CACHED_BLOBS = 64
_MAX_BLOB_CACHE_BYTES = 4 << 20
_SELECT_RECORDINGS = (
    "SELECT id, uid, started, alive, ended, process,"
    " (SELECT coalesce(max(seq), -1) FROM events WHERE recording = id) FROM recordings"
)


class RecordingInfo(msgspec.Struct, frozen=True):
    """A row of the `recordings` table, updated from the recording's spill segments."""

    id: int
    """Negative for a recording that was found in its spill segments. It stays valid for reading."""
    uid: str
    started_ns: int
    last_heartbeat_ns: int
    ended_ns: int | None
    process: str | None
    last_seq: int

    def has_ended(self) -> bool:
        """Return whether the recording has ended or its process has exited."""
        return self.ended_ns is not None or has_process_exited(self.process, self.last_heartbeat_ns)


class EventBatch(msgspec.Struct):
    """New events of recording `uid`, and the session ids to index it under."""

    uid: str
    events: list[Event] = []
    session_ids: list[str] = []
    build_preamble: Callable[[], EventBatch] | None = None
    """Returns what to write before `events` if the log does not contain the recording."""


class EventLog(Connection):
    """Connection that reads and writes the recordings and events of one log."""

    damaged_segments: Mapping[str, LogError] = {}
    """Always empty: a log reports damage through its events."""
    _uids_by_spilled_id: Mapping[int, str] = {}

    def list_recordings(
        self, session_ids: Sequence[str] = (), after_id: int = 0
    ) -> Iterator[RecordingInfo]:
        """Yield the recordings with an id above `after_id`, filtered by `session_ids` if given.

        Recordings that exist only in spill segments come last, regardless of `after_id`.
        """
        headers, initial_after_id = self.spills.read_last_headers(), after_id
        query = f"{_SELECT_RECORDINGS} WHERE id > ?"
        if session_ids:
            placeholders = ", ".join("?" * len(session_ids))
            query += f" AND id IN (SELECT recording FROM sessions WHERE id IN ({placeholders}))"
        while rows := self.fetch_rows(
            f"{query} ORDER BY id LIMIT {_PAGE_SIZE}", (after_id, *session_ids)
        ):
            for recording in starmap(RecordingInfo, rows):
                yield _apply_header(recording, headers.pop(recording.uid, None))
            if len(rows) < _PAGE_SIZE:
                break
            after_id = rows[-1][0]
        for uid, header in headers.items():
            stored_id = self._find_stored_id(uid)
            if (stored_id is None or stored_id > initial_after_id) and (
                not session_ids or set(session_ids).intersection(header.recording.session_ids)
            ):
                yield _build_spilled_recording(header)

    def find_recording(self, uid: str) -> RecordingInfo | None:
        header = self.spills.read_last_header(uid) if self.spills.path.exists() else None
        if rows := self.fetch_rows(f"{_SELECT_RECORDINGS} WHERE uid = ?", (uid,)):
            return _apply_header(RecordingInfo(*rows[0]), header)
        return _build_spilled_recording(header) if header else None

    def _find_stored_id(self, uid: str) -> int | None:
        rows = self.fetch_rows("SELECT id FROM recordings WHERE uid = ?", (uid,))
        return rows[0][0] if rows else None

    def _find_uid(self, recording_id: int) -> str | None:
        if recording_id >= 0:
            rows = self.fetch_rows("SELECT uid FROM recordings WHERE id = ?", (recording_id,))
            return rows[0][0] if rows else None
        if recording_id not in self._uids_by_spilled_id:
            self._uids_by_spilled_id = {_derive_spilled_id(u): u for u in self.spills.list_uids()}
        if recording_id not in self._uids_by_spilled_id:  # It was merged after it was listed.
            rows = self.fetch_rows("SELECT uid FROM recordings")
            self._uids_by_spilled_id = {_derive_spilled_id(uid): uid for (uid,) in rows}
        return self._uids_by_spilled_id.get(recording_id)

    def get_last_recording_id(self) -> int:
        return int(self.fetch_rows("SELECT coalesce(max(id), 0) FROM recordings")[0][0])

    def list_last_recording_ids(self) -> list[tuple[str, int]]:
        """Return each session id with the id of the last recording that contains it.

        For a session with spill segments it is `sys.maxsize`: any recording may be its last.
        """
        spilled_ids = {
            session_id: sys.maxsize
            for header in self.spills.read_last_headers().values()
            for session_id in header.recording.session_ids
        }
        rows = self.fetch_rows("SELECT id, max(recording) FROM sessions GROUP BY id")
        return list((dict(rows) | spilled_ids).items())

    def list_session_time_ranges(self, session_id: str | None = None) -> list[tuple[str, int, int]]:
        """Return (session id, start, end) bounds of each session's turns, without decoding them.

        With `session_id`, the result is limited to that session.
        """
        time_query = "SELECT time FROM events WHERE events.recording = sessions.recording"
        headers = self.spills.read_last_headers().values()
        rows = self.fetch_rows(
            "SELECT sessions.id,"
            f" min(coalesce(({time_query} AND kind = '{event_kinds.APP_USER}'"
            " ORDER BY seq), started)),"
            f" max(coalesce(({time_query} ORDER BY seq DESC), started))"
            " FROM sessions JOIN recordings ON recordings.id = recording"
            f" {'' if session_id is None else 'WHERE sessions.id = ?'} GROUP BY sessions.id",
            () if session_id is None else (session_id,),
        )
        ranges = {id: (start, end) for id, start, end in rows}
        for header in headers:
            for id in header.recording.session_ids:
                if session_id in (None, id):
                    start, end = ranges.get(id, (header.recording.started_ns, 0))
                    ranges[id] = start, max(end, header.last_time_ns)
        return [(id, start, end) for id, (start, end) in ranges.items()]

    def list_recorded_time_ranges(self, session_id: str) -> list[tuple[int, int]]:
        """Return the start and last heartbeat of each non-imported recording of `session_id`."""
        spilled_ranges = [
            (header.recording.started_ns, header.recording.written_ns)
            for header in self.spills.read_last_headers().values()
            if session_id in header.recording.session_ids
        ]
        return spilled_ranges + self.fetch_rows(
            "SELECT started, alive FROM sessions JOIN recordings ON recordings.id = recording"
            " WHERE sessions.id = ? AND uid NOT LIKE ?",
            (session_id, f"{IMPORTED_UID_PREFIX}%"),
        )

    def read_timed_scores(self, session_id: str) -> list[tuple[int, str, list[Score]]]:
        return scores.read_timed_scores(self, session_id)

    def list_score_versions(self) -> dict[str, Hashable]:
        return scores.list_score_versions(self)

    def list_session_ids(self, recording: RecordingInfo) -> list[str]:
        header = self.spills.read_last_header(recording.uid) if self.spills.path.exists() else None
        rows = self.fetch_rows("SELECT id FROM sessions WHERE recording = ?", (recording.id,))
        return [id for (id,) in rows] + (header.recording.session_ids if header else [])

    def list_session_logs(self, session_id: str) -> list[EventLog]:
        return [self]

    def store_scores(
        self, evaluator_id: str, session_id: str, scores_by_key: dict[str, list[Score]]
    ) -> None:
        scores.store_scores(self, evaluator_id, session_id, scores_by_key)

    def read_stored_bodies(self, recording_id: int) -> Iterator[bytes]:
        """Return the event bodies with blob references unresolved, which reads far fewer bytes."""
        return (event.body for page in self._read_pages(recording_id, -1, None) for event in page)

    def read_events(self, recording_id: int, after_seq: int = -1) -> Iterator[Event]:
        """Return the recording's events with `seq` above `after_seq`."""
        load_blob = partial(self._load_blob, cache={})
        return chain.from_iterable(self._read_pages(recording_id, after_seq, load_blob))

    def _read_pages(
        self, recording_id: int, after_seq: int, load_blob: Callable[[str], bytes] | None
    ) -> Iterator[Iterable[Event]]:
        """Yield the events of each row, then those of each spill segment."""
        may_have_spills = recording_id < 0 or self.spills.path.exists()
        if not (may_have_spills and (uid := self._find_uid(recording_id))):
            yield from self._read_rows(recording_id, after_seq, load_blob)
            return
        while True:
            files = self.spills.list_files(uid)
            if (stored_id := self._find_stored_id(uid)) is not None:
                after_seq = yield from self._read_rows(stored_id, after_seq, load_blob)
            for file in files:
                if file.last_seq <= after_seq:
                    continue
                if (result := file.read_segment()) is None:
                    break  # It was merged, so the log has new rows.
                segment, _ = result
                if after_seq < 0:
                    yield segment.preamble
                yield [event for event in segment.events if event.seq > after_seq]
                after_seq = file.last_seq
            else:
                return

    def _read_rows(
        self, recording_id: int, after_seq: int, load_blob: Callable[[str], bytes] | None
    ) -> Generator[Iterable[Event], None, int]:
        """Yield the events of each row, and return the last sequence number.

        Blob references are resolved if `load_blob` is given. No lock is held between pages.
        """
        while True:
            rows = self.fetch_rows(f"{SELECT_EVENTS} LIMIT {_PAGE_SIZE}", (recording_id, after_seq))
            # Decoding several rows before the fold resumes keeps each in the CPU's caches.
            for batch in batched(rows, _ROWS_PER_BATCH, strict=False):
                yield from [decode_row(row, after_seq, load_blob) for row in batch]
            after_seq = rows[-1][0] if rows else after_seq
            if len(rows) < _PAGE_SIZE:
                return after_seq

    def _load_blob(self, digest: str, cache: dict[str, bytes]) -> bytes:
        if digest not in cache:
            if (
                len(cache) >= _MAX_CACHED_BLOBS
                or sum(map(len, cache.values())) > _MAX_BLOB_CACHE_BYTES
            ):
                cache.clear()
            try:
                [(size, data)] = self.fetch_rows(
                    "SELECT size, data FROM texts WHERE hash = ?", (digest,)
                )
                cache[digest] = data if len(data) == size else isal_zlib.decompress(data)
            except ValueError, TypeError, isal_zlib.error:  # type: ignore[misc]
                # Invalid JSON, so the fold reports the referencing event as corrupt.
                return b"<damaged>"
        return cache[digest]

    def append_batches(
        self, batches: Iterable[EventBatch], now_ns: int, process_identity: str | None = None
    ) -> None:
        """Write `batches` in one transaction. An empty batch only updates the heartbeat."""
        blobs_by_digest: dict[str, bytes] = {}
        prepared_batches = [
            (batch, [extract_event_blobs(event, blobs_by_digest) for event in batch.events])
            for batch in batches
        ]
        with self.begin_transaction(exclusive=True) as db:
            insert_blobs(db, blobs_by_digest)
            for batch, events in prepared_batches:
                insert_batch(db, batch, events, now_ns, process_identity)

    def merge_spills(self, max_bytes: int = sys.maxsize) -> set[str]:
        """Move spill segments into the log, until about `max_bytes` of events have been moved.

        Return the uids that still have segments, such as those of a newer format.
        """
        while (
            uids := set(filter(self.spills.list_files, self.spills.list_uids()))
        ) and max_bytes > 0:
            if not (merged_bytes := self._merge_some_spills()):
                return set(filter(self.spills.list_files, uids))
            max_bytes -= merged_bytes
        return uids

    def _merge_some_spills(self) -> int:
        """Merge segments in one short transaction, and return the size of their events."""
        merged_files: list[tuple[SpillFile, bool]] = []
        merged_bytes = 0
        # Reading under the write lock prevents the return of content that was deleted meanwhile.
        with self.begin_transaction(exclusive=True) as db:
            for file, segment, is_intact in self._read_mergeable_segments():
                _insert_segment(db, segment)
                merged_files.append((file, is_intact))
                merged_bytes += 1 + sum(len(event.body) for event in segment.events)
                if merged_bytes >= MERGE_TRANSACTION_BYTES:
                    break
        for file, is_intact in merged_files:
            self.spills.remove_merged_file(file, is_intact=is_intact)
        return merged_bytes

    def _read_mergeable_segments(self) -> Iterator[tuple[SpillFile, Segment, bool]]:
        for uid in self.spills.list_uids():
            with suppress(LogError):  # An unreadable segment stays, with all that follow it.
                for file in self.spills.list_files(uid):
                    if result := file.read_segment():
                        yield file, *result


def _derive_spilled_id(uid: str) -> int:
    return -1 - int.from_bytes(hashlib.sha256(uid.encode(errors="replace")).digest()[:7])


def _build_spilled_recording(header: SegmentHeader) -> RecordingInfo:
    metadata = header.recording
    recording = RecordingInfo(
        _derive_spilled_id(metadata.uid),
        metadata.uid,
        metadata.started_ns,
        0,
        None,
        metadata.process,
        -1,
    )
    return _apply_header(recording, header)


def _apply_header(recording: RecordingInfo, header: SegmentHeader | None) -> RecordingInfo:
    if header is None or header.last_seq <= recording.last_seq:
        return recording
    return msgspec.structs.replace(
        recording,
        last_heartbeat_ns=header.recording.written_ns,
        ended_ns=header.last_time_ns if header.is_final else None,
        last_seq=header.last_seq,
    )


def _insert_segment(db: sqlite3.Connection, segment: Segment) -> None:
    metadata = segment.header.recording
    preamble = partial(EventBatch, metadata.uid, segment.preamble)
    batch = EventBatch(metadata.uid, segment.events, metadata.session_ids, preamble)
    events = store_blobs(db, segment.events)
    insert_batch(db, batch, events, metadata.written_ns, metadata.process)


def insert_batch(
    db: sqlite3.Connection,
    batch: EventBatch,
    events: list[Event],
    now_ns: int,
    process_identity: str | None,
) -> None:
    """Insert `events`, the stored form of `batch.events`, except those that the log contains."""
    session_ids = batch.session_ids
    if rows := db.execute(f"{_SELECT_RECORDINGS} WHERE uid = ?", (batch.uid,)).fetchall():
        recording = RecordingInfo(*rows[0])
        recording_id = recording.id
        events = [event for event in events if event.seq > recording.last_seq]
        statement = "UPDATE recordings SET alive = ?, ended = coalesce(?, ended) WHERE id = ?"
        db.execute(statement, (now_ns, _get_end_time(events), recording_id))
    else:
        if batch.build_preamble:
            preamble = batch.build_preamble()
            events = store_blobs(db, preamble.events) + events
            session_ids = preamble.session_ids + session_ids
        started_ns = events[0].time if events else now_ns
        row = batch.uid, started_ns, now_ns, _get_end_time(events), process_identity
        statement = "INSERT INTO recordings VALUES (NULL, ?, ?, ?, ?, ?)"
        recording_id = db.execute(statement, row).lastrowid or 0
    insert_events(db, recording_id, events)
    for session_id in session_ids:
        db.execute("INSERT OR IGNORE INTO sessions VALUES (?, ?)", (session_id, recording_id))


def _get_end_time(events: list[Event]) -> int | None:
    return events[-1].time if events and events[-1].kind == event_kinds.ENDED else None
