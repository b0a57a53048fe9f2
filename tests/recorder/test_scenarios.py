"""Runs each scenario with and without recording, and compares turns, messages and requests."""

from operator import attrgetter

import pytest
from claude_agent_sdk import ToolResultBlock, UserMessage

import acreplay
from tests.scenarios import SCENARIOS
from tests.scenarios.framework import IS_OLD_SDK, CliText
from tests.support import cost_assertions, turn_assertions
from tests.support.import_assertions import assert_import_matches_recording
from tests.support.scenario_runner import run_scenario
from tests.support.session_comparison import assert_sessions_equal

pytestmark = pytest.mark.cli

SUPPORTED_SCENARIOS = [s for s in SCENARIOS.values() if s.supports_old_sdk or not IS_OLD_SDK]


def assert_cli_text_preserved(turn, expected, observed_messages):
    """Assert that each `CLI_TEXT` output contains the tool result that the application received."""
    content_by_id = {
        block.tool_use_id: block.content
        for message in observed_messages
        if isinstance(message, UserMessage)
        for block in message.content
        if isinstance(block, ToolResultBlock)
    }
    for tool_call, (_, _, expected_output, *_) in zip(turn.tool_calls, expected.tools, strict=True):
        if isinstance(expected_output, CliText):
            content = content_by_id[tool_call.id]
            text = content if isinstance(content, str) else content[0]["text"]
            assert text.strip() in tool_call.output


def assert_expected_turns(scenario, db, scenario_result):
    turns = sorted(
        acreplay.replay(db), key=attrgetter("start" if scenario.is_ordered else "prompt")
    )
    assert len(turns) == len(scenario.expected), [(turn.prompt, turn.answer) for turn in turns]
    for turn, expected in zip(turns, scenario.expected, strict=True):
        turn_assertions.assert_agent_matches(turn, expected)
        turn_assertions.assert_trace_well_formed(turn)
        assert_cli_text_preserved(turn, expected, scenario_result.observed_messages)
    assert len({turn.trace_id for turn in turns}) == len(turns)
    messages = scenario_result.observed_messages
    cost_assertions.assert_costs_add_up(
        turns, messages[-1:] if scenario.is_forked_session else messages
    )
    if not IS_OLD_SDK:  # Its CLI has no transcript mirror, and sends warm-up requests.
        turn_assertions.assert_calls_conserved(
            turns, scenario_result.served_messages, scenario.has_unreported_calls
        )
        turn_assertions.assert_calls_in_prompted_agent(turns, scenario_result.script)
    if scenario.has_exact_usage:
        turn_assertions.assert_usage_totals_match(turns, scenario_result.served_messages)
        if not IS_OLD_SDK:  # Its CLI has no transcript mirror.
            turn_assertions.assert_model_calls_match(turns, scenario_result.served_messages)
    if scenario.assert_turns:
        scenario.assert_turns(turns)


@pytest.mark.parametrize("scenario", SUPPORTED_SCENARIOS, ids=attrgetter("name"))
def test_recording_yields_expected_turns_without_changing_the_session(scenario, tmp_path, caplog):
    db = tmp_path / "session.db"
    recorded = run_scenario(scenario, tmp_path / "home", db)
    assert_expected_turns(scenario, db, recorded)
    assert [record.message for record in caplog.records if record.name == "acreplay"] == []
    assert_import_matches_recording(scenario, tmp_path / "home/.claude/projects", db)

    unrecorded = run_scenario(scenario, tmp_path / "home")
    assert_sessions_equal(recorded, unrecorded, scenario.is_ordered)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in ("client_two_turns", "permission_callback", "queued_prompts_joined", "fork")
        if SCENARIOS[name] in SUPPORTED_SCENARIOS
    ],
)
def test_recording_yields_expected_turns_without_hook_observers(name, tmp_path):
    db = tmp_path / "session.db"
    recorded = run_scenario(SCENARIOS[name], tmp_path / "home", db, hooks=False)
    assert_expected_turns(SCENARIOS[name], db, recorded)
