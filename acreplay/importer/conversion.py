"""Converts a transcript to recordings in which each model reply is counted exactly once.

The runs that have a prompt form one recording. Each sequence of replies that has no prompt, or no
parent tool call, forms a recording of one orphan turn. The recordings are then folded as a check.
"""

import hashlib
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter

import msgspec

from acreplay._util.garbage_collection import pause_garbage_collection
from acreplay._util.version import VERSION
from acreplay.emitter.fold import Fold
from acreplay.emitter.fold.cost_allocation import FINAL_USAGE_COMMAND
from acreplay.eventlog.imports import ImportedRecording
from acreplay.eventlog.store import IMPORTED_UID_PREFIX
from acreplay.importer.costs import ReplyCharge, compute_charges, sum_charges
from acreplay.importer.frame_converter import FrameConverter, TimedFrame, build_command_result
from acreplay.importer.message_index import ExistingContent, get_message_identity
from acreplay.importer.messages import deduplicate_rows
from acreplay.importer.reader import ImportedRow, Transcript, read_transcript
from acreplay.importer.runs import ImportedRun, build_orphan_run, split_runs
from acreplay.importer.sources import TranscriptSource
from acreplay.importer.subagent_links import SubagentInvocation, find_invocations
from acreplay.model import event_kinds
from acreplay.model.events import Event, Started, encode_json
from acreplay.model.turns import Turn

_MAX_IDLE_NS = 3600 * 10**9
"""A transcript without a newer row is no longer being written, so its last turn has ended."""
_IDLE_BODY = b'{"type":"system","subtype":"session_state_changed","state":"idle"}'


@dataclass
class Conversion:
    session_ids: set[str] = field(default_factory=set)
    identities: set[str] = field(default_factory=set)
    """The uuids and message ids of all rows, including those that `recordings` omit."""
    recordings: list[ImportedRecording] = field(default_factory=list)
    prompt_uuids: list[str] = field(default_factory=list)
    omitted_prompt_count: int = 0
    orphan_call_counts: dict[str, int] = field(default_factory=dict)
    """Number of model calls in each recording of an orphan turn, by recording uid."""
    miscounted_message_ids: set[str] = field(default_factory=set)
    """Replies that the fold of `recordings` does not count exactly once."""
    damaged_line_count: int = 0


@pause_garbage_collection()
def convert_source(
    source: TranscriptSource, started: Started, existing: ExistingContent
) -> Conversion:
    """Convert the messages of `source` that are not in `existing`."""
    transcript = read_transcript(source)
    rows = transcript.list_all_rows()
    identities = {row.uuid for row in rows if row.uuid}
    identities.update(filter(None, map(get_message_identity, {row.message_key for row in rows})))
    deduplicate_rows(transcript)
    conversion = _Converter(transcript, started, existing, set()).convert_transcript()
    if detached_keys := conversion.miscounted_message_ids:
        # The order of their rows contradicts their links, so they move to orphan turns.
        conversion = _Converter(transcript, started, existing, detached_keys).convert_transcript()
    conversion.identities = identities
    conversion.session_ids = {row.session_id or source.path.stem for row in rows if row.uuid}
    conversion.damaged_line_count = transcript.damaged_line_count
    return conversion


