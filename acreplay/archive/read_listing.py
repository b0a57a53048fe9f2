"""Lists the recordings of an archive that can match a session or time filter."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

from acreplay.archive import layout
from acreplay.archive.client import ArchiveClient, ObjectInfo, map_concurrently
from acreplay.archive.layout import RecordingKey

_PAGE_SIZE = 1000


class ListedSegment(NamedTuple):
    first_seq: int
    last_seq: int
    key: str
    size: int
    etag: str


class RecordingVersion(NamedTuple):
    uid: str
    last_seq: int
    digest: str
    """Changes also if a segment before `last_seq` is added, rewritten or deleted."""


@dataclass(slots=True)
class ListedRecording:
    key: RecordingKey
    started_ns: int
    """Rounded down to a second."""
    segments: list[ListedSegment]
    """Not empty. Ordered by `first_seq`, and among equal ones the longest first."""
    is_final: bool
    modified_ns: int
    """The time of the newest segment or heartbeat."""
    session_ids: list[str] = field(default_factory=list)
    last_time_ns: int | None = None
    """The time of the last event, if a header has been read."""
    max_listed_scores: int | None = None
    """With more score objects in the archive, listing each session's takes fewer requests."""

    @property
    def last_segment(self) -> ListedSegment:
        return max(self.segments, key=lambda segment: segment.last_seq)

    def get_version(self) -> RecordingVersion:
        content = "".join(segment.key + segment.etag for segment in self.segments)
        digest = hashlib.blake2b(content.encode(), digest_size=8).hexdigest()
        return RecordingVersion(self.key.uid, self.last_segment.last_seq, digest)


@dataclass
class Listing:
    recordings: list[ListedRecording] = field(default_factory=list)
    """Ordered by start time."""
    foreign_keys: list[str] = field(default_factory=list)

    def add_objects(self, objects: Iterable[ObjectInfo]) -> Listing:
        """Add `objects`, which are in key order and under the events prefix."""
        for key, group in groupby(objects, lambda info: layout.parse_recording_key(info.key)):
            try:
                started_ns = key.started_ns if key else 0
            except ValueError:
                key, started_ns = None, 0
            segments, is_final, modified_ns = [], False, 0
            for info in group:
                if key and (parsed := layout.parse_segment_key(info.key)):
                    seqs = parsed.first_seq, parsed.last_seq
                    segments.append(ListedSegment(*seqs, info.key, info.size, info.etag))
                    is_final |= parsed.is_final
                elif not (key and info.key == key.heartbeat_key):
                    if not info.key.endswith("/"):  # The S3 console's marker of a directory.
                        self.foreign_keys.append(info.key)
                    continue
                modified_ns = max(modified_ns, info.modified_ns)
            if key and segments:
                self._add_recording(
                    ListedRecording(key, started_ns, segments, is_final, modified_ns)
                )
        return self

    def _add_recording(self, recording: ListedRecording) -> None:
        if self.recordings and self.recordings[-1].key == recording.key:
            previous = self.recordings.pop()  # A foreign key sorted between its segments.
            recording.segments += previous.segments
            recording.is_final |= previous.is_final
            recording.modified_ns = max(recording.modified_ns, previous.modified_ns)
        recording.segments.sort(key=lambda segment: (segment.first_seq, -segment.last_seq))
        self.recordings.append(recording)


def list_recording_keys(client: ArchiveClient, keys: Iterable[RecordingKey]) -> Listing:
    pages = map_concurrently(lambda key: list(client.list_objects(key.prefix)), sorted(keys))
    return Listing().add_objects(chain.from_iterable(pages))


def list_sessions(client: ArchiveClient, session_ids: Sequence[str]) -> Listing:
    """List the recordings of `session_ids`. Their other sessions are omitted."""
    ids_by_key: dict[RecordingKey, list[str]] = {}
    unique_ids = list(dict.fromkeys(session_ids))
    prefixes = map(layout.build_session_prefix, unique_ids)
    marker_sets = map_concurrently(partial(_list_markers, client), prefixes)
    for session_id, keys in zip(unique_ids, marker_sets, strict=True):
        for key in keys:
            ids_by_key.setdefault(key, []).append(session_id)
    listing = list_recording_keys(client, ids_by_key)
    for recording in listing.recordings:
        recording.session_ids, recording.max_listed_scores = ids_by_key[recording.key], 0
    return listing


def list_time_range(client: ArchiveClient, since_ns: int | None, until_ns: int | None) -> Listing:
    """List the recordings that can have a turn in the range, without their session ids."""
    listing, lower_bound = Listing(), ""
    upper_bound = None if until_ns is None else layout.build_events_bound(until_ns + 10**9)
    if since_ns is not None:
        # A recording has no marker for the hour in which it started.
        lower_bound = layout.build_events_bound(layout.floor_to_hour(since_ns))
        first_marker = layout.build_continued_bound(since_ns)
        keys = _list_markers(client, layout.CONTINUED_PREFIX, first_marker)
        listing = list_recording_keys(client, (key for key in keys if key.prefix < lower_bound))
    listing.add_objects(
        client.list_objects(layout.EVENTS_PREFIX, start_after=lower_bound, end_before=upper_bound)
    )
    for recording in listing.recordings:
        recording.max_listed_scores = _PAGE_SIZE * len(listing.recordings)
    return listing


def list_archive(client: ArchiveClient) -> Listing:
    """List all recordings. One with an abbreviated session marker has no session ids."""
    listing = Listing()
    ids_by_key: dict[RecordingKey | None, list[str]] = {}
    abbreviated_keys: set[RecordingKey | None] = set()

    def add_prefix(prefix: str) -> None:
        if prefix == layout.EVENTS_PREFIX:
            listing.add_objects(client.list_objects(prefix))
            return
        for info in client.list_objects(prefix):
            key, session_id = (
                layout.parse_recording_key(info.key),
                layout.parse_session_id(info.key),
            )
            ids_by_key.setdefault(key, []).append(session_id)
            if not info.key.startswith(layout.build_session_prefix(session_id)):
                abbreviated_keys.add(key)

    list(map_concurrently(add_prefix, (layout.EVENTS_PREFIX, layout.SESSIONS_PREFIX)))
    for recording in listing.recordings:
        if recording.key not in abbreviated_keys:
            recording.session_ids = ids_by_key.get(recording.key, [])
    return listing


def _list_markers(client: ArchiveClient, prefix: str, start_after: str = "") -> set[RecordingKey]:
    objects = client.list_objects(prefix, start_after=start_after)
    return {key for info in objects if (key := layout.parse_recording_key(info.key))}
