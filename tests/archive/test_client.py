import json
import pickle
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from acreplay.archive.client import ArchiveClient, ArchiveError, map_concurrently
from acreplay.archive.location import ArchiveLocation
from acreplay.errors import SettingError
from tests.support.s3 import BUCKET, S3Server, build_error
from tests.support.tls import write_certificates


def test_objects_round_trip(archive):
    client = pickle.loads(pickle.dumps(archive.client))
    assert client.get_object("a/1") is None
    etag = client.put_object("a/1", b"one", if_absent=True)
    stored = archive.client.get_object("a/1")
    assert (stored.data, stored.etag) == (b"one", etag)
    client.delete_object("a/1")
    client.delete_object("a/1")
    assert archive.list_keys() == []


def test_conditional_write_leaves_other_content(archive):
    client = archive.client
    etag = client.put_object("key", b"one")
    assert client.put_object("key", b"two", if_absent=True) is None
    assert client.put_object("key", b"three", if_match=etag)
    assert client.put_object("key", b"four", if_match=etag) is None
    assert client.put_object("missing", b"five", if_match=etag) is None
    assert client.get_object("key").data == b"three"


def test_listing_has_bounds_and_prefixes(archive):
    for key in ("a/1", "b/1", "b/2", "c/1"):
        archive.client.put_object(key, b"")
    objects = archive.client.list_objects(start_after="a/1", end_before="c")
    assert [info.key for info in objects] == ["b/1", "b/2"]
    assert list(archive.client.list_prefixes()) == ["a/", "b/", "c/"]


def test_prefix_with_reserved_characters_is_signed(archive):
    client = ArchiveClient(ArchiveLocation.from_url(f"{archive.url}/a b+é&=?#~"))
    client.put_object("k=2F", b"one")
    assert [info.key for info in client.list_objects()] == ["k=2F"]
    assert client.get_object("k=2F").data == b"one"


def test_listing_follows_pages(s3, archive):
    s3.page_size = 3
    keys = [f"{index:02}" for index in range(10)]
    assert all(map_concurrently(lambda key: archive.client.put_object(key, b""), keys, 4))
    assert archive.list_keys() == keys
    assert len(s3.list_requests("ListBucket")) == 4


@pytest.mark.parametrize(
    "fault",
    ["reset", build_error(503, "SlowDown"), build_error(409, "ConditionalRequestConflict")],
)
def test_transient_failure_is_retried(s3, archive, fault):
    faults = [fault]
    s3.inject_fault = lambda request: faults.pop() if faults else None
    assert archive.client.put_object("key", b"one", if_absent=True)
    assert len(s3.requests) == 2


def test_region_redirect_is_followed_once(s3, archive, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    s3.region = "eu-north-1"
    archive.client.put_object("key", b"one")
    archive.client.get_object("key")
    assert [request.status for request in s3.requests] == [301, 200, 200]


def test_general_endpoint_variable_applies(s3, archive, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint_url)
    assert archive.client.put_object("key", b"one")


def test_errors_name_the_cause(s3, archive, monkeypatch):
    s3.allowed_actions = {"PutObject"}
    with pytest.raises(ArchiveError, match="Allow s3:ListBucket"):
        archive.list_keys()
    with pytest.raises(ArchiveError, match="NoSuchBucket"):
        ArchiveClient(ArchiveLocation("missing")).put_object("key", b"")
    s3.inject_fault = lambda request: (200, {}, b"<html></html>")
    with pytest.raises(ArchiveError, match="no ETag"):
        archive.client.put_object("key", b"")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(ArchiveError, match="No AWS credentials"):
        ArchiveClient(ArchiveLocation(BUCKET)).get_object("key")


@pytest.mark.parametrize("url", ["bucket/x", "s3://", "s3://bucket/../x", "s3://a--x-s3", 7])
def test_invalid_url_is_refused(url):
    with pytest.raises(SettingError, match="Invalid archive"):
        ArchiveLocation.from_url(url)


def test_expiring_credentials_are_refreshed(s3, archive, monkeypatch, tmp_path):
    def issue_credentials(key_id):
        s3.secret_keys = {key_id: "secret"}
        credentials = {
            "Version": 1,
            "AccessKeyId": key_id,
            "SecretAccessKey": "secret",
            "SessionToken": f"token-{key_id}",
            "Expiration": (datetime.now(UTC) + timedelta(minutes=2)).isoformat(),
        }
        (tmp_path / "credentials.json").write_text(json.dumps(credentials))

    config_path = tmp_path / "config"
    config_path.write_text(f"[default]\ncredential_process = cat {tmp_path}/credentials.json")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config_path))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    for key_id in ("first", "second"):
        issue_credentials(key_id)
        assert archive.client.put_object("key", b"one")
        assert s3.requests[-1].headers["x-amz-security-token"] == f"token-{key_id}"


@pytest.mark.parametrize(
    ("bucket", "expected_url"),
    [
        ("shop", "https://shop.s3.eu-north-1.amazonaws.com"),
        ("shop.logs", "https://s3.eu-north-1.amazonaws.com/shop.logs"),
    ],
)
def test_default_endpoint_is_resolved_without_a_request(s3, monkeypatch, bucket, expected_url):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    monkeypatch.setattr("botocore.httpsession.URLLib3Session.send", None)
    connection = ArchiveClient(ArchiveLocation(bucket)).open_connection()
    assert connection._endpoint.origin + connection._endpoint.bucket_path == expected_url


def test_tls_certificate_is_verified_against_the_ca_bundle(s3, archive, monkeypatch, tmp_path):
    write_certificates(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    server = S3Server()
    server._server.socket = context.wrap_socket(server._server.socket, server_side=True)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.endpoint_url.replace("http:", "https:"))
    with server:
        with pytest.raises(ArchiveError, match="failed the TLS check"):
            ArchiveClient(archive.location).put_object("a", b"one")
        for name in ("REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"):
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "missing.pem"))
            monkeypatch.setenv(name, str(tmp_path / "ca.pem"))
            assert ArchiveClient(archive.location).put_object("a", b"one")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "missing.pem"))
        with pytest.raises(ArchiveError):
            ArchiveClient(archive.location).get_object("a")


def test_requests_use_the_proxy(s3, archive, collector, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", collector.url)
    collector.inject_fault = lambda request: (200, {}, b"one")
    assert archive.client.get_object("key").data == b"one"
    (request,) = collector.requests
    assert request.path == f"{s3.endpoint_url}/{BUCKET}/{archive.location.prefix}key"
    assert not s3.requests
