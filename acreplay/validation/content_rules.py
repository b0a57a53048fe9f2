"""Rules that apply to all telemetry, whether it is sent to CloudWatch or directly to Evaluate."""

import re
from collections.abc import Iterator
from typing import Any

from acreplay.emitter.dialects.builder import ORPHAN_SCOPE
from acreplay.emitter.encodings.documents import Document
from acreplay.emitter.limits import MAX_EVALUATE_BYTES, MAX_EVALUATE_DOCUMENTS, MAX_JUDGE_TOKENS
from acreplay.model.events import encode_json
from acreplay.validation.context_texts import list_context_texts
from acreplay.validation.findings import Finding, build_finding
from acreplay.validation.span_parser import (
    JUDGED_KINDS,
    ParsedSpan,
    estimate_judged_tokens,
    estimate_tokens,
    find_first_text,
    get_declared_kind,
    get_ids,
    get_mapping,
    get_scope_name,
    get_session_id,
    is_span,
    is_transport_scope,
    parse_spans,
)

type Violation = tuple[str, str]
"""A (rule name, problem description) pair."""

_ID_PAIR_PATTERN = re.compile("[0-9a-f]{32}/[0-9a-f]{16}", re.IGNORECASE)
_VALID_TIMESTAMPS_NS = range(10**17, 2**63)


def check_content(documents: list[Document]) -> Iterator[Finding]:
    for document in documents:
        for rule, problem in _check_document(document):
            yield build_finding(rule, document, problem)
    spans, orphans = parse_spans(documents)
    spans = _exclude_orphan_turns(spans)
    for record in orphans:
        yield build_finding("record-orphan", record, "No span has the record's traceId and spanId.")
    traces: dict[str, list[ParsedSpan]] = {}
    for span in spans:
        traces.setdefault(get_ids(span.document)[0], []).append(span)
    for trace in traces.values():
        yield from _check_trace(trace)
    for rule, problem in _check_session(documents, spans):
        yield build_finding(rule, spans[0].document, problem)


def _exclude_orphan_turns(spans: list[ParsedSpan]) -> list[ParsedSpan]:
    """Return `spans` without those of orphan turns, which the service is meant to skip."""
    trace_ids = {
        get_ids(span.document)[0] for span in spans if get_scope_name(span.document) == ORPHAN_SCOPE
    }
    if not trace_ids:
        return spans
    return [span for span in spans if span.convention or get_ids(span.document)[0] not in trace_ids]


def _check_document(document: Document) -> Iterator[Violation]:
    if not get_scope_name(document):
        yield "scope-missing", "scope.name is missing, which fails the entire request."
    if not isinstance(document.get("attributes", {}), dict):
        yield "attributes", "attributes is not a map."
    if not _ID_PAIR_PATTERN.fullmatch("/".join(get_ids(document))):
        yield "ids", "traceId is not 32 hex digits, or spanId is not 16 hex digits."
    if is_span(document):
        start, end = document.get("startTimeUnixNano"), document.get("endTimeUnixNano")
    else:
        start = end = get_timestamp(document)
    if not (is_valid_timestamp(start) and is_valid_timestamp(end)):
        yield "times", "A timestamp is missing or not in nanoseconds, which fails the request."
    elif (start or 0) > (end or 0):
        yield "times", "endTimeUnixNano is less than startTimeUnixNano."


def get_timestamp(document: Document) -> Any:
    get = document.get
    return get("startTimeUnixNano") or get("timeUnixNano") or get("observedTimeUnixNano")


def is_valid_timestamp(value: Any) -> bool:
    return type(value) is int and value in _VALID_TIMESTAMPS_NS


def _check_session(documents: list[Document], spans: list[ParsedSpan]) -> Iterator[Violation]:
    if not spans:
        return
    if not any(span.kind or _has_unsupported_scope(span) for span in spans):
        if any(span.convention for span in spans):
            yield "agent-missing", "The session has no agent, tool or model span."
        else:
            yield "scope-unsupported", "No span in the session has a supported scope."
    if len(documents) > MAX_EVALUATE_DOCUMENTS:
        limit = f"{MAX_EVALUATE_DOCUMENTS:,}"
        yield (
            "session-size",
            f"The session has {len(documents):,} documents, over the {limit} limit.",
        )
    if (size := sum([len(encode_json(document)) for document in documents])) > MAX_EVALUATE_BYTES:
        yield "session-size", f"The session is {size:,} bytes, over the 200 MB limit."
    if size <= MAX_JUDGE_TOKENS:
        return
    token_count = estimate_judged_tokens(spans) + estimate_tokens(list_context_texts(spans))
    if token_count > MAX_JUDGE_TOKENS:
        yield (
            "session-tokens",
            f"The session has about {token_count:,} tokens, over {MAX_JUDGE_TOKENS:,}.",
        )


def _has_unsupported_scope(span: ParsedSpan) -> bool:
    """Return whether `span` is an agent or tool span under a scope that the service skips."""
    if span.kind or is_transport_scope(get_scope_name(span.document)):
        return False
    return get_declared_kind(span.document) in JUDGED_KINDS


