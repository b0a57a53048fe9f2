"""Reads flat documents, CloudWatch Logs exports and OTLP/JSON files into flat documents."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from acreplay._util.json_files import parse_json_values, read_text
from acreplay.emitter.encodings.documents import Document
from acreplay.errors import AcreplayError
from acreplay.validation.span_parser import (
    JUDGED_KINDS,
    get_declared_kind,
    get_ids,
    get_session_id,
    is_content_record,
    is_span,
)

MAX_FILE_BYTES = 512 << 20

# An export to S3 prefixes each message with a timestamp.
_TIME_PREFIX = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_CSV_HEADER = re.compile(r'\s*(?:"?[@\w.]+"?,)*"?@?message"?[,\r\n]')
_CONTAINER_KEYS = ("evaluationInput", "sessionSpans", "spans", "events", "logEvents", "results")
_SPAN_KINDS = ("", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")


class StoredDocument(dict[str, Any]):
    """A document that was downloaded from CloudWatch Logs, which therefore accepted it."""


def read_documents(path: Path) -> list[Document]:
    """Return the spans and span records in `path`, skipping metrics and ordinary log lines."""
    text = read_text(path, MAX_FILE_BYTES)
    values: Any
    if _CSV_HEADER.match(text):
        csv.field_size_limit(MAX_FILE_BYTES)
        values = csv.DictReader(io.StringIO(text.lstrip(), newline=""))
    elif _TIME_PREFIX.match(text.lstrip()):
        values = [{"message": message} for message in _TIME_PREFIX.split(text)]
    else:
        values = parse_json_values(text, path)
    try:
        return [document for value in values for document in _extract_documents(value)]
    except (AttributeError, KeyError, TypeError, ValueError, csv.Error) as error:
        raise AcreplayError(
            f"{path} is not well-formed OTLP/JSON or CSV ({error!r}). Export it again."
        ) from None


def _extract_documents(value: Any) -> Iterator[Document]:
    match value:
        case list():
            for item in value:
                yield from _extract_documents(item)
        case str():
            with suppress(json.JSONDecodeError):
                yield from _extract_documents(json.loads(value))
        case {"resourceSpans": groups}:
            yield from _flatten_otlp_groups(groups, "scopeSpans", "spans")
        case {"resourceLogs": groups}:
            yield from filter(
                _is_telemetry, _flatten_otlp_groups(groups, "scopeLogs", "logRecords")
            )
        case dict() if _is_telemetry(value):
            yield value
        case {"field": "@message", "value": message} | {"@message": message} | {"message": message}:
            yield from map(StoredDocument, _extract_documents(message))
        case dict():
            yield from _extract_documents(
                [value[name] for name in _CONTAINER_KEYS if name in value]
            )


def _is_telemetry(document: Document) -> bool:
    if is_span(document):
        return not document.keys().isdisjoint(("traceId", "spanId", "startTimeUnixNano"))
    return bool(document.get("spanId")) or is_content_record(document)


def _flatten_otlp_groups(groups: Any, scopes_key: str, items_key: str) -> Iterator[Document]:
    for group in groups:
        resource = {
            "attributes": _decode_attributes(group.get("resource", {}).get("attributes", ()))
        }
        for scope_group in group.get(scopes_key, ()):
            for item in scope_group.get(items_key, ()):
                document = _flatten_otlp_item(item) | {
                    "scope": scope_group.get("scope"),
                    "resource": resource,
                }
                yield (
                    document
                    if items_key == "spans"
                    else document | {"body": _decode_any_value(item.get("body", {}))}
                )


def _flatten_otlp_item(item: dict[str, Any]) -> Document:
    document = item | {name: int(time) for name, time in item.items() if name.endswith("UnixNano")}
    document["attributes"] = _decode_attributes(item.get("attributes", ()))
    if "events" in item:
        document["events"] = [_flatten_otlp_item(event) for event in item["events"]]
    if item.get("kind") in range(len(_SPAN_KINDS)):
        document["kind"] = _SPAN_KINDS[item["kind"]]
    return document


def _decode_attributes(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _decode_any_value(pair.get("value", {})) for pair in pairs}


def _decode_any_value(value: dict[str, Any]) -> Any:
    match value:
        case {"kvlistValue": container}:
            return _decode_attributes(container.get("values", ()))
        case {"arrayValue": container}:
            return [_decode_any_value(item) for item in container.get("values", ())]
        case {"intValue": number}:
            return int(number)
    return next(iter(value.values()), None)


def group_by_session(documents: list[Document]) -> dict[str, list[Document]]:
    """Group `documents` by the first session ID in their trace, and drop redelivered duplicates."""
    session_ids_by_trace: dict[str, str] = {}
    for document in documents:
        if session_id := get_session_id(document):
            session_ids_by_trace.setdefault(get_ids(document)[0], session_id)
    documents_by_session: dict[str, list[Document]] = {}
    seen_documents: set[str] = set()
    for document in documents:
        if (text := json.dumps(document, sort_keys=True)) not in seen_documents:
            seen_documents.add(text)
            documents_by_session.setdefault(
                session_ids_by_trace.get(get_ids(document)[0], ""), []
            ).append(document)
    # If any trace has a session ID, ignore unrelated traces without one, such as health checks.
    if (
        session_ids_by_trace
        and "" in documents_by_session
        and not _has_evaluation_content(documents_by_session[""])
    ):
        del documents_by_session[""]
    return documents_by_session


def _has_evaluation_content(documents: list[Document]) -> bool:
    return any(
        get_declared_kind(document) in JUDGED_KINDS or is_content_record(document)
        for document in documents
    )
