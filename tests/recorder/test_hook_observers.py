"""Unregistering the observers, which cancels their pending calls, must not change a session."""

import asyncio
import json
import logging
import time
from contextlib import aclosing

import anyio
import claude_agent_sdk
import pytest
from claude_agent_sdk import AssistantMessage

import acreplay
from acreplay.eventlog.store import EventLog
from acreplay.model.event_kinds import CLI_HOOK_CALLBACK
from acreplay.recorder import hook_observers, interceptor
from acreplay.testing import Reply, tool_use
from tests.scenarios.framework import (
    AGENT_TOOL,
    IS_OLD_SDK,
    Scenario,
    build_subagent_call,
    build_user_message,
)
from tests.scenarios.subagents import SUBAGENT_OPTIONS
from tests.support.scenario_runner import run_scenario
from tests.support.session_comparison import assert_sessions_equal

pytestmark = [
    pytest.mark.cli,
    pytest.mark.skipif(IS_OLD_SDK, reason="The bundled CLI does not support observers."),
]

# Without an in-process server, `query` closes stdin after the prompt.
OPTIONS = SUBAGENT_OPTIONS | {
    "mcp_servers": {},
    "tools": [AGENT_TOOL, "Bash", "Write"],
    "allowed_tools": [AGENT_TOOL, "Bash"],
    "permission_mode": "default",
}


def build_scenario(script, run_application, **settings):
    return Scenario("observers", run_application, lambda home_directory: script, (), **settings)


async def run_query(app):
    await app.run_query("Go?", **OPTIONS)


async def run_client(app):
    await app.run_conversation("Go?", **OPTIONS)


async def send_prompt_until_reply(client):
    await client.query("Go?")
    async with aclosing(client.receive_response()) as messages:
        async for message in messages:
            if isinstance(message, AssistantMessage):
                break


def list_hook_events(db):
    with EventLog(db) as log:
        bodies = [event.body for event in log.read_events(1) if event.kind == CLI_HOOK_CALLBACK]
    return [json.loads(body)["request"]["input"]["hook_event_name"] for body in bodies]


@pytest.mark.parametrize(
    ("run_application", "expected_events"),
    [
        (run_client, ["PreToolUse", "PostToolUse", "Stop"]),
        (lambda app: app.run_query("Go?", tools=["Bash"], allowed_tools=["Bash"]),
         ["PreToolUse", "PostToolUse", "Stop"]),
        (run_query, ["PostToolUse", "Stop"]),
    ],
    ids=["client", "query_with_server", "query"],
)  # fmt: skip
def test_pre_tool_use_is_observed_if_stdin_stays_open(
    db, tmp_path, run_application, expected_events
):
    script = {"Go?": [Reply(tool_use("Bash", command="echo hi")), Reply("Done.")]}
    run_scenario(build_scenario(script, run_application), tmp_path / "home", db)
    assert list_hook_events(db) == expected_events


def test_queued_tool_call_starts_after_its_predecessor_without_a_pre_hook(db, tmp_path):
    calls = (
        tool_use("Bash", command="sleep 0.5; touch a"),
        tool_use("Write", file_path="denied.txt", content="a"),
        tool_use("Bash", command="echo hi"),
    )
    script = {
        "Go?": [Reply(*calls, build_subagent_call("Task.", background=False)), Reply("Done.")],
        "Task.": [Reply("Child done.")],
    }
    run_scenario(build_scenario(script, run_query), tmp_path / "home", db)
    [turn] = acreplay.replay(db)
    first_call, *queued_calls = turn.tool_calls
    assert first_call.end - first_call.start >= 0.5e9
    assert [call.outcome for call in queued_calls] == ["denied", "succeeded", "succeeded"]
    assert min(call.start for call in queued_calls) >= first_call.end


def test_session_store_receives_no_row_of_an_observer(db, tmp_path):
    async def run_application(app):
        await app.run_conversation("Go?", session_store=store, **OPTIONS)

    calls = tool_use("Bash", command="echo hi"), build_subagent_call("Task.", background=False)
    script = {"Go?": [*map(Reply, calls), Reply("Done.")], "Task.": [Reply("Child done.")]}
    row_types = []
    for log in (None, db):
        store = claude_agent_sdk.InMemorySessionStore()
        run_scenario(build_scenario(script, run_application), tmp_path / "home", log)
        rows = [row for rows in store._store.values() for row in rows]
        row_types.append({(row["type"], row.get("subtype")) for row in rows})
    assert row_types[0] == row_types[1] >= {("assistant", None)}


@pytest.mark.parametrize("stall", [0.01, 0.03])
def test_tool_call_that_starts_during_unregistration_is_executed(db, tmp_path, stall):
    calls = [build_subagent_call("Task.", background=True) for _ in range(2)]
    script = {
        "Go?": [Reply(*calls, stall=stall), *[Reply("Done.")] * 3],
        "Task.": [Reply("Child done.", delay=0.4)],
    }
    run_scenario(build_scenario(script, run_query), tmp_path / "home", db)
    [turn] = acreplay.replay(db)
    assert [call.outcome for call in turn.tool_calls] == ["succeeded"] * 2


