"""The nesting limit for recorded values, which keeps every recursive consumer within the stack."""

import re
from contextlib import suppress
from typing import Any

import msgspec

MAX_VALUE_DEPTH = 100
"""Levels of arrays and objects in one value, such as a tool input."""
MAX_FRAME_DEPTH = MAX_VALUE_DEPTH + 20
"""Levels in a whole frame or transcript row. The margin is for the fields that enclose a value."""
DEPTH_MARKER = f"[truncated: nested over {MAX_VALUE_DEPTH} levels]"

_TOKEN_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)
_CONTAINER_TYPES = (dict, list)


def limit_value_depth(value: Any, max_depth: int = MAX_VALUE_DEPTH) -> Any:
    """Return `value` with each container below `max_depth` levels replaced by `DEPTH_MARKER`."""
    if type(value) is dict:
        children = value.values()
    elif type(value) is list:
        children = value  # type: ignore[assignment]
    else:
        return value
    if not max_depth:
        return DEPTH_MARKER
    for child in children:
        if type(child) in _CONTAINER_TYPES:
            break
    else:
        return value
    if type(value) is list:
        return [limit_value_depth(child, max_depth - 1) for child in value]
    return {key: limit_value_depth(child, max_depth - 1) for key, child in value.items()}


def limit_json_depth(data: bytes, max_depth: int = MAX_FRAME_DEPTH) -> bytes:
    """Like `limit_value_depth`, for encoded JSON. It takes linear time at any depth."""
    # `replace` finds a rare byte four times as fast as `count`.
    if len(data) - len(data.replace(b"[", b"").replace(b"{", b"")) <= max_depth:
        return data
    # In source code most brackets are inside strings, which the decoder reads faster than a regex.
    with suppress(ValueError, RecursionError):
        if limit_value_depth(value := msgspec.json.decode(data), max_depth) == value:
            return data
    parts: list[bytes] = []
    depth = retained_start = 0
    for token in _TOKEN_PATTERN.finditer(data):
        if token.lastindex == 1:
            depth += 1
            if depth == max_depth + 1:
                parts += data[retained_start : token.start()], b'"%b"' % DEPTH_MARKER.encode()
                retained_start = len(data)
        elif token.lastindex == 2:
            depth -= 1
            if depth == max_depth:
                retained_start = token.end()
    return b"".join([*parts, data[retained_start:]])
