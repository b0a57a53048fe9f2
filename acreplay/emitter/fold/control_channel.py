"""Extracts tool call timestamps, approval waits and input rewrites from control frames."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from acreplay.emitter.fold.state import ToolCallState
from acreplay.emitter.fold.tool_registry import ToolRegistry
from acreplay.model import frames
from acreplay.model.events import decode_json

_JSON_DECODER = msgspec.json.Decoder()


class ControlChannel:
    def __init__(
        self, tool_registry: ToolRegistry, get_tool_call: Callable[[str], ToolCallState | None]
    ) -> None:
        self._tool_registry = tool_registry
        self._get_tool_call = get_tool_call
        self.response_handlers: dict[str, Callable[[Any, int], None]] = {}
        """The response handler of each pending request, by request id. Each can be pickled."""

    def handle_hook_callback(self, frame: frames.HookCallbackRequest, time: int) -> None:
        hook_input = frame.request.input
        if not (hook_input.tool_use_id and (tool := self._get_tool_call(hook_input.tool_use_id))):
            return
        is_observer = frame.request.callback_id == frames.OBSERVER_CALLBACK_ID
        if hook_input.hook_event_name in ("PostToolUse", "PostToolUseFailure"):
            tool.hook_end, tool.executed_input = tool.hook_end or time, hook_input.tool_input
            # Other hooks are ignored, because the keys of stored scores hash their logs' times.
            if is_observer and not tool.has_pre_hook:
                tool.reported_duration_ms = hook_input.duration_ms
                if tool.owner:
                    tool.owner.has_only_post_observers = True
            return
        tool.start, tool.has_pre_hook = max(tool.start, time), True
        if not is_observer:
            self.response_handlers[frame.request_id] = partial(_apply_decision, tool)

    def handle_permission_request(self, frame: frames.ControlRequest, time: int) -> None:
        if frame.request.tool_use_id and (tool := self._get_tool_call(frame.request.tool_use_id)):
            tool.approval_requested_at = time
            self.response_handlers[frame.request_id] = partial(_apply_approval, tool, time)

    def handle_mcp_request(self, frame: frames.ControlRequest) -> None:
        request = frame.request
        if request.message and request.message.method == "tools/list":
            server_name = request.server_name or ""
            self.response_handlers[frame.request_id] = partial(self._add_mcp_tools, server_name)

    def _add_mcp_tools(self, server_name: str, tools: Any, response_time: int) -> None:
        self._tool_registry.add_mcp_tools(server_name, tools)

    def handle_response(self, frame: frames.ControlResponse, time: int) -> None:
        if handler := self.response_handlers.pop(frame.response.request_id, None):
            handler(decode_json(_JSON_DECODER, bytes(frame.response.response)), time)


def _apply_approval(tool: ToolCallState, request_time: int, response: Any, time: int) -> None:
    tool.approval_wait = (tool.approval_wait or 0) + time - request_time
    tool.approval_requested_at = None
    _apply_decision(tool, response, time)


def _apply_decision(tool: ToolCallState, response: Any, time: int) -> None:
    """Apply the `response` of a PreToolUse hook or a permission callback to `tool`."""
    tool.start = max(tool.start, time)
    if not isinstance(response, dict):
        return
    if isinstance(hook_output := response.get("hookSpecificOutput"), dict):
        response = hook_output
    if "deny" in (response.get("behavior"), response.get("permissionDecision")):
        tool.denied = True
    if (updated_input := response.get("updatedInput")) is not None:
        tool.rewritten_input = updated_input
