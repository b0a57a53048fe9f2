"""An OTLP backend, configured by a URL or by the `OTEL_EXPORTER_OTLP_*` variables."""

from contextlib import suppress
from functools import partial
from itertools import compress
from typing import get_args
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from acreplay._util.threads import start_in_thread
from acreplay.emitter.encodings.otlp import Signal
from acreplay.emitter.limits import COLLECTOR_LIMITS
from acreplay.errors import RequestRefusedError, SettingError, UnavailableError
from acreplay.export.destination import Destination, DestinationConfig
from acreplay.export.fingerprints import digest_secret
from acreplay.export.otlp import OtlpChannel, OtlpEncodingChannel
from acreplay.export.settings import Export
from acreplay.settings.opentelemetry import OpenTelemetrySettings
from acreplay.settings.otlp import OtlpSettings, validate_url
from acreplay.transport.http import HttpClient, redact_url


class CollectorDestination(Destination):
    def __init__(self, export: Export, dry_run: bool) -> None:
        self._export = export
        self._dry_run = dry_run
        base_url = export.otlp if isinstance(export.otlp, str) else None
        urls = _resolve_urls(base_url)
        self.name = redact_url(urls["traces"]).removesuffix("/v1/traces")
        self.tenant = _identify_tenant(self.name, urls)
        self.requested_format = export.telemetry_format
        self._disabled_signals = OpenTelemetrySettings().disabled_signals
        self._channels = [
            self._create_channel(signal, url, base_url)
            for signal, url in urls.items()
            if signal not in self._disabled_signals
        ]

    def _create_channel(
        self, signal: Signal, url: str, base_url: str | None
    ) -> OtlpEncodingChannel:
        settings, export = OtlpSettings(signal), self._export
        tls_files = settings.tls_files
        if settings.uses_grpc(base_url):
            try:
                from acreplay.export.otlp_grpc import GrpcChannel
            except ModuleNotFoundError:
                raise SettingError(
                    "The OTLP protocol grpc requires an extra. "
                    "Run: pip install 'PATH_TO_THE_CLONE[grpc]'"
                ) from None
            return GrpcChannel(signal, url, settings, export)
        http_client = HttpClient(
            url,
            timeout=export.get_timeout(signal),
            retry_timeout=export.retry_timeout,
            ca_bundle=tls_files.ca_bundle,
            client_certificate=tls_files.client_certificate,
        )
        return OtlpChannel(
            signal,
            COLLECTOR_LIMITS,
            http_client,
            settings.headers,
            use_json=settings.protocol == "http/json",
            use_gzip=settings.uses_gzip,
            redact_headers=True,
        )

    def _select_supported_channels(self) -> tuple[OtlpEncodingChannel, ...]:
        def is_supported(channel: OtlpEncodingChannel) -> bool:
            return channel.signal == "traces" or self._dry_run or channel.probe_support()

        probes = [start_in_thread(partial(is_supported, channel)) for channel in self._channels]
        return tuple(compress(self._channels, [probe.result() for probe in probes]))

    def _resolve_config(self) -> DestinationConfig:
        channels = self._select_supported_channels()
        supported_signals = {channel.signal for channel in channels}
        missing_signals = [signal for signal in get_args(Signal) if signal not in supported_signals]
        telemetry_format = self._export.telemetry_format
        notes = []
        if 0 < len(channels) < len(self._channels):
            # A proxy's error page on every path says nothing about the backend's signals.
            with suppress(RequestRefusedError):
                channels[0].send_items([], None)
        if refused := [
            signal for signal in missing_signals if signal not in self._disabled_signals
        ]:
            notes.append(f"The backend accepts no {' or '.join(refused)}.")
        # Under an explicit split layout, disabled logs stay unsent until they are enabled.
        is_deferred = "logs" in self._disabled_signals and telemetry_format.layout
        if "logs" in missing_signals and telemetry_format.is_split and not is_deferred:
            if telemetry_format.layout:
                raise UnavailableError(
                    f"{self.name} accepts no logs, and the split layout puts all content in logs. "
                    "Use --layout unified."
                )
            telemetry_format = replace(telemetry_format, layout="unified")
            notes.append("Content is on the spans, in the unified layout.")
        return DestinationConfig(telemetry_format, channels, notes=tuple(notes))


def _identify_tenant(name: str, urls: dict[Signal, str]) -> str:
    """Return a digest of each signal's endpoint, query and headers, independent of their order."""
    identities = {
        (
            redact_url(url).removesuffix(f"/v1/{signal}"),
            tuple(sorted(parse_qsl(urlsplit(url).query, keep_blank_values=True))),
            tuple(sorted(OtlpSettings(signal).headers.items())),
        )
        for signal, url in urls.items()
    }
    if identities == {(name, (), ())}:
        return "anonymous"
    return digest_secret(ascii(sorted(identities)), name)


def _resolve_urls(base_url: str | None) -> dict[Signal, str]:
    """Return each signal's endpoint. A `base_url` that ends in /v1/traces is for traces only."""
    if base_url and not OtlpSettings("traces").uses_grpc(base_url):
        path = validate_url(base_url, "--otlp").partition("?")[0]
        if path.rstrip("/").endswith("/v1/traces"):
            return {"traces": base_url}
    urls: dict[Signal, str] = {}
    for signal in get_args(Signal):
        settings = OtlpSettings(signal)
        if settings.uses_grpc(base_url):
            urls[signal] = settings.resolve_grpc_endpoint(base_url)
        elif url := settings.resolve_endpoint(base_url):
            urls[signal] = url
    if "traces" not in urls:
        raise SettingError("--otlp requires a URL. Pass one, or set OTEL_EXPORTER_OTLP_ENDPOINT.")
    return urls
