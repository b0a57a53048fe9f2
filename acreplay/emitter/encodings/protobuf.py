"""The protobuf wire format.

A message is the concatenation of its fields. Each field starts with a tag, which combines its
number and its wire type.
"""

import struct
from collections.abc import Callable
from functools import Placeholder, lru_cache, partial

from acreplay.emitter.encodings.otlp import EncodingCache

VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5


def encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def encode_tag(field_number: int, wire_type: int) -> bytes:
    return encode_varint(field_number << 3 | wire_type)


def _create_header_cache(field_number: int) -> EncodingCache[int]:
    tag = encode_tag(field_number, LENGTH_DELIMITED)
    return EncodingCache(lambda length: tag + encode_varint(length))


HEADERS = [_create_header_cache(field_number) for field_number in range(16)]
"""The tag and length prefix of a length-delimited field, by field number and payload length."""


def encode_bytes_field(field_number: int, data: bytes) -> bytes:
    return HEADERS[field_number][len(data)] + data


def encode_varint_field(field_number: int, value: int) -> bytes:
    return encode_tag(field_number, VARINT) + encode_varint(value)


def create_fixed64_packer(*fields: tuple[int, str]) -> Callable[[float, float], bytes]:
    """Return a function that packs two 64-bit `fields`, each a (field number, struct code) pair."""
    first_tag, second_tag = (encode_tag(field_number, FIXED64) for field_number, _ in fields)
    pack = struct.Struct("<" + "".join(f"c{code}" for _, code in fields)).pack
    return partial(pack, first_tag, Placeholder, second_tag)


type Enclosure = tuple[tuple[int, bytes, bytes], ...]
"""Nested fields around one variable content, innermost first. Each has a field number, and the
constant bytes before and after the content in its payload."""


@lru_cache(maxsize=128)
def get_affixes(enclosure: Enclosure) -> tuple[EncodingCache[int], bytes]:
    """Return the bytes before the content of `enclosure`, by its length, and those after it."""

    def encode_prefix(length: int) -> bytes:
        encoded = b""
        for field_number, prefix, suffix in enclosure:
            length += len(prefix) + len(suffix)
            header = HEADERS[field_number][length]
            encoded, length = header + prefix + encoded, length + len(header)
        return encoded

    return EncodingCache(encode_prefix), b"".join([suffix for _, _, suffix in enclosure])
