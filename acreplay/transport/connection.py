"""The connection pool of every HTTP request. It selects proxies and certificates as botocore does.

botocore's own session is slow to import, and repeats that selection for each request.
"""

import ssl
import threading
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions

from acreplay._util.version import VERSION
from acreplay.errors import UnavailableError

USER_AGENT = f"acreplay/{VERSION}"
MAX_TIMEOUT_SECONDS = 86_400.0
"""A socket refuses an infinite timeout."""
_NO_RETRIES = urllib3.Retry(False)
_UNSENT_ERRORS = (exceptions.ConnectTimeoutError, exceptions.ProxyError)
"""The first includes a refused connection and an unknown host."""
_FAILURE_CAUSES: dict[type[Exception], str] = {
    exceptions.ProtocolError: "closed the connection",
    exceptions.ProxyError: "is unreachable through the proxy",
    exceptions.ReadTimeoutError: "did not respond within the timeout",
}


class NoResponseError(UnavailableError):
    """A request got no complete response, and can be retried. `cause` follows the URL in a text."""

    def __init__(self, cause: str, *, was_sent: bool = True) -> None:
        super().__init__(cause)
        self.cause = cause
        self.was_sent = was_sent


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes


def redact_url(url: str) -> str:
    """Return `url` without its user info, query and fragment, which can contain credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class ConnectionPool:
    """Connects on demand to the origin of `url`. Thread-safe."""

    def __init__(
        self,
        url: str,
        *,
        timeout: float,
        max_connections: int,
        connect_timeout: float = MAX_TIMEOUT_SECONDS,
        ca_bundle: str | None = None,
        client_certificate: tuple[str, str] | None = None,
    ) -> None:
        parts, timeout = urlsplit(url), min(timeout, MAX_TIMEOUT_SECONDS)
        self._url = url
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._uses_tls = parts.scheme == "https"
        self._proxy_url = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
        self._target_prefix = self._origin if self._proxy_url and not self._uses_tls else ""
        self._timeout = urllib3.Timeout(connect=min(timeout, connect_timeout), read=timeout)
        self._max_connections = max_connections
        self._ca_bundle = ca_bundle
        self._client_certificate = client_certificate or (None, None)
        self._lock = threading.Lock()
        self._pool: urllib3.HTTPConnectionPool | None = None

    def send_request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> HttpResponse:
        """Request the path and query `target` once, without following a redirect.

        Raises `NoResponseError`, or `UnavailableError` for a TLS failure.
        """
        try:
            response = (self._pool or self._open_pool()).urlopen(
                method,
                self._target_prefix + target,
                body or None,
                headers,
                retries=_NO_RETRIES,
                redirect=False,
                assert_same_host=False,
                decode_content=False,
            )
            return HttpResponse(response.status, response.headers, response.data)
        except exceptions.SSLError as error:
            message = f"{redact_url(self._url)} failed the TLS check ({error})."
            raise UnavailableError(message) from None
        except (exceptions.HTTPError, OSError, ValueError) as error:
            raise NoResponseError(
                _FAILURE_CAUSES.get(type(error), "is unreachable"),
                was_sent=not isinstance(error, _UNSENT_ERRORS),
            ) from None

    def _open_pool(self) -> urllib3.HTTPConnectionPool:
        with self._lock:
            if self._pool is None:
                options = {"timeout": self._timeout, "maxsize": self._max_connections}
                # As in botocore, the certificate of a proxy for an `http` URL is not verified.
                options |= self._build_tls_options() if self._uses_tls else {"cert_reqs": "NONE"}
                manager = _create_pool_manager(self._proxy_url, options)
                self._pool = manager.connection_from_url(self._origin)
            return self._pool

    def _build_tls_options(self) -> dict[str, Any]:
        import certifi

        ca_bundle = self._ca_bundle or certifi.where()
        context = urllib3.util.create_urllib3_context()
        # urllib3's own defaults refuse some private CAs and certificates that botocore accepts.
        context.verify_flags &= ~(ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN)
        context.hostname_checks_common_name = True
        try:
            context.load_verify_locations(ca_bundle)
        except OSError as error:
            raise exceptions.SSLError(error) from None
        return {
            "ssl_context": context,
            # Each connection parses `ca_certs` again, but a TLS proxy is verified only against it.
            "ca_certs": ca_bundle if self._proxy_url else None,
            "cert_file": self._client_certificate[0],
            "key_file": self._client_certificate[1],
        }


def _create_pool_manager(proxy_url: str | None, options: dict[str, Any]) -> urllib3.PoolManager:
    if not proxy_url:
        return urllib3.PoolManager(**options)
    if not proxy_url.startswith(("http:", "https:")):
        proxy_url = f"http://{proxy_url.removeprefix('//')}"
    proxy, headers = urlsplit(proxy_url), {}
    if proxy.username and proxy.password:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password)}"
        headers["Proxy-Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
    return urllib3.ProxyManager(proxy_url, proxy_headers=headers, **options)
