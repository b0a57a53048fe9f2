"""Observers: no-op hooks that the recorder registers to receive hook events.

The interceptor responds to an observer's callback with no decision, which needs the CLI's stdin.
Therefore:

- If the SDK ends the input during a run, closing stdin is deferred.
- The deferral ends on anything that behaves differently with stdin open: a background task, whose
  results the CLI withholds once stdin is closed, or a request that only the application can handle.
- Before stdin closes on a busy CLI, the SDK's original `initialize` request is repeated, which
  unregisters the observers and cancels their pending calls.
- A canceled call of a PreToolUse hook blocks its tool call, and no time during a run is
  free of such calls. So it is observed only if the SDK keeps stdin open. If the application
  disconnects during a run, calls are answered until the CLI's output pauses.
"""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from acreplay.model import event_kinds
from acreplay.model.events import encode_json
from acreplay.model.frames import OBSERVER_CALLBACK_ID, Frame
from acreplay.recorder.activity import ActivityTracker

# PreCompact is excluded: the CLI lists each such hook in the output of /compact.
# UserPromptSubmit is excluded: an interrupt during its call removes the prompt from the session.
HOOK_EVENTS = (
    "PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure", "SubagentStart",
    "SubagentStop", "Notification", "Stop",
)  # fmt: skip
_UNREGISTER_REQUEST_ID = "acreplay-withdraw"
# The CLI denies a tool call when a hook times out, and a blocked event loop must not cause that.
_HOOK_TIMEOUT_SECONDS = 7 * 24 * 3600
_OUTPUT_PAUSE_SECONDS = 0.15
CONTROL_REQUEST_PREFIX = b'{"type":"control_request"'
_CALL_PATTERN = re.compile(
    rb'\{"type":"control_request","request_id":("[\w-]+"),'
    rb'"request":\{"subtype":"hook_callback","callback_id":"%b",' % OBSERVER_CALLBACK_ID.encode()
)
_RESPONSE_TEMPLATE = (
    b'{"type":"control_response","response":{"subtype":"success","request_id":%b,"response":{}}}\n'
)


def is_observer_call(hook_callback: Frame) -> bool:
    request = hook_callback.get("request")
    return isinstance(request, dict) and request.get("callback_id") == OBSERVER_CALLBACK_ID


def build_immediate_response(line: bytes) -> bytes | None:
    """Return the response to `line` if it calls an observer."""
    match = _CALL_PATTERN.match(line)
    return _RESPONSE_TEMPLATE % match[1] if match else None


class HookObservers:
    """Controls when the CLI's stdin closes, from `register_hooks` until `unregister_hooks`."""

    def __init__(
        self,
        activity: ActivityTracker,
        write: Callable[[str], Awaitable[None]],
        end_input: Callable[[], Awaitable[None]],
        write_directly: Callable[[bytes], None] | None,
    ) -> None:
        self._activity = activity
        self._write = write
        self._write_directly = write_directly
        self._end_input = end_input
        self.is_stdin_kept_open = False
        """Whether the SDK is known to end the input only between runs."""
        self._application_hooks: dict[str, Any] | None = None
        """The application's hooks while observers are registered, otherwise None."""
        self.is_ending_input = False
        """True once stdin is to be closed. Each frame must then be passed to this object."""
        self._is_end_input_deferred = False
        self._expects_task_list = False
        self._unsent_response: bytes | None = None
        """Remains set if a disconnect cancels the SDK's reader during the write."""

    def register_hooks(self, initialize_frame: Frame, *, is_transcript_visible: bool) -> str:
        """Return `initialize_frame` as a line, with observers before the application's hooks.

        `is_transcript_visible` means that the application receives the transcript's rows.
        """
        observer = {
            "matcher": None,
            "hookCallbackIds": [OBSERVER_CALLBACK_ID],
            "timeout": _HOOK_TIMEOUT_SECONDS,
        }
        application_hooks = self._application_hooks = initialize_frame["request"].get("hooks") or {}
        events = list(HOOK_EVENTS)
        if not self.is_stdin_kept_open:
            events.remove("PreToolUse")
        if is_transcript_visible:  # A Stop hook adds a row with its summary.
            events.remove("Stop")
        hooks = application_hooks | {
            event: [observer, *application_hooks.get(event, [])] for event in events
        }
        return (
            json.dumps(
                initialize_frame | {"request": initialize_frame["request"] | {"hooks": hooks}}
            )
            + "\n"
        )

    async def respond_to_callback(self, request: Frame) -> None:
        self._unsent_response = _RESPONSE_TEMPLATE % encode_json(request.get("request_id"))
        await self._send_line(self._unsent_response)
        self._unsent_response = None

    async def end_input(self) -> None:
        """Close stdin, or defer that while the CLI may still call an observer."""
        self.is_ending_input = True
        self._is_end_input_deferred = (
            self._application_hooks is not None and self._activity.is_in_stdin_independent_run
        )
        if not self._is_end_input_deferred:
            await self.unregister_hooks()
            await self._end_input()

    async def retry_deferred_end_input(self) -> None:
        """Close stdin if that was deferred and is now safe. Call after each frame."""
        if self._is_end_input_deferred:
            await self.end_input()

    async def answer_final_calls(self, read_line: Callable[[], Awaitable[bytes]]) -> None:
        """Answer calls after the SDK has stopped reading, and discard all other output.

        Return when the output pauses or ends, or has a request for the application.
        """
        if not (self.is_stdin_kept_open and self._needs_unregistration):
            return
        if self._unsent_response:
            await self._send_line(self._unsent_response)
        with suppress(Exception):
            while True:
                with anyio.fail_after(_OUTPUT_PAUSE_SECONDS):
                    line = await read_line()
                if response := build_immediate_response(line):
                    await self._send_line(response)
                elif line.startswith(CONTROL_REQUEST_PREFIX):
                    return

    @property
    def _needs_unregistration(self) -> bool:
        return self._application_hooks is not None and self._activity.is_busy

    async def unregister_hooks(self) -> None:
        """Unregister the observers if the CLI is busy."""
        is_needed, application_hooks = self._needs_unregistration, self._application_hooks
        self._application_hooks = None
        if not is_needed:
            return
        self.is_ending_input = True
        request = {"subtype": "initialize", "hooks": application_hooks}
        frame = {
            "type": "control_request",
            "request_id": _UNREGISTER_REQUEST_ID,
            "request": request,
        }
        await self._send_line(encode_json(frame) + b"\n")

    def consume_unregister_response(self, kind: str | None, frame: Frame) -> bool:
        """Return whether `frame` is the response to unregistration or the task list after it."""
        if self._expects_task_list and kind == event_kinds.CLI_BACKGROUND_TASKS_CHANGED:
            self._expects_task_list = False
            return True
        if kind != event_kinds.CLI_CONTROL_RESPONSE:
            return False
        result = frame.get("response")
        if not isinstance(result, dict) or result.get("request_id") != _UNREGISTER_REQUEST_ID:
            return False
        self._expects_task_list = result.get("subtype") == "success"
        return True

    async def _send_line(self, line: bytes) -> None:
        with suppress(Exception):  # The SDK itself detects that the CLI has exited.
            if self._write_directly:
                self._write_directly(line)
            else:
                await self._write(line.decode())
