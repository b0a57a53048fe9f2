"""The members of a `LogSet`. Only this module and `discovery` depend on a log being a file."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import Protocol, Self

from acreplay._util.paths import LogPath
from acreplay.errors import LogError
from acreplay.eventlog.spill import has_spills
from acreplay.eventlog.store import IMPORTED_UID_PREFIX, EventLog, RecordingInfo
from acreplay.model.events import Event
from acreplay.model.scores import Score

_MAX_OPEN_LOGS = 32
_MIN_FILES_PER_PROCESS = 100
_FILES_PER_TASK = 25


@dataclass(frozen=True, slots=True)
class Inventory:
    """What a member contains, read without decoding an event."""

    recordings: list[RecordingInfo]
    last_recording_ids: dict[str, int]
    """The id of the last recording of each session, by session id."""
    imported_sessions: list[tuple[str, str]]
    """(recording uid, session id) for each session of each imported recording."""
    rank: tuple[bool, bool, int, str]
    """Orders equally complete members, preferred first, independently of the argument order."""
    may_have_scores: bool = True

    @property
    def event_count(self) -> int:
        return sum(recording.last_seq + 1 for recording in self.recordings)


class LogReader(Protocol):
    """An open member: a SQLite log, or one recording in an archive. See `EventLog`."""

    @property
    def path(self) -> LogPath: ...

    @property
    def damaged_segments(self) -> Mapping[str, LogError]:
        """The error of each archive segment that `read_events` skipped, by URL."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exc_info: object) -> None: ...

    def close(self) -> None: ...

    def list_recordings(
        self, session_ids: Sequence[str] = (), after_id: int = 0
    ) -> Iterator[RecordingInfo]: ...

    def find_recording(self, uid: str) -> RecordingInfo | None: ...

    def read_events(self, recording_id: int, after_seq: int = -1) -> Iterator[Event]: ...

    def list_session_time_ranges(
        self, session_id: str | None = None
    ) -> list[tuple[str, int, int]]: ...

    def list_recorded_time_ranges(self, session_id: str) -> list[tuple[int, int]]: ...

    def read_timed_scores(self, session_id: str) -> list[tuple[int, str, list[Score]]]: ...

    def list_score_versions(self) -> dict[str, Hashable]:
        """Return a value that changes with the stored scores, for each session that has any."""

    def list_session_ids(self, recording: RecordingInfo) -> list[str]: ...

    def list_session_logs(self, session_id: str) -> Sequence[LogReader]:
        """Return the logs with all recordings of the session that share this log's scores."""

    def store_scores(
        self, evaluator_id: str, session_id: str, scores_by_key: dict[str, list[Score]]
    ) -> None: ...

    def require_writable(self) -> None:
        """Raise `LogError` if scores can't be stored."""


class Member(Hashable, Protocol):
    """A picklable reference to one log. Its methods raise `LogError` if the log is unreadable."""

    @property
    def path(self) -> LogPath: ...

    @property
    def may_continue_rotation(self) -> bool:
        """False if each recording is known to have its first event, without reading it."""

    @property
    def score_store(self) -> Hashable:
        """Equal for members that share their scores."""

    def validate_log(self) -> None: ...

    def open_log(self) -> LogReader:
        """Open the log. `validate_log` or `read_inventory` must have accepted it."""

    def read_inventory(self) -> Inventory: ...

    def get_version(self) -> Hashable:
        """Return a value that changes whenever the inventory may have changed."""


@dataclass(frozen=True, slots=True)
class FileMember:
    path: Path
    may_continue_rotation = True

    @property
    def score_store(self) -> Hashable:
        return self.path

    def validate_log(self) -> None:
        EventLog(self.path).close()

    def open_log(self) -> EventLog:
        return EventLog(self.path, is_validated=True)

    def read_inventory(self) -> Inventory:
        with EventLog(self.path) as log:
            recordings = list(log.list_recordings())
            imported_sessions = []
            if any(recording.uid.startswith(IMPORTED_UID_PREFIX) for recording in recordings):
                imported_sessions = log.fetch_rows(
                    "SELECT uid, sessions.id FROM recordings JOIN sessions"
                    f" ON recording = recordings.id WHERE uid GLOB '{IMPORTED_UID_PREFIX}*'"
                )
            [(is_exported, has_scores)] = log.fetch_rows(
                "SELECT EXISTS (SELECT 1 FROM deliveries), EXISTS (SELECT 1 FROM evaluations)"
            )
            # `copy` stores no process identity.
            is_copy = all(recording.process is None for recording in recordings)
            rank = is_copy, not is_exported, len(self.path.name), str(self.path.absolute())
            last_recording_ids = dict(log.list_last_recording_ids())
            return Inventory(
                recordings, last_recording_ids, imported_sessions, rank, bool(has_scores)
            )

    def get_version(self) -> Hashable:
        with suppress(OSError):  # Opening the log reports the error.
            if not has_spills(self.path):  # Spilling does not change the file.
                status = self.path.stat()
                return status.st_ino, status.st_size, status.st_ctime_ns
        return object()


def read_inventories_in_processes(
    members: Sequence[Member], max_process_count: int
) -> dict[Member, Inventory]:
    """Return the inventory of each readable file, or none if forking is impossible or slower."""
    process_count = min(max_process_count, len(members) // _MIN_FILES_PER_PROCESS)
    if process_count < 2 or not all(isinstance(member, FileMember) for member in members):
        return {}
    from acreplay._util.process_pool import can_fork, can_start_processes, map_in_processes

    if not (can_fork() and can_start_processes()):
        return {}
    batches = list(batched(members, _FILES_PER_TASK, strict=False))
    results = map_in_processes(_read_inventories, batches, process_count, may_fork=True)
    return dict(chain.from_iterable(results))


def _read_inventories(members: Sequence[Member]) -> list[tuple[Member, Inventory]]:
    inventories = []
    for member in members:
        with suppress(LogError):  # The parent process reads it again, and reports the error.
            inventories.append((member, member.read_inventory()))
    return inventories


class LogCache:
    """Keeps the most recently used logs open, for lookups across members."""

    def __init__(self) -> None:
        self._logs: OrderedDict[Member, LogReader] = OrderedDict()

    def get_log(self, member: Member) -> LogReader:
        if member not in self._logs:
            if len(self._logs) == _MAX_OPEN_LOGS:
                self._logs.popitem(last=False)[1].close()
            self._logs[member] = member.open_log()
        self._logs.move_to_end(member)
        return self._logs[member]

    def close(self) -> None:
        while self._logs:
            self._logs.popitem()[1].close()
