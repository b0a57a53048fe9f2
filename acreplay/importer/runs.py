"""Splits transcript rows into runs and infers the result of each run."""

import re
from dataclasses import dataclass, field
from typing import Any

from acreplay.emitter.fold.call_tracker import INTERRUPTION_PREFIX, SYNTHETIC_MODEL
from acreplay.emitter.fold.content import get_prompt_text
from acreplay.emitter.fold.run_tracker import TASK_NOTIFICATION_ORIGIN, TASK_NOTIFICATION_TAG
from acreplay.emitter.fold.transcript_rows import is_prompt_row
from acreplay.importer.reader import ImportedRow

_LOCAL_COMMAND_PREFIXES = ("<command-", "<local-command-", "<bash-")
_NON_PROMPT_PREFIXES = ("<local-command-", "<bash-stdout>", "<bash-stderr>", INTERRUPTION_PREFIX)
_MAX_QUEUED_PROMPTS = 100
_UNKNOWN_PROMPT = "[The prompt was not recorded.]"


@dataclass
class ImportedPrompt:
    uuid: str
    time: int
    content: Any


@dataclass
class ImportedRun:
    """One run of the CLI. `first_row` started it, and `rows` are the subsequent rows."""

    first_row: ImportedRow
    prompts: list[ImportedPrompt]
    rows: list[ImportedRow] = field(default_factory=list)
    is_orphan: bool = False
    """True if no prompt started the run. `rows` then include `first_row`."""
    has_subagent: bool = False
    """True for a slash command that runs in a subagent."""

    @property
    def origin(self) -> str | None:
        return None if self.is_orphan else _get_origin(self.first_row)

    @property
    def has_reply(self) -> bool:
        return any(row.type == "assistant" for row in self.rows)

    @property
    def is_slash_command(self) -> bool:
        return not self.is_orphan and get_row_text(self.first_row).startswith(("/", "<command-"))

    @property
    def is_local_command(self) -> bool:
        return not (self.has_reply or self.has_subagent) and get_row_text(
            self.first_row
        ).startswith(_LOCAL_COMMAND_PREFIXES)


def is_compact_command(row: ImportedRow) -> bool:
    return row.type == "user" and get_row_text(row).startswith("<command-name>/compact<")


def get_row_text(row: ImportedRow) -> str:
    return get_prompt_text(row.message.content) if row.message else ""


def split_runs(rows: list[ImportedRow]) -> list[ImportedRun]:
    """Return the runs in `rows`. All rows of one reply are in the run that has the first."""
    runs: list[ImportedRun] = []
    queued_rows: list[ImportedRow] = []
    run_by_message: dict[str, ImportedRun] = {}
    for row in rows:
        if row.operation == "enqueue" and isinstance(row.content, str):
            queued_rows = [*queued_rows[-_MAX_QUEUED_PROMPTS:], row]
        elif not row.uuid or _is_synthetic_reply(row):
            continue
        elif row.message_key in run_by_message:
            run_by_message[row.message_key].rows.append(row)
        elif _is_run_start(row):
            runs.append(ImportedRun(row, _extract_prompts(row, queued_rows)))
        elif row.prevent_continuation and queued_rows and "UserPromptSubmit" in str(row.content):
            blocked_row = queued_rows.pop()
            runs.append(
                ImportedRun(
                    row, [ImportedPrompt(row.uuid, blocked_row.time, blocked_row.content)], [row]
                )
            )
        else:
            if not runs or (row.has_missing_parent and _has_final_reply(runs[-1])):
                runs.append(ImportedRun(row, [], is_orphan=True))
            runs[-1].rows.append(row)
            if row.message_key:
                run_by_message[row.message_key] = runs[-1]
            elif row.attachment and row.attachment.command_mode == "prompt":
                text = get_prompt_text(row.attachment.prompt or "")
                _pop_joined_prompts(queued_rows, text)
                runs[-1].prompts.append(ImportedPrompt(row.uuid, row.time, text))
    return runs


def build_orphan_run(rows: list[ImportedRow], *, is_subagent: bool) -> ImportedRun:
    """Build the run of `rows`, which contain a reply. A subagent's rows may have its prompt."""
    first_row = next(row for row in rows if row.message and row.uuid)
    has_prompt = is_subagent and first_row.type == "user" and not first_row.list_tool_result_ids()
    first_row = first_row if has_prompt else next(row for row in rows if row.message_key)
    text = get_row_text(first_row) if has_prompt else _UNKNOWN_PROMPT
    start = min(row.time for row in rows if row.message)
    rows = [row for row in rows if row.uuid and not _is_synthetic_reply(row)]
    return ImportedRun(first_row, [ImportedPrompt(str(first_row.uuid), start, text)], rows, True)


