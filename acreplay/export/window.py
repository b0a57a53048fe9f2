"""A group commit: the turns of many logs, sent in concurrent requests between two commits.

The first commit counts every item as sent and unconfirmed, so that a crash leaves it reported as
possibly duplicated. The second stores the responses. Neither depends on the number of requests.
If a request stalls, the other responses are committed meanwhile, because the process may exit.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future, wait
from functools import partial
from itertools import chain
from typing import Any

from acreplay._util.threads import call_concurrently, start_in_thread
from acreplay.errors import AcreplayError, RequestRefusedError, UnavailableError
from acreplay.eventlog.export_state import ALL_ITEMS_SENT, Rejection
from acreplay.export.batcher import MAX_METRIC_SENDS, Batch, RequestBatcher, bisect_batch
from acreplay.export.destination import Channel, Item
from acreplay.export.interrupts import InterruptGuard
from acreplay.export.job import ExportJob
from acreplay.export.log_state import LogState, TurnExportProgress
from acreplay.export.summary import ExportSummary

_MAX_METRIC_SENDS_PER_REQUEST = 2
_MAX_CONSECUTIVE_REFUSALS = 3
_MAX_WINDOW_BYTES = 6_000_000
_MAX_WINDOW_TURN_SIGNALS = 6000
_MAX_WINDOW_LOGS = 48
"""With the windows in flight and the prefetched logs, this stays under 256 open files."""
_MAX_FILE_COMMIT_THREADS = 8
_STALL_SECONDS = 0.5


class FlowControl:
    """The limits on requests, and the stop condition, that all windows of one pass share."""

    def __init__(self, job: ExportJob, max_requests_per_second: float) -> None:
        self.job = job
        self.guard = InterruptGuard()
        self.stop_error: AcreplayError | None = None
        self.consecutive_refusals: Counter[str] = Counter()
        self.request_slots = {
            signal: threading.Semaphore(job.max_requests_in_flight)
            for signal in ("traces", "logs", "metrics")
        }
        self._interval_seconds = job.process_count / max_requests_per_second
        self._next_request_time = 0.0
        self._lock = threading.Lock()

    @property
    def is_stopped(self) -> bool:
        return bool(self.stop_error or self.guard.pending_signals)

    def stop_requests(self, error: AcreplayError) -> None:
        """Start no further request or retry. The first `error` is the reported one."""
        self.stop_error = self.stop_error or error
        self.guard.cancel_retries()

    def wait_for_rate_limit(self) -> None:
        with self._lock:
            if (delay_seconds := self._next_request_time - time.monotonic()) > 0:
                time.sleep(delay_seconds)
            self._next_request_time = time.monotonic() + self._interval_seconds


class _RequestTracker:
    """The `RetryObserver` of one request."""

    def __init__(self, signal: str, batch: Batch, guard: InterruptGuard) -> None:
        self.wait_for_retry = guard.wait_for_retry
        self._signal = signal
        self._batch = batch
        self._lost_count = 0

    def record_lost_response(self) -> None:
        self._lost_count += 1
        turns = [progress for progress, _ in self._batch]
        for turn in turns:
            turn.signal_state.unconfirmed_send_count += 1
        if self._signal == "metrics" and (
            self._lost_count >= _MAX_METRIC_SENDS_PER_REQUEST
            or any(turn.signal_state.unconfirmed_send_count > MAX_METRIC_SENDS for turn in turns)
        ):
            raise UnavailableError(
                "A metrics request got no response, and a retry could count the metrics again."
            )
        _commit_by_log(turns, _MAX_FILE_COMMIT_THREADS)
        for turn in turns:
            if turn.log_state.error:
                raise turn.log_state.error


def _commit_by_log(turns: Iterable[TurnExportProgress], thread_count: int) -> None:
    turns_by_log: dict[LogState, list[TurnExportProgress]] = {}
    for turn in turns:
        turns_by_log.setdefault(turn.log_state, []).append(turn)
    call_concurrently(
        lambda log_state: log_state.commit_turns(turns_by_log[log_state]),
        turns_by_log,
        thread_count,
    )


class ExportWindow:
    """One thread fills it, and then another calls `deliver_turns`. A dry run only counts items."""

    def __init__(self, flow: FlowControl) -> None:
        self.summary = ExportSummary()
        self.turns_by_log: dict[LogState, list[TurnExportProgress]] = {}
        self._flow = flow
        self._byte_count = self._turn_signal_count = 0
        self._summary_lock = threading.Lock()
        self._confirmed_turns: list[TurnExportProgress] = []
        """The turns whose items are all confirmed, in response order."""

    @property
    def is_full(self) -> bool:
        return (
            self._byte_count >= _MAX_WINDOW_BYTES
            or self._turn_signal_count >= _MAX_WINDOW_TURN_SIGNALS
        )

    @property
    def has_max_logs(self) -> bool:
        return len(self.turns_by_log) >= _MAX_WINDOW_LOGS

    def add_turn(self, progress: TurnExportProgress) -> None:
        if progress.log_state not in self.turns_by_log:
            progress.log_state.add_reference()
            self.turns_by_log[progress.log_state] = []
        self.turns_by_log[progress.log_state].append(progress)
        self._byte_count += sum([len(item.data) for item in progress.items])
        self._turn_signal_count += 1

    def deliver_turns(self) -> None:
        """Send the turns, store the results, and drop the reference to each log."""
        logs = self.turns_by_log
        is_remote = any(isinstance(log_state.log.path, str) for log_state in logs)
        thread_count = len(logs) if is_remote else _MAX_FILE_COMMIT_THREADS
        pending_turns: dict[LogState, list[TurnExportProgress]] = {}
        if not self._flow.is_stopped:
            call_concurrently(partial(self._begin_sends, pending_turns), logs, thread_count)
        batchers: dict[Channel, RequestBatcher] = {}
        for log_state in logs:
            for turn in () if log_state.error else pending_turns.get(log_state, ()):
                if turn.channel not in batchers:
                    batchers[turn.channel] = RequestBatcher(turn.channel.limits)
                batchers[turn.channel].add_turn(turn, turn.list_unconfirmed_items())
        sends = start_in_thread(
            lambda: call_concurrently(self._send_signal, batchers.items(), len(batchers))
        )
        self._commit_during_stalls(sends, thread_count)
        sends.result()
        call_concurrently(partial(self._end_sends, pending_turns), logs, thread_count)

    def _commit_during_stalls(self, sends: Future[Any], thread_count: int) -> None:
        """Wait for `sends`. Commit the confirmed turns after each interval that confirms none."""
        committed_count = previous_count = 0
        while not wait([sends], _STALL_SECONDS).done:
            confirmed_count = len(self._confirmed_turns)
            if confirmed_count == previous_count > committed_count:
                turns = self._confirmed_turns[committed_count:confirmed_count]
                _commit_by_log(turns, thread_count)
                committed_count = confirmed_count
            previous_count = confirmed_count

    def _begin_sends(
        self, pending_turns: dict[LogState, list[TurnExportProgress]], log_state: LogState
    ) -> None:
        turns = []
        with log_state.lock:
            for turn in self.turns_by_log[log_state]:
                turn.validate_position()
                if turn.list_unconfirmed_items():
                    turn.signal_state.unconfirmed_send_count += 1
                    turns.append(turn)
            pending_turns[log_state] = turns
            if turns:
                log_state.commit_turns(turns)

    def _end_sends(
        self, pending_turns: dict[LogState, list[TurnExportProgress]], log_state: LogState
    ) -> None:
        turns = self.turns_by_log[log_state]
        with log_state.lock:
            sent_turns = set(pending_turns.get(log_state, ()))
            for turn in turns:
                if turn in sent_turns:  # Each attempt had a response, or was counted as lost.
                    if not turn.signal_state.is_complete:  # Else `_confirm_batch` decremented it.
                        turn.signal_state.unconfirmed_send_count -= 1
                elif not self._flow.is_stopped:
                    # A signal without items. Confirming it in an outage would fix the settings.
                    turn.signal_state.confirmed_count = ALL_ITEMS_SENT
                    turn.signal_state.confirmed_checksum = None
                log_state.has_unsent_turns |= not turn.signal_state.is_complete
            # The state of a turn that --resend has reset is stored only once its send has begun.
            log_state.commit_turns(
                turns if log_state in pending_turns else (), drops_reference=True
            )

    def _send_signal(self, entry: tuple[Channel, RequestBatcher]) -> None:
        channel, batcher = entry

        def send_sequence(batches: list[Batch]) -> None:
            with self._flow.request_slots[channel.signal]:
                try:
                    for batch in batches:
                        self._send_batch(channel, batch)
                except AcreplayError as error:
                    self._flow.stop_requests(error)

        call_concurrently(send_sequence, batcher.sequences, self._flow.job.max_requests_in_flight)

    def _send_batch(self, channel: Channel, batch: Batch) -> None:
        """Send `batch`. If it is refused, bisect it and block only the invalid item's turn."""
        flow, rejection = self._flow, None
        batch = [entry for entry in batch if not entry[0].is_blocked]
        if not batch or flow.is_stopped:
            return
        items = list(chain.from_iterable([turn_items for _, turn_items in batch]))
        try:
            if not flow.job.dry_run:
                flow.wait_for_rate_limit()
                tracker = _RequestTracker(channel.signal, batch, flow.guard)
                rejection = channel.send_items(items, tracker)
        except RequestRefusedError as error:
            if len(items) > 1:
                for half in bisect_batch(batch):
                    self._send_batch(channel, half)
                return
            with self._summary_lock:
                flow.consecutive_refusals[channel.signal] += 1
                if flow.consecutive_refusals[channel.signal] >= _MAX_CONSECUTIVE_REFUSALS:
                    raise
                batch[0][0].is_blocked = True
                self.summary.unsent_turns[str(error)] += 1
        else:
            flow.consecutive_refusals[channel.signal] = 0
            self._confirm_batch(channel.signal, batch, items, rejection)

    def _confirm_batch(
        self, signal: str, batch: Batch, items: list[Item], rejection: Rejection | None
    ) -> None:
        turn_count = score_count = 0
        for progress, turn_items in batch:
            with progress.log_state.lock:
                state = progress.signal_state
                state.confirmed_count += len(turn_items)
                if rejection:
                    state.rejections += (rejection,)
                if not rejection or rejection.item_count < len(items):
                    state.has_accepted_items = True
                if state.confirmed_count >= len(progress.items):
                    state.confirmed_count, state.confirmed_checksum = ALL_ITEMS_SENT, None
                    state.unconfirmed_send_count -= 1
                    self._confirmed_turns.append(progress)
                    turn_count += signal == "traces" and not state.rejections
                    score_count += progress.is_score and not state.rejections
                else:
                    state.confirmed_checksum = progress.compute_checksum()
                progress.log_state.store.stage_claim()
        rejected_count = rejection.item_count if rejection else 0
        with self._summary_lock:
            self.summary.turns += turn_count
            self.summary.score_count += score_count
            self.summary.truncated_item_count += sum([item.is_truncated for item in items])
            self.summary.accepted_items[signal] += max(len(items) - rejected_count, 0)