class _Converter:
    def __init__(
        self,
        transcript: Transcript,
        started: Started,
        existing: ExistingContent,
        detached_keys: set[str],
    ) -> None:
        self._transcript = transcript
        self._started = msgspec.structs.replace(
            started, versions={"acreplay": VERSION}, imported=True
        )
        self._existing = existing
        self._runs = split_runs(transcript.rows)
        self._invocations = find_invocations(transcript, self._runs)
        self._charges = compute_charges(transcript)
        self._existing_keys = {
            row.message_key
            for row in (transcript.list_all_rows() if existing.identities else ())
            if row.message_key and existing.contains_message(row.uuid, row.message_key)
        }
        self._frame_converter = FrameConverter(
            transcript, self._invocations, self._existing_keys | detached_keys
        )
        self._detached_keys = detached_keys
        self._conversion = Conversion()

    def convert_transcript(self) -> Conversion:
        conversion, converter = self._conversion, self._frame_converter
        recorded_runs = [run for run in self._runs if self._is_recorded(run)]
        for run in recorded_runs:  # The live recording has, or will have, all that they launch.
            converter.convert_runs([run], [True])
        selection = [self._should_import(run) for run in self._runs]
        for run, is_selected in zip(self._runs, selection, strict=True):
            if is_selected:
                conversion.prompt_uuids += [prompt.uuid for prompt in run.prompts]
            elif not (run.is_local_command or run.is_orphan):
                conversion.omitted_prompt_count += len(run.prompts)
        self._add_recording(converter.convert_runs(self._runs, selection), is_orphan=False)
        for run in self._runs:
            self._add_command_recording(run)
        converter.excluded_keys -= self._detached_keys
        streams: list[ImportedRun | SubagentInvocation] = [*self._runs, *self._invocations]
        for stream in streams:
            rows = self._select_remaining_rows(stream.rows)
            if rows and not self._existing.is_recorded_time(rows[0].time):
                self._add_orphan_recording(stream, rows)
        conversion.recordings.sort(key=lambda recording: recording.events[0].time)
        return conversion

    def _is_recorded(self, run: ImportedRun) -> bool:
        if not (self._existing.recorded_ranges or self._existing.recorded_identities):
            return False
        # A recording that ends before the reply contains the turn but none of its uuids.
        start = min([run.first_row.time, *(prompt.time for prompt in run.prompts)])
        return self._existing.is_recorded_time(start) or any(
            row.uuid in self._existing.recorded_identities for row in (run.first_row, *run.rows)
        )

    def _should_import(self, run: ImportedRun) -> bool:
        return not (
            run.is_local_command
            or run.is_orphan
            or self._is_recorded(run)
            or self._existing.contains_message(run.first_row.uuid, None)
            or any(row.message_key in self._existing_keys for row in run.rows)
        )

    def _select_remaining_rows(self, rows: list[ImportedRow]) -> list[ImportedRow]:
        """Return the replies in `rows` that nothing contains yet, and the rows around them."""
        excluded_keys = self._frame_converter.excluded_keys
        start = 0
        for index, row in enumerate(rows):
            if row.message_key in excluded_keys:
                start = index + 1
            elif row.message_key:
                remaining_rows = rows[index if start else 0 :]
                return [row for row in remaining_rows if row.message_key not in excluded_keys]
        return []

    def _add_command_recording(self, run: ImportedRun) -> None:
        """Add a recording for `run` if it is a local command that has charges of its own."""
        uuid = run.first_row.uuid
        if not ((charges := self._charges.get(uuid or "")) and run.is_local_command):
            return
        if not (self._is_recorded(run) or self._existing.contains_message(uuid, None)):
            earlier_rows = takewhile(lambda row: row is not run.first_row, self._transcript.rows)
            frames = self._frame_converter.convert_local_command(run, earlier_rows)
            frames[-1].fields["model_usage_since_last_result"] = sum_charges(charges)
            self._add_recording(frames, is_orphan=True)

    def _add_orphan_recording(
        self, stream: ImportedRun | SubagentInvocation, rows: list[ImportedRow]
    ) -> None:
        if isinstance(stream, SubagentInvocation):
            self._frame_converter.unlink_invocation(stream)
        run = build_orphan_run(rows, is_subagent=isinstance(stream, SubagentInvocation))
        self._add_recording(self._frame_converter.convert_runs([run], [True]), is_orphan=True)

    def _add_recording(self, frames: list[TimedFrame], *, is_orphan: bool) -> None:
        if not frames:
            return
        final_charges = self._set_result_usage(frames)
        has_ended = is_orphan or self._has_ended(frames)
        events = self._build_events(frames, final_charges, has_ended=has_ended)
        digest = hashlib.sha256()
        for event in events[1:]:
            digest.update(b"%d%b" % (event.time, event.body))
        uid = IMPORTED_UID_PREFIX + digest.hexdigest()[:32]
        session_ids = {f.fields["session_id"] for f in frames if f.fields["type"] == "result"}
        identities = {uuid.partition("#")[0] for frame in frames if (uuid := frame.uuid)}
        rows = [frame.row for frame in frames if frame.row and frame.row.message_key]
        identities.update(filter(None, [get_message_identity(row.message_key) for row in rows]))
        self._conversion.recordings.append(
            ImportedRecording(uid, events, sorted(session_ids), identities)
        )
        expected_ids = {row.message.id for row in rows if row.message and row.message.id}
        counts = _count_folded_messages(uid, events)
        self._conversion.miscounted_message_ids |= {id for id in expected_ids if counts[id] != 1}
        if is_orphan:
            self._conversion.orphan_call_counts[uid] = len({row.message_key for row in rows})

    def _set_result_usage(self, frames: list[TimedFrame]) -> list[ReplyCharge]:
        """Set each result's usage since the previous result. Return the charges after the last."""
        last_frames = {f.row.message_key: f for f in frames if f.row and f.row.message_key}
        charges: list[ReplyCharge] = []
        for frame in frames:
            if frame.row and (key := frame.row.message_key) and last_frames[key] is frame:
                charges += self._charges.get(key, ())
            elif charges and frame.fields["type"] == "result":
                frame.fields["model_usage_since_last_result"] = sum_charges(charges)
                charges = []
        return charges

    def _has_ended(self, frames: list[TimedFrame]) -> bool:
        """Return whether the CLI has closed the transcript, or has not written to it for long."""
        last_rows = self._transcript.rows[-1:]
        is_closed = any(row.model_usage and row.time >= frames[-1].time for row in last_rows)
        return is_closed or frames[-1].time < time.time_ns() - _MAX_IDLE_NS

    def _build_events(
        self, frames: list[TimedFrame], final_charges: list[ReplyCharge], *, has_ended: bool
    ) -> list[Event]:
        entries = [(frames[0].time, event_kinds.STARTED, encode_json(self._started))]
        last_result = next(frame for frame in reversed(frames) if frame.fields["type"] == "result")
        # The session may still be running, so its last turn stays open.
        is_open = last_result.fields["subtype"] == "incomplete" and not has_ended
        entries += [
            (f.time, event_kinds.get_frame_kind(f.source, f.fields), encode_json(f.fields))
            for f in frames
            if not (is_open and f is last_result)
        ]
        if not is_open:
            end = max(frames, key=attrgetter("time")).time
            if final_charges:
                result = build_command_result(FINAL_USAGE_COMMAND)
                result["model_usage_since_last_result"] = sum_charges(final_charges)
                entries.append((end, event_kinds.CLI_RESULT, encode_json(result)))
            entries.append((end, event_kinds.CLI_SESSION_STATE_CHANGED, _IDLE_BODY))
            kinds = Counter(kind for _, kind, _ in entries)
            if kinds[event_kinds.CLI_TASK_STARTED] <= kinds[event_kinds.CLI_TASK_NOTIFICATION]:
                entries.append((end, event_kinds.ENDED, b"{}"))
        return [Event(seq, *entry) for seq, entry in enumerate(entries)]


def _count_folded_messages(uid: str, events: list[Event]) -> Counter[str | None]:
    fold = Fold(uid)
    items = [*fold.feed_events(events), *fold.finish_open_turns()]
    agents = [agent for item in items if isinstance(item, Turn) for agent in item.agents()]
    return Counter(call.id for agent in agents for call in agent.model_calls)
