"""`acreplay compare`: show whether a candidate version does better than a baseline."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from acreplay.analysis import compare_formats
from acreplay.analysis.compare import Comparison, compare_cases
from acreplay.analysis.compare_cases import read_cases
from acreplay.cli.options import FilterOptions, PrivacyOptions
from acreplay.cli.report import check_page_path
from acreplay.cli.terminal import (
    exit_if_incomplete,
    format_table,
    print_json_lines,
    print_message,
    print_messages,
)
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError
from acreplay.logset.filters import TurnFilter
from acreplay.logset.reader import LogSet
from acreplay.settings.metadata import parse_assignments


def compare_versions(
    baseline: Annotated[
        str,
        Argument(
            metavar="BASELINE",
            description="A log, a directory or an s3:// archive. With --in, a filter such as "
            "agent_version=v1.",
        ),
    ],
    candidate: Annotated[
        str, Argument(metavar="CANDIDATE", description="The source or filter to compare with it.")
    ],
    *,
    shared_paths: Annotated[
        list[str] | None,
        Option("--in", metavar="FILE", description="The source of both sides. Repeatable."),
    ] = None,
    fail_on_regression: Annotated[
        bool,
        Option(
            "--fail-on-regression",
            description="Exit with 1 if a score or the error rate is worse beyond noise, or if "
            "nothing could be compared.",
        ),
    ] = False,
    lower_is_better: Annotated[
        list[str] | None,
        Option(metavar="NAME", description="Lower scores of NAME are better. Repeatable."),
    ] = None,
    higher_is_better: Annotated[
        list[str] | None,
        Option(metavar="NAME", description="Higher scores of NAME are better. Repeatable."),
    ] = None,
    max_case_count: Annotated[
        int,
        Option("--max-cases", ge=0, metavar="N", description="The number of worse cases to show."),
    ] = 10,
    seed: Annotated[int, Option(metavar="N", description="The seed for resampling.")] = 0,
    as_markdown: Annotated[
        bool, Option("--markdown", description="Print Markdown for a pull request.")
    ] = False,
    as_json: Annotated[
        bool, Option("--json", description="Print JSON Lines, with all worse cases.")
    ] = False,
    output_path: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            description="Also write an HTML page with each pair of turns.",
        ),
    ] = None,
    filter_options: FilterOptions,
    privacy_options: PrivacyOptions,
) -> None:
    """Compare the scores, error rate, cost and duration of two versions of an agent."""
    from acreplay.report.comparison import ComparisonPage

    if output_path:
        check_page_path(output_path)
    if as_markdown and as_json:
        raise AcreplayError("--markdown and --json are mutually exclusive. Pass one of them.")
    if names := set(lower_is_better or ()) & set(higher_is_better or ()):
        raise AcreplayError(
            f"{min(names)!r} is in both --lower-is-better and --higher-is-better. Remove one."
        )
    directions = dict.fromkeys(lower_is_better or (), -1) | dict.fromkeys(higher_is_better or (), 1)
    turn_filter, privacy = filter_options.build_filter(), privacy_options.build_privacy()
    log_sets = [
        LogSet(shared_paths, _add_condition(turn_filter, name, text), privacy)
        if shared_paths
        else _open_source(text, turn_filter, privacy)
        for name, text in (("BASELINE", baseline), ("CANDIDATE", candidate))
    ]
    page = ComparisonPage()
    baseline_cases, candidate_cases = map(page.read_cases if output_path else read_cases, log_sets)
    comparison = compare_cases(baseline_cases, candidate_cases, directions, seed)
    if as_json:
        print_json_lines(compare_formats.build_json_rows(comparison))
    elif as_markdown:
        print(compare_formats.format_markdown(comparison, max_case_count), flush=True)
    else:
        print("\n".join(_format_lines(comparison, max_case_count)), flush=True)
    warning_lines = (line for log_set in log_sets for line in log_set.warnings.format_lines())
    warnings = list(dict.fromkeys(warning_lines))
    print_messages([*warnings, *comparison.notes, *comparison.failures])
    if output_path:
        side_names = [_mask_side_name(text, privacy) for text in (baseline, candidate)]
        page.write_page(comparison, side_names, warnings, output_path.resolve())
        print_message(f"Wrote the comparison to {output_path}.")
    for log_set in log_sets:
        exit_if_incomplete(log_set)
    if fail_on_regression and comparison.failures:
        raise typer.Exit(1)


def _mask_side_name(text: str, privacy: Privacy) -> str:
    """Mask the argument `text`. The value of a filter such as `user_id=...` is recorded data."""
    key, separator, value = text.partition("=")
    [(key, value)] = privacy.mask_tags({key: value}).items()
    return privacy.mask_text(key) + separator + value


def _open_source(path: str, turn_filter: TurnFilter, privacy: Privacy) -> LogSet:
    if "=" in path and "/" not in path and not Path(path).exists():
        raise AcreplayError(f"{path} does not exist. To use it as a filter, add --in LOG.")
    return LogSet([path], turn_filter, privacy)


def _add_condition(turn_filter: TurnFilter, argument_name: str, text: str) -> TurnFilter:
    [(key, value)] = parse_assignments(argument_name, [text])
    if key in turn_filter.values_by_key:
        raise AcreplayError(f"{key!r} is in both {argument_name} and --where. Remove that --where.")
    return replace(turn_filter, where=(*turn_filter.where, (key, value)))


def _format_lines(comparison: Comparison, max_case_count: int) -> Iterator[str]:
    yield compare_formats.format_summary(comparison)
    for title, rows in compare_formats.build_tables(comparison):
        yield f"\n{title}"
        yield from format_table([compare_formats.TABLE_HEADER, *rows], right_aligned=range(1, 6))
    if comparison.worse_pairs:
        yield f"\n{compare_formats.format_worse_title(comparison, max_case_count)}"
    for worse_pair in comparison.worse_pairs[:max_case_count]:
        yield "\n" + "\n".join(compare_formats.format_case_lines(worse_pair))
