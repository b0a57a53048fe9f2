"""Seeded property tests for the encoders and for truncation."""

import json
from random import Random

import pytest
from msgspec.structs import replace

from acreplay.emitter import truncation
from acreplay.emitter.dialects import DIALECTS, TelemetryFormat
from acreplay.emitter.encodings import otlp_json, otlp_proto
from acreplay.emitter.encodings.documents import build_document
from acreplay.emitter.encodings.jsonl import encode_json_lines
from acreplay.emitter.limits import CLOUDWATCH_RECORD_LIMITS
from acreplay.emitter.metrics import measure_turn
from acreplay.export.otlp import encode_otlp_items
from acreplay.model.body_templates import TEXT, VALUE, BodyTemplate
from acreplay.model.telemetry import LogRecord, to_json
from tests.support import otlp
from tests.support.aws import check_emf, count_fields
from tests.support.logs import GOLDEN_NAMES, load_golden


def generate_json_value(random, depth=0):
    leaves = [
        None,
        True,
        0,
        -(2**63),
        2**53 + 1,
        0.1,
        "",
        'é"\\\n\0\u2028😀',
        "x" * random.randrange(3000),
    ]
    kind = random.choice(["leaf", "list", "map"] if depth < 4 else ["leaf"])
    children = [
        generate_json_value(random, depth + 1)
        for _ in range(random.randrange(5) * (kind != "leaf"))
    ]
    return {
        "leaf": random.choice(leaves),
        "list": children,
        "map": {f"k{index}": child for index, child in enumerate(children)},
    }[kind]


def round_trip_items(signal, encoding, trace, items):
    request = encoding.encode_request(signal, {trace.resource: items})
    return otlp.flatten_request(signal, otlp.parse_request(signal, request, encoding is otlp_json))


def round_trip_trace(encoding, trace):
    spans = [
        round_trip_items("traces", encoding, trace, {span.scope: [encoding.encode_span(span)]})
        for span in trace.spans
    ]
    records = [
        round_trip_items("logs", encoding, trace, {record.scope: [encoding.encode_record(record)]})
        for record in trace.records
    ]
    return [document for [document] in spans + records]


@pytest.mark.parametrize("seed", range(30))
def test_otlp_json_and_protobuf_match_flat_documents(seed):
    random = Random(seed)
    turn = random.choice(load_golden(random.choice(GOLDEN_NAMES)).fold_turns())
    for tool in turn.tool_calls:
        tool.input = {"value": generate_json_value(random)}
    telemetry_format = TelemetryFormat(
        random.choice(list(DIALECTS)), random.choice(["split", "unified"])
    )
    trace = telemetry_format.build_trace(turn)
    expected = [
        json.loads(line)
        for line in encode_json_lines([turn], telemetry_format, "docs").splitlines()
    ]
    assert round_trip_trace(otlp_json, trace) == round_trip_trace(otlp_proto, trace) == expected
    for points in measure_turn(turn):
        requests = [
            encoding.encode_request(
                "metrics", {trace.resource: {"s": encoding.encode_metrics(points)}}
            )
            for encoding in (otlp_json, otlp_proto)
        ]
        assert otlp.parse_request("metrics", requests[0], True) == otlp.parse_request(
            "metrics", requests[1]
        )


def generate_structure(random, arguments, depth=0):
    """Return a template's structure with its expected body, and append to `arguments`."""
    kind = random.choice(["list", "map", "text", "value", "constant"][2 * (depth > 4) :])
    if kind == "constant":
        return (constant := generate_json_value(random, 3)), constant
    if kind in ("text", "value"):
        text = random.choice('x"é😀\0') * random.choice([0, 1, 100, 127, 128, 16_380, 16_384])
        arguments.append(text if kind == "text" else generate_json_value(random, 2))
        return (TEXT if kind == "text" else VALUE), arguments[-1]
    children = [
        generate_structure(random, arguments, depth + 1) for _ in range(random.randrange(4))
    ]
    structures, bodies = [child[0] for child in children], [child[1] for child in children]
    if kind == "list":
        return structures, bodies
    return tuple(dict(zip("a%\0", values, strict=False)) for values in (structures, bodies))


