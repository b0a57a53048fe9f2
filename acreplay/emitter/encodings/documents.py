"""Flat documents: the JSON format that CloudWatch stores and the Evaluate API accepts."""

from collections.abc import Iterator
from typing import Any

from acreplay.model.telemetry import Attributes, LogRecord, Span, Trace

Document = dict[str, Any]

SAMPLED_FLAG = 1
SEVERITY_INFO = 9


def build_documents(trace: Trace) -> Iterator[Document]:
    resource = dict(trace.resource.items)
    items: list[Span | LogRecord] = [*trace.spans, *trace.records]
    for item in items:
        yield build_document(item, resource)


def build_document(item: Span | LogRecord, resource: Attributes) -> Document:
    document = (
        _build_span_document(item) if isinstance(item, Span) else _build_record_document(item)
    )
    document["flags"] = SAMPLED_FLAG
    document["scope"] = {"name": item.scope}
    document["resource"] = {"attributes": resource}
    return document


def _build_span_document(span: Span) -> Document:
    document: Document = {"traceId": span.trace_id, "spanId": span.span_id}
    if span.parent_id:
        document["parentSpanId"] = span.parent_id
    document |= {
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": span.start,
        "endTimeUnixNano": span.end,
        "durationNano": span.end - span.start,
        "attributes": span.attributes,
        "status": {"code": "OK"}
        if span.error is None
        else {"code": "ERROR", "message": span.error},
    }
    if span.events:
        document["events"] = [
            {"name": event.name, "timeUnixNano": event.time, "attributes": event.attributes}
            for event in span.events
        ]
    if span.link:
        document["links"] = [{"traceId": span.link[0], "spanId": span.link[1]}]
    return document


def _build_record_document(record: LogRecord) -> Document:
    return {
        "traceId": record.trace_id,
        "spanId": record.span_id,
        "timeUnixNano": record.time,
        "observedTimeUnixNano": record.time,
        "severityNumber": SEVERITY_INFO,
        "severityText": "",
        "body": record.build_body(),
        "attributes": record.attributes,
    }
