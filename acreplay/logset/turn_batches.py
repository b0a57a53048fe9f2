"""Groups turns, so that one step's code stays in the CPU's caches while it processes several."""

from collections.abc import Callable, Iterable, Iterator

from acreplay.logset.partitions import batch_by_size
from acreplay.model.turns import Turn

_BATCH_CHARACTERS = 100_000
_CHARACTERS_PER_CALL = 1000


def batch_turns[T](items: Iterable[T], get_turn: Callable[[T], Turn]) -> Iterator[list[T]]:
    """Yield `items` in small batches. The items that precede a `LogError` are yielded before it."""
    sized_items = ((item, _estimate_characters(get_turn(item))) for item in items)
    return batch_by_size(sized_items, _BATCH_CHARACTERS)


def _estimate_characters(turn: Turn) -> int:
    """Only the texts that can be long are measured. A turn with a subagent ends its batch."""
    character_count = len(turn.prompt) + _CHARACTERS_PER_CALL * (1 + len(turn.model_calls))
    for call in turn.model_calls:
        for tool in call.tool_calls:
            character_count += _BATCH_CHARACTERS if tool.subagents else len(tool.output)
    return _BATCH_CHARACTERS if turn.subagents else character_count
