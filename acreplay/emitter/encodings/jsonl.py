"""Encodes the telemetry of turns as JSON Lines."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Literal

import msgspec

from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings import otlp_json
from acreplay.emitter.encodings.documents import build_documents
from acreplay.emitter.encodings.emf import build_emf_events
from acreplay.emitter.encodings.otlp import METRICS_SCOPE, Signal
from acreplay.emitter.metrics import measure_turn
from acreplay.emitter.score_events import build_score_records
from acreplay.model.scores import Score
from acreplay.model.telemetry import LogRecord, MetricPoints, Resource, Span
from acreplay.model.turns import Turn

OutputFormat = Literal["docs", "otlp", "emf"]

_encode_lines = msgspec.json.Encoder().encode_lines


def encode_json_lines(
    turns: Sequence[Turn],
    telemetry_format: TelemetryFormat,
    output_format: OutputFormat,
    scores: Iterable[Sequence[Score]] = (),
) -> bytes:
    """Return one line per flat document, OTLP export request or EMF event of `turns`.

    `scores` has the scores of each turn, or is empty. Each step processes all turns before the next
    step starts, which keeps its code in the CPU's caches.
    """
    if output_format == "emf":
        return b"".join([_encode_emf_events(t, telemetry_format.build_resource(t)) for t in turns])
    traces = [telemetry_format.build_trace(turn) for turn in turns]
    for trace, turn_scores in zip(traces, scores, strict=False):
        if turn_scores:
            trace.records += build_score_records(trace, turn_scores)
    if output_format == "docs":
        return _encode_lines(chain.from_iterable(map(build_documents, traces)))
    encode_span, encode_record = otlp_json.encode_span, otlp_json.encode_record
    span_lines = [_encode_items("traces", t.resource, t.spans, encode_span) for t in traces]
    record_lines = [_encode_items("logs", t.resource, t.records, encode_record) for t in traces]
    metric_lines = [
        _encode_metrics(trace.resource, points)
        for trace, points in zip(traces, [measure_turn(turn) for turn in turns], strict=True)
    ]
    lines = chain.from_iterable(zip(span_lines, record_lines, metric_lines, strict=True))
    return b"".join(chain.from_iterable(lines))


def _encode_emf_events(turn: Turn, resource: Resource) -> bytes:
    return _encode_lines(
        [event for points in measure_turn(turn) for event in build_emf_events(points, resource)]
    )


def _encode_items[Item: Span | LogRecord](
    signal: Signal, resource: Resource, items: list[Item], encode_item: Callable[[Item], bytes]
) -> list[bytes]:
    items_by_scope: dict[str, list[bytes]] = defaultdict(list)
    for item in items:
        items_by_scope[item.scope].append(encode_item(item))
    return _list_line_parts(signal, resource, items_by_scope) if items else []


def _encode_metrics(resource: Resource, point_groups: list[MetricPoints]) -> list[bytes]:
    metrics = [*chain.from_iterable(map(otlp_json.encode_metrics, point_groups))]
    return _list_line_parts("metrics", resource, {METRICS_SCOPE: metrics}) if metrics else []


def _list_line_parts(
    signal: Signal, resource: Resource, items_by_scope: dict[str, list[bytes]]
) -> list[bytes]:
    return [*otlp_json.list_request_parts(signal, {resource: items_by_scope}), b"\n"]
