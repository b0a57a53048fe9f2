"""Writes a comparison as one HTML page: the changes, and each pair of turns side by side."""

import io
from collections.abc import Iterator
from pathlib import Path

from acreplay.analysis import compare_formats
from acreplay.analysis.compare import Comparison, Metric, MetricChange
from acreplay.analysis.compare_cases import Case, CaseSet, read_cases
from acreplay.analysis.compare_pairing import Pair
from acreplay.emitter.dialects.builder import drop_none_values
from acreplay.logset.reader import LogSet, Session
from acreplay.model.scores import select_current_scores
from acreplay.report.chunks import ChunkWriter, TextTable
from acreplay.report.data import JsonObject, SessionSerializer
from acreplay.report.numbering import read_turn_numbers
from acreplay.report.page import create_page
from acreplay.report.summary import PREVIEW_LENGTH

_REPORT_ASSETS = [
    f"report/{name}"
    for name in (
        "store.js",
        "search.js",
        "filters.js",
        "session.css",
        "session_scores.js",
        "session_text.js",
        "session_tool_input.js",
        "session_turn.js",
        "session_waterfall.js",
        "session_window.js",
    )
]
"""The files that the report's turn view needs."""


class ComparisonPage:
    """Compresses the content of turns while their cases are read, so each side is read once."""

    def __init__(self) -> None:
        self._chunks = io.BytesIO()
        self._writers = {
            name: ChunkWriter(self._chunks, f"data-{name}")
            for name in ("turns", "texts", "pairs", "comparison")
        }
        self._text_table = TextTable(self._writers["texts"])
        self._rows: dict[int, JsonObject] = {}
        """What `loadTurn` reads, by `id(case)`, because both sides can have the same turn id."""

    def read_cases(self, log_set: LogSet) -> CaseSet:
        turn_numbers = read_turn_numbers(log_set)

        def append_turns(session: Session, cases: list[Case]) -> None:
            serializer = SessionSerializer(select_current_scores(session.scores), log_set.privacy)
            turns = {turn.id: (position, turn) for position, turn in enumerate(session.turns, 1)}
            for case in cases:
                position, turn = turns[case.turn_id]
                content = serializer.serialize_turn(turn)
                if case is cases[0]:
                    session_scores = serializer.get_scores(None, None)
                    content["scores"] = content.get("scores", []) + session_scores
                content = self._text_table.replace_long_texts(content)
                self._rows[id(case)] = drop_none_values({
                    "index": self._writers["turns"].append_item(content),
                    "number": turn_numbers.get(turn.id, position),
                    "userId": turn.user_id,
                    "agentVersion": turn.agent_version,
                    "tags": turn.tags,
                })  # fmt: skip

        return read_cases(log_set, append_turns)

    def write_page(
        self, comparison: Comparison, side_names: list[str], warnings: list[str], output_path: Path
    ) -> None:
        """Write `comparison`, whose cases are from `read_cases`, to `output_path` atomically."""
        self._writers["comparison"].append_item(_serialize_header(comparison, side_names, warnings))
        for pair in self._serialize_pairs(comparison):
            self._writers["pairs"].append_item(pair)
        for writer in self._writers.values():
            writer.flush_chunk()
        with create_page(output_path, "comparison", _REPORT_ASSETS) as page:
            page.write(self._chunks.getbuffer())

    def _serialize_pairs(self, comparison: Comparison) -> Iterator[JsonObject]:
        """Yield the worse pairs by severity, then the other pairs, then the unpaired turns."""
        pairing = comparison.pairing
        metrics = list(dict.fromkeys(change.metric for change in comparison.changes))
        pairs = [worse_pair.pair for worse_pair in comparison.worse_pairs]
        worse_ids = set(map(id, pairs))
        pairs += [pair for pair in pairing.pairs if id(pair) not in worse_ids]
        for pair in pairs:
            yield {
                "baseline": self._serialize_case(pair.baseline),
                "candidate": self._serialize_case(pair.candidate),
                "differences": list(_serialize_differences(pair, metrics)),
            }
        for side, cases in (
            ("baseline", pairing.unpaired_baseline),
            ("candidate", pairing.unpaired_candidate),
        ):
            yield from ({side: self._serialize_case(case), "differences": []} for case in cases)

    def _serialize_case(self, case: Case) -> JsonObject:
        return self._rows[id(case)] | {
            "id": case.turn_id,
            "sessionId": case.session_id,
            "prompt": case.prompt[:PREVIEW_LENGTH],
            "searchText": "\n".join([case.prompt, case.answer, case.outcome, *case.tools]),
        }


def _serialize_header(
    comparison: Comparison, side_names: list[str], warnings: list[str]
) -> JsonObject:
    return {
        "conclusion": comparison.conclusion,
        "summary": compare_formats.format_summary(comparison),
        "sideNames": dict(zip(("baseline", "candidate"), side_names, strict=True)),
        "failures": comparison.failures,
        "notes": [*warnings, *comparison.notes],
        "changes": [_serialize_change(change) for change in comparison.changes],
    }


def _serialize_change(change: MetricChange) -> JsonObject:
    return drop_none_values({
        "name": change.metric.name,
        "kind": change.metric.kind,
        "isPaired": change.is_paired,
        "cells": compare_formats.build_table_row(change),
        "change": change.estimate.change,
        "interval": change.estimate.interval,
        "verdict": change.verdict,
    })  # fmt: skip


def _serialize_differences(pair: Pair, metrics: list[Metric]) -> Iterator[JsonObject]:
    """Yield each gated metric that has different values in the two turns of `pair`."""
    for metric in metrics:
        before, after = metric.get_value(pair.baseline), metric.get_value(pair.candidate)
        if not metric.is_gated or before is None or after is None or abs(after - before) <= 1e-12:
            continue
        gain = (after - before) * (metric.direction or 0)
        yield {
            "name": metric.name,
            "text": f"{metric.name} {before:g} → {after:g}"
            if metric.kind == "score"
            else f"{pair.baseline.outcome} → {pair.candidate.outcome}",
            "verdict": "better" if gain > 0 else "worse" if gain < 0 else "changed",
        }
