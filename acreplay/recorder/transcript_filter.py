"""Filters the CLI's transcript down to the data that other frames do not contain."""

import json
import mmap
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypedDict

import msgspec

from acreplay.model.frames import (
    REQUEST_PARAMETERS_ROW,
    ROW_KEYS,
    build_mirror_frame,
    select_keys,
    select_row_fields,
)
from acreplay.model.usage_frames import USAGE_FIELDS
from acreplay.model.user_texts import select_skill_descriptions
from acreplay.recorder.request_settings import select_parameters

type Row = dict[str, Any]

_MAX_TRACKED_MESSAGES = 10_000
_ROW_KEYS = (*ROW_KEYS, "requestRef", "requestedModel", "effort")
_MirrorRow = TypedDict("_MirrorRow", dict.fromkeys(_ROW_KEYS, Any), total=False)  # type: ignore[misc]


class _MirrorFrame(TypedDict):
    filePath: str
    entries: list[_MirrorRow]


decode_mirror_frame: Callable[[bytes], Any] = msgspec.json.Decoder(_MirrorFrame).decode
"""Decodes only the keys that `TranscriptFilter` reads, which omits a copy of each tool's output."""


class TranscriptFilter:
    """Filters the transcript mirror frames of one recording."""

    def __init__(self, get_start_ns: Callable[[], int]) -> None:
        self._get_start_ns = get_start_ns
        self._received_uuids: dict[str, None] = {}
        self.transcript_path: str | None = None
        """Path of the main agent's transcript file."""
        self.has_snapshot = False
        self.unread_requests: list[tuple[str, str | None, str]] = []
        """The transcript path, agent id and id of each request whose parameters are to be read."""
        self._request_keys: dict[str | None, tuple[Any, Any]] = {}
        self._builtin_commands: set[str] = set()
        self._command_sources: dict[str, Any] = {}

    def track_commands(self, frame: dict[str, Any]) -> None:
        """Track the origin of each slash command, if the control response `frame` lists them."""
        match frame:
            case {"response": {"response": {"commands": list(commands)}}}:
                self._builtin_commands = {c["name"] for c in commands if c.get("builtin")}
                self._command_sources = {
                    c["name"]: c.get("source") for c in commands if not c.get("builtin")
                }

    def track_message(self, uuid: str) -> None:
        """Track the `uuid` of a received message, so that its transcript row omits the content."""
        self._received_uuids[uuid] = None
        # Without mirror frames, nothing else evicts entries.
        if len(self._received_uuids) > _MAX_TRACKED_MESSAGES:
            del self._received_uuids[next(iter(self._received_uuids))]

    def filter_frame(self, frame: dict[str, Any]) -> dict[str, Any] | None:
        path = frame["filePath"]
        agent_id = None if path == self.transcript_path else _parse_agent_id(path)
        if agent_id is None:
            self.transcript_path = path
        rows: list[Row] = []
        for entry in frame["entries"]:
            row = self._filter_row(entry, agent_id)
            if row and "requestRef" in entry:
                self._track_request(entry, path, agent_id)
            if row and row not in rows[-1:]:  # Each content block of a response repeats the usage.
                rows.append(row)
        return build_mirror_frame(rows, agent_id) if rows else None

    def _track_request(self, entry: Row, path: str, agent_id: str | None) -> None:
        """Queue an agent's first request, and each one with another model or effort."""
        key = entry.get("requestedModel"), entry.get("effort")
        if self._request_keys.get(agent_id) != key:
            if len(self._request_keys) > _MAX_TRACKED_MESSAGES:
                self._request_keys.clear()
            self._request_keys[agent_id] = key
            self.unread_requests.append((path, agent_id, entry["requestRef"]))

    def _filter_row(self, entry: Row, agent_id: str | None) -> Row | None:
        if "message" in entry and self._received_uuids.pop(entry.get("uuid", ""), True) is None:
            is_assistant = entry["type"] == "assistant"
            return _build_usage_row(entry["message"]) if is_assistant else _build_label_row(entry)
        if (row := select_row_fields(entry)) is None:
            return None
        attachment = row.get("attachment", {})
        if attachment.get("type") == "skill_listing" and self._builtin_commands:
            with suppress(KeyError, TypeError):
                attachment["userTexts"] = select_skill_descriptions(
                    entry["attachment"], self._builtin_commands, self._command_sources
                )
        if not ("message" in row or "contextTexts" in attachment or "prompt" in attachment):
            if agent_id is None and attachment.get("type") == "prompt_snapshot":
                self.has_snapshot = True
            return row
        # A forked session mirrors its copied history, which predates this recording.
        start_time = datetime.fromtimestamp(self._get_start_ns() / 1e9, UTC)
        start_timestamp = start_time.isoformat(timespec="milliseconds").removesuffix("+00:00")
        return row if row.get("timestamp", "~") >= start_timestamp else None

    def read_earlier_snapshot(self) -> dict[str, Any] | None:
        """Read a resumed session's system prompt and tools, which the CLI does not mirror again."""
        self.has_snapshot = True
        entry = _read_last_row(self.transcript_path or "", '"attachment":{"type":"prompt_snapshot"')
        return entry and build_mirror_frame([select_row_fields(entry) or {}], None)

    def read_request_parameters(self) -> list[dict[str, Any]]:
        """Read the parameters of `unread_requests`, which the CLI does not mirror, as frames."""
        requests, self.unread_requests = self.unread_requests, []
        frames = []
        for path, agent_id, request_id in requests:
            marker = f'"id":"{request_id}"'
            if parameters := (_read_last_row(path, marker) or {}).get("params"):
                row = {"type": REQUEST_PARAMETERS_ROW, "params": select_parameters(parameters)}
                frames.append(build_mirror_frame([row], agent_id))
        return frames


def _read_last_row(path: str, marker: str) -> Row | None:
    """Return the last row of the transcript at `path` whose JSON contains `marker`."""
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if (offset := content.rfind(marker.encode())) >= 0:
            start, end = content.rfind(b"\n", 0, offset) + 1, content.find(b"\n", offset)
            row: Row = json.loads(content[start:end])
            return row
    return None


def _parse_agent_id(transcript_path: str) -> str | None:
    file_stem = transcript_path.replace("\\", "/").rpartition("/")[2].removesuffix(".jsonl")
    return file_stem.removeprefix("agent-") if file_stem.startswith("agent-") else None


def _build_label_row(entry: Row) -> Row | None:
    """Return the fields that classify a CLI-generated message, which its frame lacks."""
    if not (entry.get("isMeta") or entry.get("isCompactSummary")):
        return None
    row = select_row_fields(entry)
    return row and {key: value for key, value in row.items() if key != "message"}


def _build_usage_row(message: Row) -> Row:
    """Omit each breakdown of the usage that is empty or has only zeros."""
    usage = message.get("usage") or {}
    counts = {
        key: value
        for key in USAGE_FIELDS
        if isinstance(value := usage.get(key), int)
        or any(value.values() if isinstance(value, dict) else value or ())
    }
    fields = select_keys(message, ("id", "stop_reason")) | {"usage": counts}
    return {"type": "assistant", "message": fields}
