"""Assigns each turn that several members contain to exactly one of them.

Recordings can share turns if they have the same uid (copies and rotated logs), or if they were
imported from one transcript or its fork. Only such recordings are folded here. The most complete
recording keeps a shared turn, and among equally complete ones the original does.
"""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field

from acreplay._util.paths import LogPath
from acreplay.emitter.fold import Fold
from acreplay.errors import LogError
from acreplay.eventlog.preamble import find_continuation_seq
from acreplay.eventlog.store import IMPORTED_UID_PREFIX, RecordingInfo
from acreplay.logset.filters import TurnFilter
from acreplay.logset.fold_snapshots import decode_fold, encode_fold
from acreplay.logset.members import Inventory, LogCache, Member
from acreplay.logset.partitions import DisjointSets
from acreplay.model.turns import Turn

type StoredRecording = tuple[Member, RecordingInfo]


@dataclass(slots=True)
class Overlap:
    """The relation of one recording in one member to those in other members."""

    related_members: list[Member] = field(default_factory=list)
    """All members with a recording that can share turns with this one, including its own."""
    is_duplicate: bool = False
    """True if other members yield all of its turns."""
    duplicate_turn_ids: set[str] = field(default_factory=set)
    recorded_ranges: list[tuple[str, int, int]] = field(default_factory=list)
    """For an import: (session id, start, end) of the live recordings in other members."""
    predecessor_last_seq: int | None = None
    """After a log rotation: the last sequence number in the previous part of the recording."""
    fold_snapshot: bytes | None = None
    """The pickled fold at that point, with its open turns and cumulative costs."""
    continued_session_ids: set[str] = field(default_factory=set)
    """The sessions of a continuation, which its own member may not have indexed."""
    is_continued: bool = False
    """True if another member continues the recording, and so yields its open turns."""

    def create_fold(self, uid: str) -> Fold:
        return decode_fold(self.fold_snapshot) if self.fold_snapshot else Fold(uid)

    def excludes_turn(self, turn: Turn) -> bool:
        return (
            self.is_duplicate
            or turn.id in self.duplicate_turn_ids
            or any(
                session_id == turn.session_id and start <= turn.start <= end
                for session_id, start, end in self.recorded_ranges
            )
        )


type Overlaps = dict[LogPath, dict[str, Overlap]]
"""By member path and recording uid. A recording that shares nothing has no entry."""


def find_overlaps(inventories: Mapping[Member, Inventory], turn_filter: TurnFilter) -> Overlaps:
    overlaps: Overlaps = {}
    with closing(LogCache()) as logs:
        for group in _group_recordings(inventories):
            if not any(turn_filter.may_match_recording(recording) for _, recording in group):
                continue
            for (member, recording), overlap in _resolve_group(group, inventories, logs).items():
                overlaps.setdefault(member.path, {})[recording.uid] = overlap
        for member, uid, recorded_range in _find_recorded_ranges(inventories, logs):
            overlap = overlaps.setdefault(member.path, {}).setdefault(uid, Overlap())
            overlap.recorded_ranges.append(recorded_range)
    return overlaps


