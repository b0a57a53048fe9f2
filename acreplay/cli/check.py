"""`acreplay check`: predict evaluation errors offline."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from acreplay._util.arguments import parse_log_path
from acreplay._util.formatting import escape_control_characters, format_count, format_single_line
from acreplay._util.garbage_collection import pause_garbage_collection
from acreplay.archive.location import is_archive_url
from acreplay.cli.options import FilterOptions, FormatOptions, PrivacyOptions
from acreplay.cli.terminal import print_message, print_messages
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.encodings.documents import Document, build_documents
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError
from acreplay.eventlog.connection import is_database
from acreplay.logset.filters import TurnFilter
from acreplay.logset.reader import LogSet
from acreplay.model.events import encode_json

if TYPE_CHECKING:
    from acreplay.validation.findings import Finding

type _SessionDocuments = Iterator[tuple[str, Iterable[Document]]]


def check_telemetry(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            description="Logs, s3:// archives, or telemetry files: flat documents, a CloudWatch "
            "Logs export or OTLP/JSON.",
        ),
    ],
    *,
    show_content: Annotated[
        bool,
        Option(
            "--show", description="Print prompts, answers and tool calls as an evaluator gets them."
        ),
    ] = False,
    as_json: Annotated[bool, Option("--json", description="Print findings as JSON Lines.")] = False,
    filter_options: FilterOptions,
    format_options: FormatOptions,
    privacy_options: PrivacyOptions,
) -> None:
    """Check telemetry against AWS's documented contract, offline. This is not the service."""
    from acreplay.validation.content_rules import check_content
    from acreplay.validation.routing_rules import check_routing, has_runtime_attributes

    if show_content and as_json:
        raise AcreplayError("--show and --json are mutually exclusive. Pass only one.")
    turn_filter, privacy = filter_options.build_filter(), privacy_options.build_privacy()
    telemetry_format = format_options.build_format()
    runtime = telemetry_format.runtime
    log_paths: list[Path] = []
    telemetry_paths: list[Path] = []
    for path in paths:
        (log_paths if _is_log(path) else telemetry_paths).append(path)
    log_set = LogSet(log_paths, turn_filter, privacy) if log_paths else None

    @pause_garbage_collection()
    def check_session(session_id: str, source: Iterable[Document], is_log: bool) -> list[Finding]:
        findings = list(check_content(documents := list(source)))
        # The exporter routes, truncates and time-shifts the telemetry of a log, so only the
        # content rules apply to it.
        if not is_log and (runtime or has_runtime_attributes(documents)):
            findings += check_routing(documents, runtime, time.time_ns())
        if show_content:
            _print_content(session_id, documents, privacy)
        return findings

    session_count = finding_count = 0
    try:
        for is_log, sessions in (
            (True, _build_log_documents(log_set, telemetry_format) if log_set else ()),
            (False, _read_telemetry_files(telemetry_paths, turn_filter)),
        ):
            for session_id, documents in sessions:
                findings = check_session(session_id, documents, is_log)
                for finding in findings:
                    print(encode_json(finding).decode() if as_json else _format_finding(finding))
                session_count += 1
                finding_count += len(findings)
    except RecursionError:
        raise AcreplayError("A document nests over 300 levels deep. Remove it.") from None
    if not session_count:
        raise AcreplayError(
            "There is no session to check. Check --session, --since, --until and --where."
        )
    summary = format_count(finding_count, "finding") if finding_count else "No findings"
    print_message(f"{summary} in {format_count(session_count, 'session')}.")
    print_message("This checks the contract that AWS documents. It is not the service.")
    raise typer.Exit(int(bool(finding_count or (log_set and log_set.warnings.unreadable))))


def _is_log(path: Path) -> bool:
    return is_archive_url(parse_log_path("path", path)) or path.is_dir() or is_database(path)


def _build_log_documents(log_set: LogSet, telemetry_format: TelemetryFormat) -> _SessionDocuments:
    for session in log_set.read_sessions():
        traces = map(telemetry_format.build_trace, session.turns)
        yield session.id, chain.from_iterable(map(build_documents, traces))
    print_messages(log_set.warnings.format_lines())


def _read_telemetry_files(paths: list[Path], turn_filter: TurnFilter) -> _SessionDocuments:
    from acreplay.validation.telemetry_files import group_by_session, read_documents

    if paths and (turn_filter.since_ns or turn_filter.until_ns or turn_filter.where):
        raise AcreplayError("--since, --until and --where apply to logs only. Use --session.")
    documents = [document for path in paths for document in read_documents(path)]
    if paths and not documents:
        raise AcreplayError(
            f"{paths[0]} contains no spans or records: expected a log, flat documents as JSON or "
            "JSON Lines, a CloudWatch Logs export, or OTLP/JSON."
        )
    for session_id, session_documents in group_by_session(documents).items():
        if not turn_filter.session_ids or session_id in turn_filter.session_ids:
            yield session_id, session_documents


def _format_finding(finding: Finding) -> str:
    trace_id, span_id = (format_single_line(id, 40) for id in (finding.trace_id, finding.span_id))
    subject, problem = format_single_line(finding.subject), format_single_line(finding.problem, 500)
    return (
        f"{finding.error}: {subject} (trace {trace_id}, span {span_id})\n"
        f"  {problem} [{finding.rule}]\n  Fix: {finding.fix}"
    )


def _print_content(session_id: str, documents: list[Document], privacy: Privacy) -> None:
    from acreplay.validation.span_parser import get_ids, parse_spans

    def print_field(label: str, text: str) -> None:
        lines = privacy.mask_text(text).split("\n") if privacy.content else ["(omitted)"]
        first_line, *other_lines = map(escape_control_characters, lines)
        print(f"    {label:<8}{first_line or '(none)' * (not other_lines)}")
        for line in other_lines:
            print(f"{'':12}{line}")

    def format_name(name: object) -> str:
        return format_single_line(privacy.mask_identifier(str(name)))

    print(f"Session {escape_control_characters(privacy.mask_session_id(session_id)) or '(none)'}")
    for span in parse_spans(documents)[0]:
        if span.kind == "agent":
            print(f"  Agent {format_name(span.document.get('name'))}", end=", ")
            print(f"trace {format_single_line(get_ids(span.document)[0])}")
            print_field("prompt", span.get_input_text())
            print_field("answer", span.get_output_text())
        elif span.kind == "tool":
            print(f"  Tool {format_name(span.tool_name)}")
            print_field("input", span.get_input_text())
            print_field("output", span.get_output_text())
