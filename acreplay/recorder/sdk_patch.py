"""Patches the interceptor into the SDK. This is the only module that uses its private names.

Two methods are wrapped, and only delegate unless recording is enabled. The SDK's subprocess
transport is intercepted in `connect`, where the CLI's transcript mirror is also enabled. Any other
transport is intercepted in `Query.__init__`, with no observers and no mirror.
"""

import asyncio
import copy
import dataclasses
import functools
import logging
import re
import subprocess
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, aclosing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio

from acreplay._util.version import VERSION
from acreplay.model.events import Started
from acreplay.recorder.frame_reader import FrameReader
from acreplay.recorder.interceptor import (
    OWN_LINE_PREFIXES,
    TransportInterceptor,
    call_suppressing_errors,
)
from acreplay.recorder.recording import RecorderSettings, Recording
from acreplay.recorder.request_settings import select_options
from acreplay.recorder.resource import capture_resource
from acreplay.recorder.stdout_filter import install_stdout_filter
from acreplay.recorder.termination import save_recordings_at_sigterm
from acreplay.settings.variables import Settings

# An older CLI fails to start with `--session-mirror`.
_MIN_CLI_VERSION_FOR_MIRROR = (2, 1, 116)
# CLI 2.1.235 cannot unregister a hook, and 2.1.1 also reports each hook to the model.
_MIN_CLI_VERSION_FOR_OBSERVERS = (2, 1, 314)
_MIRROR_BUFFER_BYTES = 1 << 30
_READ_AHEAD_FRAMES = 100_000
_BASE_URL_VARIABLE = "ANTHROPIC_BASE_URL"

logger = logging.getLogger("acreplay")

_process_settings: RecorderSettings | None = None
_test_overrides: list[tuple[Path, Callable[[Any], None]]] = []
_next_connection_settings: ContextVar[list[RecorderSettings] | None] = ContextVar(
    "next_connection_settings", default=None
)
_is_transport_intercepted: ContextVar[bool] = ContextVar("is_transport_intercepted", default=False)


def set_process_settings(settings: RecorderSettings | None) -> None:
    """Apply `settings` to each later connection that has none of its own. None disables this."""
    global _process_settings
    _install_patches(_import_sdk())
    _process_settings = settings


@contextmanager
def record_next_connection(settings: RecorderSettings) -> Iterator[None]:
    """Record the next connection that is opened inside this block with `settings`."""
    _install_patches(_import_sdk())
    pending_settings = [settings]
    token = _next_connection_settings.set(pending_settings)
    try:
        yield
    finally:
        # Tools run in SDK tasks that hold a copy of the context, and must not inherit `settings`.
        pending_settings.clear()
        _next_connection_settings.reset(token)


@contextmanager
def record_for_test(
    db: Path,
    prepare_options: Callable[[Any], Any],
    wrap_transport: Callable[[Any], object] = lambda transport: None,
) -> Iterator[None]:
    """Record every connection into `db`, overriding the program's log path, hooks and export.

    `prepare_options` receives the options of each CLI before it starts, and returns those to use.
    `wrap_transport` then receives its transport, before the recorder intercepts it.
    """

    def prepare_transport(transport: Any) -> None:
        transport._options = prepare_options(transport._options)
        wrap_transport(transport)

    _install_patches(_import_sdk())
    _test_overrides.append((db, prepare_transport))
    try:
        yield
    finally:
        _test_overrides.pop()


def _resolve_settings() -> RecorderSettings | None:
    pending_settings = _next_connection_settings.get()
    requested_settings = pending_settings[0] if pending_settings else _process_settings
    if not _test_overrides:
        return requested_settings
    db = _test_overrides[-1][0]
    return (
        RecorderSettings(db, True, requested_settings.agent_name, requested_settings.session_id)
        if requested_settings
        else RecorderSettings(db)
    )


def _import_sdk() -> Any:
    """Import the SDK lazily, because importing it can trigger the hook that imports this module."""
    return import_module("claude_agent_sdk")


@functools.cache
def _install_patches(sdk: Any) -> None:
    try:
        from claude_agent_sdk._internal.query import Query
        from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

        _wrap_connect(SubprocessCLITransport)
        _wrap_query(Query)
    except (ImportError, AttributeError) as error:
        logger.warning(
            "acreplay: can't record claude-agent-sdk %s (%s). The agent continues without "
            "recording. Upgrade acreplay.",
            sdk.__version__,
            error,
        )


