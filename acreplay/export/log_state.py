"""An open log with its export state and lease, shared by the threads of an export pass."""

import threading
from collections.abc import Callable, Iterable

from isal import isal_zlib
from msgspec import Struct

from acreplay.errors import LogError
from acreplay.eventlog.export_state import Rejection, SignalState, TurnExportState
from acreplay.export.destination import Channel, Destination, Item
from acreplay.export.job import ExportJob
from acreplay.export.leases import LeaseKeeper
from acreplay.export.state_factory import open_export_state
from acreplay.logset.members import Member
from acreplay.logset.reader import LogSet
from acreplay.logset.turn_scores import ScoreLookup


class TurnExportProgress(Struct, eq=False):
    """All `items` of one turn for one signal. `signal_state` is a field of `turn_state`."""

    log_state: LogState
    recording_uid: str
    turn_id: str
    turn_state: TurnExportState
    signal_state: SignalState
    channel: Channel
    items: list[Item]
    is_blocked: bool = False
    is_score: bool = False

    def validate_position(self) -> None:
        """Restart from the first item unless the confirmed items are still the first `items`."""
        state = self.signal_state
        if state.confirmed_count and state.confirmed_checksum != self.compute_checksum():
            state.confirmed_count, state.confirmed_checksum = 0, None
            state.unconfirmed_send_count += 1

    def compute_checksum(self) -> int:
        confirmed_items = self.items[: self.signal_state.confirmed_count]
        checksum = len(confirmed_items)
        for item in confirmed_items:
            checksum = isal_zlib.crc32(item.data, checksum)
        return checksum

    def list_unconfirmed_items(self) -> list[Item]:
        return self.items[self.signal_state.confirmed_count :]


class LogState:
    """The reader and each window hold a reference. Dropping the last one closes the log."""

    def __init__(
        self,
        log_set: LogSet,
        member: Member,
        destination: Destination,
        job: ExportJob,
        leases: LeaseKeeper,
    ) -> None:
        self.log = member.open_log()
        try:
            self.store = open_export_state(self.log, destination)
        except BaseException:
            self.log.close()
            raise
        self.scores = ScoreLookup(log_set, self.log)
        self.lock = threading.RLock()
        """Guards `store`, and the states of the log's enqueued turns."""
        self.enqueued_turns: dict[str, TurnExportState] = {}
        self.unattributed_rejections: list[Rejection] = []
        self.error: LogError | None = None
        self.has_lease = self.has_unsent_turns = self.is_closed = False
        self.ended_uids: list[str] | None = None
        """The recordings to mark as fully exported. It is None until the log was read whole."""
        self.clears_rejections = False
        self._job = job
        self._leases = leases
        self._reference_count = 1

    def try_acquire_lease(self) -> bool:
        return self._try_lease(self.store.try_acquire_lease)

    def try_defer_lease(self) -> bool:
        """After a success, the first commit can set `error` to a `LeaseConflictError`."""
        return self._try_lease(self.store.try_defer_lease)

    def _try_lease(self, request_lease: Callable[[str], bool]) -> bool:
        if not (self.has_lease or self._job.dry_run):
            lease_owner = self._job.shared_lease_owner or self._leases.get_lease_owner()
            with self.lock:
                if not request_lease(lease_owner):
                    return False
                self.has_lease = True
            self._leases.renewals.add(self._renew_lease)
        return True

    def _renew_lease(self) -> None:
        with self.lock:
            if not self.is_closed:
                self.store.renew_lease()

    def add_reference(self) -> None:
        with self.lock:
            self._reference_count += 1

    def drop_shared_reference(self) -> None:
        """Drop a reference without a commit. The caller knows that another one remains."""
        with self.lock:
            self._reference_count -= 1

    def commit_turns(
        self, turns: Iterable[TurnExportProgress], *, drops_reference: bool = False
    ) -> None:
        """Store the state of `turns`. A failure sets `error`."""
        with self.lock:
            if self.is_closed:
                return
            for turn in turns:
                self.store.stage_turn_state(turn.recording_uid, turn.turn_id, turn.turn_state)
            self._reference_count -= drops_reference
            if not self._reference_count:
                self.close()
            elif self.has_lease:
                try:
                    self.store.commit_changes()
                except LogError as error:
                    self.error = self.error or error

    def close(self) -> None:
        """Commit the staged changes, release the lease and close the log. Failures set `error`."""
        with self.lock:
            if self.is_closed:
                return
            self.is_closed = True
            self._leases.renewals.discard(self._renew_lease)
            try:
                if self.has_lease:
                    self._stage_completion()
                    if self._job.shared_lease_owner:
                        self.store.commit_changes()
                    else:
                        self.store.release_lease()
                self.unattributed_rejections = self.store.list_unattributed_rejections()
            except LogError as error:
                self.error = self.error or error
            finally:
                self.log.close()

    def _stage_completion(self) -> None:
        if self.ended_uids is None or self._reference_count or self.has_unsent_turns or self.error:
            return
        for recording_uid in self.ended_uids:
            self.store.stage_fully_exported(recording_uid)
        self.store.stage_claim()
        if self.clears_rejections:
            self.store.stage_rejections_cleared()
