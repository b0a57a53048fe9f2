"""Finds sessions in logs and archives, and deletes them from every member."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from acreplay._util.arguments import parse_log_path
from acreplay._util.paths import LogPath, StrPath
from acreplay.archive.client import map_concurrently
from acreplay.archive.location import ArchiveLocation
from acreplay.archive.reader import read_last_header
from acreplay.archive.recordings import parse_recording_url
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError, LogError, SessionNotFoundError
from acreplay.eventlog.store import EventLog
from acreplay.logset.archive_members import ArchiveMember
from acreplay.logset.deletion_targets import (
    ArchiveTarget,
    FileTarget,
    RecordingSummary,
)
from acreplay.logset.filters import Conditions, TurnFilter
from acreplay.logset.members import Member
from acreplay.logset.merged_recordings import MergedRecording, RecordingPart, read_merged_recordings
from acreplay.logset.privacy import resolve_privacy
from acreplay.logset.reader import LogSet
from acreplay.logset.sessions import is_range_selected

logger = logging.getLogger("acreplay")

_MAX_CONCURRENT_TARGETS = 16
"""A deletion from a file mostly waits: for the disk, and in its pauses for other writers."""


@dataclass
class SessionStatistics:
    """Aggregates over all turns of one session, in all members."""

    turn_ids: set[str] = field(default_factory=set)
    unexported_count: int = 0
    matching_turn_ids: set[str] = field(default_factory=set)
    """The turns that match the `where` of the deletion."""
    end_ns: int = 0
    is_open: bool = False


class _DeletionLogSet(LogSet):
    def _require_members(self) -> None:
        """Accept an empty archive, because an earlier deletion may have emptied it."""
        try:
            super()._require_members()
        except AcreplayError as error:
            if self.warnings.unreadable or all(isinstance(path, Path) for path in self.paths):
                raise
            logger.warning("%s", error)

    def _require_sessions(self, session_ids: Iterable[str]) -> None:
        """Accept a missing session, because an interrupted deletion may have removed it."""


class SessionDeleter:
    """The `sessions` in `paths` that are in `session_ids`, if any, and ended before `cutoff_ns`.

    With `where`, a session must also have a turn that matches it.
    Unless `dry_run` is set, an interrupted deletion in an archive is finished first.
    `errors` has each member or archive that can't be read or changed. The others are processed.
    """

    def __init__(
        self,
        paths: Sequence[StrPath],
        session_ids: Sequence[str],
        cutoff_ns: int | None,
        *,
        dry_run: bool,
        where: Conditions = (),
    ) -> None:
        self._where_filter = TurnFilter(where=where)
        self.errors: dict[LogPath, LogError] = {}
        self._paths = [parse_log_path("path", path) for path in paths]
        self._cutoff_ns = cutoff_ns
        self._mask_session_id = resolve_privacy(None).mask_session_id
        # An archive or a copy has the pseudonym of a session id that matches a mask.
        self._requested_ids = tuple(
            dict.fromkeys([*session_ids, *map(self._mask_session_id, session_ids)])
        )
        self._targets: dict[LogPath, FileTarget | ArchiveTarget] = {}
        self._deleted_ids: set[str] = set()
        self._visited: set[tuple[Member, str]] = set()
        self._rotation_depths: dict[LogPath, int] = defaultdict(int)
        self._sessions: dict[str, SessionStatistics] = defaultdict(SessionStatistics)
        for url in (path for path in self._paths if isinstance(path, str)):
            self._add_archive(str(ArchiveLocation.from_url(url)), dry_run=dry_run)
        if session_ids:
            self._read_recordings(TurnFilter(self._requested_ids, where=where))
        else:
            self._read_recordings(TurnFilter(until_ns=cutoff_ns, where=where))
            if cutoff_ns is not None and (old_ids := tuple(self._find_matching_sessions())):
                self._read_recordings(TurnFilter(old_ids))  # Some may have been resumed since.
        self.sessions = self._find_matching_sessions()
        for id in session_ids:
            is_found = id in self._sessions or self._mask_session_id(id) in self._sessions
            if not (is_found or self.has_pending_deletion(id) or self.errors):
                raise SessionNotFoundError(id)

    def _add_archive(self, url: str, *, dry_run: bool) -> None:
        target = self._targets[url] = ArchiveTarget(url)
        try:
            target.resume_deletion(dry_run=dry_run)
        except LogError as error:
            self.errors[url] = error

    def _find_matching_sessions(self) -> dict[str, SessionStatistics]:
        return {
            id: self._sessions[id]
            for id in self._requested_ids or self._sessions
            if id in self._sessions
            and (not self._where_filter.where or self._sessions[id].matching_turn_ids)
            and (self._cutoff_ns is None or self._sessions[id].end_ns < self._cutoff_ns)
        }

    def _read_recordings(self, turn_filter: TurnFilter) -> None:
        log_set = _DeletionLogSet(self._paths, turn_filter, Privacy(mask=False))
        for path in log_set.files:
            if isinstance(path, Path):
                self._targets.setdefault(path, FileTarget(path))
        for recording in read_merged_recordings(log_set, self._visited):
            self._add_recording(recording)
        if len(log_set.members) == 1 and isinstance(log_set.files[0], Path):
            log_set.require_readable_member()
        self.errors |= log_set.warnings.unreadable

    def _add_recording(self, recording: MergedRecording) -> None:
        turns = [turn for event_range in recording.ranges for turn in event_range.turns]
        ranges = [event_range for event_range in recording.ranges if event_range.events]
        summary = RecordingSummary(
            recording.uid,
            recording.is_open,
            ranges[-1].events[-1].time if ranges else recording.parts[0].info.last_heartbeat_ns,
            [(event_range.events[0].seq, event_range.session_ids) for event_range in ranges],
            {turn.id: turn.session_id for turn in turns},
            {id for part in recording.parts for id in _list_indexed_sessions(part)},
        )
        for turn in turns:
            session = self._sessions[turn.session_id]
            session.turn_ids.add(turn.id)
            if self._where_filter.matches_turn(turn):
                session.matching_turn_ids.add(turn.id)
            session.end_ns = max(session.end_ns, turn.end)
            session.is_open |= summary.is_open
        if not turns and (summary.is_open or self._requested_ids):  # No prompt was sent.
            for id in summary.indexed_ids:
                self._sessions[id].is_open |= summary.is_open
        last_seqs = sorted({part.info.last_seq for part in recording.parts})
        for part in recording.parts:
            if part.log.damaged_segments:  # The segment may contain another session.
                continue
            path = part.member.path
            path = path if isinstance(path, Path) else parse_recording_url(path)[0]
            self._targets[path].parts.append((part.member, summary))
            depth = last_seqs.index(part.info.last_seq)
            self._rotation_depths[path] = max(self._rotation_depths[path], depth)

    def has_pending_deletion(self, session_id: str | None = None) -> bool:
        """Return whether a deletion, of `session_id` if given, was started and has not finished."""
        return any(self._map_targets(lambda target: target.has_pending_deletion(session_id)))

    def plan_deletion(self, session_ids: Collection[str]) -> None:
        """Select what `delete_sessions` deletes, and set each session's `unexported_count`.

        With a cutoff alone, that includes each recording without turns that ended before it.
        """
        self._deleted_ids = {*session_ids, *map(self._mask_session_id, session_ids)}
        for target in self._targets.values():
            target.parts = [part for part in target.parts if self._select_recording(part[1])]
        affected_targets = (target for target in self._targets.values() if target.parts)
        exported_ids = set[str]().union(
            *self._map_targets(lambda target: target.find_exported_turn_ids(), affected_targets)
        )
        for id in session_ids:
            self.sessions[id].unexported_count = len(self.sessions[id].turn_ids - exported_ids)

    def _select_recording(self, summary: RecordingSummary) -> bool:
        deleted_ids = self._deleted_ids
        if summary.is_open or not deleted_ids:
            return False
        if summary.session_ids:
            summary.is_deleted = summary.session_ids <= deleted_ids
            # Every range is tested, so that inseparable sessions are refused before any change.
            selections = [is_range_selected(ids, deleted_ids) for _, ids in summary.ranges]
            return any(selections)
        has_cutoff_only = not (self._requested_ids or self._where_filter.where)
        is_expired = has_cutoff_only and summary.end_ns < (self._cutoff_ns or 0)
        summary.is_deleted = is_expired or set() < summary.indexed_ids <= deleted_ids
        return summary.is_deleted

    def delete_sessions(self) -> None:
        """Apply `plan_deletion`, and finish any interrupted deletion."""
        for target in self._targets.values():
            if isinstance(target, ArchiveTarget):
                target.has_unreadable_member = any(
                    f"{path}/".startswith(f"{target.path}/") for path in self.errors
                )

        # The later part of a rotated recording goes first: only the earlier part shows the
        # session of a turn that spans both, and a rerun must find it.
        def get_depth(target: FileTarget | ArchiveTarget) -> int:
            return self._rotation_depths[target.path]

        targets = sorted(self._targets.values(), key=get_depth, reverse=True)
        for _, group in groupby(targets, get_depth):
            self._map_targets(lambda target: target.delete_sessions(self._deleted_ids), group)

    def list_versioned_archives(self) -> list[str]:
        """Return the URL of each archive whose bucket has kept versions of deleted objects."""
        return [
            target.path
            for target in self._targets.values()
            if isinstance(target, ArchiveTarget) and target.deleter.is_versioned
        ]

    def _map_targets[T](
        self,
        function: Callable[[FileTarget | ArchiveTarget], T],
        targets: Iterable[FileTarget | ArchiveTarget] | None = None,
    ) -> list[T]:
        """Return `function(target)` for each target that raises no `LogError`."""

        def call_function(target: FileTarget | ArchiveTarget) -> list[T]:
            try:
                return [function(target)]
            except LogError as error:
                self.errors[target.path] = error
                return []

        targets = list(self._targets.values() if targets is None else targets)
        if len(targets) == 1:  # In this thread, where Ctrl-C stops it.
            return call_function(targets[0])
        results = map_concurrently(call_function, targets, _MAX_CONCURRENT_TARGETS)
        return [value for result in results for value in result]


def _list_indexed_sessions(part: RecordingPart) -> list[str]:
    if isinstance(member := part.member, ArchiveMember):
        header = read_last_header(member.cache, member.recording)
        return member.recording.session_ids + (header.recording.session_ids if header else [])
    assert isinstance(part.log, EventLog)
    rows = part.log.fetch_rows("SELECT id FROM sessions WHERE recording = ?", (part.info.id,))
    return [id for (id,) in rows]
