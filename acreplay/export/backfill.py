"""Exports logs in a single pass, in this process or in a process pool."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from acreplay._util.arguments import check_argument, translate_os_errors
from acreplay._util.paths import StrPath
from acreplay.errors import SettingError
from acreplay.export.factory import create_destination
from acreplay.export.job import ExportJob, ProgressCallback, ignore_progress
from acreplay.export.partitions import export_in_processes, export_on_executor
from acreplay.export.settings import Export
from acreplay.export.summary import ExportSummary
from acreplay.logset.cluster import connect_cluster, resolve_paths
from acreplay.logset.filters import TurnFilter, WhereArgument
from acreplay.logset.reader import LogSet
from acreplay.settings.times import TimeArgument

_MAX_REQUESTS_IN_FLIGHT = 4
_EVENTS_PER_EXECUTOR_TASK = 50_000


@translate_os_errors
def backfill(
    *paths: StrPath,
    to: Export,
    session: str | Sequence[str] | None = None,
    since: TimeArgument = None,
    until: TimeArgument = None,
    where: WhereArgument = None,
    resend: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> ExportSummary:
    """Send the turns in `paths` that `to` has not confirmed. Check `complete` on the result.

    `jobs` is the maximum number of processes, by default the number of available CPUs.
    `scheduler` is the address of a Dask scheduler whose workers send the turns instead.
    """
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise SettingError(f"Invalid jobs= value {jobs!r}: expected a positive integer or None.")
    check_argument("resend", resend, bool)
    check_argument("dry_run", dry_run, bool)
    if not isinstance(to, Export):  # The message omits the value, because a URL can contain a key.
        raise SettingError(
            f"Invalid to= value of type {type(to).__name__}: expected an Export, "
            'such as Export(otlp="http://localhost:4318").'
        )
    turn_filter = TurnFilter.from_arguments(session, since, until, where)
    log_set = LogSet(paths, turn_filter, to.privacy, max_process_count=jobs)
    job = ExportJob(to.keep_times, resend, dry_run)
    if scheduler is not None:
        return export_on_cluster(log_set, to, job, scheduler)
    return export_logs(log_set, to, job, process_count=jobs)


def export_on_cluster(
    log_set: LogSet,
    export: Export,
    job: ExportJob,
    scheduler: str,
    on_progress: ProgressCallback = ignore_progress,
) -> ExportSummary:
    """Run `export_logs` on the workers of the Dask scheduler at the address `scheduler`."""
    if export.providers:
        raise SettingError("scheduler= excludes providers=True: they belong to this process.")
    log_set, destination = resolve_paths(log_set), create_destination(export, dry_run=True)
    with connect_cluster(scheduler) as cluster:
        if cluster is None:
            return export_logs(log_set, export, job, on_progress)
        cluster.require_readable(log_set)
        cluster.check_workers(_require_destination, export, destination.name, destination.tenant)
        return export_logs(
            log_set, export, job, on_progress, cluster.thread_count, cluster.executor
        )


def _require_destination(export: Export, name: str, tenant: str | None) -> None:
    """A worker with another destination would use other export state, and repeat turns."""
    destination = create_destination(export, dry_run=True)
    if (destination.name, destination.tenant) != (name, tenant):
        difference = "other headers for" if destination.name == name else f"{destination.name}, not"
        raise SettingError(
            f"its environment selects {difference} {name}. Give every worker the same "
            "OTEL_EXPORTER_OTLP_* and AWS_ENDPOINT_URL* variables as this process."
        )


def export_logs(
    log_set: LogSet,
    export: Export,
    job: ExportJob,
    on_progress: ProgressCallback = ignore_progress,
    process_count: int | None = None,
    executor: Executor | None = None,
) -> ExportSummary:
    """Run one pass over `log_set`. Raises `LogError` if no log can be read and written.

    With `executor`, `process_count` is the number of its tasks that run concurrently.
    """
    destination = create_destination(export, dry_run=job.dry_run)
    job = replace(job, now_ns=time.time_ns())
    if not export.providers:  # The providers belong to this process, and have their own queues.
        job = replace(
            job,
            max_requests_in_flight=_MAX_REQUESTS_IN_FLIGHT,
            process_count=process_count or os.process_cpu_count() or 1,
        )
    if not (export.otlp or job.keep_times):
        job = replace(job, shared_session_ranges=log_set.find_shared_session_ranges())
    summary = ExportSummary(destination.name, job.dry_run)
    if executor:
        # Create a missing log group once, before any worker queries it.
        summary.notes |= dict.fromkeys(destination.prepare_eagerly())
        task_count = max(log_set.count_events() // _EVENTS_PER_EXECUTOR_TASK, 2 * job.process_count)
        partitions = [[partition] for partition in log_set.split_partitions(task_count)]
        summary.merge_summary(export_on_executor(executor, export, job, partitions, on_progress))
    else:
        summary.merge_summary(export_in_processes(log_set, export, destination, job, on_progress))
    log_set.warnings.merge_counts(summary.replay_warnings)
    summary.replay_warnings = log_set.warnings
    if not summary.accepted_items.total():
        log_set.require_readable_member()
    return summary
