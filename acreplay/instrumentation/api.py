"""Resolves recording options into settings, and instruments whole processes.

This module must not import the SDK: the hook that runs during the SDK's import may load it.
"""

import atexit
import dataclasses
import functools
import os
import secrets
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from acreplay.archive.location import ArchiveLocation
from acreplay.errors import SettingError
from acreplay.instrumentation.tool_spans import track_tool_spans
from acreplay.recorder import sdk_patch
from acreplay.recorder.recording import ArchiveSettings, RecorderSettings, end_open_recordings
from acreplay.settings.variables import Settings

if TYPE_CHECKING:
    from acreplay.export.settings import Export


class RecordingOptions(TypedDict, total=False):
    """The keyword arguments of `RecordingClient`, `query` and `instrument`."""

    db: str | os.PathLike[str]
    """Path of the log. The default is `ACREPLAY_DB`, else `session.db`."""
    hooks: bool
    """Whether to add observers of hook events. The default is true."""
    agent_name: str | None
    """The agent's name in telemetry."""
    session_id: str | None
    """The `session.id` of every turn. Overrides the baggage and the CLI's session id."""
    user_id: str | None
    """The user of each turn without `user.id` baggage. The default is `ACREPLAY_USER_ID`."""
    agent_version: str | None
    """The version of the agent's code and prompt. The default is `ACREPLAY_AGENT_VERSION`."""
    tags: Mapping[str, str] | None
    """Labels of every turn. They are added to `ACREPLAY_TAGS`, and override equal keys."""
    export: Export | None
    """The destination to which each turn is exported when it ends."""
    archive: str | None
    """The `s3://BUCKET/PREFIX` that gets masked segments. The default is `ACREPLAY_ARCHIVE`."""


def instrument(**recording_options: Unpack[RecordingOptions]) -> None:
    """Record every client and `query()` that this process connects from now on."""
    sdk_patch.set_process_settings(build_recorder_settings(**recording_options))


def uninstrument() -> None:
    """Undo `instrument()`. Open connections are still recorded until they close."""
    sdk_patch.set_process_settings(None)


def instrument_runtime(export: Export) -> None:
    """Record every connection, with `export` and a temporary log as every entry point's default."""
    _default_options["export"] = export
    instrument()


_default_options: RecordingOptions = {}
_temporary_db_lock = threading.Lock()


def build_recorder_settings(**recording_options: Unpack[RecordingOptions]) -> RecorderSettings:
    # Reading `__annotations__` would evaluate `Export`, which is imported only for type checking.
    option_names = RecordingOptions.__optional_keys__
    if unknown_names := recording_options.keys() - option_names:
        raise TypeError(
            f"Unknown recording option {unknown_names.pop()!r}: expected one of "
            f"{', '.join(sorted(option_names))}."
        )
    variables = Settings(strict=False)
    path = recording_options.get("db") or variables.db
    db = Path(os.path.abspath(os.path.expanduser(path or "session.db")))
    session_id = recording_options.get("session_id")
    metadata = variables.resolve_metadata(
        recording_options.get("user_id"),
        recording_options.get("agent_version"),
        recording_options.get("tags"),
    )
    settings = RecorderSettings(
        db=db,
        get_deferred_db=_get_temporary_db if _default_options and not path else None,
        hooks=recording_options.get("hooks", variables.hooks),
        agent_name=recording_options.get("agent_name") or variables.agent_name,
        session_id=None if session_id is None else str(session_id),
        metadata=metadata,
    )
    export = recording_options.get("export", _default_options.get("export"))
    location = _resolve_archive(recording_options.get("archive"), variables)
    if export:
        settings = _add_live_export(settings, export, location)
    if location:
        settings = dataclasses.replace(settings, archive=_build_archive_settings(location, export))
    return settings


def _get_temporary_db() -> Path:
    """Return the path of this process's log in a new private temporary directory.

    The working directory may be read-only, and another user could pre-create a predictable path.
    """
    with _temporary_db_lock:
        return _create_temporary_db(os.getpid())


@functools.cache
def _create_temporary_db(pid: int) -> Path:
    # The `random` module, which `tempfile` uses, repeats after a snapshot is restored.
    return Path(tempfile.mkdtemp(prefix=f"acreplay-{secrets.token_hex(8)}-"), "session.db")


def _resolve_archive(argument: str | None, variables: Settings) -> ArchiveLocation | None:
    if argument:
        return ArchiveLocation.from_url(argument)
    if url := variables.archive:
        try:
            return ArchiveLocation.from_url(url)
        except SettingError:
            expected = "s3://BUCKET/PREFIX"
            variables.report_invalid("ACREPLAY_ARCHIVE", url, expected, "Nothing is archived.")
    return None


def _build_archive_settings(location: ArchiveLocation, export: Export | None) -> ArchiveSettings:
    """The archive has the privacy settings and the wait of `export`, or else their defaults."""
    from acreplay.archive.uploader import flush_uploaders, get_uploader
    from acreplay.export.live import SUSPENDABLE_WAIT_SECONDS
    from acreplay.logset.privacy import resolve_privacy

    privacy = resolve_privacy(export.privacy if export else None, strict=False)
    default_wait = SUSPENDABLE_WAIT_SECONDS * Settings(strict=False).can_be_suspended
    _register_exit_handler(flush_uploaders)
    return ArchiveSettings(
        start_upload=lambda *arguments: get_uploader(location, privacy).start_upload(*arguments),
        flush=flush_uploaders,
        wait_seconds=default_wait if export is None or export.wait is None else export.wait,
    )


def _add_live_export(
    settings: RecorderSettings, export: Export, archive: ArchiveLocation | None
) -> RecorderSettings:
    from acreplay.export.live import flush_live_exporters, get_live_exporter
    from acreplay.export.settings import Export

    if not isinstance(export, Export):
        raise TypeError(
            f"Invalid export value of type {type(export).__name__}: expected an acreplay.Export, "
            "such as Export(runtime_arn=ARN)."
        )
    _register_exit_handler(flush_live_exporters)
    return dataclasses.replace(
        settings,
        exports_live=True,
        track_tool_spans=track_tool_spans,  # Without an export, the tool's span would be missing.
        on_start=lambda: get_live_exporter(export),
        on_commit=lambda uid: get_live_exporter(export).notify_commit(
            settings.resolve_db(), uid, archive
        ),
    )


@functools.cache
def _register_exit_handler(flush: Callable[[], object]) -> None:
    """Register the final flush. `atexit` is LIFO, so it precedes the providers' shutdown."""
    atexit.register(flush)
    atexit.register(end_open_recordings)
