"""Checks the dialects against independent implementations: strands-agents-evals and ADOT."""

import json
import re

import pytest
from openinference.semconv import trace as openinference
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from strands_evals.extractors.skills import extract_selected_skills
from strands_evals.mappers import (
    CloudWatchLogsParser,
    StrandsInMemorySessionMapper,
    detect_otel_mapper,
)
from strands_evals.types.trace import AgentInvocationSpan, ToolExecutionSpan

from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings.jsonl import encode_json_lines
from acreplay.export.providers import end_span
from tests.support.logs import load_golden
from tests.support.strands_run import split_by_adot

SCENARIO_NAMES = [
    "client_two_turns",
    "tool_errors",
    "parallel_subagents",
    "nested_subagents",
    "api_error",
]


def encode_documents(turns, *format_args):
    lines = encode_json_lines(list(turns), TelemetryFormat(*format_args), "docs")
    return [json.loads(line) for line in lines.splitlines()]


def build_sdk_spans(turns, dialect):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for turn in turns:
        for span in TelemetryFormat(dialect, "unified").build_trace(turn).spans:
            end_span(provider, span)
    return exporter.get_finished_spans()


def map_to_session(turns, dialect, layout):
    """Return the session that strands-agents-evals reads from `turns`.

    `CloudWatchLogsParser` drops span events, so the unified Strands layout is passed as SDK spans.
    """
    if (dialect, layout) == ("strands", "unified"):
        spans, mapper = build_sdk_spans(turns, dialect), StrandsInMemorySessionMapper()
    else:
        spans = CloudWatchLogsParser(encode_documents(turns, dialect, layout)).parse()
        mapper = detect_otel_mapper(spans)
    return mapper.map_to_session(spans, turns[0].session_id)


def parse_with_strands_evals(turns, dialect, layout):
    """Yield the agents and tool calls of each trace."""
    for trace in map_to_session(turns, dialect, layout).traces:
        yield (
            [
                (span.user_prompt, span.agent_response)
                for span in trace.spans
                if isinstance(span, AgentInvocationSpan)
            ],
            {
                span.tool_call.tool_call_id: (
                    span.tool_call.name,
                    span.tool_call.arguments,
                    span.tool_result.content,
                )
                for span in trace.spans
                if isinstance(span, ToolExecutionSpan)
            },
        )


@pytest.mark.parametrize("name", SCENARIO_NAMES)
@pytest.mark.parametrize(
    ("dialect", "layout"),
    [
        ("strands", "split"),
        ("strands", "unified"),
        ("openinference", "unified"),
        ("genai", "unified"),
    ],
)
def test_strands_evals_parses_prompts_answers_and_tool_results(name, dialect, layout):
    turns = load_golden(name).fold_turns()
    for turn, (agents, tools) in zip(
        turns, parse_with_strands_evals(turns, dialect, layout), strict=True
    ):
        expected = [(agent.prompt, agent.answer) for agent in turn.agents()]
        # The mapper for the split layout produces one agent per trace.
        assert agents == (expected[:1] if layout == "split" else expected)
        assert tools == {
            tool.id: (tool.short_name, tool.input, tool.output)
            for agent in turn.agents()
            for tool in agent.tool_calls
        }


@pytest.mark.parametrize("name", SCENARIO_NAMES)
@pytest.mark.parametrize("dialect", ["openinference", "genai"])
def test_split_layout_matches_adot_output_for_unified_layout(name, dialect):
    def normalize_content(documents):
        # Two differences are intended. ADOT leaves a genai agent's prompt and answer wrapped as
        # messages, and it assigns the role user to every OpenInference input message.
        agent_span_ids = {
            document["spanId"]
            for document in documents
            if "gen_ai.task.input" in document["attributes"]
        }
        documents = [
            document
            for document in documents
            if not ("body" in document and document["spanId"] in agent_span_ids)
        ]
        for document in documents if dialect == "openinference" else ():
            for message in document.get("body", {}).get("input", {}).get("messages", ()):
                del message["role"]
        return {
            (document["spanId"], "body" in document): (document["attributes"], document.get("body"))
            for document in documents
        }

    turns = load_golden(name).fold_turns()
    assert normalize_content(encode_documents(turns, dialect, "split")) == normalize_content(
        split_by_adot(build_sdk_spans(turns, dialect))
    )


@pytest.mark.parametrize("dialect", ["strands", "openinference", "genai"])
def test_strands_evals_extracts_the_body_of_a_forked_skill(dialect):
    # The mapper for the split layout reads the next call's input, which never had this body.
    turns = load_golden("forked_skill").fold_turns()
    [tool] = turns[0].tool_calls
    [skill] = extract_selected_skills(map_to_session(turns, dialect, "unified"))
    assert skill.name == tool.skill_name
    assert skill.body.startswith("Base directory for this skill")
    assert tool.subagent.prompt.strip() in skill.body


def collect_string_constants(*namespaces):
    return {
        value
        for namespace in namespaces
        for value in vars(namespace).values()
        if isinstance(value, str)
    }


@pytest.mark.parametrize("dialect", ["openinference", "genai"])
def test_attribute_names_match_semantic_conventions(dialect):
    namespaces = [
        getattr(openinference, f"{prefix}Attributes") for prefix in ("Span", "Message", "ToolCall")
    ]
    published = (
        collect_string_constants(gen_ai_attributes)
        if dialect == "genai"
        else collect_string_constants(*namespaces)
    )
    # Attributes of AWS's generic parser, then general OpenTelemetry attributes.
    published |= {"gen_ai.task.input", "gen_ai.task.output"}
    published |= {"session.id", "error.type", "server.address", "server.port"}
    turns = [turn for name in SCENARIO_NAMES for turn in load_golden(name).fold_turns()]
    names = {name for span in encode_documents(turns, dialect) for name in span["attributes"]}
    parts = {part for name in names for part in re.split(r"\.\d+\.", name)}
    assert {part for part in parts if not part.startswith("acreplay.")} - published == set()
