"""Parses flat documents as AgentCore Evaluations does, according to AWS's documentation.

The documents can come from any producer, so their structure is never assumed.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from acreplay.emitter.encodings.documents import Document
from acreplay.model.events import DECODE_ERRORS, encode_json

type Convention = Literal["strands", "opentelemetry", "openinference"]
type SpanKind = Literal["agent", "tool", "model"]
type Message = tuple[Any, Any]
"""A (role, content) pair."""
type JudgedTexts = tuple[str, str, str]
"""The tool name, which is empty for an agent, the input and the output of a span."""

JUDGED_KINDS = ("agent", "tool")
"""The kinds of the spans whose input and output a judge reads."""

_TRANSPORT_LIBRARIES = (
    "httpx", "urllib3", "urllib", "aiohttp_client", "starlette", "fastapi", "mcp", "botocore",
)  # fmt: skip
_KINDS_BY_ATTRIBUTE: tuple[tuple[str, dict[str, SpanKind]], ...] = (
    ("gen_ai.operation.name", {"invoke_agent": "agent", "execute_tool": "tool", "chat": "model"}),
    ("openinference.span.kind", {"AGENT": "agent", "TOOL": "tool", "LLM": "model"}),
    ("traceloop.span.kind", {"workflow": "agent", "tool": "tool"}),
    ("llm.request.type", {"chat": "model"}),
)
_CONTENT_ATTRIBUTES = {
    "input": (
        "gen_ai.tool.call.arguments", "input.value", "gen_ai.task.input", "traceloop.entity.input",
        "agentcore.invocation.user_prompt", "gen_ai.input.messages",
        "llm.input_messages.0.message.content",
    ),
    "output": (
        "gen_ai.tool.call.result", "output.value", "gen_ai.task.output", "traceloop.entity.output",
        "agentcore.invocation.agent_response", "gen_ai.output.messages",
        "llm.output_messages.0.message.content",
    ),
}  # fmt: skip
_BYTES_PER_TOKEN = 3


class ParsedSpan(Struct, eq=False):
    """A span document with its content records, convention and kind."""

    document: Document
    convention: Convention | None
    kind: SpanKind | None
    attributes: dict[str, Any]
    records: list[Document]

    @property
    def tool_name(self) -> Any:
        names = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
        return next(filter(None, map(self.attributes.get, names)), None)

    def get_messages(self, direction: str) -> list[Message]:
        """Return the `input` or `output` messages of the span's record, or else of the span."""
        for record in self.records[:1]:
            messages = get_mapping(record, "body", direction).get("messages")
            if isinstance(messages, list) and messages:
                return [
                    (message.get("role"), message.get("content"))
                    for message in messages
                    if isinstance(message, dict)
                ]
        return self.get_inline_messages(direction)

    def get_inline_messages(self, direction: str) -> list[Message]:
        """Return the `input` or `output` messages in the span's events or attributes."""
        messages: list[Message] = []
        attribute_maps = [self.attributes]
        events = self.document.get("events")
        for event in events if isinstance(events, list) else ():
            event_attributes = get_mapping(event, "attributes")
            attribute_maps.append(event_attributes)
            match str(get_mapping(event).get("name")).split("."), direction:
                case ["gen_ai", "choice"], "output":
                    messages.append(("assistant", event_attributes))
                case ["gen_ai", role, "message"], "input":
                    messages.append((role, event_attributes))
        role = "user" if direction == "input" else "assistant"
        values = [
            attributes[name]
            for attributes in attribute_maps
            for name in _CONTENT_ATTRIBUTES[direction]
            if name in attributes
        ]
        return messages or [(role, value) for value in values[:1]]

    def get_input_text(self) -> str:
        """Return the prompt of an agent span or the arguments of a tool span."""
        if self.kind == "tool" and "gen_ai.tool.call.arguments" in self.attributes:
            return extract_text(self.attributes["gen_ai.tool.call.arguments"])
        return find_first_text(
            reversed(self.get_messages("input")), None if self.kind == "tool" else "user"
        )

    def get_output_text(self) -> str:
        """Return the answer of an agent span or the result of a tool span."""
        return find_first_text(reversed(self.get_messages("output")))

    def get_judged_texts(self) -> JudgedTexts:
        return str(self.tool_name or ""), self.get_input_text(), self.get_output_text()


def find_first_text(messages: Iterable[Message], role: str | None = None) -> str:
    """Return the first text in `messages` of `role` that is not blank, or else ""."""
    for message_role, content in messages:
        if role in (None, message_role) and (text := extract_text(content)) and not text.isspace():
            return text
    return ""


