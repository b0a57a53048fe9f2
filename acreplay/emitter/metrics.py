"""Computes the metrics of a turn, named as in Strands and the GenAI semantic conventions.

Call IDs, cycle IDs and user IDs are not dimensions, because CloudWatch bills each combination of
dimension values as a separate metric.
"""

from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

from acreplay.emitter.dialects.strands import GEN_AI_SYSTEM
from acreplay.model.telemetry import Metric, MetricPoints
from acreplay.model.turns import ModelCall, ToolCall, Turn, Usage

_EVENT_LOOP_PREFIX = "strands.event_loop"
_CYCLE_COUNTERS = [
    Metric(f"{_EVENT_LOOP_PREFIX}.{name}", "Count", True)
    for name in ("cycle_count", "start_cycle", "end_cycle")
]
_CYCLE_DURATION = Metric(f"{_EVENT_LOOP_PREFIX}.cycle_duration", "s")
_LATENCY = Metric(f"{_EVENT_LOOP_PREFIX}.latency", "ms")
_INPUT_TOKENS = Metric(f"{_EVENT_LOOP_PREFIX}.input.tokens", "token")
_OUTPUT_TOKENS = Metric(f"{_EVENT_LOOP_PREFIX}.output.tokens", "token")
_CACHE_READ_TOKENS = Metric(f"{_EVENT_LOOP_PREFIX}.cache_read.input.tokens", "token")
_CACHE_WRITE_TOKENS = Metric(f"{_EVENT_LOOP_PREFIX}.cache_write.input.tokens", "token")
_TIME_TO_FIRST_TOKEN = Metric("strands.model.time_to_first_token", "ms")
_TOOL_CALLS = Metric("strands.tool.call_count", "Count", True)
_TOOL_SUCCESSES = Metric("strands.tool.success_count", "Count", True)
_TOOL_ERRORS = Metric("strands.tool.error_count", "Count", True)
_TOOL_DURATION = Metric("strands.tool.duration", "s")
_OPERATION_DURATION = Metric("gen_ai.client.operation.duration", "s")
_TOKEN_USAGE = Metric("gen_ai.client.token.usage", "{token}")
_COST = Metric("acreplay.cost_usd", "USD", True, is_float=True)

type _MetricValues = defaultdict[Metric, list[float]]
type _Dimensions = tuple[tuple[str, Any], ...]
type _MetricGroups = defaultdict[_Dimensions, _MetricValues]


class _ClientDimensions(NamedTuple):
    call: _Dimensions
    input_tokens: _Dimensions
    output_tokens: _Dimensions


def measure_turn(turn: Turn) -> list[MetricPoints]:
    """Return the data points of `turn`, grouped by dimensions and timestamped with `turn.end`."""
    groups: _MetricGroups = defaultdict(lambda: defaultdict(list))
    server = turn.server_address, turn.server_port
    for agent in turn.agents():
        for call in agent.model_calls:
            _measure_cycle(groups[()], call)
            dimensions = _get_client_dimensions(call.request_model or call.model, *server)
            groups[dimensions.call][_OPERATION_DURATION].append((call.end - call.start) / 1e9)
            if call.usage:
                _measure_token_usage(groups, dimensions, call.usage)
            for tool in call.tool_calls:
                _measure_tool(groups[(("tool_name", tool.short_name),)], tool)
    for entry in turn.unattributed_usage:
        _measure_token_usage(groups, _get_client_dimensions(entry.model, *server), entry.usage)
    for model, cost_usd in turn.cost_by_model.items():
        groups[_get_client_dimensions(model, *server).call][_COST].append(cost_usd)
    return [
        MetricPoints(turn.start, turn.end, dict(dimensions), values)
        for dimensions, values in groups.items()
    ]


def _measure_token_usage(
    groups: _MetricGroups, dimensions: _ClientDimensions, usage: Usage
) -> None:
    groups[dimensions.input_tokens][_TOKEN_USAGE].append(usage.input_tokens)
    if usage.output_tokens is not None:
        groups[dimensions.output_tokens][_TOKEN_USAGE].append(usage.output_tokens)


def _measure_cycle(values: _MetricValues, call: ModelCall) -> None:
    for counter in _CYCLE_COUNTERS:
        values[counter].append(1)
    values[_CYCLE_DURATION].append((call.cycle_end - call.start) / 1e9)
    values[_LATENCY].append((call.end - call.start) // 1_000_000)
    if call.time_to_first_token is not None:
        values[_TIME_TO_FIRST_TOKEN].append(call.time_to_first_token)
    if usage := call.usage:
        values[_INPUT_TOKENS].append(usage.input_tokens)
        values[_CACHE_READ_TOKENS].append(usage.cache_read_tokens)
        values[_CACHE_WRITE_TOKENS].append(usage.cache_write_tokens)
        if usage.output_tokens is not None:
            values[_OUTPUT_TOKENS].append(usage.output_tokens)


def _measure_tool(values: _MetricValues, tool: ToolCall) -> None:
    values[_TOOL_CALLS].append(1)
    values[_TOOL_SUCCESSES if tool.outcome == "succeeded" else _TOOL_ERRORS].append(1)
    values[_TOOL_DURATION].append((tool.end - tool.start) / 1e9)


@lru_cache(maxsize=64)
def _get_client_dimensions(
    model: str | None, server_address: str | None, server_port: int | None
) -> _ClientDimensions:
    candidates = (
        ("gen_ai.system", GEN_AI_SYSTEM),
        ("gen_ai.request.model", model),
        ("gen_ai.operation.name", "chat"),
        ("server.address", server_address),
        ("server.port", server_port),
    )
    dimensions = tuple([dimension for dimension in candidates if dimension[1] is not None])
    return _ClientDimensions(
        dimensions,
        (*dimensions, ("gen_ai.token.type", "input")),
        (*dimensions, ("gen_ai.token.type", "output")),
    )