def test_prompt_that_is_sent_just_before_unregistration_is_submitted(db, tmp_path):
    async def run_application(app):
        async def stream_prompts():
            yield build_user_message("Go?")
            while "ResultMessage" not in repr(app.observed_messages):
                await anyio.sleep(0.01)
            yield build_user_message("Again?")
            time.sleep(0.2)  # The CLI reaches the prompt's hooks before the input ends.

        await app.run_query(stream_prompts(), **OPTIONS)

    call = tool_use("Bash", command="sleep 2", run_in_background=True)
    script = {"Go?": [Reply(call), *[Reply("Done.")] * 2], "Again?": [Reply("Again.")] * 2}
    result = run_scenario(build_scenario(script, run_application), tmp_path / "home", db)
    assert "Again." in [getattr(message, "result", None) for message in result.observed_messages]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_tool_call_that_is_announced_before_a_disconnect_is_executed(db, tmp_path, backend):
    async def run_application(app):
        async with app.create_client(**OPTIONS) as client:
            await send_prompt_until_reply(client)

    script = {"Go?": [Reply(tool_use("Bash", command="touch created")), Reply("Done.")]}
    scenario = build_scenario(script, run_application, backend=backend)
    for log in (None, db):
        run_scenario(scenario, tmp_path / "home", log)
        assert (tmp_path / "home/created").exists()


def test_response_that_a_disconnect_cancels_is_sent_again(db, tmp_path, monkeypatch):
    is_responding = anyio.Event()
    send_line = hook_observers.HookObservers._send_line

    async def suspend_first_response(observers, line):
        if not is_responding.is_set():
            is_responding.set()
            await anyio.sleep_forever()
        await send_line(observers, line)

    async def run_application(app):
        async with app.create_client(**OPTIONS) as client:
            await client.query("Go?")
            await is_responding.wait()

    monkeypatch.setattr(hook_observers.HookObservers, "_send_line", suspend_first_response)
    script = {"Go?": [Reply(tool_use("Bash", command="touch created")), Reply("Done.")]}
    run_scenario(build_scenario(script, run_application, backend="trio"), tmp_path / "home", db)
    assert (tmp_path / "home/created").exists()


def test_tool_call_after_a_canceled_disconnect_is_executed(db, tmp_path, monkeypatch):
    async def run_application(app):
        client = app.create_client(**OPTIONS)
        await client.connect()
        await send_prompt_until_reply(client)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.disconnect(), 0.1)

    monkeypatch.setattr(hook_observers, "_OUTPUT_PAUSE_SECONDS", 1)
    reply = Reply("Wait.", tool_use("Bash", command="touch created"), stall=0.6)
    run_scenario(
        build_scenario({"Go?": [reply, Reply("Done.")]}, run_application), tmp_path / "home", db
    )
    assert (tmp_path / "home/created").exists()


# Without recording, this output fits in the pipe and, under asyncio, the reader's buffer.
@pytest.mark.parametrize(("backend", "line_count"), [("asyncio", 5000), ("trio", 2000)])
def test_unread_mirror_frames_do_not_block_the_exit_of_the_cli(
    db, tmp_path, caplog, backend, line_count
):
    async def run_application(app):
        options = OPTIONS | {"tools": {"type": "preset", "preset": "claude_code"}}
        async with app.create_client(**options) as client:
            await send_prompt_until_reply(client)

    calls = [Reply(tool_use("Bash", command=f"seq {line_count}"), delay=0.3) for _ in range(2)]
    script = {"Go?": [Reply(tool_use("Bash", command="sleep 0.4")), *calls, Reply("Done.")]}
    for log in (None, db):
        run_scenario(
            build_scenario(script, run_application, backend=backend), tmp_path / "home", log
        )
        # The SDK logs a warning when it terminates the CLI.
        assert [r.message for r in caplog.records if r.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("blocked_seconds", [0, 0.3])
def test_prompt_that_is_interrupted_at_once_stays_in_the_conversation(
    db, tmp_path, blocked_seconds
):
    async def run_application(app):
        async with app.create_client(**OPTIONS) as client:
            await client.query("Go?")
            time.sleep(blocked_seconds)
            await client.interrupt()
            await app.receive_messages(client.receive_response())
            await app.send_prompt(client, "Again?")

    script = {"Go?": [Reply("Done.", delay=5)], "Again?": [Reply("Again.")]}
    result = run_scenario(build_scenario(script, run_application), tmp_path / "home", db)
    assert "Go?" in json.dumps(result.requests[-1]["messages"])
    turns = [(turn.prompt, turn.outcome) for turn in acreplay.replay(db)]
    assert turns == [("Go?", "interrupted"), ("Again?", "completed")]


@pytest.mark.parametrize(
    "event", sorted({*hook_observers.HOOK_EVENTS} - {"PreToolUse", "Notification"})
)
def test_canceled_call_of_any_other_hook_has_no_effect(db, tmp_path, monkeypatch, event):
    respond_to_callback = hook_observers.HookObservers.respond_to_callback

    async def unregister_at_event(observers, request):
        if request["request"]["input"]["hook_event_name"] == event:
            await observers.unregister_hooks()
            await observers.end_input()
        else:
            await respond_to_callback(observers, request)

    monkeypatch.setattr(interceptor, "build_immediate_response", lambda line: None)
    monkeypatch.setattr(hook_observers.HookObservers, "respond_to_callback", unregister_at_event)
    calls = (
        tool_use("Bash", command="echo hi"),
        tool_use("Bash", command="exit 1"),
        tool_use("Write", file_path="a.txt", content="a"),
        build_subagent_call("Task.", background=False),
    )
    script = {"Go?": [*map(Reply, calls), Reply("Done.")], "Task.": [Reply("Child done.")]}
    scenario = build_scenario(script, run_query)
    recorded = run_scenario(scenario, tmp_path / "home", db)
    assert list_hook_events(db)[-1] == event
    assert_sessions_equal(recorded, run_scenario(scenario, tmp_path / "home"), is_ordered=False)
