"""Maps scores to the `gen_ai.evaluation.result` event of OpenTelemetry's GenAI conventions."""

from collections.abc import Iterable

from acreplay.emitter.dialects.builder import drop_none_values
from acreplay.model.scores import Score
from acreplay.model.telemetry import LogRecord, Span, Trace

SCORE_EVENT_NAME = "gen_ai.evaluation.result"
SCORE_SCOPE = "acreplay.evaluation"
"""Evaluators select a parser by scope and have none for this one, so a score is never input."""


def build_score_records(trace: Trace, scores: Iterable[Score]) -> list[LogRecord]:
    """Return one record for each masked score, with the ids and end time of its span in `trace`."""
    tool_spans = {
        span.attributes.get("gen_ai.tool.call.id", span.attributes.get("tool.id")): span
        for span in trace.spans
    }
    tool_spans.pop(None, None)
    return [
        _build_record(score, tool_spans.get(score.tool_call_id, trace.spans[0])) for score in scores
    ]


def _build_record(score: Score, span: Span) -> LogRecord:
    level = "tool_call" if score.tool_call_id else "turn" if score.turn_id else "session"
    attributes = drop_none_values({
        "event.name": SCORE_EVENT_NAME,
        "session.id": span.attributes["session.id"],
        "gen_ai.evaluation.name": score.metric_name,
        "gen_ai.evaluation.score.value": score.value,
        "gen_ai.evaluation.score.label": score.label,
        "gen_ai.evaluation.explanation": score.explanation,
        "gen_ai.tool.call.id": score.tool_call_id,
        "error.type": "evaluation_failed" if score.error else None,
        "acreplay.evaluation.level": level,
        "acreplay.evaluation.source": score.source,
        "acreplay.evaluation.ground_truth": score.uses_ground_truth or None,
    })  # fmt: skip
    return LogRecord(SCORE_SCOPE, span.trace_id, span.span_id, span.end, attributes, [{}])
