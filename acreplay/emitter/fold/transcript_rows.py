"""Extracts final usage, system prompts, tools and subagent messages from transcript rows."""

from collections.abc import Callable
from datetime import datetime

from acreplay.emitter.fold.call_tracker import (
    CallTracker,
    add_compaction_call,
    mark_superseded_calls,
    mark_truncated_call,
)
from acreplay.emitter.fold.content import get_prompt_text
from acreplay.emitter.fold.run_tracker import RunTracker
from acreplay.emitter.fold.state import AgentProfile, AgentState
from acreplay.emitter.fold.subagent_tracker import SubagentTracker
from acreplay.emitter.fold.tool_registry import ToolRegistry
from acreplay.model import frames
from acreplay.model.events import Event

_PROMPT_BOUNDARY = "__SYSTEM_PROMPT_DYNAMIC_BOUNDARY__"


class TranscriptRowHandler:
    def __init__(
        self,
        call_tracker: CallTracker,
        run_tracker: RunTracker,
        subagent_tracker: SubagentTracker,
        tool_registry: ToolRegistry,
        resolve_timestamp: Callable[[datetime | None], int],
    ) -> None:
        self._call_tracker = call_tracker
        self._run_tracker = run_tracker
        self._subagent_tracker = subagent_tracker
        self._tool_registry = tool_registry
        self._resolve_timestamp = resolve_timestamp
        self._last_reply_id: str | None = None

    def handle_mirror_frame(self, frame: frames.MirrorFrame, event: Event) -> None:
        for row in frame.entries:
            if row.type == "call-started":
                if tool := self._call_tracker.tools.get(row.tool_use_id or ""):
                    tool.start = max(tool.start, self._resolve_timestamp(row.timestamp))
            elif frame.agent_id is None:
                self._handle_main_row(row)
            elif agent := self._subagent_tracker.resolve_row_agent(frame.agent_id, row, event):
                self._handle_subagent_row(agent, row)

    def _handle_main_row(self, row: frames.TranscriptRow) -> None:
        if row.attachment:
            self._apply_attachment(self._run_tracker.profile, row.attachment)
            if row.attachment.prompt is not None:
                self._add_queued_prompt(get_prompt_text(row.attachment.prompt))
        elif row.message and row.type == "assistant":
            self._call_tracker.finish_call(row.message)
            self._last_reply_id = row.message.id
        elif row.message and is_prompt_row(row):
            self._run_tracker.add_transcript_prompt(get_prompt_text(row.message.content))
        elif row.message and row.is_meta and (run := self._run_tracker.current_run):
            _apply_cli_message(run, row, row.message, self._resolve_timestamp(row.timestamp))

    def _add_queued_prompt(self, text: str) -> None:
        """Add a prompt that the CLI delivered to a run in progress, after the run's latest reply.

        Frames can be ahead of rows. Only an import has no reply rows, and its frames are in order.
        """
        if (run := self._run_tracker.add_transcript_prompt(text)) is None:
            return
        finished_calls = (call for call in reversed(run.calls.values()) if call.finish_reason)
        if call := run.calls.get(self._last_reply_id or "") or next(finished_calls, None):
            run.mid_run_prompts.append((text, call))

    def _handle_subagent_row(self, agent: AgentState, row: frames.TranscriptRow) -> None:
        agent.name = agent.name or row.agent_type
        if row.attachment:
            self._apply_attachment(agent.profile, row.attachment)
        elif row.message:
            self._handle_subagent_message(agent, row, row.message)

    def _handle_subagent_message(
        self, agent: AgentState, row: frames.TranscriptRow, body: frames.MessageBody
    ) -> None:
        time = self._resolve_timestamp(row.timestamp)
        if not agent.has_task_frames:
            agent.start = min(agent.start, time)
        if row.type == "assistant" and body.model is None:
            self._call_tracker.finish_call(body)
        elif row.type == "assistant":
            self._call_tracker.add_reply(agent, body, row.uuid, time, row.is_aborted_mid_stream)
        elif row.is_compact_summary:
            add_compaction_call(agent, row.uuid, get_prompt_text(body.content), time)
        elif is_prompt_row(row):
            agent.prompt = agent.prompt or get_prompt_text(body.content)
        elif row.is_meta and not body.has_tool_results():
            _apply_cli_message(agent, row, body, time)
        elif not isinstance(body.content, str):
            result_metadata = [
                frames.ToolResultMetadata(
                    tool_use_id, row.tool_denial_kind, None, row.tool_call_ended
                )
                for block in body.content
                if (tool_use_id := block.tool_use_id)
                and (row.tool_denial_kind or row.tool_call_ended)
            ]
            self._call_tracker.add_user_message(agent, body, time, result_metadata)

    def _apply_attachment(self, profile: AgentProfile, attachment: frames.Attachment) -> None:
        if attachment.system_prompt is not None:
            parts = [part for part in attachment.system_prompt if part != _PROMPT_BOUNDARY]
            profile.system_prompt = "\n\n".join(parts)
        if tools := bytes(attachment.tools):
            profile.tools = self._tool_registry.add_snapshot(tools)
        profile.deferred_tools |= dict.fromkeys(attachment.added_names)
        for name in attachment.removed_names:
            profile.deferred_tools.pop(name, None)


def is_prompt_row(row: frames.TranscriptRow) -> bool:
    """Return whether the `user` row is a prompt, not a tool result or CLI-generated message."""
    if row.message is None or row.is_meta or row.is_compact_summary:
        return False
    return not row.message.has_tool_results()


def _apply_cli_message(
    agent: AgentState, row: frames.TranscriptRow, body: frames.MessageBody, time: int
) -> None:
    """Apply a CLI-generated user message, which can retract a reply or ask for its remainder."""
    text = get_prompt_text(body.content)
    mark_superseded_calls(agent, row.retracted_message_uuids)
    mark_truncated_call(agent, text, time)
    if not (agent.has_task_frames or agent.prompt or agent.calls):
        agent.prompt = text  # A forked skill's body.