def _check_trace(trace: list[ParsedSpan]) -> Iterator[Finding]:
    supported_spans = [span for span in trace if span.kind]
    if supported_spans and not any(
        "agent" in (span.kind, get_declared_kind(span.document)) for span in trace
    ):
        yield build_finding(
            "agent-missing", supported_spans[0].document, "The trace has no agent span."
        )
    session_id = next(filter(None, [get_session_id(span.document) for span in supported_spans]), "")
    model_spans = [span for span in supported_spans if span.kind == "model"]
    has_model_records = any(model_span.records for model_span in model_spans)
    seen_ids = set()
    for span in trace:
        violations = list(_check_span(span, session_id))
        if (ids := get_ids(span.document)) in seen_ids:
            violations.append(("ids", "Another span in the trace has the same spanId."))
        elif span.kind == "model":
            # Records are optional for model calls, but if some have one, a missing one was lost.
            if has_model_records and not (span.records or span.get_inline_messages("input")):
                violations.append(
                    ("record-missing", "The span has no record, unlike other model calls.")
                )
        elif span.kind and not any(rule == "body-shape" for rule, _ in violations):
            violations += _check_span_content(span, model_spans)
        seen_ids.add(ids)
        for rule, problem in violations:
            yield build_finding(rule, span.document, problem)


def _check_span(span: ParsedSpan, session_id: str) -> Iterator[Violation]:
    scope = get_scope_name(span.document)
    if scope and _has_unsupported_scope(span):
        yield "scope-unsupported", f"The service skips the scope {scope}."
    has_tool_name = "gen_ai.tool.name" in span.attributes or "tool.name" in span.attributes
    if has_tool_name and span.convention and span.kind != "tool":
        yield (
            "tool-name-stray",
            "The span is not a tool call, but AWS's CLI would evaluate it as one.",
        )
    if not span.kind:
        return
    if not (span_session_id := get_session_id(span.document)):
        yield "session-id", "The span has no session.id."
    elif {span_session_id, *filter(None, map(get_session_id, span.records))} != {session_id}:
        yield (
            "session-id",
            f"session.id of the span or its record is not the trace's, {session_id}.",
        )
    has_inline_output = span.convention == "strands" and span.get_inline_messages("output")
    if len(span.records) > 1 or (span.records and has_inline_output):
        yield "record-doubled", "The span's content is duplicated."
    for record in span.records:
        event_name = get_mapping(record, "attributes").get("event.name", scope)
        if get_scope_name(record) not in (scope, "") or event_name != scope:
            yield "record-scope", f"The record's scope or event.name is not {scope}."
        yield from _check_record_body(span, record.get("body"))


def _check_record_body(span: ParsedSpan, body: Any) -> Iterator[Violation]:
    if not isinstance(body, dict) or not body.keys() & {"input", "output"}:
        yield "body-shape", "The record's body is not a map with an input or an output."
        return
    for direction in ("input", "output"):
        messages = get_mapping(body, direction).get("messages") if direction in body else []
        if not isinstance(messages, list):
            yield "body-shape", f"The record's {direction}.messages is not a list."
        elif not all(get_mapping(message).keys() >= {"role", "content"} for message in messages):
            yield "body-shape", f"A message in the record's {direction} has no role or no content."
        elif span.convention == "strands":
            yield from dict.fromkeys(
                violation
                for message in messages
                for violation in _check_strands_message(span, direction, message)
            )


def _check_strands_message(
    span: ParsedSpan, direction: str, message: dict[str, Any]
) -> Iterator[Violation]:
    role, content = message["role"], message["content"]
    if isinstance(content, str) and re.match(r'\[\{\s*"(role|type)"', content):
        return  # Strands uses this format with the latest GenAI conventions.
    # AWS's own example uses a plain-text prompt.
    is_plain_prompt = (
        role in ("user", "system") and isinstance(content, str) and content[:2] != "[{"
    )
    if not (isinstance(content, dict) or is_plain_prompt):
        yield (
            "content-shape",
            f"A message in the record's {direction} has content that is not a map.",
        )
    expected_role = (
        "assistant" if direction == "output" else "tool" if span.kind == "tool" else role
    )
    if role != expected_role:
        yield (
            "message-role",
            f"A message in the record's {direction} has role {role}; expected {expected_role}.",
        )


def _check_span_content(span: ParsedSpan, model_spans: list[ParsedSpan]) -> Iterator[Violation]:
    if span.kind == "tool" and not span.tool_name:
        yield "tool-name", "The span has no tool name."
    if not (
        span.records or span.get_inline_messages("input") or span.get_inline_messages("output")
    ):
        uses_model_output = span.convention == "opentelemetry" and span.kind == "agent"
        if not (
            uses_model_output and any(model_span.get_output_text() for model_span in model_spans)
        ):
            yield "record-missing", "The span has no record and no inline content."
    elif span.kind == "tool":
        if not span.get_output_text():
            yield "tool-output", "The tool has no output."
    else:
        if any(role == "tool" for role, _ in span.get_messages("input")):
            yield "agent-input-role", "The agent's input has a message with the role tool."
        if not span.get_input_text():
            yield "agent-prompt", "The agent's input has no text from the user."
        if not (answer := span.get_output_text()):
            yield "agent-output", "The agent has no answer, which fails the entire session."
        elif (
            span.convention == "strands" and find_first_text(span.get_messages("output")) != answer
        ):
            yield "agent-answer", "Other text precedes the answer and may be evaluated instead."
