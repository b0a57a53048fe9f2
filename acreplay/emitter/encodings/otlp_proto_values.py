"""Encodes attributes and log record bodies as OTLP's KeyValue and AnyValue protobuf messages."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from acreplay.emitter.encodings.otlp import INT64_RANGE, MAX_DEPTH, EncodingCache
from acreplay.emitter.encodings.protobuf import (
    FIXED64,
    HEADERS,
    VARINT,
    Enclosure,
    encode_bytes_field,
    encode_tag,
    encode_varint,
    get_affixes,
)
from acreplay.model.body_templates import TEXT, VALUE, BodyTemplate, list_parameters
from acreplay.model.telemetry import to_json

_STRING_FIELD, _ARRAY_FIELD, _KVLIST_FIELD = 1, 5, 6  # In AnyValue.
_ITEM_FIELD = 1  # In ArrayValue and KeyValueList.
_KEY_FIELD, _VALUE_FIELD = 1, 2  # In KeyValue.
_BODY_FIELD = 5  # In LogRecord.
_BOOL_TAG, _INT_TAG = encode_tag(2, VARINT), encode_tag(3, VARINT)
_DOUBLE_TAG = encode_tag(4, FIXED64)
_STRING_HEADERS, _ITEM_HEADERS = HEADERS[_STRING_FIELD], HEADERS[_ITEM_FIELD]
_VALUE_HEADERS = HEADERS[_VALUE_FIELD]
_KEY_FIELDS = EncodingCache[str](lambda key: encode_bytes_field(_KEY_FIELD, key.encode()))


def encode_pairs(
    pairs: Iterable[tuple[str, Any]], depth: int, headers: EncodingCache[int] = _ITEM_HEADERS
) -> bytes:
    """Encode `pairs` as the KeyValue messages of the repeated field that has `headers`."""
    parts: list[bytes] = []
    for key, value in pairs:
        if type(value) is str:
            data = value.encode()
            value_header = _STRING_HEADERS[len(data)]
        else:
            value_header, data = _encode_any_value(value, depth)
        size = len(value_header) + len(data)
        key_prefix = _KEY_FIELDS[key] + _VALUE_HEADERS[size]
        parts += headers[len(key_prefix) + size], key_prefix, value_header, data
    return b"".join(parts)


def _encode_any_value(value: Any, depth: int) -> tuple[bytes, bytes]:
    """Encode `value` as the single field of an AnyValue, and return its header and payload."""
    value_type = type(value)
    if value_type is dict and depth < MAX_DEPTH:
        data = encode_pairs(value.items(), depth + 1)
        return HEADERS[_KVLIST_FIELD][len(data)], data
    if value_type is int and value in INT64_RANGE:
        return _INT_TAG, encode_varint(value % 2**64)
    if (value_type is list or value_type is tuple) and depth < MAX_DEPTH:
        parts: list[bytes] = []
        for item in value:
            value_header, data = _encode_any_value(item, depth + 1)
            parts += _ITEM_HEADERS[len(value_header) + len(data)], value_header, data
        data = b"".join(parts)
        return HEADERS[_ARRAY_FIELD][len(data)], data
    if value_type is bool:
        return _BOOL_TAG, encode_varint(value)
    if value_type is float:
        return _DOUBLE_TAG, struct.pack("<d", value)
    data = (value if value_type is str else to_json(value)).encode()
    return (b"", b"") if value is None else (_STRING_HEADERS[len(data)], data)


type _NodeEncoder = Callable[[Sequence[Any]], bytes]
"""Encodes a node of a template, given all arguments of the template."""


@lru_cache(maxsize=256)
def compile_body_encoder(template: BodyTemplate) -> _NodeEncoder:
    """Return a function from the arguments of `template` to the `body` field of a LogRecord."""
    return _compile_node(template.structure, 0, ((_BODY_FIELD, b"", b""),), count())


def _compile_node(
    node: Any, depth: int, enclosure: Enclosure, indexes: Iterator[int]
) -> _NodeEncoder:
    """Compile the AnyValue `node` with its `enclosure`. `indexes` numbers the parameters."""
    if node is TEXT:
        return _compile_text(next(indexes), ((_STRING_FIELD, b"", b""), *enclosure))
    if node is VALUE:
        return _compile_value(next(indexes), depth, enclosure)
    if not any(list_parameters(node)):
        encoded = _compile_value(0, depth, enclosure)([node])
        return lambda _: encoded
    children: list[tuple[Any, Enclosure]]
    if type(node) is dict:
        field_number = _KVLIST_FIELD
        children = [
            (child, ((_VALUE_FIELD, b"", b""), (_ITEM_FIELD, _KEY_FIELDS[key], b"")))
            for key, child in node.items()
        ]
    else:
        field_number = _ARRAY_FIELD
        children = [(child, ((_ITEM_FIELD, b"", b""),)) for child in node]

    def compile_children(entries: list[tuple[Any, Enclosure]]) -> list[_NodeEncoder]:
        return [_compile_node(child, depth + 1, fields, indexes) for child, fields in entries]

    variable_indexes = [i for i, (child, _) in enumerate(children) if any(list_parameters(child))]
    start, end = variable_indexes[0], variable_indexes[-1] + 1
    prefix, suffix = (
        b"".join([encode(()) for encode in compile_children(constants)])
        for constants in (children[:start], children[end:])
    )
    enclosure = (field_number, prefix, suffix), *enclosure
    if end - start == 1:
        child, fields = children[start]
        return _compile_node(child, depth + 1, fields + enclosure, indexes)
    return _compile_sequence(compile_children(children[start:end]), enclosure)


def _compile_text(index: int, enclosure: Enclosure) -> _NodeEncoder:
    prefixes, suffix = get_affixes(enclosure)

    def encode_text(arguments: Sequence[Any]) -> bytes:
        data: bytes = arguments[index].encode()
        return prefixes[len(data)] + data + suffix

    return encode_text


def _compile_value(index: int, depth: int, enclosure: Enclosure) -> _NodeEncoder:
    prefixes, suffix = get_affixes(enclosure)

    def encode_value(arguments: Sequence[Any]) -> bytes:
        header, data = _encode_any_value(arguments[index], depth)
        return b"".join((prefixes[len(header) + len(data)], header, data, suffix))

    return encode_value


def _compile_sequence(encoders: list[_NodeEncoder], enclosure: Enclosure) -> _NodeEncoder:
    prefixes, suffix = get_affixes(enclosure)

    def encode_sequence(arguments: Sequence[Any]) -> bytes:
        data = b"".join([encode(arguments) for encode in encoders])
        return prefixes[len(data)] + data + suffix

    return encode_sequence
