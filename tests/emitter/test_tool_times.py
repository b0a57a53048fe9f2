"""The keys of stored scores hash tool call times, so those of existing logs must not change."""

import json

import pytest

from acreplay.model import event_kinds
from acreplay.model.events import Event, encode_json
from acreplay.model.frames import OBSERVER_CALLBACK_ID
from tests.emitter.test_conservation import fold_turns
from tests.support.logs import load_recordings


def keep_post_hooks(events, callback_id, **input_fields):
    for event in events:
        if event.kind != event_kinds.CLI_HOOK_CALLBACK:
            yield event
        elif b'"PostToolUse"' in event.body:
            frame = json.loads(event.body)
            frame["request"]["callback_id"] = callback_id
            frame["request"]["input"] |= input_fields
            yield Event(event.seq, event.time, event.kind, encode_json(frame))


def list_durations(events):
    return [call.end - call.start for turn in fold_turns(events) for call in turn.tool_calls]


@pytest.mark.parametrize("callback_id", [OBSERVER_CALLBACK_ID, "hook_0"])
def test_only_an_observer_provides_the_duration(callback_id):
    [events] = load_recordings("query_with_closed_stdin")
    [measured_duration] = list_durations([*keep_post_hooks(events, callback_id)])
    expected = 1000 if callback_id == OBSERVER_CALLBACK_ID else measured_duration
    assert measured_duration > 1000
    assert list_durations([*keep_post_hooks(events, callback_id, duration_ms=0.001)]) == [expected]


def test_denied_call_retains_its_duration_without_observers():
    [events] = load_recordings("denied_by_hook")
    [duration] = list_durations([e for e in events if e.kind != event_kinds.CLI_HOOK_CALLBACK])
    assert duration > 0
