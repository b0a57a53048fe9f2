"""Reads the turns of one log, plans their time shifts, and enqueues their unconfirmed items."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from acreplay._util.formatting import format_single_line, format_timestamp
from acreplay.eventlog.export_state import SignalState, TurnExportState
from acreplay.eventlog.store import RecordingInfo
from acreplay.export.batcher import MAX_METRIC_SENDS
from acreplay.export.destination import Channel, Destination
from acreplay.export.findings import Finding, has_expired_metrics, list_findings
from acreplay.export.fingerprints import describe_privacy
from acreplay.export.job import ExportJob, ProgressCallback
from acreplay.export.live_state import LiveTurnState, UnattributedLiveTurnState
from acreplay.export.log_state import LogState, TurnExportProgress
from acreplay.export.pipeline import ExportPipeline
from acreplay.export.score_export import encode_scores, has_unsent_scores, select_unsent_scores
from acreplay.export.state_factory import open_export_state
from acreplay.export.summary import ExportSummary
from acreplay.export.time_shift import TimeRange, TimeWindow, plan_turn_offset
from acreplay.logset.cursor import Cursor
from acreplay.logset.members import LogCache
from acreplay.logset.reader import LogSet
from acreplay.model.telemetry import Trace
from acreplay.model.turns import Turn

_SIGNAL_COUNT = 3


class LogExport:
    """Enqueues recordings of one log in `pipeline`, and counts what it skips in `summary`."""

    def __init__(
        self,
        log_set: LogSet,
        state: LogState,
        destination: Destination,
        job: ExportJob,
        pipeline: ExportPipeline,
    ) -> None:
        self.state = state
        self.summary = ExportSummary()
        self._log_set = log_set
        self._scores = state.scores
        self._log = state.log
        self._store = state.store
        self._destination = destination
        self._job = job
        self._pipeline = pipeline
        self._related_logs = LogCache()
        self._channels: tuple[Channel, ...] = ()
        self._window: TimeWindow | None = None
        self._expired_session_ids: set[str] = set()
        self._privacy_name = describe_privacy(log_set.privacy)

    def export_recordings(
        self,
        recordings: Iterable[RecordingInfo],
        cursors: dict[str, Cursor],
        on_progress: ProgressCallback,
    ) -> None:
        """Resume from `cursors`, and store in it the cursor of each open recording, by uid."""
        ended_uids: list[str] = []
        with closing(self._related_logs):
            for recording in recordings:
                if self._skip_if_exported(recording):
                    on_progress(recording.last_seq + 1)
                    continue
                # A turn that an earlier pass read may be unsent.
                if recording.ended_ns is not None and recording.uid not in cursors:
                    ended_uids.append(recording.uid)
                for turn in self._read_turns(recording, cursors, on_progress):
                    self._export_turn(recording, turn)
        if not self._is_full_export():
            ended_uids.clear()
        if ended_uids:
            self._pipeline.wait_for_lease(self.state)
        self.state.clears_rejections = self._job.resend and self._log_set.turn_filter.is_unfiltered
        self.state.ended_uids = ended_uids

    def requires_lease(self, recordings: Iterable[RecordingInfo]) -> bool:
        return any(self._find_stored_findings(recording) is None for recording in recordings)

    def _skip_if_exported(self, recording: RecordingInfo) -> bool:
        if (findings := self._find_stored_findings(recording)) is None:
            return False
        self.summary.findings |= findings
        self.summary.skipped_recording_count += 1
        return True

    def _find_stored_findings(self, recording: RecordingInfo) -> dict[str, list[Finding]] | None:
        """Return the findings of a fully exported recording, if its state alone determines them."""
        with self.state.lock:
            turns = None if self._job.resend else self._store.get_exported_turns(recording.uid)
        if turns is None or has_unsent_scores(self._scores, recording, turns):
            return None
        findings = {
            turn_id: turn_findings
            for turn_id, turn_state in turns.items()
            if (turn_findings := self._list_findings(turn_state))
        }
        # Only the events tell which turns match the filter, and which were deleted since.
        if findings and (
            not self._log_set.turn_filter.is_unfiltered
            or any(entry.requires_resend for entries in findings.values() for entry in entries)
        ):
            return None
        return findings

    def _list_findings(self, turn_state: TurnExportState) -> list[Finding]:
        expected_format = self._destination.get_expected_format()
        return list_findings(turn_state, expected_format, self._privacy_name)

    def _report_turn(self, turn_id: str, turn_state: TurnExportState) -> None:
        if findings := self._list_findings(turn_state):
            self.summary.findings[turn_id] = findings

    def report_findings(self) -> None:
        """Call this after the log was closed, when all responses are in its turns' states."""
        for turn_id, turn_state in self.state.enqueued_turns.items():
            self._report_turn(turn_id, turn_state)
        if rejections := self.state.unattributed_rejections:
            findings = [Finding("rejected", rejection=rejection) for rejection in rejections]
            self.summary.findings[str(self._log.path)] = findings

    def _is_full_export(self) -> bool:
        has_all_signals = len(self._channels) in (0, _SIGNAL_COUNT)
        return has_all_signals and self._log_set.turn_filter.is_unfiltered and not self._job.dry_run

    def _read_turns(
        self, recording: RecordingInfo, cursors: dict[str, Cursor], on_progress: ProgressCallback
    ) -> Iterator[Turn]:
        """Yield the ended turns, and the unfinished ones only if the recorder has exited."""
        cursor = cursors.pop(recording.uid, None) or self._log_set.create_cursor(recording)
        reported_seq = cursor.seq
        for turn in cursor.read_turns(self._log):
            yield turn
            on_progress(cursor.seq - reported_seq)
            reported_seq = cursor.seq
        on_progress(cursor.seq - reported_seq)
        if recording.ended_ns is None:
            cursors[recording.uid] = cursor
            recording = self._log.find_recording(recording.uid) or recording
        if recording.has_ended() and recording.last_seq <= cursor.seq:
            yield from cursor.finish_open_turns()
        else:
            self.summary.open_recording_count += 1

    def _resolve_channels(self) -> None:
        config = self._destination.config
        self.summary.notes |= dict.fromkeys(config.notes)
        self._channels = config.channels
        if config.retention:
            self._window = TimeWindow(config.retention, self._job.now_ns or time.time_ns())

    def _export_turn(self, recording: RecordingInfo, turn: Turn) -> None:
        self._pipeline.raise_if_stopped()
        if self.state.error:
            raise self.state.error
        self._pipeline.wait_for_lease(self.state)
        if turn.id in self.state.enqueued_turns:
            return
        with self.state.lock:
            stored_state = self._load_turn_state(recording, turn.id)
        turn_state = _reset_for_resend(stored_state) if self._job.resend else stored_state
        if not (self._channels or turn_state.is_complete):
            self._resolve_channels()
        signals = turn_state.get_signals()
        channels = [
            channel for channel in self._channels if not signals[channel.signal].is_complete
        ]
        if isinstance(turn_state, LiveTurnState):
            self.summary.live_turn_count += 1
            self.summary.unattributed_live_turn_count += isinstance(
                turn_state, UnattributedLiveTurnState
            )
        if not channels:
            self.summary.skipped_turn_count += 1
            # The state may come from live export. A fully exported recording must list every turn,
            # so that a later score is matched to it.
            if recording.ended_ns is not None and turn_state.is_complete and self._is_full_export():
                with self.state.lock:
                    self._store.stage_turn_state(recording.uid, turn.id, turn_state)
        elif turn_state.metrics.unconfirmed_send_count >= MAX_METRIC_SENDS:
            channels = self._withhold_metrics(channels)
        is_enqueued = channels and self._enqueue_turn(recording.uid, turn, turn_state, channels)
        if is_enqueued or not channels:
            self._enqueue_scores(recording, turn, turn_state)
        if not is_enqueued:
            self._report_turn(turn.id, stored_state)

    def _enqueue_scores(
        self, recording: RecordingInfo, turn: Turn, turn_state: TurnExportState
    ) -> None:
        if not (scores := select_unsent_scores(self._scores.read_turn_scores(turn), turn_state)):
            return
        if not self._job.resend:
            with self.state.lock:
                for other_state in self._read_related_states(recording, turn.id):
                    turn_state.merge_scores(other_state)
                    self._store.stage_turn_state(recording.uid, turn.id, turn_state)
            if not (scores := select_unsent_scores(scores, turn_state)):
                return
        if not self._channels:
            self._resolve_channels()
        if not (channel := next((c for c in self._channels if c.signal == "logs"), None)):
            self.summary.notes["No scores are sent, because they require the logs signal."] = None
            return
        telemetry_format = self._destination.config.telemetry_format
        items = encode_scores(turn, scores, turn_state, telemetry_format, channel, self._window)
        identity = self.state, recording.uid, turn.id, turn_state
        with self.state.lock:
            self.state.enqueued_turns[turn.id] = turn_state
            states = {id: turn_state.scores.setdefault(id, SignalState()) for id in scores}
        self._pipeline.add_turn(
            [
                TurnExportProgress(*identity, states[id], channel, items[id], is_score=True)
                for id in scores
            ]
        )

    def _load_turn_state(self, recording: RecordingInfo, turn_id: str) -> TurnExportState:
        """Return the most advanced state in this log and in the other logs with the same turn."""
        turn_state = self._store.get_turn_state(recording.uid, turn_id)
        if turn_state.is_complete:
            return turn_state
        for candidate in self._read_related_states(recording, turn_id):
            if candidate.progress > turn_state.progress:
                turn_state = candidate
                self._store.stage_turn_state(recording.uid, turn_id, turn_state)
        return turn_state

    def _read_related_states(
        self, recording: RecordingInfo, turn_id: str
    ) -> Iterator[TurnExportState]:
        for member in self._log_set.list_related_members(self._log, recording):
            store = open_export_state(self._related_logs.get_log(member), self._destination)
            yield store.get_turn_state(recording.uid, turn_id)

    def _withhold_metrics(self, channels: list[Channel]) -> list[Channel]:
        if self._job.resend or channels[-1].signal != "metrics":
            return channels
        self.summary.unsent_turns[
            f"{MAX_METRIC_SENDS} sends of the metrics were not confirmed, and each may have been "
            "counted. If the destination lacks them, export with --resend."
        ] += 1
        self.state.has_unsent_turns = True
        return channels[:-1]

    def _enqueue_turn(
        self,
        recording_uid: str,
        turn: Turn,
        turn_state: TurnExportState,
        channels: list[Channel],
    ) -> bool:
        """Return False if the turn is outside the destination's accepted time range."""
        if not turn_state.has_sent_content:
            turn_state.format_name, turn_state.privacy_name, turn_state.offset_ns = None, None, 0
        telemetry_format = self._destination.config.telemetry_format
        if turn_state.format_name not in (None, telemetry_format.name):
            telemetry_format = telemetry_format.with_name(turn_state.format_name)
        if channels[0].signal == "metrics":
            resource = telemetry_format.build_resource(turn)
            offset, trace = turn_state.offset_ns, Trace(resource, [], [])
        elif (planned_offset := self._plan_offset(turn, turn_state)) is None:
            self.state.has_unsent_turns = True
            return False
        else:
            offset, trace = planned_offset, telemetry_format.build_trace(turn, planned_offset)
            if turn_state.privacy_name in (None, self._privacy_name):
                turn_state.privacy_name = self._privacy_name
            else:
                turn_state.privacy_name = "several privacy settings"
        turn_state.format_name, turn_state.offset_ns = telemetry_format.name, offset
        self.state.enqueued_turns[turn.id] = turn_state
        self.summary.add_session_id(turn.session_id)
        self.summary.latest_end_ns = max(self.summary.latest_end_ns, turn.end + offset)
        signals = []
        for channel in channels:
            if channel.signal == "metrics" and self._is_expired(turn.end):
                turn_state.has_expired_metrics = True
                items = []
            else:
                items = channel.encode_items(turn, trace)
            signal_state = turn_state.get_signals()[channel.signal]
            signals.append(
                TurnExportProgress(
                    self.state, recording_uid, turn.id, turn_state, signal_state, channel, items
                )
            )
        self._pipeline.add_turn(signals)
        return True

    def _is_expired(self, time_ns: int) -> bool:
        return self._window is not None and time_ns < self._window.oldest_accepted_ns

    def _plan_offset(self, turn: Turn, turn_state: TurnExportState) -> int | None:
        """Return the timestamp offset for `turn` in nanoseconds.

        Return None if the turn is outside the destination's accepted time range.
        """
        window, summary = self._window, self.summary
        if window is None or (
            turn_state.format_name and not self._is_expired(turn.start + turn_state.offset_ns)
        ):
            return turn_state.offset_ns
        offset = 0
        if not self._job.keep_times:
            session_id = self._log_set.privacy.get_recorded_session_id(turn.session_id)
            with self.state.lock:
                offset, shift = plan_turn_offset(
                    turn, session_id, window, self._store, self._find_session_range
                )
            if shift:
                summary.time_shifted_count += 1
                is_compressed = (
                    shift.new_end_ns - shift.new_start_ns < shift.end_ns - shift.start_ns
                )
                summary.time_compressed_count += is_compressed
                summary.time_shift_reason = window.earliest_reason
        elif turn.start < window.earliest_ns or turn.session_id in self._expired_session_ids:
            self._expired_session_ids.add(turn.session_id)
            summary.unsent_turns[
                f"session {format_single_line(turn.session_id)} is older than "
                f"{window.earliest_reason}. Omit --keep-times to shift its timestamps forward."
            ] += 1
            return None
        if (excess_ns := turn.end + offset - window.latest_ns) > 0:
            summary.unsent_turns[
                "CloudWatch rejects timestamps over 2 hours ahead. "
                f"Export again after {format_timestamp(window.now_ns + excess_ns)}."
            ] += 1
            return None
        return offset

    def _find_session_range(self, session_id: str) -> TimeRange | None:
        ranges = ((start, end) for _, start, end in self._log.list_session_time_ranges(session_id))
        return self._job.shared_session_ranges.get(session_id, next(ranges, None))


def _reset_for_resend(state: TurnExportState) -> TurnExportState:
    """Spans and records have ids. Metrics have none, so only rejected ones are sent again."""
    metrics = state.metrics
    if metrics.rejections:
        send_count = metrics.unconfirmed_send_count + metrics.has_accepted_items
        metrics = SignalState(unconfirmed_send_count=send_count)
    return TurnExportState(has_expired_metrics=has_expired_metrics(state), metrics=metrics)
