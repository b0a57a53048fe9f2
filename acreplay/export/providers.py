"""Exports to the global OpenTelemetry providers, such as those that ADOT sets in a Runtime.

Their resource, sampler, processors and exporters are used unchanged. Their only confirmation is the
result of `force_flush`.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace
from opentelemetry import baggage, metrics, trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import Event, SpanLimits, TracerProvider, _Span
from opentelemetry.sdk.trace.sampling import Decision, SamplingResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from acreplay._util.turn_contexts import (
    TurnContext,
    add_turn_context,
    get_trace_flags,
    get_turn_context,
    sample_turn,
)
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings import otlp_proto
from acreplay.emitter.encodings.otlp import METRICS_SCOPE, Signal
from acreplay.emitter.limits import CLOUDWATCH_RECORD_LIMITS, CLOUDWATCH_SPAN_LIMITS, RequestLimits
from acreplay.emitter.masking import Privacy
from acreplay.emitter.metrics import measure_turn
from acreplay.errors import UnavailableError
from acreplay.eventlog.export_state import Rejection
from acreplay.export.destination import Channel, Destination, DestinationConfig, Item
from acreplay.export.live_state import PROVIDERS_NAME, get_provider_tenant
from acreplay.export.otlp import encode_otlp_items
from acreplay.export.provider_failures import count_export_failures
from acreplay.export.settings import Export
from acreplay.logset.privacy import resolve_privacy
from acreplay.model.telemetry import LogRecord, Metric, MetricPoints, Span, Trace
from acreplay.model.turns import Turn
from acreplay.settings.aws import AwsSettings
from acreplay.settings.variables import Settings

if TYPE_CHECKING:
    from acreplay.transport.http import RetryObserver

# A batch processor drops items when its queue is full, so it is flushed after each batch.
_MAX_BATCH_ITEMS = 512
_SAMPLED = SamplingResult(Decision.RECORD_AND_SAMPLE)
# The destination's limits are already applied, and a provider's would drop message attributes.
_NO_LIMITS = SpanLimits(*[SpanLimits.UNSET] * 8)
# OpenTelemetry 1.46 deprecates the name `_logs`, which is the only one in ADOT's 1.45.
_LOGS_MODULE_NAME = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"
_logs = import_module(f"opentelemetry.{_LOGS_MODULE_NAME}")
_sdk_logs = import_module(f"opentelemetry.sdk.{_LOGS_MODULE_NAME}")


class ProvidersDestination(Destination):
    name = PROVIDERS_NAME

    def __init__(self, export: Export, *, is_live: bool = False) -> None:
        self.requested_format = self._format = export.telemetry_format
        self._resolver = _ContextResolver(resolve_privacy(export.privacy, strict=False), is_live)

    @property
    def tenant(self) -> str:  # type: ignore[override]
        """The provider can be set after this destination was created."""
        resource = getattr(trace.get_tracer_provider(), "resource", None)
        return get_provider_tenant(resource.attributes if resource else {})

    def get_expected_format(self) -> TelemetryFormat:
        return self.config.telemetry_format

    def _resolve_config(self) -> DestinationConfig:
        tracer_provider, logger_provider = trace.get_tracer_provider(), _logs.get_logger_provider()
        if not isinstance(tracer_provider, TracerProvider):
            raise UnavailableError("No OpenTelemetry tracer provider is set.")
        channels = [
            ProviderChannel(
                "traces", CLOUDWATCH_SPAN_LIMITS, tracer_provider, end_span, self._resolver
            )
        ]
        if isinstance(logger_provider, _sdk_logs.LoggerProvider):
            channels.append(
                ProviderChannel(
                    "logs", CLOUDWATCH_RECORD_LIMITS, logger_provider, _emit_record, self._resolver
                )
            )
        # By default ADOT extracts content from spans. The split layout leaves none to extract.
        keeps_content_on_spans = (
            AwsSettings(strict=False).is_content_extraction_disabled or len(channels) == 1
        )
        if isinstance(meter_provider := metrics.get_meter_provider(), MeterProvider):
            channels.append(
                ProviderChannel(
                    "metrics",
                    CLOUDWATCH_RECORD_LIMITS,
                    meter_provider,
                    _MetricInstruments().record_points,
                    self._resolver,
                )
            )
        layout = self._format.layout or ("unified" if keeps_content_on_spans else "split")
        return DestinationConfig(replace(self._format, layout=layout), tuple(channels))


class ProviderChannel(Channel):
    def __init__(
        self,
        signal: Signal,
        limits: RequestLimits,
        provider: Any,
        emit_item: Callable[..., None],
        resolver: _ContextResolver,
    ) -> None:
        super().__init__(signal, replace(limits, item_count=_MAX_BATCH_ITEMS))
        self._provider = provider
        self._emit_item = emit_item
        self._resolver = resolver

    def encode_items(self, turn: Turn, trace: Trace) -> list[Item]:
        if self.signal == "metrics":
            return [
                Item(trace.resource, "", points.time, points.time, b"", (points,))
                for points in measure_turn(turn)
            ]
        sampling = self._resolver.get_sampling_result(turn)
        if not self._is_exported(sampling.decision):
            return []
        context = self._resolver.build_baggage_context(turn)
        items = encode_otlp_items(self.signal, turn, trace, otlp_proto, self.limits)
        sources: Sequence[Any] = trace.spans if self.signal == "traces" else trace.records
        for item, source in zip(items, sources, strict=True):
            item.source = (item.source or source, sampling, context)
        return items

    def _is_exported(self, decision: Decision) -> bool:
        if decision is Decision.RECORD_ONLY and self.signal == "logs":
            # For an agent ADOT also exports unsampled spans, and evaluators need their records.
            return Settings(strict=False).is_agent_observability_enabled
        return decision is not Decision.DROP

    def send_items(self, items: list[Item], observer: RetryObserver) -> Rejection | None:
        failure_count = count_export_failures(self._provider)
        try:
            for item in items:
                self._emit_item(self._provider, *item.source)
            if self._provider.force_flush() is not False:
                if count_export_failures(self._provider) == failure_count:
                    return None
                # A retry would repeat the items to the provider's other exporters.
                return Rejection("An exporter of the provider failed.", len(items))
            cause = "force_flush() returned False"
        except Exception as error:  # Processors are application code, and a MeterProvider raises.
            cause = repr(error)
        observer.record_lost_response()  # The provider may still export the items.
        raise UnavailableError(f"The provider did not confirm the {self.signal}: {cause}.")


class _ContextResolver:
    """Applies the context in which each turn's prompt was sent."""

    def __init__(self, privacy: Privacy, is_live: bool) -> None:
        self._privacy = privacy
        self._is_live = is_live

    def get_sampling_result(self, turn: Turn) -> SamplingResult:
        """A backfill is not sampled. A turn that the CLI started has an empty context."""
        if not self._is_live:
            return _SAMPLED
        sampler = cast(TracerProvider, trace.get_tracer_provider()).sampler
        context = add_turn_context(turn.id, TurnContext(sampler, Context()))
        is_child = bool(turn.parent and turn.parent.joined)
        return sample_turn(context, turn.trace_id, turn.name, is_child=is_child)

    def build_baggage_context(self, turn: Turn) -> Context:
        """Return a context with the masked baggage of the prompt of `turn`."""
        context = Context()
        if turn_context := get_turn_context(turn.id):
            for name, value in baggage.get_all(turn_context.prompt_context).items():
                masked_value = self._privacy.mask_value({name: str(value)}).get(name, "")
                context = baggage.set_baggage(name, masked_value, context)
        if turn.user_id:
            context = baggage.set_baggage("user.id", turn.user_id, context)
        return baggage.set_baggage("session.id", turn.session_id, context)


