"""Replays a golden and compares the telemetry with its expectation files."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from acreplay._util.atomic_write import write_atomically
from acreplay._util.json_files import parse_json_values
from acreplay.testing.goldens.diff import ABSENT, Difference, find_differences
from acreplay.testing.goldens.storage import EVENTS_FILE, Golden, read_json_values


def check_golden(directory: Path, *, update: bool = False) -> list[Difference | str]:
    """Return the problems of the golden in `directory`. `update` rewrites stale expectations."""
    if not (directory / EVENTS_FILE).is_file():
        return [f"{EVENTS_FILE} is missing. Restore it, or remove the directory."]
    problems: list[Difference | str] = []
    for name, actual in Golden.read(directory).build_expectations().items():
        path = directory / name
        if path.is_file() and path.read_bytes() == actual:
            continue
        if update:
            write_atomically(path, actual)
        elif path.is_file():
            problems += _compare_documents(
                read_json_values(path), parse_json_values(actual.decode(), path)
            )
        else:
            problems.append(f"{name} is missing. Write it with --update.")
    return problems


def _compare_documents(expected: Iterable[Any], actual: Iterable[Any]) -> Iterable[Difference]:
    expected_documents, actual_documents = _index_by_location(expected), _index_by_location(actual)
    for location in expected_documents | actual_documents:
        yield from find_differences(
            location,
            "",
            expected_documents.get(location, ABSENT),
            actual_documents.get(location, ABSENT),
        )


def _index_by_location(documents: Iterable[Any]) -> dict[str, Any]:
    """Key `documents` by turn and span, so that an insertion does not shift the other keys."""
    turn_numbers: dict[str, int] = {}
    span_locations: dict[tuple[int, str], str] = {}
    location_counts: Counter[str] = Counter()
    documents_by_location = {}
    for document in documents:
        turn = 0
        match document:
            case {"traceId": str(trace_id), "name": name}:
                turn = turn_numbers.setdefault(trace_id, len(turn_numbers) + 1)
                location = f"turn {turn}, span {name}"
            case {
                "traceId": str(trace_id),
                "spanId": str(span_id),
                "attributes": {"event.name": event},
            }:
                span_location = span_locations.get(
                    (turn_numbers.get(trace_id, 0), span_id), "no span"
                )
                location = f"{span_location}, record {event}"
            case {
                "_aws": {
                    "Timestamp": int(time),
                    "CloudWatchMetrics": [{"Metrics": [first_metric, *_]}],
                }
            }:
                turn_number = turn_numbers.setdefault(str(time), len(turn_numbers) + 1)
                name = first_metric.get("Name") if isinstance(first_metric, dict) else first_metric
                location = f"turn {turn_number}, metrics from {name}"
            case _:
                location = "unknown line"
        location_counts[location] += 1
        location += f" ({location_counts[location]})" if location_counts[location] > 1 else ""
        if turn:
            span_locations[turn, str(document.get("spanId"))] = location
        documents_by_location[location] = document
    return documents_by_location
