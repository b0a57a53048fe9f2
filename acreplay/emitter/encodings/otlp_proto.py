"""OTLP protobuf encoder. Writing the wire format directly is twice as fast as building messages.

Field numbers are those of opentelemetry-proto. Tests decode the output with its generated classes.
"""

import struct
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from acreplay.emitter.encodings import otlp
from acreplay.emitter.encodings.documents import SAMPLED_FLAG, SEVERITY_INFO
from acreplay.emitter.encodings.otlp import EncodingCache
from acreplay.emitter.encodings.otlp_proto_values import compile_body_encoder, encode_pairs
from acreplay.emitter.encodings.protobuf import (
    FIXED32,
    FIXED64,
    HEADERS,
    create_fixed64_packer,
    encode_bytes_field,
    encode_tag,
    encode_varint_field,
    get_affixes,
)
from acreplay.model.telemetry import LogRecord, Metric, MetricPoints, Resource, Span

CONTENT_TYPE = "application/x-protobuf"

_ITEM_HEADERS = HEADERS[2]
"""Spans, log records and metrics are field 2 of their scope's message."""
_pack_span_times = create_fixed64_packer((7, "Q"), (8, "Q"))
_pack_record_times = create_fixed64_packer((1, "Q"), (11, "Q"))
_pack_point_times = create_fixed64_packer((2, "Q"), (3, "Q"))
_pack_count_and_sum = create_fixed64_packer((4, "Q"), (5, "d"))
_pack_min_and_max = create_fixed64_packer((11, "d"), (12, "d"))
_SPAN_KINDS = {name: encode_varint_field(6, kind) for name, kind in otlp.SPAN_KINDS.items()}
_SPAN_FLAGS = encode_tag(16, FIXED32) + struct.pack("<I", SAMPLED_FLAG)
_OK_STATUS = encode_bytes_field(15, encode_varint_field(3, otlp.STATUS_OK))
_RECORD_CONSTANTS = (
    encode_varint_field(2, SEVERITY_INFO) + encode_tag(8, FIXED32) + struct.pack("<I", SAMPLED_FLAG)
)
_AS_DOUBLE_TAG = encode_tag(4, FIXED64)
_AS_INT_TAG = encode_tag(6, FIXED64)


def encode_request(
    signal: otlp.Signal, groups: Mapping[Resource, Mapping[str, Iterable[bytes]]]
) -> bytes:
    """Return an export request for `groups`. All three signals use the same field numbers."""

    def prepend_header(field_number: int, parts: list[bytes]) -> list[bytes]:
        # The parts are joined only once, since a request can be several megabytes.
        return [HEADERS[field_number][sum(map(len, parts))], *parts]

    request_parts: list[bytes] = []
    for resource, items_by_scope in groups.items():
        parts = [encode_bytes_field(1, encode_pairs(resource.items, 0))]
        for scope, encoded_items in items_by_scope.items():
            parts += prepend_header(
                2, [encode_bytes_field(1, encode_bytes_field(1, scope.encode())), *encoded_items]
            )
        request_parts += prepend_header(1, parts)
    return b"".join(request_parts)


def encode_span(span: Span) -> bytes:
    parts = [
        _encode_id_field(1, span.trace_id),
        _encode_id_field(2, span.span_id),
        _encode_id_field(4, span.parent_id or ""),
        _encode_name_field(5, span.name),
        _SPAN_KINDS[span.kind],
        _pack_span_times(span.start, span.end),
        _SPAN_FLAGS,
        *map(_encode_span_attribute, span.attributes.items()),
    ]
    if span.error is None:
        parts.append(_OK_STATUS)
    else:
        status = encode_bytes_field(2, span.error.encode()) + encode_varint_field(
            3, otlp.STATUS_ERROR
        )
        parts.append(encode_bytes_field(15, status))
    for event in span.events:
        time = encode_tag(1, FIXED64) + struct.pack("<Q", event.time)
        attributes = encode_pairs(event.attributes.items(), 0, HEADERS[3])
        parts.append(encode_bytes_field(11, time + _encode_name_field(2, event.name) + attributes))
    if span.link:
        parts.append(
            encode_bytes_field(
                13, _encode_id_field(1, span.link[0]) + _encode_id_field(2, span.link[1])
            )
        )
    data = b"".join(parts)
    return _ITEM_HEADERS[len(data)] + data


