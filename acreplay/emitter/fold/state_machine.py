"""The fold: converts the events of one recording to typed turns.

It is incremental: each turn is yielded when it ends, and its state is released. The output does not
depend on how the events are split into batches. An undecodable event is skipped with a
`ReplayWarning`.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from acreplay.emitter.fold.call_tracker import (
    SUMMARY_PREFIX,
    CallTracker,
    add_compaction_call,
    mark_superseded_calls,
    mark_truncated_call,
)
from acreplay.emitter.fold.clock import TimestampConverter
from acreplay.emitter.fold.content import get_prompt_text
from acreplay.emitter.fold.control_channel import ControlChannel
from acreplay.emitter.fold.cost_allocation import CostAllocator
from acreplay.emitter.fold.handler_registry import HANDLERS, register_handler
from acreplay.emitter.fold.model_context import ContextTracker
from acreplay.emitter.fold.run_tracker import RunTracker
from acreplay.emitter.fold.state import (
    AgentState,
    ModelCallState,
    QueuedPrompt,
    ToolCallState,
)
from acreplay.emitter.fold.subagent_tracker import SubagentTracker
from acreplay.emitter.fold.tool_registry import RegisteredTool, ToolRegistry
from acreplay.emitter.fold.transcript_rows import TranscriptRowHandler
from acreplay.emitter.fold.turn_builder import TurnBuilder
from acreplay.model import event_kinds, events, frames
from acreplay.model.event_kinds import is_ignored_kind
from acreplay.model.events import Event, decode_json
from acreplay.model.telemetry import normalize_resource_attributes
from acreplay.model.turns import ReplayWarning, Turn

_REPORT_DECODER = msgspec.json.Decoder(frames.SubagentReport)
_REQUEST_DECODER = msgspec.json.Decoder(frames.ControlRequest)
_RESPONSE_DECODER = msgspec.json.Decoder(frames.ControlResponse)
_TASK_DECODER = msgspec.json.Decoder(frames.TaskFrame)
_SPAN_ID_PATTERN = re.compile("[0-9a-f]{16}")
# A frame that matches its schema can still contain invalid values.
_MALFORMED_EVENT_ERRORS = (
    *events.DECODE_ERRORS,
    AttributeError,
    OverflowError,
    TypeError,
    ValueError,
)


class Fold:
    def __init__(self, recording_uid: str) -> None:
        self._cost_allocator = CostAllocator()
        self._tool_registry = ToolRegistry()
        self._call_tracker = CallTracker()
        self._run_tracker = RunTracker(self._call_tracker, self._cost_allocator)
        self._subagent_tracker = SubagentTracker(self._call_tracker, self._run_tracker)
        self._row_handler = TranscriptRowHandler(
            self._call_tracker,
            self._run_tracker,
            self._subagent_tracker,
            self._tool_registry,
            self._resolve_timestamp,
        )
        self._control_channel = ControlChannel(self._tool_registry, self._get_tool_call)
        self._turn_builder = TurnBuilder(recording_uid, self._tool_registry)
        self._context_tracker = ContextTracker()
        self._warnings: list[ReplayWarning] = []
        self._context: events.Context | None = None
        self._streaming_message: frames.MessageBody | None = None
        self.seq = -1
        """Sequence number of the last event processed."""
        self._time = 0
        self._timestamp_converter = TimestampConverter()
        self._removed_until = -1

    @property
    def is_between_turns(self) -> bool:
        return self._context is None and self._run_tracker.is_idle

    @property
    def last_answered_seq(self) -> int | None:
        """The sequence number of the prompt whose turn received the latest result."""
        return self._run_tracker.last_answered_seq

    @property
    def definitions(self) -> dict[str, RegisteredTool]:
        """All tool definitions received so far, by full tool name."""
        return self._tool_registry.definitions

    def feed_events(self, stream: Iterable[Event]) -> Iterator[Turn | ReplayWarning]:
        ended_turns, warnings = self._run_tracker.ended_turns, self._warnings
        for event in stream:
            if event.seq > self.seq + 1:
                self._handle_sequence_gap(event)
            self.seq, self._time = event.seq, event.time
            if registration := HANDLERS.get(event.kind):
                try:
                    decoder, handler = registration
                    handler(self, decoder and decode_json(decoder, event.body), event)
                except _MALFORMED_EVENT_ERRORS:
                    warnings.append(ReplayWarning("damaged", event.kind))
                    self._run_tracker.count_missing_events(1)
            elif not is_ignored_kind(event.kind):
                warnings.append(ReplayWarning("unknown", event.kind))
            if ended_turns or warnings:
                yield from self._drain_output()

    def finish_open_turns(self) -> Iterator[Turn | ReplayWarning]:
        """Yield the open turns as incomplete. Call this only after the last event."""
        reason = "The recording stops before the turn's end."
        self._run_tracker.abandon_runs(reason, self._time, is_final=True)
        return self._drain_output()

    def predict_prompt(self, tool_use_id: str, agent_id: str | None) -> QueuedPrompt | None:
        """Return the prompt of the turn with a running tool call of the subagent `agent_id`."""
        tool = self._call_tracker.tools.get(tool_use_id)
        agent = (tool and tool.owner) or self._call_tracker.subagents.get(agent_id or "")
        run = (agent.run if agent else None) or self._run_tracker.get_latest_run()
        return self._run_tracker.predict_prompt(run) if run else None

    def _drain_output(self) -> Iterator[Turn | ReplayWarning]:
        output: list[Turn | ReplayWarning] = [*self._warnings]
        self._warnings.clear()
        while self._call_tracker.unknown_block_counts:
            block_type, count = self._call_tracker.unknown_block_counts.popitem()
            output.append(ReplayWarning("unknown", f"{block_type} block", count))
        for turn_state in self._run_tracker.ended_turns:
            output += map(
                self._context_tracker.assign_inputs, self._turn_builder.build_turns(turn_state)
            )
        self._run_tracker.ended_turns.clear()
        return iter(output)

    def _resolve_timestamp(self, timestamp: datetime | None) -> int:
        """Return the CLI's `timestamp` if usable: application load can delay the event time."""
        if timestamp is None or not self._turn_builder.started.same_clock:
            return self._time
        wall_ns = frames.to_nanoseconds(timestamp)
        return self._timestamp_converter.convert_timestamp(wall_ns, self._time)

    def _get_tool_call(self, tool_use_id: str) -> ToolCallState | None:
        run = self._run_tracker.get_latest_run()
        return self._call_tracker.get_or_create_tool_call(tool_use_id, run) if run else None

    def _resolve_agent(self, frame: frames.MessageFrame, time: int) -> AgentState | None:
        if frame.parent_tool_use_id is None:
            return self._run_tracker.get_or_create_run(self.seq, self._time)
        return self._subagent_tracker.resolve_frame_agent(
            frame, frame.parent_tool_use_id, self.seq, time
        )

    def _handle_sequence_gap(self, event: Event) -> None:
        missing_count = event.seq - max(self.seq, self._removed_until) - 1
        if missing_count > 0 and event.kind != event_kinds.GAP:
            self._report_missing_events(missing_count, "Events are missing from the log.")

    def _report_missing_events(self, event_count: int, cause: str) -> None:
        self._warnings.append(ReplayWarning("gap", cause, event_count))
        self._run_tracker.count_missing_events(event_count)
        # Entire runs may be missing, so later events cannot be attributed to the active runs.
        if event_count > 1:
            self._run_tracker.abandon_runs(
                "The rest of the turn was not recorded.", None, is_final=False
            )

    @register_handler(events.Started, event_kinds.STARTED)
    def _handle_started(self, started: events.Started, event: Event) -> None:
        self._turn_builder.started = started
        self._turn_builder.resource = normalize_resource_attributes(started.resource)
        self._context_tracker.is_imported = bool(started.imported)
        self._cost_allocator.may_have_restored_totals = started.resumed
        self._run_tracker.profile.system_prompt = started.system_prompt

    @register_handler(events.Context, event_kinds.CONTEXT)
    def _handle_context(self, context: events.Context, event: Event) -> None:
        self._context = context

    @register_handler(events.ClockOffset, event_kinds.CLOCK_OFFSET)
    def _handle_clock_offset(self, offset: events.ClockOffset, event: Event) -> None:
        self._timestamp_converter.set_offset(offset, event.time)

    @register_handler(events.ToolSpan, event_kinds.TOOL_SPAN)
    def _handle_tool_span(self, span: events.ToolSpan, event: Event) -> None:
        if not _SPAN_ID_PATTERN.fullmatch(span.span_id):
            raise ValueError(f"Invalid span_id {span.span_id!r}: expected 16 hexadecimal digits.")
        if tool := self._get_tool_call(span.tool_use_id):
            tool.span_id = span.span_id

    @register_handler(events.Gap, event_kinds.GAP)
    def _handle_gap(self, gap: events.Gap, event: Event) -> None:
        self._report_missing_events(gap.events, gap.cause)

    @register_handler(events.Removed, event_kinds.REMOVED)
    def _handle_removed(self, removed: events.Removed, event: Event) -> None:
        self._removed_until, self._cost_allocator.may_have_restored_totals = removed.until, True

    @register_handler(events.Ended, event_kinds.ENDED)
    def _handle_ended(self, ended: events.Ended, event: Event) -> None:
        cause = f"The CLI stopped ({ended.error})" if ended.error else "The connection was closed"
        self._run_tracker.abandon_runs(f"{cause} before the turn's end.", event.time, is_final=True)

    @register_handler(frames.MessageFrame, event_kinds.APP_USER)
    def _handle_prompt(self, frame: frames.MessageFrame, event: Event) -> None:
        context, self._context = self._context, None
        self._turn_builder.last_context = context
        text = get_prompt_text(frame.message.content)
        self._run_tracker.prompts.add_prompt(
            QueuedPrompt(event.seq, event.time, text, frame.uuid, context)
        )

    @register_handler(frames.InitFrame, event_kinds.CLI_INIT)
    def _handle_init(self, init: frames.InitFrame, event: Event) -> None:
        run = self._run_tracker.begin_run(event.seq, self._resolve_timestamp(init.written_at))
        run.session_id, run.model, run.tools = init.session_id, init.model, init.tools
        self._turn_builder.cli_session_id = init.session_id

    @register_handler(frames.MessageFrame, event_kinds.CLI_ASSISTANT)
    def _handle_assistant_message(self, frame: frames.MessageFrame, event: Event) -> None:
        self._context_tracker.add_assistant_frame(frame)
        time = self._resolve_timestamp(frame.timestamp)
        if agent := self._resolve_agent(frame, time):
            self._call_tracker.add_reply(agent, frame.message, frame.uuid, time, frame.aborted)
            if frame.supersedes:
                mark_superseded_calls(agent, frame.supersedes)

    @register_handler(frames.MessageFrame, event_kinds.CLI_USER)
    def _handle_user_message(self, frame: frames.MessageFrame, event: Event) -> None:
        self._context_tracker.add_user_frame(frame)
        time = self._resolve_timestamp(frame.timestamp)
        if (agent := self._resolve_agent(frame, time)) is None:
            return
        ended_tools = self._call_tracker.add_user_message(
            agent, frame.message, time, frame.tool_result_meta
        )
        for tool in ended_tools:
            if tool.subagents or tool.name in ("Agent", "Task", "Skill"):
                report = bytes(frame.tool_use_result)
                if report.startswith(b"{"):
                    self._subagent_tracker.add_report(
                        tool, decode_json(_REPORT_DECODER, report), time
                    )
        if not ended_tools:
            text = get_prompt_text(frame.message.content)
            mark_superseded_calls(agent, frame.retracted_message_uuids)
            mark_truncated_call(agent, text, time)
            if frame.is_synthetic and frame.parent_tool_use_id and text.startswith(SUMMARY_PREFIX):
                add_compaction_call(agent, frame.uuid, text, time)  # A background subagent's.
            else:
                self._add_user_text(agent, text)

    def _add_user_text(self, agent: AgentState, text: str) -> None:
        last_call = next(reversed(agent.calls.values()), None)
        if last_call and last_call.compaction and not last_call.text:
            last_call.text.append(text)
        elif agent.prompt is None:
            agent.prompt = text

    @register_handler(frames.StreamEventFrame, event_kinds.CLI_STREAM_EVENT)
    def _handle_stream_event(self, frame: frames.StreamEventFrame, event: Event) -> None:
        """Read final usage from partial messages, for recordings without the mirror."""
        match frame.event:
            case {"type": "message_start", "message": dict(message)}:
                self._streaming_message = msgspec.convert(message, frames.MessageBody)
            case {"type": "message_delta", "usage": {"output_tokens": int(tokens)}, "delta": delta}:
                if (body := self._streaming_message) and body.usage:
                    body.usage.output_tokens, body.stop_reason = tokens, delta.get("stop_reason")
                    self._call_tracker.finish_call(body)

    @register_handler(frames.ResultFrame, event_kinds.CLI_RESULT)
    def _handle_result(self, result: frames.ResultFrame, event: Event) -> None:
        for denial in result.permission_denials:
            if tool := self._call_tracker.tools.get(denial.tool_use_id):
                tool.denied = True
        self._run_tracker.finish_run(result, event.seq, self._resolve_timestamp(result.written_at))
        if not self._call_tracker.tools:
            self._control_channel.response_handlers.clear()

    @register_handler(frames.MirrorFrame, event_kinds.CLI_TRANSCRIPT_MIRROR)
    def _handle_mirror(self, frame: frames.MirrorFrame, event: Event) -> None:
        self._context_tracker.add_mirror_frame(frame)
        self._row_handler.handle_mirror_frame(frame, event)

    @register_handler(frames.TaskFrame, event_kinds.CLI_TASK_STARTED)
    def _handle_task_started(self, task: frames.TaskFrame, event: Event) -> None:
        self._subagent_tracker.start_task(task, event.seq, self._resolve_timestamp(task.written_at))

    @register_handler(None, event_kinds.CLI_TASK_PROGRESS)
    def _handle_task_progress(self, _: None, event: Event) -> None:
        if b'"workflow_progress"' in event.body:
            task = decode_json(_TASK_DECODER, event.body)
            self._subagent_tracker.link_workflow_agents(task, event.time)

    @register_handler(
        frames.TaskFrame, event_kinds.CLI_TASK_UPDATED, event_kinds.CLI_TASK_NOTIFICATION
    )
    def _handle_task_update(self, task: frames.TaskFrame, event: Event) -> None:
        self._subagent_tracker.end_task(task, self._resolve_timestamp(task.written_at))

    @register_handler(frames.StatusFrame, event_kinds.CLI_SESSION_STATE_CHANGED)
    def _handle_session_state(self, frame: frames.StatusFrame, event: Event) -> None:
        if frame.state == "idle":
            self._run_tracker.handle_idle()

    @register_handler(frames.StatusFrame, event_kinds.CLI_STATUS)
    def _handle_status(self, frame: frames.StatusFrame, event: Event) -> None:
        if frame.status == "compacting" and (run := self._run_tracker.current_run):
            run.compaction_start = run.compaction_start or event.time

    @register_handler(frames.StatusFrame, event_kinds.CLI_COMPACT_BOUNDARY)
    def _handle_compact_boundary(self, frame: frames.StatusFrame, event: Event) -> None:
        if (run := self._run_tracker.current_run) and (start := run.compaction_start):
            call = ModelCallState(None, run.model, event.time, event.time, start, compaction=True)
            run.calls[f"compaction-{event.seq}"], run.compaction_start = call, None

    @register_handler(frames.StatusFrame, event_kinds.CLI_REFUSAL_FALLBACK)
    def _handle_refusal_fallback(self, frame: frames.StatusFrame, event: Event) -> None:
        if run := self._run_tracker.get_latest_run():
            for agent in (run, *run.subagents):
                mark_superseded_calls(agent, frame.retracted_message_uuids)

    @register_handler(frames.StatusFrame, event_kinds.CLI_API_RETRY)
    def _handle_api_retry(self, frame: frames.StatusFrame, event: Event) -> None:
        if run := self._run_tracker.get_latest_run():
            run.retries += 1
            run.rate_limited |= frame.error_status == 429
            run.earliest_start = event.time + int(frame.retry_delay_ms * 1e6)

    @register_handler(frames.StatusFrame, event_kinds.CLI_RATE_LIMIT_EVENT)
    def _handle_rate_limit(self, frame: frames.StatusFrame, event: Event) -> None:
        if frame.rate_limit_info.get("status") == "rejected" and (
            run := self._run_tracker.get_latest_run()
        ):
            run.rate_limited = True

    @register_handler(frames.StatusFrame, event_kinds.CLI_PERMISSION_DENIED)
    def _handle_permission_denied(self, frame: frames.StatusFrame, event: Event) -> None:
        if frame.tool_use_id and (tool := self._get_tool_call(frame.tool_use_id)):
            tool.denied = True

    @register_handler(frames.StatusFrame, event_kinds.CLI_CONVERSATION_RESET)
    def _handle_conversation_reset(self, frame: frames.StatusFrame, event: Event) -> None:
        self._context_tracker.discard_pending_inputs()
        self._cost_allocator.reset_totals()
        self._run_tracker.end_deferred_turns()

    @register_handler(frames.StatusFrame, event_kinds.APP_INTERRUPT)
    def _handle_interrupt(self, frame: frames.StatusFrame, event: Event) -> None:
        if run := self._run_tracker.current_run:
            run.interrupted = True

    @register_handler(frames.HookCallbackRequest, event_kinds.CLI_HOOK_CALLBACK)
    def _handle_hook_callback(self, frame: frames.HookCallbackRequest, event: Event) -> None:
        hook_input = frame.request.input
        if hook_input.hook_event_name != "UserPromptSubmit":
            self._control_channel.handle_hook_callback(frame, event.time)
        elif hook_input.prompt is not None:
            self._run_tracker.add_hook_prompt(hook_input.prompt, frame.request.callback_id)

    @register_handler(frames.ControlRequest, event_kinds.CLI_CAN_USE_TOOL)
    def _handle_permission_request(self, frame: frames.ControlRequest, event: Event) -> None:
        self._control_channel.handle_permission_request(frame, event.time)

    @register_handler(None, event_kinds.CLI_MCP_MESSAGE)
    def _handle_mcp_message(self, _: None, event: Event) -> None:
        if b'"tools/list"' in event.body:
            self._control_channel.handle_mcp_request(decode_json(_REQUEST_DECODER, event.body))

    @register_handler(None, event_kinds.APP_CONTROL_RESPONSE)
    def _handle_control_response(self, _: None, event: Event) -> None:
        if self._control_channel.response_handlers:
            self._control_channel.handle_response(
                decode_json(_RESPONSE_DECODER, event.body), event.time
            )
