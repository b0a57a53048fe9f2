"""Export state under an archive's prefix.

    exports/DAY/TIME-UID/DIGEST.json    one destination's state and lease, written conditionally
    exports/DAY/TIME-UID/receipt.json   what destinations confirmed to exports of the local log

The agent overwrites the receipt after each live export, which needs only `s3:PutObject`.
"""

import hashlib
import time

import msgspec
from msgspec import Struct

from acreplay.archive.client import ArchiveClient, StoredObject
from acreplay.archive.layout import RecordingKey
from acreplay.errors import LogError
from acreplay.eventlog.export_state import Rejection, TimeShift, TurnExportState
from acreplay.eventlog.liveness import HEARTBEAT_SECONDS, has_process_exited

LEASE_TIMEOUT_SECONDS = 4 * HEARTBEAT_SECONDS
"""An early takeover is safe: the previous owner's next write fails, and so it stops sending."""

_FORMAT_VERSION = 1
_RECEIPT_NAME = "receipt.json"

type TurnStates = dict[str, TurnExportState]
"""By turn id."""


class _Document(Struct):
    version: int


class _Receipt(_Document):
    destinations: dict[str, TurnStates] = {}


class _StateDocument(_Document, omit_defaults=True):
    destination: str
    turns: TurnStates = {}
    time_shifts: dict[str, TimeShift] = {}
    exported_version: str | None = None
    """The version of the recording's objects when it was fully exported."""
    last_owner: str = ""
    is_leased: bool = False
    written_ns: int = 0


def build_exports_prefix(recording: RecordingKey) -> str:
    """Return the prefix of all export state of `recording`."""
    return f"exports/{recording.name}/"


def build_destination_key(name: str, tenant: str | None) -> str:
    return name if tenant is None else f"{name} #{tenant}"


def merge_turn_states(target: TurnStates, source: TurnStates) -> None:
    """Keep the most advanced state of each turn in `target`."""
    for turn_id, state in source.items():
        if turn_id not in target or state.progress > target[turn_id].progress:
            target[turn_id] = state


def write_receipt(
    client: ArchiveClient, recording: RecordingKey, states: dict[str, TurnStates]
) -> None:
    """Replace the receipt of `recording` with `states`, which are by destination key."""
    data = msgspec.json.encode(_Receipt(_FORMAT_VERSION, states))
    client.put_object(build_exports_prefix(recording) + _RECEIPT_NAME, data)


def read_receipt(client: ArchiveClient, recording: RecordingKey) -> dict[str, TurnStates]:
    key = build_exports_prefix(recording) + _RECEIPT_NAME
    stored = client.get_object(key)
    return _decode_document(client, key, stored, _Receipt).destinations if stored else {}


def read_all_states(client: ArchiveClient, recording: RecordingKey) -> dict[str, TurnStates]:
    """Return the turn states of `recording` by destination key, including the receipt's."""
    states: dict[str, TurnStates] = {}
    for info in client.list_objects(build_exports_prefix(recording)):
        if info.key.endswith(_RECEIPT_NAME):
            for destination_key, turns in read_receipt(client, recording).items():
                merge_turn_states(states.setdefault(destination_key, {}), turns)
        elif stored := client.get_object(info.key):
            document = _decode_document(client, info.key, stored, _StateDocument)
            merge_turn_states(states.setdefault(document.destination, {}), document.turns)
    return states


def remove_turn_states(
    client: ArchiveClient, recording: RecordingKey, turn_ids: set[str], session_ids: set[str]
) -> None:
    """Remove `turn_ids` and the time shifts of `session_ids` from all state of `recording`."""
    for info in client.list_objects(build_exports_prefix(recording)):
        document_type = _Receipt if info.key.endswith(_RECEIPT_NAME) else _StateDocument
        while stored := client.get_object(info.key):
            document = _decode_document(client, info.key, stored, document_type)
            if isinstance(document, _StateDocument):
                _remove_keys(document.turns, turn_ids)
                _remove_keys(document.time_shifts, session_ids)
            elif isinstance(document, _Receipt):
                for turns in document.destinations.values():
                    _remove_keys(turns, turn_ids)
            if client.put_object(info.key, msgspec.json.encode(document), if_match=stored.etag):
                break


def _remove_keys[T](mapping: dict[str, T], keys: set[str]) -> None:
    for key in keys:
        mapping.pop(key, None)


def _decode_document[T: _Document](
    client: ArchiveClient, key: str, stored: StoredObject, document_type: type[T]
) -> T:
    subject = f"The export state {client.location}/{key}"
    try:
        if msgspec.json.decode(stored.data, type=_Document).version > _FORMAT_VERSION:
            raise LogError(f"{subject} has a newer format. Upgrade acreplay.")
        return msgspec.json.decode(stored.data, type=document_type)
    except (ValueError, RecursionError) as error:
        raise LogError(
            f"{subject} is damaged ({error}). Restore it, or delete it to send its turns again."
        ) from None


