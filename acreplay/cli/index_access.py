"""Opens the index for a command, with a progress bar, warnings and the exit code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from acreplay.analysis.index import Index, open_index
from acreplay.cli.terminal import print_messages, show_progress_bar
from acreplay.emitter.masking import Privacy
from acreplay.logset.filters import TurnFilter


@contextmanager
def connect_to_index(
    paths: list[Path], turn_filter: TurnFilter, privacy: Privacy, *, needs_full_text: bool = False
) -> Iterator[Index]:
    """Print the warnings and yield the filtered index. Then exit with 1 if a log is unreadable."""
    with open_index(
        paths,
        turn_filter,
        privacy,
        needs_full_text=needs_full_text,
        show_progress=show_progress_bar,
    ) as index:
        print_messages(index.warnings.format_lines())
        yield index
    if index.warnings.unreadable:
        raise typer.Exit(1)
