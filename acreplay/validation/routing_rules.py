"""Rules for telemetry that CloudWatch must accept and that AWS must find under a Runtime."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from acreplay.emitter import limits
from acreplay.emitter.encodings.documents import Document
from acreplay.emitter.runtime import LOG_GROUP_PREFIX, Runtime
from acreplay.emitter.truncation import count_fields
from acreplay.errors import AcreplayError
from acreplay.model.events import encode_json
from acreplay.validation.content_rules import Violation, get_timestamp, is_valid_timestamp
from acreplay.validation.findings import Finding, build_finding
from acreplay.validation.span_parser import get_mapping, get_session_id, is_content_record, is_span
from acreplay.validation.telemetry_files import StoredDocument

_LOG_GROUP_ATTRIBUTE, _RESOURCE_ID_ATTRIBUTE = "aws.log.group.names", "cloud.resource_id"


def has_runtime_attributes(documents: Iterable[Document]) -> bool:
    resources = (get_mapping(document, "resource", "attributes") for document in documents)
    return any(
        ":bedrock-agentcore:" in str(resource.get(_RESOURCE_ID_ATTRIBUTE))
        or LOG_GROUP_PREFIX in str(resource.get(_LOG_GROUP_ATTRIBUTE))
        for resource in resources
    )


def check_routing(
    documents: list[Document], runtime: Runtime | None, now_ns: int
) -> Iterator[Finding]:
    """Yield the findings for one session. Resource and age violations are reported once each."""
    resource: Any = None
    reported: set[Violation] = set()
    for document in documents:
        session_violations = (
            []
            if isinstance(document, StoredDocument)
            else list(_check_age(get_timestamp(document), now_ns))
        )
        if (document_resource := get_mapping(document, "resource", "attributes")) != resource:
            session_violations += _check_resource(resource := document_resource, runtime)
        for rule, problem in [
            *_check_item(document),
            *[violation for violation in session_violations if violation not in reported],
        ]:
            yield build_finding(rule, document, problem)
        reported.update(session_violations)


def _check_item(document: Document) -> Iterator[Violation]:
    limit = limits.MAX_SPAN_BYTES if is_span(document) else limits.MAX_RECORD_BYTES
    if not isinstance(document, StoredDocument) and (size := len(encode_json(document))) > limit:
        yield "item-size", f"The size is {size:,} bytes, over the limit of {limit:,}."
    if is_span(document):
        if not document.get("kind"):
            yield "span-kind", "The span has no kind, which AWS's query requires."
    elif is_content_record(document):
        if not get_session_id(document):
            yield "record-session-id", "The record has no session.id."
        if (field_count := count_fields(document)) > limits.MAX_INSIGHTS_FIELDS:
            yield (
                "record-fields",
                f"The record has {field_count:,} fields; Logs Insights discovers only "
                f"{limits.MAX_INSIGHTS_FIELDS}.",
            )


def _check_age(timestamp: Any, now_ns: int) -> Iterator[Violation]:
    if not is_valid_timestamp(timestamp):
        return
    if timestamp < now_ns - limits.MAX_AGE:
        yield "age", "The timestamp is over 14 days old."
    elif timestamp < now_ns - limits.LOOKBACK_PERIOD:
        yield "look-back", "The timestamp is outside the 7-day lookback period of AWS's tools."
    elif timestamp > now_ns + limits.MAX_FUTURE_OFFSET:
        yield "age", "The timestamp is over 2 hours in the future."


def _check_resource(resource: dict[str, Any], runtime: Runtime | None) -> Iterator[Violation]:
    resource_id, declared_runtime = str(resource.get(_RESOURCE_ID_ATTRIBUTE, "missing")), None
    with suppress(AcreplayError):
        declared_runtime = Runtime.parse_arn(resource_id)
    if declared_runtime is None or declared_runtime.arn == resource_id:
        yield (
            "resource-id",
            f"{_RESOURCE_ID_ATTRIBUTE} is {resource_id}; expected a Runtime ARN with an endpoint.",
        )
    elif runtime and declared_runtime != runtime:
        yield (
            "resource-id",
            f"{_RESOURCE_ID_ATTRIBUTE} is {resource_id}; expected {runtime.resource_id}.",
        )
    if (runtime := runtime or declared_runtime) is None:
        return
    log_groups = resource.get(_LOG_GROUP_ATTRIBUTE, "missing")
    if runtime.log_group not in (
        log_groups if isinstance(log_groups, list) else str(log_groups).split("&")
    ):
        yield "log-group", f"{_LOG_GROUP_ATTRIBUTE} is {log_groups}; expected {runtime.log_group}."
    for name, expected in (
        ("service.name", runtime.service_name),
        ("aws.service.type", "gen_ai_agent"),
    ):
        if resource.get(name) != expected:
            yield "service", f"{name} is {resource.get(name, 'missing')}; expected {expected}."
