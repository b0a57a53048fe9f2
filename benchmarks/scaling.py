"""Start-up time, and growth with the size of a log or of a turn."""

import io
import json
from functools import partial
from statistics import median

from benchmarks.receiver import start_receiver
from benchmarks.timing import (
    BenchmarkError,
    measure_process,
    measure_seconds,
    report_slowdown,
    report_upper_bound,
    run_interleaved,
)
from benchmarks.verified_commands import (
    measure_display,
    measure_export,
    measure_printing,
    run_in_process,
)
from benchmarks.workloads import (
    ITEMS_PER_TURN,
    TURNS_PER_SESSION,
)


def benchmark_start_up(workloads):
    db = workloads.write_log("small.db", 1, 2)
    samples = run_interleaved(
        workloads.scale_count(9),
        partial(measure_display, db, 2),
        lambda: measure_process(program=("-c", "import claude_agent_sdk")).wall_seconds,
    )
    command_seconds, import_seconds = map(median, samples)
    detail = f"{command_seconds:.2f} s, and the import {import_seconds:.2f} s"
    label = "acreplay small.db, over importing the SDK"
    report_upper_bound(0.25, label, command_seconds / import_seconds, detail)


def benchmark_growth(workloads):
    session_counts = [workloads.scale_count(500) * factor for factor in (1, 10)]
    logs = [workloads.write_log(f"{n}.db", n, TURNS_PER_SESSION) for n in session_counts]
    turn_counts = [count * TURNS_PER_SESSION for count in session_counts]
    with start_receiver() as url:
        commands = {"print": measure_printing, "export": partial(measure_export, url)}
        for name, measure_command in commands.items():
            small, large = (
                measure_command(log, turn_count * ITEMS_PER_TURN, with_memory=True)
                for log, turn_count in zip(logs, turn_counts, strict=True)
            )
            report_upper_bound(
                1.2,
                f"Time per turn to {name}, at 10 times the size",
                large.wall_seconds / small.wall_seconds / 10,
                f"{large.wall_seconds:.0f} s for {turn_counts[1]:,} turns, "
                f"and {small.wall_seconds:.1f} s for {turn_counts[0]:,}",
            )
            report_upper_bound(
                1.2,
                f"Peak memory to {name}, at 10 times the size",
                large.peak_megabytes / small.peak_megabytes,
                f"{large.peak_megabytes:.0f} MB, and {small.peak_megabytes:.0f} MB",
            )
    options = ("--session", "00000000-0000-4000-8000-000000000000")
    functions = [partial(measure_display, log, TURNS_PER_SESSION, *options) for log in logs]
    small, large = map(median, run_interleaved(workloads.scale_count(5), *functions))
    label = "One session, from a log 10 times the size"
    report_upper_bound(1.2, label, large / small, f"{large:.2f} s")


def benchmark_long_turn(workloads):
    """Plan the evaluation of one turn in this process, so that start-up hides no growth."""
    call_counts = [workloads.scale_count(200, 3) * factor for factor in (1, 10)]
    logs = [workloads.write_long_turn_log(f"calls{count}.db", count) for count in call_counts]

    def measure_planning(db):
        with io.StringIO() as stdout:
            seconds = measure_seconds(run_in_process, stdout, "eval", db, "--dry-run", "--json")
            if not json.loads(stdout.getvalue())["calls"]:
                raise BenchmarkError(f"Expected at least one call for {db}.")
        return seconds

    functions = [partial(measure_planning, db) for db in logs]
    small, large = run_interleaved(workloads.scale_count(9), *functions)
    report_slowdown(12, "eval --dry-run, at 10 times the tool calls", large, small)
