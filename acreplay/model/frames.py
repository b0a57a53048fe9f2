"""Decoding schemas for the SDK frames and transcript rows that the fold reads.

Most fields are optional and undeclared fields are ignored, so that frames from any CLI version
decode. Field names follow the wire format.
"""

from datetime import datetime
from typing import Any

from msgspec import Raw, Struct, field

from acreplay.model.attachments import select_context_fields
from acreplay.model.usage_frames import ModelUsage as ModelUsage
from acreplay.model.usage_frames import TokenCounts as TokenCounts
from acreplay.model.user_texts import select_user_texts

type Frame = dict[str, Any]

WORKFLOW_TASK_TYPE = "local_workflow"
AGENT_TASK_TYPES = ("local_agent", WORKFLOW_TASK_TYPE)
OBSERVER_CALLBACK_ID = "acreplay"
"""The `callback_id` of the recorder's own hooks."""


class ContentBlock(Struct, gc=False):
    type: str = ""
    text: str | None = None
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None
    source: Any = None


class MessageBody(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[ContentBlock] = ""
    stop_reason: str | None = None
    usage: TokenCounts | None = None

    def has_tool_results(self) -> bool:
        content = self.content
        return not isinstance(content, str) and any(b.type == "tool_result" for b in content)


class Origin(Struct, gc=False):
    kind: str | None = None
    run_id: str | None = field(default=None, name="runId")


class ToolResultMetadata(Struct, gc=False):
    id: str = ""
    non_execution_kind: str | None = None
    stop_kind: str | None = None
    call_ended: str | None = None
    input_changed: bool = False


class MessageFrame(Struct, gc=False):
    """An `assistant` or `user` frame."""

    message: MessageBody
    uuid: str | None = None
    timestamp: datetime | None = None
    parent_tool_use_id: str | None = None
    agent_id: str | None = None
    aborted: bool = False
    supersedes: tuple[str, ...] = ()
    is_synthetic: bool = field(default=False, name="isSynthetic")
    tool_result_meta: tuple[ToolResultMetadata, ...] = ()
    tool_use_result: Raw = Raw(b"null")
    retracted_message_uuids: tuple[str, ...] = ()


class SubagentReport(Struct, rename="camel"):
    """The `tool_use_result` of a call that started a subagent or loaded a skill."""

    command_name: str | None = None
    status: str | None = None
    agent_id: str | None = None
    content: list[ContentBlock] = []
    usage: TokenCounts | None = None


class StreamEventFrame(Struct):
    event: dict[str, Any]
    parent_tool_use_id: str | None = None


class InitFrame(Struct):
    session_id: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    written_at: datetime | None = None


class PermissionDenial(Struct, gc=False):
    tool_use_id: str = ""


class ResultFrame(Struct):
    subtype: str = ""
    is_error: bool = False
    result: str | None = None
    structured_output: Any = None
    errors: list[Any] = []
    terminal_reason: str | None = None
    stop_reason: str | None = None
    api_error_status: int | None = None
    local_command: str | None = None
    prompt_ending: Origin | None = None
    origin: Origin | None = None
    session_id: str | None = None
    usage: TokenCounts | None = None
    cumulative_usage: dict[str, ModelUsage] | None = field(default=None, name="modelUsage")
    total_cost_usd: float | None = None
    model_usage_since_last_result: dict[str, ModelUsage] | None = None
    side_calls: list[TokenCounts] = []
    """Usage of the CLI's internal model calls. Only the importer sets it."""
    permission_denials: list[PermissionDenial] = []
    user_message_uuids: list[str] = []
    ttft_ms: float | None = None
    time_to_request_ms: float | None = None
    written_at: datetime | None = None


class TaskPatch(Struct):
    status: str | None = None


class WorkflowProgress(Struct, rename="camel"):
    agent_id: str | None = None


class TaskFrame(Struct):
    """A `task_started`, `task_progress`, `task_updated` or `task_notification` frame."""

    task_id: str
    run_id: str | None = None
    tool_use_id: str | None = None
    parent_task_id: str | None = None
    task_type: str | None = None
    subagent_type: str | None = None
    prompt: str | None = None
    description: str | None = None
    is_backgrounded: bool | None = None
    status: str | None = None
    summary: str | None = None
    patch: TaskPatch | None = None
    skip_transcript: bool = False
    workflow_progress: tuple[WorkflowProgress, ...] = ()
    written_at: datetime | None = None


class StatusFrame(Struct):
    """Shared schema of the frames that carry only a few status fields."""

    state: str | None = None
    status: str | None = None
    tool_use_id: str | None = None
    retry_delay_ms: float = 0
    error_status: int | None = None
    rate_limit_info: dict[str, Any] = {}
    retracted_message_uuids: tuple[str, ...] = ()


class HookInput(Struct, gc=False):
    hook_event_name: str = ""
    tool_use_id: str | None = None
    tool_input: Raw = Raw(b"null")
    prompt: str | None = None
    duration_ms: float | None = None


class McpMessage(Struct):
    method: str | None = None


class ControlRequestBody(Struct):
    tool_use_id: str | None = None
    server_name: str | None = None
    message: McpMessage | None = None


class ControlRequest(Struct):
    request_id: str
    request: ControlRequestBody


class HookCallbackBody(Struct, gc=False):
    input: HookInput
    callback_id: str = ""


class HookCallbackRequest(Struct, gc=False):
    request_id: str
    request: HookCallbackBody


class ControlResponseBody(Struct):
    request_id: str = ""
    response: Raw = Raw(b"null")


class ControlResponse(Struct):
    response: ControlResponseBody


class ToolSchema(Struct):
    input_schema: Raw = Raw()


class ToolDefinition(Struct):
    name: str
    description: str | None = None
    schema: ToolSchema | None = None


class UserText(Struct):
    """A part of an attachment that the user wrote, without the CLI's wording."""

    source: str = ""
    text: str = ""


class Attachment(Struct, rename="camel"):
    type: str = ""
    system_prompt: list[str] | None = None
    tools: Raw = Raw()
    added_names: list[str] = []
    removed_names: list[str] = []
    prompt: str | list[ContentBlock] | None = None
    context_texts: list[str] = []
    """The text that the model read. `select_context_fields` sets it and `context_source`."""
    context_source: str | None = None
    user_texts: list[UserText] | None = None
    """For reruns. None if the user's text cannot be separated from the CLI's."""


class TranscriptRow(Struct, rename="camel", gc=False):
    """One JSON line of a transcript."""

    type: str = ""
    uuid: str | None = None
    timestamp: datetime | None = None
    message: MessageBody | None = None
    attachment: Attachment | None = None
    is_meta: bool = False
    is_compact_summary: bool = False
    source_tool_use_id: str | None = field(default=None, name="sourceToolUseID")
    is_aborted_mid_stream: bool = False
    origin: Origin | None = None
    tool_denial_kind: str | None = None
    tool_call_ended: str | None = None
    tool_use_id: str | None = None
    agent_type: str | None = None
    retracted_message_uuids: tuple[str, ...] = ()
    description: str | None = None
    params: Any = None
    """The parameters of a model request, in a row of type `REQUEST_PARAMETERS_ROW`."""


class MirrorFrame(Struct, rename="camel", gc=False):
    entries: list[TranscriptRow]
    agent_id: str | None = None


def to_nanoseconds(timestamp: datetime) -> int:
    return int(timestamp.timestamp() * 1000 + 0.5) * 1_000_000


REQUEST_PARAMETERS_ROW = "api-request"

_ATTACHMENT_FIELDS = {
    "prompt_snapshot": ("type", "systemPrompt", "tools"),
    "deferred_tools_delta": ("type", "addedNames", "removedNames"),
    "queued_command": ("type", "prompt", "commandMode"),
}
_MESSAGE_FIELDS = (
    "retractedMessageUuids",
    "type", "uuid", "timestamp", "agentId", "message", "isMeta", "isCompactSummary", "origin",
    "isApiErrorMessage", "isAbortedMidStream", "toolDenialKind", "toolCallEnded",
    "sourceToolUseID",
)  # fmt: skip
ROW_KEYS = (*_MESSAGE_FIELDS, "attachment", "rendered", "toolUseId", "agentType", "description")
"""The keys that `select_row_fields` reads."""


def select_row_fields(row: dict[str, Any]) -> dict[str, Any] | None:
    """Return the fields of `row` that the emitter reads, or None if it ignores the row."""
    match row.get("type"):
        case "assistant" | "user":
            return select_keys(row, _MESSAGE_FIELDS)
        case "attachment" if fields := _ATTACHMENT_FIELDS.get(row["attachment"].get("type")):
            selected = select_keys(row, ("type", "uuid", "timestamp", "agentId"))
            return selected | {"attachment": select_keys(row["attachment"], fields)}
        case "attachment" if context_fields := select_context_fields(row):
            if (user_texts := select_user_texts(row["attachment"])) is not None:
                context_fields["userTexts"] = user_texts
            return select_keys(row, ("type", "timestamp")) | {"attachment": context_fields}
        case "call-started":
            return select_keys(row, ("type", "timestamp", "toolUseId"))
        case "agent_metadata":
            return select_keys(row, ("type", "agentType", "toolUseId", "description"))
        case _:
            return None


def build_mirror_frame(rows: list[dict[str, Any]], agent_id: str | None) -> dict[str, Any]:
    frame = {"type": "transcript_mirror", "entries": rows}
    return frame if agent_id is None else frame | {"agentId": agent_id}


def select_keys(source: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: source[key] for key in keys if key in source}
