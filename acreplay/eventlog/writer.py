"""Writes events on a background thread, so that the agent does not block on disk I/O.

Events are queued in memory and committed in batches. A batch that can't be committed in time goes
to a spill segment. Only if that fails too do events stay queued, up to `MAX_QUEUED_BYTES`. Later
events are then dropped and counted, and a gap event is written on recovery.
"""

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from acreplay.errors import LogError, LogLockedError
from acreplay.eventlog.liveness import HEARTBEAT_SECONDS, get_process_identity
from acreplay.eventlog.preamble import PreambleBuilder
from acreplay.eventlog.segments import RecordingMetadata, split_events
from acreplay.eventlog.spill import SpillDirectory
from acreplay.eventlog.store import MERGE_TRANSACTION_BYTES, EventBatch, EventLog
from acreplay.model import event_kinds
from acreplay.model.events import Event, Gap, encode_json

BATCH_DELAY_SECONDS = 0.18
COMMIT_TIMEOUT_SECONDS = 2.0
RETRY_DELAY_SECONDS = 0.5
SPILL_DELAY_SECONDS = 0.25
"""Time for which a locked log is retried before events are spilled."""
MAX_QUEUED_BYTES = 64 << 20
_MAX_BURST_BYTES = 256 << 20
"""Queue limit while writes succeed, but more slowly than events arrive."""
_STALL_SPILL_TIMEOUT_SECONDS = 0.5
_EVENT_OVERHEAD_BYTES = 200
_MAX_GAPS = 10_000

logger = logging.getLogger("acreplay")


