"""Stores scores under `scores/SESSION/`, as one immutable JSON object for each write.

No object is ever replaced, so concurrent writers lose nothing. For one evaluation key, the newest
object applies.
"""

import time
import uuid
import zlib
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import msgspec

from acreplay.archive import layout
from acreplay.archive.client import ArchiveClient, map_concurrently
from acreplay.archive.read_cache import ReadCache
from acreplay.errors import LogError
from acreplay.model.events import DECODE_ERRORS, encode_json
from acreplay.model.scores import Score, TimedScores

SCORES_PREFIX = "scores/"
FORMAT_VERSION = 1
_WRITE_TEST_KEY = f"{SCORES_PREFIX}write-test"
_ESTIMATED_SESSION_BYTES = 4096
_LISTING_BYTES = 1 << 20
"""An estimate, by which the cache evicts the listings of earlier passes."""
_MAX_SESSION_READS_IN_FLIGHT = 8


class _FormatIdentifier(msgspec.Struct):
    version: int


class _ScoreObject(_FormatIdentifier):
    time_ns: int
    evaluator_id: str
    scores_by_key: dict[str, list[Score]]
    times_by_key: dict[str, int] = {}
    """The original storage times of copied scores, which apply in place of `time_ns`."""


def get_scores_prefix(session_id: str) -> str:
    marker_prefix = layout.build_session_prefix(session_id)
    return SCORES_PREFIX + marker_prefix.removeprefix(layout.SESSIONS_PREFIX)


def store_scores(
    client: ArchiveClient,
    evaluator_id: str,
    session_id: str,
    scores_by_key: dict[str, list[Score]],
    times_by_key: dict[str, int] | None = None,
) -> None:
    if scores_by_key:
        data = encode_json(
            _ScoreObject(
                FORMAT_VERSION, time.time_ns(), evaluator_id, scores_by_key, times_by_key or {}
            )
        )
        key = f"{get_scores_prefix(session_id)}{uuid.uuid7().hex}.json"
        client.put_object(key, data, if_absent=True)


def read_timed_scores(client: ArchiveClient, session_id: str) -> TimedScores:
    """A corrupt object is omitted, so that its targets are evaluated again."""
    keys = [info.key for info in client.list_objects(get_scores_prefix(session_id))]
    score_objects = []
    for stored in map_concurrently(client.get_object, keys, _MAX_SESSION_READS_IN_FLIGHT):
        data = stored.data if stored else b""
        with suppress(*DECODE_ERRORS):
            version = msgspec.json.decode(data, type=_FormatIdentifier).version
            if version > FORMAT_VERSION:
                raise LogError(
                    f"{client.location} has scores of format {version}, but this release supports "
                    f"formats up to {FORMAT_VERSION}. Upgrade acreplay."
                )
            score_objects.append(msgspec.json.decode(data, type=_ScoreObject))
    rows_by_key = {
        key: (score_object.times_by_key.get(key, score_object.time_ns), key, scores)
        for score_object in sorted(score_objects, key=lambda item: item.time_ns)
        for key, scores in score_object.scores_by_key.items()
    }
    return sorted(rows_by_key.values(), key=lambda row: row[0])


def prefetch_scores(cache: ReadCache, session_id: str) -> None:
    cache.discard_read(get_scores_prefix(session_id))  # An earlier pass may have left one.
    _submit_read(cache, session_id)


def _submit_read(cache: ReadCache, session_id: str) -> Future[TimedScores]:
    read = partial(read_timed_scores, cache.client, session_id)
    return cache.submit_read(get_scores_prefix(session_id), _ESTIMATED_SESSION_BYTES, read)


def fetch_scores(cache: ReadCache, session_id: str) -> TimedScores:
    """Return the prefetched scores once. A later call reads again, to see other writers' scores."""
    try:
        return _submit_read(cache, session_id).result()
    finally:
        cache.discard_read(get_scores_prefix(session_id))


def find_score_version(
    cache: ReadCache, session_id: str, listed_ns: int, max_shared_count: int | None
) -> int | None:
    """Return a value that each write of the session's scores changes, or None if it has none.

    All recordings of the listing at `listed_ns` share one listing of the scores. If that has over
    `max_shared_count` objects, each session is listed by itself.
    """
    prefix, versions = get_scores_prefix(session_id), None
    if max_shared_count != 0:
        read = partial(_list_versions, cache.client, SCORES_PREFIX, max_shared_count)
        versions = cache.submit_read((SCORES_PREFIX, listed_ns), _LISTING_BYTES, read).result()
    if versions is None:
        read = partial(_list_versions, cache.client, prefix, None)
        versions = cache.submit_read((prefix, listed_ns), 0, read).result()
    return versions.get(prefix) if versions else None


def _list_versions(
    client: ArchiveClient, key_prefix: str, max_count: int | None
) -> dict[str, int] | None:
    """Return the versions by `get_scores_prefix`, or None if there are over `max_count` objects."""
    versions: dict[str, int] = {}
    for index, info in enumerate(client.list_objects(key_prefix)):
        if index == max_count:
            return None
        prefix = info.key[: info.key.rindex("/") + 1]
        # Unlike `hash`, it is equal in every process, so the index can store it.
        versions[prefix] = zlib.crc32(f"{versions.get(prefix)} {info.key}".encode())
    return versions


def require_writable(cache: ReadCache) -> None:
    """Raise `ArchiveError` unless scores can be stored and read. It tests once for each `cache`."""

    def test_access() -> None:
        cache.client.put_object(_WRITE_TEST_KEY, b"", if_absent=True)
        cache.client.get_object(_WRITE_TEST_KEY)

    cache.submit_read(_WRITE_TEST_KEY, 0, test_access).result()
