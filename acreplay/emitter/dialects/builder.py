"""Base classes of the dialects: span IDs, timestamps, status and the `acreplay.*` attributes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, ClassVar, Literal

from acreplay.emitter.dialects.call_inputs import CallInput, iter_call_inputs
from acreplay.model.body_templates import WHOLE_BODY, BodyTemplate
from acreplay.model.telemetry import Attributes, LogRecord, Span, to_json
from acreplay.model.turns import Agent, ModelCall, ToolCall, Turn, get_span_id_prefix

ORPHAN_SCOPE = "acreplay.orphan"
"""The scope of an orphan turn. Evaluators select a parser by scope, and have none for this one."""

_MAX_STATUS_MESSAGE_LENGTH = 500
_SPAN_TYPE_ATTRIBUTES = ("gen_ai.operation.name", "openinference.span.kind")
_SECONDARY_RANGE_START = 0x800000
_EPOCH = datetime(1970, 1, 1)


class TraceBuilder(ABC):
    """Builds the trace of one turn. In `spans`, a parent always precedes its children.

    A span ID ends with the span's index, and stored scores and export state refer to it. So that
    no index changes between releases, a span that the first release did not emit takes its index
    from a secondary range, and the index of a span that is no longer emitted stays reserved.
    A tool call with a recorded span ID uses that, and its index stays reserved too.
    """

    scope: str
    spans_per_model_call: ClassVar[int] = 1
    default_layout: ClassVar[str] = "unified"

    def __init__(self, turn: Turn, is_split: bool, offset_ns: int) -> None:
        self.turn = turn
        self.is_split = is_split
        self.offset_ns = offset_ns
        self.spans: list[Span] = []
        self.records: list[LogRecord] = []
        self._trace_id = turn.trace_id
        self._id_prefix = get_span_id_prefix(turn.id)
        self._span_index = 0
        self._secondary_span_index: int | None = _SECONDARY_RANGE_START
        """The last index of the secondary range, or None while `_span_index` is in that range."""
        if turn.is_orphan:
            # Some readers ignore the scope, and take any I/O record with a prompt for a turn.
            self.scope, self.is_split = ORPHAN_SCOPE, False
        self._common_attributes = drop_none_values({
            "session.id": turn.session_id,
            "user.id": turn.user_id,
            "gen_ai.agent.version": turn.agent_version,
        })  # fmt: skip
        self._record_attributes = {"event.name": self.scope, "session.id": turn.session_id}

    @abstractmethod
    def add_invocation(self, agent: Agent, parent_id: str | None) -> Span:
        """Add the span of `agent` itself."""

    @abstractmethod
    def add_model_call(self, call: ModelCall, call_input: CallInput, parent_id: str) -> str:
        """Add the spans of `call`, and return the parent span ID for its tool calls."""

    @abstractmethod
    def add_tool_call(self, tool: ToolCall, parent_id: str) -> Span: ...

    def add_agent(self, agent: Agent, parent_id: str | None) -> None:
        """Add the spans of `agent` and of its model calls, tool calls and subagents."""
        agent_span_id = self.add_invocation(agent, parent_id).span_id
        self._span_index += agent.inherited_call_count * self.spans_per_model_call
        for call, call_input in iter_call_inputs(agent):
            if call.compaction and agent is not self.turn:
                with self._use_secondary_range():
                    self.add_model_call(call, call_input, agent_span_id)
                continue
            tool_parent_id = self.add_model_call(call, call_input, agent_span_id)
            for tool in call.tool_calls:
                if tool.is_answer:
                    self._span_index += 1
                    continue
                span = self.add_tool_call(tool, tool_parent_id)
                if tool.subagents or tool.name == "Workflow":
                    self._add_tool_subagents(tool, span.span_id)
        if agent.subagents:
            self._add_secondary_agents(agent.subagents, agent_span_id)

    def _add_tool_subagents(self, tool: ToolCall, parent_id: str) -> None:
        if tool.name == "Workflow":  # A launched workflow had one agent span of its own.
            self._span_index += tool.outcome == "succeeded"
            self._add_secondary_agents(tool.subagents, parent_id)
        else:
            self.add_agent(tool.subagents[0], parent_id)
            self._add_secondary_agents(tool.subagents[1:], parent_id)

    def _add_secondary_agents(self, agents: list[Agent], parent_id: str) -> None:
        for agent in agents:
            with self._use_secondary_range():
                self.add_agent(agent, parent_id)

    @contextmanager
    def _use_secondary_range(self) -> Iterator[None]:
        if (secondary_index := self._secondary_span_index) is None:
            yield
            return
        primary_index = self._span_index
        self._span_index, self._secondary_span_index = secondary_index, None
        yield
        self._span_index, self._secondary_span_index = primary_index, self._span_index

    def add_span(
        self,
        name: str,
        parent_id: str | None,
        start: int,
        end: int,
        attributes: Attributes,
        kind: Literal["INTERNAL", "CLIENT"] = "INTERNAL",
    ) -> Span:
        """Add a span. Its ID combines the turn's hash and the span's index, so it is unique."""
        attributes |= self._common_attributes
        self._span_index += 1
        span_id = f"{self._id_prefix}{self._span_index:06x}"
        start, end = start + self.offset_ns, end + self.offset_ns
        span = Span(
            self.scope, self._trace_id, span_id, parent_id, name, kind, start, end, attributes
        )
        self.spans.append(span)
        return span

    def add_agent_span(
        self, name: str, agent: Agent, parent_id: str | None, attributes: Attributes
    ) -> Span:
        if self.turn.is_orphan:
            name = f"orphan {agent.name}"
            attributes = {k: v for k, v in attributes.items() if k not in _SPAN_TYPE_ATTRIBUTES}
        span = self.add_span(name, parent_id, agent.start, agent.end, attributes)
        if agent.outcome != "completed":
            set_span_error(span, agent.outcome, agent.answer)
        if agent is self.turn:
            self._set_turn_attributes(span)
        return span

    def add_model_call_span(
        self,
        name: str,
        call: ModelCall,
        parent_id: str,
        attributes: Attributes,
        kind: Literal["INTERNAL", "CLIENT"] = "INTERNAL",
    ) -> Span:
        span = self.add_span(name, parent_id, call.start, call.end, attributes, kind)
        if call.aborted:
            set_span_error(span, "interrupted", "The reply was interrupted.")
        if call.compaction:
            attributes["acreplay.compaction"] = True
        if call.superseded:
            attributes["acreplay.superseded"] = True
        if call.cost_usd is not None:
            attributes["acreplay.call_cost_usd"] = call.cost_usd
        return span

    def add_tool_call_span(
        self, name: str, tool: ToolCall, parent_id: str, attributes: Attributes
    ) -> Span:
        span = self.add_span(name, parent_id, tool.start, tool.end, attributes)
        span.span_id = tool.span_id or span.span_id
        if tool.outcome != "succeeded":
            set_span_error(span, tool.outcome, tool.output)
        if tool.approval_wait is not None:
            attributes["acreplay.approval_wait_ms"] = tool.approval_wait // 1_000_000
        if tool.requested_input is not None:
            attributes["acreplay.input_rewritten"] = True
        if tool.skill_name:
            attributes["acreplay.skill_name"] = tool.skill_name
        return span

    def add_io_record(
        self, span: Span, arguments: Sequence[Any], template: BodyTemplate = WHOLE_BODY
    ) -> None:
        """Add the log record that stores the content of `span` in the split layout."""
        attributes = self._record_attributes
        self.records.append(
            LogRecord(
                self.scope, span.trace_id, span.span_id, span.end, attributes, arguments, template
            )
        )

    def _set_turn_attributes(self, span: Span) -> None:
        turn = self.turn
        span.attributes |= drop_none_values({
            "acreplay.cli_session_id": turn.cli_session_id,
            "acreplay.cost_usd": turn.cost_usd,
            "acreplay.cost_is_estimate": turn.cost_is_estimate or None,
            "acreplay.unattributed_usage": (
                to_json(turn.unattributed_usage) if turn.unattributed_usage else None
            ),
            "acreplay.orphan": turn.is_orphan or None,
            "acreplay.origin": turn.origin,
            "acreplay.answered_with": turn.answered_with,
            "acreplay.api_error_status": turn.error_status,
            "acreplay.api_retries": turn.retries or None,
            "acreplay.rate_limited": turn.rate_limited or None,
            "acreplay.missing_events": turn.missing_events or None,
            "acreplay.original_start_time": format_iso_time(turn.start) if self.offset_ns else None,
        })  # fmt: skip
        for key, value in turn.tags.items():
            span.attributes[f"acreplay.tag.{key}"] = value
        if turn.parent and not turn.parent.joined:
            span.link = turn.parent.trace_id, turn.parent.span_id


class FlatTraceBuilder(TraceBuilder):
    """A dialect in which calls are direct children of the agent span and content is attributes."""

    def add_content(
        self,
        span: Span,
        attributes: Attributes,
        inputs: list[tuple[str, str]],
        outputs: list[tuple[str, str]],
    ) -> None:
        """Set `attributes` on `span`, or in the split layout add ADOT's equivalent log record."""
        if not self.is_split:
            span.attributes |= attributes
            return
        body = {
            key: {"messages": [{"role": role, "content": text} for role, text in messages]}
            for key, messages in (("input", inputs), ("output", outputs))
        }
        if not outputs:
            del body["output"]
        self.add_io_record(span, [body])


