"""The recording entry points, the context that they capture, and data that is never stored."""

import json
import sys

import anyio
import pytest
from claude_agent_sdk import ClaudeSDKClient, query
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider

import acreplay
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.eventlog.store import EventLog
from tests.scenarios import SCENARIOS
from tests.scenarios.framework import IS_OLD_SDK, App
from tests.support.playback_transport import play_session
from tests.support.programs import run_to_completion, write_program
from tests.support.scenario_runner import run_scenario


def read_all_events(db):
    with EventLog(db) as log:
        return [
            event for recording in log.list_recordings() for event in log.read_events(recording.id)
        ]


@pytest.mark.cli
def test_client_query_and_instrument_record_equal_turns(tmp_path, model):
    app = App(tmp_path, model)
    options = app.build_options(mcp_servers={}, tools=["Bash"], allowed_tools=["Bash"])

    async def main():
        async with acreplay.RecordingClient(options, db="client.db") as client:
            assert isinstance(client, ClaudeSDKClient)
            await app.send_prompt(client, "Echo?")
        await app.receive_messages(acreplay.query(prompt="Echo?", options=options, db="query.db"))
        await app.receive_messages(query(prompt="Hello?", options=options))
        acreplay.instrument(db="instrument.db")
        await app.receive_messages(query(prompt="Echo?", options=options))
        acreplay.uninstrument()
        await app.receive_messages(query(prompt="Hello?", options=options))

    anyio.run(main)
    assert [(t.prompt, t.answer, t.tool_calls[0].output) for t in acreplay.replay(tmp_path)] == [
        ("Echo?", "It said hi.", "hi")
    ] * 3


@pytest.mark.skipif(IS_OLD_SDK, reason="The bundled CLI does not support observers.")
@pytest.mark.parametrize("hooks", [True, False])
@pytest.mark.cli
def test_hook_events_are_recorded_unless_disabled(db, tmp_path, hooks):
    run_scenario(SCENARIOS["query_with_closed_stdin"], tmp_path / "home", db, hooks=hooks)
    events = read_all_events(db)
    callbacks = [json.loads(event.body) for event in events if event.kind.endswith("hook_callback")]
    hook_names = [callback["request"]["input"]["hook_event_name"] for callback in callbacks]
    assert hook_names == ["PostToolUse", "Stop"] * hooks
    assert [event.time for event in events] == sorted(event.time for event in events)


@pytest.mark.skipif(IS_OLD_SDK, reason="This SDK cannot query MCP server status.")
@pytest.mark.cli
def test_the_environment_and_the_account_are_not_stored(db, tmp_path):
    run_scenario(SCENARIOS["external_mcp_server"], tmp_path / "home", db)
    stored_bytes = b"".join(event.body for event in read_all_events(db))
    assert b"pong" in stored_bytes
    assert [
        substring
        for substring in (b"env-value", b'"account"', b'"scripted"')
        if substring in stored_bytes
    ] == []


@pytest.mark.skipif(IS_OLD_SDK, reason="The bundled CLI has no /clear.")
@pytest.mark.cli
def test_baggage_session_id_persists_across_clear(db, tmp_path):
    token = context.attach(baggage.set_baggage("session.id", "from-baggage"))
    run_scenario(SCENARIOS["clear_and_other_local_commands"], tmp_path / "home", db)
    anyio.run(lambda: play_session(db, 1, session_id="explicit"))
    context.detach(token)
    turns = list(acreplay.replay(db, session="from-baggage"))
    assert (len(turns), len({turn.cli_session_id for turn in turns})) == (3, 2)
    assert len(list(acreplay.replay(db, session="explicit"))) == 1


def test_only_the_first_turn_joins_the_applications_trace(db):
    with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
        anyio.run(play_session, db, 2)
    parent_ids = f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"
    first_span, second_span = (
        TelemetryFormat().build_trace(turn).spans[0] for turn in acreplay.replay(db)
    )
    assert (first_span.trace_id, first_span.parent_id, first_span.link) == (*parent_ids, None)
    assert (second_span.trace_id != parent_ids[0], second_span.parent_id, second_span.link) == (
        True,
        None,
        parent_ids,
    )


@pytest.mark.cli
def test_agent_continues_if_sdk_lacks_private_names(db, model, tmp_path):
    source = """
    import acreplay, claude_agent_sdk._internal.query as internals
    del internals.Query
    acreplay.instrument()
    asyncio.run(ask("Hello?", acreplay.query))
    """
    result = run_to_completion(sys.executable, write_program(tmp_path, source))
    assert (result.stdout, result.stderr.count("can't record"), db.exists()) == ("Hi.\n", 1, False)


def test_unknown_recording_option_error_lists_the_valid_names():
    with pytest.raises(TypeError, match=r"'database': expected one of agent_name, agent_version,"):
        acreplay.RecordingClient(database="session.db")
