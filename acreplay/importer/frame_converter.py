"""Converts transcript runs to the frames that the recorder would have stored, for the fold.

A transcript contains the messages, but not the frames that delimit runs or link a subagent to its
tool call. Those frames are synthesized here.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

import msgspec

from acreplay.importer.reader import ImportedRow, Transcript, parse_json_object
from acreplay.importer.runs import ImportedPrompt, ImportedRun, get_row_text, infer_result
from acreplay.importer.subagent_links import SubagentInvocation
from acreplay.model.event_kinds import APP_SOURCE, CLI_SOURCE
from acreplay.model.events import DECODE_ERRORS
from acreplay.model.frames import Frame, build_mirror_frame, select_row_fields

_PROFILE_ATTACHMENT_TYPES = ("prompt_snapshot", "deferred_tools_delta")
_MAX_SUBAGENT_DEPTH = 40
_get_time = attrgetter("time")


@dataclass(slots=True)
class TimedFrame:
    time: int
    fields: Frame
    row: ImportedRow | None = None
    """The row whose uuid the frame contains."""
    source: str = CLI_SOURCE

    @property
    def uuid(self) -> str | None:
        return self.row.uuid if self.row else self.fields.get("uuid")


class _RawMessageRow(msgspec.Struct):
    message: msgspec.Raw


_RAW_MESSAGE_DECODER = msgspec.json.Decoder(_RawMessageRow)


class FrameConverter:
    def __init__(
        self, transcript: Transcript, invocations: list[SubagentInvocation], excluded_keys: set[str]
    ) -> None:
        self.excluded_keys = excluded_keys
        """Message keys of the replies to omit. Each conversion adds those that it contains."""
        self._default_session_id = transcript.path.stem
        self._invocations: dict[str | None, list[SubagentInvocation]] = {}
        for invocation in invocations:
            self._invocations.setdefault(invocation.parent_id, []).append(invocation)
        self._agent_ids = {i.subagent.id for i in invocations if any(r.message_key for r in i.rows)}
        self._call_start_rows = {
            row.tool_use_id: row for row in transcript.list_all_rows() if row.type == "call-started"
        }
        self._subagent_streams: list[list[TimedFrame]] = []
        self._call_start_frames: list[TimedFrame] = []

    def unlink_invocation(self, invocation: SubagentInvocation) -> None:
        """Stop converting `invocation` with its tool call, of which a fork's rows have a copy."""
        siblings = self._invocations.pop(invocation.parent_id, [])
        if siblings := [sibling for sibling in siblings if sibling is not invocation]:
            self._invocations[invocation.parent_id] = siblings

    def convert_runs(self, runs: list[ImportedRun], run_selection: list[bool]) -> list[TimedFrame]:
        """Return the frames of the `runs` flagged in `run_selection`, in timestamp order."""
        self._subagent_streams, self._call_start_frames = [], []
        main_frames: list[TimedFrame] = []
        prompt_frames: list[TimedFrame] = []
        inherited_rows: list[ImportedRow] = []
        for run, is_selected in zip(runs, run_selection, strict=True):
            if not is_selected:
                if run.has_reply:  # That reply has received the earlier context.
                    inherited_rows = [*filter(_is_profile_row, inherited_rows)]
                inherited_rows += _list_inherited_rows(run)
                continue
            prompt_frames += map(_convert_prompt, run.prompts)
            main_frames += self._convert_run(run, inherited_rows)
            inherited_rows = []
        # A subagent's stream is appended before its parent's, which must sort first on a tie.
        streams = [
            prompt_frames,
            *map(_make_monotonic, [main_frames, *reversed(self._subagent_streams)]),
            self._call_start_frames,
        ]
        frames = sorted(chain.from_iterable(streams), key=_get_time)
        self.excluded_keys.update(f.row.message_key for f in frames if f.row and f.row.message_key)
        return frames

    def convert_local_command(
        self, run: ImportedRun, earlier_rows: Iterable[ImportedRow]
    ) -> list[TimedFrame]:
        """Return the prompt, `init` and `result` frames of the local command `run`."""
        row, prompt = run.first_row, run.prompts[0]
        session_id = row.session_id or self._default_session_id
        result = build_command_result("compact") | {"session_id": session_id}
        return [
            _convert_prompt(prompt),
            _build_system_frame(prompt.time, "init", cwd=row.cwd, session_id=session_id),
            *_convert_inherited_rows(filter(_is_profile_row, earlier_rows), prompt.time),
            TimedFrame(max(other.time for other in (row, *run.rows) if other.message), result),
        ]

    def _convert_run(
        self, run: ImportedRun, inherited_rows: list[ImportedRow]
    ) -> Iterator[TimedFrame]:
        first_row = run.first_row
        start = end = run.prompts[0].time if run.is_orphan and run.prompts else first_row.time
        models = (
            row.message.model for row in run.rows if row.message and not row.is_api_error_message
        )
        session_fields = {"session_id": first_row.session_id or self._default_session_id}
        model = next(filter(None, models), None)
        yield _build_system_frame(start, "init", cwd=first_row.cwd, model=model, **session_fields)
        yield from _convert_inherited_rows(inherited_rows, start)
        if run.origin:
            yield from _convert_to_mirror_frame(first_row, start)
        # The subagent of a slash command is part of the main stream, between `init` and `result`.
        for invocation in self._invocations.pop(first_row.uuid, ()):
            yield _build_system_frame(start, "task_started", **_build_task_fields(invocation))
            for frame in self._convert_subagent(invocation, 1):
                end = max(end, frame.time)
                yield frame
        end_row, result = infer_result(run.rows)
        for row in run.rows:
            if row.message and not (row.is_meta or row.is_compact_summary):
                end = row.time
            if row.message_key not in self.excluded_keys:
                yield from self._convert_row(row, end_row)
        result = {"type": "result", "subtype": "success", **result, **session_fields}
        result |= {
            "uuid": end_row and end_row.uuid,
            "user_message_uuids": [prompt.uuid for prompt in run.prompts],
            "origin": {"kind": "orphan" if run.is_orphan else run.origin},
        }
        yield TimedFrame(min(end, end_row.time) if end_row and end_row.message else end, result)

    def _convert_row(self, row: ImportedRow, end_row: ImportedRow | None) -> Iterator[TimedFrame]:
        is_later_command = end_row is not None and row.time > end_row.time
        if row.message and row.type == "assistant":
            fields = _build_message_fields(row) | {"aborted": row.is_aborted_mid_stream}
            yield TimedFrame(row.time, fields, row)
            yield from self._convert_tool_calls(row, None, 0)
        elif row.list_tool_result_ids():
            fields = _build_message_fields(row) | _build_tool_result_fields(row, self._agent_ids)
            yield TimedFrame(row.time, fields, row)
        elif _is_context_row(row):
            if row.message and row.is_compact_summary and not is_later_command:
                yield TimedFrame(row.time, _build_message_fields(row), row)
            yield from _convert_to_mirror_frame(row, min(row.time, (end_row or row).time))
        elif row.subtype == "api_error":
            status = row.error.get("status") if isinstance(row.error, dict) else None
            yield _build_system_frame(
                row.time, "api_retry", retry_delay_ms=row.retry_in_ms, error_status=status
            )
        elif row.subtype == "compact_boundary" and row.compact_metadata.get("trigger") != "manual":
            duration_ms = row.compact_metadata.get("durationMs")
            start = row.time - (duration_ms * 10**6 if isinstance(duration_ms, int) else 0)
            yield _build_system_frame(start, "status", status="compacting")
            yield _build_system_frame(row.time, "compact_boundary")

    def _convert_tool_calls(
        self, row: ImportedRow, agent_id: str | None, depth: int
    ) -> Iterator[TimedFrame]:
        """Yield `task_started` frames for the tool calls in `row`, and queue related frames."""
        for block in row.blocks:
            if start_row := self._call_start_rows.pop(block.id, None):
                time = max(start_row.time, row.time)
                self._call_start_frames += _convert_to_mirror_frame(start_row, time)
            if depth >= _MAX_SUBAGENT_DEPTH or block.id not in self._invocations:
                continue
            invocations = self._invocations.pop(block.id)
            streams = [list(self._convert_subagent(i, depth + 1)) for i in invocations]
            task_fields = _build_task_fields(invocations[0])
            yield _build_system_frame(
                row.time,
                "task_started",
                tool_use_id=block.id,
                parent_task_id=agent_id,
                **task_fields,
            )
            if block.name == "Workflow":
                streams = [_merge_workflow_streams(streams, invocations, task_fields["task_id"])]
            self._subagent_streams += streams

    def _convert_subagent(self, invocation: SubagentInvocation, depth: int) -> Iterator[TimedFrame]:
        subagent, call = invocation.subagent, invocation.call
        is_task = call is None or call.block.name != "Workflow"
        if not is_task:
            metadata = {
                "type": "agent_metadata",
                "agentType": subagent.metadata.get("agentType"),
                "toolUseId": call and call.block.id,
            }
            yield TimedFrame(invocation.time, build_mirror_frame([metadata], subagent.id))
        for row in invocation.rows:
            if row.type != "call-started" and row.message_key not in self.excluded_keys:
                time = max(row.time, invocation.time)
                yield from _convert_to_mirror_frame(row, time, subagent.id)
                if row.message_key:
                    yield from self._convert_tool_calls(row, subagent.id, depth)
        end_row, result = infer_result(invocation.rows)
        if end_row and is_task:
            failure_status = "stopped" if "terminal_reason" in result else "failed"
            status = failure_status if result.get("is_error") else "completed"
            # The tool result already reports a foreground subagent's failure.
            if invocation.is_background or status == "completed":
                yield _build_system_frame(
                    end_row.time, "task_notification", task_id=subagent.id, status=status
                )


