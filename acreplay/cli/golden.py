"""`acreplay golden`: create goldens from a log, and check them."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from acreplay._util.formatting import escape_control_characters, format_count
from acreplay._util.garbage_collection import pause_garbage_collection
from acreplay.cli.options import (
    DialectOption,
    FilterOptions,
    LayoutOption,
    LogPathArgument,
    MaskOption,
)
from acreplay.cli.terminal import print_message
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError
from acreplay.logset.reader import LogSet

_MAX_PROBLEMS_SHOWN = 20


def add_golden(
    log_path: LogPathArgument,
    directory: Annotated[Path, Argument(metavar="DIR", help="The golden's directory.")],
    *,
    filter_options: FilterOptions,
    dialect: DialectOption = "strands",
    layout: LayoutOption = None,
    mask: MaskOption = None,
    force: Annotated[bool, Option("--force", help="Overwrite an existing golden.")] = False,
) -> None:
    """Write one session as text that is safe to commit, and print a pytest function for it."""
    from acreplay.testing.goldens.pytest_source import build_test_source, split_golden_path
    from acreplay.testing.goldens.sanitizer import sanitize_events
    from acreplay.testing.goldens.selection import select_session_recordings
    from acreplay.testing.goldens.storage import EVENTS_FILE, EXPECTATION_FILES, write_golden

    privacy = Privacy(mask=True, patterns=mask or ())
    if not force and any((directory / name).exists() for name in (EVENTS_FILE, *EXPECTATION_FILES)):
        raise AcreplayError(
            f"{directory} contains a golden. Choose another directory, or add --force."
        )
    log_set = LogSet([log_path], filter_options.build_filter(), privacy)
    with pause_garbage_collection():
        recordings = [
            sanitize_events(events, log_set.privacy)
            for events in select_session_recordings(log_set)
        ]
        turns = write_golden(directory, recordings, TelemetryFormat(dialect, layout))
        print(build_test_source(recordings, turns, directory, mask or ()), end="")
        turn_count = len(turns)
        del turns  # Otherwise the next collection scans them.
    print_message(
        f"Wrote {format_count(turn_count, 'turn')} to {directory}. Review it before you commit it. "
        f"Save the printed test in {split_golden_path(directory.absolute())[0]}."
    )


def check_goldens(
    directories: Annotated[
        list[Path], Argument(metavar="DIR...", help="Goldens, or their parent directories.")
    ],
    update: Annotated[bool, Option("--update", help="Rewrite the expected telemetry.")] = False,
) -> None:
    """Replay every golden under the directories, and compare its telemetry."""
    from acreplay.testing.goldens.check import check_golden
    from acreplay.testing.goldens.storage import find_goldens

    goldens_by_directory = {directory: find_goldens(directory) for directory in directories}
    passed_count = failed_count = 0
    for directory, goldens in goldens_by_directory.items():
        if not goldens:
            print(f"FAILED {escape_control_characters(str(directory))}")
            print("  The directory contains no golden. Create one with 'golden add'.")
            failed_count += 1
    for golden in dict.fromkeys(chain.from_iterable(goldens_by_directory.values())):
        try:
            problems = check_golden(golden, update=update)
        except AcreplayError as error:
            problems = [escape_control_characters(str(error))]
        passed_count, failed_count = passed_count + (not problems), failed_count + bool(problems)
        if problems:
            print(
                f"FAILED {escape_control_characters(str(golden))}",
                *problems[:_MAX_PROBLEMS_SHOWN],
                sep="\n  ",
            )
        if len(problems) > _MAX_PROBLEMS_SHOWN:
            print(f"  And {len(problems) - _MAX_PROBLEMS_SHOWN} more.")
    status = "up to date" if update else "passed"
    print_message(f"{format_count(passed_count, 'golden')} {status}, {failed_count} failed.")
    raise typer.Exit(int(failed_count > 0))
