"""Sanitizes a session's events for version control and review.

The events are masked like those of a copy. In addition, it removes local paths, the server address,
account details, and events and definitions that no golden needs.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from acreplay._util.literal_scanner import LiteralScanner, encode_characters
from acreplay.emitter.custom_patterns import rewrite_json_strings
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.event_masking import SCHEMA_ERRORS, EventMasker, decode_retained_fields
from acreplay.emitter.masking import Privacy
from acreplay.logset.reader import LogSet
from acreplay.model import event_kinds
from acreplay.model.events import DECODE_ERRORS, Event, decode_json, encode_json
from acreplay.model.nesting import MAX_FRAME_DEPTH, limit_value_depth
from acreplay.settings.metadata import Metadata
from acreplay.testing.goldens.storage import DecodedEvent, Golden

CWD_PLACEHOLDER, HOME_PLACEHOLDER, TEMP_PLACEHOLDER = "<cwd>", "<home>", "<tmp>"
PROJECT_PLACEHOLDER, PYTEST_USER_PLACEHOLDER = "<project>", "pytest-of-user"
ACCOUNT_PLACEHOLDER = "000000000000"
ARN_ACCOUNT_PATTERN = re.compile(r"(arn:aws[\w-]*:[\w-]*:[\w-]*:)(\d{12})")

_DROPPED_KINDS = (
    event_kinds.CLI_AUTH_STATUS, event_kinds.CLI_CONTROL_RESPONSE,
    event_kinds.CLI_KEEP_ALIVE, event_kinds.CLI_COMMANDS_CHANGED,
    event_kinds.CLI_HOOK_PREFIX, event_kinds.CLI_TOOL_PROGRESS,
)  # fmt: skip
_TOOL_CALL_KINDS = (
    event_kinds.CLI_ASSISTANT,
    event_kinds.CLI_TRANSCRIPT_MIRROR,
    event_kinds.CLI_MCP_MESSAGE,
)
_MESSAGE_EVENT_PATTERN = re.compile(rb'"type": ?"message_(?:start|delta)"')
_JSON_DECODER = msgspec.json.Decoder()
_PATH_COMPONENT = r"[^/\\\s\"'<>:;,)\]]+"
_HOME_PATTERN = rf"(?:/home/|/Users/|[A-Za-z]:\\+Users\\+){_PATH_COMPONENT}|/root(?![\w-])"
_MACOS_TEMP_PATTERN = r"(?:/private)?/var/folders/[\w+-]+/[\w+-]+/T|/private/tmp"
# A container's directory, such as /app or /var/task, identifies nobody.
_GENERIC_DIRECTORY_PATTERN = re.compile(r"(?:/var|/usr/src)?/(?!tmp$|root$)\w+")
_ACCOUNT_DETAILS = (
    (ARN_ACCOUNT_PATTERN, rf"\g<1>{ACCOUNT_PLACEHOLDER}"),
    (re.compile(r"pytest-of-[^/\\\s]+"), PYTEST_USER_PLACEHOLDER),
    (re.compile(r"(Git user: |user's email address is )[^\n]+"), r"\1<user>"),
)
# Every match of a home, macOS or account pattern is within a line that contains one of these.
_REQUIRED_SUBSTRINGS = (
    "/home/", "Users", "/root", "/var/folders/", "/tmp", "arn:aws", "pytest-of-", "Git user: ",
    "email address is ",
)  # fmt: skip


def build_golden(log_set: LogSet, telemetry_format: TelemetryFormat) -> Golden:
    """Return the golden of all recordings in `log_set`."""
    recordings = [
        [*map(_decode_event, sanitize_events(log.read_events(recording.id), log_set.privacy))]
        for log in log_set.open_logs()
        for recording in log_set.list_recordings(log)
    ]
    return Golden(recordings, telemetry_format)


def _decode_event(event: Event) -> DecodedEvent:
    return DecodedEvent(event.kind, event.time, _JSON_DECODER.decode(event.body))


def sanitize_events(recording: Iterable[Event], privacy: Privacy) -> list[Event]:
    """Return `recording` masked, anonymized and renumbered. A damaged event becomes a gap."""
    events = [event for event in recording if not _is_dropped(event)]
    sanitizer = _Sanitizer(_list_cwds(events), privacy)
    sanitized_events: list[Event] = []
    for event in events:
        if sanitized := sanitizer.sanitize_event(event):
            kind, frame = sanitized
            seq = len(sanitized_events)
            sanitized_events.append(Event(seq, event.time, kind, encode_json(frame)))
    for event in sanitized_events:  # This depends on the tool calls of later events.
        if event.kind == event_kinds.CLI_TRANSCRIPT_MIRROR and b'"tools":' in event.body:
            event.body = encode_json(sanitizer.trim_definitions(_JSON_DECODER.decode(event.body)))
    return sanitized_events


def _is_dropped(event: Event) -> bool:
    if event.kind == event_kinds.CLI_STREAM_EVENT:  # Assistant messages repeat the content.
        return not _MESSAGE_EVENT_PATTERN.search(event.body)
    return event.kind.startswith(_DROPPED_KINDS)


def _list_cwds(events: list[Event]) -> list[str]:
    cwds: dict[str, None] = {}
    for event in events:
        if event.kind == event_kinds.CLI_INIT:
            with suppress(*DECODE_ERRORS):
                match decode_json(_JSON_DECODER, event.body):
                    case {"cwd": str(cwd)}:
                        cwds[cwd] = None
    return list(cwds)


def build_project_name(cwd: str) -> str:
    """Return the name of the directory in which the CLI stores the sessions of `cwd`."""
    return re.sub(r"[^A-Za-z0-9]", "-", cwd)


def _list_temp_roots() -> list[str]:
    return [os.path.realpath(tempfile.gettempdir()), tempfile.gettempdir(), "/tmp"]


def build_temp_root_pattern() -> str:
    return "|".join([*map(re.escape, _list_temp_roots()), _MACOS_TEMP_PATTERN])


def _build_placeholders(cwds: Iterable[str]) -> dict[str, str]:
    placeholders = dict.fromkeys(_list_temp_roots(), TEMP_PLACEHOLDER)
    placeholders[str(Path.home())] = HOME_PLACEHOLDER
    for cwd in cwds:
        # On macOS, /var and /tmp are symbolic links into /private.
        paths = (cwd, re.sub(r"^/private(?=/(?:var|tmp)/)", "", cwd))
        placeholders |= dict.fromkeys(paths, CWD_PLACEHOLDER)
        placeholders[build_project_name(cwd)] = PROJECT_PLACEHOLDER
    return {path: placeholder for path, placeholder in placeholders.items() if path[1:]}


def build_anonymizer(cwds: Iterable[str]) -> Callable[[str], str]:
    """Return a function that replaces local paths and account details with placeholders."""
    placeholders = _build_placeholders(cwds)
    names = sorted(placeholders, key=len, reverse=True)
    path_pattern = re.compile(
        rf"(?<![\w.])(?<!{TEMP_PLACEHOLDER}|{CWD_PLACEHOLDER})(?<!{HOME_PLACEHOLDER})"
        rf"(?:(?:{'|'.join(map(re.escape, names))}|(?P<temp>{_MACOS_TEMP_PATTERN}))"
        rf"(?![\w-])|{_HOME_PATTERN})"
    )
    substrings = [*map(encode_characters, (*names, *_REQUIRED_SUBSTRINGS))]
    scanner = LiteralScanner(substrings)

    def get_placeholder(match: re.Match[str]) -> str:
        return placeholders.get(match[0], TEMP_PLACEHOLDER if match["temp"] else HOME_PLACEHOLDER)

    def anonymize_lines(lines: str) -> str:
        lines = path_pattern.sub(get_placeholder, lines)
        for pattern, replacement in _ACCOUNT_DETAILS:
            lines = pattern.sub(replacement, lines)
        return lines

    @lru_cache(maxsize=4096)  # Keys, system prompts and tool definitions repeat in every turn.
    def anonymize_text(text: str) -> str:
        """Apply the patterns, which are slow, only to the lines with a required substring."""
        matches = scanner.find_matches(encode_characters(text))
        spans = ((end - len(substrings[index]), end) for end, index in matches)
        parts, position = list[str](), 0
        for start, end in _expand_to_lines(text, spans):
            parts += text[position:start], anonymize_lines(text[start:end])
            position = end
        return "".join([*parts, text[position:]])

    return anonymize_text


def _expand_to_lines(text: str, spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the sorted, disjoint spans of the runs of lines in `text` that contain `spans`."""
    line_spans: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if line_spans and end <= line_spans[-1][1]:
            continue
        line_start, line_end = text.rfind("\n", 0, start) + 1, text.find("\n", end)
        if line_spans and line_start <= line_spans[-1][1] + 1:
            line_start, _ = line_spans.pop()
        line_spans.append((line_start, len(text) if line_end < 0 else line_end))
    return line_spans


