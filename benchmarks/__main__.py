"""Runs all benchmarks, or the named ones: python -m benchmarks [--smoke] [NAME...]"""

import argparse
import os
import platform
import tempfile
from pathlib import Path

from acreplay.testing import offline
from benchmarks import (
    analysis,
    commands,
    fleet,
    importing,
    masking,
    recording_cost,
    report,
    scaling,
    throughput,
)
from benchmarks.peer_environment import create_peer_environment
from benchmarks.workloads import WorkloadFactory

BENCHMARKS = {
    "otlp": throughput.benchmark_otlp_encoding,
    "otlp_parallel": throughput.benchmark_parallel_otlp_encoding,
    "export": throughput.benchmark_export,
    "jobs": throughput.benchmark_parallel_jobs,
    "fleet": fleet.benchmark_fleet,
    "fleet_archive": fleet.benchmark_fleet_archive,
    "fleet_growth": fleet.benchmark_fleet_growth,
    "masking": masking.benchmark_masking,
    "overhead": recording_cost.benchmark_overhead,
    "size": recording_cost.benchmark_log_size,
    "import": importing.benchmark_import,
    "analysis": analysis.benchmark_analysis,
    "report": report.benchmark_report,
    "start_up": scaling.benchmark_start_up,
    "growth": scaling.benchmark_growth,
    "long_turn": scaling.benchmark_long_turn,
    "commands": commands.benchmark_commands,
    "copying": commands.benchmark_copying,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    parser.add_argument(
        "--smoke", action="store_true", help="use minimal inputs; the ratios are meaningless"
    )
    arguments = parser.parse_args()
    names = arguments.names or BENCHMARKS
    if "overhead" in names:
        create_peer_environment()  # Before `offline`, which hides pip's configuration.
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
    with tempfile.TemporaryDirectory() as directory, offline("http://127.0.0.1:0", Path(directory)):
        workloads = WorkloadFactory(Path(directory), is_smoke_run=arguments.smoke)
        for name in names:
            BENCHMARKS[name](workloads)


if __name__ == "__main__":
    main()
