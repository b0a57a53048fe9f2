"""Stores the items that each destination has confirmed, in the same log as the events.

A turn's items are generated in a deterministic order, so its progress is one count per signal. Only
the exporter that holds the lease on a destination sends to it. Changes are staged in memory, and
`commit_changes` writes them in one transaction.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, Protocol

import msgspec
from msgspec import Struct, field
from msgspec.structs import astuple

from acreplay.errors import LogError
from acreplay.eventlog.connection import Connection
from acreplay.eventlog.liveness import has_process_exited

ALL_ITEMS_SENT = -1
"""Sentinel count for a signal whose items have all been confirmed."""


class LeaseConflictError(LogError):
    """Another exporter wrote to the log before a deferred lease was acquired. Nothing was sent."""


class Rejection(Struct, frozen=True):
    """The items that a destination dropped from one request. It does not say which they are."""

    cause: str
    item_count: int
    time_ns: int = field(default_factory=time.time_ns)
    """Distinguishes requests, because each turn in a request stores the same rejection."""


class SignalState(Struct, omit_defaults=True):
    """The progress of one signal of one turn."""

    confirmed_count: int = 0
    confirmed_checksum: int | None = None
    """Identifies the confirmed items of an incomplete signal. Another release may yield others."""
    unconfirmed_send_count: int = 0
    """The sends that may have been stored and were not confirmed, including one in flight."""
    rejections: tuple[Rejection, ...] = ()
    has_accepted_items: bool = False
    """Whether a confirmed request may have stored an item, so that a resend would repeat it."""

    @property
    def is_complete(self) -> bool:
        return self.confirmed_count == ALL_ITEMS_SENT

    @property
    def is_started(self) -> bool:
        return bool(self.confirmed_count or self.unconfirmed_send_count)


class TurnExportState(Struct, omit_defaults=True):
    """What one destination holds of a turn. The field names are part of the stored format."""

    format_name: str | None = None
    privacy_name: str | None = None
    offset_ns: int = 0
    has_expired_metrics: bool = False
    traces: SignalState = field(default_factory=SignalState)
    logs: SignalState = field(default_factory=SignalState)
    metrics: SignalState = field(default_factory=SignalState)
    scores: dict[str, SignalState] = {}
    """The state of each score's event by score id. `is_complete` and `progress` exclude it."""
    live_format_name: str | None = None
    """The format of the spans, if a Runtime's providers sent them."""

    def merge_scores(self, other: TurnExportState) -> None:
        """Adopt the scores that `other`, a state of the same turn and backend, has confirmed."""
        self.scores |= {id: state for id, state in other.scores.items() if state.is_complete}

    def get_signals(self) -> dict[str, SignalState]:
        return {"traces": self.traces, "logs": self.logs, "metrics": self.metrics}

    @property
    def is_complete(self) -> bool:
        return self.traces.is_complete and self.logs.is_complete and self.metrics.is_complete

    @property
    def progress(self) -> tuple[tuple[bool, int], ...]:
        """Orders the states of one turn in several copies of a log, most advanced last."""
        return tuple((s.is_complete, s.confirmed_count) for s in self.get_signals().values())

    @property
    def has_all_content(self) -> bool:
        """Whether the destination holds all spans and content. Metrics are not considered."""
        return (
            self.traces.is_complete
            and (self.logs.is_complete or str(self.format_name).endswith("/unified"))
            and not (self.traces.rejections or self.logs.rejections)
        )

    @property
    def has_sent_content(self) -> bool:
        return self.traces.is_started or self.logs.is_started


class TimeShift(Struct, frozen=True):
    """Maps a session's time range [`start`, `end`] to the exported [`new_start`, `new_end`]."""

    start_ns: int
    end_ns: int
    new_start_ns: int
    new_end_ns: int


class ExportStateStore(Protocol):
    """Export state of one destination in one log. Its methods raise `LogError`.

    The exporter serializes the calls for one log, and calls many logs from different threads. For a
    small log it writes at most three times: `try_acquire_lease`, `commit_changes` and
    `release_lease`.
    """

    def try_defer_lease(self, lease_owner: str) -> bool:
        """Return True if the next write will acquire the lease, or raise `LeaseConflictError`."""

    def try_acquire_lease(self, lease_owner: str) -> bool:
        """Return False if another live owner has the lease. Later reads return the current state.

        `lease_owner` is a unique token, a space, and an identity for `has_process_exited`.
        """

    def renew_lease(self) -> None:
        """Update the lease's heartbeat. It is called every `HEARTBEAT_SECONDS`."""

    def commit_changes(self) -> None:
        """Write all staged changes, unless another exporter has acquired the lease."""

    def release_lease(self) -> None:
        """Write all staged changes and release the lease, in one write."""

    def get_turn_state(self, recording_uid: str, turn_id: str) -> TurnExportState: ...

    def get_exported_turns(self, recording_uid: str) -> dict[str, TurnExportState] | None: ...

    def get_time_shift(self, session_id: str) -> TimeShift | None: ...

    def list_unattributed_rejections(self) -> list[Rejection]: ...

    def stage_turn_state(
        self, recording_uid: str, turn_id: str, state: TurnExportState
    ) -> None: ...

    def stage_fully_exported(self, recording_uid: str) -> None: ...

    def stage_time_shift(self, session_id: str, time_shift: TimeShift) -> None: ...

    def stage_claim(self) -> None: ...

    def stage_rejections_cleared(self) -> None: ...


