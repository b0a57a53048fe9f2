"""Divides an export into partitions, and runs them in worker processes or on an executor."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from acreplay._util.threads import start_in_thread
from acreplay.errors import LogError
from acreplay.eventlog.store import EventLog
from acreplay.export.destination import Destination
from acreplay.export.exporter import export_partitions
from acreplay.export.factory import create_destination
from acreplay.export.job import ExportJob, Partition, ProgressCallback
from acreplay.export.leases import LeaseKeeper
from acreplay.export.log_state import LogState
from acreplay.export.settings import Export
from acreplay.export.summary import ExportSummary
from acreplay.logset.reader import LogSet

MIN_EVENTS_PER_PROCESS = 12_000
"""About twice the events that one process exports while another one is spawned."""
_EVENTS_PER_PARTITION = 2000
_EVENTS_PER_LOG_PARTITION = 5000
"""Larger, because each partition of a single log has its own commits."""
_MAX_PARTITIONS_PER_TASK = 100
"""Limits the interval between a worker's progress reports to a few seconds."""

_worker_destinations: dict[tuple[Export, bool], Destination] = {}
"""Only a worker of the local process pool uses this cache, and it serves one job."""


def export_partition(
    export: Export, job: ExportJob, log_sets: Sequence[LogSet]
) -> tuple[ExportSummary, int]:
    """The task of `export_on_executor`. Return the summary and the number of processed events."""
    destination = create_destination(export, dry_run=job.dry_run)
    return _export_and_count(destination, job, [Partition(log_set) for log_set in log_sets])


def export_on_executor(
    executor: Executor,
    export: Export,
    job: ExportJob,
    partitions: Sequence[Sequence[LogSet]],
    on_progress: ProgressCallback,
) -> ExportSummary:
    """Run one task for each of `partitions`. An outage cancels the tasks that have not started."""
    summary = ExportSummary()
    futures = [executor.submit(export_partition, export, job, entry) for entry in partitions]
    try:
        for future in as_completed(futures):
            task_summary, event_count = future.result()
            summary.merge_summary(task_summary)
            on_progress(event_count)
            if summary.stop_error:
                break
    finally:
        for future in futures:
            future.cancel()
    return summary


