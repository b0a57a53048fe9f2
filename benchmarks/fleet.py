"""A fleet's backfill: many small logs over a network with latency, start-up included."""

import gc
import os
import shutil
import time
from statistics import median
from unittest.mock import patch

from benchmarks import sdk_baseline
from benchmarks.commands import upload_logs
from benchmarks.receiver import fetch_item_count, start_receiver
from benchmarks.timing import (
    measure_seconds,
    report_lower_bound,
    report_upper_bound,
    require_count,
    run_interleaved,
)
from benchmarks.verified_commands import (
    ITEM_DESCRIPTION,
    build_traces,
    count_trace_items,
    measure_export,
)
from benchmarks.workloads import ITEMS_PER_TURN
from tests.support.s3 import S3Server

LATENCY_SECONDS = 0.05
LOG_COUNT = 500
TURNS_PER_LOG = 3


def format_spread(samples):
    return f"{median(samples):.2f} s ({min(samples):.2f} to {max(samples):.2f})"


def write_fleet(workloads, name, log_count):
    """Write one log for each of `log_count` sessions, and return their directory."""
    workloads.write_log(f"{name}/{{session}}.db", log_count, TURNS_PER_LOG)
    return workloads.directory / name


def measure_fleet_export(url, source_directory, log_count):
    """Export a copy of `source_directory` with default options."""
    directory = source_directory.with_name("unexported")
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(source_directory, directory)
    os.sync()  # Otherwise the first export state commit would also sync the copy.
    item_count = log_count * TURNS_PER_LOG * ITEMS_PER_TURN
    return measure_export(url, directory, item_count, with_memory=True)


def benchmark_fleet(workloads):
    log_count = workloads.scale_count(LOG_COUNT, 3)
    directory = write_fleet(workloads, "fleet", log_count)
    traces = list(build_traces(directory))
    gc.freeze()
    with start_receiver(LATENCY_SECONDS) as url:

        def measure_sdk():
            seconds = measure_seconds(sdk_baseline.export_traces_in_background, traces, url)
            require_count(ITEM_DESCRIPTION, fetch_item_count(url), count_trace_items(traces))
            return seconds

        acreplay_seconds, sdk_seconds = run_interleaved(
            workloads.scale_count(5),
            lambda: measure_fleet_export(url, directory, log_count).wall_seconds,
            measure_sdk,
        )
    detail = f"{format_spread(acreplay_seconds)}, and the SDK {format_spread(sdk_seconds)}"
    ratio = median(sdk_seconds) / median(acreplay_seconds)
    report_lower_bound(3, f"{log_count} logs at 50 ms, times the SDK's rate", ratio, detail)


def benchmark_fleet_archive(workloads):
    log_count = workloads.scale_count(LOG_COUNT, 3)
    directory = write_fleet(workloads, "archived", log_count)
    stand_in_seconds = []
    with (
        start_receiver(LATENCY_SECONDS) as url,
        S3Server() as s3,
        patch.dict(os.environ, s3.build_environment()),
    ):

        def measure_archive():
            s3.latency = 0
            archive = upload_logs(directory)
            s3.latency, start_seconds = LATENCY_SECONDS, time.process_time()
            run = measure_export(url, archive.url, log_count * TURNS_PER_LOG * ITEMS_PER_TURN)
            stand_in_seconds.append(time.process_time() - start_seconds)
            return run.wall_seconds

        archive_seconds, file_seconds = run_interleaved(
            workloads.scale_count(5),
            measure_archive,
            lambda: measure_fleet_export(url, directory, log_count).wall_seconds,
        )
    detail = (
        f"{format_spread(archive_seconds)}, and from logs {format_spread(file_seconds)}. "
        f"The S3 stand-in took {median(stand_in_seconds):.2f} s of CPU on the same cores."
    )
    ratio = median(file_seconds) / median(archive_seconds)
    report_lower_bound(0.5, "From an archive, times the rate from logs", ratio, detail)


def benchmark_fleet_growth(workloads):
    log_count = workloads.scale_count(LOG_COUNT)
    directories = {
        count: write_fleet(workloads, f"fleet{count}", count)
        for count in (log_count, 10 * log_count)
    }
    with start_receiver(LATENCY_SECONDS) as url:
        small, large = (
            [measure_fleet_export(url, directory, count) for _ in range(workloads.scale_count(3))]
            for count, directory in directories.items()
        )
    seconds = [[run.wall_seconds for run in runs] for runs in (small, large)]
    detail = f"{format_spread(seconds[0])}, then {format_spread(seconds[1])}"
    report_upper_bound(
        10, "10 times the logs, time", median(seconds[1]) / median(seconds[0]), detail
    )
    megabytes = [median(run.peak_megabytes for run in runs) for runs in (small, large)]
    detail = f"{megabytes[0]:.0f} MB, then {megabytes[1]:.0f} MB, in the parent process"
    report_upper_bound(1.5, "10 times the logs, memory", megabytes[1] / megabytes[0], detail)
