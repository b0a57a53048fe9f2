"""Signed requests to one S3 bucket, over a connection pool."""

import hashlib
import hmac
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError

from acreplay.errors import UnavailableError
from acreplay.transport.aws import CONNECT_TIMEOUT_SECONDS, AwsSession
from acreplay.transport.connection import (
    USER_AGENT,
    ConnectionPool,
    HttpResponse,
    NoResponseError,
    redact_url,
)

_DEFAULT_REGION = "us-east-1"
"""S3 answers there with the region of any bucket."""


@dataclass(frozen=True, slots=True)
class S3Response(HttpResponse):
    region: str
    """The region for which the request was signed."""


@dataclass(frozen=True)
class _Endpoint:
    region: str
    origin: str
    host: str
    bucket_path: str
    pool: ConnectionPool


class _RequestCapturedError(Exception):
    """Stops a botocore call before it is signed or sent. The argument is its URL."""


class S3Connection:
    """The constructor raises `AwsSettingError` if it finds no credentials."""

    def __init__(self, bucket: str, timeout: float, max_connections: int) -> None:
        self._bucket = bucket
        self._session = AwsSession(None, timeout, default_region=_DEFAULT_REGION)
        self._timeout = timeout
        self._max_connections = max_connections
        self._lock = threading.Lock()
        self._endpoint = self._resolve_endpoint(self._session.region)

    def set_region(self, region: str) -> None:
        with self._lock:
            if region != self._endpoint.region:
                self._endpoint = self._resolve_endpoint(region)

    def _resolve_endpoint(self, region: str) -> _Endpoint:
        """Apply botocore's rules for endpoint variables, profiles, FIPS and addressing styles."""

        def capture_url(params: dict[str, Any], **_: Any) -> None:
            raise _RequestCapturedError(params["url"])

        client = self._session.create_client("s3", region)
        client.meta.events.register("before-call.s3.HeadBucket", capture_url)
        try:
            client.head_bucket(Bucket=self._bucket)
        except _RequestCapturedError as captured:
            url = urlsplit(captured.args[0])
            origin, path = f"{url.scheme}://{url.netloc}", url.path.rstrip("/")
            pool = ConnectionPool(
                origin,
                timeout=self._timeout,
                connect_timeout=CONNECT_TIMEOUT_SECONDS,
                max_connections=self._max_connections,
                ca_bundle=self._session.ca_bundle,
            )
            host = url.netloc.rpartition("@")[2]
            return _Endpoint(region, origin, host, path, pool)
        except BotoCoreError as error:
            raise UnavailableError(f"Resolving the S3 endpoint failed: {error}") from None
        raise AssertionError("botocore did not emit before-call.")

    def send_request(
        self,
        method: str,
        key: str | None,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> S3Response:
        """Send one request for `key`, or for the bucket if it is None. Raises as its pool does."""
        endpoint = self._endpoint
        path = endpoint.bucket_path + ("" if key is None else f"/{quote(key)}") or "/"
        query_text = urlencode(sorted(query.items()), quote_via=quote) if query else ""
        request_headers = _sign_request(
            self._session.get_credentials(), endpoint, method, path, query_text, body
        )
        request_headers |= {"User-Agent": USER_AGENT, **(headers or {})}
        target = path + (query_text and f"?{query_text}")
        try:
            response = endpoint.pool.send_request(method, target, request_headers, body)
        except NoResponseError as error:
            raise NoResponseError(f"{redact_url(endpoint.origin)} {error.cause}.") from None
        return S3Response(response.status, response.headers, response.body, endpoint.region)


def _sign_request(
    credentials: ReadOnlyCredentials,
    endpoint: _Endpoint,
    method: str,
    path: str,
    query: str,
    body: bytes,
) -> dict[str, str]:
    """Return the Signature Version 4 headers. `path` and `query` must be in canonical form.

    botocore's signer parses and normalizes each request again, which slows a backfill.
    """
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    body_hash = hashlib.sha256(body).hexdigest()
    headers = {"host": endpoint.host, "x-amz-content-sha256": body_hash, "x-amz-date": timestamp}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names = ";".join(headers)
    header_lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    canonical_request = "\n".join((method, path, query, header_lines, names, body_hash))
    request_hash = hashlib.sha256(canonical_request.encode()).hexdigest()
    scope = f"{timestamp[:8]}/{endpoint.region}/s3/aws4_request"
    message = f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n{request_hash}".encode()
    signature = hmac.digest(_derive_signing_key(credentials.secret_key, scope), message, "sha256")
    headers["Authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, "
        f"SignedHeaders={names}, Signature={signature.hex()}"
    )
    return headers


@lru_cache(maxsize=4)
def _derive_signing_key(secret_key: str, scope: str) -> bytes:
    key = f"AWS4{secret_key}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
