"""Masks the events of a recording, so that they fold to the masked turns of the original.

The masker is pure and incremental, and `mask_event` never raises. It changes no sequence number
or time. `model.event_schemas` declares the fields that it retains; all others are dropped.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, TypedDict

import msgspec
from msgspec import inspect

from acreplay.emitter.custom_patterns import SUBAGENT_TYPE_KEY, omit_text
from acreplay.emitter.fold.content import get_prompt_text, get_result_text, strip_base64_data
from acreplay.emitter.fold.transcript_rows import is_prompt_row
from acreplay.emitter.masking import Privacy
from acreplay.model import event_kinds, event_schemas, events, frames
from acreplay.model.events import DECODE_ERRORS, Event, decode_json, encode_json
from acreplay.model.nesting import limit_value_depth
from acreplay.model.telemetry import normalize_resource_attributes, thaw_resource_items

DAMAGED_BODY = b"<damaged>"
"""Replaces a body that doesn't match its schema. The fold reports it as it does the original."""
SCHEMA_ERRORS = (*DECODE_ERRORS, AttributeError, KeyError, TypeError, ValueError)

type _Handler = Callable[[EventMasker, Any], Any]
type _HandlersByType = dict[type, _Handler]
"""The handlers of one field for `str`, `list` and `dict` values. A missing type is invalid."""

_JSON_DECODER = msgspec.json.Decoder()
_SCALAR_TYPES = frozenset({int, float, bool, type(None)})
_MAX_TRACKED_PROMPTS = 128


class EventMasker:
    """Masks the events of one recording, which must be passed in order."""

    def __init__(self, privacy: Privacy) -> None:
        self._privacy = privacy
        self._recent_prompts: deque[tuple[str, str]] = deque(maxlen=_MAX_TRACKED_PROMPTS)
        """The original and the masked text of the application's latest prompts."""

    def mask_events(self, recording: Iterable[Event]) -> list[Event]:
        return [*map(self.mask_event, recording)]

    def mask_event(self, event: Event) -> Event:
        try:
            body = encode_json(self.mask_frame(event.kind, decode_retained_fields(event)))
        except SCHEMA_ERRORS:
            body = DAMAGED_BODY
        return Event(event.seq, event.time, self._privacy.mask_identifier(event.kind), body)

    def mask_frame(self, kind: str, frame: Any) -> dict[str, Any]:
        """Mask the decoded body of an event of `kind`. Raises one of `SCHEMA_ERRORS`."""
        masked_frame: dict[str, Any] = _build_body_handler(kind)(self, frame)
        return masked_frame

    def _mask_identifier(self, identifier: str) -> str:
        return self._privacy.mask_identifier(identifier)

    def _mask_session_id(self, session_id: str) -> str:
        return self._privacy.mask_session_id(session_id)

    def _mask_group_key(self, value: str) -> str:
        return self._privacy.mask_group_key(value.strip())

    def _mask_tags(self, tags: dict[str, Any]) -> dict[str, str]:
        return self._privacy.mask_tags(msgspec.convert(tags, dict[str, str]))

    def _mask_metadata(self, text: str) -> str:
        return self._privacy.mask_text(text)

    def _mask_resource(self, attributes: dict[str, Any]) -> Any:
        return self._privacy.mask_value(
            thaw_resource_items(normalize_resource_attributes(attributes))
        )

    def _mask_text(self, text: str) -> str:
        return self._privacy.mask_text(text) if self._privacy.content else omit_text(text)

    def _mask_definition(self, text: str) -> str:
        return self._privacy.mask_definition(text) if self._privacy.content else omit_text(text)

    def _mask_json(self, value: Any) -> Any:
        if self._privacy.content:
            return self._privacy.mask_value(limit_value_depth(value))
        if isinstance(value, dict) and isinstance(name := value.get(SUBAGENT_TYPE_KEY), str):
            return {SUBAGENT_TYPE_KEY: self._mask_identifier(name)}
        return omit_text(value) if isinstance(value, str) else {}

    def _mask_schema(self, schema: Any) -> Any:
        if not self._privacy.content:
            return {}
        schema_json = encode_json(limit_value_depth(schema)).decode()
        return _JSON_DECODER.decode(self._privacy.mask_schema(schema_json))

    def _mask_prompt(self, content: Any) -> str:
        text = _convert_to_prompt_text(content)
        self._recent_prompts.append((text, masked_text := self._mask_text(text)))
        return masked_text

    def _mask_echoed_prompt(self, content: Any) -> str:
        """Mask the CLI's copy of one or more prompts, which the fold matches to them by text."""
        text = _convert_to_prompt_text(content)
        for prompt, masked_prompt in reversed(self._recent_prompts):
            if prompt == text:
                return masked_prompt
        masked_parts, offset = [], 0
        for prompt, masked_prompt in self._recent_prompts:
            end = offset + len(prompt)
            if text.startswith(prompt, offset) and text[end : end + 1] in ("\n", ""):
                masked_parts.append(masked_prompt)
                offset = end + 1
                if end == len(text):
                    return "\n".join(masked_parts)
        masked_text = self._mask_text(text)
        # A text that matched no prompt must not match one after masking.
        is_ambiguous = any(masked_text == masked for _, masked in self._recent_prompts)
        return masked_text + " " * is_ambiguous


