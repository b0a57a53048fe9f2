"""The body templates of the Strands dialect's log records."""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from acreplay.model.body_templates import TEXT, VALUE, BodyTemplate


class MessageType(Struct, frozen=True, cache_hash=True):
    """A message of an I/O record or of a span event. Each of its `fields` is a string."""

    role: str
    fields: tuple[str, ...]


SYSTEM_MESSAGE = MessageType("system", ("content",))
USER_MESSAGE = MessageType("user", ("content",))
TOOL_RESULTS_MESSAGE = MessageType("tool", ("content",))
REPLY_MESSAGE = MessageType("assistant", ("message", "finish_reason"))
UNFINISHED_REPLY_MESSAGE = MessageType("assistant", ("message",))
TOOL_CALL_MESSAGES = (
    MessageType("tool", ("content", "role", "id")),
    MessageType("assistant", ("message", "id")),
)

_TEXT_BLOCK = {"text": TEXT}
_TOOL_USE_BLOCK = {"toolUse": {"toolUseId": TEXT, "name": TEXT, "input": VALUE}}
_TOOL_RESULT_BLOCK = {"toolResult": {"toolUseId": TEXT, "status": TEXT, "content": [_TEXT_BLOCK]}}
_FUNCTION_CALL = {"type": "function", "id": TEXT, "function": {"name": TEXT, "arguments": VALUE}}

TOOL_MESSAGE_TEMPLATE = BodyTemplate({"content": [_TEXT_BLOCK], "id": TEXT})


@lru_cache(maxsize=64)
def get_io_template(*message_types: MessageType) -> BodyTemplate:
    """The arguments are the fields of each message. The last message is the output."""
    *inputs, output = [
        {"role": message_type.role, "content": dict.fromkeys(message_type.fields, TEXT)}
        for message_type in message_types
    ]
    return BodyTemplate({"input": {"messages": inputs}, "output": {"messages": [output]}})


@lru_cache(maxsize=128)
def get_agent_template(tool_count: int, *usage_keys: str) -> BodyTemplate:
    """The arguments are the prompt, each tool call and result, the reply's fields and the usage."""
    contents = [{"message": TEXT, "tool.result": TEXT}] * tool_count
    contents.append(dict.fromkeys(REPLY_MESSAGE.fields, TEXT))
    usage_fields = {"usage": dict.fromkeys(usage_keys, VALUE)} if usage_keys else {}
    return BodyTemplate({
        "input": {"messages": [{"role": "user", "content": {"content": TEXT}}]},
        "output": {"messages": [{"role": "assistant", "content": item} for item in contents]},
        **usage_fields,
    })  # fmt: skip


@lru_cache(maxsize=64)
def get_user_message_template(result_count: int, text_count: int) -> BodyTemplate:
    """The arguments are the id, status and output of each tool call, and then the texts."""
    blocks = [*[_TOOL_RESULT_BLOCK] * result_count, *[_TEXT_BLOCK] * text_count]
    return BodyTemplate({"content": blocks})


@lru_cache(maxsize=64)
def get_choice_template(text_count: int, tool_count: int, reason: str | None) -> BodyTemplate:
    """The arguments are the texts, and then the id, name and input of each tool call."""
    message: dict[str, Any] = {"role": "assistant"}
    if text_count or not tool_count:
        message["content"] = [_TEXT_BLOCK] * text_count
    if tool_count:
        message["tool_calls"] = [_FUNCTION_CALL] * tool_count
    finish_fields = {} if reason is None else {"finish_reason": reason}
    return BodyTemplate({"message": message, "index": 0, **finish_fields})


@lru_cache(maxsize=64)
def get_assistant_message_template(text_count: int, tool_count: int) -> BodyTemplate:
    """The arguments are those of `get_choice_template`, and then those of the tool calls again."""
    blocks = [*[_TEXT_BLOCK] * text_count, *[_TOOL_USE_BLOCK] * tool_count]
    return BodyTemplate({"content": blocks, "tool_calls": [_FUNCTION_CALL] * tool_count})
