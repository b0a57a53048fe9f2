"""Packs one signal's items into requests, across turns and logs."""

from acreplay.emitter.limits import RequestLimits
from acreplay.export.destination import Item
from acreplay.export.log_state import TurnExportProgress

MAX_METRIC_SENDS = 3
"""The limit on unconfirmed sends of a turn's metrics over all runs. Each may be counted."""

_ENVELOPE_BYTES = 500
"""The bytes reserved for each additional resource in a request, besides its attributes."""


type Batch = list[tuple[TurnExportProgress, list[Item]]]
"""The content of one request: consecutive items of each turn."""


def bisect_batch(batch: Batch) -> tuple[Batch, Batch]:
    """Divide `batch`, which has several items: between its turns, or else within its one turn."""
    if len(batch) > 1:
        return batch[: len(batch) // 2], batch[len(batch) // 2 :]
    [(progress, items)] = batch
    return [(progress, items[: len(items) // 2])], [(progress, items[len(items) // 2 :])]


class RequestBatcher:
    """Builds `sequences` of batches. Different sequences can be sent concurrently.

    A turn's progress is the length of its confirmed prefix, so all its items are in one sequence.
    """

    def __init__(self, limits: RequestLimits) -> None:
        self.sequences: list[list[Batch]] = []
        self._limits = limits
        self._batch: Batch = []
        self._batch_bytes = self._item_count = self._start_ns = self._end_ns = 0

    def add_turn(self, progress: TurnExportProgress, items: list[Item]) -> None:
        if self._batch and self._try_append(progress, items):
            return
        self.sequences.append([])
        self._start_batch()
        if not self._try_append(progress, items):
            for item in items:
                if not self._try_append(progress, [item]):
                    self._start_batch()
                    self._try_append(progress, [item])

    def _start_batch(self) -> None:
        self._batch, self._batch_bytes, self._item_count = [], 0, 0
        self.sequences[-1].append(self._batch)

    def _try_append(self, progress: TurnExportProgress, items: list[Item]) -> bool:
        """Return False if the batch would exceed a limit. An empty batch accepts any one item."""
        limits, batch = self._limits, self._batch
        byte_count = self._batch_bytes + sum([len(item.data) for item in items])
        byte_count += (limits.item_overhead + 1) * len(items)
        if batch and batch[-1][1][0].resource != items[0].resource:
            attributes = items[0].resource.items
            byte_count += _ENVELOPE_BYTES + len(ascii(attributes)) + 60 * len(attributes)
        item_count = self._item_count + len(items)
        fits = byte_count <= limits.request_bytes and item_count <= limits.item_count
        start_ns = end_ns = 0
        if limits.max_time_range:
            start_ns = min([item.start_ns for item in items])
            end_ns = max([item.end_ns for item in items])
            if batch:
                start_ns, end_ns = min(start_ns, self._start_ns), max(end_ns, self._end_ns)
            fits &= end_ns - start_ns < limits.max_time_range
        if not fits and item_count > 1:
            return False
        self._batch_bytes, self._start_ns, self._end_ns = byte_count, start_ns, end_ns
        self._item_count = item_count
        if batch and batch[-1][0] is progress:
            batch[-1][1].extend(items)
        else:
            batch.append((progress, items))
        return True
