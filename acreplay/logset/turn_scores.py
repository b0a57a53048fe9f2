"""Assigns the current scores to turns. A session's scores belong to its first turn."""

import hashlib
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from functools import cached_property

from msgspec.structs import replace

from acreplay.eventlog.store import RecordingInfo
from acreplay.logset.cursor import Cursor
from acreplay.logset.filters import ALL_TURNS
from acreplay.logset.members import LogReader
from acreplay.logset.reader import LogSet
from acreplay.logset.replay_warnings import WarningCounter
from acreplay.logset.shared_sessions import merge_timed_scores
from acreplay.model.scores import Score, select_current_keys
from acreplay.model.turns import Turn

_MAX_CACHED_SESSIONS = 64

type ScoresById = dict[str, Score]
"""An id is stored in the export state. It is the same in every copy, however that is masked."""
type ScoresByTurn = dict[str | None, ScoresById]
"""By turn id. None has the scores of the session."""


class ScoreLookup:
    """The scores of the turns in the open `log`, from all members that contain their sessions."""

    def __init__(self, log_set: LogSet, log: LogReader) -> None:
        self._log_set = log_set
        self._log = log
        self._scores_by_session: dict[str, ScoresByTurn] = {}
        self._first_turn_ids: dict[str, str | None] = {}

    @cached_property
    def versions(self) -> dict[str, Hashable]:
        """A value that changes with the stored scores, for each session that has any."""
        versions = self._log.list_score_versions()
        shared_sessions = self._log_set.shared_sessions
        recordings = self._log.list_recordings() if shared_sessions else ()
        all_ids = (id for recording in recordings for id in self._log.list_session_ids(recording))
        session_ids = [id for id in dict.fromkeys(all_ids) if id in shared_sessions]
        for member in dict.fromkeys(m for id in session_ids for m in shared_sessions[id]):
            if member.path != self._log.path:
                with member.open_log() as other_log:
                    other_versions = other_log.list_score_versions()
                for id in other_versions.keys() & session_ids:
                    versions[id] = versions.get(id), other_versions[id]
        return versions

    def list_scored_session_ids(self, recording: RecordingInfo) -> list[str]:
        session_ids = self._log.list_session_ids(recording) if self.versions else ()
        return [id for id in session_ids if id in self.versions]

    def read_turn_scores(self, turn: Turn) -> ScoresById:
        """Return the masked scores of `turn`, of its tool calls and, if first, of its session."""
        privacy = self._log_set.privacy
        if (session_id := privacy.get_recorded_session_id(turn.session_id)) not in self.versions:
            return {}
        scores_by_turn = self.read_session_scores(session_id)
        scores = scores_by_turn.get(turn.id, {})
        if None in scores_by_turn and self.find_first_turn_id(session_id) == turn.id:
            scores = scores | scores_by_turn[None]
        return {
            id: replace(
                privacy.mask_score(score), evaluator=privacy.mask_identifier(score.evaluator)
            )
            for id, score in scores.items()
        }

    def read_session_scores(self, session_id: str) -> ScoresByTurn:
        """Return the current scores, unmasked."""
        if session_id not in self._scores_by_session:
            if len(self._scores_by_session) >= _MAX_CACHED_SESSIONS:
                self._scores_by_session.clear()
            with ExitStack() as exit_stack:
                logs = self._open_score_stores(session_id, exit_stack)
                rows = merge_timed_scores(log.read_timed_scores(session_id) for log in logs)
            self._scores_by_session[session_id] = _group_by_turn({k: s for _, k, s in rows})
        return self._scores_by_session[session_id]

    def _open_score_stores(self, session_id: str, exit_stack: ExitStack) -> list[LogReader]:
        members = self._log_set.shared_sessions.get(session_id, ())
        return [
            self._log if m.path == self._log.path else exit_stack.enter_context(m.open_log())
            for m in {member.score_store: member for member in members}.values()
        ] or [self._log]

    def find_first_turn_id(self, session_id: str) -> str | None:
        """The result ignores the filter, so that every export selects the same turn."""
        if session_id not in self._first_turn_ids:
            self._first_turn_ids[session_id] = next(self._read_turn_ids(session_id), None)
        return self._first_turn_ids[session_id]

    def _read_turn_ids(self, session_id: str) -> Iterator[str]:
        privacy = self._log_set.privacy
        with ExitStack() as exit_stack:
            recordings = [
                (recording, log)
                for store in self._open_score_stores(session_id, exit_stack)
                for log in store.list_session_logs(session_id)
                for recording in log.list_recordings([session_id])
            ]
            for recording, log in sorted(recordings, key=lambda item: item[0].started_ns):
                cursor = Cursor(recording, ALL_TURNS, privacy, WarningCounter())
                for turn in cursor.read_all_turns(log):
                    if privacy.get_recorded_session_id(turn.session_id) == session_id:
                        yield turn.id


def _group_by_turn(scores_by_key: dict[str, list[Score]]) -> ScoresByTurn:
    scores_by_turn: ScoresByTurn = {}
    for key in select_current_keys(scores_by_key):
        for index, score in enumerate(scores_by_key[key]):
            if not score.is_skipped:
                identity = f"{key}/{index}/{score.value}".encode()
                score_id = hashlib.sha256(identity).hexdigest()[:16]
                scores_by_turn.setdefault(score.turn_id, {})[score_id] = score
    return scores_by_turn


def read_scored_turns(log_set: LogSet) -> Iterator[tuple[Turn, list[Score]]]:
    """Yield the turns of `LogSet.read_turns`, each with its masked scores."""
    current_log = None
    for log, turn in log_set.read_turns_with_logs():
        if log is not current_log:
            current_log, lookup = log, ScoreLookup(log_set, log)
        scores: ScoresById = {}
        with log_set.skip_on_error(log.path):
            scores = lookup.read_turn_scores(turn)
        yield turn, list(scores.values())
