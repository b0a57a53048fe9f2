"""Mutable state of open turns and their calls.

A run is the CLI's activity between `system/init` and its `result` frame. The prompts that it
answers are known only at its end, so calls accumulate per run, and a run is assigned to a turn when
it ends.
"""

from typing import Any

from msgspec import Raw, Struct

from acreplay.emitter.fold.charges import Charge
from acreplay.model.events import Context
from acreplay.model.frames import ResultFrame
from acreplay.model.turns import ContextMessage, Outcome, ToolOutcome, Usage
from acreplay.model.usage_frames import TokenCounts


class ToolCallState(Struct, eq=False):
    """An open tool call. Only `id` is required, because hooks can precede its `tool_use` block."""

    id: str
    name: str = ""
    input: Any = None
    owner: AgentState | None = None
    on_server: bool = False
    start: int = 0
    end: int | None = None
    hook_end: int | None = None
    has_pre_hook: bool = False
    reported_duration_ms: float | None = None
    """The execution time according to an observer. Set only if no earlier hook marks the start."""
    output: str | None = None
    outcome: ToolOutcome | None = None
    denied: bool = False
    approval_requested_at: int | None = None
    approval_wait: int | None = None
    rewritten_input: Any = None
    input_changed: bool = False
    executed_input: Raw | None = None
    skill_name: str | None = None
    subagents: list[AgentState] = []
    span_id: str | None = None
    run_seq: int = -1
    """The `seq` of the run that releases this state."""


class ModelCallState(Struct, eq=False):
    id: str | None
    model: str | None
    first_frame_time: int
    end: int
    earliest_start: int = 0
    text: list[str] = []
    tools: list[ToolCallState] = []
    usage: Usage | None = None
    finish_reason: str | None = None
    aborted: bool = False
    compaction: bool = False
    superseded: bool = False
    is_truncated: bool = False
    """True if an API error ended the stream, and the CLI asked the model to continue."""
    is_allocated: bool = False
    tokens: TokenCounts | None = None
    context: list[ContextMessage] = []


class AgentProfile(Struct, eq=False):
    """An agent's system prompt and available tools."""

    system_prompt: str | None = None
    tools: tuple[str, ...] | None = None
    deferred_tools: dict[str, None] = {}


class AgentState(Struct, eq=False):
    start: int
    profile: AgentProfile
    run: RunState | None = None
    """The run that launched this subagent. A run refers to itself."""
    id: str | None = None
    name: str | None = None
    prompt: str | None = None
    calls: dict[str, ModelCallState] = {}
    calls_by_uuid: dict[str, ModelCallState | None] = {}
    """The call of each message received. An error message has none."""
    inherited_call_ids: tuple[str, ...] = ()
    """The ids of the parent's replies that a fork's transcript repeats."""
    tool_use_id: str | None = None
    """The id of the tool call that launched this subagent."""
    is_workflow: bool = False
    """True for a workflow's task, which keeps its turn open but makes no model calls."""
    workflow: AgentState | None = None
    """The task of the workflow that launched this subagent."""
    has_task_frames: bool = True
    """False if only transcript rows show this subagent's start and end."""
    earliest_start: int = 0
    """Earliest start timestamp of the next model call, after a retry delay."""
    end: int | None = None
    outcome: Outcome | None = None
    summary: str | None = None
    last_usage: Usage | None = None
    has_only_post_observers: bool = False
    api_error: str | None = None
    is_background: bool = False
    task_run_id: str | None = None
    awaits_continuation: bool = False


class QueuedPrompt(Struct, eq=False):
    seq: int
    time: int
    text: str
    uuid: str | None = None
    context: Context | None = None
    is_fallback: bool = False
    """True if no prompt of the application started the run."""


class RunState(AgentState, eq=False):
    seq: int = 0
    has_init_frame: bool = False
    session_id: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    transcript_prompts: list[str] = []
    """The prompt texts sent to the model, according to the transcript."""
    hook_prompts: list[str] = []
    """The prompt texts sent to the model, according to the UserPromptSubmit hook."""
    prompts: list[str] = []
    mid_run_prompts: list[tuple[str, ModelCallState]] = []
    """Each prompt text that the transcript inserts after a reply, with that reply."""
    subagents: list[AgentState] = []
    tool_states: list[ToolCallState] = []
    interrupted: bool = False
    compaction_start: int | None = None
    retries: int = 0
    rate_limited: bool = False
    missing_events: int = 0
    result: ResultFrame | None = None
    incomplete_reason: str | None = None
    """The reason that `result` is None."""
    turn: TurnState | None = None
    charges: list[Charge] = []
    """The shares of the CLI's totals that were allocated to this run."""
    side_charges: list[Charge] = []
    """The CLI's internal model calls, if the result has no totals that include them."""
    has_cost: bool = False
    provider: str | None = None

    def has_replies(self) -> bool:
        return any(not call.compaction for call in self.calls.values())

    def is_open(self) -> bool:
        return self.run is not None

    def release_references(self) -> None:
        """Break reference cycles after the turn ends, so that reference counting frees it."""
        self.turn = None
        for agent in (self, *self.subagents):
            agent.run = None
        for tool in self.tool_states:
            if tool.run_seq == self.seq:
                tool.owner = None


class TurnState(Struct, eq=False):
    prompts: list[QueuedPrompt]
    runs: list[RunState]
    origin: str | None = None
    missing_events: int = 0
    incomplete_reason: str | None = None
    """The reason that the turn was closed while a background subagent was pending."""
    continuation_run: RunState | None = None
    """Another turn's run that received this turn's last subagent report along with its own."""
    answered_with: TurnState | None = None
    is_orphan: bool = False
    is_outside_runs: bool = False
    """True for an orphan turn that has only subagents, and no run of the CLI."""
    awaits_result: bool = False
    """True until a result has reported the usage of calls that were made outside any run."""

    def list_subagents(self) -> list[AgentState]:
        return [agent for run in self.runs for agent in run.subagents]

    def is_waiting(self) -> bool:
        """Return whether a background subagent is running or has an undelivered report."""
        return self.awaits_result or any(
            agent.is_background and (agent.outcome is None or agent.awaits_continuation)
            for agent in self.list_subagents()
        )
