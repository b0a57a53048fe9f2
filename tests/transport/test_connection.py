"""`ConnectionPool` selects proxies and certificates as botocore's own HTTP session does."""

import select
import socket
import ssl
import subprocess
import sys

import pytest
from botocore.awsrequest import AWSRequest
from botocore.exceptions import SSLError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from acreplay.errors import UnavailableError
from acreplay.transport.aws import AwsSession
from acreplay.transport.connection import ConnectionPool, NoResponseError
from tests.support.servers import Request, Server
from tests.support.tls import write_certificates

TARGET = "/v1/traces?key=a%20b"


def send_with_pool(url, ca_bundle=None, client_certificate=None, timeout=10):
    pool = ConnectionPool(
        url,
        timeout=timeout,
        max_connections=1,
        ca_bundle=ca_bundle,
        client_certificate=client_certificate,
    )
    return pool.send_request("POST", TARGET, {"X-Test": "1"}, b"body").body


def send_with_botocore(url, ca_bundle=None, client_certificate=None):
    session = URLLib3Session(
        ca_bundle or True, get_environ_proxies(url), 10, client_cert=client_certificate
    )
    request = AWSRequest("POST", url + TARGET, {"X-Test": "1"}, b"body")
    return session.send(request.prepare()).content


class NamedServer(Server):
    """Responds with its `name`, and as a proxy also opens tunnels to ports on loopback."""

    def __init__(self, name, tls_context=None):
        super().__init__(tls_context)
        self.inject_fault = lambda request: (200, {}, name)

        class Handler(self._server.RequestHandlerClass):
            def do_CONNECT(self):
                self.server.owner.requests.append(Request("CONNECT", self.path, self.headers, b""))
                self.close_connection = True
                port = int(self.path.rpartition(":")[2])
                with socket.create_connection(("127.0.0.1", port)) as upstream:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    peers = {upstream: self.connection, self.connection: upstream}
                    while data := (source := select.select(peers, [], [])[0][0]).recv(1 << 16):
                        peers[source].sendall(data)

        self._server.RequestHandlerClass = Handler


def create_server_context(directory, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / f"{name}.pem", directory / f"{name}.key")
    return context


@pytest.fixture
def tls_context(tmp_path):
    write_certificates(tmp_path)
    return create_server_context(tmp_path, "server")


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("proxy_prefix", "no_proxy"),
    [
        ("http://", ""),
        ("https://", ""),
        ("", ""),
        ("//", "localhost"),
        ("http://us%40er:pa%3Ass@", ""),
        ("http://", "127.0.0.1"),
    ],
)
def test_requests_equal_those_of_botocore(
    monkeypatch, tmp_path, tls_context, scheme, proxy_prefix, no_proxy
):
    # A proxy is verified with VERIFY_X509_STRICT, which only the self-signed certificate passes.
    proxy_context = create_server_context(tmp_path, "ca")
    with (
        NamedServer(b"origin", tls_context if scheme == "https" else None) as origin,
        NamedServer(b"proxy", proxy_context if proxy_prefix == "https://" else None) as proxy,
    ):
        monkeypatch.setenv(f"{scheme}_proxy", proxy_prefix + proxy.url.partition("://")[2])
        monkeypatch.setenv("no_proxy", no_proxy)
        bodies = [
            send(origin.url, str(tmp_path / "ca.pem"))
            for send in (send_with_botocore, send_with_pool)
        ]
    assert bodies[0] == bodies[1]
    assert len(proxy.requests) == (0 if no_proxy == "127.0.0.1" else 2)
    for server in (origin, proxy):
        requests = [(r.method, r.path, dict(r.headers), r.raw_body) for r in server.requests]
        assert requests[:1] == requests[1:]


@pytest.mark.parametrize(
    ("send", "error_type"), [(send_with_botocore, SSLError), (send_with_pool, UnavailableError)]
)
def test_certificates_are_verified(tmp_path, tls_context, send, error_type):
    tls_context.verify_mode = ssl.CERT_REQUIRED
    tls_context.load_verify_locations(tmp_path / "ca.pem")
    certificate = str(tmp_path / "client.pem"), str(tmp_path / "client.key")
    with NamedServer(b"origin", tls_context) as server:
        assert send(server.url, str(tmp_path / "ca.pem"), certificate) == b"origin"
        for url, ca_bundle in (
            (server.url, None),
            (server.url, str(tmp_path / "server.pem")),
            (server.url, str(tmp_path / "missing.pem")),
            (server.url.replace("127.0.0.1", "localhost"), str(tmp_path / "ca.pem")),
        ):
            with pytest.raises(error_type, match=r"SSL validation|failed the TLS check"):
                send(url, ca_bundle, certificate)


@pytest.mark.parametrize(
    ("fault", "timeout", "cause"),
    [("reset", 10, "closed the connection"), ("hang", 0.3, "did not respond within the timeout")],
)
def test_request_without_a_response_was_sent(collector, fault, timeout, cause):
    collector.inject_fault = lambda request: fault
    with pytest.raises(NoResponseError, match=cause) as raised:
        send_with_pool(collector.url, timeout=timeout)
    assert raised.value.was_sent


@pytest.mark.parametrize("uses_proxy", [False, True])
def test_refused_request_was_not_sent(monkeypatch, uses_proxy):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", url * uses_proxy)
        with pytest.raises(NoResponseError) as raised:
            send_with_pool(url)
    assert raised.value.cause == "is unreachable" + " through the proxy" * uses_proxy
    assert not raised.value.was_sent


def test_signed_requests_use_the_ca_bundle_of_botocore(aws, monkeypatch, tmp_path, tls_context):
    with NamedServer(b"origin", tls_context) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_XRAY", server.url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        client = AwsSession(None).create_http_client("xray")
        assert client.post_with_retries(b"body", {}).body == b"origin"


def test_export_to_a_collector_does_not_import_botocore():
    code = "import sys, acreplay.export.collector; sys.exit('botocore' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
