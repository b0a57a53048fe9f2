"""The tables of the index, which docs/analysis.md describes. Times are Unix nanoseconds."""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import msgspec

type ProgressDisplay = Callable[
    [str, Callable[[], int]], AbstractContextManager[Callable[[int], None]]
]
"""Takes a label and a function for the total, and yields a function that advances the display."""

_USAGE_COLUMNS: dict[str, type] = {
    "cost_usd": float,
    **dict.fromkeys(("input_tokens", "output_tokens"), int),
    **dict.fromkeys(("cache_read_tokens", "cache_write_tokens"), int),
}
_TIME_COLUMNS: dict[str, type] = {"start_ns": int, "end_ns": int, "duration_ms": float}
_PARENT_COLUMNS: dict[str, type] = {"recording_id": int, "turn_id": str}

TURN_TABLES: dict[str, dict[str, type]] = {
    "turns": {
        **_PARENT_COLUMNS,
        **dict.fromkeys(("session_id", "agent_name", "user_id", "agent_version", "tags"), str),
        **dict.fromkeys(("model", "outcome", "day"), str),
        **_TIME_COLUMNS,
        **_USAGE_COLUMNS,
        **dict.fromkeys(("cost_is_estimate", "is_orphan"), int),
        **dict.fromkeys(("model_call_count", "tool_call_count"), int),
        **dict.fromkeys(("origin", "answered_with", "prompt", "answer"), str),
    },
    "model_calls": {
        **_PARENT_COLUMNS,
        **dict.fromkeys(("model_call_id", "subagent", "model", "finish_reason"), str),
        "aborted": int,
        **_TIME_COLUMNS,
        **_USAGE_COLUMNS,
    },
    "unattributed_usage": {**_PARENT_COLUMNS, "model": str, **_USAGE_COLUMNS},
    "tool_calls": {
        **_PARENT_COLUMNS,
        **dict.fromkeys(("tool_call_id", "model_call_id", "subagent"), str),
        **dict.fromkeys(("name", "short_name", "outcome"), str),
        **_TIME_COLUMNS,
        "input": str,
    },
    "texts": {**_PARENT_COLUMNS, "tool_call_id": str, "field": str, "text": str},
}
"""The tables with rows that derive from one turn. `texts` also has the primary key `id`."""

SCORE_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("session_id", "turn_id", "tool_call_id"), str),
    **dict.fromkeys(("name", "evaluator", "dimension"), str),
    "value": float,
    **dict.fromkeys(("label", "explanation", "error", "source"), str),
    **dict.fromkeys(("uses_ground_truth", "direction"), int),
}

IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"
"""Tests membership in the result of `encode_array_parameter`, which can have any length."""


def encode_array_parameter(items: Iterable[object]) -> tuple[str]:
    return (msgspec.json.encode(list(items)).decode(),)


def create_tables(connection: sqlite3.Connection) -> None:
    from sqlite_utils import Database  # A slow import, which a current index does not need.

    db = Database(connection, execute_plugins=False)
    for name, columns in TURN_TABLES.items():
        key = "id" if name == "texts" else None
        table = db.create_table(name, ({key: int} if key else {}) | columns, pk=key)
        table.create_index(["recording_id"])
    for column in ("turn_id", "session_id"):
        db.table("turns").create_index([column])
    db.create_table("scores", SCORE_COLUMNS).create_index(["session_id"])
    db.create_table(
        "recordings",
        {"recording_id": int, "log": str, "uid": str, "digest": str, "warnings": str},
        pk="recording_id",
    )
    db.create_table("_logs", {"log": str, "version": str, "inventory": str}, pk="log")
    db.create_table(
        "_stored_scores",
        {"log": str, "session_id": str, "time_ns": int, "key": str, "scores": str},
    ).create_index(["session_id"])


def has_full_text_index(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'texts_fts'").fetchall())


def create_full_text_index(db: sqlite3.Connection) -> None:
    """Create and fill `texts_fts`. For source code this takes longer than all other tables."""
    # Trigrams match any substring in any script. Token positions (`detail`) would double the size.
    # With double quotes around `texts`, Datasette would add a search field that needs positions.
    db.execute(
        "CREATE VIRTUAL TABLE texts_fts USING fts5(text, content='texts', content_rowid='id',"
        " tokenize='trigram', detail=none, columnsize=0)"
    )
    db.execute("INSERT INTO texts_fts (texts_fts, rank) VALUES ('hashsize', 16777216)")
    db.execute("INSERT INTO texts_fts (texts_fts) VALUES ('rebuild')")


def build_match_expression(text: str) -> str | None:
    """Return a `texts_fts` query for a superset of the texts that contain `text`, in any case.

    The result is None if `text` has no trigram, in which case the caller must scan `texts`.
    """
    trigrams = dict.fromkeys(text[index : index + 3] for index in range(len(text) - 2))
    quoted = ['"' + trigram.replace('"', '""') + '"' for trigram in trigrams if "\0" not in trigram]
    return " AND ".join(quoted[:64]) or None
