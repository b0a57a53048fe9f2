"""The truncation of oversized turns: its result, and the amount of work that it takes."""

import json

import pytest
from msgspec.structs import replace

from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings import documents
from acreplay.evaluation import payload_parts
from acreplay.evaluation.payload import SessionPayload
from tests.support.logs import load_golden


def build_turn(call_count, **tool_fields):
    template = load_golden("trio_client").fold_turns()[0]
    call = template.model_calls[0]
    tools = [replace(call.tool_calls[0], id=f"t{n}", **tool_fields) for n in range(call_count)]
    return replace(template, model_calls=[replace(call, tool_calls=[tool]) for tool in tools])


@pytest.fixture
def small_limits(monkeypatch):
    """Divide the limits on documents and tokens by 100."""
    monkeypatch.setattr(payload_parts, "MAX_EVALUATE_DOCUMENTS", 200)
    monkeypatch.setattr(payload_parts, "_MAX_TOKENS", 1800)


@pytest.mark.parametrize("dialect", ["strands", "openinference", "genai"])
@pytest.mark.parametrize("call_count", [10, 100, 400])
@pytest.mark.parametrize(
    "tool_fields",
    [
        {"output": "語" * 700},
        {"input": {"old": "a\n" * 400, "new": "b\n" * 400, "lines": [1] * 99}},
    ],
    ids=["output", "input"],
)
def test_oversized_turn_builds_each_document_at_most_four_times(
    monkeypatch, small_limits, dialect, call_count, tool_fields
):
    """They are built for the digest, the full size, the turn's parts and the session's part."""
    turn, telemetry_format = build_turn(call_count, **tool_fields), TelemetryFormat(dialect)
    trace, built_items = telemetry_format.build_trace(turn), []
    build_document = documents.build_document

    def count_document(item, resource):
        built_items.append(item)
        return build_document(item, resource)

    monkeypatch.setattr(documents, "build_document", count_document)
    payload = SessionPayload([turn], telemetry_format)
    parts = payload.get_turn_parts(0)
    assert all(part.size.is_within_limits() for part in [*parts, *payload.judge_parts])
    assert [id for part in parts for id in part.tool_span_ids] == [t.id for t in turn.tool_calls]
    assert payload.truncation_notes
    assert 1 < len(built_items) / (len(trace.spans) + len(trace.records)) <= 4


def test_limit_on_bytes_truncates_text_that_no_judge_reads(monkeypatch):
    monkeypatch.setattr(payload_parts, "_MAX_BYTES", 500_000)
    turn = replace(build_turn(10), system_prompt="x" * 100_000)
    [part] = SessionPayload([turn], TelemetryFormat()).get_turn_parts(0)
    assert 400_000 < len(part.data) <= 500_000


def test_turn_without_tool_calls_omits_its_excess_model_calls(small_limits):
    turn = build_turn(100)
    turn.model_calls = [replace(call, tool_calls=[]) for call in turn.model_calls]
    payload = SessionPayload([turn], TelemetryFormat())
    [part] = payload.get_turn_parts(0)
    assert len(json.loads(b"[%b]" % part.data)) == 2
    assert "Its model calls are omitted." in next(iter(payload.truncation_notes))
