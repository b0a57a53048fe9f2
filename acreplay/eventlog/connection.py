"""Opens and validates a log file, and translates SQLite errors into `LogError`.

The file uses SQLite's rollback journal, so that it is self-contained between transactions. In that
mode a reader blocks writers, so every query here fetches all its rows immediately.
"""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from acreplay._util.paths import build_sqlite_uri
from acreplay.errors import LogError, LogLockedError, NotALogError
from acreplay.eventlog import schema
from acreplay.eventlog.spill import SpillDirectory

_CORRUPT_MESSAGE = (
    "is damaged ({error}). Restore a copy, or repair it with the sqlite3 command .recover."
)
_NOT_WRITABLE_MESSAGE = (
    "can't be written ({error}). Check the permissions of the file and its directory."
)
_NOT_A_LOG_MESSAGE = "is not an acreplay log. Specify the file that was passed as db= or --db."
_ERROR_TYPES_BY_CODE = {sqlite3.SQLITE_BUSY: LogLockedError, sqlite3.SQLITE_NOTADB: NotALogError}
_MESSAGES_BY_CODE = {
    sqlite3.SQLITE_BUSY: "is locked by another process. Close that process, then retry.",
    sqlite3.SQLITE_CANTOPEN: "can't be opened. Check the file and directory permissions.",
    sqlite3.SQLITE_CORRUPT: _CORRUPT_MESSAGE,
    sqlite3.SQLITE_ERROR: _CORRUPT_MESSAGE,
    sqlite3.SQLITE_FULL: "can't be written: the disk is full. Free disk space.",
    sqlite3.SQLITE_NOTADB: _NOT_A_LOG_MESSAGE,
    sqlite3.SQLITE_READONLY: _NOT_WRITABLE_MESSAGE,
}


def is_database(path: Path) -> bool:
    """Return whether `path` has the suffix `.db` or the SQLite header.

    Call this before connecting: closing any descriptor of a file releases the process's locks on
    it.
    """
    if path.suffix == ".db" or not path.is_file():
        return path.suffix == ".db"
    with suppress(OSError), path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"
    return False


