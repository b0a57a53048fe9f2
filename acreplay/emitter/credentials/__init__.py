"""Finds and masks credentials in text and in JSON values.

A credential is recognised by its own format (`formats`), by its position in a known syntax
(`positions`), or by the name that it is assigned to (`assignments`). `names` and `values` judge
the candidates, and `scanner` runs all rules in one pass.
"""

from collections.abc import Callable
from typing import Any

from acreplay.emitter.credentials.names import classify_name
from acreplay.emitter.credentials.scanner import find_credential_spans
from acreplay.emitter.credentials.values import MASK, is_credential

__all__ = ["MASK", "mask_credentials", "mask_credentials_in_json"]

_SECRET_DATA_NAME = "kubernetes_secret_password"
_PAIR_NAME_FIELDS = {
    "value": ("name", "key"),
    "Value": ("Name", "Key"),
    "ParameterValue": ("ParameterKey",),
}


def mask_credentials(text: str) -> str:
    """Return `text` with each credential replaced by `MASK`. Masking it again changes nothing."""
    while spans := find_credential_spans(text):
        starts, ends = zip(*spans, strict=True)
        parts = zip((0, *ends), (*starts, len(text)), strict=True)
        if (masked := MASK.join(text[start:end] for start, end in parts)) == text:
            break
        text = masked
    return text


def mask_credentials_in_json(
    value: Any, mask_text: Callable[[str], str] = mask_credentials, name: str = ""
) -> Any:
    """Return a masked copy of the JSON `value`, whose own field name is `name`.

    A string whose field name marks it as a credential becomes `MASK`. Every other string and every
    key passes through `mask_text`.
    """
    if isinstance(value, str):
        return _mask_field(name[-64:], value, mask_text)
    if isinstance(value, dict):
        return {
            mask_text(key): mask_credentials_in_json(
                item, mask_text, _get_field_name(value, key, name)
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        if len(value) > 1 and all(isinstance(item, str) for item in value):
            value = _mask_joined_items(_mask_joined_items(value, "\n"), " ")
        return [mask_credentials_in_json(item, mask_text, name) for item in value]
    return value


def _mask_field(name: str, value: str, mask_text: Callable[[str], str]) -> str:
    if name.lower().endswith(("cookie", "authorization")):
        header = f"{name}: "
        value = mask_credentials(header + value)[len(header) :] if name.isascii() else value
    sensitivity = classify_name(name)
    return MASK if sensitivity and is_credential(value, sensitivity, name) else mask_text(value)


def _get_field_name(fields: dict[str, Any], key: str, parent_name: str) -> str:
    """Return the name that describes `fields[key]`, which a sibling or the parent can give."""
    if parent_name == _SECRET_DATA_NAME or (
        key in ("data", "stringData") and fields.get("kind") == "Secret"
    ):
        return _SECRET_DATA_NAME
    for name_field in _PAIR_NAME_FIELDS.get(key, ()):
        if isinstance(name := fields.get(name_field), str):
            return name
    return key


def _mask_joined_items(items: list[str], separator: str) -> list[str]:
    """Mask `items` as one text, such as the lines of a patch or the arguments of a command."""
    if not (spans := find_credential_spans(separator.join(items))[::-1]):
        return items
    masked_items, item_start = [], 0
    for item in items:
        parts, position, item_end = [], 0, item_start + len(item)
        while spans and spans[-1][0] < item_end:
            start, end = spans[-1]
            if end > item_start:
                parts.append(item[position : max(0, start - item_start)])
                position = end - item_start
            if end > item_end:
                break
            spans.pop()
        masked_items.append(MASK.join([*parts, item[position:]]))
        item_start = item_end + len(separator)
    return masked_items
