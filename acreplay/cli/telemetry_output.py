"""Implements `--format`. The output is the same for any number of processes."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO

from acreplay._util.garbage_collection import pause_garbage_collection
from acreplay.cli.terminal import print_messages, print_no_turns_message
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings.jsonl import OutputFormat, encode_json_lines
from acreplay.logset.reader import LogSet
from acreplay.logset.replay_warnings import WarningCounter
from acreplay.logset.turn_batches import batch_turns
from acreplay.logset.turn_scores import read_scored_turns

_MIN_EVENTS_PER_FORKED_PROCESS = 5_000
_MIN_EVENTS_PER_SPAWNED_PROCESS = 18_000
"""Each is about twice the events that one process prints while another one starts."""
_TASKS_PER_PROCESS = 32
_MAX_EVENTS_PER_TASK = 50_000

type _WriteFunction = Callable[[LogSet, IO[bytes]], int]


def print_telemetry(
    log_set: LogSet,
    telemetry_format: TelemetryFormat,
    output_format: OutputFormat,
    job_count: int | None,
) -> None:
    write_turns = partial(_write_turns, telemetry_format, output_format)
    process_count, tasks = _plan_tasks(log_set, job_count)
    if len(tasks) > 1:
        turn_count = _print_in_processes(log_set, write_turns, tasks, process_count)
    else:
        turn_count = write_turns(log_set, sys.stdout.buffer)
    print_messages(log_set.warnings.format_lines())
    if not turn_count:
        print_no_turns_message(log_set.turn_filter)


def _write_turns(
    telemetry_format: TelemetryFormat, output_format: OutputFormat, log_set: LogSet, file: IO[bytes]
) -> int:
    """Write the telemetry of `log_set` to `file`, and return the number of turns."""
    turn_count = 0
    for batch in batch_turns(read_scored_turns(log_set), itemgetter(0)):
        turns, scores = zip(*batch, strict=True)
        with pause_garbage_collection():
            lines = encode_json_lines(turns, telemetry_format, output_format, scores)
        file.write(lines)
        turn_count += len(turns)
    return turn_count


def _plan_tasks(log_set: LogSet, job_count: int | None) -> tuple[int, list[list[LogSet]]]:
    """Return the number of processes, and their tasks if that number is above 1."""
    process_count = job_count or os.process_cpu_count() or 1
    if process_count == 1:
        return 1, []
    event_count = log_set.count_events()
    if not job_count:
        min_event_count = (
            _MIN_EVENTS_PER_FORKED_PROCESS
            if log_set.is_local and sys.platform == "linux"
            else _MIN_EVENTS_PER_SPAWNED_PROCESS
        )
        process_count = min(process_count, event_count // min_event_count)
    if process_count <= 1:
        return 1, []
    task_size = min(event_count // (_TASKS_PER_PROCESS * process_count), _MAX_EVENTS_PER_TASK)
    return process_count, log_set.split_by_size(task_size)


def _print_in_processes(
    log_set: LogSet, write_turns: _WriteFunction, tasks: list[list[LogSet]], process_count: int
) -> int:
    from acreplay._util.process_pool import map_in_processes

    total_turn_count = 0
    with tempfile.TemporaryDirectory(prefix="acreplay-") as spool_directory:
        write_file = partial(_write_spool_file, spool_directory, write_turns)
        for path, turn_count, warnings in map_in_processes(
            write_file, tasks, process_count, may_fork=log_set.is_local
        ):
            with path.open("rb") as spool_file:
                shutil.copyfileobj(spool_file, sys.stdout.buffer, 1 << 18)
            path.unlink()
            total_turn_count += turn_count
            log_set.warnings.merge_counts(warnings)
    if not total_turn_count:
        log_set.require_readable_member()
    return total_turn_count


def _write_spool_file(
    directory: str, write_turns: _WriteFunction, log_sets: Sequence[LogSet]
) -> tuple[Path, int, WarningCounter]:
    turn_count, warnings = 0, WarningCounter()
    with tempfile.NamedTemporaryFile(dir=directory, delete=False) as spool_file:
        for log_set in log_sets:
            turn_count += write_turns(log_set, spool_file)
            warnings.merge_counts(log_set.warnings)
    return Path(spool_file.name), turn_count, warnings
