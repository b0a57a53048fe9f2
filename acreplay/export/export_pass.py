"""One pass over many logs: opens and leases them ahead of the reader, and collects the results."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from acreplay._util.paths import LogPath
from acreplay._util.threads import call_concurrently
from acreplay.errors import LogError, UnavailableError
from acreplay.eventlog.export_state import LeaseConflictError
from acreplay.eventlog.store import RecordingInfo
from acreplay.export.destination import Destination
from acreplay.export.job import ExportJob, ProgressCallback, ignore_progress
from acreplay.export.leases import LeaseKeeper
from acreplay.export.log_export import LogExport
from acreplay.export.log_state import LogState
from acreplay.export.pipeline import ExportPipeline
from acreplay.export.summary import ExportSummary
from acreplay.logset.cursor import Cursor
from acreplay.logset.members import Member
from acreplay.logset.reader import LogSet

_MAX_PREFETCHED_ARCHIVED_LOGS = 64
_ARCHIVE_OUTAGE_CODES = ("", "InternalError", "ServiceUnavailable", "SlowDown")
"""Values of `ArchiveError.code`, which is empty if there was no response."""
_MAX_PREFETCHED_FILES = 6
_MAX_PREFETCHED_FILE_BYTES = 1_000_000


@dataclass
class LogPosition:
    """The position in one log at which the next pass resumes."""

    inode: int | None = None
    last_recording_id: int = 0
    cursors: dict[str, Cursor] = field(default_factory=dict)
    """The cursors of the recordings that have not ended, by uid."""
    last_excluded_id: int = 0
    """The id of the last recording that no pass exports."""
    score_versions: dict[str, Hashable] | None = None
    """`ScoreLookup.versions` at the previous pass."""


@dataclass(eq=False)
class LogTask:
    log_set: LogSet
    member: Member
    recording_uids: Collection[str] | None
    position: LogPosition

    def choose_prefetch_depth(self) -> int:
        """Return how many logs to open ahead of the reader, or 0 to lease this one on demand.

        A prefetched log can't go to an idle worker, so a large file is not prefetched. Neither is
        a filtered one, which may have no turn to send and then is not written.
        """
        if not isinstance(path := self.member.path, Path):
            return _MAX_PREFETCHED_ARCHIVED_LOGS
        if self.recording_uids is None and self.log_set.turn_filter.is_unfiltered:
            with suppress(OSError):  # Opening the log reports the error.
                if path.stat().st_size <= _MAX_PREFETCHED_FILE_BYTES:
                    return _MAX_PREFETCHED_FILES
        return 0

    def select_recordings(self, log_state: LogState) -> Iterator[RecordingInfo]:
        """Yield the recordings `recording_uids`, or the open, the newly scored and the new ones."""
        log, position = log_state.log, self.position
        rescored_uids = self._rewind_rescored_recordings(log_state)
        if self.recording_uids is not None:
            yield from filter(None, map(log.find_recording, self.recording_uids))
            return
        open_uids = dict.fromkeys([*position.cursors, *rescored_uids])
        yield from filter(None, map(log.find_recording, open_uids))
        for recording in self.log_set.list_recordings(log, position.last_recording_id):
            position.last_recording_id = max(position.last_recording_id, recording.id)
            if recording.uid not in open_uids:  # A spilled recording is listed again.
                yield recording

    def _rewind_rescored_recordings(self, log_state: LogState) -> list[str]:
        """Discard the cursors of the recordings whose scores changed, and return their uids."""
        position, versions = self.position, log_state.scores.versions
        previous_versions, position.score_versions = position.score_versions, versions
        if previous_versions is None:
            return []
        uids = [
            recording.uid
            for session_id, version in versions.items()
            if version != previous_versions.get(session_id)
            for recording in log_state.log.list_recordings([session_id], position.last_excluded_id)
        ]
        if uids:
            recordings = self.log_set.list_recordings(log_state.log, position.last_excluded_id)
            uids = list({recording.uid for recording in recordings}.intersection(uids))
        for uid in uids:
            position.cursors.pop(uid, None)
        return uids


class ExportPass:
    """`positions` receives the position in each log whose turns were all processed."""

    def __init__(
        self,
        destination: Destination,
        job: ExportJob,
        on_progress: ProgressCallback = ignore_progress,
        positions: dict[LogPath, LogPosition] | None = None,
    ) -> None:
        self._destination = destination
        self._job = job
        self._on_progress = on_progress
        self._positions = positions
        self._summary = ExportSummary(destination.name, job.dry_run)
        self._pipeline = ExportPipeline(destination, job, self._summary)
        self._leases = LeaseKeeper()
        self._open_states: set[LogState] = set()
        self._unreported_logs: dict[LogTask, LogExport] = {}
        self._contended_tasks: list[LogTask] = []

    def export_logs(self, tasks: Iterable[LogTask], *, prefetch: bool = False) -> ExportSummary:
        """With `prefetch`, logs are opened and leased in threads, ahead of the reader."""
        flow = self._pipeline.flow
        with closing(self._pipeline), closing(self._leases):
            try:
                try:
                    for task in self._export_prefetched(tasks) if prefetch else tasks:
                        self._export_log(task)
                except UnavailableError as error:
                    flow.stop_requests(error)
                self._pipeline.drain_windows()
                self._summary.stop_error = flow.stop_error
            except BaseException:
                flow.stop_requests(UnavailableError("The export was aborted."))
                raise
            finally:
                open_states = [state for state in self._open_states.copy() if not state.is_closed]
                call_concurrently(LogState.close, open_states, _MAX_PREFETCHED_ARCHIVED_LOGS)
        self._report_closed_logs()
        return self._summary

    def _export_prefetched(self, tasks: Iterable[LogTask]) -> list[LogTask]:
        """Return the tasks that need a wait for a lease, which must not overlap a prefetch."""
        queue: deque[tuple[LogTask, Future[LogState | None]]] = deque()

        def export_next() -> None:
            self._pipeline.raise_if_stopped()
            task, future = queue.popleft()
            try:
                log_state = future.result()
            except LogError as error:
                self._report_error(task, error)
                return
            if log_state is None or not self._export_log(task, log_state):
                self._contended_tasks.append(task)

        with ExitStack() as exit_stack:
            pool = ThreadPoolExecutor(_MAX_PREFETCHED_ARCHIVED_LOGS)
            exit_stack.callback(pool.shutdown, cancel_futures=True)
            for task in tasks:
                if prefetch_depth := task.choose_prefetch_depth():
                    queue.append((task, self._start_prefetch(task, pool)))
                while len(queue) > prefetch_depth:
                    export_next()
                if not prefetch_depth:
                    self._export_log(task)
            while queue:
                export_next()
        self._pipeline.drain_windows()
        self._report_closed_logs()
        return [replace(task, position=LogPosition()) for task in self._contended_tasks]

    def _open_log(self, task: LogTask) -> LogState:
        log_state = LogState(task.log_set, task.member, self._destination, self._job, self._leases)
        self._open_states.add(log_state)
        return log_state

    def _start_prefetch(self, task: LogTask, pool: ThreadPoolExecutor) -> Future[LogState | None]:
        """Use a thread only for a request or a commit: it competes with the reader for the GIL."""
        if not isinstance(task.member.path, Path):
            return pool.submit(lambda: self._prefetch_log(task, self._open_log(task)))
        future: Future[LogState | None] = Future()
        try:
            log_state = self._open_log(task)
        except LogError as error:
            future.set_exception(error)
            return future
        if not log_state.try_defer_lease():
            return pool.submit(self._prefetch_log, task, log_state)
        future.set_result(log_state)
        return future

    def _prefetch_log(self, task: LogTask, log_state: LogState) -> LogState | None:
        """Return None if the log has turns to send, and another exporter holds its lease."""
        try:
            pending_recordings = [
                recording
                for recording in task.log_set.list_recordings(log_state.log)
                if self._job.resend or log_state.store.get_exported_turns(recording.uid) is None
            ]
            if not pending_recordings or log_state.try_acquire_lease():
                if not isinstance(task.member.path, Path):
                    for recording in pending_recordings:  # The first read downloads the events.
                        next(log_state.log.read_events(recording.id), None)
                    for session_id in log_state.scores.versions:
                        log_state.scores.read_session_scores(session_id)
                return log_state
        except LogError:
            self._close_log(log_state)
            raise
        self._close_log(log_state)
        return None

    def _close_log(self, log_state: LogState) -> None:
        log_state.close()
        self._open_states.discard(log_state)

    def _export_log(self, task: LogTask, prefetched_state: LogState | None = None) -> bool:
        """Return False, with nothing sent, if `prefetched_state` lacks a lease that it needs."""
        self._pipeline.raise_if_stopped()
        try:
            log_state = prefetched_state or self._open_log(task)
        except LogError as error:
            self._report_error(task, error)
            return True
        log_export = LogExport(
            task.log_set, log_state, self._destination, self._job, self._pipeline
        )
        try:
            if prefetched_state and not log_state.has_lease:
                recordings = list(task.select_recordings(log_state))
                if log_export.requires_lease(recordings) and not log_state.try_acquire_lease():
                    self._close_log(log_state)
                    return False
                log_export.export_recordings(recordings, {}, self._on_progress)
            else:
                log_export.export_recordings(
                    task.select_recordings(log_state), task.position.cursors, self._on_progress
                )
        except LogError as error:
            log_state.error = log_state.error or error
        finally:
            self._unreported_logs[task] = log_export
        if self._positions is None:
            task.position.cursors.clear()
        self._pipeline.finish_log(log_state)
        self._report_closed_logs()
        return True

    def _report_error(self, task: LogTask, error: LogError) -> None:
        self._summary.replay_warnings.unreadable[task.member.path] = error
        # In an outage of the archive, every remaining log would wait for its retry timeout.
        if getattr(error, "code", None) in _ARCHIVE_OUTAGE_CODES:
            self._pipeline.flow.stop_requests(error)

    def _report_closed_logs(self) -> None:
        for task in [task for task, log in self._unreported_logs.items() if log.state.is_closed]:
            log_export = self._unreported_logs.pop(task)
            log_state = log_export.state
            with log_state.lock:  # Waits until the thread that closes the log has finished.
                log_export.report_findings()
            self._open_states.discard(log_state)
            if isinstance(log_state.error, LeaseConflictError):
                self._contended_tasks.append(task)
                continue
            self._summary.merge_summary(log_export.summary)
            if log_state.error:
                self._report_error(task, log_state.error)
            elif self._positions is not None and not self._pipeline.flow.is_stopped:
                self._positions[task.member.path] = task.position