def _is_run_start(row: ImportedRow) -> bool:
    return (
        row.type == "user"
        and is_prompt_row(row)
        and not get_row_text(row).startswith(_NON_PROMPT_PREFIXES)
    )


def _has_final_reply(run: ImportedRun) -> bool:
    """Return whether the last message of `run` is an answer, so that only a prompt can follow."""
    row = next((row for row in reversed(run.rows) if row.message), None)
    if row is None or row.message is None or not row.message_key:
        return False
    stop_reason = row.message.stop_reason or (row.message_overrides or {}).get("stop_reason")
    return stop_reason == "end_turn"


def _is_synthetic_reply(row: ImportedRow) -> bool:
    """Return whether `row` is the reply that the CLI inserts to close an open turn on resume."""
    return bool(
        row.message and row.message.model == SYNTHETIC_MODEL and not row.is_api_error_message
    )


def _get_origin(row: ImportedRow) -> str | None:
    """Return the origin of a CLI-generated `row`, or None for an application prompt."""
    if row.origin and row.origin.kind != "human":
        return row.origin.kind
    return TASK_NOTIFICATION_ORIGIN if get_row_text(row).startswith(TASK_NOTIFICATION_TAG) else None


def _extract_prompts(row: ImportedRow, queued_rows: list[ImportedRow]) -> list[ImportedPrompt]:
    text = get_row_text(row)
    if _get_origin(row):
        _pop_joined_prompts(queued_rows, text)
        return []
    content = row.parse_all_fields()["message"].get("content", "")
    if text.startswith("<command-") and (name_match := re.search("<command-name>([^<]*)", text)):
        arguments_match = re.search("<command-args>(.*)</command-args>", text, re.DOTALL)
        content = text = f"{name_match[1]} {arguments_match[1] if arguments_match else ''}".strip()
    joined_rows = _pop_joined_prompts(queued_rows, text)
    if len(joined_rows) <= 1:
        return [
            ImportedPrompt(
                str(row.uuid), min(candidate.time for candidate in (row, *joined_rows)), content
            )
        ]
    return [
        ImportedPrompt(
            f"{row.uuid}{f'#{index}' * (index > 0)}",
            min(joined_row.time, row.time),
            joined_row.content,
        )
        for index, joined_row in enumerate(joined_rows)
    ]


def _pop_joined_prompts(queued_rows: list[ImportedRow], text: str) -> list[ImportedRow]:
    """Remove and return the first consecutive `queued_rows` that the CLI joined into `text`."""
    for start_index in range(len(queued_rows)):
        offset = 0
        for end_index in range(start_index, len(queued_rows)):
            if not text.startswith(queued_rows[end_index].content, offset):
                break
            offset += len(queued_rows[end_index].content) + 1
            if offset == len(text) + 1:
                joined_rows = queued_rows[start_index : end_index + 1]
                del queued_rows[start_index : end_index + 1]
                return joined_rows
    return []


def infer_result(rows: list[ImportedRow]) -> tuple[ImportedRow | None, dict[str, Any]]:
    """Return the row that ends the run in `rows`, if any, and the equivalent `result` fields."""
    for row in reversed(rows):
        attachment_type = row.attachment.type if row.attachment else None
        if row.attachment and attachment_type == "structured_output":
            return row, {"structured_output": row.attachment.data}
        if row.attachment and attachment_type == "max_turns_reached":
            error_message = f"Reached maximum number of turns ({row.attachment.max_turns})"
            return row, {"is_error": True, "errors": [error_message]}
        if row.is_forked_skill_reply:
            return row, {"result": re.sub("</?local-command-stdout>", "", str(row.content))}
        if row.prevent_continuation:
            return row, {"is_error": True, "result": str(row.content)}
        if attachment_type == "hook_stopped_continuation" or row.prevented_continuation:
            return row, {"is_error": True, "terminal_reason": "hook_stopped"}
        if row.is_api_error_message:
            error_fields = {"result": get_row_text(row), "api_error_status": row.api_error_status}
            return row, {"is_error": True, **error_fields}
        if (
            row.type == "user"
            and is_prompt_row(row)
            and get_row_text(row).startswith(INTERRUPTION_PREFIX)
        ):
            return row, {"is_error": True, "terminal_reason": "aborted_streaming"}
        if row.type == "assistant" and row.message:
            last_block = row.blocks[-1] if row.blocks else None
            is_unfinished = row.message.stop_reason == "tool_use" or row.is_aborted_mid_stream
            if is_unfinished or (last_block and last_block.type == "tool_use"):
                break
            if row.message.stop_reason or (last_block and last_block.text):
                return row, {"result": last_block.text if last_block else None}
            break
    return None, {"is_error": True, "subtype": "incomplete"}
