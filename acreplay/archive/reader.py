"""Reads one recording of an archive, with the read methods of `EventLog`."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Self

from acreplay.archive import layout, scores
from acreplay.archive.client import MAX_REQUESTS_IN_FLIGHT
from acreplay.archive.read_cache import MAX_PREFETCH_BYTES, ReadCache
from acreplay.archive.read_listing import ListedRecording, ListedSegment, list_sessions
from acreplay.errors import DamagedSegmentError, LogError, SegmentError
from acreplay.eventlog.segments import Segment, SegmentHeader, decode_header, decode_segment
from acreplay.eventlog.store import IMPORTED_UID_PREFIX, RecordingInfo
from acreplay.model import event_kinds
from acreplay.model.events import Event, Gap, encode_json
from acreplay.model.scores import Score, TimedScores

RECORDING_ID = 1
"""The id of the only recording of an `ArchivedLog`."""


class ArchivedRecordingInfo(RecordingInfo, frozen=True):
    """`ended_ns` is an upper bound unless a header has been read."""

    is_recorder_gone: bool = False

    def has_ended(self) -> bool:
        return self.ended_ns is not None or self.is_recorder_gone


def build_recording_info(recording: ListedRecording, listed_ns: int) -> ArchivedRecordingInfo:
    """Describe `recording` as of its listing at `listed_ns`, without a request."""
    end_ns = recording.last_time_ns or max(listed_ns, recording.started_ns)
    return ArchivedRecordingInfo(
        RECORDING_ID,
        recording.key.uid,
        recording.started_ns,
        recording.modified_ns,
        end_ns if recording.is_final else None,
        None,
        recording.last_segment.last_seq,
        listed_ns - recording.modified_ns > layout.LIVENESS_TIMEOUT_SECONDS * 1e9,
    )


def read_last_header(cache: ReadCache, recording: ListedRecording) -> SegmentHeader | None:
    """Return the header of the last segment that has a readable one."""
    for segment in sorted(recording.segments, key=lambda segment: -segment.last_seq):
        with suppress(SegmentError):  # Reading the events reports it.
            return decode_header(cache.fetch_object(segment.key, segment.size, segment.etag) or b"")
    return None


def select_segments(recording: ListedRecording, after_seq: int = -1) -> list[ListedSegment]:
    """Return the segments that add events after `after_seq` to the preceding ones."""
    segments = []
    for segment in recording.segments:
        if segment.last_seq > after_seq:
            segments.append(segment)
            after_seq = segment.last_seq
    return segments


def prefetch_segments(cache: ReadCache, segments: Sequence[ListedSegment]) -> list[int]:
    """Start the downloads of the first `segments`, and return their sizes."""
    sizes: list[int] = []
    byte_count = 0
    for segment in segments[:MAX_REQUESTS_IN_FLIGHT]:
        if sizes and byte_count + segment.size > MAX_PREFETCH_BYTES:
            break
        cache.prefetch_object(segment.key, segment.size, segment.etag)
        sizes.append(segment.size)
        byte_count += segment.size
    return sizes


class ArchivedLog:
    """The recording `recording`, as it was listed at `listed_ns`."""

    def __init__(self, cache: ReadCache, recording: ListedRecording, listed_ns: int) -> None:
        self.location = cache.location
        self.client = cache.client
        self.recording = recording
        self.key = recording.key
        self.uid = recording.key.uid
        self.path = build_recording_url(cache, recording)
        self.damaged_segments: dict[str, LogError] = {}
        """The error of each segment that `read_events` skipped, by URL."""
        self._cache = cache
        self._listed_ns = listed_ns
        self._info = build_recording_info(recording, listed_ns)

    @property
    def version(self) -> str:
        """Changes when a segment is added, rewritten or deleted."""
        return self.recording.get_version().digest

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """The connections belong to the cache, so there is nothing to release."""

    def list_recordings(
        self, session_ids: Sequence[str] = (), after_id: int = 0
    ) -> Iterator[RecordingInfo]:
        has_session = not session_ids or any(id in session_ids for id in self.recording.session_ids)
        if has_session and after_id < RECORDING_ID:
            yield self._info

    def find_recording(self, uid: str) -> RecordingInfo | None:
        return self._info if uid == self.uid else None

    def read_events(self, recording_id: int, after_seq: int = -1) -> Iterator[Event]:
        """Return each event after `after_seq` once. A damaged or deleted segment leaves a gap.

        A failed request or a newer format raises `LogError`, because those events still exist.
        """
        return chain.from_iterable(self._read_pages(after_seq))

    def _read_pages(self, after_seq: int) -> Iterator[list[Event]]:
        upcoming_segments = deque(select_segments(self.recording, after_seq))
        prefetched_count, time_ns = 0, self.recording.started_ns
        for listed in self.recording.segments:
            if listed.last_seq <= after_seq:
                continue
            if prefetched_count <= MAX_REQUESTS_IN_FLIGHT // 2:
                prefetched_count = len(
                    prefetch_segments(
                        self._cache, list(islice(upcoming_segments, MAX_REQUESTS_IN_FLIGHT))
                    )
                )
            if upcoming_segments and upcoming_segments[0] is listed:
                upcoming_segments.popleft()
                prefetched_count -= 1
            if (segment := self._read_segment(listed)) is None:
                continue
            if after_seq < 0 < listed.first_seq:
                yield _build_started_events(segment.header)
            events = segment.events
            yield (
                events if listed.first_seq > after_seq else [e for e in events if e.seq > after_seq]
            )
            after_seq, time_ns = listed.last_seq, segment.header.last_time_ns
        if (missing_count := self._info.last_seq - after_seq) > 0:
            body = encode_json(Gap(missing_count, "The last segment is unreadable."))
            yield [Event(self._info.last_seq, time_ns, event_kinds.GAP, body)]

    def _read_segment(self, listed: ListedSegment) -> Segment | None:
        if (data := self._cache.fetch_object(listed.key, listed.size, listed.etag)) is None:
            return None
        url = f"{self.location}/{listed.key}"
        try:
            segment = decode_segment(data)
            header = segment.header
            if (header.recording.uid, header.first_seq, header.last_seq) != (self.uid, *listed[:2]):
                raise DamagedSegmentError("its header does not match its key")
        except DamagedSegmentError as error:
            self.damaged_segments[url] = LogError(f"{url}: {error}")
            return None
        except SegmentError as error:
            raise SegmentError(f"{url}: {error}") from None
        return segment

    def list_session_time_ranges(self, session_id: str | None = None) -> list[tuple[str, int, int]]:
        session_ids = [id for id in self.recording.session_ids if session_id in (None, id)]
        if not (session_ids and (header := read_last_header(self._cache, self.recording))):
            return []
        return [(id, header.recording.started_ns, header.last_time_ns) for id in session_ids]

    def list_recorded_time_ranges(self, session_id: str) -> list[tuple[int, int]]:
        if self.uid.startswith(IMPORTED_UID_PREFIX):
            return []
        return [(start, end) for _, start, end in self.list_session_time_ranges(session_id)]

    def read_timed_scores(self, session_id: str) -> TimedScores:
        return scores.fetch_scores(self._cache, session_id)

    def list_score_versions(self) -> dict[str, Hashable]:
        max_count = self.recording.max_listed_scores
        versions = {
            id: scores.find_score_version(self._cache, id, self._listed_ns, max_count)
            for id in self.recording.session_ids
        }
        return {id: version for id, version in versions.items() if version is not None}

    def list_session_ids(self, recording: RecordingInfo) -> list[str]:
        return self.recording.session_ids

    def list_session_logs(self, session_id: str) -> list[ArchivedLog]:
        recordings = list_sessions(self.client, [session_id]).recordings
        return [ArchivedLog(self._cache, recording, self._listed_ns) for recording in recordings]

    def store_scores(
        self, evaluator_id: str, session_id: str, scores_by_key: dict[str, list[Score]]
    ) -> None:
        scores.store_scores(self.client, evaluator_id, session_id, scores_by_key)

    def require_writable(self) -> None:
        scores.require_writable(self._cache)


def build_recording_url(cache: ReadCache, recording: ListedRecording) -> str:
    return f"{cache.location}/{recording.key.prefix.rstrip('/')}"


def _build_started_events(header: SegmentHeader) -> list[Event]:
    """Restore the first event from a later segment, so that its turns keep their session."""
    metadata = header.recording
    return [Event(0, metadata.started_ns, event_kinds.STARTED, bytes(metadata.started))]
