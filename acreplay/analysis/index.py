"""Opens the index of a set of logs, after updating it if a log, the code or the masks changed."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from acreplay._util.arguments import parse_log_path
from acreplay._util.paths import LogPath, StrPath, build_sqlite_uri
from acreplay.analysis import index_files
from acreplay.analysis.index_files import IndexState, LockedIndexFile, compute_digest
from acreplay.analysis.index_schema import (
    TURN_TABLES,
    ProgressDisplay,
    create_full_text_index,
    has_full_text_index,
)
from acreplay.emitter.masking import Privacy, build_pseudonym
from acreplay.errors import AcreplayError, SessionNotFoundError
from acreplay.logset.filters import ALL_TURNS, TurnFilter
from acreplay.logset.privacy import resolve_privacy
from acreplay.logset.replay_warnings import WarningCounter
from acreplay.logset.tag_keys import require_known_keys
from acreplay.settings.metadata import METADATA_KEYS

logger = logging.getLogger("acreplay")


@dataclass(frozen=True)
class Index:
    path: Path
    connection: sqlite3.Connection
    """A read-only snapshot. With a filter, temporary views of the matching rows hide the tables."""
    warnings: WarningCounter


@contextmanager
def _hide_progress(label: str, get_total: Callable[[], int]) -> Iterator[Callable[[int], None]]:
    yield lambda _: None


def has_index(paths: Iterable[StrPath]) -> bool:
    return os.path.exists(index_files.get_index_path([parse_log_path("path", p) for p in paths]))


@contextmanager
def open_index(
    paths: Iterable[StrPath],
    turn_filter: TurnFilter = ALL_TURNS,
    privacy: Privacy | None = None,
    *,
    needs_full_text: bool = True,
    show_progress: ProgressDisplay = _hide_progress,
) -> Iterator[Index]:
    """Yield the current index of the logs, directories and archives `paths`.

    `needs_full_text` creates the table `texts_fts`, which every later update then maintains.
    Errors are those of `LogSet`, and the caller must check `warnings.unreadable` likewise.
    """
    log_paths = [parse_log_path("path", path) for path in paths]
    listing_filter = ALL_TURNS
    if any(isinstance(path, str) for path in log_paths) and not has_index(log_paths):
        # The first query for one day or session must not download the whole archive.
        listing_filter = TurnFilter(
            turn_filter.session_ids, turn_filter.since_ns, turn_filter.until_ns
        )
    path = index_files.get_index_path(log_paths, is_partial=not listing_filter.is_unfiltered)
    warnings = WarningCounter()
    with index_files.lock_index_file(path) as file:
        privacy = resolve_privacy(privacy)
        _refresh_index(
            file, log_paths, listing_filter, privacy, needs_full_text, warnings, show_progress
        )
        connection = sqlite3.connect(
            build_sqlite_uri(path, "mode=ro"), uri=True, isolation_level=None
        )
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute("PRAGMA mmap_size = 2000000000")
        # The first read takes a shared lock, so no writer changes this file until the block ends.
        connection.execute("BEGIN")
        query = "SELECT warnings FROM recordings WHERE warnings IS NOT NULL"
        for (counts,) in connection.execute(query):
            for kind, subject, count in msgspec.json.decode(counts):
                warnings.counts[kind, subject] += count
    with closing(connection):
        try:
            _require_sessions(connection, turn_filter.session_ids, warnings)
            if not warnings.unreadable:
                _require_tag_keys(connection, turn_filter)
            if not turn_filter.is_unfiltered:
                _create_filtered_views(connection, turn_filter)
            yield Index(path, connection, warnings)
        except sqlite3.DatabaseError as error:
            if not is_corruption_error(error):
                raise
            with index_files.lock_index_file(path) as file:
                file.remove_index()
            message = f"The index {path} was damaged. Repeat the command to rebuild it."
            raise AcreplayError(message) from None


def is_corruption_error(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _refresh_index(
    file: LockedIndexFile,
    paths: Sequence[LogPath],
    listing_filter: TurnFilter,
    privacy: Privacy,
    needs_full_text: bool,
    warnings: WarningCounter,
    show_progress: ProgressDisplay,
) -> None:
    patterns = [(getattr(p, "pattern", p), getattr(p, "flags", 0)) for p in privacy.patterns]
    masks = privacy.mask, privacy.content, patterns
    fingerprint = compute_digest((index_files.compute_code_digest(), masks))
    versions = index_files.read_file_versions(paths)
    sources_version = compute_digest(sorted(versions.items())) if all(versions.values()) else None
    if not (file.is_intact and file.state.fingerprint == fingerprint):
        file.remove_index()
        index_files.remove_obsolete_indexes()
    elif (
        sources_version
        and sources_version == file.state.sources_version
        and (file.state.has_full_text or not needs_full_text)
    ):
        os.utime(file.path.with_suffix(".state"))  # The time of the last use.
        return
    from acreplay.analysis.index_update import IndexUpdater
    from acreplay.analysis.index_writing import write_index

    def update_index() -> None:
        state = IndexState([*map(index_files.format_log_name, paths)], fingerprint)
        with write_index(file, state) as db:
            if needs_full_text and not has_full_text_index(db):
                create_full_text_index(db)
            state.has_full_text = has_full_text_index(db)
            updater = IndexUpdater(db, paths, listing_filter, privacy, versions)
            warnings.unreadable = updater.update_index(show_progress)
            state.sources_version = None if warnings.unreadable else sources_version

    if file.path.exists():
        with suppress(sqlite3.Error):  # It is damaged, or a slow reader has it open.
            update_index()
            return
        file.remove_index()
    try:
        update_index()
    except sqlite3.OperationalError as error:
        raise AcreplayError(
            f"The index {file.path} can't be written: {error}. "
            "Free disk space, or set ACREPLAY_CACHE_DIR to another directory."
        ) from None


def _require_sessions(
    connection: sqlite3.Connection, session_ids: Sequence[str], warnings: WarningCounter
) -> None:
    query = "SELECT 1 FROM turns WHERE session_id IN (?, ?) LIMIT 1"
    for id in session_ids:
        parameters = _replace_surrogates(id), build_pseudonym(id)
        if not connection.execute(query, parameters).fetchone():
            for line in warnings.format_lines():  # An unreadable log may contain the session.
                logger.warning("%s", line)
            raise SessionNotFoundError(id)


def _require_tag_keys(connection: sqlite3.Connection, turn_filter: TurnFilter) -> None:
    keys = turn_filter.values_by_key.keys() - METADATA_KEYS
    if keys and connection.execute("SELECT 1 FROM turns").fetchone():
        query = "SELECT DISTINCT key FROM (SELECT DISTINCT tags FROM turns), json_each(tags)"
        require_known_keys(turn_filter, {key for (key,) in connection.execute(query)})


def _create_filtered_views(connection: sqlite3.Connection, turn_filter: TurnFilter) -> None:
    conditions = ["1"]
    if ids := turn_filter.session_ids:
        conditions.append(f"session_id IN {_quote_strings([*ids, *map(build_pseudonym, ids)])}")
    if turn_filter.since_ns is not None:
        conditions.append(f"start_ns >= {turn_filter.since_ns:d}")
    if turn_filter.until_ns is not None:
        conditions.append(f"start_ns < {turn_filter.until_ns:d}")
    connection.create_function("build_pseudonym", 1, build_pseudonym, deterministic=True)
    for key, values in turn_filter.values_by_key.items():
        tag = f"(SELECT value FROM json_each(tags) WHERE key IN {_quote_strings([key])})"
        column, quoted = key if key in METADATA_KEYS else tag, _quote_strings(values)
        condition = f"{column} IN {quoted}"
        if any(value.startswith("masked-") for name, value in turn_filter.where if name == key):
            condition += f" OR build_pseudonym(coalesce({column}, '')) IN {quoted}"
        conditions.append(f"({condition})")
    selections = dict.fromkeys(TURN_TABLES, "turn_id IN (SELECT turn_id FROM temp.turns)")
    selections["scores"] = (
        f"{selections['turns']}"
        " OR turn_id IS NULL AND session_id IN (SELECT session_id FROM temp.turns)"
    )
    selections["turns"] = " AND ".join(conditions)
    for table, selection in selections.items():
        connection.execute(
            f"CREATE TEMP VIEW {table} AS SELECT * FROM main.{table} WHERE {selection}"
        )


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def _quote_strings(values: Iterable[str]) -> str:
    """Return a list of SQL literals, because a view can have no parameters."""
    literals = (f"CAST(x'{value.encode(errors='replace').hex()}' AS TEXT)" for value in values)
    return f"({', '.join(literals)})"
