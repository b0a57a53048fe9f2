"""Intercepts the frames between the SDK and a transport, and records both directions.

A recording error is logged once and never raised. The transport's exceptions propagate unchanged.
"""

import asyncio
import json
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import anyio

from acreplay.model import event_kinds
from acreplay.model.event_kinds import get_frame_kind
from acreplay.model.events import DECODE_ERRORS, encode_json
from acreplay.model.frames import Frame
from acreplay.recorder.activity import ActivityTracker
from acreplay.recorder.context import capture_context
from acreplay.recorder.frame_reader import FrameReader
from acreplay.recorder.hook_observers import (
    CONTROL_REQUEST_PREFIX,
    HookObservers,
    build_immediate_response,
    is_observer_call,
)
from acreplay.recorder.recording import Recording
from acreplay.recorder.transcript_filter import TranscriptFilter, decode_mirror_frame

_MIRROR_PREFIX = b'{"type":"transcript_mirror"'
OWN_LINE_PREFIXES = _MIRROR_PREFIX, CONTROL_REQUEST_PREFIX
"""The start of each line that `consume_own_line` can accept."""

_CONTENT_KINDS = (event_kinds.CLI_ASSISTANT, event_kinds.CLI_USER, event_kinds.CLI_STREAM_EVENT)
_PRIVATE_KEYS = frozenset({"account", "config", "env", "headers", "headersHelper"})
_INTERCEPTED_METHODS = ("write", "read_messages", "end_input", "close")
_MAX_CONTROL_FRAME_DEPTH = 100
_UNENCODABLE_BODY = b"<damaged>"
"""Invalid JSON, so that replay reports the event instead of omitting it silently."""

logger = logging.getLogger("acreplay")
_failed_function_names: set[str] = set()


