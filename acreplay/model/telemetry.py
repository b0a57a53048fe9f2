"""Spans, log records and metric points, independent of any encoding."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from acreplay.model.body_templates import WHOLE_BODY, BodyTemplate

type Attributes = dict[str, Any]

_encode_json = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode_json(value).decode()


class SpanEvent(Struct, gc=False):
    name: str
    time: int
    attributes: Attributes


class Span(Struct, gc=False):
    scope: str
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    kind: Literal["INTERNAL", "CLIENT"]
    start: int
    end: int
    attributes: Attributes
    error: str | None = None
    """The status message of a span whose status is ERROR."""
    events: tuple[SpanEvent, ...] = ()
    link: tuple[str, str] | None = None
    """The trace and span id of a related span."""


class LogRecord(Struct, gc=False):
    scope: str
    trace_id: str
    span_id: str
    time: int
    attributes: Attributes
    arguments: Sequence[Any]
    """The value of each parameter of `template`."""
    template: BodyTemplate = WHOLE_BODY

    def build_body(self) -> dict[str, Any]:
        body: dict[str, Any] = self.template.build_body(self.arguments)
        return body


class Metric(Struct, frozen=True, cache_hash=True):
    name: str
    unit: str
    is_counter: bool = False
    is_float: bool = False
    """True for a counter whose values are not integers."""


class MetricPoints(Struct, gc=False):
    """The metric values of one turn for one set of dimensions."""

    start: int
    time: int
    dimensions: Attributes
    values: dict[Metric, list[float]]


type ResourceItems = tuple[tuple[str, Any], ...]

MAX_RESOURCE_ATTRIBUTES = 64
MAX_RESOURCE_BYTES = 6000
"""With the generated attributes, a resource fits in the space that request limits reserve."""


class Resource(Struct, frozen=True, cache_hash=True):
    items: ResourceItems


def normalize_resource_attributes(attributes: Mapping[str, Any]) -> ResourceItems:
    """Return hashable items, without invalid values and those that exceed the limits."""
    items: list[tuple[str, Any]] = []
    remaining_bytes = MAX_RESOURCE_BYTES
    for name in sorted(attributes, key=lambda name: name != "service.name"):
        value = attributes[name]
        is_array = isinstance(value, list | tuple)
        if not all(map(_is_attribute_scalar, value if is_array else [value])):
            continue
        size = len(ascii((name, value))) + 16
        if size <= remaining_bytes and len(items) < MAX_RESOURCE_ATTRIBUTES:
            remaining_bytes -= size
            items.append((name, tuple(value) if is_array else value))
    return tuple(items)


def thaw_resource_items(items: ResourceItems) -> dict[str, Any]:
    """Return `items` as a JSON object, in which arrays are lists."""
    return {name: list(value) if isinstance(value, tuple) else value for name, value in items}


def _is_attribute_scalar(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63)


class Trace(Struct):
    """The telemetry of one turn."""

    resource: Resource
    spans: list[Span]
    records: list[LogRecord]
