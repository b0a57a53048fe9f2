"""Tracks the model calls and tool calls of open turns.

The call tree is built from messages. They arrive as frames, or as transcript rows where the CLI
sends no frame: for a foreground subagent's text, and for all messages of a nested subagent.
Messages are deduplicated by uuid, and each message id belongs to one agent.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence

from acreplay.emitter.fold.content import get_prompt_text, get_result_text
from acreplay.emitter.fold.state import (
    AgentState,
    ModelCallState,
    RunState,
    ToolCallState,
)
from acreplay.model.frames import (
    ContentBlock,
    MessageBody,
    ToolResultMetadata,
)
from acreplay.model.nesting import limit_value_depth
from acreplay.model.turns import ToolOutcome
from acreplay.model.usage_frames import merge_token_counts

SYNTHETIC_MODEL = "<synthetic>"
_IGNORED_BLOCK_TYPES = ("thinking", "redacted_thinking")
INTERRUPTION_PREFIX = "[Request interrupted by user"
_CANCELLATION_PREFIXES = ("The user doesn't want to", INTERRUPTION_PREFIX, "Interrupted by user")
SUMMARY_PREFIX = "This session is being continued from a previous conversation"
_TRUNCATION_PREFIX = "Your response above was cut off"
_MAX_RELEASED_CALL_IDS = 1000


class CallTracker:
    def __init__(self) -> None:
        self.unknown_block_counts: Counter[str] = Counter()
        self.subagents: dict[str, AgentState] = {}
        """Keyed by agent id. A resumed subagent gets a new state under the same id."""
        self.tools: dict[str, ToolCallState] = {}
        self._calls: dict[str, tuple[AgentState, ModelCallState]] = {}
        self._released_call_ids: deque[str] = deque(maxlen=_MAX_RELEASED_CALL_IDS)
        """The latest subagent calls of ended turns, whose transcript rows can arrive late."""

    def get_or_create_tool_call(self, tool_use_id: str, run: RunState) -> ToolCallState:
        """Return the state for `tool_use_id`. A new state is released together with `run`."""
        if (tool := self.tools.get(tool_use_id)) is None:
            tool = self.tools[tool_use_id] = ToolCallState(tool_use_id)
            assign_tool_call(tool, run)
        return tool

    def release_run(self, run: RunState) -> None:
        for tool in run.tool_states:
            if tool.run_seq == run.seq:
                self.tools.pop(tool.id, None)
        for agent in run.subagents:
            self._released_call_ids += agent.calls
        for agent in (run, *run.subagents):
            if agent.id and self.subagents.get(agent.id) is agent:
                del self.subagents[agent.id]
            for call_key in agent.calls:
                self._calls.pop(call_key, None)

    def is_released_call(self, message_id: str | None) -> bool:
        """Return whether an ended turn has counted the subagent reply `message_id`."""
        return message_id in self._released_call_ids

    def add_reply(
        self, agent: AgentState, body: MessageBody, uuid: str | None, time: int, aborted: bool
    ) -> None:
        """Add one frame of a model reply. A frame usually contains one content block."""
        if agent is not agent.run and self._is_inherited_reply(agent, body):
            if body.id and body.id not in agent.inherited_call_ids:
                agent.inherited_call_ids += (body.id,)
            return
        if uuid in agent.calls_by_uuid:
            self.finish_call(body)
            return
        if uuid:
            agent.calls_by_uuid[uuid] = None
        if body.model == SYNTHETIC_MODEL:
            agent.api_error = get_prompt_text(body.content)
            return
        call_key = body.id or f"{uuid or time}"
        if (call := agent.calls.get(call_key)) is None:
            call = agent.calls[call_key] = ModelCallState(
                body.id, body.model, time, time, agent.earliest_start
            )
            call.usage = body.usage.to_usage(final=False) if body.usage else None
            call.tokens = body.usage
            self._calls[call_key] = agent, call
            agent.api_error = None
        if uuid:
            agent.calls_by_uuid[uuid] = call
        call.first_frame_time, call.end = min(call.first_frame_time, time), max(call.end, time)
        call.aborted |= aborted
        self.finish_call(body)
        blocks = (
            [ContentBlock("text", body.content)] if isinstance(body.content, str) else body.content
        )
        for block in blocks:
            self._add_block(agent, call, block, time)

    def _is_inherited_reply(self, agent: AgentState, body: MessageBody) -> bool:
        """Return whether `body` is another agent's reply, which a fork's transcript repeats."""
        if body.id in self._calls:
            return self._calls[body.id][0] is not agent
        return not isinstance(body.content, str) and any(
            block.id == agent.tool_use_id for block in body.content
        )

    def finish_call(self, body: MessageBody) -> None:
        """Store the stop reason and final usage from `body`, if the reply has ended."""
        if body.stop_reason and body.id in self._calls:
            _, call = self._calls[body.id]
            call.tokens = merge_token_counts(call.tokens, body.usage)
            call.finish_reason = body.stop_reason
            call.usage = (body.usage and body.usage.to_usage(final=True)) or call.usage

    def _add_block(
        self, agent: AgentState, call: ModelCallState, block: ContentBlock, time: int
    ) -> None:
        block_type = block.type
        if block_type == "text":
            if block.text:
                call.text.append(block.text)
        elif block_type.endswith("tool_use"):
            tool = self.get_or_create_tool_call(block.id, get_run(agent))
            if tool.owner is None:
                assign_tool_call(tool, get_run(agent))  # A hook may have created it in another.
                tool.name, tool.owner = block.name, agent
                tool.input = limit_value_depth(block.input)
                tool.start, tool.on_server = max(tool.start, time), block_type != "tool_use"
                call.tools.append(tool)
        elif block_type.endswith("tool_result"):
            self._add_result(agent, block, time, None)
        elif block_type not in _IGNORED_BLOCK_TYPES:
            self.unknown_block_counts[block_type] += 1

    def add_user_message(
        self,
        agent: AgentState,
        body: MessageBody,
        time: int,
        result_metadata: Sequence[ToolResultMetadata],
    ) -> list[ToolCallState]:
        """Add the tool results in `body`, and return the tool calls that they end."""
        if isinstance(body.content, str):
            return []
        ended_tools = []
        for block in body.content:
            if block.type == "tool_result":
                if block.tool_use_id == agent.tool_use_id:
                    continue  # A fork's placeholder result for the call that launched it.
                matches = [entry for entry in result_metadata if entry.id == block.tool_use_id]
                metadata = matches[0] if matches else None
                ended_tools.append(self._add_result(agent, block, time, metadata))
            elif (
                block.text
                and block.text.startswith(INTERRUPTION_PREFIX)
                and isinstance(agent, RunState)
            ):
                agent.interrupted = True
        return ended_tools

    def _add_result(
        self, agent: AgentState, block: ContentBlock, time: int, metadata: ToolResultMetadata | None
    ) -> ToolCallState:
        tool = self.get_or_create_tool_call(block.tool_use_id or "", get_run(agent))
        if tool.outcome is None:
            tool.output, tool.end = get_result_text(block.content), time
            tool.outcome = _classify_tool_result(block, tool.output, metadata)
            tool.input_changed = bool(metadata and metadata.input_changed)
        return tool


def assign_tool_call(tool: ToolCallState, run: RunState) -> None:
    if tool.run_seq != run.seq:
        tool.run_seq = run.seq
        run.tool_states.append(tool)


def add_compaction_call(agent: AgentState, uuid: str | None, summary: str, time: int) -> None:
    """Add the call that produced a subagent's `summary`, which is the only record of it."""
    model = next((call.model for call in reversed(agent.calls.values())), None)
    call = ModelCallState(None, model, time, time, text=[summary], compaction=True)
    agent.calls.setdefault(f"compaction-{uuid or time}", call)


