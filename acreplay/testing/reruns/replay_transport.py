"""Rewrites the frames of a CLI that replays tool calls, so that they appear to have executed.

The filter is below the recorder, so neither the application nor the log sees the replay plugin.
"""

import json
import re
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from acreplay.model.frames import Frame
from acreplay.model.turns import ToolCall
from acreplay.testing.reruns.mcp_stubs import NOOP_SERVER, NOOP_TOOL
from acreplay.testing.reruns.normalizer import map_strings
from acreplay.testing.reruns.tool_replay import INTERCEPTED, PLUGIN_NAME, ToolReplay

_HIDDEN_NAMES = (NOOP_SERVER, NOOP_TOOL, PLUGIN_NAME)
_ROW_CONTEXT_FIELDS = ("agentId", "isSidechain", "sessionId", "timestamp")
_DENIAL_FIELDS = ("tool_result_meta", "toolDenialKind")


class ReplayFrameFilter:
    """Replaces the `write` and `read_messages` methods of `transport`."""

    def __init__(self, replay: ToolReplay, transport: Any) -> None:
        self._replay = replay
        self._write = transport.write
        self._read_messages = transport.read_messages
        self._call_ids_by_request: dict[str, str] = {}
        self._has_stopped = False
        vars(transport).update(write=self.write, read_messages=self.read_messages)

    async def write(self, data: str) -> None:
        """Send the approval of a replayed call to the plugin, and a denial to the CLI."""
        match frame := json.loads(data):
            case {
                "response": {"request_id": request_id, "response": {"behavior": "allow"} as body}
            }:
                if call_id := self._call_ids_by_request.get(request_id):
                    approval = {
                        "isAllowed": True,
                        "input": body.get("updatedInput"),
                        "updatedPermissions": body.get("updatedPermissions"),
                    }
                    self._replay.write_json(
                        f"approvals/{call_id}", {k: v for k, v in approval.items() if v}
                    )
                    frame["response"]["response"] = {"behavior": "deny", "message": INTERCEPTED}
                    data = json.dumps(frame) + "\n"
        await self._write(data)

    async def read_messages(self) -> AsyncIterator[Frame]:
        async for frame in self._read_messages():
            if self._rewrite_frame(frame):
                yield frame
            for notification, prompt in self._replay.notifications.iter_due_notifications(frame):
                if notification["tool_use_id"] in self._replay.calls:
                    yield self._replay.substitute_values(notification)
                    await self._send_notification_prompt(prompt)

    async def _send_notification_prompt(self, prompt: str | None) -> None:
        if prompt:
            message = {"role": "user", "content": prompt}
            frame = {"type": "user", "message": message, "origin": {"kind": "task-notification"}}
            with suppress(Exception):  # If stdin is closed, the missing turn is a difference.
                await self._write(json.dumps(frame) + "\n")

    def _rewrite_frame(self, frame: Frame) -> bool:
        """Modify `frame`, a message or a transcript row. Return whether to forward it."""
        calls = self._replay.calls
        self._replay.has_external_approver |= frame.get("permissionMode") == "auto"
        match frame:
            case {"subtype": "permission_denied"}:
                return INTERCEPTED not in str(frame.get("message"))
            case {"request": {"subtype": "can_use_tool", "tool_use_id": call_id} as request}:
                if call_id in calls:
                    self._call_ids_by_request[frame["request_id"]] = call_id
                    request["input"] = self._replay.read_json(f"inputs/{call_id}")
            case {"request": {"input": {"tool_use_id": call_id}} as request} if call_id in calls:
                request["tool_use_id"] = call_id  # A post hook has the id of the no-op call.
            case {"subtype": "init"}:
                _remove_hidden_entries(frame)
            case {"attachment": {"type": "hook_stopped_continuation"}} if self._has_stopped:
                self._has_stopped = False  # The plugin repeated a hook's decision to stop.
                return False
            case {"attachment": dict(attachment)}:
                _remove_hidden_entries(attachment)
                return attachment.get("hookName") != "tool.call" or (
                    attachment.get("toolUseID", "").removesuffix("-context") not in calls
                )
            case {"entries": list(rows)}:
                frame["entries"] = [
                    restored_row
                    for row in rows
                    if self._rewrite_frame(row)
                    for restored_row in (row, *self._iter_context_rows(row))
                ]
            case {"permission_denials": list(denials)}:
                frame["permission_denials"] = [d for d in denials if self._restore_denial(d)]
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if tool := calls.get(block.get("tool_use_id")):
                        self._restore_result(tool, block, frame)
        return True

    def _iter_context_rows(self, row: Frame) -> Iterator[Frame]:
        """Yield the hook context of the result in `row` under the name of each hook event."""
        match row:
            case {"type": "user", "message": {"content": [{"tool_use_id": str(call_id)}, *_]}}:
                outcome = self._replay.read_json(f"outcomes/{call_id}") or {}
            case _:
                return
        fields = {name: row[name] for name in _ROW_CONTEXT_FIELDS if name in row}
        for event, hook_result in outcome.get("hooks", {}).items():
            hook_name = f"{event}:{self._replay.calls[call_id].name}"
            hook_fields = {"hookName": hook_name, "hookEvent": event, "toolUseID": call_id}
            self._has_stopped |= bool(hook_result.get("preventContinuation"))
            for attachment, text in _iter_hook_attachments(hook_result):
                content = f"<system-reminder>\n{hook_name} hook {text}\n</system-reminder>"
                yield fields | {
                    "type": "attachment",
                    "uuid": str(uuid.uuid4()),
                    "attachment": attachment | hook_fields,
                    "rendered": [{"content": content}],
                }

    def _restore_denial(self, denial: Frame) -> bool:
        """Restore the input in `denial`. Return whether it is a real denial."""
        if not (tool := self._replay.calls.get(denial.get("tool_use_id", ""))):
            return True
        if self._replay.build_stand_in(tool):
            denial["tool_input"] = self._replay.substitute_values(tool.input)
        outcome = self._replay.read_json(f"outcomes/{tool.id}")
        return not outcome or bool(outcome.get("denied"))

    def _restore_result(self, tool: ToolCall, block: Frame, frame: Frame) -> None:
        outcome = self._replay.read_json(f"outcomes/{tool.id}")
        if not outcome:
            return
        if outcome.get("denied"):
            # The CLI attributes a denial that the plugin relays to the plugin.
            if not (outcome.get("by_rule") and tool.outcome == "denied"):
                for fields in (block, frame):
                    for name in fields.keys() & {"content", "tool_use_result", "toolUseResult"}:
                        fields[name] = map_strings(fields[name], _remove_plugin_attribution)
                return
        elif not self._replay.has_result(tool):
            self._replay.report_missing_result(tool, f"its recorded outcome is {tool.outcome!r}.")
            return
        else:
            for name in _DENIAL_FIELDS:
                frame.pop(name, None)
            if outcome["rewritten"]:
                return
        block.pop("is_error", None)
        block.update(self._replay.substitute_values(self._replay.results.blocks.get(tool.id, {})))
        for name in frame.keys() & {"tool_use_result", "toolUseResult"}:
            if isinstance(frame[name], str):
                frame[name] = "Error: " * bool(block.get("is_error")) + str(block.get("content"))


def _remove_plugin_attribution(text: str) -> str:
    return re.sub(rf"Permission to use \S+ denied by plugin {PLUGIN_NAME}: ", "", text)


def _remove_hidden_entries(fields: Frame) -> None:
    for key, entries in fields.items():
        if isinstance(entries, list):
            fields[key] = [
                entry
                for entry in entries
                if (entry.get("name") if isinstance(entry, dict) else entry) not in _HIDDEN_NAMES
            ]


def _iter_hook_attachments(hook_result: Frame) -> Iterator[tuple[Frame, str]]:
    """Yield the attachments that the CLI creates for `hook_result`, each with its text."""
    if reason := hook_result.get("block"):
        error = {"blockingError": reason, "command": ""}
        yield {"type": "hook_blocking_error", "blockingError": error}, f"blocking error: {reason}"
    if texts := hook_result.get("additionalContext"):
        text = "additional context: " + "\n".join(texts)
        yield {"type": "hook_additional_context", "content": texts}, text
    if hook_result.get("preventContinuation"):
        reason = hook_result.get("stopReason") or "Execution stopped by PostToolUse hook"
        text = f"stopped continuation: {reason}"
        yield {"type": "hook_stopped_continuation", "message": reason}, text
