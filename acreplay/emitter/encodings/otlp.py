"""Constants, histogram buckets and the cache shared by the OTLP JSON and protobuf encoders."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Literal

Signal = Literal["traces", "logs", "metrics"]

SPAN_KINDS = {"INTERNAL": 1, "CLIENT": 3}
STATUS_OK, STATUS_ERROR = 1, 2
DELTA_TEMPORALITY = 1
METRICS_SCOPE = "acreplay"
INT64_RANGE = range(-(2**63), 2**63)
MAX_DEPTH = 24
"""Deeper values are encoded as JSON text: protobuf parsers reject 100 levels, and a map uses 3."""

_MAX_CACHE_BYTES = 1 << 18

# The bucket boundaries that the GenAI conventions recommend for durations and token counts.
_SECOND_BOUNDS = [round(0.01 * 2**power, 2) for power in range(14)]
_TOKEN_BOUNDS = [float(4**power) for power in range(14)]
_BOUNDS_BY_UNIT = {
    "s": _SECOND_BOUNDS,
    "ms": [float(round(bound * 1000)) for bound in _SECOND_BOUNDS],
}


def get_bucket_bounds(unit: str) -> list[float]:
    return _BOUNDS_BY_UNIT.get(unit, _TOKEN_BOUNDS)


def count_by_bucket(unit: str, values: list[float]) -> list[int]:
    bounds = _BOUNDS_BY_UNIT.get(unit, _TOKEN_BOUNDS)
    counts = [0] * (len(bounds) + 1)
    for value in values:
        counts[bisect_left(bounds, value)] += 1
    return counts


class EncodingCache[Key](dict[Key, bytes]):
    """A size-limited cache of encoded values that repeat, such as names and system prompts.

    `True` and `1` are equal as keys. This is safe while all values of an attribute have one type.
    """

    __slots__ = ("_encode", "_size_bytes")

    def __init__(self, encode: Callable[[Key], bytes]) -> None:
        self._encode = encode
        self._size_bytes = 0

    def __missing__(self, key: Key) -> bytes:
        encoded = self._encode(key)
        self._size_bytes += len(encoded) + 100
        if self._size_bytes > _MAX_CACHE_BYTES:
            self.clear()
            self._size_bytes = 0
        else:
            self[key] = encoded
        return encoded