class ArchiveExportState:
    """The `ExportStateStore` of one destination and one archived recording.

    `recording_version` changes when the recording gains a segment, such as one that fills a gap.
    """

    def __init__(
        self,
        client: ArchiveClient,
        recording: RecordingKey,
        recording_version: str,
        destination_name: str,
        tenant: str | None = None,
    ) -> None:
        self._client = client
        self._recording = recording
        self._recording_version = recording_version
        self._destination = destination_name, tenant
        self._destination_key = build_destination_key(destination_name, tenant)
        digest = hashlib.sha256(ascii(self._destination_key).encode()).hexdigest()[:16]
        self._key = f"{build_exports_prefix(recording)}{digest}.json"
        self._receipt: dict[str, TurnStates] | None = None
        self._lease_owner = ""
        self._has_changes = False
        self._document, self._etag = self._read_document()
        self._is_stale = False

    def _read_document(self) -> tuple[_StateDocument, str | None]:
        if stored := self._client.get_object(self._key):
            return _decode_document(self._client, self._key, stored, _StateDocument), stored.etag
        return _StateDocument(_FORMAT_VERSION, self._destination_key), None

    def _get_receipt(self) -> dict[str, TurnStates]:
        if self._receipt is None:
            self._receipt = read_receipt(self._client, self._recording)
        return self._receipt

    def try_defer_lease(self, lease_owner: str) -> bool:
        """Never defer, because the lease divides the downloads between machines."""
        return False

    def try_acquire_lease(self, lease_owner: str) -> bool:
        self._lease_owner = lease_owner
        if self._is_stale:
            self._document, self._etag = self._read_document()
        self._get_receipt()  # The caller overlaps this method's requests, but not later reads.
        is_acquired = not self._has_live_owner() and self._try_write(is_leased=True)
        self._is_stale = not is_acquired
        return is_acquired

    def _has_live_owner(self) -> bool:
        document = self._document
        return (
            document.is_leased
            and abs(time.time_ns() - document.written_ns) < LEASE_TIMEOUT_SECONDS * 1e9
            and not has_process_exited(document.last_owner.partition(" ")[2], document.written_ns)
        )

    def renew_lease(self) -> None:
        self._write_as_owner(is_leased=True)

    def commit_changes(self) -> None:
        if self._has_changes:
            self._write_as_owner(is_leased=True)

    def release_lease(self) -> None:
        self._write_as_owner(is_leased=False)

    def _write_as_owner(self, *, is_leased: bool) -> None:
        if not self._try_write(is_leased=is_leased):
            raise LogError(
                f"Another export of {self._client.location}/{self._recording.prefix} acquired the "
                "lease on this destination. Wait for it to finish."
            )

    def _try_write(self, *, is_leased: bool) -> bool:
        """Write the document, unless another process has changed or deleted it."""
        document = self._document
        document.last_owner, document.is_leased = self._lease_owner, is_leased
        document.written_ns = time.time_ns()
        self._has_changes = False
        data = msgspec.json.encode(document)
        try:
            while not (
                etag := self._client.put_object(
                    self._key, data, if_absent=self._etag is None, if_match=self._etag
                )
            ):
                # After a lost response, the conflicting write can be this owner's.
                stored, etag = self._read_document()
                if stored.last_owner != self._lease_owner or etag == self._etag:
                    self._has_changes = True
                    return False
                self._etag = etag
        except BaseException:
            self._has_changes = True
            raise
        self._etag = etag
        return True

    def get_receipt_state(self, turn_id: str, name: str, tenant: str | None) -> TurnExportState:
        """Return what the destination `name` and `tenant` confirmed to the local log's export."""
        receipt = self._get_receipt()
        turns = receipt.get(build_destination_key(name, tenant)) or receipt.get(name, {})
        return turns.get(turn_id) or TurnExportState()

    def get_turn_state(self, recording_uid: str, turn_id: str) -> TurnExportState:
        local_state = self.get_receipt_state(turn_id, *self._destination)
        state = self._document.turns.get(turn_id)
        if state is None or (local_state.is_complete and not state.format_name):
            state = local_state
        # The caller mutates the result, and a renewal must write only what it has staged.
        state = msgspec.convert(msgspec.to_builtins(state), TurnExportState)
        state.merge_scores(local_state)
        return state

    def get_exported_turns(self, recording_uid: str) -> TurnStates | None:
        is_exported = self._document.exported_version == self._recording_version
        return self._document.turns if is_exported else None

    def get_time_shift(self, session_id: str) -> TimeShift | None:
        return self._document.time_shifts.get(session_id)

    def stage_turn_state(self, recording_uid: str, turn_id: str, state: TurnExportState) -> None:
        self._document.turns[turn_id] = state
        self._has_changes = True

    def stage_fully_exported(self, recording_uid: str) -> None:
        self._document.exported_version = self._recording_version
        self._has_changes = True

    def stage_time_shift(self, session_id: str, time_shift: TimeShift) -> None:
        self._document.time_shifts[session_id] = time_shift
        self._has_changes = True

    def list_unattributed_rejections(self) -> list[Rejection]:
        """Only a log of format 1 has these, or state without a tenant to claim."""
        return []

    def stage_claim(self) -> None:
        pass

    def stage_rejections_cleared(self) -> None:
        pass
