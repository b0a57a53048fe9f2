"""AWS API calls and signed HTTP clients, configured by the standard credential chain."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import botocore.session
import msgspec
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from acreplay._util.formatting import format_single_line
from acreplay.errors import SettingError, UnavailableError
from acreplay.settings.aws import AwsSettings
from acreplay.transport.connection import MAX_TIMEOUT_SECONDS, HttpResponse
from acreplay.transport.http import HttpClient

CONNECT_TIMEOUT_SECONDS = 10.0
CREDENTIALS_REMEDY = "Run 'aws configure' or 'aws sso login', or set AWS_PROFILE."


class AwsError(UnavailableError):
    """An AWS call failed. `code` is the service's error code, or empty without a response."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class AwsSettingError(SettingError):
    """The region, credentials or profile are missing or invalid."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


class AwsSession:
    """The constructor raises `AwsSettingError` if it finds no region or no credentials."""

    def __init__(
        self,
        region: str | None,
        timeout: float = 30.0,
        retry_timeout: float = 60.0,
        *,
        default_region: str = "",
    ) -> None:
        self._timeout = min(timeout, MAX_TIMEOUT_SECONDS)
        self._retry_timeout = retry_timeout
        self._clients: dict[str, Any] = {}
        with _translate_setting_errors():
            self._session = botocore.session.get_session()
            self.region: str = (
                region
                or AwsSettings().region
                or self._session.get_config_variable("region")
                or default_region
            )
            credentials = self._session.get_credentials()
            if credentials is None:
                raise AwsSettingError("No AWS credentials were found.", CREDENTIALS_REMEDY)
            credentials.get_frozen_credentials()
        self._credentials = credentials
        if not self.region:
            raise AwsSettingError("No AWS region is set.", "Pass --region, or set AWS_REGION.")

    @property
    def ca_bundle(self) -> str | None:
        """The path of the CA certificates that botocore's clients use, or None for the default."""
        return self._session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")

    def get_client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self.create_client(service, self.region)
        return self._clients[service]

    def create_client(self, service: str, region: str) -> Any:
        config = Config(
            connect_timeout=min(self._timeout, CONNECT_TIMEOUT_SECONDS),
            read_timeout=self._timeout,
            retries={"mode": "standard", "total_max_attempts": 3 if self._retry_timeout else 1},
        )
        with _translate_setting_errors():
            return self._session.create_client(service, region, config=config)

    def get_credentials(self) -> ReadOnlyCredentials:
        """Return the current credentials, after refreshing them if they are about to expire."""
        try:
            return self._credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError, RuntimeError) as error:
            raise UnavailableError(f"Refreshing the AWS credentials failed: {error}") from None

    def call_operation(self, service: str, operation: str, **parameters: Any) -> Any:
        """Return the response of `operation` with all its pages merged. Raises `AwsError`."""
        client = self.get_client(service)
        try:
            if client.can_paginate(operation):
                return client.get_paginator(operation).paginate(**parameters).build_full_result()
            return getattr(client, operation)(**parameters)
        except ClientError as error:
            details = error.response["Error"]
            code = str(details.get("Code", ""))
            message = format_single_line(str(details.get("Message", "")), 400)
            raise AwsError(
                f'{service}:{error.operation_name} failed with {code}: "{message}"', code
            ) from None
        except (BotoCoreError, ResponseParserError) as error:
            raise AwsError(f"{format_single_line(str(error), 400)}.") from None

    def create_http_client(
        self, service: str, path: str = "", max_connections: int = 1
    ) -> HttpClient:
        """Return a client that signs pre-encoded request bodies for `service`."""
        client = self.get_client(service)

        def sign_request(url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
            request = AWSRequest("POST", url, dict(headers), body)
            signing_name = client.meta.service_model.signing_name
            SigV4Auth(self.get_credentials(), signing_name, self.region).add_auth(request)
            return dict(request.headers.items())

        return HttpClient(
            client.meta.endpoint_url.rstrip("/") + path,
            timeout=self._timeout,
            retry_timeout=self._retry_timeout,
            sign_request=sign_request,
            ca_bundle=self.ca_bundle,
            max_connections=max_connections,
        )


@contextmanager
def _translate_setting_errors() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError, ValueError) as error:
        raise AwsSettingError(
            f"Invalid AWS configuration: {format_single_line(str(error), 400)}.",
            "Check the AWS_* variables and the profile, or log in again.",
        ) from None


def parse_error(response: HttpResponse) -> tuple[str, str]:
    """Return the code and message of an error response in one of AWS's JSON protocols."""
    code = response.headers.get("x-amzn-ErrorType", "")
    message = response.body.decode(errors="replace")
    with suppress(ValueError, AttributeError):
        body = msgspec.json.decode(response.body)
        code = code or str(body.get("__type", ""))
        message = str(body.get("message") or body.get("Message") or "")
    code = code.partition(":")[0].rpartition("#")[2] or f"HTTP {response.status}"
    return code, format_single_line(message, 600)
