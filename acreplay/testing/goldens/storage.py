"""Reads and writes a golden's directory.

`events.jsonl` contains a header, then each recording's events, starting at `recorder/started`.
`telemetry.jsonl` and `metrics.jsonl` contain their `--format docs` and `--format emf` output.
Format 2 adds options, request parameters and the user's texts to the events. Each is optional, so
format 1 needs no conversion.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path
from typing import Any

import msgspec

from acreplay._util.atomic_write import replace_atomically
from acreplay._util.json_files import parse_json_values, read_text
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings.jsonl import OutputFormat, encode_json_lines
from acreplay.emitter.fold import Fold
from acreplay.emitter.fold.tool_registry import RegisteredTool
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError
from acreplay.logset.turn_batches import batch_turns
from acreplay.model import event_kinds
from acreplay.model.events import Event, encode_json
from acreplay.model.turns import Turn

FORMAT_VERSION = 2
EVENTS_FILE = "events.jsonl"
EXPECTATION_FILES: dict[str, OutputFormat] = {"telemetry.jsonl": "docs", "metrics.jsonl": "emf"}
MAX_BYTES = 256 << 20

_encode_lines = msgspec.json.Encoder().encode_lines


class _Header(msgspec.Struct):
    acreplay_golden: int
    style: str = TelemetryFormat().name


class DecodedEvent(msgspec.Struct):
    """An event with its body decoded."""

    kind: str
    time: int
    body: Any


@dataclass
class Golden:
    recordings: list[list[DecodedEvent]]
    telemetry_format: TelemetryFormat = field(default_factory=TelemetryFormat)

    @classmethod
    def read(cls, directory: Path) -> Golden:
        path = directory / EVENTS_FILE
        values = read_json_values(path)
        try:
            header = msgspec.convert(values[0] if values else None, _Header)
            if header.acreplay_golden > FORMAT_VERSION:
                raise AcreplayError(
                    f"{path} has format {header.acreplay_golden}, and this acreplay reads up to "
                    f"{FORMAT_VERSION}. Upgrade acreplay."
                )
            decoded_events = msgspec.convert(values[1:], list[DecodedEvent])
            golden = cls([], TelemetryFormat().with_name(header.style))
        except ValueError as error:
            raise AcreplayError(
                f"Invalid golden {path}: {error}. Restore it, or run 'acreplay golden add' again."
            ) from None
        for event in decoded_events:
            if event.kind == event_kinds.STARTED or not golden.recordings:
                golden.recordings.append([])
            golden.recordings[-1].append(event)
        return golden

    def iter_events(self) -> Iterator[list[Event]]:
        """Yield the events of each recording."""
        for decoded_events in self.recordings:
            yield [
                Event(n, event.time, event.kind, encode_json(event.body))
                for n, event in enumerate(decoded_events)
            ]

    def fold_turns(self) -> list[Turn]:
        return _fold_masked_turns(self.iter_events())

    def get_tool_definitions(self) -> dict[str, RegisteredTool]:
        """Return the definition of every tool available to an agent, called or not."""
        folds = (fold for fold, _ in _fold_recordings(self.iter_events()))
        return {name: tool for fold in folds for name, tool in fold.definitions.items()}

    def build_expectations(self) -> dict[str, bytes]:
        """Return the content of each expectation file, as this version emits it."""
        turns = self.fold_turns()
        return {
            name: b"".join(_encode_turns(turns, self.telemetry_format, output_format))
            for name, output_format in EXPECTATION_FILES.items()
        }

    def write(self, directory: Path) -> None:
        write_golden(directory, list(self.iter_events()), self.telemetry_format)


def write_golden(
    directory: Path, recordings: list[list[Event]], telemetry_format: TelemetryFormat
) -> list[Turn]:
    """Write the sanitized `recordings` and their telemetry to `directory`. Return their turns."""
    turns = _fold_masked_turns(recordings)
    chunks_by_name = {EVENTS_FILE: _encode_events(recordings, telemetry_format)} | {
        name: _encode_turns(turns, telemetry_format, output_format)
        for name, output_format in EXPECTATION_FILES.items()
    }
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as replacements:  # No file is replaced until all are written.
        for name, chunks in chunks_by_name.items():
            temporary_path = replacements.enter_context(replace_atomically(directory / name))
            with temporary_path.open("wb") as file:
                file.writelines(chunks)
    return turns


def _encode_events(
    recordings: list[list[Event]], telemetry_format: TelemetryFormat
) -> Iterator[bytes]:
    yield encode_json(_Header(FORMAT_VERSION, telemetry_format.name)) + b"\n"
    for events in batched(chain.from_iterable(recordings), 100, strict=False):
        yield _encode_lines([DecodedEvent(e.kind, e.time, msgspec.Raw(e.body)) for e in events])


def _encode_turns(
    turns: list[Turn], telemetry_format: TelemetryFormat, output_format: OutputFormat
) -> Iterator[bytes]:
    for batch in batch_turns(turns, lambda turn: turn):
        yield encode_json_lines(batch, telemetry_format, output_format)


def _fold_recordings(recordings: Iterable[list[Event]]) -> Iterator[tuple[Fold, list[Turn]]]:
    for recording_number, events in enumerate(recordings, 1):
        fold = Fold(f"golden-{recording_number}")
        items = [*fold.feed_events(events), *fold.finish_open_turns()]
        yield fold, [item for item in items if isinstance(item, Turn)]


def _fold_masked_turns(recordings: Iterable[list[Event]]) -> list[Turn]:
    privacy = Privacy()
    return [privacy.mask_turn(turn) for _, turns in _fold_recordings(recordings) for turn in turns]


def read_json_values(path: Path) -> list[Any]:
    return list(parse_json_values(read_text(path, MAX_BYTES), path))


def find_goldens(directory: Path) -> list[Path]:
    """Return the goldens in or under `directory`, including any without an events file."""
    if not directory.is_dir():
        raise AcreplayError(f"{directory} is not a directory. Pass a directory of goldens.")
    names: Iterable[str] = (EVENTS_FILE, *EXPECTATION_FILES)
    return sorted({path.parent for name in names for path in directory.rglob(name)})
