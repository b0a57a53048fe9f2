"""Assigns context messages to the model call that first received them.

An input belongs to the next reply of its agent. Frames and transcript rows are each in order, but
rows arrive later than frames, so the two streams are tracked separately.
"""

from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from acreplay.emitter.fold.call_tracker import SYNTHETIC_MODEL
from acreplay.emitter.fold.content import get_prompt_text
from acreplay.model import frames
from acreplay.model.turns import ContextMessage, ModelCall, ToolCall, Turn

_MESSAGE_KIND = "message"
_QUEUED_PROMPT_KIND = "queued_command"
_SKILL_BODY_PREFIX = "Base directory for this skill:"
_KINDS_BY_ATTACHMENT_TYPE = {"nested_memory": "instructions"}
_MAX_TRACKED_ENTRIES = 10_000


class _Input(Struct, eq=False):
    message: ContextMessage
    uuid: str | None = None
    """Set for a user message, which can arrive both as a frame and as a row."""
    tool_use_id: str | None = None
    is_prompt: bool = False
    """True for a forked skill's body, if its row arrived before the frame that identifies it."""


class _Stream(Struct):
    pending_inputs: list[_Input] = []
    last_message_id: str | None = None
    awaits_prompt: bool = False


class ContextTracker:
    def __init__(self) -> None:
        self.is_imported = False
        """An import has one ordered stream for the main agent: its rows precede its frames."""
        self._main_frames, self._main_rows = _Stream(), _Stream()
        self._subagent_streams: dict[str, _Stream] = {}
        self._inputs_by_message_id: dict[str, list[_Input]] = {}
        self._inputs_by_uuid: dict[str, _Input] = {}

    def add_assistant_frame(self, frame: frames.MessageFrame) -> None:
        self._add_reply(self._get_frame_stream(frame), frame.message)

    def add_user_frame(self, frame: frames.MessageFrame) -> None:
        if frame.is_synthetic:
            self._add_message(self._get_frame_stream(frame), frame.uuid, frame.message)
        elif frame.parent_tool_use_id and (item := self._inputs_by_uuid.get(frame.uuid or "")):
            item.is_prompt = item.message.kind == _MESSAGE_KIND

    def add_mirror_frame(self, frame: frames.MirrorFrame) -> None:
        if frame.agent_id is not None:
            stream = self._get_subagent_stream(f"rows/{frame.agent_id}")
        else:
            stream = self._main_frames if self.is_imported else self._main_rows
        for row in frame.entries:
            if attachment := row.attachment:
                if attachment.context_texts or attachment.prompt is not None:
                    stream.pending_inputs += _convert_attachment(attachment)
            elif row.type == "assistant" and row.message:
                self._add_reply(stream, row.message)
            elif stream.awaits_prompt and row.message:
                # An import has all rows. The first is the prompt, even if it is a skill's body.
                stream.awaits_prompt = False
            elif row.is_meta or row.is_compact_summary:
                self._add_message_row(stream, row)

    def discard_pending_inputs(self) -> None:
        """Discard the main agent's undelivered inputs, when its conversation is cleared."""
        self._main_frames.pending_inputs.clear()
        self._main_rows.pending_inputs.clear()

    def assign_inputs(self, turn: Turn) -> Turn:
        """Add the inputs that the model calls of `turn` received to those calls, and return it."""
        for agent in turn.agents() if self._inputs_by_message_id else ():
            for index, call in enumerate(agent.model_calls):
                if inputs := self._inputs_by_message_id.pop(call.id or "", None):
                    self._assign_to_call(inputs, call, agent.model_calls, index)
        return turn

    def _assign_to_call(
        self, inputs: list[_Input], call: ModelCall, calls: list[ModelCall], index: int
    ) -> None:
        # As in the request, user messages follow attachments.
        inputs.sort(key=lambda item: item.uuid is not None)
        previous_calls = (calls[earlier] for earlier in range(index - 1, -1, -1))
        if previous_call := next((c for c in previous_calls if not c.compaction), None):
            _link_skill_bodies(previous_call.tool_calls, inputs)
        call.context = []
        for item in inputs:
            self._inputs_by_uuid.pop(item.uuid or "", None)
            if item.is_prompt:
                continue
            message = item.message
            if message.kind != _QUEUED_PROMPT_KIND or message.text not in "\n".join(call.prompts):
                call.context.append(message)

    def _get_frame_stream(self, frame: frames.MessageFrame) -> _Stream:
        if frame.parent_tool_use_id is None:
            return self._main_frames
        return self._get_subagent_stream(f"frames/{frame.agent_id or frame.parent_tool_use_id}")

    def _get_subagent_stream(self, key: str) -> _Stream:
        if (stream := self._subagent_streams.get(key)) is None:
            stream = self._subagent_streams[key] = _Stream(awaits_prompt=self.is_imported)
            _evict_oldest_entry(self._subagent_streams)
        return stream

    def _add_reply(self, stream: _Stream, body: frames.MessageBody) -> None:
        # Tools start between the blocks of one reply, and their context is for the next reply.
        if body.id is None or body.id == stream.last_message_id or body.model == SYNTHETIC_MODEL:
            return
        stream.last_message_id, stream.awaits_prompt = body.id, False
        if stream.pending_inputs:
            self._inputs_by_message_id.setdefault(body.id, []).extend(stream.pending_inputs)
            stream.pending_inputs = []
            _evict_oldest_entry(self._inputs_by_message_id)

    def _add_message(
        self, stream: _Stream, uuid: str | None, body: frames.MessageBody | None
    ) -> _Input | None:
        if item := self._inputs_by_uuid.get(uuid or ""):
            return item
        if body is None or body.has_tool_results() or not (text := get_prompt_text(body.content)):
            return None
        item = _Input(ContextMessage(_MESSAGE_KIND, None, text), uuid or "")
        stream.pending_inputs.append(item)
        if uuid:
            self._inputs_by_uuid[uuid] = item
            _evict_oldest_entry(self._inputs_by_uuid)
        return item

    def _add_message_row(self, stream: _Stream, row: frames.TranscriptRow) -> None:
        """Add a CLI-generated `row`. If its frame was recorded, the row has only metadata."""
        if item := self._add_message(stream, row.uuid, row.message):
            item.tool_use_id = row.source_tool_use_id
            if row.is_compact_summary:
                item.message.kind = "summary"


