"""Sends spans and records to CloudWatch's OTLP endpoints, and metrics as EMF log events."""

import time
from operator import attrgetter
from typing import Any

import msgspec

from acreplay._util.formatting import format_single_line
from acreplay.emitter.encodings.emf import NAMESPACE, build_emf_events
from acreplay.emitter.limits import CLOUDWATCH_RECORD_LIMITS, CLOUDWATCH_SPAN_LIMITS
from acreplay.emitter.metrics import measure_turn
from acreplay.emitter.runtime import RECORDS_STREAM
from acreplay.errors import RequestRefusedError, UnavailableError
from acreplay.eventlog.export_state import Rejection
from acreplay.export.destination import (
    Channel,
    Destination,
    DestinationConfig,
    Item,
    RetentionLimits,
)
from acreplay.export.otlp import OtlpChannel
from acreplay.export.responses import count_rejected_events
from acreplay.export.settings import Export
from acreplay.model.telemetry import Trace
from acreplay.model.turns import Turn
from acreplay.transport.aws import AwsError, AwsSession, parse_error
from acreplay.transport.http import (
    RETRYABLE_STATUSES,
    HttpClient,
    HttpResponse,
    RetryObserver,
    redact_url,
)

SPANS_STREAM = "spans"
SHARED_SPANS_GROUP = "aws/spans"
_ALREADY_EXISTS_CODE = "ResourceAlreadyExistsException"


def find_log_group(aws: AwsSession, name: str) -> dict[str, Any] | None:
    response = aws.call_operation("logs", "describe_log_groups", logGroupNamePrefix=name)
    groups = response.get("logGroups", [])
    return next((group for group in groups if group["logGroupName"] == name), None)


class CloudWatchDestination(Destination):
    creates_resources = True

    def __init__(self, export: Export, dry_run: bool) -> None:
        self.requested_format = self._format = export.telemetry_format
        assert self._format.runtime is not None
        self.live_tenant = self._log_group = self._format.runtime.log_group
        self._dry_run = dry_run
        # The default quota of PutLogEvents and of the OTLP logs endpoint is 5,000 requests per
        # second for each account and region. The account's other writers keep most of it.
        self.max_requests_per_second = 1000
        self._aws = AwsSession(
            self._format.runtime.region, export.get_timeout(), export.retry_timeout
        )
        endpoint = redact_url(self._aws.get_client("logs").meta.endpoint_url)
        endpoint_suffix = "" if ".amazonaws.com" in endpoint else f" at {endpoint}"
        self.name = f"{self._format.runtime.resource_id.rpartition(':')[0]}{endpoint_suffix}"

    def _resolve_config(self) -> DestinationConfig:
        notes: list[str] = []
        try:
            retention = self._prepare_log_groups(notes)
        except AwsError as error:
            raise UnavailableError(f"{error} Run 'acreplay doctor' to diagnose it.") from None
        record_headers = self._build_headers(RECORDS_STREAM) | {"x-aws-metric-namespace": NAMESPACE}
        span_headers = {} if self._format.is_split else self._build_headers(SPANS_STREAM)
        channels = (
            OtlpChannel(
                "traces",
                CLOUDWATCH_SPAN_LIMITS,
                self._aws.create_http_client("xray", "/v1/traces"),
                span_headers,
            ),
            OtlpChannel(
                "logs",
                CLOUDWATCH_RECORD_LIMITS,
                self._aws.create_http_client("logs", "/v1/logs"),
                record_headers,
            ),
            EmfChannel(self._aws.create_http_client("logs", "/"), self._log_group),
        )
        return DestinationConfig(self._format, channels, retention, tuple(notes))

    def _build_headers(self, stream: str) -> dict[str, str]:
        return {"x-aws-log-group": self._log_group, "x-aws-log-stream": stream}

    def _prepare_log_groups(self, notes: list[str]) -> RetentionLimits:
        """Create the missing log group and streams, and return the groups' retention limits."""
        group = find_log_group(self._aws, self._log_group)
        if group is None:
            notes.append(
                f"{'Would create' if self._dry_run else 'Created'} the log group {self._log_group}."
            )
            self._create_resource("create_log_group")
            # DescribeLogGroups is eventually consistent, so it may omit the new group.
            group = find_log_group(self._aws, self._log_group)
        groups = [group or {"creationTime": time.time_ns() // 10**6}]
        self._create_resource("create_log_stream", logStreamName=RECORDS_STREAM)
        if not self._format.is_split:
            self._create_resource("create_log_stream", logStreamName=SPANS_STREAM)
        elif shared_group := find_log_group(self._aws, SHARED_SPANS_GROUP):
            groups.append(shared_group)
        return RetentionLimits(
            max(group["creationTime"] for group in groups) * 10**6,
            min(
                (group["retentionInDays"] for group in groups if "retentionInDays" in group),
                default=None,
            ),
        )

    def _create_resource(self, operation: str, **parameters: str) -> None:
        try:
            if not self._dry_run:
                self._aws.call_operation(
                    "logs", operation, logGroupName=self._log_group, **parameters
                )
        except AwsError as error:
            if error.code != _ALREADY_EXISTS_CODE:
                raise


class EmfChannel(Channel):
    def __init__(self, http_client: HttpClient, log_group: str) -> None:
        super().__init__("metrics", CLOUDWATCH_RECORD_LIMITS)
        self._http_client = http_client
        self._log_group = log_group

    def encode_items(self, turn: Turn, trace: Trace) -> list[Item]:
        return [
            Item(trace.resource, "", points.time, points.time, msgspec.json.encode(event))
            for points in measure_turn(turn)
            for event in build_emf_events(points, trace.resource)
        ]

    def send_items(self, items: list[Item], observer: RetryObserver) -> Rejection | None:
        events = [
            {"timestamp": item.end_ns // 10**6, "message": item.data.decode()}
            for item in sorted(items, key=attrgetter("end_ns"))
        ]
        body = {
            "logGroupName": self._log_group,
            "logStreamName": RECORDS_STREAM,
            "logEvents": events,
        }
        headers = {
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": "Logs_20140328.PutLogEvents",
            "x-amzn-logs-format": "json/emf",
        }
        response = self._http_client.post_with_retries(
            msgspec.json.encode(body), headers, retry=_is_retryable, observer=observer
        )
        if response.status != 200:
            code, message = parse_error(response)
            error_type = (
                RequestRefusedError if code == "InvalidParameterException" else UnavailableError
            )
            raise error_type(f'logs:PutLogEvents failed with {code}: "{message}"')
        if (rejected_count := count_rejected_events(response.body, len(events))) is None:
            text = format_single_line(response.body[:10_000].decode(errors="replace"), 300)
            raise UnavailableError(
                "logs:PutLogEvents returned HTTP 200 with a body that is not its response: "
                f'"{text}" Check the proxy variables and AWS_ENDPOINT_URL.'
            )
        if rejected_count:
            cause = "PutLogEvents: the timestamp is too old, too new or past the retention."
            return Rejection(cause, rejected_count)
        return None


def _is_retryable(response: HttpResponse) -> bool:
    """Whether `response` is transient. The Logs API reports throttling as HTTP 400."""
    if response.status == 400:
        return parse_error(response)[0] == "ThrottlingException"
    return response.status in (500, *RETRYABLE_STATUSES)
