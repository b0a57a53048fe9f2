"""Groups a stream of turns into sessions, holding only those that later recordings continue."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from heapq import heappop, heappush
from operator import attrgetter

from acreplay._util.paths import LogPath
from acreplay.emitter.masking import Privacy
from acreplay.logset.members import Inventory, LogCache, LogReader, Member
from acreplay.logset.shared_sessions import merge_timed_scores
from acreplay.model.scores import Score
from acreplay.model.turns import Turn

type Position = tuple[int, int]
"""The index of a file in a `LogSet`, and the id of a recording in that file."""


@dataclass
class Session:
    id: str
    member: Member
    """The preferred log among those that contain the session. New scores are stored there."""
    scores: dict[str, list[Score]] = field(default_factory=dict)
    """The stored scores of all logs by evaluation key, oldest first."""
    turns: list[Turn] = field(default_factory=list)


class SessionGrouper:
    """`continued_session_ids` has a key for each member, in the order in which they are read."""

    def __init__(
        self,
        inventories: Mapping[Member, Inventory],
        continued_session_ids: Mapping[Member, set[str]],
        skip_on_error: Callable[[LogPath], AbstractContextManager[None]],
    ) -> None:
        self._inventories = inventories
        self._members = list(continued_session_ids)
        self._skip_on_error = skip_on_error
        self._last_positions: dict[str, Position] = {}
        self._members_by_session: dict[str, list[Member]] = {}
        for index, (member, continued_ids) in enumerate(continued_session_ids.items()):
            last_ids = inventories[member].last_recording_ids | dict.fromkeys(
                continued_ids, sys.maxsize
            )
            for session_id, recording_id in last_ids.items():
                self._last_positions[session_id] = index, recording_id
                self._members_by_session.setdefault(session_id, []).append(member)

    def group_turns(
        self, turns: Iterable[tuple[Position, LogReader, Turn]], privacy: Privacy
    ) -> Iterator[Session]:
        """Yield each session after its last recording. `privacy` is what masked `turns`."""
        sessions: dict[str, Session] = {}
        completion_heap: list[tuple[Position, int, str]] = []

        def pop_sessions_before(position: Position) -> Iterator[Session]:
            while completion_heap and completion_heap[0][0] < position:
                session = sessions.pop(heappop(completion_heap)[2])
                unique_turns = {turn.id: turn for turn in session.turns}.values()
                session.turns = sorted(unique_turns, key=attrgetter("start"))
                yield session

        with closing(LogCache()) as other_logs:
            for position, log, turn in turns:
                yield from pop_sessions_before(position)
                if (id := privacy.get_recorded_session_id(turn.session_id)) not in sessions:
                    members = self._members_by_session.get(id) or [self._members[position[0]]]
                    members.sort(key=lambda member: self._inventories[member].rank)
                    scores = self._merge_scores(id, members, log, other_logs)
                    sessions[id] = Session(turn.session_id, members[0], scores)
                    heappush(
                        completion_heap, (self._last_positions.get(id, position), turn.start, id)
                    )
                sessions[id].turns.append(turn)
        yield from pop_sessions_before((len(self._members), 0))

    def _merge_scores(
        self, session_id: str, members: list[Member], open_log: LogReader, other_logs: LogCache
    ) -> dict[str, list[Score]]:
        """Return the scores in `members`, oldest first. For one key, the first member's apply."""
        score_lists = []
        for member in {member.score_store: member for member in members}.values():
            with self._skip_on_error(member.path):
                log = open_log if member.path == open_log.path else other_logs.get_log(member)
                score_lists.append(log.read_timed_scores(session_id))
        return {key: scores for _, key, scores in merge_timed_scores(score_lists)}
