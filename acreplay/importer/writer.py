"""Converts changed transcripts, and replaces their previous imports in a log."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from acreplay.errors import AcreplayError
from acreplay.eventlog.imports import ImportChange, ImportedSource, write_import_changes
from acreplay.eventlog.store import EventLog
from acreplay.importer.conversion import Conversion, convert_source
from acreplay.importer.message_index import ExistingContent, MessageIndex
from acreplay.importer.sources import TranscriptSource
from acreplay.importer.summary import ImportSummary
from acreplay.model.events import Started

_TRANSACTION_BYTES = 4 << 20
_MIN_BYTES_PER_PROCESS = 8 << 20
"""Converting less than this takes about as long as starting a process."""


def convert_sources(
    sources: list[TranscriptSource], started: Started, max_process_count: int
) -> Iterator[Conversion | AcreplayError]:
    """Convert each of `sources` as if the log were empty, which is independent of the others."""
    convert = partial(_convert_or_return_error, started=started, existing=ExistingContent())
    byte_count = sum(source.byte_count for source in sources)
    process_count = min(max_process_count, len(sources), byte_count // _MIN_BYTES_PER_PROCESS)
    if process_count <= 1:
        return map(convert, sources)
    from acreplay._util.process_pool import map_in_processes

    # The workers start before the first result, and so before `ImportWriter` opens the log.
    return map_in_processes(convert, sources, process_count - 1, works_locally=True, may_fork=True)


def _convert_or_return_error(
    source: TranscriptSource, started: Started, existing: ExistingContent
) -> Conversion | AcreplayError:
    try:
        return convert_source(source, started, existing)
    except AcreplayError as error:
        return error
    except MemoryError:
        return AcreplayError(f"{source.path} does not fit in memory. Raise the memory limit.")


def _inherit_metadata(started: Started, previous: Started) -> Started:
    """Return `started`, with the values of the `previous` import as defaults."""
    return Started(
        agent_name=started.agent_name or previous.agent_name,
        user_id=started.user_id or previous.user_id,
        agent_version=started.agent_version or previous.agent_version,
        tags=previous.tags | started.tags,
    )


class ImportWriter:
    def __init__(self, db: Path, started: Started, summary: ImportSummary) -> None:
        self._log = EventLog(db, create=True)
        self._index = MessageIndex(self._log)
        self._started = started
        self._summary = summary
        self._changes: list[ImportChange] = []
        self._pending_bytes = 0

    def add_conversion(self, source: TranscriptSource, conversion: Conversion) -> None:
        """Queue `conversion`, which is repeated if other recordings contain a part of `source`."""
        index, summary = self._index, self._summary
        previous_uids, existing = index.compare_transcript(
            conversion.identities, conversion.session_ids
        )
        started = self._started
        for uid in sorted(previous_uids):
            started = _inherit_metadata(started, index.started_by_import.get(uid, Started()))
        if existing.identities or existing.recorded_ranges or started != self._started:
            result = _convert_or_return_error(source, started, existing)
            if isinstance(result, AcreplayError):
                summary.add_error(source.path, result)
                return
            conversion = result
        previous_identities = {i for uid in previous_uids for i in index.identities_by_import[uid]}
        new_prompt_count = sum(
            uuid.partition("#")[0] not in previous_identities for uuid in conversion.prompt_uuids
        )
        outcome = ImportedSource(
            source.fingerprint,
            len(conversion.prompt_uuids) + conversion.omitted_prompt_count,
            conversion.damaged_line_count,
            len(conversion.miscounted_message_ids),
        )
        summary.add_source(source.path, outcome, new_prompt_count)
        added = [r for r in conversion.recordings if r.uid not in index.identities_by_import]
        removed_uids = sorted(previous_uids - {r.uid for r in conversion.recordings})
        for uid in removed_uids:
            index.remove_import(uid)
        for recording in added:
            index.add_import(recording)
            summary.sessions.update(recording.session_ids)
            summary.orphan_call_count += conversion.orphan_call_counts.get(recording.uid, 0)
            self._pending_bytes += sum(len(event.body) for event in recording.events)
        is_cacheable = source.path.is_file()  # The status of a pipe says nothing about its data.
        self._changes.append(ImportChange(outcome if is_cacheable else None, added, removed_uids))
        if self._pending_bytes >= _TRANSACTION_BYTES:
            self.commit_changes()

    def commit_changes(self) -> None:
        if self._changes:
            write_import_changes(self._log, self._changes)
        self._changes, self._pending_bytes = [], 0

    def close(self) -> None:
        self._log.close()
