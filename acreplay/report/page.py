"""Writes the report. Recorded text is embedded only as data, and rendered as text nodes."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files as package_files
from pathlib import Path
from typing import BinaryIO

from acreplay._util.atomic_write import replace_atomically
from acreplay.errors import AcreplayError
from acreplay.logset.reader import LogSet
from acreplay.model.scores import select_current_scores
from acreplay.report.chunks import ChunkWriter, TextTable
from acreplay.report.data import SessionSerializer
from acreplay.report.numbering import read_turn_numbers
from acreplay.report.summary import summarize_turn


def write_report(log_set: LogSet, output_path: Path) -> tuple[int, int]:
    """Write the report to `output_path` atomically. Return the session count and turn count."""
    with create_page(output_path, "report") as page:
        session_count, turn_count = _write_chunks(log_set, page)
        if not session_count:
            raise AcreplayError("There are no turns to report. Check the log with --list.")
    return session_count, turn_count


@contextmanager
def create_page(
    output_path: Path, page_name: str, extra_assets: Sequence[str] = ()
) -> Iterator[BinaryIO]:
    """Yield the page's file at the position of its data, then replace `output_path` atomically."""
    prefix, suffix = _render_template(page_name, extra_assets).encode().split(b"{{data}}")
    try:
        with replace_atomically(output_path) as temporary_path, temporary_path.open("wb") as page:
            page.write(prefix)
            yield page
            page.write(suffix)
    except OSError as error:
        raise AcreplayError(
            f"Can't write {output_path}: {error.strerror}. Check --output."
        ) from None


def _write_chunks(log_set: LogSet, page: BinaryIO) -> tuple[int, int]:
    """Write the data. A turn has the same index in the sequences `rows` and `turns`."""
    sessions, rows, turns, texts, warnings = writers = [
        ChunkWriter(page, f"data-{name}")
        for name in ("sessions", "rows", "turns", "texts", "warnings")
    ]
    text_table, turn_numbers = TextTable(texts), read_turn_numbers(log_set)
    for session in log_set.read_sessions():
        serializer = SessionSerializer(select_current_scores(session.scores), log_set.privacy)
        scores = serializer.get_scores(None, None)
        sessions.append_item({"id": session.id, "turnCount": len(session.turns), "scores": scores})
        for position, turn in enumerate(session.turns, 1):
            rows.append_item(summarize_turn(turn, turn_numbers.get(turn.id, position), serializer))
            turns.append_item(text_table.replace_long_texts(serializer.serialize_turn(turn)))
    for line in log_set.warnings.format_lines():
        warnings.append_item(line)
    for writer in writers:
        writer.flush_chunk()
    return sessions.item_count, turns.item_count


def _render_template(page_name: str, extra_assets: Sequence[str]) -> str:
    """Return the HTML of `assets/<page_name>`, with its `{{data}}` placeholder.

    The script and the style are the files of `assets/common`, `extra_assets` and the files of the
    page, with `main.js` last. The Content Security Policy allows only these two, by hash.
    """
    assets = package_files("acreplay.report") / "assets"
    common_files, page_files = (
        sorted((assets / name).iterdir(), key=lambda file: (file.name == "main.js", file.name))
        for name in ("common", page_name)
    )
    files = [*common_files, *(assets / name for name in extra_assets), *page_files]
    page = (assets / page_name / "page.html").read_text("utf-8")
    for name, suffix, preamble in (("style", ".css", ""), ("script", ".js", '"use strict";\n')):
        sources = [file.read_text("utf-8") for file in files if file.name.endswith(suffix)]
        text = preamble + "\n".join(sources)
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        page = page.replace(f"{{{{{name} hash}}}}", digest).replace(f"{{{{{name}}}}}", text)
    return page
