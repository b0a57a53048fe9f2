"""Builds typed turns from the state of an ended turn.

Timestamps come from two processes with different rounding, so each time range is clamped to its
parent's. Only a background subagent may end after its parent, the tool call that launched it.
"""

from operator import attrgetter
from typing import Any

import msgspec

from acreplay.emitter.fold.outcomes import get_run_outcome, get_subagent_outcome, get_tool_outcome
from acreplay.emitter.fold.prompt_queue import assign_prompts
from acreplay.emitter.fold.state import (
    AgentProfile,
    AgentState,
    ModelCallState,
    QueuedPrompt,
    ToolCallState,
    TurnState,
)
from acreplay.emitter.fold.tool_registry import ToolRegistry, build_short_names
from acreplay.emitter.fold.turn_totals import set_turn_totals
from acreplay.model.events import DECODE_ERRORS, Context, Started, decode_json
from acreplay.model.nesting import limit_value_depth
from acreplay.model.telemetry import ResourceItems
from acreplay.model.turns import (
    Agent,
    ModelCall,
    Outcome,
    ToolCall,
    Turn,
    compute_turn_id,
    hash_turn_identity,
    sum_usage,
)

DEFAULT_AGENT_NAME = "claude-agent"
_MAX_DEPTH = 50
_JSON_DECODER = msgspec.json.Decoder()


