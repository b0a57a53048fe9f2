"""Baseline that emits the same spans and records with the OpenTelemetry SDK, from built traces."""

from opentelemetry import trace
from opentelemetry._logs import SeverityNumber
from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider, LogRecordProcessor
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

BATCH_SIZE = 512
"""The SDK's default. Its batch processors drop items when their queue is full, so these block."""


class BlockingBatchProcessor(SpanProcessor, LogRecordProcessor):
    def __init__(self, send):
        self._send, self._batch = send, []

    def on_end(self, item):
        self._batch.append(item)
        if len(self._batch) >= BATCH_SIZE:
            self.force_flush()

    on_emit = on_end

    def force_flush(self, timeout_millis=0):
        self._send(self._batch)
        self._batch = []
        return True

    def shutdown(self):
        pass


def emit_traces(traces, span_processor, record_processor):
    resource = Resource(dict(traces[0].resource.items))
    tracer_provider, logger_provider = (
        TracerProvider(resource=resource),
        LoggerProvider(resource=resource),
    )
    tracer_provider.add_span_processor(span_processor)
    logger_provider.add_log_record_processor(record_processor)
    scopes = {
        item.scope
        for source_trace in traces[:1]
        for item in (*source_trace.spans, *source_trace.records)
    }
    tracers = {scope: tracer_provider.get_tracer(scope) for scope in scopes}
    loggers = {scope: logger_provider.get_logger(scope) for scope in scopes}
    for source_trace in traces:
        contexts = {}
        for span in source_trace.spans:
            kind, parent = trace.SpanKind[span.kind], contexts.get(span.parent_id)
            sdk_span = tracers[span.scope].start_span(
                span.name, parent, kind, span.attributes, start_time=span.start
            )
            sdk_span.set_status(trace.StatusCode.OK)
            sdk_span.end(span.end)
            contexts[span.span_id] = trace.set_span_in_context(sdk_span)
        for record in source_trace.records:
            loggers[record.scope].emit(
                timestamp=record.time,
                context=contexts[record.span_id],
                severity_number=SeverityNumber.INFO,
                body=record.arguments[0],
                attributes=record.attributes,
                event_name=record.attributes["event.name"],
            )
    tracer_provider.force_flush()
    logger_provider.force_flush()
    tracer_provider.shutdown()
    logger_provider.shutdown()


def encode_traces(traces):
    emit_traces(
        traces,
        BlockingBatchProcessor(lambda spans: encode_spans(spans).SerializeToString()),
        BlockingBatchProcessor(lambda records: encode_logs(records).SerializeToString()),
    )


def create_exporters(url):
    return OTLPSpanExporter(f"{url}/v1/traces"), OTLPLogExporter(f"{url}/v1/logs")


def export_traces(traces, url):
    spans, records = create_exporters(url)
    emit_traces(
        traces, BlockingBatchProcessor(spans.export), BlockingBatchProcessor(records.export)
    )


def export_traces_in_background(traces, url):
    """Use the SDK's own batch processors, with queues that hold every item, so none is dropped."""
    spans, records = create_exporters(url)
    queue_size = BATCH_SIZE + sum(len(entry.spans) + len(entry.records) for entry in traces)
    emit_traces(
        traces,
        BatchSpanProcessor(spans, max_queue_size=queue_size),
        BatchLogRecordProcessor(records, max_queue_size=queue_size),
    )
