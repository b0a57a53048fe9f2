"""`LogSet`, the read path of every command and Python entry point."""

import copy
import logging
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from acreplay._util.arguments import check_argument, parse_log_path
from acreplay._util.paths import LogPath, StrPath
from acreplay.emitter.masking import Privacy
from acreplay.errors import (
    AcreplayError,
    IncompleteReadError,
    LogError,
    NotALogError,
    SessionNotFoundError,
)
from acreplay.eventlog.store import RecordingInfo
from acreplay.logset.cursor import Cursor
from acreplay.logset.discovery import MemberFinder, has_damaged_header
from acreplay.logset.duplicates import Overlap, Overlaps, find_overlaps
from acreplay.logset.filters import ALL_TURNS, TurnFilter
from acreplay.logset.members import Inventory, LogReader, Member, read_inventories_in_processes
from acreplay.logset.partitions import batch_by_size, batch_members, partition_members
from acreplay.logset.privacy import resolve_privacy
from acreplay.logset.replay_warnings import WarningCounter
from acreplay.logset.session_grouping import Position, SessionGrouper
from acreplay.logset.session_grouping import Session as Session
from acreplay.logset.shared_sessions import SharedSessions, find_shared_sessions
from acreplay.logset.tag_keys import require_tag_keys
from acreplay.model.turns import Turn

logger = logging.getLogger("acreplay")