def _convert_to_prompt_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return get_prompt_text(msgspec.convert(content, list[frames.ContentBlock]))


def _flatten_result(block: dict[str, Any]) -> dict[str, Any]:
    """Replace a tool result by the text that replay shows: no media and no encrypted data."""
    content = block.get("content")
    if content is None or isinstance(content, str):
        return block
    if isinstance(content, dict) and str(content.get("type")).endswith("_error"):
        block["is_error"] = True
    return block | {"content": get_result_text(content)}


def _strip_media(source: dict[str, Any]) -> dict[str, Any]:
    return strip_base64_data(source) if source.get("type") == "base64" else source


def _require_agent_id(report: dict[str, Any]) -> dict[str, Any]:
    """Drop the result of any tool but Agent, such as a whole file of which the model saw a part."""
    return report if "agentId" in report else frames.select_keys(report, ("commandName",))


_PREPROCESSORS: dict[type, Callable[[dict[str, Any]], dict[str, Any]]] = {
    frames.ContentBlock: _flatten_result,
    frames.SubagentReport: _require_agent_id,
    event_schemas.MediaSource: _strip_media,
}
_LEAF_HANDLERS: dict[tuple[type, str], _Handler] = {
    **dict.fromkeys(event_schemas.IDENTIFIER_FIELDS, EventMasker._mask_identifier),
    **dict.fromkeys(event_schemas.SESSION_ID_FIELDS, EventMasker._mask_session_id),
    **dict.fromkeys(event_schemas.GROUP_KEY_FIELDS, EventMasker._mask_group_key),
    **dict.fromkeys(event_schemas.METADATA_FIELDS, EventMasker._mask_metadata),
    (events.Started, "system_prompt"): EventMasker._mask_definition,
    (frames.Attachment, "system_prompt"): EventMasker._mask_definition,
    (frames.Attachment, "context_source"): EventMasker._mask_definition,
    (frames.ToolDefinition, "description"): EventMasker._mask_definition,
    (frames.ToolSchema, "input_schema"): EventMasker._mask_schema,
    (event_schemas.McpTool, "input_schema"): EventMasker._mask_schema,
}
_ECHOED_PROMPT_FIELDS = {(frames.Attachment, "prompt"), (frames.HookInput, "prompt")}


def decode_retained_fields(event: Event) -> dict[str, Any]:
    """Decode the body of `event`, skipping most of the fields that masking drops."""
    return decode_json(_build_body_decoder(event.kind), event.body)


@lru_cache(maxsize=256)
def _build_body_decoder(kind: str) -> msgspec.json.Decoder[dict[str, Any]]:
    struct = event_schemas.BODY_TYPES.get(kind, event_schemas.Envelope)
    return msgspec.json.Decoder(_build_dict_type(struct, _build_body_fields(kind)))


def _build_dict_type(struct: type, keys: Iterable[str]) -> Any:
    """Return a TypedDict of `keys`, with a nested one for each struct field of `struct`."""
    types: dict[str, Any] = dict.fromkeys(keys, Any)
    for field in msgspec.structs.fields(struct):
        if inspect.is_struct_type(field.type) and field.type not in _PREPROCESSORS:
            nested_type = _build_dict_type(field.type, _build_field_handlers(field.type))
            types[field.encode_name] = nested_type | None
    return TypedDict("Fields", types, total=False)  # type: ignore[operator]


@lru_cache(maxsize=256)
def _build_body_handler(kind: str) -> _Handler:
    return _build_object_handler(_build_body_fields(kind))


@lru_cache(maxsize=256)
def _build_body_fields(kind: str) -> dict[str, _HandlersByType]:
    struct = event_schemas.BODY_TYPES.get(kind, event_schemas.Envelope)
    fields = _build_field_handlers(event_schemas.Envelope) | _build_field_handlers(struct)
    if kind == event_kinds.APP_USER:
        fields["message"] = _build_prompt_message_handlers(EventMasker._mask_prompt)
    return fields


def _build_prompt_message_handlers(mask_prompt: _Handler) -> _HandlersByType:
    fields = _build_field_handlers(frames.MessageBody)
    return {
        dict: _build_object_handler(fields | {"content": {str: mask_prompt, list: mask_prompt}})
    }


