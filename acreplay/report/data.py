"""Serializes turns to the JSON that the report's script reads. Times are in milliseconds."""

from itertools import count
from typing import Any

from acreplay.emitter.dialects.builder import drop_none_values
from acreplay.emitter.masking import Privacy
from acreplay.emitter.truncation import truncate_text
from acreplay.evaluation.thresholds import is_low_score
from acreplay.model.scores import Score
from acreplay.model.telemetry import to_json
from acreplay.model.turns import (
    Agent,
    ContextMessage,
    ModelCall,
    ToolCall,
    Turn,
    UnattributedUsage,
    Usage,
)

MAX_TEXT_SIZE = 50_000
MAX_INPUT_SIZE = 200_000

type JsonObject = dict[str, Any]


class SessionSerializer:
    """Serializes the turns of one session with its `scores`."""

    def __init__(self, scores: list[Score], privacy: Privacy) -> None:
        self._scores: dict[tuple[str | None, str | None], list[JsonObject]] = {}
        for score in map(privacy.mask_score, scores):
            target = score.turn_id, score.tool_call_id
            self._scores.setdefault(target, []).append(_serialize_score(score))

    def get_scores(self, turn_id: str | None, tool_call_id: str | None) -> list[JsonObject]:
        return self._scores.get((turn_id, tool_call_id), [])

    def serialize_turn(self, turn: Turn) -> JsonObject:
        self._current_turn, self._span_counter = turn, count(1)
        return self._serialize_agent(turn) | drop_none_values({
            "id": turn.id,
            "traceId": turn.trace_id,
            "answeredWith": turn.answered_with,
            "errorStatus": turn.error_status,
            "startedAt": turn.start // 10**6,
            "cost": turn.cost_usd,
            "isCostEstimate": turn.cost_is_estimate or None,
            "unattributed": [*map(_serialize_unattributed_usage, turn.unattributed_usage)] or None,
            "isOrphan": turn.is_orphan or None,
            "origin": turn.origin,
            "retryCount": turn.retries or None,
            "missingEventCount": turn.missing_events or None,
            "scores": self.get_scores(turn.id, None) or None,
        })  # fmt: skip

    def _serialize_span(self, span: Agent | ModelCall | ToolCall, fields: JsonObject) -> JsonObject:
        start, end = (
            round((time - self._current_turn.start) / 1e6, 1) for time in (span.start, span.end)
        )
        return drop_none_values({"start": start, "end": end} | fields)

    def _serialize_agent(self, agent: Agent) -> JsonObject:
        fields = {
            "id": f"agent-{next(self._span_counter)}",
            "name": agent.name,
            "prompt": _truncate_for_report(agent.prompt),
            "answer": _truncate_for_report(agent.answer),
            "outcome": agent.outcome,
            "systemPrompt": _truncate_for_report(agent.system_prompt or "") or None,
            "calls": [self._serialize_model_call(call) for call in agent.model_calls],
            "agents": self._serialize_subagents(agent.subagents),
        }
        return self._serialize_span(agent, fields | serialize_usage(agent.usage))

    def _serialize_subagents(self, subagents: list[Agent]) -> list[JsonObject] | None:
        return [self._serialize_agent(subagent) for subagent in subagents] or None

    def _serialize_model_call(self, call: ModelCall) -> JsonObject:
        fields = {
            "id": f"model-{next(self._span_counter)}",
            "messageId": call.id,
            "name": call.model or "model",
            "prompts": [*map(_truncate_for_report, call.prompts)] or None,
            "context": [*map(_serialize_context, call.context)] or None,
            "text": _truncate_for_report("\n".join(call.text)) or None,
            "finishReason": "compaction" if call.compaction else call.finish_reason,
            "outcome": "interrupted" if call.aborted else "superseded" if call.superseded else None,
            "requestModel": call.request_model,
            "cost": call.cost_usd,
            "tools": [self._serialize_tool_call(tool) for tool in call.tool_calls],
        }
        return self._serialize_span(call, fields | serialize_usage(call.usage))

    def _serialize_tool_call(self, tool: ToolCall) -> JsonObject:
        fields = {
            "id": tool.id,
            "name": tool.short_name,
            "fullName": tool.name,
            "input": _serialize_input(tool.input),
            "requestedInput": None
            if tool.requested_input is None
            else _serialize_input(tool.requested_input),
            "output": _truncate_for_report(tool.output),
            "outcome": tool.outcome,
            "approvalWait": tool.approval_wait and tool.approval_wait // 10**6,
            "agents": self._serialize_subagents(tool.subagents),
            "scores": self.get_scores(self._current_turn.id, tool.id) or None,
        }
        return self._serialize_span(tool, fields)


def _truncate_for_report(text: str) -> str:
    return truncate_text(text, MAX_TEXT_SIZE)


def _serialize_input(tool_input: Any) -> str:
    """Return JSON text. Long strings are truncated first, so that it usually remains valid."""
    return truncate_text(to_json(_truncate_strings(tool_input)), MAX_INPUT_SIZE)


def _truncate_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _truncate_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_truncate_strings(item) for item in value]
    return _truncate_for_report(value) if isinstance(value, str) else value


def _serialize_context(message: ContextMessage) -> JsonObject:
    text = _truncate_for_report(message.text)
    return drop_none_values({"kind": message.kind, "source": message.source, "text": text})


def _serialize_score(score: Score) -> JsonObject:
    return drop_none_values({
        "name": score.series_name,
        "value": score.value,
        "label": "Failed" if score.error else score.label,
        "explanation": score.error or score.explanation,
        "isLow": is_low_score(score, []),
        "isFailure": bool(score.error) or None,
        "source": score.source,
    })  # fmt: skip


def _serialize_unattributed_usage(entry: UnattributedUsage) -> JsonObject:
    fields = {"name": entry.model or "model", "cost": entry.cost_usd}
    return drop_none_values(fields | serialize_usage(entry.usage))


def serialize_usage(usage: Usage | None) -> JsonObject:
    if usage is None:
        return {}
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cachedTokens": usage.cache_read_tokens,
    }
