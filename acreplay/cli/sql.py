"""`acreplay sql`: run a read-only SQL query on the index of logs."""

import csv
import sys
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Raw
from typer import Argument, Option

from acreplay._util.formatting import escape_control_characters
from acreplay.analysis.sql import execute_query
from acreplay.cli.index_access import connect_to_index
from acreplay.cli.options import FilterOptions, LogPathsArgument, PrivacyOptions
from acreplay.cli.terminal import format_table, print_json_lines
from acreplay.errors import AcreplayError

type Rows = Iterable[tuple[Any, ...]]

_FORMULA_PREFIXES = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")
"""Spreadsheets in East Asian locales also accept the full-width forms."""


def run_query(
    query: Annotated[str, Argument(metavar="QUERY", description="One SELECT statement.")],
    log_paths: LogPathsArgument,
    *,
    as_json: Annotated[bool, Option("--json", description="Print JSON Lines.")] = False,
    as_csv: Annotated[bool, Option("--csv", description="Print CSV with a header row.")] = False,
    filter_options: FilterOptions,
    privacy_options: PrivacyOptions,
) -> None:
    """Query turns, model calls, tool calls and scores with read-only SQL.

    The tables are turns, model_calls, unattributed_usage, tool_calls, texts and scores.
    'SELECT index_path()' prints the path of the SQLite file, for other tools.
    """
    if as_json and as_csv:
        raise AcreplayError("--json and --csv are mutually exclusive. Pass only one.")
    print_rows = _print_json if as_json else _print_csv if as_csv else _print_table
    turn_filter, privacy = filter_options.build_filter(), privacy_options.build_privacy()
    with (
        connect_to_index(log_paths, turn_filter, privacy, needs_full_text=True) as index,
        execute_query(index, query) as cursor,
    ):
        rows = (tuple(v.hex() if isinstance(v, bytes) else v for v in row) for row in cursor)
        print_rows([column[0] for column in cursor.description], rows)


def _print_table(columns: list[str], rows: Rows) -> None:
    cells = [[*map(_format_table_cell, row)] for row in (columns, *rows)]
    sys.stdout.writelines(f"{line}\n" for line in format_table(cells))


def _format_table_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else escape_control_characters(str(value))


def _print_json(columns: list[str], rows: Rows) -> None:
    """A repeated column name gets a suffix, so that no value is lost."""
    keys: list[str] = []
    for column in columns:
        while column in keys:
            column += "_"
        keys.append(column)
    null = Raw(b"null")  # Unlike None, it is printed, so every row has every column.
    print_json_lines(
        {key: null if value is None else value for key, value in zip(keys, row, strict=True)}
        for row in rows
    )


def _print_csv(columns: list[str], rows: Rows) -> None:
    # Quoting keeps a text in one cell where the list separator is a semicolon.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_STRINGS)
    writer.writerow(map(_format_csv_cell, columns))
    writer.writerows(map(_format_csv_cell, row) for row in rows)


def _format_csv_cell(value: object) -> object:
    """Prefix an apostrophe to a text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return value
    text = "\n".join(
        "\t".join(map(escape_control_characters, line.split("\t"))) for line in value.split("\n")
    )
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text
