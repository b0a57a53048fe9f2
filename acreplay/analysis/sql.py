"""Runs a user's SQL statement on the index, without any write or access to another file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from acreplay.analysis.index import Index, is_corruption_error
from acreplay.analysis.index_schema import TURN_TABLES
from acreplay.errors import AcreplayError

_READ_ACTIONS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_SCHEMA_PRAGMAS = {"index_info", "index_list", "table_info", "table_list", "table_xinfo"}
_INTERRUPT_CHECK_INSTRUCTIONS = 100_000


def _authorize_action(action: int, name: str | None, argument: str | None, *_: object) -> int:
    if action == sqlite3.SQLITE_PRAGMA:  # FTS5 reads `data_version`.
        is_data_version_read = name == "data_version" and argument is None
        is_allowed = is_data_version_read or str(name).lower() in _SCHEMA_PRAGMAS
    else:
        is_allowed = action in _READ_ACTIONS
    return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


@contextmanager
def execute_query(index: Index, query: str) -> Iterator[sqlite3.Cursor]:
    """Yield the cursor of `query`. An error of the statement is raised as `AcreplayError`."""
    connection = index.connection
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.create_function("index_path", 0, lambda: str(index.path))
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorize_action)
    # Python handles Ctrl-C only while it runs Python code.
    connection.set_progress_handler(lambda: 0, _INTERRUPT_CHECK_INSTRUCTIONS)
    try:
        cursor = connection.execute(query)
        if cursor.description is None:
            raise AcreplayError("The query returns no columns. Pass one SELECT statement.")
        yield cursor
    except UnicodeEncodeError:
        raise AcreplayError(
            "The query is not valid UTF-8. Check the terminal's encoding."
        ) from None
    except sqlite3.Error as error:
        if is_corruption_error(error):
            raise
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
            raise AcreplayError("The index is read-only. Pass one SELECT statement.") from None
        raise AcreplayError(
            f"Invalid query: {str(error).rstrip('.')}. The tables are {', '.join(TURN_TABLES)} "
            "and scores. 'PRAGMA table_info(turns)' lists the columns of one."
        ) from None
