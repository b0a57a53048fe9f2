"""Scans text once for the triggers of all rules, and runs each rule only where it triggers."""

from functools import cache

from acreplay._util.literal_scanner import LiteralScanner, encode_characters
from acreplay.emitter.credentials.assignments import ASSIGNMENT_RULES
from acreplay.emitter.credentials.formats import FORMAT_RULES
from acreplay.emitter.credentials.positions import POSITION_RULES
from acreplay.emitter.credentials.syntax import Span

_RULES = (*FORMAT_RULES, *POSITION_RULES, *ASSIGNMENT_RULES)
_TRIGGERS = [(trigger, rule.find_spans) for rule in _RULES for trigger in rule.triggers.split("|")]


@cache
def _compile_triggers() -> LiteralScanner:
    return LiteralScanner([trigger.encode() for trigger, _ in _TRIGGERS])


def find_credential_spans(text: str) -> list[Span]:
    """Return the sorted, disjoint spans of the credentials in `text`."""
    matches = _compile_triggers().find_matches(encode_characters(text))
    if not matches:
        return []
    spans: list[Span] = []
    last_start = last_end = 0
    for trigger_end, trigger_index in matches:
        # Reading a long credential again for each trigger within it would take quadratic time.
        if not last_start < trigger_end <= last_end:
            for span in _TRIGGERS[trigger_index][1](text, trigger_end):
                spans.append(span)
                if span[1] > last_end:
                    last_start, last_end = span
    return _merge_spans(spans)


def _merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