def set_span_error(span: Span, outcome: str, message: str) -> None:
    span.attributes["error.type"] = outcome
    span.error = message[:_MAX_STATUS_MESSAGE_LENGTH]


def drop_none_values(attributes: Attributes) -> Attributes:
    """Return `attributes` without None values: an unknown value is omitted from telemetry."""
    return {name: value for name, value in attributes.items() if value is not None}


@lru_cache(maxsize=64)
def format_iso_time(time_ns: int) -> str:
    """Format `time_ns` as ISO 8601. Cached, since adjacent spans often share a timestamp."""
    second, fraction_ns = divmod(time_ns, 1_000_000_000)
    return f"{_format_iso_second(second)}{str(1_000_000_000 + fraction_ns)[1:7]}+00:00"


@lru_cache(maxsize=256)
def _format_iso_second(second: int) -> str:
    return (_EPOCH + timedelta(0, second)).isoformat() + "."


def get_finish_reason(call: ModelCall) -> str | None:
    """Return the finish reason of `call`.

    It is recorded only with the transcript mirror. Without it, a client-side tool call implies
    `tool_use`.
    """
    if call.finish_reason is None and any(not tool.on_server for tool in call.tool_calls):
        return "tool_use"
    return "interrupted" if call.aborted else call.finish_reason


def get_request_model(agent: Agent) -> str | None:
    """Return the model ID in the requests of `agent`, such as a Bedrock inference profile."""
    for call in agent.model_calls:
        if call.model == agent.model:
            return call.request_model or agent.model
    return agent.model


def get_span_output(tool: ToolCall) -> str:
    """Return the output for the span of `tool`, in which skill evaluators expect a skill's body.

    The body of a forked skill reaches only its subagent, so it is not in `tool.output`.
    """
    if tool.skill_name and tool.subagents:
        return f"{tool.subagents[0].prompt}\n\n{tool.output}"
    return tool.output


def get_requested_input(tool: ToolCall) -> Any:
    """Return the arguments that the model requested, before any hook rewrote them."""
    return tool.input if tool.requested_input is None else tool.requested_input