class LogSet:
    """The turns in `paths` that match `turn_filter`, masked according to `privacy`.

    A turn that several logs contain is yielded once. An unreadable log is skipped and added to
    `warnings.unreadable`, which the caller must check after reading. `AcreplayError` is raised for
    a path that does not exist, for an unknown session id, and if no log is readable. With
    `allow_missing`, logs and sessions may appear later, and `refresh_files` finds them. With
    `strict_settings` false, as in an agent's process, an invalid variable only logs a warning.
    `max_process_count` limits the processes that inspect many files, and None is the CPU count.
    """

    def __init__(
        self,
        paths: Iterable[StrPath],
        turn_filter: TurnFilter = ALL_TURNS,
        privacy: Privacy | None = None,
        *,
        allow_missing: bool = False,
        strict_settings: bool = True,
        max_process_count: int | None = 1,
    ) -> None:
        check_argument("privacy", privacy, Privacy | None)
        self.paths = [parse_log_path("path", path) for path in paths]
        self.privacy = resolve_privacy(privacy, strict=strict_settings)
        required_ids = turn_filter.session_ids
        if not self.is_local:  # An archive has masked session ids.
            session_ids = (*required_ids, *map(self.privacy.mask_session_id, required_ids))
            turn_filter = replace(turn_filter, session_ids=tuple(dict.fromkeys(session_ids)))
        self.turn_filter = turn_filter
        self.warnings = WarningCounter()
        self.allow_missing = allow_missing
        self._inventories: dict[Member, Inventory] = {}
        self._versions: dict[Member, Hashable] = {}
        self._overlaps: Overlaps = {}
        self.shared_sessions: SharedSessions = {}
        self._is_partition = False
        self._selected_recordings: Sequence[RecordingInfo] | None = None
        self._finder = MemberFinder(self.paths, turn_filter, allow_missing=allow_missing)
        self._max_process_count = max_process_count or os.process_cpu_count() or 1
        self.refresh_files()
        if not allow_missing:
            self._require_members()
            self._require_sessions(required_ids)
            if not self.warnings.unreadable:
                require_tag_keys(self.members, turn_filter, self.privacy)

    @property
    def files(self) -> list[LogPath]:
        return [member.path for member in self.members]

    @property
    def is_local(self) -> bool:
        """False if any of `paths` is an archive."""
        return all(isinstance(path, Path) for path in self.paths)

    def refresh_files(self) -> None:
        """Find the members and their duplicates. An unchanged member is not opened again."""
        errors = self.warnings.unreadable
        errors.clear()
        candidates = self._finder.find_members(errors.__setitem__)
        previous_inventories, self._inventories = self._inventories, {}
        previous_versions, self._versions = self._versions, {}
        versions = {member: member.get_version() for member in candidates}
        new_inventories = read_inventories_in_processes(
            [member for member in versions if member not in previous_inventories],
            self._max_process_count,
        )
        for member, version in versions.items():
            try:
                if len(candidates) == 1:  # A single member has no duplicates.
                    member.validate_log()
                elif member in previous_inventories and version == previous_versions[member]:
                    self._inventories[member] = previous_inventories[member]
                else:
                    inventory = new_inventories.get(member) or self._read_inventory(member)
                    self._inventories[member] = inventory
                self._versions[member] = version
            except LogError as error:
                self._handle_open_error(member.path, error)
        self.members = list(self._versions)
        if self._versions != previous_versions:
            self._overlaps = find_overlaps(self._inventories, self.turn_filter)
            self.shared_sessions = find_shared_sessions(self._inventories)

    def _read_inventory(self, member: Member) -> Inventory:
        return member.read_inventory()

    def _handle_open_error(self, path: LogPath, error: LogError) -> None:
        """Record `error`, unless `path` is another application's file in a searched directory."""
        if not isinstance(error, NotALogError) or not isinstance(path, Path) or path in self.paths:
            self.warnings.unreadable[path] = error
        elif self.allow_missing:
            return
        elif has_damaged_header(path):
            message = f"{path} is truncated or has a damaged header. Restore a copy, or remove it."
            self.warnings.unreadable[path] = LogError(message)
        else:
            logger.warning("Skipped: %s", error)

    def _require_members(self) -> None:
        if not self.paths:
            raise AcreplayError("No log is specified. Pass the path of a log or a directory.")
        messages = [
            f"{url} contains no recording. Check that it equals the agent's ACREPLAY_ARCHIVE."
            for url in self._finder.empty_archives
        ]
        if not (self.members or self._finder.has_archived_recordings):
            if messages and not self.warnings.unreadable:
                raise AcreplayError(" ".join(messages))
            self._raise_unreadable()
        for message in messages:
            logger.warning("%s", message)

    def _raise_unreadable(self) -> None:
        match list({str(error): error for error in self.warnings.unreadable.values()}.values()):
            case []:
                path = self.paths[0]
                raise AcreplayError(f"{path} holds no log named *.db. Give the path of the log.")
            case [error]:
                raise error
            case errors:
                raise LogError(f"No log is readable. {' '.join(map(str, errors))}")

    def _require_sessions(self, session_ids: Iterable[str]) -> None:
        missing_ids = set(session_ids)
        for inventory in self._get_inventories().values() if missing_ids else ():
            found_ids = inventory.last_recording_ids.keys()
            missing_ids = {
                id
                for id in missing_ids
                if found_ids.isdisjoint({id, self.privacy.mask_session_id(id)})
            }
        if missing_ids:
            for line in self.warnings.format_lines():  # An unreadable log may contain the session.
                logger.warning("%s", line)
            raise SessionNotFoundError(min(missing_ids))

    def _get_inventories(self) -> dict[Member, Inventory]:
        return self._inventories or {member: member.read_inventory() for member in self.members}

    def list_stored_recordings(self) -> list[tuple[RecordingInfo, Member]]:
        """Return every recording with its member, including duplicates and filtered ones."""
        inventories = self._get_inventories().items()
        return [(info, member) for member, entry in inventories for info in entry.recordings]

    def require_complete(self, result: object = None) -> None:
        """Raise `IncompleteReadError`, with the partial `result`, if a member was unreadable."""
        if self.warnings.unreadable:
            errors = {str(path): error for path, error in self.warnings.unreadable.items()}
            raise IncompleteReadError(errors, result)

    def split_by_file(self) -> list[LogSet]:
        """Return a picklable `LogSet` for each file or batch of archived recordings, in order.

        The partitions yield each turn once between them. Each has its own `WarningCounter`.
        """
        return list(map(self._create_partition, batch_members(self.members)))

    def split_by_size(self, event_count: int) -> list[list[LogSet]]:
        """Return groups of picklable `LogSet`s for `read_turns`, of about `event_count` events.

        A larger file is divided by recording. In order, they yield the turns of this `LogSet`.
        """
        sized_partitions = [
            item for whole in self.split_by_file() for item in whole._split_file(event_count)
        ]
        return list(batch_by_size(sized_partitions, event_count))

    def _split_file(self, event_count: int) -> list[tuple[LogSet, int]]:
        """Divide this partition if it is a file above `event_count`. Return each part's size."""
        total_count, member = self.count_events(), self.members[0]
        self._inventories = {}  # `read_turns` does not need them, and they are slow to pickle.
        parts: list[tuple[LogSet, int]] = []
        if total_count > event_count and isinstance(member.path, Path):
            with self.skip_on_error(member.path), member.open_log() as log:
                sized_recordings = [(r, r.last_seq + 1) for r in self.list_recordings(log)]
                for recordings in batch_by_size(sized_recordings, event_count):
                    part = copy.copy(self)
                    part.warnings, part._selected_recordings = WarningCounter(), recordings
                    parts.append((part, event_count))
        return parts or [(self, total_count)]

    def split_partitions(self, count: int) -> list[LogSet]:
        """Return at most `count` picklable `LogSet`s of about equal size, each session in one.

        A member is never divided. The partitions yield each turn once between them.
        """
        if len(self.members) <= 1:
            return self.split_by_file()
        indexes = {member: index for index, member in enumerate(self.members)}
        return [
            self._create_partition(sorted(members, key=indexes.__getitem__))
            for members in partition_members(self._get_inventories(), count)
        ]

    def _create_partition(self, members: list[Member]) -> LogSet:
        partition = copy.copy(self)
        partition.paths, partition.members = [member.path for member in members], members
        partition.warnings, partition._is_partition = WarningCounter(), True
        partition._inventories = {m: self._inventories[m] for m in members if self._inventories}
        partition._versions, partition._finder = {}, MemberFinder((), self.turn_filter)
        partition._overlaps = {
            path: self._overlaps[path] for path in partition.paths if path in self._overlaps
        }
        partition.shared_sessions = {
            id: self.shared_sessions[id]
            for inventory in partition._inventories.values()
            for id in inventory.last_recording_ids
            if id in self.shared_sessions
        }
        return partition

    def iterate_members(
        self,
        should_prefetch: Callable[[Member], bool] = lambda _: True,
        *,
        with_scores: bool = False,
    ) -> Iterator[Member]:
        """Yield every member, while the next ones that `should_prefetch` accepts are downloaded."""
        if self.is_local:
            return iter(self.members)
        from acreplay.logset.archive_members import prefetch_members

        def is_needed(member: Member) -> bool:
            overlaps = self._overlaps.get(member.path, {}).values()
            return not any(overlap.is_duplicate for overlap in overlaps) and should_prefetch(member)

        return prefetch_members(self.members, is_needed, with_scores=with_scores)

    def find_shared_session_ranges(self) -> dict[str, tuple[int, int]]:
        """Return the start and end of each session that is in more than one member."""
        member_counts = Counter(
            id for inventory in self._inventories.values() for id in inventory.last_recording_ids
        )

        def has_shared_session(member: Member) -> bool:
            inventory = self._inventories.get(member)
            return bool(
                inventory and any(member_counts[id] > 1 for id in inventory.last_recording_ids)
            )

        ranges: dict[str, tuple[int, int]] = {}
        for member in filter(has_shared_session, self.iterate_members(has_shared_session)):
            with self.skip_on_error(member.path), member.open_log() as log:
                for id, start, end in log.list_session_time_ranges():
                    if member_counts[id] > 1:
                        previous_start, previous_end = ranges.get(id, (start, end))
                        ranges[id] = min(start, previous_start), max(end, previous_end)
        return ranges

    @contextmanager
    def skip_on_error(self, path: LogPath) -> Iterator[None]:
        """Record a `LogError` of the block in `warnings.unreadable`, and suppress it."""
        try:
            yield
        except LogError as error:
            self.warnings.unreadable[path] = error

    def open_logs(self) -> Iterator[LogReader]:
        """Yield each log that opens, open until the next one is requested."""
        for member in self.iterate_members():
            with self.skip_on_error(member.path), member.open_log() as log:
                yield log
                self.warnings.unreadable.update(log.damaged_segments.items())
        if not (self.allow_missing or self._is_partition):
            self.require_readable_member()

    def list_recordings(self, log: LogReader, after_id: int = 0) -> Iterator[RecordingInfo]:
        """Yield the recordings of `log` that may contain a matching turn that is no duplicate."""
        session_ids = self.turn_filter.session_ids
        if not self._get_continued_session_ids(log.path).isdisjoint(session_ids):
            session_ids = ()
        for recording in log.list_recordings(session_ids, after_id):
            overlap = self._get_overlap(log, recording)
            if overlap and overlap.is_duplicate:
                continue
            # A turn of a rotated log can start before the recording's first event in that log.
            if (overlap and overlap.fold_snapshot) or self.turn_filter.may_match_recording(
                recording
            ):
                yield recording

    def _get_continued_session_ids(self, path: LogPath) -> set[str]:
        overlaps = self._overlaps.get(path, {}).values()
        return {id for overlap in overlaps for id in overlap.continued_session_ids}

    def _get_overlap(self, log: LogReader, recording: RecordingInfo) -> Overlap | None:
        return self._overlaps.get(log.path, {}).get(recording.uid)

    def list_related_members(self, log: LogReader, recording: RecordingInfo) -> list[Member]:
        """Return the other members that can contain turns of `recording`, or its export state."""
        overlap = self._get_overlap(log, recording)
        return [m for m in overlap.related_members if m.path != log.path] if overlap else []

    def create_cursor(self, recording: RecordingInfo) -> Cursor:
        return Cursor(
            recording,
            self.turn_filter,
            self.privacy,
            self.warnings,
            lambda log: self._get_overlap(log, recording),
        )

    def count_events(self) -> int:
        """Return the number of events in the recordings that may match, from the inventories."""
        event_count, session_ids = 0, self.turn_filter.session_ids
        for member in self.members:
            with self.skip_on_error(member.path):
                inventory = self._inventories.get(member) or member.read_inventory()
                if session_ids and inventory.last_recording_ids.keys().isdisjoint(session_ids):
                    continue
                if session_ids and isinstance(member.path, Path):
                    with member.open_log() as log:
                        event_count += sum(r.last_seq + 1 for r in self.list_recordings(log))
                    continue
                overlaps = self._overlaps.get(member.path, {})
                event_count += sum(
                    recording.last_seq + 1
                    for recording in filter(
                        self.turn_filter.may_match_recording, inventory.recordings
                    )
                    if not (recording.uid in overlaps and overlaps[recording.uid].is_duplicate)
                )
        return event_count

    def read_turns(self) -> Iterator[Turn]:
        """Yield the turns of one recording after another, in the order in which they ended."""
        return (turn for _, _, turn in self._read_positioned_turns(ended_only=False))

    def read_turns_with_logs(self) -> Iterator[tuple[LogReader, Turn]]:
        return ((log, turn) for _, log, turn in self._read_positioned_turns(ended_only=False))

    def _read_positioned_turns(
        self, *, ended_only: bool, with_scores: bool = False
    ) -> Iterator[tuple[Position, LogReader, Turn]]:
        has_turns = False
        for index, member in enumerate(self.iterate_members(with_scores=with_scores)):
            with self.skip_on_error(member.path), member.open_log() as log:
                for recording in self._selected_recordings or self.list_recordings(log):
                    cursor = self.create_cursor(recording)
                    skips_open_turns = ended_only and not recording.has_ended()
                    read_turns = cursor.read_turns if skips_open_turns else cursor.read_all_turns
                    for turn in read_turns(log):
                        has_turns = True
                        yield (index, recording.id), log, turn
        if not (has_turns or self._is_partition):
            self.require_readable_member()

    def require_readable_member(self) -> None:
        """Raise `LogError` if reading failed for every member."""
        if self.warnings.unreadable and self.warnings.unreadable.keys() >= set(self.files):
            self._raise_unreadable()

    def read_sessions(self, *, ended_only: bool = False) -> Iterator[Session]:
        """Yield each session after its last recording, with its turns ordered by start time.

        `ended_only` omits the turns that are still being recorded.
        """
        turns = self._read_positioned_turns(ended_only=ended_only, with_scores=True)
        continued_ids = {m: self._get_continued_session_ids(m.path) for m in self.members}
        grouper = SessionGrouper(self._get_inventories(), continued_ids, self.skip_on_error)
        yield from grouper.group_turns(turns, self.privacy)
