"""Decodes the rows of a session's transcript and subagent files."""

import hashlib
import io
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from acreplay._util.json_files import read_text
from acreplay.emitter.fold.call_tracker import SYNTHETIC_MODEL
from acreplay.errors import AcreplayError
from acreplay.importer.sources import SUBAGENT_FILE_PREFIX, TranscriptSource
from acreplay.importer.summary import NotATranscriptError
from acreplay.model import frames
from acreplay.model.events import DECODE_ERRORS, decode_json
from acreplay.model.nesting import limit_json_depth
from acreplay.model.usage_frames import ModelUsage, TokenCounts

MAX_TRANSCRIPT_BYTES = 2 << 30

_IMPORTED_ROW_TYPES = frozenset(
    {"user", "assistant", "attachment", "system", "queue-operation", "call-started", "cost-state"}
)
_METADATA_ROW_TYPES = ("summary", "file-history-snapshot", "last-prompt", "queue-operation", "mode")


class _ForkSource(Struct, rename="camel"):
    session_id: str | None = None
    message_uuid: str | None = None


class _RowHeader(Struct, rename="camel", gc=False):
    type: str = ""
    uuid: Any = None


class _SideCallPart(Struct):
    model: str | None = None
    usage: TokenCounts | None = None


class _Attachment(frames.Attachment, rename="camel"):
    command_mode: str | None = None
    data: Any = None
    max_turns: int | None = None
    sent: _SideCallPart | None = None
    came: _SideCallPart | None = None


class ImportedRow(frames.TranscriptRow, rename="camel", eq=False):
    """A transcript row with the additional fields that determine run boundaries and outcomes."""

    attachment: _Attachment | None = None
    session_id: str | None = None
    agent_id: str | None = None
    parent_uuid: str | None = None
    forked_from: _ForkSource | None = None
    is_sidechain: bool = False
    subtype: str | None = None
    operation: str | None = None
    content: Any = None
    cwd: str | None = None
    error: Any = None
    retry_in_ms: float = 0
    is_api_error_message: bool = False
    api_error_status: int | None = None
    prevent_continuation: bool = False
    prevented_continuation: bool = False
    is_forked_skill_reply: bool = False
    supersedes_uuids: list[str] | None = None
    compact_metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    model_usage: dict[str, ModelUsage] | None = None
    tool_use_result: Raw = Raw(b"null")
    params: Raw = Raw()
    """Not decoded, because the rows that have it are not imported."""
    # No row has these keys, so decoding leaves them unset.
    time: int = msgspec.field(default=0, name=" time")
    line: bytes = msgspec.field(default=b"", name=" line")
    message_key: str | None = msgspec.field(default=None, name=" key")
    """Identifies the model call of an `assistant` row. None for every other row."""
    message_overrides: dict[str, Any] | None = msgspec.field(default=None, name=" overrides")
    has_missing_parent: bool = msgspec.field(default=False, name=" missing parent")

    @property
    def blocks(self) -> list[frames.ContentBlock]:
        content = self.message.content if self.message else []
        return [frames.ContentBlock("text", content)] if isinstance(content, str) else content

    def list_tool_result_ids(self) -> list[str]:
        if self.message is None or isinstance(blocks := self.message.content, str):
            return []
        return [block.tool_use_id or "" for block in blocks if block.type == "tool_result"]

    def parse_all_fields(self) -> dict[str, Any]:
        fields = parse_json_object(self.line)
        fields["uuid"] = self.uuid
        if self.message_overrides:
            fields["message"] |= self.message_overrides
        return fields


_HEADER_DECODER = msgspec.json.Decoder(_RowHeader)
_ROW_DECODER = msgspec.json.Decoder(ImportedRow)
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Any])


def parse_json_object(data: bytes) -> dict[str, Any]:
    return decode_json(_OBJECT_DECODER, data)


@dataclass
class Subagent:
    id: str
    rows: list[ImportedRow] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    directory_name: str = ""
    """For an agent of a workflow, this is the id of the workflow's run."""


@dataclass
class Transcript:
    """The rows of a session and its subagents, in file order."""

    path: Path
    rows: list[ImportedRow] = field(default_factory=list)
    subagents: dict[str, Subagent] = field(default_factory=dict)
    side_call_rows: list[ImportedRow] = field(default_factory=list)
    """Requests and responses of the CLI's internal model calls, such as compaction."""
    damaged_line_count: int = 0
    """Number of undecodable lines, excluding a partially written last line."""

    def list_row_streams(self) -> list[list[ImportedRow]]:
        return [self.rows, *(subagent.rows for subagent in self.subagents.values())]

    def list_all_rows(self) -> list[ImportedRow]:
        return list(chain.from_iterable(self.list_row_streams()))

    def get_or_create_subagent(self, agent_id: str) -> Subagent:
        return self.subagents.setdefault(agent_id, Subagent(agent_id))


