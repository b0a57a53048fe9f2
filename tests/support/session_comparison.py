"""Compares what the application and the model receive in two runs of a scenario."""

import dataclasses
import json
import re
from operator import itemgetter

from tests.scenarios.framework import IS_OLD_SDK

VOLATILE_FIELDS = re.compile(
    r".*(_ms|Ms|_at|_time|timestamp|uuids?|socket_path|Hash|cc_version|user_id)$|cache_control|pid|ref|run_?[iI]d"
)
VOLATILE_TEXT = re.compile(
    r"[0-9a-f]{8}-[0-9a-f-]{27}|\ba[0-9a-f]{16}\b|\ba[0-9a-f]{6}\b|\bb[0-9a-z]{8}\b"
    r"|(?<=duration_ms[:>]) ?\d+|\b\d+m?s\b|127\.0\.0\.1:\d+|(?<=\"ref\":\")\w+|(?<=cch=)\w+"
    r"|(?<=claude-resume-)\w+|(?<=-blob-)[\w-]+|\bw[0-9a-z]{8}\b|\bwf_[\w-]+"
)
TOKEN_REMINDER = r"<system-reminder>\\n<total_tokens>[^<]*</total_tokens>\\n</system-reminder>"
REMINDER_BLOCK = rf', {{"text": "{TOKEN_REMINDER}", "type": "text"}}'
TRAILING_REMINDER = re.compile(
    rf'\\n(?=", "type": "text"}}{REMINDER_BLOCK})|{REMINDER_BLOCK}|(?:\\n)*{TOKEN_REMINDER}'
)


def normalize_value(value):
    """Return `value` without the IDs and timestamps that differ between runs."""
    if dataclasses.is_dataclass(value):
        return normalize_value({"class": type(value).__name__, **vars(value)})
    if isinstance(value, dict):
        if IS_OLD_SDK and value.get("type") == "message_start":
            # Its CLI prints this event after it has added a varying part of the reply to it.
            value = value | {"message": {key: value["message"][key] for key in ("id", "model")}}
        return {k: normalize_value(v) for k, v in value.items() if not VOLATILE_FIELDS.match(k)}
    if isinstance(value, list | tuple):
        items = [normalize_value(item) for item in value]
        # The results of parallel calls reach the model in completion order.
        if not all(isinstance(item, dict) and "tool_use_id" in item for item in items):
            return items
        text = json.dumps(sorted(items, key=itemgetter("tool_use_id")), sort_keys=True)
        return [json.loads(TRAILING_REMINDER.sub("", text)), text.count("<total_tokens>")]
    return VOLATILE_TEXT.sub("*", value) if isinstance(value, str) else value


def is_workflow_progress(message):
    """Return whether `message` is a workflow's progress, which the CLI throttles by time."""
    is_progress = getattr(message, "subtype", None) == "task_progress"
    return is_progress and message.data["task_id"].startswith("w")


def serialize_for_comparison(items, ordered):
    items = [item for item in items if not is_workflow_progress(item)]
    lines = [json.dumps(normalize_value(item), indent=1, sort_keys=True) for item in items]
    # The oldest SDK's CLI sends cache warm-up requests at nondeterministic times.
    lines = [line for line in lines if '"Warmup"' not in line]
    return "\n".join(lines if ordered else sorted(lines)).splitlines()


def assert_sessions_equal(recorded, unrecorded, is_ordered):
    assert serialize_for_comparison(
        recorded.observed_messages, is_ordered
    ) == serialize_for_comparison(unrecorded.observed_messages, is_ordered)
    assert serialize_for_comparison(recorded.requests, False) == serialize_for_comparison(
        unrecorded.requests, False
    )
