"""Building the index, and `stats`, `search` and `--list` on it."""

import json
from functools import partial
from statistics import median

from benchmarks.commands import REPLAY_PROGRAM
from benchmarks.timing import (
    measure_process,
    report_lower_bound,
    report_upper_bound,
    require_count,
    run_interleaved,
)
from benchmarks.workloads import PROMPT_PREFIX, TURNS_PER_SESSION


def benchmark_analysis(workloads):
    log_count = workloads.scale_count(2000, 2)
    workloads.write_log("analysis/{session}.db", log_count, 3)
    measure_queries(workloads, workloads.directory / "analysis", "many logs", log_count, 3)
    session_count = workloads.scale_count(5000)
    db = workloads.write_log("analysis.db", session_count, TURNS_PER_SESSION)
    measure_queries(workloads, db, "one log", session_count, TURNS_PER_SESSION)


def measure_list(path, session_count):
    measurement = measure_process(path, "--list")
    require_count("listed sessions", measurement.stdout.count(PROMPT_PREFIX), session_count)
    return measurement.wall_seconds


def measure_stats(path, turn_count, *options):
    measurement = measure_process("stats", path, "--json", *options)
    rows = map(json.loads, measurement.stdout.splitlines())
    require_count("counted turns", sum(row["turn_count"] for row in rows), turn_count)
    return measurement.wall_seconds


def measure_search(path, text, turn_count):
    measurement = measure_process("search", text, path)
    require_count("matching prompts", measurement.stdout.count("\n  prompt: "), turn_count)
    return measurement.wall_seconds


def measure_queries(workloads, path, label, session_count, turns_per_session):
    """Compare with `replay()` and `--list` before the index exists. All times include start-up."""
    turn_count = session_count * turns_per_session
    replay = measure_process(path, program=REPLAY_PROGRAM)
    require_count("replayed turns", int(replay.stdout), turn_count)
    unindexed_seconds = measure_list(path, session_count)
    build_seconds = measure_stats(path, turn_count)
    report_upper_bound(
        2,
        f"Index build over replay(), {label}",
        build_seconds / replay.wall_seconds,
        f"{build_seconds:.1f} s for {turn_count:,} turns",
    )
    commands = {
        "stats": partial(measure_stats, path, turn_count),
        "stats --by model": partial(measure_stats, path, turn_count, "--by", "model"),
        "search": partial(measure_search, path, f"{PROMPT_PREFIX} {turn_count}?", 1),
        "--list": partial(measure_list, path, session_count),
    }
    samples = run_interleaved(workloads.scale_count(5), *commands.values())
    for name, seconds in zip(commands, map(median, samples), strict=True):
        detail = f"{seconds:.2f} s, and unindexed --list {unindexed_seconds:.1f} s"
        report_lower_bound(10, f"Indexed {name}, {label}", unindexed_seconds / seconds, detail)
