"""Applies users' mask patterns to text and JSON, around the markers that the fold reads."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from acreplay.errors import AcreplayError

MASK = "[REDACTED]"
OMITTED_CONTENT = "[Content omitted.]"
SUBAGENT_TYPE_KEY = "subagent_type"
"""The key of the Agent tool's input that names the subagent, and is therefore structure."""

# The CLI's fixed strings from which the fold derives outcomes and turn boundaries. Our own
# placeholders are included, so that masking is idempotent.
_MARKER_PATTERN = re.compile(
    r"\A(?:\[Request interrupted by user|The user doesn't want to|Interrupted by user"
    r"|Your response above was cut off"
    r"|This session is being continued from a previous conversation)"
    r"|<task-notification>|<task-id>[a-z][0-9a-z]{5,24}</task-id>"
    rf"|__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__|{re.escape(MASK)}|{re.escape(OMITTED_CONTENT)}"
)
_REPEATED_MASK_PATTERN = re.compile(f"(?:{re.escape(MASK)}){{2,}}")


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.PatternError, OverflowError) as error:
        raise AcreplayError(
            f"Invalid mask pattern {pattern!r}: not a regular expression ({error}). "
            "Escape special characters."
        ) from None


def find_match_spans(patterns: Sequence[re.Pattern[str]], text: str) -> list[tuple[int, int]]:
    """Return the sorted, non-empty spans of the matches, or of their groups named `secret`."""
    spans = (
        match.span("secret" if match.groupdict().get("secret") is not None else 0)
        for pattern in patterns
        for match in pattern.finditer(text)
    )
    return sorted(span for span in spans if span[0] < span[1])


def mask_matches(patterns: Sequence[re.Pattern[str]], text: str) -> str:
    if spans := find_match_spans(patterns, text):
        return _REPEATED_MASK_PATTERN.sub(MASK, _replace_spans(text, spans, MASK))
    return text


def omit_text(text: str) -> str:
    """Return `text` with everything except its markers replaced by `OMITTED_CONTENT`."""
    return _replace_spans(text, [(0, len(text))], OMITTED_CONTENT)


def _replace_spans(text: str, spans: Iterable[tuple[int, int]], replacement: str) -> str:
    is_selected = bytearray(len(text))
    for start, end in spans:
        is_selected[start:end] = b"\1" * (end - start)
    for marker in _MARKER_PATTERN.finditer(text):
        is_selected[marker.start() : marker.end()] = bytes(len(marker[0]))
    retained_parts, position = [], 0
    for run in re.finditer(b"\1+", is_selected):
        retained_parts.append(text[position : run.start()])
        position = run.end()
    return replacement.join([*retained_parts, text[position:]])


def rewrite_json_strings(value: Any, rewrite_text: Callable[[str], str]) -> Any:
    """Rewrite the strings and keys of `value`. Keys that become equal get a numeric suffix."""
    if isinstance(value, str):
        return rewrite_text(value)
    if isinstance(value, list):
        return [rewrite_json_strings(item, rewrite_text) for item in value]
    if not isinstance(value, dict):
        return value
    rewritten: dict[str, Any] = {}
    for key, item in value.items():
        is_text = isinstance(item, str)
        if is_text and key == SUBAGENT_TYPE_KEY:
            rewritten[key] = item
            continue
        new_key = rewrite_text(key)
        while new_key in rewritten:
            new_key = f"{new_key} {len(rewritten) + 1}"
        rewritten[new_key] = (
            rewrite_text(item) if is_text else rewrite_json_strings(item, rewrite_text)
        )
    return rewritten
