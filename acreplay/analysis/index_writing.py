"""Inserts and deletes the rows of an index. Deleted text is erased from the file."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from acreplay.analysis.index_files import (
    IndexState,
    LockedIndexFile,
    list_index_paths,
    lock_index_file,
)
from acreplay.analysis.index_schema import (
    IN_JSON_ARRAY,
    TURN_TABLES,
    create_tables,
    encode_array_parameter,
    has_full_text_index,
)
from acreplay.emitter.masking import build_pseudonym

LOCK_TIMEOUT_SECONDS = 2.0
"""How long a write waits for readers. After that, the caller replaces the file."""


@contextmanager
def write_index(file: LockedIndexFile, state: IndexState) -> Iterator[sqlite3.Connection]:
    """Yield a connection in a transaction, then store `state`. A missing index is created."""
    previous_state, is_new = file.state, not file.path.exists()
    file.clear_state()
    if is_new:
        file.path.touch(mode=0o600)
    db = sqlite3.connect(file.path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
    with closing(db):
        # A journal file would be a second copy of deleted text. The state file detects a crash.
        db.execute("PRAGMA journal_mode = MEMORY")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA cache_size = -65536")
        try:
            if is_new:
                create_tables(db)
            db.execute("BEGIN EXCLUSIVE")
            yield db
            db.execute("COMMIT")
        except BaseException as error:
            db.rollback()
            if is_new or isinstance(error, sqlite3.Error):
                file.remove_index()
            else:
                file.store_state(previous_state)
            raise
    file.store_state(state)


def insert_rows(db: sqlite3.Connection, target: str, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        db.executemany(f"INSERT INTO {target} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def delete_recordings(db: sqlite3.Connection, recording_ids: list[int]) -> None:
    if recording_ids:
        condition, ids = f"recording_id {IN_JSON_ARRAY}", encode_array_parameter(recording_ids)
        _delete_turn_rows(db, condition, ids)
        db.execute(f"DELETE FROM recordings WHERE {condition}", ids)


def _delete_turn_rows(db: sqlite3.Connection, condition: str, parameters: tuple[str]) -> None:
    if has_full_text_index(db):
        db.execute(
            "INSERT INTO texts_fts (texts_fts, rowid, text)"
            f" SELECT 'delete', id, text FROM texts WHERE {condition} ORDER BY id",
            parameters,
        )
    for table in TURN_TABLES:
        db.execute(f"DELETE FROM {table} WHERE {condition}", parameters)


def remove_sessions_from_indexes(session_ids: Collection[str]) -> None:
    """Erase `session_ids` from every index of this user, whatever its sources and masks.

    An index that can't be updated is removed.
    """
    ids = encode_array_parameter([*session_ids, *map(build_pseudonym, session_ids)])
    for path in list_index_paths() if session_ids else ():
        with lock_index_file(path) as file:
            if not file.is_intact:
                file.remove_index()
                continue
            try:
                with write_index(file, file.state) as db:
                    if _erase_sessions(db, ids):
                        file.state.sources_version = None
            except sqlite3.Error:
                file.remove_index()


def _erase_sessions(db: sqlite3.Connection, ids: tuple[str]) -> bool:
    """Return whether the index had any of the sessions. Their logs are marked as outdated."""
    initial_change_count, condition = db.total_changes, f"session_id {IN_JSON_ARRAY}"
    rows = db.execute(f"SELECT recording_id, turn_id FROM turns WHERE {condition}", ids).fetchall()
    logs = db.execute(
        f"UPDATE recordings SET digest = NULL WHERE recording_id {IN_JSON_ARRAY} RETURNING log",
        encode_array_parameter({recording_id for recording_id, _ in rows}),
    ).fetchall()
    logs += db.execute(f"DELETE FROM _stored_scores WHERE {condition} RETURNING log", ids)
    db.execute(
        f"UPDATE _logs SET version = NULL, inventory = NULL WHERE log {IN_JSON_ARRAY}",
        encode_array_parameter({log for (log,) in logs}),
    )
    db.execute(f"DELETE FROM scores WHERE {condition}", ids)
    if rows:
        _delete_turn_rows(
            db, f"turn_id {IN_JSON_ARRAY}", encode_array_parameter([id for _, id in rows])
        )
    if rows and has_full_text_index(db):
        # Until its segments are merged, FTS5 retains the trigrams of deleted rows.
        db.execute("INSERT INTO texts_fts (texts_fts) VALUES ('optimize')")
    return db.total_changes > initial_change_count