def build_command_result(command: str) -> Frame:
    return {"type": "result", "subtype": "success", "local_command": command}


def _convert_prompt(prompt: ImportedPrompt) -> TimedFrame:
    message = {"role": "user", "content": prompt.content}
    frame = {"type": "user", "uuid": prompt.uuid, "message": message}
    return TimedFrame(prompt.time, frame, source=APP_SOURCE)


def _convert_inherited_rows(rows: Iterable[ImportedRow], time: int) -> Iterator[TimedFrame]:
    for row in rows:
        if fields := select_row_fields(row.parse_all_fields() | {"uuid": None}):
            yield TimedFrame(time, build_mirror_frame([fields], None))


def _list_inherited_rows(run: ImportedRun) -> list[ImportedRow]:
    """Return the rows of the omitted `run` that apply to the next run.

    Those are the system prompt and tools, and all context that no reply has received yet.
    """
    if not run.has_reply and (run.is_orphan or run.is_local_command):
        return [row for row in run.rows if _is_context_row(row)]
    return [*filter(_is_profile_row, run.rows)]


def _is_profile_row(row: ImportedRow) -> bool:
    return bool(row.attachment and row.attachment.type in _PROFILE_ATTACHMENT_TYPES)


def _is_context_row(row: ImportedRow) -> bool:
    return bool(row.attachment or (row.message and (row.is_meta or row.is_compact_summary)))


