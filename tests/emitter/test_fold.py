"""Property tests of the fold, using golden events and seeded corruptions of them."""

import json
import subprocess
import sys
from itertools import pairwise
from operator import attrgetter
from random import Random

import pytest

from acreplay.emitter.dialects import DIALECTS, TelemetryFormat
from acreplay.emitter.encodings.jsonl import encode_json_lines
from acreplay.emitter.fold import Fold
from acreplay.emitter.masking import Privacy
from acreplay.model import event_kinds
from acreplay.model.events import Event, encode_json
from acreplay.model.turns import ReplayWarning, Turn
from tests.scenarios import SCENARIOS
from tests.support import turn_assertions
from tests.support.logs import (
    GOLDEN_DIRECTORY,
    GOLDEN_NAMES,
    load_golden,
    load_recordings,
    truncate_events,
)

UNKNOWN_FRAME = {"type": "unknown_frame"}
UNKNOWN_KIND = event_kinds.get_frame_kind(event_kinds.CLI_SOURCE, UNKNOWN_FRAME)
UNEXPECTED_VALUES = [
    None, True, -1, 2**70, 1.5, "", "x", "\ud83d", [], [None], [[]], {}, {"type": 3},
]  # fmt: skip


def fold_events(*batches):
    state_machine = Fold("uid")
    return [
        *(item for batch in batches for item in state_machine.feed_events(batch)),
        *state_machine.finish_open_turns(),
    ]


def filter_turns(items):
    return [item for item in items if isinstance(item, Turn)]


def renumber_events(events):
    return [Event(seq, event.time, event.kind, event.body) for seq, event in enumerate(events)]


def test_goldens_match_expected_telemetry(cli, request):
    result = cli(
        "golden",
        "check",
        GOLDEN_DIRECTORY,
        *["--update"] * request.config.getoption("--acreplay-update"),
    )
    assert result.exit_code == 0, result.stdout


def test_each_scenario_golden_matches_expected_turns():
    assert (
        sorted(scenario.name for scenario in SCENARIOS.values() if scenario.has_golden)
        == GOLDEN_NAMES
    )
    for name in GOLDEN_NAMES:
        scenario = SCENARIOS[name]
        actual = sorted(
            load_golden(name).fold_turns(),
            key=attrgetter("start" if scenario.is_ordered else "prompt"),
        )
        for turn, expected in zip(actual, scenario.expected, strict=True):
            turn_assertions.assert_agent_matches(turn, expected)


def test_goldens_produce_no_replay_warnings():
    actual = [
        item
        for name in GOLDEN_NAMES
        for events in load_recordings(name)
        for item in fold_events(events)
    ]
    assert [item for item in actual if isinstance(item, ReplayWarning)] == []


@pytest.mark.parametrize("name", GOLDEN_NAMES)
def test_output_is_independent_of_batch_boundaries(name):
    events, random = load_recordings(name)[0], Random(name)
    boundaries = [0, *sorted(random.sample(range(len(events)), 4)), None]
    expected = fold_events(events)
    assert fold_events(*[events[start:end] for start, end in pairwise(boundaries)]) == expected
    assert fold_events(*[[event] for event in events]) == expected


def mutate_value(value, random):
    """Replace one randomly selected node of `value` with an unexpected value."""
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutate_value(value[key], random)
        return value
    return random.choice(UNEXPECTED_VALUES)


def corrupt_events(events, random):
    events = list(events)
    for _ in range(random.randint(1, 6)):
        source_index, target_index = random.randrange(len(events)), random.randrange(len(events))
        event = events[source_index]
        match random.choice(
            ["truncate", "drop", "move", "duplicate", "unknown", "foreign", *["mutate"] * 4]
        ):
            case "truncate":
                del events[source_index + 1 :]
            case "drop" if len(events) > 1:
                del events[source_index]
            case "move":
                events.insert(target_index, events.pop(source_index))
            case "duplicate":
                events.insert(target_index, event)
            case "unknown":
                events.insert(
                    target_index, Event(0, event.time, UNKNOWN_KIND, encode_json(UNKNOWN_FRAME))
                )
            case "foreign":
                events.insert(
                    target_index, random.choice(load_recordings(random.choice(GOLDEN_NAMES))[0])
                )
            case "mutate":
                body = encode_json(mutate_value(json.loads(event.body), random))
                events[source_index] = Event(event.seq, event.time, event.kind, body)
    return renumber_events(events)


