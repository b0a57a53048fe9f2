"""Every command on inputs of extreme shapes, relative to printing the same input."""

import argparse
import inspect
import json
import os
import resource
import shutil
from dataclasses import dataclass
from typing import Literal
from unittest.mock import patch

from acreplay.eventlog.store import EventLog
from benchmarks.receiver import start_receiver
from benchmarks.report import decode_turn_chunks
from benchmarks.timing import (
    BenchmarkError,
    measure_process,
    pin_to_one_core,
    report_slowdown,
    require_count,
)
from benchmarks.verified_commands import (
    ITEM_DESCRIPTION,
    build_traces,
    count_trace_items,
    measure_display,
    measure_export,
)
from benchmarks.workloads import (
    PROMPT_PREFIX,
    require_turn_count,
)
from tests.support.archived_logs import archive_events
from tests.support.s3 import Archive, S3Server

REPLAY_PROGRAM = (
    "-c",
    "import acreplay, sys; print(sum(1 for _ in acreplay.replay(sys.argv[1])))",
)
EVALUATE_PROGRAM = (
    "-c",
    "import acreplay, sys\n"
    "def count_calls(turn): return len(turn.tool_calls)\n"
    "print(len(acreplay.evaluate(sys.argv[1], evaluators=count_calls).scores))",
)
ADD_SCORE_PROGRAM = (
    "-c",
    "import acreplay, sys\n"
    "print(acreplay.add_score(sys.argv[1], turn_id=sys.argv[2], name='helpful', value=1).turn_id)",
)
BASELINE_COMMAND = "--format docs"


def generate_lines(line_count):
    return "".join(f"line {n}: the token and the key are on the desk\n" for n in range(line_count))


@dataclass
class Shape:
    session_count: int
    turns_per_session: int
    tool_result: str | None = None
    storage: Literal["one log", "many logs", "archive"] = "one log"
    call_count: int | None = None
    """If set, the input is one turn with this many tool calls."""