def export_in_processes(
    log_set: LogSet,
    export: Export,
    destination: Destination,
    job: ExportJob,
    on_progress: ProgressCallback,
) -> ExportSummary:
    """Export in this process, and in up to `job.process_count - 1` workers if the job is large."""
    event_count = log_set.count_events() if job.process_count > 1 else 0
    process_count = max(min(job.process_count, event_count // MIN_EVENTS_PER_PROCESS), 1)
    if process_count > 1:
        from acreplay._util.process_pool import can_start_processes

        process_count = process_count if can_start_processes() else 1
    job = replace(job, process_count=process_count)
    if process_count > 1 and len(log_set.members) > 1:
        return _export_many_logs(log_set, event_count, export, destination, job, on_progress)
    with ExitStack() as exit_stack:
        partitions: list[Partition] = []
        if process_count > 1:
            with suppress(LogError):  # The pass reports the error.
                job, partitions = _split_single_log(log_set, destination, job, exit_stack)
        partitions = partitions or [Partition(entry) for entry in log_set.split_partitions(1)]
        return _share_partitions(deque(partitions), export, destination, job, on_progress)


def _export_many_logs(
    log_set: LogSet,
    event_count: int,
    export: Export,
    destination: Destination,
    job: ExportJob,
    on_progress: ProgressCallback,
) -> ExportSummary:
    """Divide the logs between the processes. One that exceeds a process's share is a job itself."""
    summary, queue = ExportSummary(), deque[Partition]()
    share = event_count / job.process_count
    # Shared sessions can link all logs. Their time shifts are the same in every process.
    entries = [
        entry
        for group in log_set.split_partitions(event_count // _EVENTS_PER_PARTITION + 1)
        for entry in (group.split_by_file() if group.count_events() > share else [group])
    ]
    for entry in entries:
        if len(entry.members) > 1 or entry.count_events() <= share:
            queue.append(Partition(entry))
            continue
        summary.merge_summary(export_in_processes(entry, export, destination, job, on_progress))
        if summary.stop_error:
            return summary
    summary.merge_summary(_share_partitions(queue, export, destination, job, on_progress))
    return summary


def _split_single_log(
    log_set: LogSet, destination: Destination, job: ExportJob, exit_stack: ExitStack
) -> tuple[ExportJob, list[Partition]]:
    """Divide the only log between sessions, and hold its lease until `exit_stack` closes."""
    leases = exit_stack.enter_context(closing(LeaseKeeper()))
    log_state = LogState(log_set, log_set.members[0], destination, job, leases)
    log = exit_stack.enter_context(closing(log_state)).log
    # Only a pass over the whole log can clear format 1's rejections.
    if not isinstance(log, EventLog) or log_state.store.list_unattributed_rejections():
        return job, []
    query = "SELECT min(recording), max(recording) FROM sessions GROUP BY id ORDER BY 1"
    session_ranges = deque(log.fetch_rows(query))
    uid_lists: list[list[str]] = [[]]
    event_count = last_linked_id = 0
    for recording in log_set.list_recordings(log):
        if recording.id < 0:  # The sessions of a spilled recording are not indexed yet.
            return job, []
        if event_count >= _EVENTS_PER_LOG_PARTITION and recording.id > last_linked_id:
            uid_lists.append([])
            event_count = 0
        while session_ranges and session_ranges[0][0] <= recording.id:
            last_linked_id = max(last_linked_id, session_ranges.popleft()[1])
        uid_lists[-1].append(recording.uid)
        if job.resend or log_state.store.get_exported_turns(recording.uid) is None:
            event_count += recording.last_seq + 1
    if len(uid_lists) == 1 or not log_state.try_acquire_lease():
        return job, []
    partitions = [Partition(log_set.split_by_file()[0], uids) for uids in uid_lists]
    return replace(job, shared_lease_owner=leases.get_lease_owner()), partitions


def _share_partitions(
    queue: deque[Partition],
    export: Export,
    destination: Destination,
    job: ExportJob,
    on_progress: ProgressCallback,
) -> ExportSummary:
    """Read `queue` from its start here, while workers take shrinking tasks from its end."""
    if len(queue) <= 1:
        return export_partitions(queue, destination, job, on_progress)
    from acreplay._util.process_pool import open_process_pool

    lock, is_queue_empty = threading.Lock(), threading.Event()
    summaries: list[ExportSummary] = []

    def pop_first() -> Iterator[Partition]:
        while True:
            with lock:
                if not queue:
                    return
                partition = queue.popleft()
            yield partition

    def pop_last() -> list[Partition]:
        with lock:
            # The last partition stays, because this process exports it without a further pass.
            count = min(round(len(queue) / job.process_count - 0.25), _MAX_PARTITIONS_PER_TASK)
            return [queue.pop() for _ in range(count)][::-1]

    def clear_queue() -> None:
        with lock:
            queue.clear()
        is_queue_empty.set()

    def feed_worker(startup: Future[None]) -> None:
        # This process alone creates a missing log group, and only if there is a turn to send.
        while not startup.done() or (destination.creates_resources and not destination.is_resolved):
            if is_queue_empty.wait(0.005):
                return
        while partitions := pop_last():
            summary, event_count = pool.submit(_export_in_worker, export, job, partitions).result()
            summaries.append(summary)
            on_progress(event_count)
            if summary.stop_error:
                clear_queue()

    worker_count = min(job.process_count, len(queue)) - 1
    # A shared lease has an open log and a heartbeat thread.
    may_fork = not job.shared_lease_owner
    with open_process_pool(worker_count, may_fork=may_fork) as pool:
        startups = [pool.submit(_prepare_worker, export, job.dry_run) for _ in range(worker_count)]
        feeders = [start_in_thread(partial(feed_worker, startup)) for startup in startups]
        try:
            summary = export_partitions(pop_first(), destination, job, on_progress)
        finally:
            clear_queue()
        for feeder in feeders:
            feeder.result()
    for worker_summary in summaries:
        summary.merge_summary(worker_summary)
    return summary


def _prepare_worker(export: Export, dry_run: bool) -> None:
    if (export, dry_run) not in _worker_destinations:
        _worker_destinations[export, dry_run] = create_destination(export, dry_run=dry_run)


def _export_in_worker(
    export: Export, job: ExportJob, partitions: list[Partition]
) -> tuple[ExportSummary, int]:
    _prepare_worker(export, job.dry_run)
    return _export_and_count(_worker_destinations[export, job.dry_run], job, partitions)


def _export_and_count(
    destination: Destination, job: ExportJob, partitions: list[Partition]
) -> tuple[ExportSummary, int]:
    event_counts: list[int] = []
    summary = export_partitions(partitions, destination, job, event_counts.append)
    return summary, sum(event_counts)
