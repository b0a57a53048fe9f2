"""`acreplay run`: record a program without changing it."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer
from typer import Argument, Option

import acreplay.instrumentation
from acreplay.archive.location import ArchiveLocation
from acreplay.cli.options import (
    DEFAULT_LOG,
    AgentNameOption,
    DbOption,
    ExportOptions,
    FormatOptions,
    MetadataOptions,
    PrivacyOptions,
)
from acreplay.cli.parameters import create_setting_option
from acreplay.cli.terminal import print_message
from acreplay.emitter.masking import Privacy
from acreplay.errors import LogError, SettingError
from acreplay.eventlog.spill import has_spills
from acreplay.eventlog.store import EventLog

if TYPE_CHECKING:
    from acreplay.export.settings import Export

ArchiveOption = Annotated[
    str | None,
    create_setting_option(
        "--archive",
        "ACREPLAY_ARCHIVE",
        lambda settings: settings.archive,
        "The archive for masked events: s3://BUCKET/PREFIX.",
        metavar="URL",
    ),
]

_FORWARDED_SIGNALS = (
    "SIGHUP",
    "SIGINT",
    "SIGQUIT",
    "SIGTERM",
    "SIGUSR1",
    "SIGUSR2",
    "SIGALRM",
    "SIGWINCH",
)
_TERMINAL_SIGNALS = ("SIGINT", "SIGQUIT", "SIGWINCH")
_FLUSH_TIMEOUT_SECONDS = 15.0


def run_command(
    command: Annotated[
        list[str], Argument(metavar="-- COMMAND...", description="What starts the agent.")
    ],
    *,
    db: DbOption = DEFAULT_LOG,
    agent_name: AgentNameOption = None,
    archive: ArchiveOption = None,
    no_hooks: Annotated[bool, Option("--no-hooks", description="Add no hook observers.")] = False,
    metadata_options: MetadataOptions,
    export_options: ExportOptions,
    format_options: FormatOptions,
    privacy_options: PrivacyOptions,
) -> None:
    """Run a command, and record every Claude agent in the Python programs that it starts."""
    privacy = privacy_options.build_privacy()
    export = export_options.build_export(format_options, privacy)
    metadata = metadata_options.build_metadata()
    db = db.expanduser().absolute()
    initial_recording_id = _get_last_recording_id(db)
    site_directory = str(Path(acreplay.instrumentation.__file__).with_name("site"))
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, [site_directory, os.environ.get("PYTHONPATH")])),
        "ACREPLAY_RUN": "1",
        "ACREPLAY_DB": str(db),
        "ACREPLAY_AGENT_NAME": agent_name,
        "ACREPLAY_USER_ID": metadata.user_id,
        "ACREPLAY_AGENT_VERSION": metadata.agent_version,
        "ACREPLAY_TAGS": ",".join(f"{quote(k)}={quote(v)}" for k, v in metadata.tags.items()),
        "ACREPLAY_HOOKS": no_hooks and "0",
    }
    if archive:
        variables |= {"ACREPLAY_ARCHIVE": str(ArchiveLocation.from_url(archive))}
        variables |= _build_privacy_variables(privacy)
    with _export_in_background(db, initial_recording_id, export) if export else nullcontext():
        return_code = _run_child(
            command, os.environ | {name: value for name, value in variables.items() if value}
        )
    with suppress(LogError):
        if not has_spills(db) and _get_last_recording_id(db) == initial_recording_id:
            print_message(
                f"acreplay: nothing was recorded in {db}. Check that the command runs a Claude "
                "agent, in a Python that has acreplay installed and runs without -I, -E or -S."
            )
    if return_code < 0:  # Re-raise the signal, so that a shell or supervisor observes it.
        with suppress(OSError):
            signal.signal(-return_code, signal.SIG_DFL)
        os.kill(os.getpid(), -return_code)
    raise typer.Exit(return_code if return_code >= 0 else 128 - return_code)


def _build_privacy_variables(privacy: Privacy) -> dict[str, str]:
    """Return the variables by which the child masks its uploads with `privacy`."""
    for pattern in privacy.patterns:
        if pattern.splitlines() != [pattern]:
            raise SettingError(
                f"Invalid --mask value {pattern!r}: with --archive, write a line break as \\n."
            )
    return {
        "ACREPLAY_MASK": "\n".join(privacy.patterns),
        "ACREPLAY_NO_MASK": "" if privacy.mask else "1",
        "ACREPLAY_NO_CONTENT": "" if privacy.content else "1",
    }


def _get_last_recording_id(db: Path) -> int:
    """Return the last recording id, or 0 for a new log. Raises `LogError` for an invalid file."""
    if not db.exists() or (db.is_file() and not db.stat().st_size):
        return 0
    with EventLog(db) as log:
        return log.get_last_recording_id()


def _run_child(command: list[str], environment: dict[str, str]) -> int:
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        print_message(
            f"acreplay: can't run {command[0]}: {error.strerror}. Check the command after --."
        )
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None

    def forward_signal(signal_number: int, frame: object) -> None:
        if not (
            signal.Signals(signal_number).name in _TERMINAL_SIGNALS and _is_foreground_process()
        ):
            child.send_signal(signal_number)

    signal_numbers = [getattr(signal, name) for name in _FORWARDED_SIGNALS if hasattr(signal, name)]
    previous_handlers = {
        signal_number: signal.signal(signal_number, forward_signal)
        for signal_number in signal_numbers
    }
    try:
        return child.wait()
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _is_foreground_process() -> bool:
    """Whether this process is in the terminal's foreground process group.

    The child then gets terminal signals directly, and many programs abort on a second SIGINT.
    """
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return os.name != "posix"


@contextmanager
def _export_in_background(db: Path, after_id: int, export: Export) -> Iterator[None]:
    """Export the recordings after `after_id` from this process, with no overhead in the agent."""
    from acreplay.cli.export import print_summary
    from acreplay.export.exporter import ExportJob
    from acreplay.export.factory import create_destination
    from acreplay.export.follower import Follower
    from acreplay.export.interrupts import InterruptGuard
    from acreplay.logset.reader import LogSet

    job = ExportJob(export.keep_times)
    log_set = LogSet([db], privacy=export.privacy, allow_missing=True)
    follower = Follower(log_set, create_destination(export), job, {db: after_id})
    thread = threading.Thread(target=follower.poll_until_stopped, daemon=True)
    thread.start()
    yield
    follower.stop_event.set()
    with InterruptGuard():
        thread.join(_FLUSH_TIMEOUT_SECONDS)
    if thread.is_alive():
        print_message(f"acreplay: some telemetry is unsent. Send it with 'acreplay {db} --export'.")
    else:
        print_summary(follower.summary, export)