SHAPES = {
    "2,000 sessions": lambda size: Shape(2 * size, 1),
    "1,000 turns": lambda size: Shape(1, size),
    "2,000 tool calls": lambda size: Shape(1, 1, call_count=2 * size),
    "9 results of 3 MB": lambda size: Shape(1, 3, generate_lines(60 * size)),
    "100 turns, code": lambda size: Shape(1, max(1, size // 10), inspect.getsource(argparse)),
    "1,000 turns, Japanese": lambda size: Shape(
        max(1, size // 20), 20, "注文は月曜日に発送されました。" * 100
    ),
    "2,000 logs": lambda size: Shape(2 * size, 1, storage="many logs"),
    "600 turns on S3": lambda size: Shape(max(1, size // 5), 3, storage="archive"),
}
"""Each function maps a size, 1,000 at full scale, to an input."""


def benchmark_commands(workloads):
    """Print CPU seconds on one core, including start-up, and two ratios of them."""
    sizes = [2] if workloads.is_smoke_run else [100, 1000]
    columns = []
    with (
        start_receiver() as url,
        S3Server() as s3,
        patch.dict(os.environ, s3.build_environment()),
        pin_to_one_core(),  # The CPU time of worker processes would not be counted.
    ):
        for index, build_shape in enumerate(SHAPES.values()):
            results = [
                measure_commands(workloads, f"shape{index}-{size}", build_shape(size), url)
                for size in sizes
            ]
            small, large = results[0], results[-1]
            columns.append(
                {
                    name: f"{s:.1f} ({s / large[BASELINE_COMMAND]:.1f}x, {s / small[name]:.0f}x)"
                    for name, s in large.items()
                }
            )
    print(f"\nCPU seconds (over {BASELINE_COMMAND}, over a tenth of the input)")
    print(f"{'':<16}" + "".join(f"{name:>23}" for name in SHAPES))
    for name in dict.fromkeys(name for column in columns for name in column):
        print(f"{name:<16}" + "".join(f"{column.get(name, ''):>23}" for column in columns))


def benchmark_copying(workloads):
    """Repeat the commands that have a target. Like most of them, the baseline writes a file."""
    for index, shape_name in enumerate(("1,000 turns", "2,000 tool calls", "100 turns, code")):
        shape = SHAPES[shape_name](workloads.scale_count(1000, 2))
        source = write_source(workloads, f"copying{index}", shape)
        with pin_to_one_core():
            rounds = [
                measure_copying(source, shape.turns_per_session, workloads.directory / "copying")
                for _ in range(workloads.scale_count(7))
            ]
        seconds = {name: [result[name] for result in rounds] for name in rounds[0]}
        baseline_seconds = seconds.pop(BASELINE_COMMAND)
        for name, samples in seconds.items():
            report_slowdown(2, f"{name}, {shape_name}, over docs", samples, baseline_seconds)


def measure_copying(source, turn_count, output_directory):
    output_directory.mkdir()
    timer = CommandTimer()
    with (output_directory / "docs.jsonl").open("wb") as file:
        timer.measure_command(BASELINE_COMMAND, source, "--format", "docs", stdout=file)
    timer.measure_command("check", "check", source, exit_codes=(0, 1))  # 1 reports findings.
    timer.measure_command("copy", "copy", source, output_directory / "copy.db")
    require_turn_count(output_directory / "copy.db", turn_count)
    test_source = timer.measure_command("golden add", "golden", "add", source, output_directory)
    require_count("prompts in the test", test_source.count(PROMPT_PREFIX), turn_count)
    shutil.rmtree(output_directory)
    return timer.cpu_seconds


def write_source(workloads, name, shape):
    """Return the path or URL of a new input of `shape`."""
    if shape.call_count:
        return workloads.write_long_turn_log(f"{name}.db", shape.call_count)
    arguments = shape.session_count, shape.turns_per_session, shape.tool_result
    if shape.storage == "one log":
        return workloads.write_log(f"{name}.db", *arguments)
    directory = workloads.write_log(f"{name}-logs/{{session}}.db", *arguments).parent
    return upload_logs(directory).url if shape.storage == "archive" else directory


def upload_logs(directory):
    """Upload each log to a new archive as a recorder does, in one segment for each turn."""
    archive = Archive()
    for path in sorted(directory.iterdir()):
        with EventLog(path) as log:
            archive_events(archive.client, list(log.read_events(1)), path.stem)
    return archive


class CommandTimer:
    def __init__(self):
        self.cpu_seconds = {}

    def measure_function(self, label, function, *arguments, **options):
        """Call `function`, and store the CPU seconds of the processes that it runs."""
        start = resource.getrusage(resource.RUSAGE_CHILDREN)
        result = function(*arguments, **options)
        end = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.cpu_seconds[label] = end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime
        return result

    def measure_command(self, label, *arguments, **options):
        return self.measure_function(label, measure_process, *arguments, **options).stdout


def measure_commands(workloads, name, shape, url):
    """Return each command's CPU seconds on an input of `shape`."""
    (output_directory := workloads.directory / f"{name}-out").mkdir()
    copy_db, imported_db = output_directory / "copy.db", output_directory / "imported.db"
    report_path, golden_path = output_directory / "report.html", output_directory / "golden"
    source = write_source(workloads, name, shape)
    turn_count = shape.session_count * shape.turns_per_session
    item_count = count_trace_items(build_traces(source))
    timer = CommandTimer()
    measure_command = timer.measure_command
    documents = measure_command(BASELINE_COMMAND, source, "--format", "docs")
    require_count(ITEM_DESCRIPTION, documents.count("\n"), item_count)
    replayed_count = int(measure_command("replay()", source, program=REPLAY_PROGRAM))
    require_count("replayed turns", replayed_count, turn_count)
    timer.measure_function("show", measure_display, source, turn_count)
    timer.measure_function("--export", measure_export, url, source, item_count)
    measure_command("check", "check", source, exit_codes=(0, 1))  # 1 reports findings.
    estimate = json.loads(measure_command("eval --dry-run", "eval", source, "--dry-run", "--json"))
    if estimate["calls"] < turn_count:
        raise BenchmarkError(f"Expected at least {turn_count} calls, got {estimate['calls']}.")
    measure_command("report", "report", source, "-o", report_path)
    turn_chunks = decode_turn_chunks(report_path.read_bytes())
    reported_count = sum(
        chunk.decode().count(f'"prompt":"{PROMPT_PREFIX}') for chunk in turn_chunks
    )
    require_count("reported turns", reported_count, turn_count)
    measure_command("copy", "copy", source, copy_db)
    require_turn_count(copy_db, turn_count)
    measure_command("delete", "delete", copy_db, "--older-than", "2999-01-01", "--yes")
    require_turn_count(copy_db, 0)
    if shape.session_count == 1:
        measure_command("golden add", "golden", "add", source, golden_path)
        measure_command("golden check", "golden", "check", golden_path)
    if shape.storage == "one log" and not shape.call_count:
        transcripts = workloads.write_transcripts(
            name, shape.session_count, shape.turns_per_session, shape.tool_result
        )
        measure_command("import", "import", transcripts, "--db", imported_db)
        require_turn_count(imported_db, turn_count)
    measure_analysis_commands(measure_command, source, turn_count)
    shutil.rmtree(output_directory)
    return timer.cpu_seconds


def measure_analysis_commands(measure_command, source, turn_count):
    """Score `source`, then query it. The first `stats` builds the index."""
    score_count = int(measure_command("evaluate()", source, program=EVALUATE_PROGRAM))
    require_count("scores", score_count, turn_count)
    for label in ("first stats", "stats"):
        totals = json.loads(measure_command(label, "stats", source, "--json"))
        require_count("counted turns", totals["turn_count"], turn_count)
    matches = measure_command("search", "search", PROMPT_PREFIX, source)
    require_count("matching prompts", matches.count("\n  prompt: "), turn_count)
    query = "SELECT turn_id FROM turns JOIN scores USING (turn_id) ORDER BY start_ns"
    rows = measure_command("sql", "sql", query, source, "--json").splitlines()
    require_count("scored turns", len(rows), turn_count)
    summary, *_ = measure_command("compare", "compare", source, source, "--json").splitlines()
    require_count("compared turns", json.loads(summary)["pair_count"], turn_count)
    turn_id = json.loads(rows[len(rows) // 2])["turn_id"]
    scored_id = measure_command("add_score()", source, turn_id, program=ADD_SCORE_PROGRAM)
    require_count("scored turns", scored_id.count(turn_id), 1)
