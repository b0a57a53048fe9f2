"""Hashes a session's documents for the keys of stored scores. No release may change a digest."""

import hashlib

import msgspec

from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings.documents import build_documents
from acreplay.model.telemetry import Resource, Trace
from acreplay.model.turns import Agent, Turn

_KEYED_RESOURCE_ATTRIBUTES = frozenset({
    "service.name", "aws.local.service", "aws.service.type", "telemetry.auto.version",
    "aws.log.group.names", "cloud.resource_id",
})  # fmt: skip
"""The resource attributes that stored keys hash."""
_encode_json = msgspec.json.Encoder().encode


def compute_digests(turns: list[Turn], telemetry_format: TelemetryFormat) -> list[bytes]:
    """Return for each turn a hash of it and of all earlier turns."""
    digests = [b""]
    for turn in turns:
        keyed_turn = _remove_cost_details(turn)
        keyed_turn.cost_is_estimate, keyed_turn.unattributed_usage = False, []
        keyed_turn.user_id, keyed_turn.agent_version, keyed_turn.tags = None, None, {}
        # Stored keys hash a cost without any model's share as the integer 0.
        if turn.cost_usd == 0 and not turn.cost_by_model:
            keyed_turn.cost_usd = 0
        trace = telemetry_format.build_trace(keyed_turn)
        items = [i for i in trace.resource.items if i[0] in _KEYED_RESOURCE_ATTRIBUTES]
        resource = Resource(tuple(items)) if telemetry_format.runtime else trace.resource
        documents = build_documents(Trace(resource, trace.spans, trace.records))
        hasher = hashlib.sha256(digests[-1])
        hasher.update(memoryview(_encode_json(list(documents)))[1:-1])
        digests.append(hasher.digest())
    return digests[1:]


def _remove_cost_details[A: Agent](agent: A) -> A:
    """Copy `agent` without its calls' costs and request models, which no judge reads."""
    replace = msgspec.structs.replace
    calls = [
        replace(
            call,
            cost_usd=None,
            request_model=None,
            tool_calls=[
                replace(tool, subagents=[*map(_remove_cost_details, tool.subagents)])
                for tool in call.tool_calls
            ],
        )
        for call in agent.model_calls
    ]
    subagents = [*map(_remove_cost_details, agent.subagents)]
    return replace(agent, model_calls=calls, subagents=subagents)