_decode_turn_state = msgspec.json.Decoder(TurnExportState).decode


class ExportState:
    """Export state of one destination in one log. Its read methods never write.

    Format 1 stored no `tenant`. Its state counts for every tenant of `destination_name`, until the
    first one claims it.
    """

    def __init__(self, log: Connection, destination_name: str, tenant: str | None = None) -> None:
        self._log = log
        self._destination_name = destination_name
        self._key = destination_name if tenant is None else f"{destination_name} #{tenant}"
        self._destination_id: int | None = None
        self._find_destination()
        self._is_format_1 = log.initial_format_version == 1
        self._lease_owner = ""
        self._pending_time_shifts: dict[str, TimeShift] = {}
        self._pending_turns: dict[str, tuple[str, TurnExportState]] = {}
        self._pending_statements: list[tuple[str, tuple[object, ...]]] = []
        """Each statement's last parameter is the destination's id, which is omitted here."""

    def _find_destination(self) -> tuple[str | None, int]:
        """Look up the destination's row. Return the lease's owner and last heartbeat."""
        rows = self._log.fetch_rows(
            "SELECT id, name, holder, alive FROM destinations WHERE name IN (?, ?)",
            (self._key, self._destination_name),
        )
        row = max(rows, key=itemgetter(1), default=(None, self._key, None, 0))
        self._destination_id, stored_key, lease_owner, last_heartbeat_ns = row
        self._is_unclaimed = stored_key != self._key
        self._has_rows = bool(rows)
        return lease_owner, last_heartbeat_ns

    def _fetch_state_rows(self, query: str, *parameters: object) -> list[Any]:
        """Run `query`, whose last parameter is the destination. A new one has no rows to find."""
        if not self._has_rows:
            return []
        return self._log.fetch_rows(query, (*parameters, self._destination_id))

    def try_defer_lease(self, lease_owner: str) -> bool:
        """Save a commit for a new destination. While it has no row, no state can have changed."""
        self._lease_owner = lease_owner
        return self._destination_id is None and not self._is_format_1

    def try_acquire_lease(self, lease_owner: str) -> bool:
        """Return False if another exporter has the lease. Several processes can be one owner."""
        self._lease_owner = lease_owner
        with self._log.begin_transaction() as db:
            holder, last_heartbeat_ns = self._find_destination()
            if holder == lease_owner:
                return True
            if holder and not has_process_exited(holder.partition(" ")[2], last_heartbeat_ns):
                return False
            if self._destination_id is None:
                self._destination_id = self._insert_destination(db)
            else:
                statement = "UPDATE destinations SET holder = ?, alive = ? WHERE id = ?"
                db.execute(statement, (lease_owner, time.time_ns(), self._destination_id))
            return True

    def _insert_destination(self, db: sqlite3.Connection) -> int:
        """Insert the destination's row with the lease, and return its id."""
        cursor = db.execute(
            "INSERT OR IGNORE INTO destinations (name, holder, alive) VALUES (?, ?, ?)",
            (self._key, self._lease_owner, time.time_ns()),
        )
        if not (cursor.rowcount and cursor.lastrowid):
            raise LeaseConflictError(f"Another export of {self._log.path} has started.")
        return cursor.lastrowid

    def renew_lease(self) -> None:
        with self._begin_leased_transaction():
            pass

    def release_lease(self) -> None:
        """Write all staged changes and release the lease, in one transaction."""
        self._pending_statements.append(("UPDATE destinations SET holder = NULL WHERE id = ?", ()))
        self.commit_changes()

    @contextmanager
    def _begin_leased_transaction(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        """Yield the connection and the destination's id."""
        with self._log.begin_transaction() as db:
            statement = "UPDATE destinations SET alive = ? WHERE holder = ?"
            if (destination_id := self._destination_id) is None:
                destination_id = self._insert_destination(db)
            elif not db.execute(statement, (time.time_ns(), self._lease_owner)).rowcount:
                raise LogError(
                    f"Another export of {self._log.path} acquired the lease on this destination. "
                    "Wait for it to finish."
                )
            yield db, destination_id
        self._destination_id = destination_id

    def get_turn_state(self, recording_uid: str, turn_id: str) -> TurnExportState:
        rows = self._fetch_state_rows(
            "SELECT * FROM deliveries WHERE turn = ? AND destination = ?", turn_id
        )
        if not rows:
            return TurnExportState()
        turn_state, stored_uid = _parse_row(rows[0])
        if stored_uid != recording_uid:
            self.stage_turn_state(recording_uid, turn_id, turn_state)
        return turn_state

    def get_exported_turns(self, recording_uid: str) -> dict[str, TurnExportState] | None:
        """Return the state of each turn by id, or None unless the recording is fully exported."""
        if self._is_format_1 or not self._fetch_state_rows(
            "SELECT 1 FROM recordings JOIN settled ON recording = id"
            " WHERE uid = ? AND destination = ?",
            recording_uid,
        ):
            return None
        query = "SELECT * FROM deliveries WHERE recording_uid = ? AND destination = ?"
        return {row[0]: _parse_row(row)[0] for row in self._fetch_state_rows(query, recording_uid)}

    def stage_turn_state(self, recording_uid: str, turn_id: str, state: TurnExportState) -> None:
        self._pending_turns[turn_id] = recording_uid, state

    def stage_fully_exported(self, recording_uid: str) -> None:
        """Record that the recording has ended, and that all its items are confirmed."""
        statement = "INSERT OR IGNORE INTO settled SELECT id, ?2 FROM recordings WHERE uid = ?1"
        self._pending_statements.append((statement, (recording_uid,)))

    def stage_claim(self) -> None:
        """Assign format 1's state to this tenant. Call after a success: a key may be mistyped."""
        if self._is_unclaimed:
            self._is_unclaimed = False
            statement = "UPDATE destinations SET name = ? WHERE id = ?"
            self._pending_statements.append((statement, (self._key,)))

    def commit_changes(self) -> None:
        """Write all staged changes. Requires the lease."""
        if not (self._pending_turns or self._pending_time_shifts or self._pending_statements):
            return
        with self._begin_leased_transaction() as (db, destination_id):
            turn_rows = [
                (turn_id, destination_id, *_build_columns(recording_uid, state))
                for turn_id, (recording_uid, state) in self._pending_turns.items()
            ]
            db.executemany("REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", turn_rows)
            for session_id, time_shift in self._pending_time_shifts.items():
                row = session_id, destination_id, *astuple(time_shift)
                db.execute("REPLACE INTO moves VALUES (?, ?, ?, ?, ?, ?)", row)
            for statement, parameters in self._pending_statements:
                db.execute(statement, (*parameters, destination_id))
        self._pending_turns, self._pending_time_shifts, self._pending_statements = {}, {}, []
        self._has_rows = True

    def get_time_shift(self, session_id: str) -> TimeShift | None:
        if session_id in self._pending_time_shifts:
            return self._pending_time_shifts[session_id]
        rows = self._fetch_state_rows(
            'SELECT start, "end", new_start, new_end FROM moves'
            " WHERE session = ? AND destination = ?",
            session_id,
        )
        return TimeShift(*rows[0]) if rows else None

    def stage_time_shift(self, session_id: str, time_shift: TimeShift) -> None:
        self._pending_time_shifts[session_id] = time_shift

    def list_unattributed_rejections(self) -> list[Rejection]:
        """Return the rejections of format 1, which did not store their turns."""
        query = "SELECT cause, items, time FROM refusals WHERE destination = ?"
        return [Rejection(*row) for row in self._log.fetch_rows(query, (self._destination_id,))]

    def stage_rejections_cleared(self) -> None:
        """Remove the unattributed rejections, after every turn of the log was sent again."""
        statement = "DELETE FROM refusals WHERE destination = ?"
        self._pending_statements.append((statement, ()))


def _build_columns(recording_uid: str, state: TurnExportState) -> tuple[object, ...]:
    counts = state.traces.confirmed_count, state.logs.confirmed_count, state.metrics.confirmed_count
    encoded_state = msgspec.json.encode(state).decode()
    return state.format_name, state.offset_ns, *counts, recording_uid, encoded_state


def _parse_row(row: tuple[Any, ...]) -> tuple[TurnExportState, str | None]:
    """Return the state and the recording uid in a `deliveries` row of format 1 or 2."""
    recording_uid, encoded_state = row[7:9] or (None, None)
    try:
        if encoded_state:
            return _decode_turn_state(encoded_state), recording_uid
    except ValueError as error:
        raise LogError(
            f"The export state of turn {row[0]} is damaged ({error}). Restore a copy of the log."
        ) from None
    traces, logs, metrics = map(SignalState, row[4:7])
    return TurnExportState(row[2], None, row[3], False, traces, logs, metrics), None


def was_exported(log: Connection, turn_id: str) -> bool:
    """Return whether any destination holds all spans and content of turn `turn_id`."""
    rows = log.fetch_rows(
        "SELECT * FROM deliveries WHERE turn = ?"
        " AND destination NOT IN (SELECT destination FROM refusals)",
        (turn_id,),
    )
    return any(state.has_all_content for state, _ in map(_parse_row, rows))


def list_turn_states(log: Connection, turn_ids: list[str]) -> dict[str, dict[str, TurnExportState]]:
    """Return the states of `turn_ids` by destination key and turn id."""
    states: dict[str, dict[str, TurnExportState]] = {}
    names = dict(log.fetch_rows("SELECT id, name FROM destinations"))
    for turn_id in turn_ids if names else ():
        for row in log.fetch_rows("SELECT * FROM deliveries WHERE turn = ?", (turn_id,)):
            states.setdefault(names[row[1]], {})[turn_id] = _parse_row(row)[0]
    return states
