"""Folds one recording incrementally."""

from collections.abc import Callable, Iterable, Iterator

from acreplay.emitter.fold import Fold
from acreplay.emitter.masking import Privacy
from acreplay.eventlog.store import RecordingInfo
from acreplay.logset.duplicates import Overlap
from acreplay.logset.filters import TurnFilter
from acreplay.logset.members import LogReader
from acreplay.logset.replay_warnings import WarningCounter
from acreplay.logset.turn_batches import batch_turns
from acreplay.model.events import Event
from acreplay.model.turns import ReplayWarning, Turn


class Cursor:
    """Read position in one recording. `read_turns` resumes after sequence number `seq`."""

    def __init__(
        self,
        recording: RecordingInfo,
        turn_filter: TurnFilter,
        privacy: Privacy,
        warnings: WarningCounter,
        get_overlap: Callable[[LogReader], Overlap | None] = lambda _: None,
    ) -> None:
        self._recording_id = recording.id
        self._recording_uid = recording.uid
        self._fold = Fold(recording.uid)
        self._turn_filter = turn_filter
        self._privacy = privacy
        self._warnings = warnings
        self._get_overlap = get_overlap
        self._overlap: Overlap | None = None

    @property
    def seq(self) -> int:
        """The sequence number of the last event that was read."""
        return self._fold.seq

    def read_turns(self, log: LogReader) -> Iterator[Turn]:
        """Yield the turns that end after `seq`, except those that another member yields."""
        return map(self._privacy.mask_turn, self._read_unmasked_turns(log))

    def _read_unmasked_turns(self, log: LogReader) -> Iterator[Turn]:
        self._overlap = self._get_overlap(log)
        if self._overlap and self.seq < 0:
            self._fold = self._overlap.create_fold(self._recording_uid)
        events = log.read_events(self._recording_id, self.seq)
        return self._select_turns(self._feed_events(log, events))

    def _feed_events(
        self, log: LogReader, events: Iterable[Event]
    ) -> Iterator[Turn | ReplayWarning]:
        yield from self._fold.feed_events(events)
        self._warnings.unreadable.update(log.damaged_segments.items())

    def finish_open_turns(self) -> Iterator[Turn]:
        """Yield the open turns with the outcome `incomplete`."""
        if self._overlap and self._overlap.is_continued:
            return iter(())
        return map(self._privacy.mask_turn, self._select_turns(self._fold.finish_open_turns()))

    def read_all_turns(self, log: LogReader) -> Iterator[Turn]:
        """Yield every turn after `seq`, which can be ahead of the turn that was last yielded."""
        for turns in batch_turns(self._read_unmasked_turns(log), lambda turn: turn):
            yield from [self._privacy.mask_turn(turn) for turn in turns]
        yield from self.finish_open_turns()

    def _select_turns(self, items: Iterable[Turn | ReplayWarning]) -> Iterator[Turn]:
        for item in items:
            if isinstance(item, ReplayWarning):
                self._warnings.add_warning(self._privacy.mask_warning(item))
            elif self._turn_filter.matches_turn(item) and not (
                self._overlap and self._overlap.excludes_turn(item)
            ):
                yield item
