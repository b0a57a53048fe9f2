"""OTLP/JSON encoder. Unlike the protobuf JSON mapping, OTLP uses hex IDs and integer enums.

The fixed structure is written as byte literals. Every recorded value passes through the JSON
encoder.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import Placeholder, lru_cache, partial
from operator import call
from typing import Any

import msgspec

from acreplay.emitter.encodings import otlp
from acreplay.emitter.encodings.documents import SAMPLED_FLAG, SEVERITY_INFO
from acreplay.emitter.encodings.otlp import MAX_DEPTH
from acreplay.model.body_templates import TEXT, BodyTemplate, Parameter
from acreplay.model.telemetry import (
    Attributes,
    LogRecord,
    Metric,
    MetricPoints,
    Resource,
    Span,
    to_json,
)

CONTENT_TYPE = "application/json"

_encode_json = msgspec.json.Encoder().encode
_REQUEST_PREFIXES = {
    "traces": b'{"resourceSpans":[',
    "logs": b'{"resourceLogs":[',
    "metrics": b'{"resourceMetrics":[',
}
_SCOPES_KEYS = {"traces": b"scopeSpans", "logs": b"scopeLogs", "metrics": b"scopeMetrics"}
_ITEMS_KEYS = {"traces": b"spans", "logs": b"logRecords", "metrics": b"metrics"}
_OK_STATUS = _encode_json({"code": otlp.STATUS_OK})
_PLAIN_SPAN_SUFFIX = b'],"status":%b}' % _OK_STATUS
_PARAMETER_MARKER = b"\0"
"""JSON has no unescaped control character, so a template's constants can't contain it."""


def encode_request(
    signal: otlp.Signal, groups: Mapping[Resource, Mapping[str, Iterable[bytes]]]
) -> bytes:
    """Return an export request for `groups`: encoded items by resource, then by scope."""
    return b"".join(list_request_parts(signal, groups))


def list_request_parts(
    signal: otlp.Signal, groups: Mapping[Resource, Mapping[str, Iterable[bytes]]]
) -> list[bytes]:
    parts = [_REQUEST_PREFIXES[signal]]
    for resource, items_by_scope in groups.items():
        parts.append(_encode_resource_prefix(signal, resource))
        for scope, encoded_items in items_by_scope.items():
            parts += _encode_scope_prefix(signal, scope), b",".join(encoded_items), b"]},"
        _close_list(parts, b"]},")
    _close_list(parts, b"]}")
    return parts


def encode_span(span: Span) -> bytes:
    prefix = (
        f'{{"traceId":"{span.trace_id}","spanId":"{span.span_id}",'
        f'"parentSpanId":"{span.parent_id or ""}","startTimeUnixNano":"{span.start}",'
        f'"endTimeUnixNano":"{span.end}"'
    )
    is_plain = span.error is None and not (span.events or span.link)
    return b"".join((
        prefix.encode(),
        _SPAN_CONSTANT_FIELDS[span.kind, span.name],
        b",".join(map(_encode_attribute_cached, span.attributes.items())),
        _PLAIN_SPAN_SUFFIX if is_plain else _encode_span_suffix(span),
    ))  # fmt: skip


def _encode_span_suffix(span: Span) -> bytes:
    """Close the attributes of `span`, and encode its remaining fields."""
    status = {"code": otlp.STATUS_ERROR, "message": span.error}
    parts = [b'],"status":', _OK_STATUS if span.error is None else _encode_json(status)]
    if span.events:
        events = [
            b'{"name":%b,"timeUnixNano":"%d","attributes":[%b]}'
            % (_encode_json(event.name), event.time, _encode_pairs(event.attributes, 0))
            for event in span.events
        ]
        parts += b',"events":[', b",".join(events), b"]"
    if span.link:
        parts += b',"links":', _encode_json([{"traceId": span.link[0], "spanId": span.link[1]}])
    return b"".join([*parts, b"}"])


_SPAN_CONSTANT_FIELDS = otlp.EncodingCache[tuple[str, str]](
    lambda pair: (
        b',"flags":%d,"kind":%d,"name":%b,"attributes":['
        % (SAMPLED_FLAG, otlp.SPAN_KINDS[pair[0]], _encode_json(pair[1]))
    )
)


def encode_record(record: LogRecord) -> bytes:
    time = f"{record.time}"
    prefix = (
        f'{{"traceId":"{record.trace_id}","spanId":"{record.span_id}",'
        f'"timeUnixNano":"{time}","observedTimeUnixNano":"{time}"'
    )
    template_parts, encoders = _compile_template(record.template)
    parts = [prefix.encode(), _encode_record_constant_fields(*record.attributes.items())]
    parts += template_parts
    if encoders:
        parts[3::2] = map(call, encoders, record.arguments)  # noqa: B912  # The slice checks it.
    else:
        parts[3::2] = map(_encode_json, record.arguments)
    return b"".join(parts)


@lru_cache(maxsize=256)
def _compile_template(template: BodyTemplate) -> tuple[list[bytes], list[Callable[[Any], bytes]]]:
    """Return the end of a record, with an empty part for each parameter, and their encoders.

    The encoders are omitted if all parameters are texts.
    """
    fragments = (_encode_value(template.structure, 0) + b"}").split(_PARAMETER_MARKER)
    encoders: list[Callable[[Any], bytes]] = [
        _encode_json if parameter is TEXT else partial(_encode_value, Placeholder, depth)
        for parameter, depth in template.parameters
    ]
    parts = [part for fragment in fragments for part in (b"", fragment)][1:]
    return parts, encoders if set(encoders) - {_encode_json} else []


@lru_cache(maxsize=64)
def _encode_record_constant_fields(*attributes: tuple[str, Any]) -> bytes:
    """Encode the fields of a log record from `severityNumber` to the start of `body`."""
    name, pairs = (
        _encode_json(dict(attributes)["event.name"]),
        b",".join(map(_encode_attribute_cached, attributes)),
    )
    template = b',"severityNumber":%d,"flags":%d,"eventName":%b,"attributes":[%b],"body":'
    return template % (SEVERITY_INFO, SAMPLED_FLAG, name, pairs)


class _HistogramPoint(msgspec.Struct, rename="camel", gc=False):
    count: int
    sum: float
    min: float
    max: float
    bucket_counts: list[int]


def encode_metrics(points: MetricPoints) -> list[bytes]:
    """Encode each metric of `points`.

    Counts are JSON numbers. OTLP also permits strings, but rotel silently drops those.
    """
    attributes = b",".join(map(_encode_attribute_cached, points.dimensions.items()))
    common_fields = b'"attributes":[%b],"startTimeUnixNano":"%b","timeUnixNano":"%b",'
    common_fields %= attributes, _encode_json(points.start), _encode_json(points.time)
    encoded = []
    for metric, values in points.values.items():
        if metric.is_float:
            value_fields = b'"asDouble":%b}' % _encode_json(sum(values))
        elif metric.is_counter:
            value_fields = b'"asInt":%d}' % sum(values)
        else:
            counts = otlp.count_by_bucket(metric.unit, values)
            point = _HistogramPoint(len(values), sum(values), min(values), max(values), counts)
            value_fields = _encode_json(point)[1:]
        parts = _encode_metric_prefix(metric), common_fields, value_fields, b"]}}"
        encoded.append(b"".join(parts))
    return encoded


@lru_cache(maxsize=64)
def _encode_metric_prefix(metric: Metric) -> bytes:
    """Encode the constant fields of `metric`, leaving its single data point object unclosed."""
    data: dict[str, Any] = {"aggregationTemporality": otlp.DELTA_TEMPORALITY}
    if metric.is_counter:
        data |= {"isMonotonic": True, "dataPoints": [{}]}
    else:
        data["dataPoints"] = [{"explicitBounds": otlp.get_bucket_bounds(metric.unit)}]
    data_key = "sum" if metric.is_counter else "histogram"
    encoded = _encode_json({"name": metric.name, "unit": metric.unit, data_key: data})
    return encoded.removesuffix(b"}]}}") + b"," * (not metric.is_counter)


@lru_cache(maxsize=64)
def _encode_resource_prefix(signal: otlp.Signal, resource: Resource) -> bytes:
    attributes = b",".join(map(_encode_attribute_cached, resource.items))
    return b'{"resource":{"attributes":[%b]},"%b":[' % (attributes, _SCOPES_KEYS[signal])


@lru_cache(maxsize=64)
def _encode_scope_prefix(signal: otlp.Signal, scope: str) -> bytes:
    return b'{"scope":{"name":%b},"%b":[' % (_encode_json(scope), _ITEMS_KEYS[signal])


def _close_list(parts: list[bytes], suffix: bytes) -> None:
    """Append `suffix` to the last of `parts`, which opens the list or has a trailing comma."""
    parts[-1] = parts[-1].removesuffix(b",") + suffix


_PAIR_PREFIXES = otlp.EncodingCache[str](lambda key: b'{"key":%b,"value":' % _encode_json(key))


def _encode_pairs(values: Attributes, depth: int) -> bytes:
    parts: list[bytes] = []
    for key, value in values.items():
        if type(value) is str:
            parts += _PAIR_PREFIXES[key], b'{"stringValue":', _encode_json(value), b"}}", b","
        else:
            parts += _PAIR_PREFIXES[key], _encode_value(value, depth), b"}", b","
    return b"".join(parts[:-1])


def _encode_value(value: Any, depth: int) -> bytes:
    """Encode `value`, which `depth` containers enclose, as an AnyValue."""
    value_type = type(value)
    if value_type is dict and depth < MAX_DEPTH:
        return b'{"kvlistValue":{"values":[' + _encode_pairs(value, depth + 1) + b"]}}"
    if value_type is int and value in otlp.INT64_RANGE:
        return b'{"intValue":"%d"}' % value
    if (value_type is list or value_type is tuple) and depth < MAX_DEPTH:
        items = b",".join([_encode_value(item, depth + 1) for item in value])
        return b'{"arrayValue":{"values":[' + items + b"]}}"
    if value_type is bool or value_type is float:
        return _encode_json({"boolValue" if value_type is bool else "doubleValue": value})
    if value_type is Parameter:
        return b'{"stringValue":%b}' % _PARAMETER_MARKER if value is TEXT else _PARAMETER_MARKER
    text = value if value_type is str else to_json(value)
    return b"{}" if value is None else b'{"stringValue":%b}' % _encode_json(text)


def _encode_attribute(attribute: tuple[str, Any]) -> bytes:
    key, value = attribute
    if type(value) is str:
        return b"".join((_PAIR_PREFIXES[key], b'{"stringValue":', _encode_json(value), b"}}"))
    return _PAIR_PREFIXES[key] + _encode_value(value, 0) + b"}"


_encode_attribute_cached = otlp.EncodingCache(_encode_attribute).__getitem__