class EventWriter:
    """The only writer of one log in this process. Obtain it from `get_writer`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_inherited = False
        """True in a forked child, which must not use this writer."""
        self.active_uids: set[str] = set()
        """Uids of the recordings with an open turn. Their heartbeats are updated periodically."""
        self._lock = threading.RLock()
        self._schedule_changed = threading.Condition(self._lock)
        self._queue: dict[str, EventBatch] = {}
        self._in_flight_batches: dict[str, EventBatch] = {}
        self._preambles: dict[str, PreambleBuilder] = {}
        self._spilled_uids: set[str] = set()
        self._first_failure_time: float | None = None
        self._dropped_by_uid: dict[str, tuple[int, Event]] = {}
        self._queued_bytes = 0
        self._enqueued_count = self._written_count = 0
        self._commit_callbacks: deque[tuple[int, Callable[[], object]]] = deque()
        self._commit_deadline: float | None = None
        self._write_error: str | None = None
        self._gap_cause = "Events arrived faster than they could be written."
        self._has_warned = False
        self._thread: threading.Thread | None = None
        self._log: EventLog | None = None
        self._inode: int | None = None
        self._process_identity = get_process_identity()

    def enqueue_event(self, uid: str, event: Event, *, defer_commit: bool = False) -> None:
        """Queue `event`. With `defer_commit`, it joins the next batch but schedules none."""
        with self._lock:
            self._enqueued_count += 1
            if uid in self._dropped_by_uid or self._is_queue_full():
                self._drop_event(uid, event)
            else:
                self._get_batch(uid).events.append(event)
                self._queued_bytes += len(event.body) + _EVENT_OVERHEAD_BYTES
            if self._commit_deadline is None and not defer_commit:
                self._schedule_commit(BATCH_DELAY_SECONDS)
            elif self._queued_bytes > MAX_QUEUED_BYTES and not self._write_error:
                self._schedule_commit(0.0)

    def _is_queue_full(self) -> bool:
        return self._queued_bytes > (MAX_QUEUED_BYTES if self._write_error else _MAX_BURST_BYTES)

    def index_session(self, uid: str, session_id: str) -> None:
        """Index the recording `uid` under `session_id`."""
        with self._lock:
            if uid in self._queue or not self._is_queue_full():
                self._get_batch(uid).session_ids.append(session_id)

    def commit_queued(self, *, ignore_prior_error: bool = False) -> bool:
        """Wait up to `COMMIT_TIMEOUT_SECONDS` and return whether all queued events are written.

        After a write error this returns immediately, unless `ignore_prior_error` is true.
        """
        committed = threading.Event()
        with self._lock:
            target_count = self._enqueued_count
            self._write_error = None if ignore_prior_error else self._write_error
            self.request_commit(committed.set)
        if not committed.wait(COMMIT_TIMEOUT_SECONDS):
            self.report_commit_timeout()
        return self._written_count >= target_count

    def request_commit(self, on_done: Callable[[], object]) -> None:
        """Start a commit. `on_done` is called, from any thread, when it completes or fails."""
        with self._lock:
            if self._written_count >= self._enqueued_count or self._write_error:
                on_done()
            else:
                self._commit_callbacks.append((self._enqueued_count, on_done))
                self._schedule_commit(0.0)

    def report_commit_timeout(self) -> None:
        """Release the waiting callers of a stalled writer thread, after spilling for them.

        The spilled events are copies. They stay queued, and the log stores each of them once.
        """
        with self._lock:
            if not self._commit_callbacks:
                return
            target_count = self._written_count if self._dropped_by_uid else self._enqueued_count
            batches = _concatenate_batches(self._in_flight_batches, self._queue)
            preambles = self._copy_preambles(batches)

        def spill_copies() -> None:
            if self._try_spill(batches, preambles):
                with self._lock:
                    self._mark_written(target_count)

        thread = threading.Thread(target=spill_copies, name="acreplay-spill", daemon=True)
        thread.start()
        thread.join(_STALL_SPILL_TIMEOUT_SECONDS)
        with self._lock:
            if self._commit_callbacks and self._commit_callbacks[0][0] <= max(
                target_count, self._written_count + 1
            ):
                self._report_write_error(f"{self.path} can't be written: its disk is stalled.")

    def _mark_written(self, event_count: int) -> None:
        self._written_count = max(self._written_count, event_count)
        self._run_commit_callbacks()

    def _run_commit_callbacks(self) -> None:
        while self._commit_callbacks and (
            self._write_error or self._commit_callbacks[0][0] <= self._written_count
        ):
            self._commit_callbacks.popleft()[1]()

    def _get_batch(self, uid: str) -> EventBatch:
        return self._queue.get(uid) or self._queue.setdefault(uid, EventBatch(uid))

    def _drop_event(self, uid: str, event: Event) -> None:
        if uid not in self._dropped_by_uid and len(self._dropped_by_uid) >= _MAX_GAPS:
            uid = next(reversed(self._dropped_by_uid))
            event = self._dropped_by_uid[uid][1]
        dropped_count = self._dropped_by_uid[uid][0] if uid in self._dropped_by_uid else 0
        self._dropped_by_uid[uid] = (
            dropped_count + 1,
            Event(event.seq, event.time, event.kind, b"{}"),
        )

    def _schedule_commit(self, delay_seconds: float) -> None:
        deadline = time.monotonic() + delay_seconds
        self._commit_deadline = min(deadline, self._commit_deadline or deadline)
        self._schedule_changed.notify_all()
        if self._thread is None:
            thread = threading.Thread(
                target=self._run_write_loop, name="acreplay-writer", daemon=True
            )
            thread.start()
            self._thread = thread

    def _run_write_loop(self) -> None:
        while self._wait_for_work():
            with self._lock:
                for uid in list(self.active_uids):
                    self._get_batch(uid)
                batches, self._queue = self._queue, {}
                self._in_flight_batches = batches
                batch_bytes, target_count = self._queued_bytes, self._enqueued_count
                self._commit_deadline = None
            if self._store_batches(batches):
                self._finish_batches(batches, batch_bytes, target_count)

    def _store_batches(self, batches: dict[str, EventBatch]) -> bool:
        """Commit or spill `batches`. If neither is done, requeue them and return False."""
        try:
            self._commit_batches(batches)
        except Exception as error:
            now = time.monotonic()
            self._first_failure_time = self._first_failure_time or now
            is_locked = isinstance(error, LogLockedError)
            if not is_locked:
                self._close_log()
            elif now - self._first_failure_time < SPILL_DELAY_SECONDS:
                self._requeue_batches(batches, None)  # Brief contention is normal.
                return False
            if not self._try_spill(batches, self._copy_preambles(batches)):
                self._requeue_batches(batches, error)
                return False
            if not is_locked and any(batch.events for batch in batches.values()):
                self._warn_once(f"{error} The agent continues. Events go to {self.path}-spill.")
        else:
            self._first_failure_time = None
        return True

    def _commit_batches(self, batches: dict[str, EventBatch]) -> None:
        log, spilled_uids = self._open_log(), self._spilled_uids.copy()
        try:
            unmerged_uids = log.merge_spills(MERGE_TRANSACTION_BYTES)
        except LogError as error:
            if spilled_uids or isinstance(error, LogLockedError):
                raise
            unmerged_uids = set()  # Another user's segments must not block this process.
        with self._lock:
            self._spilled_uids -= spilled_uids - unmerged_uids
        if not unmerged_uids.isdisjoint(batches):
            # The log takes a recording's events only in sequence order.
            raise LogLockedError(f"{self.path} has spill segments that must be merged first.")
        for uid, batch in batches.items():
            batch.build_preamble = partial(self._build_preamble, uid)
        if batches:
            log.append_batches(batches.values(), time.time_ns(), self._process_identity)

    def _build_preamble(self, uid: str) -> EventBatch:
        builder = self._preambles.get(uid) or PreambleBuilder()
        return EventBatch(uid, builder.build_events(), list(builder.session_ids))

    def _copy_preambles(self, uids: Iterable[str]) -> dict[str, PreambleBuilder]:
        return {uid: self._preambles.get(uid, PreambleBuilder()).copy_state() for uid in uids}

    def _try_spill(
        self, batches: dict[str, EventBatch], preambles: dict[str, PreambleBuilder]
    ) -> bool:
        """Write `batches` to segments, and return whether that succeeded. Mutates `preambles`."""
        try:
            for uid, batch in batches.items():
                builder = preambles[uid]
                builder.session_ids |= dict.fromkeys(batch.session_ids)
                for events in split_events(batch.events):
                    preamble = builder.build_events()
                    builder.add_events(events)
                    started = builder.started_event or Event(0, events[0].time, "", b"{}")
                    metadata = RecordingMetadata(
                        uid,
                        started.time,
                        time.time_ns(),
                        list(builder.session_ids),
                        self._process_identity,
                        msgspec.Raw(started.body),
                    )
                    SpillDirectory(self.path).write_segment(metadata, events, preamble)
                    with self._lock:
                        self._spilled_uids.add(uid)
        except Exception:
            logger.debug("Spilling events of %s failed.", self.path, exc_info=True)
            return False
        return True

    def _finish_batches(
        self, batches: dict[str, EventBatch], batch_bytes: int, target_count: int
    ) -> None:
        with self._lock:
            self._in_flight_batches = {}
            for uid, batch in batches.items():
                builder = self._preambles.setdefault(uid, PreambleBuilder())
                builder.session_ids |= dict.fromkeys(batch.session_ids)
                builder.add_events(batch.events)
                if batch.events and batch.events[-1].kind == event_kinds.ENDED:
                    del self._preambles[uid]
                elif self._first_failure_time and batch.session_ids and not batch.events:
                    self._get_batch(uid).session_ids += batch.session_ids  # No segment has them.
            self._queued_bytes -= batch_bytes
            self._write_error = None
            if self._dropped_by_uid:
                self._queue_gaps()
            else:
                self._mark_written(target_count)
            if self._spilled_uids:
                self._schedule_commit(RETRY_DELAY_SECONDS)

    def _wait_for_work(self) -> bool:
        """Wait until a batch or heartbeat is due. If idle, close the log and return False."""
        with self._lock:
            heartbeat_deadline = time.monotonic() + HEARTBEAT_SECONDS
            while (
                remaining_seconds := (self._commit_deadline or heartbeat_deadline)
                - time.monotonic()
            ) > 0:
                self._schedule_changed.wait(remaining_seconds)
            if self._commit_deadline is None and not self.active_uids:
                self._thread = None
                self._close_log()
                return False
            return True

    def _queue_gaps(self) -> None:
        """Queue a gap event at the sequence number of each recording's last dropped event."""
        for uid, (dropped_count, last_event) in self._dropped_by_uid.items():
            events = self._get_batch(uid).events
            events.append(
                Event(
                    last_event.seq,
                    last_event.time,
                    event_kinds.GAP,
                    encode_json(Gap(dropped_count, self._gap_cause)),
                )
            )
            if last_event.kind == event_kinds.ENDED:
                events.append(Event(last_event.seq + 1, last_event.time, event_kinds.ENDED, b"{}"))
        self._dropped_by_uid.clear()
        self._schedule_commit(0.0)

    def _requeue_batches(self, batches: dict[str, EventBatch], error: Exception | None) -> None:
        """Requeue the unwritten `batches` ahead of newer events, and report `error` if given."""
        with self._lock:
            self._queue, self._in_flight_batches = _concatenate_batches(batches, self._queue), {}
            self._commit_deadline = None
            if error:
                self._report_write_error(str(error))
            self._schedule_commit(RETRY_DELAY_SECONDS if error else 0.005)

    def _report_write_error(self, message: str) -> None:
        self._write_error = self._gap_cause = message
        self._run_commit_callbacks()
        self._warn_once(
            f"{message} The agent continues. Up to {MAX_QUEUED_BYTES >> 20} MB of events are "
            "buffered in memory until the log is writable."
        )

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("acreplay: %s", message)

    def _open_log(self) -> EventLog:
        """Return the connection, reopening it if the file was moved or deleted."""
        if self._log and _get_inode(self.path) != self._inode:
            self._close_log()
        if self._log is None:
            # A short lock timeout with frequent retries shares the lock fairly among processes.
            self._log = EventLog(self.path, create=True, lock_timeout=0.05)
            self._inode = _get_inode(self.path)
        return self._log

    def _close_log(self) -> None:
        if self._log:
            self._log.close()
        self._log = None


def _concatenate_batches(*queues: dict[str, EventBatch]) -> dict[str, EventBatch]:
    batches: dict[str, EventBatch] = {}
    for queue in queues:
        for uid, source_batch in queue.items():
            batch = batches.setdefault(uid, EventBatch(uid))
            batch.events += source_batch.events
            batch.session_ids += source_batch.session_ids
    return batches


def _get_inode(path: Path) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None


_writers: dict[Path, EventWriter] = {}


def get_writer(path: Path) -> EventWriter:
    return _writers.get(path) or _writers.setdefault(path, EventWriter(path))


@atexit.register
def _commit_all_writers() -> None:
    for writer in list(_writers.values()):
        if not writer.commit_queued(ignore_prior_error=True):
            unwritten_count = writer._enqueued_count - writer._written_count
            logger.warning(
                "acreplay: %d events were not written to %s.", unwritten_count, writer.path
            )


def _discard_inherited_writers() -> None:
    """Only the parent process writes the events that were queued before the fork."""
    while _writers:
        _writers.popitem()[1].is_inherited = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_discard_inherited_writers)
