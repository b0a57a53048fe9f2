"""Finds the text that only model spans contain, such as CLAUDE.md, for the token estimate."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from acreplay.model.events import DECODE_ERRORS
from acreplay.validation.span_parser import ParsedSpan, extract_text

_ROLE_ATTRIBUTE = re.compile(r"(llm\.input_messages\.\d+\.message)\.role")


def list_context_texts(spans: Sequence[ParsedSpan]) -> list[str]:
    """Return the distinct user messages of model calls that are no prompt and no tool output."""
    texts = {text for span in spans if span.kind == "model" for text in _iter_user_texts(span)}
    texts -= {span.get_input_text() for span in spans if span.kind == "agent"}
    texts -= {span.get_output_text() for span in spans if span.kind == "tool"}
    return sorted(texts)


def _iter_user_texts(span: ParsedSpan) -> Iterator[str]:
    attributes = span.attributes
    matches = filter(None, map(_ROLE_ATTRIBUTE.fullmatch, attributes))
    messages = [(attributes[m[0]], attributes.get(f"{m[1]}.content")) for m in matches]
    if not any(content for _, content in messages):
        messages = span.get_messages("input")
    for role, content in messages:
        if role == "user":
            yield from _split_message_list(content)


def _split_message_list(content: object) -> list[str]:
    """Return the user texts of `content`, which can be a `gen_ai.input.messages` list."""
    if isinstance(content, str) and content.startswith("[{"):
        with suppress(*DECODE_ERRORS, UnicodeEncodeError):
            content = msgspec.json.decode(content)
    if isinstance(content, list) and all(isinstance(m, dict) and "role" in m for m in content):
        return [extract_text(m.get("parts", m)) for m in content if m["role"] == "user"]
    return [extract_text(content)]