def mark_superseded_calls(agent: AgentState, message_uuids: Iterable[str]) -> None:
    for uuid in message_uuids:
        if call := agent.calls_by_uuid.get(uuid):
            call.superseded = True


def mark_truncated_call(agent: AgentState, text: str, time: int) -> None:
    """Mark the last reply before `time` if `text` is the CLI's request to continue it."""
    if text.startswith(_TRUNCATION_PREFIX):
        for call in reversed(agent.calls.values()):
            if call.first_frame_time <= time:
                call.is_truncated = True
                return


def get_run(agent: AgentState) -> RunState:
    assert agent.run is not None
    return agent.run


def _classify_tool_result(
    block: ContentBlock, output: str, metadata: ToolResultMetadata | None
) -> ToolOutcome:
    if not block.is_error:
        content = block.content
        failed = isinstance(content, dict) and str(content.get("type")).endswith("_error")
        return "failed" if failed else "succeeded"
    if metadata is None:  # Older CLIs indicate cancellation only in the result text.
        return "cancelled" if output.startswith(_CANCELLATION_PREFIXES) else "failed"
    non_execution_kind = metadata.non_execution_kind
    if metadata.stop_kind or non_execution_kind in ("cancelled", "interrupted"):
        return "cancelled"
    if (metadata.call_ended or "").startswith("stopped"):
        return "cancelled"
    return "denied" if non_execution_kind else "failed"
