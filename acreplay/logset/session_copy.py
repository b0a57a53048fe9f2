"""Copies sessions, masked, into a new log or an archive."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from acreplay._util.atomic_write import replace_atomically
from acreplay._util.paths import LogPath
from acreplay.archive.client import map_concurrently
from acreplay.emitter.event_masking import EventMasker
from acreplay.errors import AcreplayError
from acreplay.eventlog.store import EventLog
from acreplay.logset.copy_targets import (
    ArchiveCopyTarget,
    CopyTarget,
    FileCopyTarget,
    RecordingCopy,
    SessionScores,
)
from acreplay.logset.cursor import Cursor
from acreplay.logset.filters import TurnFilter
from acreplay.logset.members import Member
from acreplay.logset.merged_recordings import (
    MergedRecording,
    find_unique_turn_ids,
    read_merged_recordings,
)
from acreplay.logset.reader import LogSet
from acreplay.logset.replay_warnings import WarningCounter
from acreplay.logset.session_selection import build_no_match_error, select_complete_sessions
from acreplay.logset.sessions import build_replacement_events, is_range_selected, remove_session_ids
from acreplay.logset.shared_sessions import merge_timed_scores
from acreplay.model.events import Event
from acreplay.model.scores import Score
from acreplay.model.turns import Turn


def copy_sessions(log_set: LogSet, target_path: LogPath) -> int:
    """Write each session in which a turn matches to `target_path`, and return their count.

    The sessions are complete and have their scores, except that a `user_id` condition omits other
    users' turns. A new log is written atomically, without export state. An archive receives what
    it lacks, including export state.
    """
    if not isinstance(target_path, Path):
        return _copy_to_target(log_set, ArchiveCopyTarget(target_path))
    target_path.parent.mkdir(parents=True, exist_ok=True)
    with (
        replace_atomically(target_path) as temporary_path,
        EventLog(temporary_path, create=True) as target_log,
    ):
        return _copy_to_target(log_set, FileCopyTarget(target_log))


def _copy_to_target(log_set: LogSet, target: CopyTarget) -> int:
    conditions = tuple(item for item in log_set.turn_filter.where if item[0] == "user_id")
    copier = _SessionCopier(select_complete_sessions(log_set), target, TurnFilter(where=conditions))
    copier.copy_sessions()
    log_set.warnings.unreadable |= copier.log_set.warnings.unreadable
    if not copier.members_by_session:
        log_set.require_readable_member()
        raise build_no_match_error()
    return len(copier.members_by_session)


class _SessionCopier:
    def __init__(self, log_set: LogSet, target: CopyTarget, user_filter: TurnFilter) -> None:
        self._user_filter = user_filter
        self._omitted_turn_ids: set[str] = set()
        self._partial_session_ids: set[str] = set()
        self.log_set = log_set
        self.members_by_session: dict[str, dict[Member, None]] = {}
        self._target = target
        self._privacy = log_set.privacy

    def copy_sessions(self) -> None:
        self._target.write_recordings(self._build_copies())
        # Scores follow the events, so that `delete` can find the session of every stored score.
        scored_members = set(self._find_scored_members())
        session_ids = [
            id
            for id, members in self.members_by_session.items()
            if not scored_members.isdisjoint(members)
        ]
        scores = map_concurrently(self._read_masked_scores, session_ids)
        self._target.write_scores((id, rows) for id, rows in scores if rows)

    def _find_scored_members(self) -> Iterator[Member]:
        """Yield the members that may have scores. Opening a log for each session is slow."""
        for member in {m for members in self.members_by_session.values() for m in members}:
            with self.log_set.skip_on_error(member.path):
                if not isinstance(member.path, Path) or member.read_inventory().may_have_scores:
                    yield member

    def _build_copies(self) -> Iterator[RecordingCopy]:
        selected_ids = set(self.log_set.turn_filter.session_ids) or None
        for recording in read_merged_recordings(self.log_set):
            events, session_ids, turn_ids = self._select_events(recording, selected_ids)
            for id in session_ids:
                members = self.members_by_session.setdefault(id, {})
                members.update(dict.fromkeys(part.member for part in recording.parts))
            if session_ids:
                # The uid is the id of a session that has no other, and it determines the turn ids.
                masked_ids = [
                    id if id == recording.uid else self._privacy.mask_session_id(id)
                    for id in sorted(session_ids)
                ]
                events = EventMasker(self._privacy).mask_events(events)
                yield RecordingCopy(recording.uid, recording.parts, events, masked_ids, turn_ids)

    def _select_events(
        self, recording: MergedRecording, selected_ids: Collection[str] | None
    ) -> tuple[list[Event], set[str], list[str]]:
        """Return the events to copy, with the ids of their sessions and of their turns."""
        events: list[Event] = []
        session_ids: set[str] = set()
        turn_ids: list[str] = []
        unique_ids = find_unique_turn_ids(self.log_set, recording)
        is_other_user = False
        for event_range in recording.ranges:
            if event_range.turns:  # A range without turns has the user of the previous range.
                is_other_user = self._omit_other_users(event_range.turns)
            range_turn_ids = [turn.id for turn in event_range.turns]
            is_duplicate = unique_ids is not None and unique_ids.isdisjoint(range_turn_ids)
            if not event_range.session_ids:
                events += event_range.events
            elif is_range_selected(event_range.session_ids, selected_ids) and not (
                is_other_user or (is_duplicate and range_turn_ids)
            ):
                events += event_range.events
                session_ids |= event_range.session_ids
                turn_ids += range_turn_ids
            else:
                events += build_replacement_events(event_range.events)
        all_ids = {id for event_range in recording.ranges for id in event_range.session_ids}
        if session_ids:
            events = remove_session_ids(events, all_ids - session_ids)
        return events, session_ids if turn_ids else set(), turn_ids

    def _omit_other_users(self, turns: list[Turn]) -> bool:
        """Mark the `turns` of one event range as omitted if they are not the selected user's."""
        matches = [*map(self._user_filter.matches_turn, turns)]
        if all(matches):
            return False
        if any(matches):
            session_id = self._privacy.mask_session_id(turns[0].session_id)
            raise AcreplayError(
                f"Turns of several users ran concurrently in session {session_id!r}, so their "
                "events can't be separated. Select all of those users, or use --session."
            )
        self._omitted_turn_ids.update(turn.id for turn in turns)
        self._partial_session_ids.update(turn.session_id for turn in turns)
        return True

    def _is_score_omitted(self, score: Score, session_id: str) -> bool:
        """Return whether `score` judges an omitted turn, or a session that contains one."""
        if score.turn_id is None:
            return session_id in self._partial_session_ids
        return score.turn_id in self._omitted_turn_ids

    def _read_masked_scores(self, session_id: str) -> SessionScores:
        """Return the masked `session_id` and its masked scores."""
        members = self.members_by_session[session_id]
        score_lists = []
        for member in {member.score_store: member for member in members}.values():
            with self.log_set.skip_on_error(member.path), member.open_log() as log:
                score_lists.append(log.read_timed_scores(session_id))
        rows = merge_timed_scores(score_lists)
        prompts = self._read_masked_prompts(session_id, members) if rows else {}
        return self._privacy.mask_session_id(session_id), [
            (time_ns, key, [self._privacy.mask_score(s, prompts.get(s.turn_id)) for s in scores])
            for time_ns, key, scores in rows
            if scores and not any(self._is_score_omitted(score, session_id) for score in scores)
        ]

    def _read_masked_prompts(
        self, session_id: str, members: Iterable[Member]
    ) -> dict[str | None, str]:
        prompts: dict[str | None, str] = {}
        for member in members:
            with self.log_set.skip_on_error(member.path), member.open_log() as log:
                for info in log.list_recordings([session_id]):
                    cursor = Cursor(
                        info, TurnFilter((session_id,)), self._privacy, WarningCounter()
                    )
                    for turn in cursor.read_all_turns(log):
                        prompts[turn.id] = prompts.get(turn.id) or turn.prompt
        return prompts