def _wrap_connect(transport_class: Any) -> None:
    original = transport_class.connect

    @functools.wraps(original)
    async def connect(transport: Any) -> None:
        settings = _resolve_settings()
        if settings is None or _get_interceptor(transport):
            await original(transport)
        else:
            if _test_overrides:
                _test_overrides[-1][1](transport)
            version = await _get_cli_version(transport)
            owns_mirror = version >= _MIN_CLI_VERSION_FOR_MIRROR and not _has_mirror(
                transport._options
            )
            with _enable_mirror_flag(transport) if owns_mirror else nullcontext():
                await original(transport)
            observe_hooks = settings.hooks and version >= _MIN_CLI_VERSION_FOR_OBSERVERS
            call_suppressing_errors(
                _intercept_subprocess_transport, transport, settings, owns_mirror, observe_hooks
            )
        _is_transport_intercepted.set(settings is not None)

    transport_class.connect = connect


def _wrap_query(query_class: Any) -> None:
    original = query_class.__init__

    @functools.wraps(original)
    def __init__(query: Any, *args: Any, **kwargs: Any) -> None:
        original(query, *args, **kwargs)
        if settings := _resolve_settings():
            # A custom transport may wrap the subprocess transport, which is already intercepted.
            if not _is_transport_intercepted.get():
                call_suppressing_errors(_intercept_custom_transport, query, settings)
            call_suppressing_errors(_enlarge_message_buffer, query)
            call_suppressing_errors(_report_stdin_lifetime, query)
            _is_transport_intercepted.set(False)
            (_next_connection_settings.get() or []).clear()

    query_class.__init__ = __init__


def _get_interceptor(transport: Any) -> TransportInterceptor | None:
    owner = getattr(transport.write, "__self__", None)
    return owner if isinstance(owner, TransportInterceptor) else None


def _report_stdin_lifetime(query: Any) -> None:
    """The SDK keeps stdin open for a client with no prompt stream, and for any callback."""
    if interceptor := _get_interceptor(query.transport):
        prompt = getattr(query.transport, "_prompt", None)
        has_callbacks = getattr(query, "_has_bidirectional_needs", lambda: False)()
        interceptor.observers.is_stdin_kept_open = (
            has_callbacks or getattr(prompt, "__name__", None) == "_empty_stream"
        )


async def _get_cli_version(transport: Any) -> tuple[int, ...]:
    """Return the version of the CLI that `transport` will start, or () if it is unknown."""
    options: Any = getattr(transport, "_options", None)
    if options is None or getattr(transport, "_process", True):
        return ()
    if options.cli_path is None and (
        bundled_version := call_suppressing_errors(_get_bundled_version, transport)
    ):
        return bundled_version
    return (
        await anyio.to_thread.run_sync(
            lambda: call_suppressing_errors(_get_installed_version, transport)
        )
        or ()
    )


def _get_bundled_version(transport: Any) -> tuple[int, ...]:
    from claude_agent_sdk._cli_version import __cli_version__

    return _parse_version(__cli_version__) if transport._find_bundled_cli() else ()


def _get_installed_version(transport: Any) -> tuple[int, ...]:
    try:
        path = str(transport._cli_path or transport._find_cli())
        return _query_cli_version(path, Path(path).stat().st_mtime_ns)
    except OSError, subprocess.SubprocessError, _import_sdk().ClaudeSDKError:
        return ()  # If the CLI cannot start, the SDK raises its own error.


