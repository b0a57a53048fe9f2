"""Builds the Evaluate requests for a session's unscored targets."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from acreplay.emitter.limits import MAX_EVALUATE_TARGETS
from acreplay.emitter.score_subjects import quote_prompt
from acreplay.evaluation.evaluators import Evaluator
from acreplay.evaluation.ground_truth import Reference
from acreplay.evaluation.payload import SessionPayload
from acreplay.evaluation.payload_parts import PayloadPart, sum_sizes
from acreplay.logset.reader import Session
from acreplay.model.events import encode_json
from acreplay.model.scores import Score
from acreplay.model.turns import ToolCall, Turn

_INSTRUCTION_TOKENS = 500


@dataclass(slots=True)
class EvaluationTarget:
    """A session, turn or tool call that one evaluator scores."""

    key: str
    """Hash of the evaluator, the target, the judge's possible input and the ground truth."""
    turn_index: int
    """Index of the target's turn in the session."""
    reference: Reference
    turn: Turn | None = None
    tool: ToolCall | None = None
    needs_later_turns: bool = False
    """True if the evaluator may judge how the rest of the session follows a loaded skill."""

    def create_score(self, evaluator_id: str, session_id: str) -> Score:
        """Return a score of this target that has no result yet."""
        subject = "the session"
        if self.turn:
            description = self.tool.short_name if self.tool else quote_prompt(self.turn.prompt)
            subject = f"turn {self.turn_index + 1}, {description}"
        return Score(
            evaluator=evaluator_id,
            session_id=session_id,
            turn_id=self.turn.id if self.turn else None,
            tool_call_id=self.tool.id if self.tool else None,
            subject=subject,
            uses_ground_truth=bool(self.reference),
        )


@dataclass(slots=True)
class EvaluateRequest:
    evaluator: Evaluator
    session: Session
    targets: dict[str, EvaluationTarget]
    """Keyed by the trace id or span id in a result, or by "" for the session."""
    parts: list[PayloadPart]
    estimated_tokens: int
    """Input tokens. The judge reads the session once per target."""

    def encode_body(self) -> bytes:
        """Return the JSON body. It is built on demand because a session's requests share parts."""
        fields: dict[str, Any] = {}
        if self.evaluator.level != "SESSION":
            name = "traceIds" if self.evaluator.level == "TRACE" else "spanIds"
            fields["evaluationTarget"] = {name: list(self.targets)}
        references = [
            {"context": {"spanContext": self._build_span_context(target_id)}, **target.reference}
            for target_id, target in self.targets.items()
            if target.reference
        ]
        if references:
            fields["evaluationReferenceInputs"] = references
        spans = b",".join([part.data for part in self.parts])
        suffix = b"," + encode_json(fields)[1:] if fields else b"}"
        return b"".join([b'{"evaluationInput":{"sessionSpans":[', spans, b"]}", suffix])

    def _build_span_context(self, trace_id: str) -> dict[str, str]:
        return {"sessionId": self.session.id} | ({"traceId": trace_id} if trace_id else {})


def iter_targets(
    evaluator: Evaluator,
    session: Session,
    payload: SessionPayload,
    references: dict[str, Reference],
) -> Iterator[EvaluationTarget]:
    def build_target(
        turn_index: int, turn: Turn | None = None, tool: ToolCall | None = None
    ) -> EvaluationTarget:
        available_fields = references.get(turn.id if turn else "", {})
        reference = {
            name: value
            for name, value in available_fields.items()
            if evaluator.accepts_reference(name)
        }
        key_fields = encode_json([evaluator.id, evaluator.revision, tool and tool.id, reference])
        needs_later_turns = bool(tool and evaluator.may_evaluate_skills and _loads_skill(tool))
        digest = payload.digests[turn_index]
        digest += payload.digests[-1] if needs_later_turns else b""
        key = hashlib.sha256(digest + key_fields).hexdigest()[:32]
        return EvaluationTarget(key, turn_index, reference, turn, tool, needs_later_turns)

    if evaluator.level == "SESSION":
        session_target = build_target(len(session.turns) - 1)
        if session_target.reference or not evaluator.matches_trajectory:
            yield session_target
        return
    for turn_index, turn in enumerate(session.turns):
        if evaluator.level == "TRACE":
            yield build_target(turn_index, turn)
        else:
            span_ids = payload.full_parts[turn_index].tool_span_ids
            tools = list_all_tool_calls(turn)
            yield from (build_target(turn_index, turn, t) for t in tools if t.id in span_ids)