class _Sanitizer:
    def __init__(self, cwds: list[str], privacy: Privacy) -> None:
        self._generic_cwd = next(filter(_GENERIC_DIRECTORY_PATTERN.fullmatch, cwds), None)
        self._anonymize_text = build_anonymizer(cwds)
        substrings = (*_build_placeholders(cwds), *_REQUIRED_SUBSTRINGS)
        self._body_scanner = LiteralScanner([encode_json(text)[1:-1] for text in substrings])
        self._privacy = privacy
        self._masker = EventMasker(privacy)
        self._called_tool_names: set[str] = set()
        self._mcp_request_ids: set[str] = set()

    def sanitize_event(self, event: Event) -> tuple[str, Any] | None:
        """Return the masked kind and the decoded body of `event`, or None to drop it."""
        try:
            frame = decode_retained_fields(event)
            if event.kind in _TOOL_CALL_KINDS:
                self._scan_frame(frame)
            elif event.kind == event_kinds.APP_CONTROL_RESPONSE and self._is_tool_response(frame):
                return None  # A user message repeats it.
            # Paths are replaced first, because a pattern could mask a part of one.
            frame = self._masker.mask_frame(event.kind, self._anonymize_frame(frame))
        except SCHEMA_ERRORS:
            return event_kinds.GAP, {"events": 1, "cause": "An event was damaged."}
        return self._privacy.mask_identifier(event.kind), self._trim_frame(event.kind, frame)

    def _is_tool_response(self, frame: Any) -> bool:
        match frame:
            case {"response": {"request_id": str(request_id)}}:
                return request_id in self._mcp_request_ids
        return False

    def _anonymize_frame(self, frame: Any) -> Any:
        try:
            # The original body also has the dropped fields, and may use other escapes.
            if not self._body_scanner.has_match(encode_json(frame)):
                return frame
            return rewrite_json_strings(frame, self._anonymize_text)
        except RecursionError:
            frame = limit_value_depth(frame, MAX_FRAME_DEPTH)
            return rewrite_json_strings(frame, self._anonymize_text)

    def _scan_frame(self, frame: Any) -> None:
        match frame:
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                self._called_tool_names.update(
                    str(b.get("name")) for b in blocks if isinstance(b, dict)
                )
            case {"entries": list(rows)}:
                for row in rows:
                    self._scan_frame(row)
            case {"request_id": str(request_id), "request": {"message": {"method": "tools/call"}}}:
                self._mcp_request_ids.add(request_id)

    def _trim_frame(self, kind: str, frame: Any) -> Any:
        """Return `frame` without the fields that no golden needs."""
        match kind, frame:
            case event_kinds.STARTED, _:
                return _omit_fields(
                    frame, "server_address", "server_port", "resource", *Metadata._fields
                )
            case event_kinds.CONTEXT, {"baggage": dict(baggage)}:
                return frame | {"baggage": _omit_fields(baggage, "user.id")}
            case event_kinds.CLI_INIT, _:
                # A rerun needs the path to recognize it in files and instructions.
                cwd = self._generic_cwd
                return _omit_fields(frame, "cwd") | ({"cwd": cwd} if cwd else {})
            case event_kinds.REMOVED, _:
                return {"until": 0}
        return frame

    def trim_definitions(self, frame: Any) -> Any:
        """Drop the definitions of uncalled built-in tools: they are large and never emitted."""
        with suppress(KeyError, TypeError, AttributeError):
            for row in frame["entries"]:
                if tools := row.get("attachment", {}).get("tools"):
                    row["attachment"]["tools"] = [*map(self._trim_definition, tools)]
        return frame

    def _trim_definition(self, tool: dict[str, Any]) -> dict[str, Any]:
        is_needed = tool["name"] in self._called_tool_names or tool["name"].startswith("mcp__")
        return tool if is_needed else {"name": tool["name"]}


def _omit_fields(source: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in source.items() if name not in names}