def _build_task_fields(invocation: SubagentInvocation) -> Frame:
    call = invocation.call
    tool_input = call.input if call else {}
    if call and call.block.name == "Workflow":
        return {
            "task_id": str(call.report.get("taskId", call.block.id)),
            "task_type": "local_workflow",
        }
    first_row = next((row for row in invocation.rows if row.message), None)
    skill_prompt = get_row_text(first_row) if first_row and first_row.is_meta else None
    return {
        "task_id": invocation.subagent.id,
        "task_type": "local_agent",
        "subagent_type": invocation.subagent.metadata.get("agentType")
        or tool_input.get("subagent_type"),
        "prompt": tool_input.get("prompt") or tool_input.get("message") or skill_prompt,
        "is_backgrounded": invocation.is_background,
    }


def _merge_workflow_streams(
    streams: list[list[TimedFrame]], invocations: list[SubagentInvocation], task_id: str
) -> list[TimedFrame]:
    """Merge the `streams` of a workflow's agents, and end its task if all of them have ended."""
    frames = sorted(chain.from_iterable(map(_make_monotonic, streams)), key=_get_time)
    if all(infer_result(invocation.rows)[0] for invocation in invocations):
        fields = {"task_id": task_id, "status": "completed"}
        frames.append(_build_system_frame(frames[-1].time, "task_notification", **fields))
    return frames


def _make_monotonic(stream: list[TimedFrame]) -> list[TimedFrame]:
    for previous, frame in pairwise(stream):
        if frame.time < previous.time:
            frame.time = previous.time
    return stream


def _build_system_frame(time: int, subtype: str, **fields: Any) -> TimedFrame:
    return TimedFrame(time, {"type": "system", "subtype": subtype, **fields})


def _convert_to_mirror_frame(
    row: ImportedRow, time: int, agent_id: str | None = None
) -> Iterator[TimedFrame]:
    """Yield the mirror frame of `row`, unless the fold ignores the row."""
    if (row.attachment or row.type != "attachment") and (
        fields := select_row_fields(row.parse_all_fields())
    ):
        yield TimedFrame(time, build_mirror_frame([fields], agent_id), row)


def _build_message_fields(row: ImportedRow) -> Frame:
    fields: Frame = {"type": row.type, "uuid": row.uuid}
    if not row.message_overrides:
        with suppress(*DECODE_ERRORS):  # Fast path: the message is copied without decoding it.
            message = _RAW_MESSAGE_DECODER.decode(row.line).message
            if b"\t" not in bytes(message):  # A raw tab marks a blob reference.
                return fields | {"message": message}
    return fields | {"message": row.parse_all_fields()["message"]}


def _build_tool_result_fields(row: ImportedRow, agent_ids: set[str]) -> Frame:
    """Return the tool result fields of `row`. Structured results are kept only for subagents."""
    frame: Frame = {}
    if row.tool_denial_kind or row.tool_call_ended:
        metadata = {"non_execution_kind": row.tool_denial_kind, "call_ended": row.tool_call_ended}
        frame["tool_result_meta"] = [
            {"id": tool_use_id, **metadata} for tool_use_id in row.list_tool_result_ids()
        ]
    report = bytes(row.tool_use_result)
    if b'"agentId"' in report or b'"taskId"' in report:
        with suppress(*DECODE_ERRORS):
            fields = frame["tool_use_result"] = parse_json_object(report)
            if str(fields.get("agentId")) in agent_ids:  # Its own rows have the last call's usage.
                fields.pop("usage", None)
    return frame