def _group_recordings(inventories: Mapping[Member, Inventory]) -> Iterator[list[StoredRecording]]:
    """Yield each set of recordings, from at least two members, that can share turns."""
    sets = DisjointSets()
    for inventory in inventories.values():
        # A fork has another session id, but retains the timestamps of the rows that it copied.
        # An archive lists them in seconds.
        links: list[tuple[str, object]] = [
            (recording.uid, recording.started_ns // 10**9)
            for recording in inventory.recordings
            if recording.uid.startswith(IMPORTED_UID_PREFIX)
        ]
        links += [(uid, ("session", id)) for uid, id in inventory.imported_sessions]
        for uid, key in links:
            sets.merge_sets(uid, key)
    groups: dict[object, list[StoredRecording]] = {}
    for member, inventory in inventories.items():
        for recording in inventory.recordings:
            groups.setdefault(sets.find_root(recording.uid), []).append((member, recording))
    return (group for group in groups.values() if group[0][0] != group[-1][0])


def _resolve_group(
    group: list[StoredRecording], inventories: Mapping[Member, Inventory], logs: LogCache
) -> dict[StoredRecording, Overlap]:
    group.sort(key=lambda stored: (-stored[1].last_seq, inventories[stored[0]].rank, stored[1].uid))
    members = list(dict.fromkeys(member for member, _ in group))
    overlaps = {stored: Overlap(members) for stored in group}
    _link_rotated_parts(overlaps, logs)
    seen_turn_ids: set[str] = set()
    folded: list[StoredRecording] = []
    snapshots: dict[tuple[str, int | None], bytes] = {}
    # Earlier parts come first, so that a turn belongs to the member in which it ended.
    for stored in sorted(
        group, key=lambda s: s[1].last_seq if overlaps[s].is_continued else 1 << 62
    ):
        overlap = overlaps[stored]
        if not overlap.is_continued and any(
            _is_copy_of(stored, other, inventories) for other in folded
        ):
            overlap.is_duplicate = True
            continue
        recording = stored[1]
        overlap.fold_snapshot = snapshots.get((recording.uid, overlap.predecessor_last_seq))
        fold = overlap.create_fold(recording.uid)
        turn_ids: set[str] = set()
        # The turns before an error are kept. Reading the member reports the error.
        with suppress(LogError):
            for turn in _read_turns(stored, fold, overlap, logs):
                turn_ids.add(turn.id)
                if overlap.fold_snapshot:
                    overlap.continued_session_ids.add(turn.session_id)
            folded.append(stored)
            overlap.is_duplicate = bool(turn_ids) and turn_ids <= seen_turn_ids
        if overlap.is_continued:
            snapshots[recording.uid, recording.last_seq] = encode_fold(fold)
        if not overlap.is_duplicate:
            overlap.duplicate_turn_ids = turn_ids & seen_turn_ids
        seen_turn_ids |= turn_ids
    return overlaps


def _is_copy_of(
    stored: StoredRecording, other: StoredRecording, inventories: Mapping[Member, Inventory]
) -> bool:
    """Whether `other` has the same events as `stored`, or also those of more sessions."""
    (member, recording), (other_member, other_recording) = stored, other
    return (
        recording.uid == other_recording.uid
        and recording.last_seq == other_recording.last_seq
        and inventories[member].last_recording_ids.keys()
        <= inventories[other_member].last_recording_ids.keys()
    )


def _link_rotated_parts(overlaps: dict[StoredRecording, Overlap], logs: LogCache) -> None:
    """Link each recording that lacks its first events to the part that precedes it."""
    parts_by_end: dict[tuple[str, int], StoredRecording] = {}
    for stored in sorted(overlaps, key=lambda stored: stored[1].last_seq):
        member, recording = stored
        with suppress(LogError):
            seq = member.may_continue_rotation and find_continuation_seq(
                logs.get_log(member).read_events(recording.id)
            )
            if seq and (previous := parts_by_end.get((recording.uid, seq - 1))):
                overlaps[previous].is_continued = True
                overlaps[stored].predecessor_last_seq = seq - 1
            parts_by_end.setdefault((recording.uid, recording.last_seq), stored)


def _read_turns(
    stored: StoredRecording, fold: Fold, overlap: Overlap, logs: LogCache
) -> Iterator[Turn]:
    member, recording = stored
    events = logs.get_log(member).read_events(recording.id, fold.seq)
    yield from (item for item in fold.feed_events(events) if isinstance(item, Turn))
    if not overlap.is_continued:
        yield from (item for item in fold.finish_open_turns() if isinstance(item, Turn))


def _find_recorded_ranges(
    inventories: Mapping[Member, Inventory], logs: LogCache
) -> Iterator[tuple[Member, str, tuple[str, int, int]]]:
    """Yield the time ranges in which an imported session was also recorded in another member."""
    imports_by_session: dict[str, list[tuple[Member, str]]] = {}
    for member, inventory in inventories.items():
        for uid, session_id in inventory.imported_sessions:
            imports_by_session.setdefault(session_id, []).append((member, uid))
    for member, inventory in inventories.items():
        for session_id in filter(imports_by_session.__contains__, inventory.last_recording_ids):
            imports = [entry for entry in imports_by_session[session_id] if entry[0] != member]
            with suppress(LogError):
                ranges = (
                    logs.get_log(member).list_recorded_time_ranges(session_id) if imports else []
                )
                yield from ((*entry, (session_id, *span)) for entry in imports for span in ranges)
