"""Selects the recordings of a `LogSet` from which a golden is built."""

from collections.abc import Collection

from acreplay.errors import AcreplayError
from acreplay.logset.merged_recordings import (
    MergedRecording,
    find_unique_turn_ids,
    read_merged_recordings,
)
from acreplay.logset.reader import LogSet
from acreplay.logset.session_selection import select_complete_sessions
from acreplay.logset.sessions import build_replacement_events, is_range_selected
from acreplay.model import event_kinds
from acreplay.model.events import Event


def select_session_recordings(log_set: LogSet) -> list[list[Event]]:
    """Return the recordings of the one session that matches the filter, or of those it names.

    A session is complete even if only one turn matches, because a rerun starts at the first.
    """
    filtered_log_set, log_set = log_set, select_complete_sessions(log_set)
    filtered_log_set.require_complete()
    session_ids = log_set.turn_filter.session_ids
    if not filtered_log_set.turn_filter.session_ids:
        _require_one_session(log_set, session_ids)
    recordings, found_ids = [], set[str]()
    for recording in read_merged_recordings(log_set):
        if _is_only_session(log_set, recording):
            return [recording.events]
        unique_ids = find_unique_turn_ids(log_set, recording)
        events: list[Event] = []
        has_turns = False
        for event_range in recording.ranges:
            range_ids = event_range.session_ids
            turn_ids = [turn.id for turn in event_range.turns]
            is_duplicate = turn_ids and unique_ids is not None and unique_ids.isdisjoint(turn_ids)
            is_selected = not range_ids or is_range_selected(range_ids, session_ids or None)
            if is_selected and not is_duplicate:
                events += event_range.events
                found_ids |= range_ids
                has_turns |= bool(turn_ids)
            else:
                events += build_replacement_events(event_range.events)
        if has_turns and (session_ids or len(found_ids) == 1):
            recordings.append(events)
    log_set.require_complete()
    if not session_ids:
        _require_one_session(log_set, found_ids)
    if not recordings:
        raise AcreplayError(
            f"{log_set.paths[0]} contains no turn for a golden. Record a session first."
        )
    return sorted(recordings, key=lambda events: events[0].time)


def _is_only_session(log_set: LogSet, recording: MergedRecording) -> bool:
    """Whether `recording` is all of `log_set` and has one session, so that it needs no fold."""
    if len(log_set.members) > 1 or recording.parts[0].info.id > 1:
        return False
    inventory = log_set.members[0].read_inventory()
    return (
        len(inventory.recordings) == len(inventory.last_recording_ids) == 1
        and not log_set.warnings.unreadable
        and any(event.kind == event_kinds.CLI_RESULT for event in recording.events)
    )


def _require_one_session(log_set: LogSet, session_ids: Collection[str]) -> None:
    if len(session_ids) > 1:
        path = log_set.paths[0]
        raise AcreplayError(
            f"{path} contains {len(session_ids)} matching sessions. Choose one with --session ID; "
            f"'acreplay {path} --list' shows them."
        )