class TurnBuilder:
    def __init__(self, recording_uid: str, tool_registry: ToolRegistry) -> None:
        self.started = Started()
        self.resource: ResourceItems = ()
        self.cli_session_id: str | None = None
        self.last_context: Context | None = None
        """The context of the latest prompt, whose user also owns a turn that has no prompt."""
        self._recording_uid = recording_uid
        self._tool_registry = tool_registry
        self._short_names: dict[str, str] = {}
        self._incomplete_reason = ""
        self._built_subagents: set[AgentState] = set()

    def build_turns(self, state: TurnState) -> list[Turn]:
        """Return one turn per prompt of `state`. Only the first has the calls and usage."""
        source = state.answered_with or state
        turn = self._build_turn(source)
        merged_prompts = state.prompts if state.answered_with else state.prompts[1:]
        merged_turns = [self._build_merged_turn(turn, prompt) for prompt in merged_prompts]
        return merged_turns if state.answered_with else [turn, *merged_turns]

    def _build_turn(self, state: TurnState) -> Turn:
        prompt, runs = state.prompts[0], state.runs
        last_run = max((runs[-1], state.continuation_run or runs[-1]), key=attrgetter("seq"))
        outcome, answer = get_run_outcome(last_run)
        if state.incomplete_reason and outcome == "completed":
            outcome, answer = (
                "incomplete",
                f"{state.incomplete_reason} The last answer was: {answer}",
            )
        self._incomplete_reason = (
            state.incomplete_reason
            or last_run.incomplete_reason
            or "[The subagent's end was not recorded.]"
        )
        tools = self._get_tool_names(runs[0].profile, runs[0].tools)
        self._update_short_names(state, tools)
        calls: list[ModelCall] = []
        for run in runs:
            run_calls = self._build_model_calls(
                run, max(run.start, prompt.time), get_run_outcome(run)[0], 0
            )
            if run_calls:
                assign_prompts(run, state.prompts if run is runs[0] else [], run_calls)
                if (result := run.result) and result.ttft_ms is not None:
                    latency_ms = result.ttft_ms - (result.time_to_request_ms or 0)
                    run_calls[0].time_to_first_token = (
                        None if run.retries else max(round(latency_ms), 0)
                    )
            calls += run_calls
        subagents = self._build_unlinked_subagents(state)
        error_status = last_run.result.api_error_status if last_run.result else None
        cli_session_id = runs[0].session_id or self.cli_session_id
        turn = Turn(
            name=self.started.agent_name or DEFAULT_AGENT_NAME,
            answer=answer,
            outcome=outcome,
            end=_find_latest_end(
                max([last_run.end or 0, prompt.time, *[agent.end for agent in subagents]]), calls
            ),
            model=next((call.model for call in calls if call.model), runs[0].model),
            system_prompt=runs[0].profile.system_prompt or None,
            tools=tools and tuple(map(self._short_names.__getitem__, tools)),
            model_calls=calls,
            cli_session_id=cli_session_id,
            origin=state.origin,
            subagents=subagents,
            is_orphan=state.is_orphan,
            server_address=self.started.server_address,
            server_port=self.started.server_port,
            resource=self.resource,
            error_status=error_status,
            retries=sum([run.retries for run in runs]),
            rate_limited=error_status == 429 or any(run.rate_limited for run in runs),
            missing_events=state.missing_events + sum([run.missing_events for run in runs]),
            **self._build_prompt_fields(prompt, cli_session_id),
        )
        set_turn_totals(turn, state)
        return turn

    def _build_unlinked_subagents(self, state: TurnState) -> list[Agent]:
        """Build the subagents that no built tool call launched, so that no call is dropped."""
        subagents = [
            self._build_subagent(agent, None, state.prompts[0].time, 1)
            for agent in state.list_subagents()
            if agent not in self._built_subagents
            and (agent.calls or (agent.outcome and not agent.tool_use_id))
        ]
        self._built_subagents.clear()
        return subagents

    def _build_merged_turn(self, turn: Turn, prompt: QueuedPrompt) -> Turn:
        return msgspec.structs.replace(
            turn,
            end=max(turn.end, prompt.time),
            model_calls=[],
            usage=None,
            cost_usd=None,
            cost_by_model={},
            cost_is_estimate=False,
            unattributed_usage=[],
            subagents=[],
            retries=0,
            answered_with=turn.id,
            **self._build_prompt_fields(prompt, turn.cli_session_id),
        )

    def _build_prompt_fields(
        self, prompt: QueuedPrompt, cli_session_id: str | None
    ) -> dict[str, Any]:
        context = prompt.context
        baggage_session_id = context and context.baggage.get("session.id")
        user_context = self.last_context if prompt.is_fallback else context
        baggage_user_id = user_context and user_context.baggage.get("user.id", "").strip()
        return {
            "user_id": baggage_user_id or self.started.user_id,
            "agent_version": self.started.agent_version,
            "tags": self.started.tags.copy(),
            "id": hash_turn_identity(prompt.uuid)
            if self.started.imported and prompt.uuid
            else compute_turn_id(self._recording_uid, prompt.seq),
            "session_id": self.started.session_id
            or baggage_session_id
            or cli_session_id
            or self._recording_uid,
            "prompt": prompt.text or "[The prompt was empty.]",
            "start": prompt.time,
            "parent": context and context.span,
        }

    def _get_tool_names(
        self, profile: AgentProfile, init_tools: tuple[str, ...] | None = None
    ) -> tuple[str, ...] | None:
        if init_tools is not None:
            return self._tool_registry.resolve_legacy_names(init_tools)
        if profile.tools is None:
            return None
        return tuple(dict.fromkeys((*profile.tools, *profile.deferred_tools)))

    def _update_short_names(self, state: TurnState, main_tools: tuple[str, ...] | None) -> None:
        names = {tool.name for run in state.runs for tool in run.tool_states}
        for agent in state.list_subagents():
            names.update(self._get_tool_names(agent.profile) or ())
        self._short_names = build_short_names(frozenset(names.union(main_tools or ())))

    def _build_model_calls(
        self, agent: AgentState, start: int, outcome: Outcome, depth: int
    ) -> list[ModelCall]:
        """Build the calls of `agent`. Each starts once its prompt or tool results are ready."""
        calls: list[ModelCall] = []
        for state in sorted(agent.calls.values(), key=attrgetter("first_frame_time")):
            min_start = calls[-1].end if calls else start
            call_start = max(
                min_start, min(max(start, state.earliest_start), state.first_frame_time)
            )
            end = max(state.end, call_start)
            tools = [
                self._build_tool_call(tool, call_start, agent, outcome, depth)
                for tool in state.tools
            ]
            calls.append(_build_model_call(state, call_start, end, tools))
            start = calls[-1].cycle_end
        return calls

    def _build_tool_call(
        self,
        tool: ToolCallState,
        min_start: int,
        agent: AgentState,
        agent_outcome: Outcome,
        depth: int,
    ) -> ToolCall:
        outcome, output = get_tool_outcome(tool, agent_outcome)
        result_time = tool.end or agent.end or tool.start
        start = max(min(tool.start, result_time), min_start)
        end = max(min(tool.hook_end or result_time, result_time), start)
        if tool.reported_duration_ms is not None:
            start = _infer_tool_start(tool, tool.reported_duration_ms, start, end)
        elif outcome == "denied" and agent.has_only_post_observers and not tool.has_pre_hook:
            start = end  # Until then it may have been queued behind other calls.
        approval_wait = tool.approval_wait
        if tool.approval_requested_at is not None:  # No permission response, so no execution.
            approval_wait, start = max(end - tool.approval_requested_at, 0), end
        description, schema = self._tool_registry.definitions.get(tool.name, (None, None))
        executed_input = _get_executed_input(tool)
        subagents = []
        for state in tool.subagents if depth < _MAX_DEPTH else ():
            if state not in self._built_subagents and (state.calls or not state.is_workflow):
                subagents.append(self._build_subagent(state, tool, start, depth + 1))
                if not (state.is_background or state.workflow):
                    end = max(end, subagents[-1].end)
        return ToolCall(
            id=tool.id,
            name=tool.name,
            short_name=self._short_names.get(tool.name, tool.name),
            input=executed_input,
            requested_input=None if executed_input == tool.input else tool.input,
            output=output,
            outcome=outcome,
            start=start,
            end=end,
            approval_wait=approval_wait,
            description=description,
            schema=schema,
            on_server=tool.on_server,
            skill_name=tool.skill_name or _get_skill_name(tool.name, executed_input),
            subagents=subagents,
            span_id=tool.span_id,
        )

    def _build_subagent(
        self, state: AgentState, tool: ToolCallState | None, min_start: int, depth: int
    ) -> Agent:
        self._built_subagents.add(state)
        outcome, answer = get_subagent_outcome(state, tool, self._incomplete_reason)
        tool_input = tool.input if tool and isinstance(tool.input, dict) else {}
        prompt = state.prompt or str(tool_input.get("prompt") or "[The prompt was not recorded.]")
        start = max(
            min([state.start, *[call.first_frame_time for call in state.calls.values()]]), min_start
        )
        calls = self._build_model_calls(state, start, outcome, depth)
        tool_end = tool.end if tool and not (state.is_background or state.workflow) else None
        end = _find_latest_end(max(state.end or tool_end or 0, start), calls)
        # Without the mirror, the last model call is known only from the subagent's report.
        if state.last_usage and (not calls or calls[-1].tool_calls):
            last_call = ModelCallState(None, None, end, end, text=[answer], usage=state.last_usage)
            calls.append(_build_model_call(last_call, _find_latest_end(start, calls), end, []))
        if calls:
            calls[0].prompts = [prompt]
        tools = self._get_tool_names(state.profile)
        nested_usage = [
            agent.usage for call in calls for child in call.tool_calls for agent in child.subagents
        ]
        return Agent(
            name=state.name or str(tool_input.get("subagent_type") or "subagent"),
            prompt=prompt,
            answer=answer,
            outcome=outcome,
            start=start,
            end=end,
            model=next((call.model for call in calls if call.model), None),
            system_prompt=state.profile.system_prompt or None,
            tools=tools and tuple(self._short_names.get(name, name) for name in tools),
            model_calls=calls,
            usage=sum_usage([*(call.usage for call in calls), *nested_usage]),
            inherited_call_count=len(state.inherited_call_ids),
        )