def list_all_tool_calls(turn: Turn) -> list[ToolCall]:
    """Return the tool calls of `turn` and of its subagents."""
    return [tool for agent in turn.agents() for tool in agent.tool_calls]


def _loads_skill(tool: ToolCall) -> bool:
    """Return whether `tool` invokes a skill, or may read one from its file."""
    is_skill_tool = bool(tool.skill_name) or "skill" in tool.short_name.lower()
    return is_skill_tool or b"SKILL.md" in encode_json(tool.input)


def build_requests(
    evaluator: Evaluator, session: Session, payload: SessionPayload, targets: list[EvaluationTarget]
) -> Iterator[EvaluateRequest]:
    if evaluator.level == "SESSION":
        for target in targets:
            estimated_tokens = sum_sizes(payload.judge_parts).token_count + _INSTRUCTION_TOKENS
            yield EvaluateRequest(
                evaluator, session, {"": target}, payload.judge_parts, estimated_tokens
            )
        return
    for batch in _batch_targets(payload, targets):
        _, last_target, part = batch[-1]
        last_index = last_target.turn_index
        parts, size = payload.select_context(
            last_index, part, include_later_turns=any(t.needs_later_turns for _, t, _ in batch)
        )
        # Unless it evaluates a skill, a judge reads only up to its target's turn.
        estimated_tokens = sum(
            size.token_count
            - payload.get_range_size(t.turn_index + 1, last_index + 1).token_count
            * (not t.needs_later_turns)
            + _INSTRUCTION_TOKENS
            for _, t, _ in batch
            if t.needs_later_turns or not evaluator.is_builtin_skill_evaluator
        )
        if evaluator.may_evaluate_skills and payload.is_within_limits:
            parts = payload.full_parts  # AWS may detect a skill where `_loads_skill` does not.
        yield EvaluateRequest(
            evaluator,
            session,
            {target_id: t for target_id, t, _ in batch},
            parts,
            max(estimated_tokens, 0),
        )


def _batch_targets(
    payload: SessionPayload, targets: list[EvaluationTarget]
) -> Iterator[list[tuple[str, EvaluationTarget, PayloadPart]]]:
    """Yield batches of (id, target, part) whose turns are within the limits of one request."""
    batch: list[tuple[str, EvaluationTarget, PayloadPart]] = []
    for target in targets:
        parts = payload.get_turn_parts(target.turn_index)
        if target.tool:
            part = next(part for part in parts if target.tool.id in part.tool_span_ids)
            target_id = part.tool_span_ids[target.tool.id]
        else:
            assert target.turn is not None
            part, target_id = parts[-1], target.turn.trace_id
        if batch:
            _, previous, previous_part = batch[-1]
            includes_previous_part = (
                previous_part is part
                or previous_part is payload.get_turn_parts(previous.turn_index)[-1]
            )
            size = payload.get_range_size(batch[0][1].turn_index, target.turn_index) + part.size
            # Later turns can displace earlier ones, including those of the batch's other targets.
            may_displace_previous = (
                target.needs_later_turns or any(t.needs_later_turns for _, t, _ in batch)
            ) and not (payload.is_within_limits or batch[0][2] is part)
            if (
                len(batch) == MAX_EVALUATE_TARGETS
                or may_displace_previous
                or not (includes_previous_part and size.is_within_limits())
            ):
                yield batch
                batch = []
        batch.append((target_id, target, part))
    if batch:
        yield batch
