"""A thread-safe S3 client for many small objects. All keys are relative to the archive's prefix.

botocore supplies the credentials and the endpoint. Requests bypass its client, whose validation,
endpoint rules and event hooks take most of the CPU time of a small object.
"""

import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from acreplay._util.formatting import format_single_line
from acreplay.archive.location import ArchiveLocation
from acreplay.errors import LogError, UnavailableError

if TYPE_CHECKING:
    from acreplay.transport.s3 import S3Connection, S3Response

MAX_REQUESTS_IN_FLIGHT = 64
_INITIAL_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 5.0
_RETRYABLE_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_REMEDIES = {
    "AccessDenied": "Allow {action} on {location}/* for these credentials.",
    "NoSuchBucket": "Check the bucket's name, or create it.",
    "InvalidAccessKeyId": "Check the AWS credentials.",
    "SignatureDoesNotMatch": "Check the AWS credentials.",
    "ExpiredToken": "Log in again.",
    "RequestTimeTooSkewed": "Correct this machine's clock.",
}


class ArchiveError(LogError, UnavailableError):
    """A request to an archive failed. `code` is S3's error code, or empty without a response."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class ObjectInfo:
    key: str
    size: int
    modified_ns: int
    etag: str


@dataclass(frozen=True, slots=True)
class StoredObject:
    data: bytes
    etag: str


class ArchiveClient:
    """Connects at the first request. Methods raise `ArchiveError`. Instances can be pickled."""

    def __init__(
        self, location: ArchiveLocation, *, timeout: float = 30.0, retry_timeout: float = 20.0
    ) -> None:
        self.location = location
        self._timeout = timeout
        self._retry_timeout = retry_timeout
        self._lock = threading.Lock()
        self._connection: S3Connection | None = None
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_connection": None, "_pid": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def get_object(self, key: str) -> StoredObject | None:
        """Return the object, or None if `key` does not exist."""
        response = self._send_with_retries("s3:GetObject", "GET", key)
        if response.status == 404 and _parse_error(response)[0] == "NoSuchKey":
            return None
        self._check_status("s3:GetObject", response)
        return StoredObject(response.body, response.headers.get("ETag", ""))

    def put_object(
        self, key: str, data: bytes, *, if_absent: bool = False, if_match: str | None = None
    ) -> str | None:
        """Return the new ETag, or None if the condition `if_absent` or `if_match` is false.

        After a lost response, the retry fails its condition because of this call's own write. A
        caller that must tell the two cases apart reads the object and compares it with `data`.
        """
        headers = {"If-None-Match": "*"} if if_absent else {}
        headers |= {"If-Match": if_match} if if_match else {}
        response = self._send_with_retries("s3:PutObject", "PUT", key, headers=headers, body=data)
        if response.status == 412 or (if_match and _parse_error(response)[0] == "NoSuchKey"):
            return None
        self._check_status("s3:PutObject", response)
        if "ETag" not in response.headers:
            raise ArchiveError(f"The response of {self.location} has no ETag. Check the endpoint.")
        return response.headers["ETag"]

    def delete_object(self, key: str) -> bool:
        """Delete `key`, if it exists. Return True if a versioned bucket retains its versions."""
        response = self._send_with_retries("s3:DeleteObject", "DELETE", key)
        self._check_status("s3:DeleteObject", response)
        return response.headers.get("x-amz-delete-marker") == "true"

    def list_objects(
        self, prefix: str = "", *, start_after: str = "", end_before: str | None = None
    ) -> Iterator[ObjectInfo]:
        """Yield the objects under `prefix` in key order, requesting each page when it is needed."""
        prefix_length = len(self.location.prefix)
        for page in self._list_pages(prefix, start_after, {}):
            for item in page.iterfind("{*}Contents"):
                fields = {field.tag.rpartition("}")[2]: field.text or "" for field in item}
                key = fields["Key"][prefix_length:]
                if end_before is not None and key >= end_before:
                    return
                modified_ns = int(datetime.fromisoformat(fields["LastModified"]).timestamp() * 1e9)
                yield ObjectInfo(key, int(fields["Size"]), modified_ns, fields.get("ETag", ""))

    def list_prefixes(self, prefix: str = "", *, start_after: str = "") -> Iterator[str]:
        """Yield the prefixes one level below `prefix`, each with its last slash."""
        for page in self._list_pages(prefix, start_after, {"delimiter": "/"}):
            for item in page.iterfind("{*}CommonPrefixes/{*}Prefix"):
                yield (item.text or "")[len(self.location.prefix) :]

    def _list_pages(
        self, prefix: str, start_after: str, query: dict[str, str]
    ) -> Iterator[ElementTree.Element]:
        query = query | {"list-type": "2", "prefix": self.location.prefix + prefix}
        if start_after:
            query["start-after"] = self.location.prefix + start_after
        while True:
            response = self._send_with_retries("s3:ListBucket", "GET", None, query=query)
            self._check_status("s3:ListBucket", response)
            page = _parse_xml(response.body)
            if page is None or not page.tag.endswith("ListBucketResult"):
                raise ArchiveError(f"{self.location} returned no listing. Check the endpoint.")
            yield page
            if not (token := page.findtext("{*}NextContinuationToken")):
                return
            query["continuation-token"] = token

    def open_connection(self) -> S3Connection:
        from acreplay.transport.s3 import S3Connection

        with self._lock:
            if self._connection is None or self._pid != os.getpid():
                self._connection = S3Connection(
                    self.location.bucket, self._timeout, MAX_REQUESTS_IN_FLIGHT
                )
                self._pid = os.getpid()
            return self._connection

    def _send_with_retries(
        self, action: str, method: str, key: str | None, **request: Any
    ) -> S3Response:
        from acreplay.transport.aws import AwsSettingError
        from acreplay.transport.connection import NoResponseError

        full_key = None if key is None else self.location.prefix + key
        backoff, deadline, redirect_count = _INITIAL_BACKOFF_SECONDS, None, 0
        while True:
            try:
                connection = self.open_connection()
                response = connection.send_request(method, full_key, **request)
                if response.status < 300:
                    return response
                code, _, region = _parse_error(response)
                if region and region != response.region and redirect_count < 2:
                    redirect_count += 1
                    connection.set_region(region)
                    continue
                if response.status not in _RETRYABLE_STATUSES and code != "RequestTimeout":
                    return response
                failure = self._build_error(action, response)
            except NoResponseError as error:
                failure = ArchiveError(f"{self.location} is unavailable: {error}")
            except (AwsSettingError, UnavailableError) as error:
                raise ArchiveError(f"{self.location} is unavailable. {error}") from None
            deadline = deadline or time.monotonic() + self._retry_timeout
            delay = backoff * random.uniform(0.5, 1)
            if time.monotonic() + delay > deadline:
                raise failure
            time.sleep(delay)
            backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)

    def _check_status(self, action: str, response: S3Response) -> None:
        if response.status >= 300:
            raise self._build_error(action, response)

    def _build_error(self, action: str, response: S3Response) -> ArchiveError:
        code, message, _ = _parse_error(response)
        remedy = _REMEDIES.get(code, "").format(action=action, location=self.location)
        detail = f' ("{message}")' if message else ""
        text = f"{action} on {self.location} failed with {code}{detail}. {remedy}"
        return ArchiveError(text.rstrip(), code)


def map_concurrently[T, R](
    function: Callable[[T], R], items: Iterable[T], max_in_flight: int = MAX_REQUESTS_IN_FLIGHT
) -> Iterator[R]:
    """Yield `function(item)` in order, with at most `max_in_flight` results ahead of the caller."""
    pool = ThreadPoolExecutor(max_in_flight, thread_name_prefix="acreplay-s3")
    futures: deque[Future[R]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) >= max_in_flight:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _parse_xml(body: bytes) -> ElementTree.Element | None:
    with suppress(ElementTree.ParseError):
        return ElementTree.fromstring(body)
    return None


def _parse_error(response: S3Response) -> tuple[str, str, str]:
    """Return the error's code and message, and the bucket's region if the response names it."""
    root = _parse_xml(response.body)
    code, message, region = (
        "" if root is None else format_single_line(root.findtext(f".//{{*}}{name}", ""), 400)
        for name in ("Code", "Message", "Region")
    )
    region = response.headers.get("x-amz-bucket-region", region)
    return code or f"HTTP {response.status}", message, region
