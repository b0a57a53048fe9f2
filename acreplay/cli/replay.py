"""`acreplay replay`: display, print or export logs."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from acreplay.cli.options import (
    ExportOptions,
    FilterOptions,
    FormatOptions,
    LogPathsArgument,
    PrivacyOptions,
)
from acreplay.cli.terminal import (
    exit_if_incomplete,
    print_json_lines,
    print_messages,
    print_no_turns_message,
)
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError
from acreplay.logset.filters import TurnFilter
from acreplay.model.turns import Turn
from acreplay.settings.opentelemetry import OpenTelemetrySettings

if TYPE_CHECKING:  # An indexed `--list` needs neither the fold nor the dialects.
    from acreplay.logset.reader import LogSet


def replay_logs(
    paths: LogPathsArgument,
    *,
    list_only: Annotated[bool, Option("--list", description="List the sessions only.")] = False,
    as_json: Annotated[bool, Option("--json", description="Print --list as JSON Lines.")] = False,
    output_format: Annotated[
        Literal["docs", "otlp", "emf"] | None,
        Option(
            "--format",
            metavar="NAME",
            description="Print telemetry as JSON Lines: docs, otlp or emf.",
        ),
    ] = None,
    export_options: ExportOptions,
    follow: Annotated[
        bool, Option("--follow", description="Export new turns continuously, until interrupted.")
    ] = False,
    resend: Annotated[
        bool,
        Option("--resend", description="Resend delivered spans and records, but not metrics."),
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", description="Print what would be exported, and change nothing.")
    ] = False,
    job_count: Annotated[
        int | None,
        Option(
            "--jobs",
            "-j",
            ge=1,
            le=64,
            metavar="N",
            description="The maximum number of processes that export or print. Default: the CPUs.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option("--scheduler", metavar="ADDRESS", description="Export on this Dask cluster."),
    ] = None,
    filter_options: FilterOptions,
    format_options: FormatOptions,
    privacy_options: PrivacyOptions,
) -> None:
    """Display the sessions in logs, print their telemetry, or export it."""
    if list_only + bool(output_format) + export_options.export > 1:
        raise AcreplayError("--list, --format and --export are mutually exclusive. Pass only one.")
    if as_json and not list_only:
        raise AcreplayError("--json requires --list. Add it, or print telemetry with --format.")
    privacy = privacy_options.build_privacy()
    export = export_options.build_export(
        format_options,
        privacy,
        follow=follow,
        resend=resend,
        dry_run=dry_run,
        scheduler=bool(scheduler),
    )
    if scheduler and (follow or job_count):
        raise AcreplayError("--scheduler excludes --follow and --jobs. Omit them.")
    if list_only:
        _list_sessions(paths, filter_options.build_filter(), privacy, as_json=as_json)
        return
    from acreplay.logset.reader import LogSet

    log_set = LogSet(
        paths,
        filter_options.build_filter(),
        privacy,
        allow_missing=follow,
        max_process_count=job_count,
    )
    if export:
        from acreplay.cli.export import export_once, follow_logs
        from acreplay.export.exporter import ExportJob

        job = ExportJob(export.keep_times, resend, dry_run)
        if follow:
            follow_logs(log_set, export, job)
        else:
            export_once(log_set, export, job, job_count, scheduler)
    elif output_format:
        from acreplay.cli.telemetry_output import print_telemetry

        attributes = OpenTelemetrySettings().resource_attributes
        telemetry_format = format_options.build_format().with_resource(attributes)
        print_telemetry(log_set, telemetry_format, output_format, job_count)
    else:
        from acreplay.cli.waterfall import print_turns

        print_turns(read_turns_and_print_warnings(log_set))
    exit_if_incomplete(log_set)


def _list_sessions(
    paths: list[Path], turn_filter: TurnFilter, privacy: Privacy, *, as_json: bool
) -> None:
    from acreplay.analysis.index import has_index
    from acreplay.analysis.sessions import SessionSummary, summarize_index, summarize_turns
    from acreplay.cli.index_access import connect_to_index
    from acreplay.cli.waterfall import print_session_table

    def print_summaries(summaries: list[SessionSummary]) -> None:
        if as_json:
            print_json_lines(summary.to_json_object() for summary in summaries)
        else:
            print_session_table(summaries)

    if has_index(paths):
        with connect_to_index(paths, turn_filter, privacy) as index:
            print_summaries(summaries := summarize_index(index.connection))
            if not summaries:
                print_no_turns_message(turn_filter)
    else:
        from acreplay.logset.reader import LogSet

        log_set = LogSet(paths, turn_filter, privacy)
        print_summaries(summarize_turns(read_turns_and_print_warnings(log_set)))
        exit_if_incomplete(log_set)


def read_turns_and_print_warnings(log_set: LogSet) -> Iterator[Turn]:
    """Yield the turns of `log_set`, then print its warnings about skipped events."""
    is_empty = True
    for turn in log_set.read_turns():
        is_empty = False
        yield turn
    print_messages(log_set.warnings.format_lines())
    if is_empty:
        print_no_turns_message(log_set.turn_filter)