class Connection:
    """A thread-safe connection to a log. An older format is read as it is, without migration."""

    def __init__(
        self,
        path: Path,
        *,
        create: bool = False,
        lock_timeout: float = 30.0,
        is_validated: bool = False,
    ) -> None:
        """`is_validated` omits the test for another application's file, which opens it again."""
        self._is_validated = is_validated
        self.path = path
        self.initial_format_version = len(schema.MIGRATIONS)
        """The format of the file when it was opened."""
        self._lock = threading.RLock()
        self._lock_timeout = lock_timeout
        self.spills = SpillDirectory(path)
        _open_connections.add(self)
        # Until its file is created, a log that has only spill segments reads as empty tables.
        self._is_in_memory = not create and self._is_file_blank() and bool(self.spills.list_uids())
        if self._is_in_memory:
            self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            schema.apply_migrations(self._db)
        else:
            self._open_file(create)

    def _open_file(self, create: bool) -> None:
        with self._lock_and_translate_errors():
            self._prepare_file(create)
            if self._is_in_memory:
                self._db.close()
            self._is_in_memory = False
            self._db = sqlite3.connect(
                build_sqlite_uri(self.path, "mode=rw"),
                uri=True,
                timeout=self._lock_timeout,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._check_format(create)
        except BaseException:
            self.close()
            raise

    def _is_file_blank(self) -> bool:
        return not (os.path.exists(self.path) and self.path.stat().st_size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def fetch_rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Execute the statement `sql` and return all its rows."""
        with self._lock_and_translate_errors():
            if self._is_in_memory and not self._is_file_blank():
                self._open_file(create=False)
            return self._db.execute(sql, parameters).fetchall()

    def get_format_version(self) -> int:
        """Return the file's current format, which any connection's write may have migrated."""
        [(format_version,)] = self.fetch_rows("PRAGMA user_version")
        if format_version > len(schema.MIGRATIONS):
            raise LogError(
                f"{self.path} has format {format_version}, but this release supports formats up to "
                f"{len(schema.MIGRATIONS)}. Upgrade acreplay."
            )
        return int(format_version)

    @contextmanager
    def begin_transaction(self, *, exclusive: bool = False) -> Iterator[sqlite3.Connection]:
        """Open a write transaction, which first migrates a log of an older format.

        It acquires the write lock at the start, to prevent deadlocks. With `exclusive`, it also
        waits for readers at the start, so that no work is done for a commit that they would block.
        """
        with self._lock_and_translate_errors():
            if self._is_in_memory:
                self._open_file(create=True)
            self._db.execute("BEGIN EXCLUSIVE" if exclusive else "BEGIN IMMEDIATE")
            try:
                if self.get_format_version() < len(schema.MIGRATIONS):
                    schema.apply_migrations(self._db)
                yield self._db
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()

    def require_writable(self) -> None:
        """Raise `LogError` unless a write succeeds. Only a write tests the journal's directory."""
        with self.begin_transaction() as db:
            db.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            error_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            message = _MESSAGES_BY_CODE.get(
                error_code, "can't be used ({error}). Check the disk and its free space."
            )
            error_type = _ERROR_TYPES_BY_CODE.get(error_code, LogError)
            raise error_type(f"{self.path} {message.format(error=error)}") from error
        except OSError as error:
            message = _NOT_WRITABLE_MESSAGE.format(error=error.strerror)
            raise LogError(f"{self.path} {message}") from error

    def _prepare_file(self, create: bool) -> None:
        if create and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        elif not self.path.exists():
            raise LogError(
                f"{self.path} does not exist. Check the path, or record a log with "
                "'acreplay run --db FILE -- COMMAND'."
            )
        elif not self.path.is_file() or (
            not self._is_validated and self._has_other_application_id()
        ):
            raise NotALogError(f"{self.path} {_NOT_A_LOG_MESSAGE}")

    def _has_other_application_id(self) -> bool:
        """Read the header with no lock or journal: a normal open may modify another database."""
        uri = build_sqlite_uri(self.path, "immutable=1")
        # A concurrent write can make this read fail. `_check_format` then decides, under a lock.
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
            (application_id,) = db.execute("PRAGMA application_id").fetchone()
            # `page_count` parses the schema, so it is queried last.
            return bool(
                application_id != schema.APPLICATION_ID
                and db.execute("PRAGMA page_count").fetchone()[0]
                and not self._has_journal_file()
            )
        return False

    def _has_journal_file(self) -> bool:
        return self.path.with_name(f"{self.path.name}-journal").exists()

    def _check_format(self, create: bool) -> None:
        if self.fetch_rows("PRAGMA application_id") != [(schema.APPLICATION_ID,)]:
            self._check_unmarked_file(create)
        self.initial_format_version = self.get_format_version()
        if not self.initial_format_version and create:
            self.require_writable()  # Creates the schema.

    def _check_unmarked_file(self, create: bool) -> None:
        """Read both values in one statement, because another process may be creating the log."""
        [(application_id, schema_object_count)] = self.fetch_rows(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        )
        if application_id != schema.APPLICATION_ID and (application_id or schema_object_count):
            raise NotALogError(f"{self.path} {_NOT_A_LOG_MESSAGE}")
        if not schema_object_count and not create:
            raise NotALogError(f"{self.path} is empty. Record a session into it first.")


# A forked child must not inherit a transaction: SQLite would treat the file as permanently locked.
_open_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
_locked_connections: list[Connection] = []


def _acquire_locks_before_fork() -> None:
    for connection in list(_open_connections):
        connection._lock.acquire()
        _locked_connections.append(connection)


def _release_locks_in_parent() -> None:
    while _locked_connections:
        _locked_connections.pop()._lock.release()


def _reset_locks_in_child() -> None:
    while _locked_connections:
        _locked_connections.pop()._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_locks_before_fork,
        after_in_parent=_release_locks_in_parent,
        after_in_child=_reset_locks_in_child,
    )
