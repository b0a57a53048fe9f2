"""HTTP POST with retries, exponential backoff and `Retry-After`."""

import logging
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Protocol
from urllib.parse import urlsplit

from urllib3 import HTTPHeaderDict

from acreplay.errors import UnavailableError
from acreplay.transport.connection import USER_AGENT, ConnectionPool, NoResponseError
from acreplay.transport.connection import HttpResponse as HttpResponse
from acreplay.transport.connection import redact_url as redact_url

RETRYABLE_STATUSES = (429, 502, 503, 504)
_GATEWAY_STATUSES = (502, 504)
"""A gateway lost the response of a server that may have processed the request."""
_MIN_POOL_SIZE = 64
"""Connections open on demand. A smaller pool would discard those of concurrent requests."""
_INITIAL_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 10.0

type RequestSigner = Callable[[str, Mapping[str, str], bytes], Mapping[str, str]]
"""Takes the URL, headers and body of a POST, and returns the headers with their signature."""

logger = logging.getLogger("acreplay")


class RetryTimeoutError(UnavailableError):
    """A request still failed when its retry timeout expired.

    `status` is the HTTP status of the last attempt, or None if that attempt had no response.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RetryObserver(Protocol):
    """Observes the attempts of one request. Either method may raise, to end the retries."""

    def record_lost_response(self) -> None:
        """Called after an attempt that the server may have processed."""

    def wait_for_retry(self, delay_seconds: float) -> None: ...


class Backoff:
    """The delays between the attempts of one request."""

    def __init__(self, retry_timeout: float, observer: RetryObserver | None) -> None:
        self._retry_timeout = retry_timeout
        self._observer = observer
        self._backoff_seconds = _INITIAL_BACKOFF_SECONDS
        self._deadline: float | None = None
        self._has_logged_retry = False

    def wait_after_failure(
        self, failure: str, is_response_lost: bool, retry_after: float, status: int | None = None
    ) -> None:
        """Wait until the next attempt, or raise `RetryTimeoutError` with the text `failure`."""
        if self._observer and is_response_lost:
            self._observer.record_lost_response()
        self._deadline = self._deadline or time.monotonic() + self._retry_timeout
        delay = max(retry_after, self._backoff_seconds * random.uniform(0.5, 1))
        if time.monotonic() + delay > self._deadline:
            suffix = f" with Retry-After {retry_after:.0f} s" if retry_after >= 1 else ""
            raise RetryTimeoutError(f"{failure}{suffix}.", status)
        if delay >= 1 and not self._has_logged_retry:
            self._has_logged_retry = True
            logger.info("%s. Retrying for up to %g s.", failure, self._retry_timeout)
        (self._observer.wait_for_retry if self._observer else time.sleep)(delay)
        self._backoff_seconds = min(self._backoff_seconds * 2, _MAX_BACKOFF_SECONDS)


def _has_retryable_status(response: HttpResponse) -> bool:
    return response.status in RETRYABLE_STATUSES


class HttpClient:
    """Sends requests to `url` or to paths under it, without following redirects. Thread-safe."""

    def __init__(
        self,
        url: str,
        *,
        timeout: float,
        retry_timeout: float,
        sign_request: RequestSigner | None = None,
        ca_bundle: str | None = None,
        client_certificate: tuple[str, str] | None = None,
        max_connections: int = 1,
    ) -> None:
        self.url = url
        self._retry_timeout = retry_timeout
        self._sign_request = sign_request
        self._pool = ConnectionPool(
            url,
            timeout=timeout,
            max_connections=max(max_connections, _MIN_POOL_SIZE),
            ca_bundle=ca_bundle,
            client_certificate=client_certificate,
        )

    def post_with_retries(
        self,
        body: bytes,
        headers: Mapping[str, str],
        *,
        path: str = "",
        retry: Callable[[HttpResponse], bool] = _has_retryable_status,
        observer: RetryObserver | None = None,
    ) -> HttpResponse:
        """Return the first response for which `retry` is false.

        Raises `RetryTimeoutError` if the next attempt would start over `retry_timeout` seconds
        after the first failure, and `UnavailableError` for a TLS failure.
        """
        backoff = Backoff(self._retry_timeout, observer)
        while True:
            status, retry_after = None, 0.0
            try:
                response = self._post_once(self.url + path, body, headers)
            except NoResponseError as error:
                cause, is_response_lost = error.cause, error.was_sent
            else:
                if not retry(response):
                    return response
                status, retry_after = response.status, _parse_retry_after(response)
                cause = f"returned HTTP {status}"
                is_response_lost = status in _GATEWAY_STATUSES
            failure = f"{redact_url(self.url)} {cause}"
            backoff.wait_after_failure(failure, is_response_lost, retry_after, status)

    def _post_once(self, url: str, body: bytes, headers: Mapping[str, str]) -> HttpResponse:
        request_headers = HTTPHeaderDict()
        request_headers.update(
            self._sign_request(url, headers, body) if self._sign_request else headers
        )
        request_headers["User-Agent"] = USER_AGENT
        parts = urlsplit(url)
        target = (parts.path or "/") + (parts.query and f"?{parts.query}")
        return self._pool.send_request("POST", target, request_headers, body)


def _parse_retry_after(response: HttpResponse) -> float:
    """Return the `Retry-After` delay in seconds, or 0. The header is an integer or a date."""
    value = response.headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        if value.isdigit():
            return int(value)
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0.0