def _convert_attachment(attachment: frames.Attachment) -> Iterable[_Input]:
    if attachment.prompt is not None:
        text = get_prompt_text(attachment.prompt)
        return [_Input(ContextMessage(_QUEUED_PROMPT_KIND, None, text))]
    kind = _KINDS_BY_ATTACHMENT_TYPE.get(attachment.type, attachment.type)
    kind = "hook" if "hook_" in kind else kind
    return [
        _Input(ContextMessage(kind, attachment.context_source, text))
        for text in attachment.context_texts
    ]


def _link_skill_bodies(tools: list[ToolCall], inputs: list[_Input]) -> None:
    """Append each skill body to its tool call's output, where skill evaluators read it.

    Only a transcript row names the tool call. Other messages are matched in order of completion.
    """
    skill_calls = [
        tool
        for tool in tools
        if tool.name == "Skill" and tool.outcome == "succeeded" and not tool.subagents
    ]
    for tool in sorted(skill_calls, key=attrgetter("end")):
        messages = [item.message for item in inputs if item.tool_use_id == tool.id]
        if not messages:
            candidates = [
                item.message
                for item in inputs
                if item.message.kind == _MESSAGE_KIND and item.tool_use_id is None
            ]
            candidates.sort(key=lambda message: not message.text.startswith(_SKILL_BODY_PREFIX))
            messages = candidates[:1]
        for message in messages:
            message.kind, message.source = "skill", tool.skill_name
            tool.output = f"{tool.output}\n\n{message.text}"


def _evict_oldest_entry[Value](entries: dict[str, Value]) -> None:
    """Bound `entries`, which retains the inputs of replies that no turn contains."""
    if len(entries) > _MAX_TRACKED_ENTRIES:
        del entries[next(iter(entries))]
