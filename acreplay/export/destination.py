"""The interface between the exporter and a telemetry backend."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings.otlp import Signal
from acreplay.emitter.limits import RequestLimits
from acreplay.errors import UnavailableError
from acreplay.eventlog.export_state import Rejection
from acreplay.model.telemetry import Resource, Trace
from acreplay.model.turns import Turn

if TYPE_CHECKING:
    from acreplay.transport.http import RetryObserver


class Item(Struct, gc=False):
    """One encoded span, record or metric. `source` is its unencoded form, if that is retained."""

    resource: Resource
    scope: str
    start_ns: int
    end_ns: int
    data: bytes
    source: Any = None
    is_truncated: bool = False


class Channel(ABC):
    """Encodes and sends one signal to a destination."""

    def __init__(self, signal: Signal, limits: RequestLimits) -> None:
        self.signal = signal
        self.limits = limits

    @abstractmethod
    def encode_items(self, turn: Turn, trace: Trace) -> list[Item]:
        """Return the items of `turn` in a deterministic order, each within `limits`."""

    @abstractmethod
    def send_items(self, items: list[Item], observer: RetryObserver) -> Rejection | None:
        """Send one request, with retries. Raises `RequestRefusedError` or `UnavailableError`."""


@dataclass(frozen=True)
class RetentionLimits:
    """The bounds on the age of the events that a destination's queries return."""

    created_ns: int = 0
    """The creation time of the newest log group."""
    retention_days: int | None = None


@dataclass(frozen=True)
class DestinationConfig:
    """The format, channels and limits that were determined by querying a destination."""

    telemetry_format: TelemetryFormat
    channels: tuple[Channel, ...]
    retention: RetentionLimits | None = None
    notes: tuple[str, ...] = ()


class Destination(ABC):
    name: str
    """The endpoint. It is stored and displayed, and contains no credential."""
    tenant: str | None = None
    """With `name`, the key in the export state, if one endpoint can serve several tenants."""
    live_tenant: str | None = None
    """The tenant under which live providers export to the same backend."""
    requested_format: TelemetryFormat
    creates_resources: bool = False
    """Whether resolving `config` can create something, which only one process may then do."""
    max_requests_per_second: float = math.inf
    """The limit for all signals and all processes of one export."""

    @property
    def is_resolved(self) -> bool:
        return "config" in vars(self)

    def get_expected_format(self) -> TelemetryFormat:
        """Return the format to compare earlier exports with, without a request."""
        return self.requested_format

    @cached_property
    def config(self) -> DestinationConfig:
        """Resolved on first use, so an export with nothing to send makes no request."""
        return self._resolve_config()

    def prepare_eagerly(self) -> tuple[str, ...]:
        """Resolve `config` now, so that a new log group predates the next turn. Return its notes.

        A failure is ignored, because the first pass with something to send reports it.
        """
        with suppress(UnavailableError):
            return self.config.notes
        return ()

    @abstractmethod
    def _resolve_config(self) -> DestinationConfig: ...
