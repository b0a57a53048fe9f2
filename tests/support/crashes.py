"""Crash and concurrency checks. With `use_cli`, they start the CLI and need a scripted model."""

import os
import re
import signal
import sqlite3
import sys
import time
from contextlib import closing
from random import Random

import acreplay
from acreplay.eventlog.store import EventLog
from tests.support.programs import PROJECT_DIRECTORY, start_process

TESTS_IMPORT_ENV = {"PYTHONPATH": str(PROJECT_DIRECTORY)}
PRELUDE = (
    "import anyio, functools, sys; from tests.support.playback_transport import play_session\n"
)


def check_killed_recorder(db, seed, *, use_cli):
    """Kill a recording agent after a seeded delay. Return the number of results it received."""
    source = (
        "print_line = functools.partial(print, flush=True); print_line()\n"
        "anyio.run(lambda: play_session("
        f"sys.argv[1], 10**6, use_cli={use_cli}, frame_delay=0.002, on_result=print_line))"
    )
    with start_process(
        sys.executable, "-c", PRELUDE + source, db, env=TESTS_IMPORT_ENV, start_new_session=True
    ) as agent:
        agent.stdout.readline()
        time.sleep(Random(seed).uniform(0, 2.5 if use_cli else 0.6))
        os.killpg(agent.pid, signal.SIGKILL)
        result_count = agent.stdout.read().count("\n")
    try:
        turns = list(acreplay.replay(db))
    except acreplay.AcreplayError:
        assert result_count == 0, "Only a kill before the first write may leave no log."
        return 0
    assert [(t.prompt, t.outcome) for t in turns[:result_count]] == [
        (f"Echo? {n}", "completed") for n in range(result_count)
    ]
    assert len(turns) <= result_count + 2
    with closing(sqlite3.connect(db)) as log:
        assert log.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return result_count


def check_concurrent_writers(db, *, use_cli):
    """Record 10 sessions in each of 8 processes into a new `db`, replaying it concurrently.

    Return the total event count.
    """
    source = f"""
async def main():
    async with anyio.create_task_group() as tasks:
        for _ in range(10):
            tasks.start_soon(functools.partial(play_session, sys.argv[1], 3, use_cli={use_cli}))
print(flush=True); input(); anyio.run(main)
"""
    agents = [
        start_process(sys.executable, "-c", PRELUDE + source, db, env=TESTS_IMPORT_ENV)
        for _ in range(8)
    ]
    for agent in agents:
        agent.stdout.readline()
    for agent in agents:
        print(file=agent.stdin, flush=True)
    turn_counts = []
    while any(agent.poll() is None for agent in agents):
        try:
            turn_counts.append(len(list(acreplay.replay(db))))
        except acreplay.AcreplayError:
            assert not turn_counts, "Once the log exists, it must stay readable."
        time.sleep(0.02)
    exit_results = [(agent.communicate()[1], agent.returncode) for agent in agents]
    if use_cli:  # 80 CLIs overload a small machine, so a slow commit or CLI exit can log a warning.
        slowness_warning = re.compile(
            r"(?m)^(acreplay: .* (is locked by|is stalled\.)|Claude Code .* still running) .*\n"
        )
        exit_results = [
            (slowness_warning.sub("", stderr), exit_code) for stderr, exit_code in exit_results
        ]
    assert exit_results == [("", 0)] * 8, exit_results
    assert turn_counts == sorted(turn_counts)
    assert [(t.outcome, t.missing_events) for t in acreplay.replay(db)] == [("completed", 0)] * 240
    with EventLog(db) as log:
        seqs_by_recording = [
            [event.seq for event in log.read_events(recording.id)]
            for recording in log.list_recordings()
        ]
    assert [seqs == list(range(len(seqs))) for seqs in seqs_by_recording] == [True] * 80
    return sum(map(len, seqs_by_recording))