def read_transcript(source: TranscriptSource) -> Transcript:
    """Read the files of `source`. Raises `NotATranscriptError` for other file types."""
    transcript, agent_by_row = Transcript(source.path), dict[str | None, str]()
    for row in _read_rows(source.path, transcript) if source.has_main_file else ():
        if row.is_sidechain and row.uuid:  # Early CLIs stored subagent rows in the same file.
            agent_id = row.agent_id or agent_by_row.get(row.uuid)
            agent_id = agent_id or agent_by_row.get(row.parent_uuid, row.uuid)
            agent_by_row[row.uuid] = agent_id
            transcript.get_or_create_subagent(agent_id).rows.append(row)
        else:
            transcript.rows.append(row)
    for path in source.subagent_paths:
        subagent = transcript.get_or_create_subagent(path.stem.removeprefix(SUBAGENT_FILE_PREFIX))
        subagent.directory_name = path.parent.name
        try:
            subagent.rows += _read_rows(path, transcript)
        except AcreplayError as error:
            if source.subagent_paths == [source.path]:
                raise
            transcript.damaged_line_count += not isinstance(error, NotATranscriptError)
        with suppress(AcreplayError, *DECODE_ERRORS):
            text = read_text(path.with_suffix(".meta.json"), 1 << 20)
            subagent.metadata = parse_json_object(limit_json_depth(text.encode()))
    with suppress(AcreplayError):
        transcript.side_call_rows = _read_rows(source.side_calls_path, transcript)
    _restore_original_uuids(transcript.rows, source.path, {source.path.stem})
    return transcript


def _restore_original_uuids(rows: list[ImportedRow], path: Path, visited_ids: set[str]) -> None:
    """Undo the new uuids that a fork, or a chain of forks, assigned to the copied `rows`."""
    original_uuids: dict[str | None, str | None] = {}
    for row in rows:
        if not (row.forked_from and (source_uuid := row.forked_from.message_uuid)):
            continue
        session_id = row.forked_from.session_id or ""
        if session_id not in visited_ids and re.fullmatch(r"[\w-]{1,200}", session_id):
            visited_ids.add(session_id)
            source_path = path.with_name(f"{session_id}.jsonl")
            with suppress(AcreplayError):
                source_rows = _read_rows(source_path, Transcript(source_path))
                copied_uuids = [source_row.uuid for source_row in source_rows]
                _restore_original_uuids(source_rows, source_path, visited_ids)
                original_uuids.update(zip(copied_uuids, [r.uuid for r in source_rows], strict=True))
        row.uuid = original_uuids.get(source_uuid, source_uuid)


def _decode_header(line: bytes) -> _RowHeader | None:
    with suppress(*DECODE_ERRORS):
        return decode_json(_HEADER_DECODER, line)
    return None


def _read_rows(path: Path, transcript: Transcript) -> list[ImportedRow]:
    data = read_text(path, MAX_TRANSCRIPT_BYTES, errors="replace").encode().rstrip()
    if b"\r" in data:
        data = data.replace(b"\r", b"\n")
    lines = io.BytesIO(data).readlines()  # Four times as fast as `splitlines`.
    del data
    rows: list[ImportedRow] = []
    uuids: set[str | None] = {None}
    time, is_transcript = 0, False
    for line_number, line in enumerate(lines, 1):
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            row = decode_json(_ROW_DECODER, line)
            if row.type in _IMPORTED_ROW_TYPES and (limited_line := limit_json_depth(line)) != line:
                row = decode_json(_ROW_DECODER, line := limited_line)
            timestamp = frames.to_nanoseconds(row.timestamp) if row.timestamp else 0
        except (*DECODE_ERRORS, OverflowError, ValueError):
            header = _decode_header(line)
            if header is None or header.type in _IMPORTED_ROW_TYPES:
                transcript.damaged_line_count += line_number < len(lines) or line.endswith(b"}")
            if header:  # Rows of other types may give the known fields other types.
                is_transcript = is_transcript or header.type in _METADATA_ROW_TYPES
                uuids.add(str(header.uuid))
            continue
        is_transcript = is_transcript or row.type in _METADATA_ROW_TYPES
        uuids.add(row.uuid)
        if row.type not in _IMPORTED_ROW_TYPES:
            continue
        time = timestamp if 0 < timestamp < 2**62 else time
        row.time, row.line = time, line
        if row.message:
            is_transcript = is_transcript or bool(row.uuid or row.message.usage)
            row.uuid = row.uuid or hashlib.sha256(line).hexdigest()[:32]
            if row.type == "assistant" and row.message.model != SYNTHETIC_MODEL:
                row.message_key = row.message.id or row.uuid
        rows.append(row)
    if not is_transcript:
        raise NotATranscriptError(f"{path} is not a transcript: it contains no message rows.")
    first_time = next((row.time for row in rows if row.time), None) or path.stat().st_mtime_ns
    for row in rows:
        row.time = row.time or first_time
        row.has_missing_parent = row.parent_uuid not in uuids
    return rows