def call_suppressing_errors[**P, T](
    function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T | None:
    """Call `function`. If it raises, return None and log one warning per function name."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if function.__name__ not in _failed_function_names:
            _failed_function_names.add(function.__name__)
            logger.warning("acreplay: recording is incomplete (%r). The agent continues.", error)
        return None


class TransportInterceptor:
    """Replaces the I/O methods of `transport` until it closes.

    `observe_hooks` registers hook observers. `owns_mirror` means that only the recorder requested
    mirror frames, so they are hidden from the SDK. `check_size` receives each frame over
    `size_limit` bytes, and raises if the original transport would have rejected it.
    `write_directly` sends observer responses with less overhead than `transport.write`, and
    `frame_reader` provides the original line of most frames. `discard_output` returns the context
    in which the transport closes.
    """

    def __init__(
        self,
        transport: Any,
        recording: Recording,
        *,
        observe_hooks: bool = False,
        owns_mirror: bool = False,
        size_limit: int = sys.maxsize,
        check_size: Callable[[bytes], Awaitable[None]] | None = None,
        write_directly: Callable[[bytes], None] | None = None,
        frame_reader: FrameReader | None = None,
        discard_output: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._transport = transport
        self._recording = recording
        self._observe_hooks = observe_hooks
        self._owns_mirror = owns_mirror
        self._size_limit = size_limit
        self._check_size = check_size
        self._transcript_filter = TranscriptFilter(lambda: recording.wall_start_ns)
        self._activity = ActivityTracker()
        track_spans = recording.settings.track_tool_spans
        self._attach_context = track_spans and call_suppressing_errors(track_spans, recording)
        # A dedicated limiter, because the application's default limiter may be exhausted.
        self._thread_limiter = anyio.CapacityLimiter(2)
        self._write = transport.write
        self._write_directly = write_directly
        self._read_messages = transport.read_messages
        self._frame_reader = frame_reader
        self._discard_output = discard_output
        self._close = transport.close
        self.observers = HookObservers(
            self._activity, transport.write, transport.end_input, write_directly
        )
        self._original_attributes = {
            name: vars(transport)[name] for name in _INTERCEPTED_METHODS if name in vars(transport)
        }
        vars(transport).update({name: getattr(self, name) for name in _INTERCEPTED_METHODS})

    async def write(self, data: str) -> None:
        frame = call_suppressing_errors(json.loads, data)
        await self._write(
            (frame and call_suppressing_errors(self.record_sent_frame, frame)) or data
        )

    async def read_messages(self) -> AsyncIterator[Frame]:
        read_frames = self._frame_reader.read_frames if self._frame_reader else _pair_with_no_line
        try:
            async for frame, line in read_frames(self._read_messages()):
                if not await self._process_received_frame(frame, line):
                    continue
                # The SDK starts a tool's task, which copies this context, before it reads on.
                detach_context = self._attach_context and call_suppressing_errors(
                    self._attach_context, frame
                )
                yield frame
                if detach_context:
                    detach_context()
        except Exception as error:
            await self._end_recording(f"{type(error).__name__}: {error}")
            raise
        await self._end_recording()

    async def end_input(self) -> None:
        await self.observers.end_input()

    async def close(self) -> None:
        for name in _INTERCEPTED_METHODS:
            vars(self._transport).pop(name, None)
        vars(self._transport).update(self._original_attributes)
        call_suppressing_errors(self._recording.record_end)
        try:
            if self._frame_reader:
                with anyio.move_on_after(1):
                    await self.observers.answer_final_calls(self._frame_reader.receive)
        finally:  # The SDK's shield does not defer a native asyncio cancellation.
            with self._discard_output():
                await self._close_transport()
        await self._commit_events()

    async def _close_transport(self) -> None:
        try:
            with anyio.move_on_after(1):  # A CLI that has stopped reading must still be closed.
                await self.observers.unregister_hooks()
        finally:
            await self._close()

    def consume_own_line(self, line: bytes) -> bool:
        """Handle the frame in `line` if only the recorder requested it. Return whether it did."""
        if self._write_directly and (response := build_immediate_response(line)):
            add_event = self._recording.add_frame_event
            call_suppressing_errors(add_event, event_kinds.CLI_HOOK_CALLBACK, line)
            call_suppressing_errors(self._write_directly, response)
            return True
        if not (self._owns_mirror and line.startswith(_MIRROR_PREFIX)):
            return False
        try:
            frame = decode_mirror_frame(line)
        except DECODE_ERRORS:  # The SDK's parser accepts more, such as lone surrogates.
            return False
        call_suppressing_errors(self._record_mirror_frame, frame)
        return True

    def record_sent_frame(self, frame: Frame) -> str | None:
        """Record an outgoing `frame`. Return a replacement line, or None to send it unchanged."""
        kind = get_frame_kind("app", frame)
        if kind == event_kinds.APP_USER:
            self._activity.track_prompt()
            self._recording.set_busy(True)
            if context := call_suppressing_errors(capture_context):
                self._recording.add_event(event_kinds.CONTEXT, encode_json(context))
                self._recording.index_session(context.baggage.get("session.id"))
        may_contain_secrets = kind.startswith(event_kinds.APP_CONTROL_REQUEST_PREFIX)
        self._recording.add_event(
            kind, encode_json(_remove_private_keys(frame) if may_contain_secrets else frame)
        )
        if kind == event_kinds.APP_INITIALIZE and self._observe_hooks:
            return self.observers.register_hooks(frame, is_transcript_visible=not self._owns_mirror)
        return None

    async def _process_received_frame(self, frame: Frame, line: bytes | None) -> bool:
        """Record an incoming `frame`, and return whether to forward it to the SDK."""
        kind = call_suppressing_errors(get_frame_kind, "cli", frame)
        observers = self.observers
        if kind == event_kinds.CLI_TRANSCRIPT_MIRROR:
            call_suppressing_errors(self._record_mirror_frame, frame)
            if self._owns_mirror:
                return False
        elif observers.is_ending_input and observers.consume_unregister_response(kind, frame):
            return False
        body = line or call_suppressing_errors(encode_json, frame) or _UNENCODABLE_BODY
        if kind == event_kinds.CLI_HOOK_CALLBACK and is_observer_call(frame):
            call_suppressing_errors(self._recording.add_frame_event, kind, body)
            await observers.respond_to_callback(frame)
            return False
        if len(body) > self._size_limit and self._check_size:
            await self._check_size(body)
        if kind == event_kinds.CLI_RESULT:
            await self._record_unmirrored_rows()
        if kind and kind != event_kinds.CLI_TRANSCRIPT_MIRROR:
            call_suppressing_errors(self._record_received_frame, kind, frame, body)
        if observers.is_ending_input:
            await observers.retry_deferred_end_input()
        if kind == event_kinds.CLI_RESULT:
            await self._commit_events()
        return True

    def _record_received_frame(self, kind: str, frame: Frame, body: bytes) -> None:
        if kind in _CONTENT_KINDS:  # These are most frames, and don't affect `_activity`.
            if kind != event_kinds.CLI_STREAM_EVENT:
                self._transcript_filter.track_message(str(frame.get("uuid")))
            self._recording.add_frame_event(kind, body)
            return
        if kind == event_kinds.CLI_CONTROL_RESPONSE:
            body = encode_json(_remove_private_keys(frame))
            call_suppressing_errors(self._transcript_filter.track_commands, frame)
        elif kind == event_kinds.CLI_INIT:
            self._recording.index_session(frame.get("session_id"))
        # Avoid writes between turns, so that a file copy taken then is consistent.
        is_between_turns = frame.get("state") == "idle" and not self._activity.is_busy
        call_suppressing_errors(self._activity.track_frame, kind, frame)
        self._recording.set_busy(self._activity.is_busy)
        self._recording.add_frame_event(kind, body, defer_commit=is_between_turns)

    def _record_mirror_frame(self, frame: Frame) -> None:
        self._recording.record_clock_step()
        if filtered_frame := self._transcript_filter.filter_frame(frame):
            self._recording.add_event(
                event_kinds.CLI_TRANSCRIPT_MIRROR, encode_json(filtered_frame)
            )

    async def _record_unmirrored_rows(self) -> None:
        if self._transcript_filter.transcript_path and not self._transcript_filter.has_snapshot:
            await self._run_in_thread(self._record_earlier_snapshot)
        if self._transcript_filter.unread_requests:
            await self._run_in_thread(self._record_request_parameters)

    def _record_request_parameters(self) -> None:
        for frame in self._transcript_filter.read_request_parameters():
            self._recording.add_event(event_kinds.CLI_TRANSCRIPT_MIRROR, encode_json(frame))

    def _record_earlier_snapshot(self) -> None:
        if frame := self._transcript_filter.read_earlier_snapshot():
            self._recording.add_event(event_kinds.CLI_TRANSCRIPT_MIRROR, encode_json(frame))

    async def _end_recording(self, error: str | None = None) -> None:
        call_suppressing_errors(self._recording.record_end, error)
        await self._commit_events()

    async def _commit_events(self) -> None:
        with suppress(RuntimeError):  # Under trio there is no asyncio event loop.
            if asyncio.current_task() and await self._recording.try_commit_async(
                asyncio.get_running_loop()
            ):
                return
        await self._run_in_thread(self._recording.commit_events)

    async def _run_in_thread(self, function: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # Threads cannot start during interpreter shutdown.
            await anyio.to_thread.run_sync(
                call_suppressing_errors, function, limiter=self._thread_limiter
            )


async def _pair_with_no_line(
    frames: AsyncIterator[Frame],
) -> AsyncIterator[tuple[Frame, bytes | None]]:
    async for frame in frames:
        yield frame, None


def _remove_private_keys(value: Any, depth: int = 0) -> Any:
    """Remove `_PRIVATE_KEYS` recursively: they hold account details and MCP server settings."""
    if depth > _MAX_CONTROL_FRAME_DEPTH:
        return None
    if isinstance(value, dict):
        return {
            k: _remove_private_keys(v, depth + 1)
            for k, v in value.items()
            if k not in _PRIVATE_KEYS
        }
    if isinstance(value, list):
        return [_remove_private_keys(item, depth + 1) for item in value]
    return value
