"""A session's documents, truncated to the limits of one Evaluate request.

An oversized turn has its texts truncated and then, if necessary, its tool calls split into parts. A
request contains its targets' turns and as many earlier turns as the limits allow. A session-level
request has its texts truncated and then, if necessary, omits middle turns. A request for a skill
evaluator also contains the later turns.
"""

import copy
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

from msgspec.structs import replace

from acreplay._util.garbage_collection import pause_garbage_collection
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.truncation import MIN_TEXT_LENGTH, find_first_fitting, list_candidate_lengths
from acreplay.evaluation.digests import compute_digests
from acreplay.evaluation.payload_parts import (
    MAX_TEXT_LENGTH,
    PayloadPart,
    PayloadSize,
    split_trace,
    sum_sizes,
)
from acreplay.model.telemetry import Trace
from acreplay.model.turns import Turn

_MIN_SESSION_TEXT_LENGTH = 4 * MIN_TEXT_LENGTH

type _Truncation = tuple[int, list[PayloadPart]]
"""A maximum text length, and the parts that are truncated to it."""


def _list_context_texts(turn: Turn) -> list[str]:
    """Return the model inputs of `turn` that are in no agent's prompt and no tool's output."""
    texts = []
    for agent in turn.agents():
        skill_outputs = "".join([tool.output for tool in agent.tool_calls if tool.skill_name])
        for call in agent.model_calls:
            texts += [prompt for prompt in call.prompts if prompt != agent.prompt]
            texts += [message.text for message in call.context if message.text not in skill_outputs]
    return texts


def _are_within_limits(sizes: Iterable[PayloadSize]) -> bool:
    return all(size.is_within_limits() for size in sizes)


def _find_truncation(
    min_length: int,
    is_predicted_to_fit: Callable[[int], bool],
    build_parts: Callable[[int], list[PayloadPart]],
    are_fitting: Callable[[list[PayloadPart]], bool],
) -> _Truncation | None:
    """Return the least truncation that fits, or None if not even that to `min_length` does.

    Building parts is slow, so the search runs on predictions and builds only their result. If that
    is too large, as when the limit on bytes decides, the search is repeated on built parts.
    """
    if not is_predicted_to_fit(min_length):
        return None
    lengths = [*(n for n in list_candidate_lengths(MAX_TEXT_LENGTH) if n > min_length), min_length]
    length = find_first_fitting(is_predicted_to_fit, lengths)
    build_parts = lru_cache(maxsize=1)(build_parts)
    if length > min_length and not are_fitting(build_parts(length)):
        shorter_lengths = lengths[lengths.index(length) + 1 :]
        length = find_first_fitting(lambda n: are_fitting(build_parts(n)), shorter_lengths)
    return (length, parts) if are_fitting(parts := build_parts(length)) else None