@pytest.mark.parametrize("name", GOLDEN_NAMES)
def test_corrupt_events_produce_well_formed_traces(name):
    for seed in range(25):
        random = Random(f"{name}/{seed}")
        actual = filter_turns(fold_events(corrupt_events(load_recordings(name)[0], random)))
        assert len({turn.id for turn in actual}) == len(actual)
        for turn in actual:
            turn_assertions.assert_trace_well_formed(Privacy().mask_turn(turn))
            telemetry_format = TelemetryFormat(
                random.choice(list(DIALECTS)), random.choice(["split", "unified"])
            )
            for line in encode_json_lines(
                [turn], telemetry_format, random.choice(["docs", "otlp", "emf"])
            ).splitlines():
                json.loads(line)


@pytest.mark.parametrize("name", ["client_two_turns", "clear_and_other_local_commands"])
def test_one_corrupt_event_affects_at_most_one_turn(name):
    def summarize_turns(items):
        return {
            (turn.prompt, turn.answer, turn.outcome, turn.usage, len(turn.tool_calls))
            for turn in filter_turns(items)
        }

    events = load_recordings(name)[0]
    expected = summarize_turns(fold_events(events))
    for index, event in enumerate(events):
        truncated_event = Event(event.seq, event.time, event.kind, event.body[:-2])
        items = fold_events([*events[:index], truncated_event, *events[index + 1 :]])
        changed_turns = expected - summarize_turns(items)
        assert len(changed_turns) <= 1, event.kind
        assert not changed_turns or ReplayWarning("damaged", event.kind) in items


def test_unknown_frames_and_blocks_are_counted_and_skipped():
    events = list(load_recordings("client_two_turns")[0])
    modified_events = [
        Event(
            event.seq,
            event.time,
            event.kind,
            event.body.replace(b'"type":"thinking"', b'"type":"unrecognized","x":1'),
        )
        for event in events
    ]
    modified_events.insert(12, Event(0, events[12].time, UNKNOWN_KIND, b"{}"))
    items = fold_events(renumber_events(modified_events))
    assert {item.subject for item in items if isinstance(item, ReplayWarning)} == {
        UNKNOWN_KIND,
        "unrecognized block",
    }
    assert [turn.model_calls for turn in filter_turns(items)] == [
        turn.model_calls for turn in filter_turns(fold_events(events))
    ]


def test_hook_before_its_message_produces_same_model_calls():
    events = list(load_recordings("trio_client")[0])
    hook = next(event for event in events if b'"PreToolUse"' in event.body)
    events.remove(hook)
    events.insert([event.kind for event in events].index(event_kinds.CLI_ASSISTANT), hook)
    reordered_turns, original_turns = (
        filter_turns(fold_events(renumber_events(events))),
        filter_turns(fold_events(load_recordings("trio_client")[0])),
    )
    assert [turn.model_calls for turn in reordered_turns] == [
        turn.model_calls for turn in original_turns
    ]


def test_incomplete_turn_includes_started_tool_calls():
    [turn] = filter_turns(
        fold_events(truncate_events(load_recordings("trio_client")[0], event_kinds.CLI_USER))
    )
    assert turn.outcome == "incomplete"
    assert [(tool.short_name, tool.outcome) for tool in turn.tool_calls] == [("add", "incomplete")]


def test_emitter_imports_no_io_modules():
    source = """
import pkgutil, sys, importlib, acreplay.emitter as emitter
for module in pkgutil.walk_packages(emitter.__path__, "acreplay.emitter."):
    importlib.import_module(module.name)
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", source], text=True).split())
    assert "acreplay.emitter.fold.state_machine" in loaded
    assert not loaded & {"sqlite3", "socket", "subprocess", "http", "botocore", "claude_agent_sdk"}
