"""`acreplay replay`: displaying and printing logs, and rejecting invalid files."""

import sqlite3
import sys
from contextlib import closing

import pytest

import acreplay
from acreplay.eventlog.store import EventLog
from acreplay.logset.filters import TurnFilter
from acreplay.logset.reader import LogSet
from tests.support.aws import ARN, LOG_GROUP
from tests.support.logs import DAY_NS, make_log
from tests.support.programs import run_to_completion, start_process


def test_waterfall_shows_spans_usage_and_outcomes(cli, db):
    out = cli(make_log(db, "foreground_subagent")).stdout
    for substring in (
        "Session s1",
        "> Go?",
        "subagent helper",
        'add {"a":1,"b":10}',
        "< Done.",
        "█",
    ):
        assert substring in out
    assert "400 in, 80 out  $0.0024" in out
    assert "denied: " in cli(make_log(db, "denied_by_hook")).stdout


def test_waterfall_escapes_control_characters(cli, db):
    payload = "\x1b]0;title\x07\x9b2J[bold red]x[/]\u202e"
    edit = dict.fromkeys(("First?", "Two.", "kit__add", "claude-sonnet"), payload)
    out = cli(make_log(db, sessions=[payload], replacements=edit)).stdout
    assert not set(out) & set("\x1b\x07\x9b\u202e")
    assert r"> \x1b]0;title\x07\x9b2J[bold red]x[/]\u202e" in out


def test_filters_select_sessions_and_time_ranges(cli, tmp_path):
    make_log(tmp_path / "a.db", sessions=["old"], age_ns=3 * DAY_NS)
    make_log(tmp_path / "deep/b.db", sessions=["new", "newer"])
    (tmp_path / "other.db").write_text("not a log")

    def list_session_ids(*options):
        return [
            line.split()[0] for line in cli(tmp_path, "--list", *options).stdout.splitlines()[1:]
        ]

    assert list_session_ids() == ["old", "new", "newer"]
    assert list_session_ids("--since", "1d") == ["new", "newer"]
    assert list_session_ids("--until", "1d") == list_session_ids("--session", "old") == ["old"]
    assert list_session_ids("--until", "2020-01-01T09:00+09:00") == []
    assert cli(tmp_path, "--since", "yesterday").exit_code == 2


@pytest.mark.parametrize("output_format", ["docs", "otlp", "emf"])
def test_output_is_independent_of_locale_and_time_zone(cli, db, output_format):
    make_log(db, "lone_surrogates")
    environment = {
        "TZ": "Asia/Tokyo",
        "LC_ALL": "C",
        "PYTHONIOENCODING": "ascii",
        "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    }
    result = run_to_completion(
        "acreplay", db, "--format", output_format, env=environment, encoding="utf-8"
    )
    assert result.stdout == cli(db, "--format", output_format).stdout != ""


def test_privacy_options_mask_output(cli, db):
    make_log(db, replacements={"Two.": "Use sk-ant-" + "a1" * 20 + " for ACME-42."})

    def print_documents(*options):
        return cli(db, "--format", "docs", *options).stdout

    assert "Use [REDACTED] for ACME-42." in print_documents()
    assert "Use [REDACTED] for [REDACTED]." in print_documents("--mask", r"ACME-\d+")
    assert "sk-ant-a1" in print_documents("--no-mask")
    assert not [
        text
        for text in ("ACME", "First?", "Be brief", "Add two")
        if text in print_documents("--no-content")
    ]
    assert cli(db, "--mask", "(").exit_code == 2


def execute_sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement)


def corrupt_pages(path):
    data = make_log(path).read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


@pytest.mark.parametrize(
    ("create_file", "expected_message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("a,b\n" * 100), "not an acreplay log"),
        (
            lambda path: execute_sql(path, "PRAGMA journal_mode=WAL", "CREATE TABLE t (x)"),
            "not an acreplay",
        ),
        (lambda path: execute_sql(make_log(path), "PRAGMA user_version=99"), "Upgrade acreplay"),
        (lambda path: path.write_bytes(make_log(path).read_bytes()[:5000]), "damaged"),
        (corrupt_pages, "damaged"),
        (lambda path: path.mkdir(), "holds no log"),
    ],
)
def test_invalid_file_prints_one_error_and_is_unmodified(
    cli, db, collector, create_file, expected_message
):
    def snapshot_directory():
        return {path: path.is_file() and path.read_bytes() for path in db.parent.iterdir()}

    create_file(db)
    original_snapshot = snapshot_directory()
    for options in ((), ("--format", "docs"), ("--export", "--otlp", collector.url)):
        result = cli(db, *options)
        assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
        assert expected_message in result.stderr
    with pytest.raises(acreplay.AcreplayError, match=expected_message):
        list(acreplay.replay(db))
    assert snapshot_directory() == original_snapshot


def test_closed_pipe_prints_no_error(db):
    make_log(db, sessions=[f"s{n}" for n in range(30)])
    with start_process("acreplay", db, "--format", "docs") as process:
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.parametrize(
    "options", [(), ("--format", "otlp", "-j", "1", "--since", "999d", "--session", "s1")]
)
def test_replay_imports_no_slow_library(db, options):
    result = run_to_completion(
        sys.executable, "-X", "importtime", "-m", "acreplay", make_log(db), *options
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "acreplay.logset.reader" in imported_modules
    assert not imported_modules & {
        "claude_agent_sdk",
        "botocore",
        "opentelemetry",
        "sqlite_utils",
        "pydantic",
        "http.client",
    }


def test_parallel_jobs_print_identical_output_and_export_each_turn_once(cli, tmp_path, aws):
    for index in range(3):
        make_log(
            tmp_path / f"{index}.db", sessions=[f"s{index}", "shared"], age_ns=(9 + index) * DAY_NS
        )
    options = (tmp_path, "--format", "otlp", "--mask", "Two")
    assert cli(*options, "--jobs", 2).stdout == cli(*options).stdout != ""
    del aws.groups[LOG_GROUP]
    export = (tmp_path, "--export", "--runtime-arn", ARN, "--jobs", 2)
    assert "Delivered 12 turns" in cli(*export).stderr
    assert "Nothing to send" in cli(*export).stderr
    assert len({span["traceId"] for span in aws.list_turns()}) == len(aws.list_turns()) == 12


def test_session_filter_uses_index(db):
    with EventLog(make_log(db)) as log:
        statements = []
        log._db.set_trace_callback(statements.append)
        log_set = LogSet([db], TurnFilter.from_arguments("s1"))
        for recording in log_set.list_recordings(log):
            list(log_set.create_cursor(recording).read_all_turns(log))
        plans = [
            step[3]
            for sql in list(statements)
            for step in log.fetch_rows(f"EXPLAIN QUERY PLAN {sql}")
        ]
    assert (len(plans) > 2, [plan for plan in plans if plan.startswith("SCAN")]) == (True, [])