def encode_record(record: LogRecord) -> bytes:
    name_fields, attribute_fields = _encode_record_constant_fields(*record.attributes.items())
    data = b"".join((
        _encode_id_field(9, record.trace_id),
        _encode_id_field(10, record.span_id),
        _pack_record_times(record.time, record.time),
        name_fields,
        compile_body_encoder(record.template)(record.arguments),
        attribute_fields,
    ))  # fmt: skip
    return _ITEM_HEADERS[len(data)] + data


@lru_cache(maxsize=64)
def _encode_record_constant_fields(*attributes: tuple[str, Any]) -> tuple[bytes, bytes]:
    """Encode the constant fields before the body of a log record, and those after it."""
    name_field = _encode_name_field(12, dict(attributes)["event.name"])
    return _RECORD_CONSTANTS + name_field, encode_pairs(attributes, 0, HEADERS[6])


def encode_metrics(points: MetricPoints) -> list[bytes]:
    times, dimensions = _pack_point_times(points.start, points.time), points.dimensions.items()
    sum_fields = times + b"".join(map(_encode_sum_attribute, dimensions))
    # `attributes` is field 9 in both Span and HistogramDataPoint.
    histogram_fields = times + b"".join(map(_encode_span_attribute, dimensions))
    encoded = []
    for metric, values in points.values.items():
        prefixes, suffix, encode_values = _compile_metric(metric)
        point = (sum_fields if metric.is_counter else histogram_fields) + encode_values(values)
        encoded.append(prefixes[len(point)] + point + suffix)
    return encoded


@lru_cache(maxsize=64)
def _compile_metric(
    metric: Metric,
) -> tuple[EncodingCache[int], bytes, Callable[[list[float]], bytes]]:
    """Return the affixes of the data point of `metric`, and the encoder of the point's values."""
    name_fields = _encode_name_field(1, metric.name) + _encode_name_field(3, metric.unit)
    data_fields = encode_varint_field(2, otlp.DELTA_TEMPORALITY)
    encode_values: Callable[[list[float]], bytes]
    if metric.is_counter:
        data_field_number, data_fields = 7, data_fields + encode_varint_field(3, True)
        encode_values = _encode_float_sum if metric.is_float else _encode_integer_sum
    else:
        data_field_number, encode_values = 9, _create_histogram_encoder(metric.unit)
    enclosure = (1, b"", b""), (data_field_number, b"", data_fields), (2, name_fields, b"")
    return *get_affixes(enclosure), encode_values


def _create_histogram_encoder(unit: str) -> Callable[[list[float]], bytes]:
    bounds = otlp.get_bucket_bounds(unit)
    bounds_field = encode_bytes_field(7, struct.pack(f"<{len(bounds)}d", *bounds))
    counts_struct = struct.Struct(f"<{len(bounds) + 1}Q")
    counts_header = HEADERS[6][counts_struct.size]
    return lambda values: b"".join((
        bounds_field,
        _pack_count_and_sum(len(values), sum(values)),
        _pack_min_and_max(min(values), max(values)),
        counts_header,
        counts_struct.pack(*otlp.count_by_bucket(unit, values)),
    ))  # fmt: skip


def _encode_float_sum(values: list[float]) -> bytes:
    return _AS_DOUBLE_TAG + struct.pack("<d", sum(values))


def _encode_integer_sum(values: list[float]) -> bytes:
    return _AS_INT_TAG + struct.pack("<q", sum(values))


@lru_cache(maxsize=256)
def _encode_id_field(field_number: int, hex_id: str) -> bytes:
    return encode_bytes_field(field_number, bytes.fromhex(hex_id))


@lru_cache(maxsize=256)
def _encode_name_field(field_number: int, name: str) -> bytes:
    return encode_bytes_field(field_number, name.encode())


def _create_attribute_encoder(field_number: int) -> Callable[[tuple[str, Any]], bytes]:
    headers = HEADERS[field_number]
    return EncodingCache[tuple[str, Any]](
        lambda pair: encode_pairs((pair,), 0, headers)
    ).__getitem__


_encode_sum_attribute, _encode_span_attribute = map(_create_attribute_encoder, (7, 9))
