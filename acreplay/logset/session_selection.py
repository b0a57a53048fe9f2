"""Widens a filter on turns to the complete sessions of those turns."""

from acreplay.errors import AcreplayError
from acreplay.logset.filters import TurnFilter
from acreplay.logset.reader import LogSet


def select_complete_sessions(log_set: LogSet) -> LogSet:
    """Replace a time or metadata filter by the ids of the sessions in which a turn matches."""
    if log_set.turn_filter == TurnFilter(log_set.turn_filter.session_ids):
        return log_set
    get_recorded_id = log_set.privacy.get_recorded_session_id
    if not (ids := {get_recorded_id(turn.session_id) for turn in log_set.read_turns()}):
        log_set.require_complete()  # An unreadable member may contain the match.
        raise build_no_match_error()
    return LogSet(log_set.paths, TurnFilter(tuple(ids)), log_set.privacy, allow_missing=True)


def build_no_match_error() -> AcreplayError:
    return AcreplayError("No session matches the filter. List the sessions with --list.")