def _build_object_handler(fields: dict[str, _HandlersByType]) -> _Handler:
    # Most fields are identifiers, and are masked without the call of a handler.
    identifier_keys = {k for k, v in fields.items() if v.get(str) is EventMasker._mask_identifier}

    def mask_object(masker: EventMasker, source: dict[str, Any]) -> dict[str, Any]:
        mask_identifier, masked = masker._privacy.mask_identifier, {}
        for key, value in source.items():
            if (value_type := type(value)) is str and key in identifier_keys:
                masked[key] = mask_identifier(value)
            elif key in fields:
                is_scalar = value_type in _SCALAR_TYPES
                masked[key] = value if is_scalar else fields[key][value_type](masker, value)
        return masked

    return mask_object


@cache
def _build_struct_handler(struct: type) -> _Handler:
    fields = _build_field_handlers(struct)
    mask_object = _build_object_handler(fields)
    if preprocess := _PREPROCESSORS.get(struct):
        return lambda masker, source: mask_object(masker, preprocess(source))
    if struct is frames.TranscriptRow:
        message_handlers = _build_prompt_message_handlers(EventMasker._mask_echoed_prompt)
        mask_prompt_row = _build_object_handler(fields | {"message": message_handlers})
        return lambda masker, row: (mask_prompt_row if _is_prompt(row) else mask_object)(
            masker, row
        )
    return mask_object


def _is_prompt(row: dict[str, Any]) -> bool:
    return row.get("type") == "user" and is_prompt_row(msgspec.convert(row, frames.TranscriptRow))


@cache
def _build_field_handlers(struct: type) -> dict[str, _HandlersByType]:
    """Return the handlers of each field of `struct`, by its JSON key."""
    extra_struct = event_schemas.EXTRA_FIELDS.get(struct)
    fields = dict(_build_field_handlers(extra_struct)) if extra_struct else {}
    for field in msgspec.structs.fields(struct):
        key = struct, field.name
        if key in _ECHOED_PROMPT_FIELDS:
            handlers: _HandlersByType = dict.fromkeys((str, list), EventMasker._mask_echoed_prompt)
        elif key == (events.Started, "resource"):
            handlers = {dict: EventMasker._mask_resource}
        elif key == (events.Started, "tags"):
            handlers = {dict: EventMasker._mask_tags}
        elif key in event_schemas.FIELD_TYPES:
            handlers = _build_lazy_field_handlers(event_schemas.FIELD_TYPES[key])
        else:
            handlers = _build_handlers(inspect.type_info(field.type), _LEAF_HANDLERS.get(key))
        fields[field.encode_name] = handlers
    return fields


def _build_lazy_field_handlers(annotation: Any) -> _HandlersByType:
    """The fold tolerates any value in such a field, so one that doesn't match becomes null."""
    handlers = _build_handlers(inspect.type_info(annotation), None)

    def mask_or_drop(masker: EventMasker, value: Any) -> Any:
        try:
            return handlers[type(value)](masker, value)
        except SCHEMA_ERRORS:
            return None

    return dict.fromkeys((str, list, dict), mask_or_drop)


def _build_handlers(info: inspect.Type, mask_leaf: _Handler | None) -> _HandlersByType:
    """Return the handlers for the type `info`. `mask_leaf` replaces the default for content."""
    match info:
        case inspect.StrType():
            return {str: mask_leaf or EventMasker._mask_text}
        case inspect.DateTimeType() | inspect.LiteralType():
            return {str: EventMasker._mask_identifier}
        case inspect.AnyType() | inspect.RawType():
            mask_json = mask_leaf or EventMasker._mask_json
            return {str: mask_leaf or EventMasker._mask_text, list: mask_json, dict: mask_json}
        case inspect.StructType(cls=struct):
            # Built on first use, because a struct can refer to itself.
            return {dict: lambda masker, value: _build_struct_handler(struct)(masker, value)}
        case inspect.UnionType(types=members):
            return {
                value_type: handler
                for member in members
                for value_type, handler in _build_handlers(member, mask_leaf).items()
            }
        case inspect.CollectionType(item_type=item_type):
            return {list: _build_list_handler(_build_handlers(item_type, mask_leaf))}
        case inspect.DictType(value_type=value_type):
            return {dict: _build_mapping_handler(_build_handlers(value_type, mask_leaf))}
    return {}


def _build_list_handler(handlers: _HandlersByType) -> _Handler:
    return lambda masker, items: [
        item if type(item) in _SCALAR_TYPES else handlers[type(item)](masker, item)
        for item in items
    ]


def _build_mapping_handler(handlers: _HandlersByType) -> _Handler:
    return lambda masker, items: {
        masker._mask_identifier(key): (
            item if type(item) in _SCALAR_TYPES else handlers[type(item)](masker, item)
        )
        for key, item in items.items()
    }
