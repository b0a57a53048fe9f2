"""Truncates a span or log record to a destination's limits.

The middle of the longest strings is removed first, so short strings stay intact. A string that
contains JSON is truncated value by value and remains valid JSON. A truncated item has the attribute
`acreplay.cut`.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from acreplay.model.body_templates import WHOLE_BODY
from acreplay.model.telemetry import Attributes, LogRecord, Span, SpanEvent, to_json

TRUNCATED_ATTRIBUTE = "acreplay.cut"
MIN_TEXT_LENGTH = 100
_CHARACTERS_PER_ITEM = 50
_MIN_ITEM_COUNT = 6


def list_candidate_lengths(max_length: int) -> list[int]:
    """Return decreasing string length limits from `max_length` to `MIN_TEXT_LENGTH`."""
    lengths = [max(max_length, MIN_TEXT_LENGTH)]
    while lengths[-1] > MIN_TEXT_LENGTH:
        lengths.append(max(lengths[-1] * 7 // 8, MIN_TEXT_LENGTH))
    return lengths


def find_first_fitting(is_within_limit: Callable[[int], bool], candidates: list[int]) -> int:
    """Return the first of `candidates` that satisfies `is_within_limit`, or else the last.

    `candidates` must be ordered from least to most restrictive.
    """
    return candidates[bisect_left(candidates, True, hi=len(candidates) - 1, key=is_within_limit)]


def truncate_to_limit[Item: Span | LogRecord](
    item: Item, get_size: Callable[[Item], int], limit: int
) -> Item:
    """Return the least truncated copy of `item` for which `get_size` is at most `limit`."""
    return truncate_item(
        item,
        find_first_fitting(
            lambda length: get_size(truncate_item(item, length)) <= limit,
            list_candidate_lengths(limit),
        ),
    )


def truncate_to_field_limit(record: LogRecord, limit: int) -> LogRecord:
    """Remove the middle of the collections in the body until it has at most `limit` fields."""
    if count_fields(record.build_body()) <= limit:
        return record

    def truncate_collections(max_items: int) -> LogRecord:
        return _Truncator(1 << 62, max_items).apply_limits(record)

    candidates = list(range(limit, _MIN_ITEM_COUNT - 1, -1))
    return truncate_collections(
        find_first_fitting(
            lambda max_items: count_fields(truncate_collections(max_items).build_body()) <= limit,
            candidates,
        )
    )


def count_fields(value: Any) -> int:
    """Return the number of leaf values in the JSON `value`."""
    if type(value) is dict:
        return sum(map(count_fields, value.values()))
    return sum(map(count_fields, value)) if type(value) in (list, tuple) else 1


def truncate_item[Item: Span | LogRecord](item: Item, max_length: int) -> Item:
    """Truncate the strings of `item` to `max_length`, and its collections proportionally."""
    return _Truncator(
        max_length, max(max_length // _CHARACTERS_PER_ITEM, _MIN_ITEM_COUNT)
    ).apply_limits(item)


def truncate_text(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    half = max_length // 2
    return f"{text[:half]}[… {len(text) - 2 * half:,} characters cut …]{text[-half:]}"


class _Truncator:
    def __init__(self, max_length: int, max_items: int) -> None:
        self._max_length = max_length
        self._max_items = max_items
        self._has_truncated = False

    def apply_limits[Item: Span | LogRecord](self, item: Item) -> Item:
        attributes = self._truncate_attributes(item.attributes)
        if isinstance(item, Span):
            events = [
                SpanEvent(event.name, event.time, self._truncate_attributes(event.attributes))
                for event in item.events
            ]
            content: dict[str, Any] = {"events": tuple(events)}
        elif isinstance(item, LogRecord):
            body = self._truncate_value(item.build_body(), False)
            content = {"arguments": [body], "template": WHOLE_BODY}
        if not self._has_truncated:
            return item
        return replace(item, attributes=attributes | {TRUNCATED_ATTRIBUTE: True}, **content)

    def _truncate_attributes(self, attributes: Attributes) -> Attributes:
        return {
            key: child if key == "session.id" else self._truncate_value(child, False)
            for key, child in attributes.items()
        }

    def _truncate_value(self, value: Any, in_json_string: bool) -> Any:
        """Truncate `value` recursively.

        Markers for removed items are inserted only if `in_json_string`: in a record body, a parser
        would interpret a marker as a message.
        """
        if isinstance(value, str):
            return (
                value
                if len(value) <= self._max_length
                else self._truncate_string(value, in_json_string)
            )
        if isinstance(value, dict):
            head, marker, tail = self._split_head_and_tail(value.items())
            pairs = [*head, ("…", marker), *tail] if marker and in_json_string else head + tail
            return {
                truncate_text(key, self._max_length): self._truncate_value(child, in_json_string)
                for key, child in pairs
            }
        if isinstance(value, list):
            head, marker, tail = self._split_head_and_tail(value)
            if marker and in_json_string:
                head.append({"text": marker} if isinstance(head[0], dict) else marker)
            return [self._truncate_value(item, in_json_string) for item in head + tail]
        return value

    def _truncate_string(self, text: str, in_json_string: bool) -> str:
        if not in_json_string and text[0] in "[{":
            try:
                return to_json(self._truncate_value(msgspec.json.decode(text), True))
            except msgspec.DecodeError, RecursionError:
                pass
        self._has_truncated = True
        return truncate_text(text, self._max_length)

    def _split_head_and_tail(self, values: Iterable[Any]) -> tuple[list[Any], str, list[Any]]:
        items, half = list(values), self._max_items // 2
        if len(items) <= self._max_items:
            return items, "", []
        self._has_truncated = True
        return items[:half], f"[… {len(items) - 2 * half:,} items cut …]", items[-half:]
