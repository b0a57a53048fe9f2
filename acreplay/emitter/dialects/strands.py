"""The Strands Agents dialect, as ADOT exports it for an agent that uses Bedrock."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from acreplay.emitter.dialects import strands_bodies as bodies
from acreplay.emitter.dialects.builder import (
    TraceBuilder,
    drop_none_values,
    format_iso_time,
    get_finish_reason,
    get_request_model,
    get_requested_input,
    get_span_output,
)
from acreplay.emitter.dialects.call_inputs import CallInput
from acreplay.model.body_templates import BodyTemplate
from acreplay.model.telemetry import Attributes, LogRecord, Span, SpanEvent, to_json
from acreplay.model.turns import Agent, ModelCall, ToolCall, Turn, Usage

BOTOCORE_SCOPE = "opentelemetry.instrumentation.botocore.bedrock-runtime"
GEN_AI_SYSTEM = "aws.bedrock"

type ContentBlock = dict[str, Any]


class StrandsBuilder(TraceBuilder):
    scope = "strands.telemetry.tracer"
    default_layout = "split"
    spans_per_model_call = 3

    def __init__(self, turn: Turn, is_split: bool, offset_ns: int) -> None:
        super().__init__(turn, is_split, offset_ns)
        self._last_cycle_ids: dict[str, str] = {}
        """By the span ID of the agent."""
        trace_id = turn.trace_id
        self._cycle_id_prefix = f"{trace_id[:8]}-{trace_id[8:12]}-{trace_id[12:16]}"
        # On a Strands span, `gen_ai.provider.name` makes Strands' parser expect a different
        # message format, so the provider is set only on the client span.
        self._client_attributes = drop_none_values({
            "gen_ai.provider.name": turn.provider,
            "server.address": turn.server_address,
            "server.port": turn.server_port,
        })  # fmt: skip

    def add_invocation(self, agent: Agent, parent_id: str | None) -> Span:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.system": GEN_AI_SYSTEM,
            "gen_ai.agent.name": agent.name,
            "gen_ai.request.model": get_request_model(agent),
            "gen_ai.agent.tools": None if agent.tools is None else _encode_tool_names(agent.tools),
        }
        attributes = drop_none_values(attributes)
        _set_usage_attributes(attributes, agent.usage)
        self._set_time_attributes(attributes, agent.start, agent.end)
        span = self.add_agent_span(f"invoke_agent {agent.name}", agent, parent_id, attributes)
        self._add_agent_content(span, agent)
        return span

    def add_model_call(self, call: ModelCall, call_input: CallInput, parent_id: str) -> str:
        cycle_span = self._add_cycle(call, parent_id, self._last_cycle_ids.get(parent_id))
        self._last_cycle_ids[parent_id] = cycle_span.attributes["event_loop.cycle_id"]
        self._add_chat(call, call_input, cycle_span.span_id)
        return cycle_span.span_id

    def _set_time_attributes(self, attributes: Attributes, start: int, end: int) -> None:
        attributes["gen_ai.event.start_time"] = format_iso_time(start + self.offset_ns)
        attributes["gen_ai.event.end_time"] = format_iso_time(end + self.offset_ns)

    def _add_agent_content(self, span: Span, agent: Agent) -> None:
        """Add the prompt and the answer.

        Parsers use the first text of the output as the answer, so the output has no other text.
        """
        prompt = _encode_text_block(agent.prompt)
        reason = "end_turn" if agent.outcome == "completed" else agent.outcome
        if not self.is_split:
            message_types = bodies.USER_MESSAGE, bodies.REPLY_MESSAGE
            self._add_content(span, message_types, [prompt, agent.answer, reason])
            return
        arguments: list[Any] = [prompt]
        for tool in (tools := agent.tool_calls):
            arguments += (
                to_json([_build_tool_use_block(tool)]),
                to_json([_build_tool_result_block(tool, get_span_output(tool))]),
            )
        arguments += _encode_text_block(agent.answer), reason
        token_counts = _get_token_counts(agent.usage) if agent.usage else {}
        arguments += token_counts.values()
        self.add_io_record(span, arguments, bodies.get_agent_template(len(tools), *token_counts))

    def _add_cycle(self, call: ModelCall, parent_id: str, previous_cycle_id: str | None) -> Span:
        attributes: Attributes = {}
        end = call.cycle_end
        self._set_time_attributes(attributes, call.start, end)
        span = self.add_span("execute_event_loop_cycle", parent_id, call.start, end, attributes)
        span_id = span.span_id
        attributes["event_loop.cycle_id"] = f"{self._cycle_id_prefix}-{span_id[:4]}-{span_id[4:]}"
        if previous_cycle_id:
            attributes["event_loop.parent_cycle_id"] = previous_cycle_id
        return span

    def _add_chat(self, call: ModelCall, call_input: CallInput, parent_id: str) -> None:
        reason = get_finish_reason(call)
        request_model = call.request_model or call.model
        attributes: Attributes = {"gen_ai.operation.name": "chat", "gen_ai.system": GEN_AI_SYSTEM}
        if request_model is not None:
            attributes["gen_ai.request.model"] = request_model
        if call.id is not None:
            attributes["gen_ai.response.id"] = call.id
        if reason is not None:
            attributes["gen_ai.response.finish_reasons"] = reason and (reason,)
        if call.time_to_first_token is not None:
            attributes["gen_ai.server.time_to_first_token"] = call.time_to_first_token
        _set_usage_attributes(attributes, call.usage)
        self._set_time_attributes(attributes, call.start, call.end)
        chat_span = self.add_model_call_span("chat", call, parent_id, attributes)
        self._add_chat_content(chat_span, call, call_input, reason)
        name = f"chat {request_model}" if request_model else "chat"
        client_span = self.add_model_call_span(
            name, call, parent_id, attributes | self._client_attributes, "CLIENT"
        )
        client_span.scope = BOTOCORE_SCOPE
        self._add_input_records(client_span, call, call_input)
        self._add_reply_records(client_span, call, reason)

    def _add_chat_content(
        self, span: Span, call: ModelCall, call_input: CallInput, reason: str | None
    ) -> None:
        message_types, fields = [bodies.USER_MESSAGE], [_encode_repeated_text(call_input.prompt)]
        if call_input.system_prompt:
            message_types.insert(0, bodies.SYSTEM_MESSAGE)
            fields.insert(0, _encode_repeated_text(call_input.system_prompt))
        if tools := call_input.tool_results:
            message_types.append(bodies.TOOL_RESULTS_MESSAGE)
            fields.append(to_json([_build_tool_result_block(tool, tool.output) for tool in tools]))
        if call_input.context_texts:
            message_types.append(bodies.USER_MESSAGE)
            fields.append(to_json([{"text": text} for text in call_input.context_texts]))
        reply_blocks: list[ContentBlock] = [{"text": text} for text in call.text]
        reply_blocks += [_build_tool_use_block(tool) for tool in call.tool_calls]
        fields.append(to_json(reply_blocks))
        if reason is None:
            message_types.append(bodies.UNFINISHED_REPLY_MESSAGE)
        else:
            message_types.append(bodies.REPLY_MESSAGE)
            fields.append(reason)
        self._add_content(span, message_types, fields)

    def _add_input_records(self, span: Span, call: ModelCall, call_input: CallInput) -> None:
        """Add a log record for each input message that is new in `call`."""
        tool_results, texts = call_input.tool_results, call_input.context_texts
        for prompt in call.prompts:
            template = bodies.get_user_message_template(0, 1)
            self._add_message_record(span, "gen_ai.user.message", span.start, [prompt], template)
        result_arguments: list[str] = []
        for tool in tool_results:
            result_arguments += tool.id, _get_tool_status(tool), tool.output
            arguments, template = [tool.output, tool.id], bodies.TOOL_MESSAGE_TEMPLATE
            self._add_message_record(span, "gen_ai.tool.message", span.start, arguments, template)
        if arguments := result_arguments + texts:
            template = bodies.get_user_message_template(len(tool_results), len(texts))
            self._add_message_record(span, "gen_ai.user.message", span.start, arguments, template)

    def _add_reply_records(self, span: Span, call: ModelCall, reason: str | None) -> None:
        tool_arguments: list[Any] = []
        for tool in call.tool_calls:
            tool_arguments += tool.id, tool.short_name, get_requested_input(tool)
        text_count, tool_count = len(call.text), len(call.tool_calls)
        arguments = call.text + tool_arguments
        template = bodies.get_choice_template(text_count, tool_count, reason)
        self._add_message_record(span, "gen_ai.choice", span.end, arguments, template)
        if tool_count:
            template = bodies.get_assistant_message_template(text_count, tool_count)
            self._add_message_record(
                span, "gen_ai.assistant.message", span.end, arguments + tool_arguments, template
            )

    def _add_message_record(
        self, span: Span, event_name: str, time: int, arguments: list[Any], template: BodyTemplate
    ) -> None:
        attributes = _get_message_attributes(event_name, self.turn.session_id)
        self.records.append(
            LogRecord(
                BOTOCORE_SCOPE, span.trace_id, span.span_id, time, attributes, arguments, template
            )
        )

    def add_tool_call(self, tool: ToolCall, parent_id: str) -> Span:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.system": GEN_AI_SYSTEM,
            "gen_ai.tool.name": tool.short_name,
            "gen_ai.tool.call.id": tool.id,
            "gen_ai.tool.status": _get_tool_status(tool),
        }
        if tool.description is not None:
            attributes["gen_ai.tool.description"] = tool.description
        if tool.schema is not None:
            attributes["gen_ai.tool.json_schema"] = tool.schema
        self._set_time_attributes(attributes, tool.start, tool.end)
        span = self.add_tool_call_span(f"tool.{tool.short_name}", tool, parent_id, attributes)
        output = _encode_text_block(get_span_output(tool))
        fields = [to_json(tool.input), "tool", tool.id, output, tool.id]
        self._add_content(span, bodies.TOOL_CALL_MESSAGES, fields)
        return span

    def _add_content(
        self, span: Span, message_types: Sequence[bodies.MessageType], fields: list[str]
    ) -> None:
        """Add the input messages and the one output message, whose `fields` are concatenated."""
        if self.is_split:
            self.add_io_record(span, fields, bodies.get_io_template(*message_types))
            return
        remaining_fields = iter(fields)
        span.events = tuple([
            SpanEvent(
                f"gen_ai.{message_type.role}.message",
                span.start,
                dict(zip(message_type.fields, remaining_fields, strict=False)),
            )
            for message_type in message_types
        ])  # fmt: skip
        span.events[-1].name, span.events[-1].time = "gen_ai.choice", span.end


@lru_cache(maxsize=64)
def _get_message_attributes(event_name: str, session_id: str) -> Attributes:
    return {"event.name": event_name, "gen_ai.system": GEN_AI_SYSTEM, "session.id": session_id}


def _set_usage_attributes(attributes: Attributes, usage: Usage | None) -> None:
    if usage is None:
        return
    attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
    attributes["gen_ai.usage.prompt_tokens"] = usage.input_tokens
    attributes["gen_ai.usage.cache_read_input_tokens"] = usage.cache_read_tokens
    attributes["gen_ai.usage.cache_write_input_tokens"] = usage.cache_write_tokens
    if usage.output_tokens is not None:
        attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
        attributes["gen_ai.usage.completion_tokens"] = usage.output_tokens
        attributes["gen_ai.usage.total_tokens"] = usage.input_tokens + usage.output_tokens


def _get_token_counts(usage: Usage) -> Attributes:
    return drop_none_values({
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "totalTokens": usage.total_tokens,
        "cacheReadInputTokens": usage.cache_read_tokens,
        "cacheWriteInputTokens": usage.cache_write_tokens,
    })  # fmt: skip


def _encode_text_block(text: str) -> str:
    return to_json([{"text": text}])


_encode_repeated_text = lru_cache(maxsize=16)(_encode_text_block)
_encode_tool_names = lru_cache(maxsize=16)(to_json)


def _get_tool_status(tool: ToolCall) -> str:
    return "success" if tool.outcome == "succeeded" else "error"


def _build_tool_use_block(tool: ToolCall) -> ContentBlock:
    return {
        "toolUse": {
            "toolUseId": tool.id,
            "name": tool.short_name,
            "input": get_requested_input(tool),
        }
    }


def _build_tool_result_block(tool: ToolCall, output: str) -> ContentBlock:
    result = {
        "toolUseId": tool.id,
        "status": _get_tool_status(tool),
        "content": [{"text": output}],
    }
    return {"toolResult": result}