def get_mapping(value: Any, *path: str) -> dict[str, Any]:
    """Return the dict at `path` in `value`, or an empty dict if there is none."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def get_scope_name(document: Document) -> str:
    name = scope.get("name") if isinstance(scope := document.get("scope"), dict) else None
    return name if isinstance(name, str) else ""


def get_session_id(document: Document) -> str:
    session_id = get_mapping(document, "attributes").get("session.id")
    return session_id if isinstance(session_id, str) else ""


def is_span(document: Document) -> bool:
    return "body" not in document and "timeUnixNano" not in document


def get_ids(document: Document) -> tuple[str, str]:
    return str(document.get("traceId")), str(document.get("spanId"))


def is_transport_scope(scope: str) -> bool:
    """Return whether `scope` is a transport library, which is skipped despite its prefix."""
    return (
        scope.removeprefix("opentelemetry.instrumentation.").partition(".")[0]
        in _TRANSPORT_LIBRARIES
    )


@lru_cache(maxsize=256)
def get_convention(scope: str) -> Convention | None:
    if scope in ("strands.telemetry.tracer", "strands-agents"):
        return "strands"
    if scope.startswith("opentelemetry.instrumentation.") and not is_transport_scope(scope):
        return "opentelemetry"
    return "openinference" if scope.startswith("openinference.instrumentation.") else None


def get_declared_kind(document: Document) -> SpanKind | None:
    """Return the span kind that the attributes of `document` declare, regardless of its scope."""
    attributes = get_mapping(document, "attributes")
    # MCP libraries label their protocol spans `execute_tool`, beside the agent's own tool span.
    if "mcp.method.name" in attributes and not get_convention(get_scope_name(document)):
        return None
    for name, kinds in _KINDS_BY_ATTRIBUTE:
        if isinstance(value := attributes.get(name), str) and value in kinds:
            return kinds[value]
    return None


def is_content_record(record: Document) -> bool:
    """Return whether `record` carries a span's content, as opposed to an ordinary log line."""
    body, scope = get_mapping(record, "body"), get_scope_name(record)
    if "input" in body or "output" in body:
        return True
    if (convention := get_convention(scope)) in (None, "strands"):
        return convention is not None
    return get_mapping(record, "attributes").get("event.name") == scope


def parse_spans(documents: Iterable[Document]) -> tuple[list[ParsedSpan], list[Document]]:
    """Return the spans in `documents`, and the content records that match no span."""
    spans: list[ParsedSpan] = []
    records: dict[tuple[str, str], list[Document]] = {}
    for document in documents:
        if is_span(document):
            convention = get_convention(get_scope_name(document))
            kind = convention and get_declared_kind(document)
            attributes = get_mapping(document, "attributes")
            spans.append(ParsedSpan(document, convention, kind, attributes, []))
        elif is_content_record(document):
            records.setdefault(get_ids(document), []).append(document)
    trace_ids_with_agent = {get_ids(span.document)[0] for span in spans if span.kind == "agent"}
    for span in spans:
        span.records = records.pop(ids := get_ids(span.document), [])
        if ids[0] not in trace_ids_with_agent and _is_fallback_agent_span(span):
            span.kind = "agent"
            trace_ids_with_agent.add(ids[0])
    return spans, [record for orphans in records.values() for record in orphans]


def _is_fallback_agent_span(span: ParsedSpan) -> bool:
    is_chain = span.attributes.get("openinference.span.kind") == "CHAIN"
    return "agentcore.invocation.user_prompt" in span.attributes or (
        is_chain and span.convention == "openinference"
    )


def extract_text(content: Any) -> str:
    """Return the text of a message's `content`, without the enclosing content blocks."""
    if isinstance(content, dict) and ("content" in content or "message" in content):
        content = content.get("content", content.get("message"))
    if isinstance(content, str) and content.startswith(("[{", "[]")):
        with suppress(*DECODE_ERRORS, UnicodeEncodeError):
            if (texts := _extract_block_texts(msgspec.json.decode(content))) is not None:
                return "\n".join(texts)
    if isinstance(content, list) and (texts := _extract_block_texts(content)) is not None:
        return "\n".join(texts)
    return content if isinstance(content, str) else encode_json(content).decode() if content else ""


def _extract_block_texts(blocks: list[Any]) -> list[str] | None:
    """Return the texts in `blocks`, or None if it is application data and not content blocks."""
    texts = []
    for block in blocks:
        match block:
            case {"text": str(text)} | {"type": "text", "content": str(text)}:
                texts.append(text)
            case {"parts": list(nested_blocks)} | {"toolResult": {"content": list(nested_blocks)}}:
                texts += _extract_block_texts(nested_blocks) or [extract_text(nested_blocks)]
            case {"toolUse": _} | {"type": "tool_call"} | {"reasoningContent": _}:
                pass
            case _:
                return None
    return texts


def estimate_judged_tokens(spans: Iterable[ParsedSpan]) -> int:
    """Return a conservative token estimate for the prompts, answers and tool calls in `spans`."""
    return estimate_tokens(["".join(s.get_judged_texts()) for s in spans if s.kind in JUDGED_KINDS])


def estimate_tokens(texts: Sequence[str]) -> int:
    return len("".join(texts).encode(errors="replace")) // _BYTES_PER_TOKEN + 10 * len(texts)
