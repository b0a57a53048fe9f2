"""Divides members into partitions of about equal size, without dividing a session."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import batched, groupby
from pathlib import Path

from acreplay.errors import LogError
from acreplay.logset.members import Inventory, Member

_MAX_ARCHIVE_BATCH_SIZE = 48


class DisjointSets:
    """Union-find over hashable keys."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find_root(self, key: Hashable) -> Hashable:
        parents = self._parents
        while key in parents:
            parents[key] = parents.get(parents[key], parents[key])
            key = parents[key]
        return key

    def merge_sets(self, key: Hashable, other_key: Hashable) -> None:
        if (root := self.find_root(key)) != (other_root := self.find_root(other_key)):
            self._parents[root] = other_root


def batch_members(members: Iterable[Member]) -> Iterator[list[Member]]:
    """Yield each file alone, and archived recordings in batches that download concurrently."""
    for is_file, group in groupby(members, lambda member: isinstance(member.path, Path)):
        yield from map(
            list, batched(group, 1 if is_file else _MAX_ARCHIVE_BATCH_SIZE, strict=False)
        )


def batch_by_size[T](sized_items: Iterable[tuple[T, int]], min_size: int) -> Iterator[list[T]]:
    """Yield consecutive items in batches. The sizes of each but the last reach `min_size`.

    The items that precede a `LogError` are yielded before it is raised.
    """
    batch: list[T] = []
    batch_size = 0
    try:
        for item, size in sized_items:
            batch.append(item)
            batch_size += size
            if batch_size >= min_size:
                yield batch
                batch, batch_size = [], 0
    except LogError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def partition_members(inventories: Mapping[Member, Inventory], count: int) -> list[list[Member]]:
    """Return at most `count` lists. Members that share a session or a recording are in one."""
    sets = DisjointSets()
    for member, inventory in inventories.items():
        for session_id in inventory.last_recording_ids:
            sets.merge_sets(member, ("session", session_id))
        for recording in inventory.recordings:
            sets.merge_sets(member, ("recording", recording.uid))
    groups: dict[Hashable, list[Member]] = {}
    for member in inventories:
        groups.setdefault(sets.find_root(member), []).append(member)
    sizes = [sum(inventories[m].event_count + 1 for m in group) for group in groups.values()]
    partitions: list[list[Member]] = [[]]
    remaining_size, partition_size = sum(sizes), 0
    for group, size in zip(groups.values(), sizes, strict=True):
        remaining_count = count - len(partitions) + 1
        target_size = (remaining_size + partition_size) / remaining_count
        if partition_size and remaining_count > 1 and partition_size + size / 2 > target_size:
            partitions.append([])
            partition_size = 0
        partitions[-1] += group
        partition_size, remaining_size = partition_size + size, remaining_size - size
    return partitions if inventories else []
