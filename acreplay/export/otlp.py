"""Sends one signal over OTLP/HTTP. Unlike the standard exporters, it parses partial successes."""

import gzip
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec.structs import replace

from acreplay._util.formatting import format_single_line
from acreplay.emitter.encodings.documents import build_document
from acreplay.emitter.encodings.otlp import METRICS_SCOPE, Signal
from acreplay.emitter.limits import RequestLimits
from acreplay.emitter.metrics import measure_turn
from acreplay.emitter.truncation import truncate_to_field_limit, truncate_to_limit
from acreplay.errors import RequestRefusedError, UnavailableError
from acreplay.eventlog.export_state import Rejection
from acreplay.export.destination import Channel, Item
from acreplay.export.responses import parse_otlp_response
from acreplay.model.body_templates import WHOLE_BODY
from acreplay.model.telemetry import LogRecord, Resource, Trace
from acreplay.model.turns import Turn
from acreplay.transport.http import HttpClient, HttpResponse, RetryObserver, redact_url

_RESERVED_RESOURCE_FIELDS = 11
"""The resource attributes for which `RequestLimits.body_fields` leaves capacity."""
_REMEDIES = {
    401: "Check the credentials.",
    403: "Check the credentials and their permissions.",
    404: "Check the URL.",
}


def encode_otlp_items(
    signal: Signal, turn: Turn, trace: Trace, encoding: ModuleType, limits: RequestLimits
) -> list[Item]:
    """Return the items of `turn` in `encoding`. Only a truncated item retains its source."""
    resource = trace.resource
    if signal == "metrics":
        return [
            Item(resource, METRICS_SCOPE, points.time, points.time, data)
            for points in measure_turn(turn)
            for data in encoding.encode_metrics(points)
        ]
    encode = encoding.encode_span if signal == "traces" else encoding.encode_record
    sources: Sequence[Any] = trace.spans if signal == "traces" else trace.records
    if signal == "traces":
        items = [
            Item(resource, span.scope, span.start, span.end, encode(span)) for span in trace.spans
        ]
    else:
        items = [
            Item(resource, record.scope, record.time, record.time, encode(record))
            for record in trace.records
        ]
    if limits.body_fields and (extra_count := len(resource.items) - _RESERVED_RESOURCE_FIELDS) > 0:
        limits = replace(limits, body_fields=limits.body_fields - extra_count)
    # A field takes 8 bytes or more, and escapes make a text at most 6 times as long.
    unchecked_bytes = 8 * limits.body_fields if limits.body_fields else limits.item_bytes // 6
    for item, source in zip(items, sources, strict=True):
        if (
            len(item.data) > unchecked_bytes
            and (truncated := _truncate_source(source, item, encode, limits)) is not source
        ):
            item.source, item.data, item.is_truncated = truncated, encode(truncated), True
    return items


def _truncate_source(
    source: Any, item: Item, encode: Callable[[Any], bytes], limits: RequestLimits
) -> Any:
    """Return `source` within `limits`, both as it is encoded and as CloudWatch stores it."""

    def measure_size(source: Any) -> int:
        return max(len(encode(source)), len(msgspec.json.encode(build_document(source, {}))))

    if limits.body_fields and _may_exceed_field_limit(source, limits.body_fields):
        source = truncate_to_field_limit(source, limits.body_fields)
    if len(item.data) > limits.item_bytes // 6 and measure_size(source) > limits.item_bytes:
        return truncate_to_limit(source, measure_size, limits.item_bytes)
    return source


def _may_exceed_field_limit(record: LogRecord, limit: int) -> bool:
    """Only I/O records are limited. Their templates have at most two fields for each argument."""
    may_be_large = record.template is WHOLE_BODY or 2 * len(record.arguments) > limit
    return may_be_large and "input" in record.build_body()