@pytest.mark.parametrize("seed", range(100))
def test_template_is_encoded_as_its_body(seed):
    random, arguments = Random(seed), []
    structure, body = generate_structure(random, arguments)
    fields = "scope", "0" * 32, "0" * 16, 1, {"event.name": "event"}
    record = LogRecord(*fields, arguments, BodyTemplate({"key": structure}))
    assert record.build_body() == {"key": body}
    for encoding in (otlp_json, otlp_proto):
        expected = encoding.encode_record(LogRecord(*fields, [{"key": body}]))
        assert encoding.encode_record(record) == expected


def test_values_unsupported_by_otlp_are_encoded_as_json_text():
    [turn, _] = load_golden("trio_client").fold_turns()
    turn.tool_calls[0].input = {"big": 2**64, "deep": json.loads("[" * 200 + "]" * 200)}
    trace = TelemetryFormat().build_trace(turn)
    documents = round_trip_trace(otlp_proto, trace)
    assert documents == round_trip_trace(otlp_json, trace)
    assert f'"big": "{2**64}"' in json.dumps(documents)


def make_long_turn(tool_call_count):
    [turn, _] = load_golden("trio_client").fold_turns()
    first_call = turn.model_calls[0]
    tool = replace(first_call.tool_calls[0], short_name="足し算")
    first_call.tool_calls = [replace(tool, id=f"toolu_{index}") for index in range(tool_call_count)]
    return turn


def test_emf_events_respect_limits_and_preserve_totals():
    events = [
        json.loads(line)
        for line in encode_json_lines([make_long_turn(250)], TelemetryFormat(), "emf").splitlines()
    ]
    for event in events:
        check_emf(event)
    assert sum(event.get("strands.tool.call_count", 0) for event in events) == 250
    assert sum(len(event.get("strands.tool.duration", ())) for event in events) == 250


@pytest.mark.parametrize("dialect", DIALECTS)
def test_long_turn_stays_within_attribute_count_limit(dialect):
    spans = TelemetryFormat(dialect, "unified").build_trace(make_long_turn(200)).spans
    assert max(len(span.attributes) for span in spans) < 128
    assert all(part in to_json(spans[0]) for part in ("First?", "It is 3.", "session.id"))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("tool_call_count", [40, 50, 60, 200])
def test_io_records_for_cloudwatch_stay_within_the_field_limit(dialect, tool_call_count):
    turn = make_long_turn(tool_call_count)
    trace = TelemetryFormat(dialect, "split").build_trace(turn)
    items = encode_otlp_items("logs", turn, trace, otlp_proto, CLOUDWATCH_RECORD_LIMITS)
    records = [item.source or record for item, record in zip(items, trace.records, strict=True)]
    field_counts = [count_fields(body) for r in records if "input" in (body := r.build_body())]
    assert max(field_counts) <= CLOUDWATCH_RECORD_LIMITS.body_fields


def test_field_limit_truncation_preserves_prompt_and_answer():
    record = truncation.truncate_to_field_limit(
        TelemetryFormat().build_trace(make_long_turn(200)).records[0], 160
    )
    assert 150 < count_fields(record.build_body()) <= 160
    assert "First?" in to_json(record.build_body()["input"])
    assert "It is 3." in record.build_body()["output"]["messages"][-1]["content"]["message"]


@pytest.mark.parametrize("seed", range(40))
def test_truncated_record_is_within_limit_marked_and_valid_json(seed):
    def get_size(item):
        return len(to_json(build_document(item, {})).encode())

    random = Random(seed)
    large_value = random.choice(
        ["語" * 40_000, list(range(30_000)), dict.fromkeys(map(str, range(9000)))]
    )
    body = {"content": to_json([generate_json_value(random), large_value]), "id": "toolu_1"}
    record, limit = (
        LogRecord("scope", "0" * 32, "0" * 16, 1, {}, [body]),
        random.randint(20_000, 90_000),
    )
    truncated = truncation.truncate_to_limit(record, get_size, limit)
    assert get_size(truncated) <= limit < get_size(record)
    assert (truncated.build_body()["id"], truncated.attributes) == (
        "toolu_1",
        {"acreplay.cut": True},
    )
    assert " cut …]" in json.dumps(
        json.loads(truncated.build_body()["content"]), ensure_ascii=False
    )
    assert (
        truncation.truncate_to_limit(truncated, get_size, limit).attributes == truncated.attributes
    )