def _build_model_call(
    state: ModelCallState, start: int, end: int, tools: list[ToolCall]
) -> ModelCall:
    return ModelCall(
        id=state.id,
        model=state.model,
        start=start,
        end=end,
        text=state.text,
        tool_calls=tools,
        finish_reason="error" if state.is_truncated else state.finish_reason,
        usage=state.usage,
        aborted=state.aborted,
        compaction=state.compaction,
        superseded=state.superseded,
        context=state.context,
    )


def _get_skill_name(tool_name: str, tool_input: Any) -> str | None:
    if tool_name != "Skill" or not isinstance(tool_input, dict):
        return None
    skill_name = tool_input.get("skill")
    return skill_name.removeprefix("/") if isinstance(skill_name, str) else None


def _infer_tool_start(tool: ToolCallState, duration_ms: float, min_start: int, end: int) -> int:
    """Exclude the time that `tool` was queued behind other calls of the same reply."""
    duration_ns = round(min(max(duration_ms * 1e6, 0), end - min_start))
    return max(min([end - duration_ns, *[state.start for state in tool.subagents]]), min_start)


def _get_executed_input(tool: ToolCallState) -> Any:
    """Return the executed input. Only the post hook reveals a settings-file hook's rewrite."""
    if tool.rewritten_input is None and tool.input_changed and tool.executed_input:
        try:
            return limit_value_depth(decode_json(_JSON_DECODER, bytes(tool.executed_input)))
        except DECODE_ERRORS:
            return tool.input
    return tool.input if tool.rewritten_input is None else limit_value_depth(tool.rewritten_input)


def _find_latest_end(end: int, calls: list[ModelCall]) -> int:
    for call in calls:
        end = max(end, call.end)
        for tool in call.tool_calls:
            end = max(end, tool.end)
            for subagent in tool.subagents:
                end = max(end, subagent.end)
    return end