@functools.cache
def _query_cli_version(path: str, mtime_ns: int) -> tuple[int, ...]:
    result = subprocess.run(
        [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=5
    )
    return _parse_version(result.stdout.decode(errors="replace"))


def _parse_version(text: str) -> tuple[int, ...]:
    match = re.match(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


def _has_mirror(options: Any) -> bool:
    return (
        getattr(options, "session_store", None) is not None
        or "session-mirror" in options.extra_args
    )


@contextmanager
def _enable_mirror_flag(transport: Any) -> Iterator[None]:
    """Add `--session-mirror` to a copy of the options, since the caller's may be shared."""
    options = transport._options
    flags = {**options.extra_args, "session-mirror": None}
    transport._options = dataclasses.replace(options, extra_args=flags)
    try:
        yield
    finally:
        transport._options = options


def _intercept_subprocess_transport(
    transport: Any, settings: RecorderSettings, owns_mirror: bool, observe_hooks: bool
) -> None:
    size_limit = transport._max_buffer_size
    recording = _start_recording(settings, transport._options)
    write_directly = _create_direct_writer(transport)
    is_reader_wrapped = "read_messages" in vars(transport)
    interceptor = TransportInterceptor(
        transport,
        recording,
        observe_hooks=observe_hooks,
        owns_mirror=owns_mirror,
        size_limit=size_limit,
        check_size=functools.partial(_check_frame_size, transport, size_limit),
        write_directly=write_directly,
        frame_reader=(
            None if is_reader_wrapped else call_suppressing_errors(_install_frame_reader, transport)
        ),
        discard_output=functools.partial(_discard_output, transport)
        if owns_mirror
        else nullcontext,
    )
    # The interceptor enforces `size_limit`, so that frames requested by the recorder are exempt.
    transport._max_buffer_size = size_limit + _MIRROR_BUFFER_BYTES
    if write_directly and not is_reader_wrapped:  # A wrapper must see every frame.
        call_suppressing_errors(_filter_stdout, transport, interceptor)
    if not transport._is_streaming:  # Older SDKs put a string prompt on the command line.
        prompt = {"type": "user", "message": {"role": "user", "content": transport._prompt}}
        interceptor.record_sent_frame(prompt)


def _create_direct_writer(transport: Any) -> Callable[[bytes], None] | None:
    """Return a lock-free function that writes to the CLI's stdin, or None outside asyncio.

    asyncio buffers each write atomically, so a short line needs no lock and no event loop
    iteration.
    """
    stream = getattr(transport._process.stdin, "_stream", None)
    if not isinstance(stream, asyncio.StreamWriter):
        return None

    def write_line(line: bytes) -> None:
        if not stream.is_closing():
            stream.write(line)

    return write_line


def _install_frame_reader(transport: Any) -> FrameReader:
    text_stream = transport._stdout_stream
    reader = text_stream.transport_stream = FrameReader(text_stream.transport_stream)
    return reader


@contextmanager
def _discard_output(transport: Any) -> Iterator[None]:
    """Drain stdout in this block: the CLI can't exit while unread mirror frames fill the pipe."""

    async def drain_stdout() -> None:
        with suppress(Exception):
            async for _ in transport._process.stdout:
                pass

    with ExitStack() as stack:
        with suppress(ImportError):  # Older SDKs lack this module.
            from claude_agent_sdk._internal._task_compat import spawn_detached

            stack.callback(spawn_detached(drain_stdout()).cancel)
        yield


def _filter_stdout(transport: Any, interceptor: TransportInterceptor) -> None:
    install_stdout_filter(
        transport._process.stdout._stream, OWN_LINE_PREFIXES, interceptor.consume_own_line
    )


def _intercept_custom_transport(query: Any, settings: RecorderSettings) -> None:
    TransportInterceptor(query.transport, _start_recording(settings, None))


async def _check_frame_size(transport: Any, size_limit: int, body: bytes) -> None:
    """Raise the SDK's own error for a `body` above `size_limit`, by passing it to its reader."""
    # The SDK counts characters. An older reader that accepts a line waits for the CLI on close.
    if len(line := body.decode()) <= size_limit:
        return

    async def read_stdout() -> AsyncIterator[str]:
        yield f"{line}\n"

    transport_copy = copy.copy(transport)
    transport_copy._max_buffer_size = size_limit
    transport_copy._stdout_stream = read_stdout()
    async with (
        aclosing(transport_copy._stdout_stream),
        aclosing(type(transport).read_messages(transport_copy)) as frames,
    ):
        await anext(frames, None)


def _enlarge_message_buffer(query: Any) -> None:
    """Raise the SDK's limit of 100 unread messages, at which observers would block the CLI."""
    query._message_receive._state.max_buffer_size = _READ_AHEAD_FRAMES


def _start_recording(settings: RecorderSettings, options: Any) -> Recording:
    call_suppressing_errors(save_recordings_at_sigterm, settings)
    return Recording(settings, _build_started_body(settings, options))


def _build_started_body(settings: RecorderSettings, options: Any) -> Started:
    versions = {"acreplay": VERSION, "sdk": _import_sdk().__version__}
    started = Started(settings.agent_name, settings.session_id, versions=versions)
    started.user_id, started.agent_version, started.tags = settings.metadata
    started.resource = call_suppressing_errors(capture_resource) or {}
    if options is not None:
        started.same_clock = True
        started.options = call_suppressing_errors(select_options, options)
        started.resumed = bool(options.resume or options.continue_conversation)
        if isinstance(options.system_prompt, str):
            started.system_prompt = options.system_prompt
        inherited_url = Settings(strict=False).get_text(_BASE_URL_VARIABLE)
        url = options.env.get(_BASE_URL_VARIABLE) or inherited_url
        started.server_address, started.server_port = call_suppressing_errors(
            _parse_server_address, url
        ) or (None, None)
    return started


def _parse_server_address(url: str | None) -> tuple[str | None, int | None]:
    parts = urlsplit(url or "")
    return parts.hostname, parts.port or {"https": 443, "http": 80}.get(parts.scheme)
