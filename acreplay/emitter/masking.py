"""Masks or omits recorded content. All content that leaves the event log passes through here."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from acreplay.emitter import custom_patterns
from acreplay.emitter.custom_patterns import OMITTED_CONTENT
from acreplay.emitter.score_subjects import quote_prompt
from acreplay.emitter.turn_fields import FIELD_CLASSES, FieldClass, list_nodes
from acreplay.errors import SettingError
from acreplay.model.events import DECODE_ERRORS, ParentSpan, decode_json
from acreplay.model.scores import Score
from acreplay.model.telemetry import normalize_resource_attributes, thaw_resource_items, to_json
from acreplay.model.turns import ReplayWarning, ToolCall, Turn

_JSON_DECODER = msgspec.json.Decoder()
_MAX_CACHED_TEXT_LENGTH = 100
_PSEUDONYM_PATTERN = re.compile(r"masked-[0-9a-f]{32}")
# UUIDs, timestamps and the API's ids. Each occurs only once, so a cache can't speed up their scan.
_GENERATED_ID_PATTERN = re.compile(r"[0-9a-fTZ:.-]+|(?:msg|req|toolu)_(?:bdrk_|vrtx_)?[0-9A-Za-z]+")


class Privacy:
    """Masking settings for content that leaves the event log.

    `mask` redacts well-known credential formats. `patterns` are regular expressions whose matches
    are also redacted. If `content` is false, all text and tool input is omitted. `mask` and
    `content` default to their `ACREPLAY_*` variables, and `ACREPLAY_MASK` adds patterns.
    """

    def __init__(
        self, *, mask: bool | None = None, patterns: Sequence[str] = (), content: bool | None = None
    ) -> None:
        _check_flag("mask", mask)
        _check_flag("content", content)
        self._mask_argument, self._content_argument = mask, content
        self.mask = mask is None or bool(mask)
        self.patterns = _parse_patterns(patterns)
        self.content = content is None or bool(content)
        self._compiled_patterns = [*map(custom_patterns.compile_pattern, self.patterns)]
        self._mask_matches = partial(custom_patterns.mask_matches, self._compiled_patterns)
        self._recorded_session_ids: dict[str, str] = {}
        self._mask_short_text = lru_cache(maxsize=4096)(_mask_credentials)
        self.mask_identifier = lru_cache(maxsize=4096)(self._mask_identifier)
        self._mask_tag = lru_cache(maxsize=4096)(self._mask_tag_uncached)
        # System prompts and tool definitions are long and repeat in every turn.
        self.mask_definition = lru_cache(maxsize=256)(self.mask_text)
        self.mask_schema = lru_cache(maxsize=256)(self._mask_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_privacy, (self._mask_argument, self.patterns, self._content_argument)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Privacy) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def with_defaults(self, *, mask: bool, patterns: Sequence[str], content: bool) -> Privacy:
        """Return a copy with `patterns` added, and `mask` and `content` where they are unset."""
        return Privacy(
            mask=mask if self._mask_argument is None else self.mask,
            patterns=list(dict.fromkeys([*self.patterns, *patterns])),
            content=content if self._content_argument is None else self.content,
        )

    def mask_text(self, text: str) -> str:
        if self.mask:
            text = self._mask_credentials(text)
        return self._mask_matches(text) if self.patterns else text

    def mask_value(self, value: Any) -> Any:
        """Mask the JSON `value` by string content and field name."""
        if self.mask:
            value = _load_rules().mask_credentials_in_json(value, self._mask_credentials)
        if self.patterns:
            value = custom_patterns.rewrite_json_strings(value, self._mask_matches)
        return value

    def mask_group_key(self, value: str) -> str:
        """Return `value`, or its pseudonym if a pattern or a credential rule matches it."""
        if (
            self.patterns
            and custom_patterns.find_match_spans(self._compiled_patterns, value)
            and not _PSEUDONYM_PATTERN.fullmatch(value)
        ):
            return build_pseudonym(value)
        return self.mask_identifier(value)

    def mask_tags(self, tags: dict[str, str]) -> dict[str, str]:
        return dict(map(self._mask_tag, tags, tags.values(), strict=True))

    def _mask_tag_uncached(self, key: str, value: str) -> tuple[str, str]:
        """A `key` such as `password` marks `value` as a credential."""
        tag = {key: value}
        if self.mask and not _PSEUDONYM_PATTERN.fullmatch(value):
            tag = _load_rules().mask_credentials_in_json(tag, self._mask_credentials)
        is_clean = value in tag.values()
        masked_value = self.mask_group_key(value) if is_clean else build_pseudonym(value)
        return self.mask_identifier(key), masked_value

    def mask_session_id(self, session_id: str) -> str:
        """Mask `session_id` as a group key, and store it for `get_recorded_session_id`."""
        masked_id = self.mask_group_key(session_id)
        if masked_id != session_id:
            self._recorded_session_ids[masked_id] = session_id
        return masked_id

    def get_recorded_session_id(self, session_id: str) -> str:
        """Return the log's key for the `session_id` of a turn that this object masked."""
        return self._recorded_session_ids.get(session_id, session_id)

    def mask_turn(self, turn: Turn) -> Turn:
        """Mask `turn` in place and return it."""
        maskers_by_type = self._field_maskers
        for node in list_nodes(turn):
            for name, mask_field in maskers_by_type[type(node)]:
                if (value := getattr(node, name)) and (masked := mask_field(value)) is not value:
                    setattr(node, name, masked)
            if type(node) is ToolCall and node.requested_input == node.input:
                node.requested_input = None
        return turn

    def mask_warning(self, warning: ReplayWarning) -> ReplayWarning:
        mask_subject = self.mask_text if warning.kind == "gap" else self.mask_identifier
        return replace(warning, subject=mask_subject(warning.subject))

    def mask_score(self, score: Score, masked_prompt: str | None = None) -> Score:
        """Return a masked copy of `score`.

        A turn's subject quotes a truncated prompt, which no pattern can be relied on to match. The
        quote is rebuilt from `masked_prompt`, or removed.
        """
        subject, quote, _ = score.subject.partition(', "')
        if quote and masked_prompt is not None:
            subject = f"{subject}, {quote_prompt(masked_prompt)}"
        return replace(
            score,
            session_id=self.mask_session_id(score.session_id),
            subject=subject,
            label=score.label and self.mask_text(score.label),
            explanation=self._mask_optional_text(score.explanation),
            error=score.error and (self._mask_optional_text(score.error) or OMITTED_CONTENT),
        )

    def _mask_optional_text(self, text: str | None) -> str | None:
        return self.mask_text(text) if text and self.content else None

    def _mask_credentials(self, text: str) -> str:
        is_short = len(text) < _MAX_CACHED_TEXT_LENGTH
        return self._mask_short_text(text) if is_short else _mask_credentials(text)

    def _mask_identifier(self, identifier: str) -> str:
        """Return an id, name or enumeration value, or its pseudonym if it holds a credential."""
        if not self.mask or _GENERATED_ID_PATTERN.fullmatch(identifier):
            return identifier
        is_clean = _mask_credentials(identifier) == identifier
        return identifier if is_clean else build_pseudonym(identifier)

    def _mask_schema(self, schema_json: str) -> str:
        try:
            schema = decode_json(_JSON_DECODER, schema_json.encode())
            masked_schema = self.mask_value(schema)
        except DECODE_ERRORS:
            return "{}"
        return schema_json if masked_schema == schema else to_json(masked_schema)

    @cached_property
    def _field_maskers(self) -> dict[type, list[tuple[str, Callable[[Any], Any]]]]:
        mask_id = self.mask_identifier
        maskers: dict[FieldClass, Callable[[Any], Any]] = {
            "text": self.mask_text,
            "texts": lambda texts: [*map(self.mask_text, texts)],
            "json": self.mask_value,
            "definition": self.mask_definition,
            "schema": self.mask_schema,
            "metadata": self.mask_definition,
            "identifier": mask_id,
            "identifiers": lru_cache(maxsize=64)(lambda names: tuple(map(mask_id, names))),
            "identifier_keys": lambda items: {mask_id(key): item for key, item in items.items()},
            "session_id": self.mask_session_id,
            "group_key": self.mask_group_key,
            "tags": self.mask_tags,
            "resource": lru_cache(maxsize=64)(
                lambda items: normalize_resource_attributes(
                    self.mask_value(thaw_resource_items(items))
                )
            ),
            "parent_span": lambda span: ParentSpan(
                mask_id(span.trace_id), mask_id(span.span_id), span.joined
            ),
        }
        if not self.content:
            maskers |= {
                "text": lambda _: OMITTED_CONTENT,
                "texts": lambda texts: [OMITTED_CONTENT] * len(texts),
                "json": lambda _: {},
                "definition": lambda _: None,
                "schema": lambda _: None,
            }
        return {
            struct: [(name, maskers[kind]) for name, kind in fields.items() if kind != "generated"]
            for struct, fields in FIELD_CLASSES.items()
        }


@cache
def _load_rules() -> Any:
    """Import the credential rules on first use: a query on a current index masks nothing."""
    from acreplay.emitter import credentials

    return credentials


def _mask_credentials(text: str) -> str:
    masked_text: str = _load_rules().mask_credentials(text)
    return masked_text


def _check_flag(name: str, value: object) -> None:
    if value not in (None, True, False):
        raise SettingError(f"Invalid {name} {value!r}: expected True, False or None.")


def _parse_patterns(patterns: Any) -> tuple[str, ...]:
    is_collection = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    items = tuple(patterns) if is_collection else (patterns,)
    if not all(isinstance(item, str | re.Pattern) for item in items):
        raise SettingError(
            f"Invalid patterns {patterns!r}: expected a list of regular expressions."
        )
    return items


def _unpickle_privacy(mask: bool | None, patterns: Sequence[str], content: bool | None) -> Privacy:
    return Privacy(mask=mask, patterns=patterns, content=content)


def build_pseudonym(identifier: str) -> str:
    return f"masked-{hashlib.sha256(identifier.encode(errors='replace')).hexdigest()[:32]}"
