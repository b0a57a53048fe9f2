"""Finds literal text in the prompts, answers and tool calls of an index."""

import re
import sqlite3
from dataclasses import dataclass
from itertools import product

from acreplay._util.formatting import format_iso_timestamp
from acreplay.analysis.index_schema import (
    IN_JSON_ARRAY,
    build_match_expression,
    encode_array_parameter,
)
from acreplay.errors import AcreplayError

_CONTEXT_LENGTH = 40
"""The number of characters of a snippet on each side of the first occurrence."""


@dataclass(slots=True)
class SearchMatch:
    session_id: str
    turn_id: str
    start_ns: int
    """The start of the turn."""
    field: str
    tool_call_id: str | None
    tool_name: str | None
    snippet: str

    def to_json_object(self) -> dict[str, object]:
        return {
            "session_id": self.session_id,
            "turn_id": self.turn_id,
            "started_at": format_iso_timestamp(self.start_ns),
            "field": self.field,
            "tool": self.tool_name,
            "tool_call_id": self.tool_call_id,
            "snippet": self.snippet,
        }


class TextQuery:
    """A case-insensitive substring search for `text`, in which no character is an operator."""

    def __init__(self, text: str) -> None:
        if not text.strip() or re.search("[\ud800-\udfff]", text):
            raise AcreplayError(
                f"Invalid TEXT {text!r}: expected UTF-8 text that is not blank, such as ORD-1003."
            )
        self._text = text
        self.pattern = re.compile(f"({re.escape(text)})", re.IGNORECASE)

    def find_matches(self, connection: sqlite3.Connection) -> list[SearchMatch]:
        """Return one match for each text that contains the query, oldest turn first."""
        rows = [
            (*identity, _build_snippet(occurrence))
            for *identity, text in self._select_candidates(connection)
            if (occurrence := self.pattern.search(text))
        ]
        rows.sort()
        condition = f"WHERE recording_id {IN_JSON_ARRAY}"
        parameters = encode_array_parameter({row[1] for row in rows})
        turns = {
            turn_id: (session_id, turn_id, start_ns)
            for turn_id, session_id, start_ns in connection.execute(
                f"SELECT turn_id, session_id, start_ns FROM turns {condition}", parameters
            )
        }
        tool_names = {
            (turn_id, call_id): name
            for turn_id, call_id, name in connection.execute(
                f"SELECT turn_id, tool_call_id, short_name FROM tool_calls {condition}", parameters
            )
        }
        matches = [
            SearchMatch(
                *turns[turn_id], field, call_id, tool_names.get((turn_id, call_id)), snippet
            )
            for _, _, turn_id, call_id, field, snippet in rows
        ]
        return sorted(matches, key=lambda match: (match.start_ns, match.turn_id))

    def _select_candidates(self, connection: sqlite3.Connection) -> sqlite3.Cursor:
        query = "SELECT id, recording_id, turn_id, tool_call_id, field, text FROM texts WHERE "
        if expression := build_match_expression(self._text):
            condition = "id IN (SELECT rowid FROM texts_fts WHERE texts_fts MATCH ?)"
            return connection.execute(query + condition, [expression])
        # The text is shorter than a trigram. SQLite's LIKE would ignore only the case of ASCII.
        cases = [{char, char.lower(), char.upper()} for char in self._text[:2]]
        variants = ["".join(characters) for characters in product(*cases)]
        return connection.execute(query + " OR ".join(["instr(text, ?)"] * len(variants)), variants)


def _build_snippet(occurrence: re.Match[str]) -> str:
    """Return `occurrence` with its context, in which each run of whitespace is one space."""
    text = occurrence.string
    start, end = max(occurrence.start() - _CONTEXT_LENGTH, 0), occurrence.end() + _CONTEXT_LENGTH
    prefix = re.sub(r"\s+", " ", text[start : occurrence.start()]).lstrip()
    suffix = re.sub(r"\s+", " ", text[occurrence.end() : end]).rstrip()
    return f"{'…' * (start > 0)}{prefix}{occurrence[0]}{suffix}{'…' * (end < len(text))}"
