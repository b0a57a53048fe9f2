"""`acreplay stats`: print totals, rates and mean scores, optionally by group."""

from typing import Annotated

from typer import Option

from acreplay._util.formatting import format_cost, format_duration, format_single_line
from acreplay.analysis.stats import (
    BUILT_IN_KEYS,
    GroupStatistics,
    compute_statistics,
    parse_group_keys,
)
from acreplay.cli.index_access import connect_to_index
from acreplay.cli.options import FilterOptions, LogPathsArgument, PrivacyOptions
from acreplay.cli.terminal import (
    format_table,
    print_json_lines,
    print_message,
    print_no_turns_message,
)
from acreplay.settings.metadata import METADATA_KEYS


def print_statistics(
    paths: LogPathsArgument,
    *,
    by: Annotated[
        list[str] | None,
        Option(
            "--by",
            metavar="KEY",
            description="Group by model, tool, user_id, agent_version, session_id, day or a tag. "
            "Repeatable.",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", description="Print JSON Lines.")] = False,
    filter_options: FilterOptions,
    privacy_options: PrivacyOptions,
) -> None:
    """Print turns, cost, tokens, error rate, durations and mean scores."""
    group_keys, turn_filter = parse_group_keys(by or ()), filter_options.build_filter()
    with connect_to_index(paths, turn_filter, privacy_options.build_privacy()) as index:
        groups = compute_statistics(index.connection, group_keys)
        if not groups and "tool" in group_keys:
            print_message("There are no tool calls in the selected turns.")
        elif not groups:
            print_no_turns_message(turn_filter)
        elif as_json:
            print_json_lines(group.to_json_object() for group in groups)
        else:
            _print_table(groups)
        for key in group_keys:
            if groups and all(group.keys[key] is None for group in groups):
                print_message(_format_no_value_message(key))


def _format_no_value_message(key: str) -> str:
    if key not in BUILT_IN_KEYS:
        return f"No selected turn has the tag {key!r}. Built-in keys: {', '.join(BUILT_IN_KEYS)}."
    message = f"The selected turns were recorded with no {key}."
    if key in METADATA_KEYS:
        message += f" To record it, pass {key}= or set ACREPLAY_{key.upper()}."
    return message


def _print_table(groups: list[GroupStatistics]) -> None:
    """Print one row for each of `groups`. A column without any known value is omitted."""
    columns = [
        [format_single_line(key), *[_format_key(group.keys[key]) for group in groups]]
        for key in groups[0].keys
    ]
    key_count = len(columns)
    cells_by_group = [_format_cells(group) for group in groups]
    for heading in cells_by_group[0]:
        if any(cells[heading] for cells in cells_by_group):
            columns.append([heading, *[cells[heading] for cells in cells_by_group]])
    for name in sorted({name for group in groups for name in group.scores}):
        cells = [_format_number(group.scores.get(name), ".2f") for group in groups]
        columns.append([format_single_line(name), *cells])
    rows = [list(row) for row in zip(*columns, strict=True)]
    print("\n".join(format_table(rows, range(key_count, len(columns)))))


def _format_key(value: str | None) -> str:
    return "(none)" if value is None else format_single_line(value)


def _format_cells(group: GroupStatistics) -> dict[str, str]:
    cost = format_cost(group.cost_usd, is_estimate=bool(group.cost_is_estimate))
    return {
        "Turns": f"{group.turn_count:,}",
        "Calls": _format_number(group.call_count, ","),
        "Cost": cost and cost + "+" * bool(group.cost_is_partial),
        "Tokens in": _format_number(group.input_tokens, ","),
        "Tokens out": _format_number(
            group.output_tokens, ",", "+" * bool(group.output_tokens_are_partial)
        ),
        "Cache hits": _format_number(group.cache_hit_rate, ".0%"),
        "Errors": _format_number(group.error_rate, ".1%"),
        "p50": _format_milliseconds(group.duration_p50_ms),
        "p95": _format_milliseconds(group.duration_p95_ms),
    }


def _format_number(value: float | None, format_spec: str, suffix: str = "") -> str:
    return "" if value is None else format(value, format_spec) + suffix


def _format_milliseconds(value: float | None) -> str:
    return "" if value is None else format_duration(round(value * 1e6))