class SessionPayload:
    """The encoded `turns` of a session. `truncation_notes` describes each truncation so far."""

    @pause_garbage_collection()
    def __init__(self, turns: list[Turn], telemetry_format: TelemetryFormat) -> None:
        self.truncation_notes: dict[str, None] = {}
        self._turns = turns
        self._telemetry_format = telemetry_format
        self._oversized_traces: dict[int, Trace] = {}
        self.full_parts: list[PayloadPart] = []
        for turn_index, turn in enumerate(turns):
            trace = telemetry_format.build_trace(turn)
            self.full_parts.append(part := PayloadPart(trace, _list_context_texts(turn)))
            if not part.size.is_within_limits():
                self._oversized_traces[turn_index] = trace
        self.digests = compute_digests(turns, replace(telemetry_format, runtime=None))
        """For each turn, a hash of it and all earlier turns: the judge's possible input.

        The runtime is excluded, because it changes only resource attributes, which no judge reads.
        """

    @cached_property
    def runtime_keyed(self) -> SessionPayload | None:
        """This payload with `digests` that include the runtime, as older stored keys do."""
        if self._telemetry_format.runtime is None:
            return None
        payload = copy.copy(self)
        payload.digests = compute_digests(self._turns, self._telemetry_format)
        return payload

    @cached_property
    def _parts_by_turn(self) -> list[list[PayloadPart]]:
        return [
            self._truncate_turn(turn_index) if turn_index in self._oversized_traces else [part]
            for turn_index, part in enumerate(self.full_parts)
        ]

    @cached_property
    def _cumulative_sizes(self) -> list[PayloadSize]:
        return list(
            accumulate((parts[-1].size for parts in self._parts_by_turn), initial=PayloadSize())
        )

    def get_turn_parts(self, turn_index: int) -> list[PayloadPart]:
        """Return the parts of the turn at `turn_index`. The last represents the turn."""
        return self._parts_by_turn[turn_index]

    def _build_truncated_part(self, turn_index: int, max_length: int) -> PayloadPart:
        trace = self._oversized_traces.get(turn_index)
        trace = trace or self._telemetry_format.build_trace(self._turns[turn_index])
        return PayloadPart(trace, self.full_parts[turn_index].context_texts, max_length)

    @pause_garbage_collection()
    def _truncate_turn(self, turn_index: int) -> list[PayloadPart]:
        message = f"Turn {turn_index + 1} exceeds the limits: texts are truncated to "
        if result := self._truncate_turns(range(turn_index, turn_index + 1), MIN_TEXT_LENGTH):
            max_length, parts = result
            self.truncation_notes[f"{message}{max_length:,} characters."] = None
            return parts
        full_part, trace = self.full_parts[turn_index], self._oversized_traces[turn_index]
        span_ids = list(full_part.tool_span_ids.values())
        chunk_size = len(span_ids)
        while not (
            result := _truncate_subsets(full_part, split_trace(trace, span_ids, chunk_size))
        ):
            if chunk_size <= 1:
                subsets = split_trace(trace, span_ids, chunk_size)
                result = MIN_TEXT_LENGTH, [PayloadPart(t, (), MIN_TEXT_LENGTH) for t in subsets]
                break
            chunk_size = -(-chunk_size // 2)
        max_length, parts = result
        message += f"{max_length:,} characters. Its model calls are omitted."
        if len(parts) > 1:
            message += (
                f" Its tool calls are split into {len(parts)} parts; the last represents the turn."
            )
        self.truncation_notes[message] = None
        return parts

    def _truncate_turns(self, turn_indexes: range, min_length: int) -> _Truncation | None:
        """Truncate the texts of the turns at `turn_indexes`, so that together they fit."""
        full_parts = [self.full_parts[n] for n in turn_indexes]
        if not PayloadSize(sum_sizes(full_parts).document_count).is_within_limits():
            return None
        return _find_truncation(
            min_length,
            lambda length: _are_within_limits(
                accumulate(part.predict_size(length) for part in full_parts)
            ),
            lambda length: [self._build_truncated_part(n, length) for n in turn_indexes],
            lambda parts: sum_sizes(parts).is_within_limits(),
        )

    def get_range_size(self, start_index: int, end_index: int) -> PayloadSize:
        """Return the size of the turns from `start_index` to `end_index`, exclusive."""
        return self._cumulative_sizes[end_index] - self._cumulative_sizes[start_index]

    def select_context(
        self, turn_index: int, part: PayloadPart, *, include_later_turns: bool = False
    ) -> tuple[list[PayloadPart], PayloadSize]:
        """Return `part` of turn `turn_index` with the adjacent turns that are within the limits.

        Later turns have priority, because an agent follows a skill after it loads it.
        """
        end_index, turn_count = turn_index + 1, len(self._turns)

        def get_size(start_index: int, end_index: int) -> PayloadSize:
            earlier_size = self.get_range_size(start_index, turn_index)
            return earlier_size + part.size + self.get_range_size(turn_index + 1, end_index)

        if include_later_turns:
            end_index += bisect_left(
                range(end_index, turn_count),
                True,
                key=lambda n: not get_size(turn_index, n + 1).is_within_limits(),
            )
            if end_index < turn_count:
                self.truncation_notes["The last turns are omitted from a skill's context."] = None
        start_index = bisect_left(
            range(turn_index), True, key=lambda n: get_size(n, end_index).is_within_limits()
        )
        if start_index:
            self.truncation_notes[
                "The earliest turns are omitted from the context of later turns."
            ] = None
        parts = [parts[-1] for parts in self._parts_by_turn[start_index:end_index]]
        parts[turn_index - start_index] = part
        return parts, get_size(start_index, end_index)

    @cached_property
    def is_within_limits(self) -> bool:
        """Whether the whole session fits one request without truncation."""
        return sum_sizes(self.full_parts).is_within_limits()

    @cached_property
    @pause_garbage_collection()
    def judge_parts(self) -> list[PayloadPart]:
        """The whole session, truncated to a judge's token limit."""
        if self.is_within_limits:
            return self.full_parts
        if result := self._truncate_turns(range(len(self._turns)), _MIN_SESSION_TEXT_LENGTH):
            max_length, parts = result
            message = f"For session scores, texts are truncated to {max_length:,} characters."
            self.truncation_notes[message] = None
            return parts
        return self._select_outer_turns()

    def _build_minimal_part(self, turn_index: int) -> PayloadPart:
        if self.full_parts[turn_index].predict_size(_MIN_SESSION_TEXT_LENGTH).is_within_limits():
            part = self._build_truncated_part(turn_index, _MIN_SESSION_TEXT_LENGTH)
            if part.size.is_within_limits():
                return part
        return self.get_turn_parts(turn_index)[-1]

    def _select_outer_turns(self) -> list[PayloadPart]:
        """Select turns alternately from the end and the start of the session, up to the limits."""
        head, tail = 0, len(self._turns) - 1
        parts = {tail: self._build_minimal_part(tail)}
        size = parts[tail].size
        while head < tail:
            turn_index = head if head < len(self._turns) - tail else tail - 1
            part = self._build_minimal_part(turn_index)
            if not (size := size + part.size).is_within_limits():
                break
            parts[turn_index] = part
            head, tail = (head + 1, tail) if turn_index == head else (head, tail - 1)
        message = (
            f"For session scores, texts are truncated to {_MIN_SESSION_TEXT_LENGTH} characters"
        )
        omission = f", and turns {head + 1} to {tail} are omitted" if head < tail else ""
        self.truncation_notes[f"{message}{omission}."] = None
        return [parts[turn_index] for turn_index in sorted(parts)]


def _truncate_subsets(full_part: PayloadPart, subsets: Iterator[Trace]) -> _Truncation | None:
    """Truncate the texts of `subsets` of `full_part`, so that each of them fits."""
    traces = []
    for trace in subsets:
        if not full_part.predict_size(MIN_TEXT_LENGTH, trace).is_within_limits():
            return None
        traces.append(trace)
    return _find_truncation(
        MIN_TEXT_LENGTH,
        lambda length: _are_within_limits(full_part.predict_size(length, t) for t in traces),
        lambda length: [PayloadPart(trace, (), length) for trace in traces],
        lambda parts: _are_within_limits(part.size for part in parts),
    )