def _build_span_context(trace_id: str, span_id: str, sampling: SamplingResult) -> trace.SpanContext:
    flags = get_trace_flags(sampling)
    return trace.SpanContext(
        int(trace_id, 16), int(span_id, 16), False, flags, sampling.trace_state
    )


def end_span(
    provider: TracerProvider,
    span: Span,
    sampling: SamplingResult = _SAMPLED,
    context: Context | None = None,
) -> None:
    """Pass `span` directly to the span processors, because a tracer would generate new ids."""
    parent = (
        _build_span_context(span.trace_id, span.parent_id, sampling) if span.parent_id else None
    )
    sdk_span = _Span(
        name=span.name,
        context=_build_span_context(span.trace_id, span.span_id, sampling),
        parent=parent,
        resource=provider.resource,
        attributes={**sampling.attributes, **span.attributes},
        events=[Event(event.name, dict(event.attributes), event.time) for event in span.events],
        links=[trace.Link(_build_span_context(*span.link, _SAMPLED))] if span.link else [],
        kind=trace.SpanKind[span.kind],
        span_processor=provider._active_span_processor,
        limits=_NO_LIMITS,
        instrumentation_scope=InstrumentationScope(span.scope),
    )
    sdk_span.start(span.start, context or Context())
    sdk_span.set_status(
        trace.StatusCode.OK if span.error is None else trace.StatusCode.ERROR, span.error
    )
    sdk_span.end(span.end)


def _emit_record(
    provider: Any, record: LogRecord, sampling: SamplingResult, context: Context
) -> None:
    span = trace.NonRecordingSpan(_build_span_context(record.trace_id, record.span_id, sampling))
    provider.get_logger(record.scope).emit(
        timestamp=record.time,
        observed_timestamp=record.time,
        context=trace.set_span_in_context(span, context),
        severity_number=_logs.SeverityNumber.INFO,
        body=record.build_body(),
        attributes=dict(record.attributes),
        event_name=record.attributes["event.name"],
    )


class _MetricInstruments:
    def __init__(self) -> None:
        self._record_functions: dict[Metric, Callable[..., None]] = {}

    def record_points(self, provider: MeterProvider, points: MetricPoints) -> None:
        for metric, values in points.values.items():
            if metric not in self._record_functions:
                meter = provider.get_meter(METRICS_SCOPE)
                self._record_functions[metric] = (
                    meter.create_counter(metric.name, metric.unit).add
                    if metric.is_counter
                    else meter.create_histogram(metric.name, metric.unit).record
                )
            for value in values:
                self._record_functions[metric](value, points.dimensions)
