"""Measures `acreplay` commands, and fails unless they output every span and record."""

import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout

import acreplay
from acreplay.cli.main import main
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.model.body_templates import WHOLE_BODY
from benchmarks.receiver import fetch_item_count
from benchmarks.timing import BenchmarkError, measure_process, require_count
from benchmarks.workloads import PROMPT_PREFIX

ITEM_DESCRIPTION = "spans and records"


def build_traces(db):
    """Yield the SDK baseline's input. Each record's one argument is its whole body."""
    for trace in map(TelemetryFormat().build_trace, acreplay.replay(db)):
        for record in trace.records:
            record.arguments, record.template = [record.build_body()], WHOLE_BODY
        yield trace


def count_trace_items(traces):
    return sum(len(trace.spans) + len(trace.records) for trace in traces)


def count_printed_items(file):
    """Count the spans and records in `file`, which has one OTLP/JSON request per line."""
    file.seek(0)
    return sum(
        len(scope.get(item_key, ()))
        for request in map(json.loads, file)
        for resource_key, scope_key, item_key in (
            ("resourceSpans", "scopeSpans", "spans"),
            ("resourceLogs", "scopeLogs", "logRecords"),
        )
        for resource in request.get(resource_key, ())
        for scope in resource[scope_key]
    )


def run_in_process(stdout, *arguments):
    """Run `acreplay` without interpreter start-up. Raise if its exit code is not 0."""
    stderr = io.StringIO()
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            main([str(argument) for argument in arguments])
    except SystemExit as error:
        if error.code:
            message = f"acreplay {arguments} exited with {error.code}: {stderr.getvalue()}"
            raise BenchmarkError(message) from None


def measure_printing(path, expected_item_count, *options, with_memory=False):
    with tempfile.TemporaryFile() as output_file:
        measurement = measure_process(
            path, "--format", "otlp", *options, with_memory=with_memory, stdout=output_file
        )
        require_count(ITEM_DESCRIPTION, count_printed_items(output_file), expected_item_count)
    return measurement


def measure_export(url, path, expected_item_count, *options, with_memory=False):
    measurement = measure_process(
        path, "--export", "--otlp", url, *options, with_memory=with_memory
    )
    require_count(ITEM_DESCRIPTION, fetch_item_count(url), expected_item_count)
    return measurement


def measure_display(db, turn_count, *options):
    """Return the wall seconds of `acreplay DB`, which must display `turn_count` prompts."""
    measurement = measure_process(db, *options)
    require_count("displayed turns", measurement.stdout.count(f"> {PROMPT_PREFIX}"), turn_count)
    return measurement.wall_seconds
