"""Finds the sessions whose scores may be stored outside the member that is being read."""

from collections.abc import Iterable, Mapping
from operator import itemgetter

from acreplay.logset.members import Inventory, Member
from acreplay.model.scores import Score, TimedScores

type SharedSessions = dict[str, list[Member]]
"""The members that contain each session, preferred first, by session id."""


def merge_timed_scores(score_lists: Iterable[TimedScores]) -> TimedScores:
    """Return the rows of `score_lists`, oldest first. For one key, the first list's row applies."""
    rows_by_key: dict[str, tuple[int, str, list[Score]]] = {}
    for rows in score_lists:
        for row in rows:
            rows_by_key.setdefault(row[1], row)
    return sorted(rows_by_key.values(), key=itemgetter(0))


def find_shared_sessions(inventories: Mapping[Member, Inventory]) -> SharedSessions:
    if not any(inventory.may_have_scores for inventory in inventories.values()):
        return {}
    members_by_session: SharedSessions = {}
    for member, inventory in inventories.items():
        for session_id in inventory.last_recording_ids:
            members_by_session.setdefault(session_id, []).append(member)
    return {
        session_id: sorted(members, key=lambda member: inventories[member].rank)
        for session_id, members in members_by_session.items()
        if len(members) > 1
        and len({member.score_store for member in members}) > 1
        and any(inventories[member].may_have_scores for member in members)
    }
