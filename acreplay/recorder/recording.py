"""A recording: the events of one CLI connection, with sequence numbers and timestamps."""

import asyncio
import atexit
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from acreplay.eventlog.writer import COMMIT_TIMEOUT_SECONDS, get_writer
from acreplay.model import event_kinds
from acreplay.model.events import Ended, Event, Started, encode_json
from acreplay.recorder.clock import RecordingClock
from acreplay.settings.metadata import NO_METADATA, Metadata

type ContextAttacher = Callable[[dict[str, Any]], Callable[[], None] | None]
"""Attaches the context in which the SDK handles a frame, if any, and returns a detach function."""


class ArchiveUpload(Protocol):
    """Uploads one recording. Only `wait_for_upload` blocks, until the monotonic `deadline`."""

    is_busy: bool

    def add_event(self, event: Event, *, defer_upload: bool = False) -> None: ...

    def add_session_id(self, session_id: str) -> None: ...

    def request_upload(self) -> None: ...

    def wait_for_upload(self, deadline: float) -> None: ...


@dataclass(frozen=True)
class ArchiveSettings:
    start_upload: Callable[[str, Event, Path], ArchiveUpload | None]
    """Called with the uid, the first event and the log of each recording."""
    flush: Callable[[float], bool]
    """Uploads the events of all recordings by a monotonic deadline, and returns whether it did."""
    wait_seconds: float
    """Time for which an upload may delay a result. It overlaps the wait of `on_commit`."""


@dataclass(frozen=True)
class RecorderSettings:
    """The resolved options of a recording."""

    db: Path
    hooks: bool = True
    agent_name: str | None = None
    session_id: str | None = None
    metadata: Metadata = NO_METADATA
    on_event: Callable[[str, Event], None] | None = None
    """Called with the uid and each new event, in sequence order. It must not raise."""
    on_start: Callable[[], object] | None = None
    on_commit: Callable[[str], None] | None = None
    """Called with the uid, off the event loop, after a result or the end event is committed."""
    exports_live: bool = False
    track_tool_spans: Callable[[Recording], ContextAttacher | None] | None = None
    archive: ArchiveSettings | None = None
    get_deferred_db: Callable[[], Path] | None = None
    """Replaces `db` with a path that must not be chosen before a Runtime's snapshot is taken."""

    def resolve_db(self) -> Path:
        return self.get_deferred_db() if self.get_deferred_db else self.db


class Recording:
    def __init__(self, settings: RecorderSettings, started: Started) -> None:
        # Ordered by time, because an archive lists the recordings of one second by uid.
        self.uid = uuid.uuid7().hex
        self._clock = RecordingClock()
        self._started_ns = self._clock.read_time_ns()
        self.settings = settings
        self._writer = get_writer(settings.resolve_db())
        self._next_seq = 0
        self._is_busy = False
        self._session_ids: set[str] = set()
        self._has_ended = False
        self._lock = threading.RLock()
        self._upload: ArchiveUpload | None = None
        self.on_event: Callable[[Event], None] | None = None
        """Called with each new event, in sequence order."""
        self.add_event(event_kinds.STARTED, encode_json(started))
        self.index_session(started.session_id)
        _open_recordings.add(self)
        if settings.on_start:
            settings.on_start()

    @property
    def wall_start_ns(self) -> int:
        """A lower bound of the wall-clock times since the start, also after a backward step."""
        return self._started_ns - max(self._clock.offset_ns, 0)

    def record_clock_step(self) -> None:
        """Record a change of the wall clock's offset. Call before recording a frame of the CLI."""
        if offset := self._clock.detect_step():
            self.add_event(event_kinds.CLOCK_OFFSET, encode_json(offset), defer_commit=True)

    def add_frame_event(self, kind: str, body: bytes, *, defer_commit: bool = False) -> None:
        """Add a frame of the CLI."""
        self.record_clock_step()
        self.add_event(kind, body, defer_commit=defer_commit)

    def add_event(self, kind: str, body: bytes, *, defer_commit: bool = False) -> None:
        if self._writer.is_inherited:  # After a fork, only the parent records.
            return
        if not kind.isascii():  # SQLite rejects a lone surrogate, which would fail the whole batch.
            kind = kind.encode(errors="replace").decode()
        with self._lock:
            if self._has_ended:
                return
            event = Event(self._next_seq, self._clock.read_time_ns(), kind, body)
            self._writer.enqueue_event(self.uid, event, defer_commit=defer_commit)
            self._next_seq += 1
            self._has_ended = kind == event_kinds.ENDED
            if event.seq == 0 and (archive := self.settings.archive):
                self._upload = archive.start_upload(self.uid, event, self._writer.path)
            if self._upload:
                self._upload.add_event(event, defer_upload=defer_commit)
            if self.settings.on_event:
                self.settings.on_event(self.uid, event)
            if self.on_event:
                self.on_event(event)

    def index_session(self, session_id: object) -> None:
        if isinstance(session_id, str) and session_id not in self._session_ids:
            self._session_ids.add(session_id)
            stored_id = session_id.encode(errors="replace").decode()
            self._writer.index_session(self.uid, stored_id)
            if self._upload:
                self._upload.add_session_id(stored_id)

    def set_busy(self, is_busy: bool) -> None:
        if is_busy and not self._is_busy:
            self._clock.adopt_wall_time()
        self._is_busy = is_busy
        if self._upload:
            self._upload.is_busy = is_busy and not self._has_ended
        if is_busy and not self._has_ended:
            self._writer.active_uids.add(self.uid)
        else:
            self._writer.active_uids.discard(self.uid)

    def record_end(self, error: str | None = None) -> None:
        self.add_event(event_kinds.ENDED, encode_json(Ended(error)))
        self._has_ended = True
        self.set_busy(False)
        _open_recordings.discard(self)

    def commit_events(self) -> None:
        """Block until the queued events are on disk, then for a live export and an upload.

        The first wait is at most `COMMIT_TIMEOUT_SECONDS`. The other two share one timeout.
        """
        if self._writer.is_inherited:
            return
        if self._upload:
            self._upload.request_upload()
        self._writer.commit_queued()
        upload_deadline = time.monotonic() + self._upload_wait_seconds
        if self.settings.on_commit:
            self.settings.on_commit(self.uid)
        if self._upload:
            self._upload.wait_for_upload(upload_deadline)

    @property
    def _upload_wait_seconds(self) -> float:
        return self.settings.archive.wait_seconds if self.settings.archive else 0.0

    async def try_commit_async(self, loop: asyncio.AbstractEventLoop) -> bool:
        """Commit without a worker thread. Return False if `commit_events` is required instead."""
        if self._writer.is_inherited or self.settings.on_commit or self._upload_wait_seconds:
            return False
        if self._upload:
            self._upload.request_upload()
        committed = asyncio.Event()

        def notify_committed() -> None:
            with suppress(RuntimeError):  # The event loop has already closed.
                loop.call_soon_threadsafe(committed.set)

        self._writer.request_commit(notify_committed)
        timer = loop.call_later(COMMIT_TIMEOUT_SECONDS, self._writer.report_commit_timeout)
        try:
            await committed.wait()
        finally:
            timer.cancel()
        return True


_open_recordings: weakref.WeakSet[Recording] = weakref.WeakSet()


def list_open_recordings() -> list[Recording]:
    return list(_open_recordings)


@atexit.register
def end_open_recordings() -> None:
    """End the recordings that are still open at exit. Runs before the writers' final commit."""
    for recording in list_open_recordings():
        recording.record_end()
        recording.commit_events()
