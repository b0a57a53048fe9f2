"""Imports the transcript messages that an event log does not yet contain.

An unchanged transcript is skipped. The recordings of a changed one are replaced, and its turn ids
stay the same.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from acreplay._util.arguments import check_argument, parse_path, translate_os_errors
from acreplay._util.paths import StrPath
from acreplay.errors import AcreplayError, IncompleteReadError
from acreplay.eventlog.imports import read_imported_sources
from acreplay.eventlog.store import EventLog
from acreplay.importer.sources import TranscriptSource, find_sources, sort_oldest_first
from acreplay.importer.summary import ImportSummary
from acreplay.model.events import Started
from acreplay.settings.metadata import NO_METADATA, Metadata
from acreplay.settings.variables import Settings

NO_TRANSCRIPT_MESSAGE = "No transcript was found. The default location is ~/.claude/projects."


@translate_os_errors
def import_transcripts(
    *paths: StrPath,
    db: StrPath | None = None,
    agent_name: str | None = None,
    user_id: str | None = None,
    agent_version: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> ImportSummary:
    """Import the transcript files or directories `paths` into `db`, skipping existing turns.

    `db` defaults to `ACREPLAY_DB` or session.db, and the other keywords to their variables. If a
    file is unreadable, `IncompleteReadError` is raised after the others have been imported.
    """
    check_argument("agent_name", agent_name, str | None)
    settings = Settings()
    log_path = parse_path("db", (settings.db or "session.db") if db is None else db)
    sources = find_sources([parse_path("path", path) for path in paths])
    metadata = settings.resolve_metadata(user_id, agent_version, tags)
    summary = import_sources(
        sources, log_path, agent_name or settings.agent_name, metadata=metadata
    )
    if not summary.transcript_count:
        raise AcreplayError(" ".join([*summary.skipped, NO_TRANSCRIPT_MESSAGE]))
    if summary.unreadable:
        raise IncompleteReadError(summary.unreadable, summary)
    return summary


def import_sources(
    sources: list[TranscriptSource],
    db: Path,
    agent_name: str | None,
    on_progress: Callable[[int], None] = lambda _: None,
    max_process_count: int = 1,
    metadata: Metadata = NO_METADATA,
) -> ImportSummary:
    """Import `sources`. `max_process_count` above 1 may fork, so no database may be open."""
    summary, outcomes = ImportSummary(), {}
    if sources and db.exists():
        with EventLog(db, create=True) as log:
            outcomes = read_imported_sources(log)
    for source in sources:
        if outcome := outcomes.get(source.fingerprint):
            summary.add_source(source.path, outcome, 0)
            on_progress(1)
    if not (changed := sort_oldest_first([s for s in sources if s.fingerprint not in outcomes])):
        return summary
    from acreplay.importer.writer import ImportWriter, convert_sources

    started = Started(agent_name, **metadata._asdict())
    writer = None
    try:
        results = convert_sources(changed, started, max_process_count)
        for source, result in zip(changed, results, strict=True):
            if isinstance(result, AcreplayError):
                summary.add_error(source.path, result)
            else:
                writer = writer or ImportWriter(db, started, summary)
                writer.add_conversion(source, result)
            on_progress(1)
        if writer:
            writer.commit_changes()
    finally:
        if writer:
            writer.close()
    return summary
