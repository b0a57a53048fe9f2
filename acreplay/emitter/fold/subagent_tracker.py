"""Links each subagent to the tool call or run that launched it, and tracks its task.

- `Agent`, a fork and a forked skill have task frames that name the tool call.
- A forked slash command has task frames without a tool call, before its run's `system/init`.
- A workflow has one task. Its agents have only transcript rows, and `task_progress` lists them.
- Any other agent belongs to the current run, or to an orphan turn if there is none.
"""

from acreplay.emitter.fold.call_tracker import CallTracker, assign_tool_call, get_run
from acreplay.emitter.fold.content import get_prompt_text
from acreplay.emitter.fold.run_tracker import RunTracker
from acreplay.emitter.fold.state import AgentProfile, AgentState, RunState, ToolCallState
from acreplay.model.events import Event
from acreplay.model.frames import (
    AGENT_TASK_TYPES,
    WORKFLOW_TASK_TYPE,
    MessageFrame,
    SubagentReport,
    TaskFrame,
    TranscriptRow,
)
from acreplay.model.turns import Outcome

_TASK_OUTCOMES: dict[str | None, Outcome] = {
    "completed": "completed",
    "failed": "failed",
    "stopped": "interrupted",
    "killed": "interrupted",
}


class SubagentTracker:
    def __init__(self, call_tracker: CallTracker, run_tracker: RunTracker) -> None:
        self._call_tracker = call_tracker
        self._run_tracker = run_tracker
        self._agents_by_id = call_tracker.subagents

    def resolve_frame_agent(
        self, frame: MessageFrame, tool_use_id: str, seq: int, time: int
    ) -> AgentState | None:
        """Return the subagent of `frame`, preferring `agent_id` to the parent `tool_use_id`.

        A resumed subagent's frames still refer to the tool call that first started it.
        """
        if agent := self._agents_by_id.get(frame.agent_id or ""):
            return agent
        if self._call_tracker.is_released_call(frame.message.id):
            return None
        run = self._run_tracker.get_latest_run()
        if run is None and frame.message.model:
            run = self._run_tracker.create_orphan_run(seq, time)
        return run and self._get_or_create_subagent(tool_use_id, frame.agent_id, run, time)

    def resolve_row_agent(
        self, agent_id: str, row: TranscriptRow, event: Event
    ) -> AgentState | None:
        """Return the subagent of `row`, or None if the row repeats data of an ended turn."""
        if agent := self._agents_by_id.get(agent_id):
            return agent
        run = self._run_tracker.get_latest_run()
        if run and row.tool_use_id in self._call_tracker.tools:
            return self._get_or_create_subagent(row.tool_use_id, agent_id, run, event.time)
        if row.tool_use_id or (row.message and self._call_tracker.is_released_call(row.message.id)):
            return None
        if workflow := self._find_latest_workflow():
            return self._add_workflow_agent(workflow, agent_id, event.time)
        run = self._run_tracker.current_run
        if run is None and row.message and row.message.content:
            run = self._run_tracker.create_orphan_run(event.seq, event.time)
        if run is None:
            return None
        agent = self._create_subagent(agent_id, run, event.time)
        agent.has_task_frames = False
        return agent

    def start_task(self, task: TaskFrame, seq: int, time: int) -> None:
        if task.task_type not in AGENT_TASK_TYPES:
            return
        parent = self._agents_by_id.get(task.parent_task_id or "")
        run = get_run(parent) if parent else None
        known_agent = self._agents_by_id.get(task.task_id)
        if known_agent and not (known_agent.has_task_frames or known_agent.workflow):
            agent = known_agent  # Its first transcript rows preceded this frame.
            agent.has_task_frames = True
            if tool := self._call_tracker.tools.get(task.tool_use_id or ""):
                _link_subagent(agent, tool)
        elif task.tool_use_id:
            if (run := run or self._run_tracker.get_latest_run()) is None:
                return
            agent = self._get_or_create_subagent(task.tool_use_id, task.task_id, run, time)
        else:
            run = run or self._run_tracker.get_run_for_task(seq, time)
            agent = self._create_subagent(task.task_id, run, time)
        agent.name, agent.prompt = task.subagent_type, task.prompt or task.description
        agent.is_workflow = task.task_type == WORKFLOW_TASK_TYPE
        agent.is_background = agent.is_workflow or bool(task.is_backgrounded)
        agent.task_run_id = task.run_id

    def end_task(self, task: TaskFrame, time: int) -> None:
        agent = self._agents_by_id.get(task.task_id)
        outcome = _TASK_OUTCOMES.get(task.patch.status if task.patch else task.status)
        if agent and outcome:
            agent.awaits_continuation |= agent.is_background and agent.outcome is None
            agent.outcome, agent.end = outcome, agent.end or time
            if not task.skip_transcript:  # A forked skill's summary is only its name.
                agent.summary = task.summary or agent.summary

    def link_workflow_agents(self, task: TaskFrame, time: int) -> None:
        """Link the agents that `task` lists, correcting any guess between concurrent workflows."""
        if (workflow := self._agents_by_id.get(task.task_id)) is None:
            return
        for agent_id in filter(None, [entry.agent_id for entry in task.workflow_progress]):
            if (agent := self._agents_by_id.get(agent_id)) is None:
                self._add_workflow_agent(workflow, agent_id, time)
            elif agent.workflow is not workflow:
                self._move_to_workflow(agent, workflow)

    def add_report(self, tool: ToolCallState, report: SubagentReport, time: int) -> None:
        """Add the Agent tool's `report`, the only source of the last reply without the mirror."""
        tool.skill_name = report.command_name
        if report.agent_id is None or tool.owner is None:
            return
        agent = (
            tool.subagents[0]
            if tool.subagents and tool.subagents[0].id
            else self._get_or_create_subagent(
                tool.id, report.agent_id, get_run(tool.owner), tool.start
            )
        )
        if report.status == "async_launched":
            agent.awaits_continuation |= agent.outcome is not None and not agent.is_background
            agent.is_background = True
        elif report.status == "completed":
            agent.outcome, agent.end = "completed", agent.end or time
            agent.summary = get_prompt_text(report.content)
            agent.last_usage = report.usage.to_usage(final=True) if report.usage else None

    def _get_or_create_subagent(
        self, tool_use_id: str, agent_id: str | None, run: RunState, time: int
    ) -> AgentState:
        """Return the subagent `agent_id` of tool call `tool_use_id`. Older CLIs send no id."""
        tool = self._call_tracker.get_or_create_tool_call(tool_use_id, run)
        for agent in tool.subagents:
            if agent_id is None or agent.id in (None, agent_id):
                self._register_subagent(agent, agent_id)
                return agent
        if tool.subagents and tool.subagents[0].is_workflow and agent_id:
            return self._add_workflow_agent(tool.subagents[0], agent_id, time)
        agent = self._create_subagent(agent_id, get_run(tool.owner) if tool.owner else run, time)
        _link_subagent(agent, tool)
        return agent

    def _create_subagent(self, agent_id: str | None, run: RunState, time: int) -> AgentState:
        agent = AgentState(time, AgentProfile(), run)
        run.subagents.append(agent)
        self._register_subagent(agent, agent_id)
        return agent

    def _register_subagent(self, agent: AgentState, agent_id: str | None) -> None:
        if agent_id is not None:
            if previous_state := self._agents_by_id.get(agent_id):
                agent.profile = previous_state.profile
            agent.id = agent_id
            self._agents_by_id[agent_id] = agent

    def _find_latest_workflow(self) -> AgentState | None:
        """Return the latest running workflow, or else the latest one whose turn is open."""
        workflows = [agent for agent in reversed(self._agents_by_id.values()) if agent.is_workflow]
        return min(workflows, key=lambda workflow: workflow.outcome is not None, default=None)

    def _add_workflow_agent(self, workflow: AgentState, agent_id: str, time: int) -> AgentState:
        agent = self._create_subagent(agent_id, get_run(workflow), time)
        self._move_to_workflow(agent, workflow)
        return agent

    def _move_to_workflow(self, agent: AgentState, workflow: AgentState) -> None:
        tools, run = self._call_tracker.tools, get_run(workflow)
        agent.workflow, agent.has_task_frames = workflow, False
        if previous_tool := tools.get(agent.tool_use_id or ""):
            previous_tool.subagents.remove(agent)
        agent.tool_use_id = None
        if tool := tools.get(workflow.tool_use_id or ""):
            _link_subagent(agent, tool)
        if agent.run is not run:
            get_run(agent).subagents.remove(agent)
            run.subagents.append(agent)
            agent.run = run
            for call in agent.calls.values():
                for tool in call.tools:
                    assign_tool_call(tool, run)


def _link_subagent(agent: AgentState, tool: ToolCallState) -> None:
    agent.tool_use_id = tool.id
    tool.subagents.append(agent)
