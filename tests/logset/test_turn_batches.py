import pytest
from msgspec.structs import replace

from acreplay.errors import LogError
from acreplay.logset.turn_batches import batch_turns
from tests.support.logs import load_golden


def list_batch_sizes(turns):
    return [len(batch) for batch in batch_turns(turns, lambda turn: turn)]


def test_large_turns_do_not_share_a_batch():
    [turn, _] = load_golden("trio_client").fold_turns()
    assert list_batch_sizes([turn] * 3) == [3]
    assert list_batch_sizes([replace(turn, prompt="x" * 10**6)] * 2) == [1, 1]
    turn.tool_calls[0].output = "x" * 10**6
    assert list_batch_sizes([turn] * 2) == [1, 1]


def test_turns_before_a_read_error_are_yielded():
    turns = load_golden("trio_client").fold_turns()

    def read_turns():
        yield from turns
        raise LogError("The log is damaged.")

    batches = batch_turns(read_turns(), lambda turn: turn)
    assert next(batches) == turns
    with pytest.raises(LogError, match="damaged"):
        next(batches)
