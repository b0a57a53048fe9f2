"""`--format` prints the same lines and warnings with any number of processes."""

import subprocess
import sys

import pytest

from acreplay.logset.reader import LogSet
from tests.support.logs import DAY_NS, make_log

SESSION_IDS = [f"s{index}" for index in range(6)]


@pytest.mark.parametrize("event_count", [0, 150, 10**6])
def test_split_by_size_yields_each_turn_once_in_order(tmp_path, event_count):
    make_log(tmp_path / "a.db", sessions=SESSION_IDS)
    make_log(tmp_path / "b.db", sessions=["other"], age_ns=9 * DAY_NS)
    (tmp_path / "duplicate.db").write_bytes((tmp_path / "a.db").read_bytes())
    log_set = LogSet([tmp_path])
    groups = log_set.split_by_size(event_count)
    turns = [turn for group in groups for part in group for turn in part.read_turns()]
    assert turns == list(log_set.read_turns()) != []
    assert (len(groups) > 2) == (event_count < 10**6)


@pytest.mark.parametrize("options", [(), ("--session", "s1", "--session", "s4")])
def test_one_log_prints_identical_output_with_two_jobs(cli, db, options):
    arguments = (make_log(db, sessions=SESSION_IDS), "--format", "otlp", *options)
    serial, parallel = (cli(*arguments, "--jobs", count) for count in (1, 2))
    assert parallel.stdout == serial.stdout != ""
    assert parallel.stderr == serial.stderr


def test_new_process_with_one_thread_prints_identical_output(cli, db):
    """Workers are forked only in a process without other threads, unlike that of the tests."""
    arguments = [str(make_log(db, sessions=SESSION_IDS)), "--format", "otlp"]
    command = [sys.executable, "-W", "error", "-m", "acreplay", *arguments, "--jobs", "2"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=25, check=True)
    assert (result.stdout, result.stderr) == (cli(*arguments).stdout, "")


INVENTORY_COUNTING_PROGRAM = """
import runpy, sys
from acreplay.logset import members, reader

members._MIN_FILES_PER_PROCESS = members._FILES_PER_TASK = 1
read_inventory = reader.LogSet._read_inventory

def print_and_read_inventory(log_set, member):
    print(member.path.name, file=sys.stderr)
    return read_inventory(log_set, member)

reader.LogSet._read_inventory = print_and_read_inventory
runpy.run_module("acreplay", run_name="__main__")
"""


def test_workers_inspect_many_files_and_the_parent_reports_a_damaged_one(cli, tmp_path):
    (directory := tmp_path / "logs").mkdir()
    for name in "abc":
        make_log(directory / f"{name}.db", sessions=[name])
    content = (directory / "a.db").read_bytes()
    (directory / "duplicate.db").write_bytes(content)
    (directory / "damaged.db").write_bytes(content[:100])
    arguments = [str(directory), "--format", "otlp"]
    command = [sys.executable, "-c", INVENTORY_COUNTING_PROGRAM, *arguments, "--jobs", "2"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=25)
    expected = cli(*arguments, "--jobs", "1")
    assert (result.returncode, result.stdout) == (1, expected.stdout)
    assert result.stderr == f"damaged.db\n{expected.stderr}"
