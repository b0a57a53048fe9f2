"""Links each subagent to the tool call or slash command that launched it."""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from acreplay.importer.reader import ImportedRow, Subagent, Transcript, parse_json_object
from acreplay.importer.runs import ImportedRun, get_row_text
from acreplay.model.events import DECODE_ERRORS
from acreplay.model.frames import ContentBlock

_AGENT_TOOL_NAMES = ("Agent", "Task")
_LAUNCHING_TOOL_NAMES = (*_AGENT_TOOL_NAMES, "SendMessage", "Skill", "Workflow")


@dataclass
class LaunchingCall:
    """A tool call that can launch subagents. `report` is its structured result."""

    block: ContentBlock
    time: int
    end: int | None = None
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def input(self) -> dict[str, Any]:
        return self.block.input if isinstance(self.block.input, dict) else {}


@dataclass(eq=False)
class SubagentInvocation:
    """One invocation of a subagent. A resumed subagent has several."""

    subagent: Subagent
    time: int
    parent_id: str | None = None
    """The id of the tool call, or the uuid of the slash command's row. None if it is unknown."""
    call: LaunchingCall | None = None
    is_background: bool = False
    rows: list[ImportedRow] = field(default_factory=list)


def find_invocations(transcript: Transcript, runs: list[ImportedRun]) -> list[SubagentInvocation]:
    """Return invocations that partition the rows of all subagents, earliest first."""
    subagents = {id: subagent for id, subagent in transcript.subagents.items() if subagent.rows}
    if not subagents:
        return []
    calls = _find_launching_calls(transcript)
    invocations_by_agent = _link_by_id(subagents, calls)
    linked_ids = {i.parent_id for group in invocations_by_agent.values() for i in group}
    unlinked_calls = {id: call for id, call in calls.items() if id not in linked_ids}
    invocations = []
    for subagent in sorted(subagents.values(), key=lambda subagent: subagent.rows[0].time):
        group = invocations_by_agent.get(subagent.id) or [
            _link_by_content(subagent, unlinked_calls, runs)
        ]
        group.sort(key=attrgetter("time"))
        for row in subagent.rows:
            index = bisect_right(group, row.time, key=attrgetter("time"))
            group[max(index - 1, 0)].rows.append(row)
        invocations += group
    return sorted(invocations, key=attrgetter("time"))


def _find_launching_calls(transcript: Transcript) -> dict[str, LaunchingCall]:
    rows = transcript.list_all_rows()
    calls = {
        block.id: LaunchingCall(block, row.time)
        for row in sorted(rows, key=attrgetter("time"))
        for block in row.blocks
        if block.name in _LAUNCHING_TOOL_NAMES
    }
    for row in rows:
        for tool_use_id in row.list_tool_result_ids():
            if (call := calls.get(tool_use_id)) and call.end is None:
                call.end = row.time
                with suppress(*DECODE_ERRORS):
                    call.report = parse_json_object(bytes(row.tool_use_result))
    return calls


def _link_by_id(
    subagents: dict[str, Subagent], calls: dict[str, LaunchingCall]
) -> dict[str, list[SubagentInvocation]]:
    """Return invocations by agent id, for the subagents that metadata or a tool result names."""
    is_background_by_link = {
        (subagent.id, call_id): subagent.metadata.get("requestShape") == "background"
        for subagent in subagents.values()
        if (call_id := str(subagent.metadata.get("toolUseId"))) in calls
    }
    for call_id, call in calls.items():
        match call.report:
            case {"resumedAgentId": str(agent_id)} if agent_id in subagents:
                is_background_by_link[agent_id, call_id] = True
            case {"agentId": str(agent_id)} if agent_id in subagents:
                is_background = call.report.get("status") == "async_launched"
                is_background_by_link[agent_id, call_id] = is_background
    invocations: dict[str, list[SubagentInvocation]] = {}
    for (agent_id, call_id), is_background in is_background_by_link.items():
        call = calls[call_id]
        invocations.setdefault(agent_id, []).append(
            SubagentInvocation(subagents[agent_id], call.time, call_id, call, is_background)
        )
    return invocations


def _link_by_content(
    subagent: Subagent, unlinked_calls: dict[str, LaunchingCall], runs: list[ImportedRun]
) -> SubagentInvocation:
    """Link `subagent` by its workflow, prompt or start, and remove its call if it has only one."""
    first_row = next((row for row in subagent.rows if row.message), subagent.rows[0])
    start, prompt = first_row.time, get_row_text(first_row)
    earlier_calls = [call for call in unlinked_calls.values() if call.time <= start][::-1]
    if subagent.metadata.get("inWorkflowRun") or subagent.directory_name.startswith("wf_"):
        for call in earlier_calls:
            run_id = call.report.get("runId", subagent.directory_name)
            if call.block.name == "Workflow" and run_id == subagent.directory_name:
                return SubagentInvocation(subagent, start, call.block.id, call)
        return SubagentInvocation(subagent, start)
    running_calls = [call for call in earlier_calls if call.end is None or start <= call.end]
    candidates = [
        call
        for call in (*reversed(running_calls), *earlier_calls, *unlinked_calls.values())
        if call.input.get("prompt") == prompt
    ]
    # Some CLIs omit the prompt row, and a forked skill's prompt is not in the call's input.
    if first_row.type == "assistant":
        candidates += [call for call in running_calls if call.block.name in _AGENT_TOOL_NAMES]
    elif first_row.is_meta:
        candidates += [call for call in running_calls if call.block.name == "Skill"]
    if candidates:
        call = unlinked_calls.pop(candidates[0].block.id)
        return SubagentInvocation(subagent, call.time, call.block.id, call)
    run = next((run for run in reversed(runs) if run.first_row.time <= start), None)
    if run and run.is_slash_command and (first_row.is_meta or subagent.metadata.get("isWholeTurn")):
        run.has_subagent = True
        return SubagentInvocation(subagent, start, run.first_row.uuid)
    return SubagentInvocation(subagent, start)