class OtlpEncodingChannel(Channel):
    """Encodes OTLP requests for any transport. Errors never quote one of `secrets`."""

    def __init__(
        self, signal: Signal, limits: RequestLimits, secrets: Iterable[str], use_json: bool = False
    ) -> None:
        super().__init__(signal, limits)
        self._encoding = _import_encoding(use_json)
        self._secrets = {part for value in secrets for part in (value, *value.split()) if part}

    @abstractmethod
    def probe_support(self) -> bool:
        """Send an empty request, and return whether the backend accepts this signal."""

    @abstractmethod
    def send_items(self, items: list[Item], observer: RetryObserver | None) -> Rejection | None: ...

    def encode_items(self, turn: Turn, trace: Trace) -> list[Item]:
        return encode_otlp_items(self.signal, turn, trace, self._encoding, self.limits)

    def _encode_request(self, items: list[Item]) -> bytes:
        groups: dict[Resource, dict[str, list[bytes]]] = {}
        for resource, resource_items in groupby(items, attrgetter("resource")):
            items_by_scope = groups.setdefault(resource, defaultdict(list))
            for item in resource_items:
                items_by_scope[item.scope].append(item.data)
        request: bytes = self._encoding.encode_request(self.signal, groups)
        return request

    def _parse_rejection(self, url: str, status: str, body: bytes) -> Rejection | None:
        """Return the partial success in the `body` of a successful response."""
        if (result := parse_otlp_response(body)) is None:
            quoted_body = self._quote_redacted(body[:10_000].decode(errors="replace"))
            raise UnavailableError(
                f"{url} returned {status} with a body that is not an OTLP response: "
                f"{quoted_body} Check the URL and the credentials."
            )
        rejected_count, message = result
        if not rejected_count:
            return None
        return Rejection(f"{url}: {self._quote_redacted(message)}", rejected_count)

    def _quote_redacted(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[header]", text)
        return f'"{format_single_line(text, 300)}"' if text.strip() else "no error message."


class OtlpChannel(OtlpEncodingChannel):
    """Sends `headers` with every request. `redact_headers` removes their values from errors."""

    def __init__(
        self,
        signal: Signal,
        limits: RequestLimits,
        http_client: HttpClient,
        headers: Mapping[str, str],
        *,
        use_json: bool = False,
        use_gzip: bool = False,
        redact_headers: bool = False,
    ) -> None:
        query_values = [value for _, value in parse_qsl(urlsplit(http_client.url).query)]
        secrets = (*headers.values(), *query_values) if redact_headers else ()
        super().__init__(signal, limits, secrets, use_json)
        self._http_client = http_client
        self._use_gzip = use_gzip
        self._headers = {**headers, "Content-Type": self._encoding.CONTENT_TYPE}
        if use_gzip:
            self._headers["Content-Encoding"] = "gzip"

    def probe_support(self) -> bool:
        response = self._post_items([], None)
        return response.status not in (404, 405, 501) and not _is_html(response)

    def send_items(self, items: list[Item], observer: RetryObserver | None) -> Rejection | None:
        response, url = self._post_items(items, observer), redact_url(self._http_client.url)
        if not 200 <= response.status < 300:
            quoted_message = self._quote_redacted(_parse_error_message(response))
            cause = f"{url} returned HTTP {response.status}: {quoted_message}"
            if response.status in (400, 413):
                raise RequestRefusedError(cause)
            raise UnavailableError(f"{cause} {_REMEDIES.get(response.status, '')}".strip())
        return self._parse_rejection(url, f"HTTP {response.status}", response.body)

    def _post_items(self, items: list[Item], observer: RetryObserver | None) -> HttpResponse:
        body = self._encode_request(items)
        return self._http_client.post_with_retries(
            gzip.compress(body, 1) if self._use_gzip else body, self._headers, observer=observer
        )


def _import_encoding(use_json: bool) -> ModuleType:
    if use_json:
        from acreplay.emitter.encodings import otlp_json

        return otlp_json
    from acreplay.emitter.encodings import otlp_proto

    return otlp_proto


def _is_html(response: HttpResponse) -> bool:
    return (
        response.headers.get("Content-Type", "").startswith("text/html") and b"<" in response.body
    )


def _parse_error_message(response: HttpResponse) -> str:
    """Return the message of an error body: JSON, plain text, or a protobuf `Status`."""
    text = response.body[:10_000].decode(errors="ignore")
    with suppress(ValueError, AttributeError, RecursionError):
        body = msgspec.json.decode(response.body)
        return str(body.get("message") or body.get("Message") or text)
    if "protobuf" in response.headers.get("Content-Type", ""):
        # The message is the only text field, so it is the longest printable run.
        return max(re.split(r"[\x00-\x1f]", text), key=len)
    return text
