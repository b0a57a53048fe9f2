"""`acreplay search`: find text in prompts, answers and tool calls."""

from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Option

from acreplay._util.formatting import escape_control_characters, format_timestamp
from acreplay.analysis.search import SearchMatch, TextQuery
from acreplay.cli.index_access import connect_to_index
from acreplay.cli.options import FilterOptions, LogPathsArgument, PrivacyOptions
from acreplay.cli.terminal import print_json_lines, print_message, should_use_color


def search_text(
    text: Annotated[
        str, Argument(metavar="TEXT", description="The literal text to find. Case is ignored.")
    ],
    paths: LogPathsArgument,
    *,
    as_json: Annotated[bool, Option("--json", description="Print JSON Lines.")] = False,
    filter_options: FilterOptions,
    privacy_options: PrivacyOptions,
) -> None:
    """Find text in prompts, answers, and tool input and output."""
    query, turn_filter = TextQuery(text), filter_options.build_filter()
    privacy = privacy_options.build_privacy()
    with connect_to_index(paths, turn_filter, privacy, needs_full_text=True) as index:
        matches = query.find_matches(index.connection)
        if not matches:
            print_message(f"No selected turn contains {text!r}.")
        elif as_json:
            print_json_lines(match.to_json_object() for match in matches)
        else:
            _print_matches(matches, query)


def _print_matches(matches: Iterable[SearchMatch], query: TextQuery) -> None:
    """Print a heading for each turn, and one line for each of its `matches`."""
    uses_color, previous_turn_id = should_use_color(), None
    for match in matches:
        if match.turn_id != previous_turn_id:
            session_id = escape_control_characters(match.session_id)
            heading = f"{session_id}  {format_timestamp(match.start_ns)}  turn {match.turn_id}"
            print(f"\x1b[1m{heading}\x1b[0m" if uses_color else heading)
            previous_turn_id = match.turn_id
        label = f"{match.field} ({match.tool_name})" if match.tool_name else match.field
        # The odd parts are the occurrences.
        parts = query.pattern.split(match.snippet) if uses_color else [match.snippet]
        snippet = "".join(
            f"\x1b[1;31m{part}\x1b[0m" if index % 2 else part
            for index, part in enumerate(map(escape_control_characters, parts))
        )
        print(f"  {escape_control_characters(label)}: {snippet}")
