"""Makes an index equal to its logs. Only the recordings that changed are folded.

A recording that grew is folded from its start, because the state of a fold is unmasked and so
can't be stored.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, groupby
from operator import itemgetter
from pathlib import Path

import msgspec

from acreplay._util.paths import LogPath
from acreplay._util.process_pool import can_start_processes, map_in_processes
from acreplay.analysis.index_files import format_log_name
from acreplay.analysis.index_reading import (
    IndexedLogSet,
    MemberVersions,
    MemberWork,
    ReadTask,
    RowBatch,
    TaskReader,
    collect_batches,
    read_score_versions,
)
from acreplay.analysis.index_rows import Row, build_score_row
from acreplay.analysis.index_schema import (
    IN_JSON_ARRAY,
    TURN_TABLES,
    ProgressDisplay,
    encode_array_parameter,
    has_full_text_index,
)
from acreplay.analysis.index_writing import delete_recordings, insert_rows
from acreplay.emitter.masking import Privacy
from acreplay.errors import LogError
from acreplay.logset.filters import TurnFilter
from acreplay.logset.members import Member
from acreplay.model.scores import Score, select_current_scores

MIN_PARALLEL_EVENTS = 100_000
"""For fewer events, starting the workers takes longer than they save."""
_EVENTS_PER_TASK = 10_000
_MAX_WORKER_TASK_EVENTS = 100_000
"""A larger task is streamed in this process, because a worker returns all of its rows at once."""
_SCORES_DECODER = msgspec.json.Decoder(list[Score])


class IndexUpdater:
    """`file_versions` must be read first, so that a later change of a log is detected next time."""

    def __init__(
        self,
        db: sqlite3.Connection,
        paths: Sequence[LogPath],
        listing_filter: TurnFilter,
        privacy: Privacy,
        file_versions: Mapping[str, str | None],
    ) -> None:
        self._db = db
        logs = db.execute("SELECT log, version, inventory FROM _logs").fetchall()
        self._stored_versions = {log: version for log, version, _ in logs}
        inventories = {
            log: inventory
            for log, version, inventory in logs
            if version and version.partition(" ")[0] == file_versions.get(log)
        }
        self._log_set = IndexedLogSet(paths, listing_filter, privacy, inventories)
        self._inventories = self._log_set.read_inventories()
        self._member_versions = MemberVersions(self._log_set, file_versions)
        self._changed_session_ids: set[str] = set()

    def update_index(self, show_progress: ProgressDisplay) -> dict[LogPath, LogError]:
        """Return the error of each unreadable member. The caller holds a write transaction."""
        versions: dict[Member, str | None] = {}
        outdated_logs = set(self._stored_versions)
        for member, inventory in self._inventories.items():
            name = format_log_name(member.path)
            version = self._member_versions.compute_version(member, inventory)
            if version and version == self._stored_versions.get(name):
                outdated_logs.remove(name)
            else:
                versions[member] = version
        self._remove_logs(outdated_logs)
        query = "SELECT recording_id, log, uid, digest FROM recordings"
        outdated = [row for row in self._db.execute(query) if row[1] in outdated_logs]
        unchanged_logs = self._read_members(versions, outdated, show_progress)
        for id, _, _, digest in outdated:
            if log := unchanged_logs.get(digest):
                self._db.execute("UPDATE recordings SET log = ? WHERE recording_id = ?", (log, id))
        delete_recordings(self._db, [row[0] for row in outdated if row[3] not in unchanged_logs])
        insert_rows(self._db, "_logs", [self._build_log_row(*item) for item in versions.items()])
        self._select_scores()
        if not self._db.execute("SELECT 1 FROM turns").fetchone():
            self._log_set.require_readable_member()
        return self._log_set.warnings.unreadable

    def _remove_logs(self, logs: set[str]) -> None:
        if not logs:
            return
        names = encode_array_parameter(logs)
        condition = f"WHERE log {IN_JSON_ARRAY}"
        self._db.execute(f"DELETE FROM _logs {condition}", names)
        rows = self._db.execute(
            f"DELETE FROM _stored_scores {condition} RETURNING session_id", names
        )
        self._changed_session_ids.update(id for (id,) in rows)

    def _build_log_row(self, member: Member, version: str | None) -> Row:
        inventory, name = self._inventories[member], format_log_name(member.path)
        if any(
            str(path).startswith(str(member.path)) for path in self._log_set.warnings.unreadable
        ):
            return name, None, None
        mask_session_id = self._log_set.privacy.mask_session_id
        is_storable = (
            isinstance(member.path, Path)
            and name == os.path.abspath(member.path)
            and all(mask_session_id(id) == id for id in inventory.last_recording_ids)
        )
        return name, version, msgspec.json.encode(inventory).decode() if is_storable else None

    def _read_members(
        self, members: Iterable[Member], outdated: list[Row], show_progress: ProgressDisplay
    ) -> dict[str, str]:
        """Insert the rows of `members`, and return the log of each unchanged recording's digest."""
        digests_by_uid: dict[str, list[str]] = {}
        for _, _, uid, digest in outdated:
            digests_by_uid.setdefault(uid, []).append(digest)
        tasks = [
            ReadTask(
                self._log_set.create_partition(list(work)),
                work,
                {
                    digest
                    for item in work.values()
                    for _, recording in item.recordings
                    for digest in digests_by_uid.get(recording.uid, ())
                },
            )
            for work in self._divide_work(members)
        ]
        unchanged_logs: dict[str, str] = {}
        if not tasks:
            return unchanged_logs
        with show_progress("Indexing", lambda: sum(map(_count_events, tasks))) as advance_progress:
            for batch in _run_tasks(tasks):
                self._insert_batch(batch)
                unchanged_logs |= {digest: log for log, digest in batch.unchanged_recordings}
                advance_progress(batch.event_count)
        return unchanged_logs

    def _divide_work(self, members: Iterable[Member]) -> Iterator[dict[Member, MemberWork]]:
        [(last_id,)] = self._db.execute("SELECT coalesce(max(recording_id), 0) FROM recordings")
        recording_ids, event_count = count(last_id + 1), 0
        work: dict[Member, MemberWork] = {}
        for member in members:
            inventory = self._inventories[member]
            if isinstance(member.path, Path) or read_score_versions(member):
                work[member] = MemberWork(scored_session_ids=set(inventory.last_recording_ids))
            for recording in inventory.recordings:
                if self._log_set.is_duplicate(member, recording):
                    continue
                item = work.setdefault(member, MemberWork())
                item.recordings.append((next(recording_ids), recording))
                event_count += recording.last_seq + 1
                if event_count >= _EVENTS_PER_TASK:
                    yield work
                    work, event_count = {}, 0
        if work:
            yield work

    def _insert_batch(self, batch: RowBatch) -> None:
        db = self._db
        [(last_text_id,)] = db.execute("SELECT coalesce(max(id), 0) FROM texts")
        for table, rows in batch.rows.items():
            insert_rows(db, f"{table} ({', '.join(TURN_TABLES[table])})", rows)
        if has_full_text_index(db):
            db.execute(
                "INSERT INTO texts_fts (rowid, text) SELECT id, text FROM texts WHERE id > ?",
                (last_text_id,),
            )
        insert_rows(db, "recordings", batch.recordings)
        insert_rows(db, "_stored_scores", batch.stored_scores)
        self._changed_session_ids.update(row[1] for row in batch.stored_scores)
        self._log_set.warnings.unreadable |= batch.errors

    def _select_scores(self) -> None:
        """Refill `scores` for the changed sessions. For one key, the preferred log's apply."""
        if not self._changed_session_ids:
            return
        ranks = {format_log_name(m.path): item.rank for m, item in self._inventories.items()}
        ids = encode_array_parameter(self._changed_session_ids)
        condition = f"WHERE session_id {IN_JSON_ARRAY}"
        self._db.execute(f"DELETE FROM scores {condition}", ids)
        rows = self._db.execute(
            f"SELECT * FROM _stored_scores {condition} ORDER BY session_id", ids
        )
        for _, session_rows in groupby(rows, itemgetter(1)):
            ranked_rows = sorted(session_rows, key=lambda row: ranks[row[0]], reverse=True)
            unique_rows = sorted({row[3]: row for row in ranked_rows}.values(), key=itemgetter(2))
            scores_by_key = {row[3]: _SCORES_DECODER.decode(row[4]) for row in unique_rows}
            scores = select_current_scores(scores_by_key)
            insert_rows(self._db, "scores", [*map(build_score_row, scores)])


def _count_events(task: ReadTask) -> int:
    return sum(r.last_seq + 1 for item in task.work.values() for _, r in item.recordings)


def _run_tasks(tasks: list[ReadTask]) -> Iterator[RowBatch]:
    worker_tasks = [task for task in tasks if _count_events(task) <= _MAX_WORKER_TASK_EVENTS]
    worker_count = (os.process_cpu_count() or 1) - 1 if can_start_processes() else 0
    if worker_count and sum(map(_count_events, worker_tasks)) >= MIN_PARALLEL_EVENTS:
        yield from chain.from_iterable(
            map_in_processes(collect_batches, worker_tasks, worker_count, works_locally=True)
        )
        tasks = [task for task in tasks if _count_events(task) > _MAX_WORKER_TASK_EVENTS]
    for task in tasks:
        yield from TaskReader(task).read_batches()
