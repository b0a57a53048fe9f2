"""Many logs share requests, requests overlap, and processes share one job."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

import acreplay
from acreplay.emitter.limits import COLLECTOR_LIMITS
from acreplay.export.job import ExportJob
from acreplay.export.window import ExportWindow, FlowControl
from tests.export.test_faults import count_documents, export_without_faults
from tests.support.aws import ARN
from tests.support.logs import make_log

UNGUARDED_SCRIPT = """
import json, sys
import acreplay
from acreplay.export import partitions

print("started")
partitions.MIN_EVENTS_PER_PROCESS = partitions._EVENTS_PER_PARTITION = 1
partitions._EVENTS_PER_LOG_PARTITION = 1
export_partitions = partitions.export_partitions
local_turn_counts = []

def export_after_worker(queue, destination, job, on_progress):
    destination.prepare_eagerly()
    sys.stdin.readline()
    summary = export_partitions(queue, destination, job, on_progress)
    local_turn_counts.append(summary.turns)
    return summary

partitions.export_partitions = export_after_worker
summary = acreplay.backfill(sys.argv[1], to=acreplay.Export(otlp=sys.argv[2]), jobs=2)
print(json.dumps([summary.complete, summary.turns, local_turn_counts[0]]))
"""


def make_fleet(directory, log_count):
    directory.mkdir()
    for index in range(log_count):
        make_log(directory / f"{index}.db", sessions=[f"s{index}"])
    return directory


@pytest.fixture
def fleet(tmp_path):
    return make_fleet(tmp_path / "fleet", 6)


@pytest.fixture
def _use_small_windows(monkeypatch):
    monkeypatch.setattr("acreplay.export.window._MAX_WINDOW_LOGS", 2)


def test_logs_share_one_request_for_each_signal(cli, fleet, aws):
    assert cli(fleet, "--export", "--runtime-arn", ARN).exit_code == 0
    request_counts = Counter(request.action for request in aws.requests)
    assert [request_counts[name] for name in ("traces", "logs", "PutLogEvents")] == [1, 1, 1]
    assert len(aws.spans) == 6 * 13


def test_failure_of_an_earlier_request_keeps_later_confirmations(fleet, collector, monkeypatch):
    expected = export_without_faults(fleet)
    limits = replace(COLLECTOR_LIMITS, item_count=13)
    monkeypatch.setattr("acreplay.export.collector.COLLECTOR_LIMITS", limits)
    first_request_lock, has_later_request = threading.Lock(), threading.Event()

    def fail_first_request_last(request):
        if request.action == "traces" and first_request_lock.acquire(blocking=False):
            has_later_request.wait(20)
            return 403, {}, b""
        if request.action == "traces":
            has_later_request.set()
        return None

    collector.inject_fault = fail_first_request_last
    export = acreplay.Export(otlp=collector.url)
    summary = acreplay.backfill(fleet, to=export)
    assert (summary.complete, 0 < summary.turns < 12) == (False, True)
    assert summary.accepted_items["traces"] == len(collector.spans)
    summary = acreplay.backfill(fleet, to=export)
    assert (summary.complete, summary.findings) == (True, {})
    assert count_documents(collector) == expected


@pytest.mark.usefixtures("_use_small_windows")
def test_exports_in_opposite_orders_send_each_item_once(fleet, collector):
    expected = export_without_faults(fleet)
    paths, export = sorted(fleet.iterdir()), acreplay.Export(otlp=collector.url)
    with ThreadPoolExecutor() as pool:
        orders = paths, paths[::-1], paths[3:] + paths[:3]
        summaries = list(pool.map(lambda order: acreplay.backfill(*order, to=export), orders))
    assert all(summary.complete for summary in summaries)
    assert count_documents(collector) == expected


@pytest.mark.usefixtures("_use_small_windows")
def test_outage_stops_before_the_remaining_logs(tmp_path, collector):
    fleet = make_fleet(tmp_path / "fleet", 12)
    collector.inject_fault = lambda request: (503, {}, b"") if request.body else None
    export = acreplay.Export(otlp=collector.url, retry_timeout=0)
    assert acreplay.backfill(fleet, to=export).stop_error
    assert sum(bool(request.body) for request in collector.requests) <= 2 * 3
    collector.inject_fault = lambda request: None
    summary = acreplay.backfill(fleet, to=acreplay.Export(otlp=collector.url))
    assert (summary.complete, summary.turns, summary.findings) == (True, 24, {})


def test_processes_divide_the_request_rate():
    flow, start_time = FlowControl(ExportJob(process_count=10), 1000), time.monotonic()
    for _ in range(4):
        flow.wait_for_rate_limit()
    assert time.monotonic() - start_time >= 0.03


@pytest.mark.parametrize("is_other_finished", [False, True])
def test_export_that_overtakes_a_deferred_lease_causes_no_duplicate(
    fleet, collector, monkeypatch, is_other_finished
):
    """The other export starts after this one has encoded every turn, before its first commit."""
    expected, export = export_without_faults(fleet), acreplay.Export(otlp=collector.url)
    deliver_turns, other_exports = ExportWindow.deliver_turns, []
    has_request, may_respond = threading.Event(), threading.Event()

    def delay_response(request):
        if request.body:
            has_request.set()
            assert may_respond.wait(20)

    def start_other_export_and_deliver(window):
        monkeypatch.setattr(ExportWindow, "deliver_turns", deliver_turns)
        other_exports.append(pool.submit(acreplay.backfill, fleet / "2.db", to=export))
        assert has_request.wait(20)
        if is_other_finished:
            may_respond.set()
            other_exports[0].result()
        deliver_turns(window)
        may_respond.set()

    collector.inject_fault = lambda request: (
        None if has_request.is_set() else delay_response(request)
    )
    monkeypatch.setattr(ExportWindow, "deliver_turns", start_other_export_and_deliver)
    with ThreadPoolExecutor() as pool:
        summary = acreplay.backfill(fleet, to=export)
    skipped_turn_count = summary.skipped_turn_count + 2 * summary.skipped_recording_count
    assert (summary.complete, summary.turns, skipped_turn_count) == (True, 10, 2)
    assert (other_exports[0].result().turns, summary.findings) == (2, {})
    assert count_documents(collector) == expected


def test_small_job_starts_no_process(fleet, collector, monkeypatch):
    monkeypatch.delattr("acreplay._util.process_pool.open_process_pool")
    assert acreplay.backfill(fleet, to=acreplay.Export(otlp=collector.url), jobs=8).turns == 12


@pytest.mark.parametrize("jobs", [0, 1.5, "2", True])
def test_invalid_job_count_raises_acreplay_error(db, collector, jobs):
    with pytest.raises(acreplay.AcreplayError, match="jobs="):
        acreplay.backfill(make_log(db), to=acreplay.Export(otlp=collector.url), jobs=jobs)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["a b c d e f", "abcdef", "abcde f", "a a a a a a"])
def test_script_without_main_guard_uses_a_worker(tmp_path, collector, layout):
    """Each word of `layout` is a log, and each letter a recording of that session."""
    (path := tmp_path / "logs").mkdir()
    for index, session_ids in enumerate(layout.split()):
        make_log(path / f"{index}.db", sessions=list(session_ids))
    expected = export_without_faults(path)
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    has_worker_request = threading.Event()
    collector.inject_fault = lambda request: has_worker_request.set() if request.body else None
    command = [sys.executable, script, path, collector.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        has_worker_request.wait(20)
        first_line, result = process.communicate(b"\n")[0].splitlines()
    is_complete, turn_count, local_turn_count = json.loads(result)
    assert (first_line, is_complete, turn_count) == (b"started", True, 12)
    assert 0 < local_turn_count < 10  # Also the log of 5 sessions is divided.
    assert count_documents(collector) == expected
    summary = acreplay.backfill(path, to=acreplay.Export(otlp=collector.url))
    assert (summary.complete, summary.skipped_recording_count) == (True, 6)
