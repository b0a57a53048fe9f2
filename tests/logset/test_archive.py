"""An archive reads as the same turns as a log, with as few requests as possible."""

import pickle
import random
import threading
from collections import Counter
from compression import zstd
from pathlib import Path

import pytest

import acreplay
from acreplay.archive import read_cache
from acreplay.archive.client import ArchiveClient
from acreplay.archive.layout import LIVENESS_TIMEOUT_SECONDS
from acreplay.archive.location import ArchiveLocation
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError, IncompleteReadError, SessionNotFoundError
from acreplay.logset import archive_members
from acreplay.logset.reader import LogSet
from acreplay.model.events import Event
from acreplay.model.scores import Score
from tests.support.archived_logs import archive_events, archive_session
from tests.support.logs import HOUR_NS, load_events, make_log, truncate_events, write_recording
from tests.support.s3 import build_error


def list_session_ids(*paths, **filters):
    return [turn.session_id for turn in acreplay.replay(*paths, **filters)]


def list_segment_keys(archive, uid):
    return [key for key in archive.list_keys("events/") if f"-{uid}/" in key]


def count_downloads(s3):
    return Counter(request.key for request in s3.list_requests("GetObject"))


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_segments_equal_the_log(archive, db, seed):
    events, generator = load_events(session="s1"), random.Random(seed)
    ranges, start = [], 0
    while start < len(events):
        end = start + generator.randint(1, 30)
        ranges.append((generator.randint(max(0, start - 20), start), end))
        start = end
    archive_events(archive.client, events, "s1", uid="u", ranges=ranges)
    expected_turns = list(acreplay.replay(write_recording(db, events, uid="u")))
    assert len(expected_turns) == 2
    for paths in ([archive.url], [Path(archive.url)], [archive.url, db, f"{archive.url}/"]):
        assert list(acreplay.replay(*paths)) == expected_turns


def test_recording_that_a_log_has_is_not_downloaded(archive, s3, db):
    write_recording(db, archive_session(archive.client, "s1"), uid="s1")
    assert list_session_ids(archive.url, db) == ["s1", "s1"]
    assert not count_downloads(s3)


def test_archive_completes_a_shorter_log(archive, db):
    write_recording(db, truncate_events(archive_session(archive.client, "s1")), uid="s1")
    assert list(acreplay.replay(db, archive.url)) == list(acreplay.replay(archive.url))


def test_session_in_several_recordings_is_one_ordered_session(archive, db):
    for uid, hours in (("a", 1), ("b", 50)):
        events = load_events(session="s1", age_ns=hours * HOUR_NS)
        archive_events(archive.client, events, "s1", uid=uid)
    archive_session(archive.client, "s2", age_ns=20 * HOUR_NS)
    make_log(db, age_ns=30 * HOUR_NS)
    sessions = {session.id: session for session in LogSet([archive.url, db]).read_sessions()}
    start_times = [turn.start for turn in sessions["s1"].turns]
    assert (len(sessions), len(start_times), start_times) == (2, 6, sorted(start_times))


@pytest.mark.parametrize("filters", [{}, {"since": "2h"}])
def test_each_object_is_downloaded_once(archive, s3, filters):
    for index in range(10):
        archive_session(archive.client, f"s{index}")
    assert len(list_session_ids(archive.url, **filters)) == 20
    assert list(count_downloads(s3).values()) == [1] * 30
    assert len(s3.list_requests("ListBucket")) == 2


def test_downloads_of_several_recordings_are_concurrent(archive, s3):
    for index in range(10):
        archive_session(archive.client, f"s{index}")
    barrier = threading.Barrier(30, timeout=20)
    s3.inject_fault = lambda request: request.action == "GetObject" and barrier.wait()
    assert len(list_session_ids(archive.url)) == 20


def test_prefetch_is_bounded(archive, s3, monkeypatch):
    monkeypatch.setattr(archive_members, "_MAX_PREFETCHED_OBJECTS", 6)
    monkeypatch.setattr(read_cache, "MAX_CACHED_BYTES", 80_000)
    for index in range(30):
        archive_session(archive.client, f"s{index}")
    log_set = LogSet([archive.url])
    for index, _ in enumerate(log_set.read_turns()):
        assert len(count_downloads(s3)) <= index // 2 * 3 + 9
    assert list(count_downloads(s3).values()) == [1] * 90
    assert len(log_set.members[0].cache._entries) < 30


def test_session_filter_reads_only_that_session(archive, s3):
    for session_id in ("s1", "s10", "a/b c"):
        archive_events(archive.client, load_events(session=session_id), session_id)
    for session_id in ("s1", "a/b c"):
        s3.requests.clear()
        assert list_session_ids(archive.url, session=session_id) == [session_id] * 2
        assert Counter(r.action for r in s3.requests) == {"ListBucket": 2, "GetObject": 3}
    with pytest.raises(SessionNotFoundError):
        acreplay.replay(archive.url, session="s")


def test_session_filter_lists_only_the_scores_of_that_session(archive, s3, cli):
    for session_id in ("s1", "s10"):
        archive_events(archive.client, load_events(session=session_id), session_id)
        turn_id = next(acreplay.replay(archive.url, session=session_id)).id
        acreplay.add_score(archive.url, turn_id=turn_id, name=f"rating-{session_id}-", value=1)
    s3.requests.clear()
    output = cli(archive.url, "--session", "s1", "--format", "docs").stdout
    assert "rating-s1-" in output
    assert "rating-s10-" not in output
    keys = {r.key.removeprefix(archive.location.prefix) for r in s3.list_requests("ListBucket")}
    assert {key for key in keys if key.startswith("scores/")} == {"scores/s1/"}


@pytest.mark.parametrize(("other_count", "expected_page_count"), [(2, 1), (40, 2)])
def test_time_filter_bounds_the_listing_of_scores(
    archive, s3, cli, monkeypatch, other_count, expected_page_count
):
    s3.page_size = 4
    monkeypatch.setattr("acreplay.archive.read_listing._PAGE_SIZE", s3.page_size)
    archive_session(archive.client, "s1", age_ns=HOUR_NS)
    acreplay.add_score(
        archive.url, turn_id=next(acreplay.replay(archive.url)).id, name="up", value=1
    )
    for index in range(other_count):
        archive.client.put_object(f"scores/old{index}/1.json", b"{}")
    s3.requests.clear()
    output = cli(archive.url, "--since", "1d", "--format", "docs").stdout
    assert output.count("gen_ai.evaluation.name") == 1
    pages = [r for r in s3.list_requests("ListBucket") if r.key.endswith("/scores/")]
    assert len(pages) == expected_page_count


def test_error_in_one_archive_does_not_retain_the_markers_of_another(archive, s3, cli):
    urls = [f"{archive.url}/{name}" for name in ("shop", "shop2")]
    clients = [ArchiveClient(ArchiveLocation.from_url(url)) for url in urls]
    for client in clients:
        archive_session(client, "s1", age_ns=HOUR_NS)
    clients[0].put_object("sessions/s1/2020-01-01/000000-expired", b"")
    s3.inject_fault = lambda request: (
        build_error(403, "AccessDenied") if "/shop2/events/" in request.key else None
    )
    cli("delete", *urls, "--session", "s1", "--yes")
    assert [len(list(client.list_objects("sessions/"))) for client in clients] == [0, 1]


def test_session_is_found_by_its_unmasked_id(archive):
    privacy = Privacy(patterns=["alice"])
    masked_id = privacy.mask_session_id("alice-1")
    archive_events(archive.client, load_events(session=masked_id), masked_id)
    assert list_session_ids(archive.url, session="alice-1", privacy=privacy) == [masked_id] * 2


def test_time_filters_prune_the_listing(archive, s3):
    for days in range(12):
        archive_session(archive.client, f"d{days}", age_ns=(24 * days + 1) * HOUR_NS)
    s3.page_size = 3
    assert list_session_ids(archive.url, since="6d", until="5d") == ["d5", "d5"]
    assert len(s3.list_requests("ListBucket")) == 3
    assert len(count_downloads(s3)) == 3
    assert list_session_ids(archive.url, since="1m") == []


def test_since_finds_a_recent_turn_of_an_old_recording(archive):
    events = load_events(session="s1", age_ns=72 * HOUR_NS)
    split_seq = next(event.seq for event in events if event.kind == "cli/result")
    events = [
        Event(e.seq, e.time + (e.seq > split_seq) * 71 * HOUR_NS, e.kind, e.body) for e in events
    ]
    archive_events(archive.client, events, "s1")
    assert list_session_ids(archive.url, since="2h") == ["s1"]


def test_unfinished_turn_is_shown_at_once_and_ends_after_the_timeout(archive, s3):
    archive_events(archive.client, truncate_events(load_events(session="s1")), "s1")
    assert [turn.outcome for turn in acreplay.replay(archive.url)][1] == "incomplete"
    for expected_count in (1, 2):
        [session] = LogSet([archive.url]).read_sessions(ended_only=True)
        assert len(session.turns) == expected_count
        s3.age_objects(LIVENESS_TIMEOUT_SECONDS + 5)


@pytest.mark.parametrize("index", [0, 1])
def test_missing_segment_is_a_gap(archive, cli, index):
    archive_session(archive.client, "s1")
    archive.client.delete_object(list_segment_keys(archive, "s1")[index])
    assert "has a gap" in cli(archive.url, "--list").stderr
    assert list_session_ids(archive.url) == ["s1"]


@pytest.mark.parametrize(
    ("index", "data", "expected_message", "expected_count"),
    [
        (0, b"not zstd", "is damaged", 3),
        (2, b"", "is damaged", 4),
        (1, zstd.compress(b'{"format":"acreplay-segment","version":9}'), "Upgrade acreplay", 3),
    ],
)
def test_unreadable_segment_is_reported_after_the_other_turns(
    archive, index, data, expected_message, expected_count
):
    for session_id in ("s1", "s2"):
        archive_session(archive.client, session_id)
    archive.client.put_object(key := list_segment_keys(archive, "s1")[index], data)
    turns = []
    with pytest.raises(IncompleteReadError, match=f"{key}: .*{expected_message}"):
        turns.extend(acreplay.replay(archive.url))
    assert len(turns) == expected_count


def test_foreign_objects_are_skipped(archive, cli):
    archive_session(archive.client, "s1")
    first_key = list_segment_keys(archive, "s1")[0]
    for key in (f"{first_key}.bak", f"{first_key}x/a", "events/2027-13-45/999999-u/0-1.jsonl.zst"):
        archive.client.put_object(key, b"text")
    result = cli(archive.url, "--list")
    assert (result.exit_code, "Skipped 3 objects" in result.stderr) == (0, True)
    assert list_session_ids(archive.url) == ["s1", "s1"]


def test_denied_request_fails_only_its_recording(archive, s3, cli):
    for session_id in ("s1", "s2", "s3"):
        archive_session(archive.client, session_id)
    s3.inject_fault = lambda request: (
        build_error(403, "AccessDenied") if "-s1/" in request.key or "-s2/" in request.key else None
    )
    result = cli(archive.url, "--list")
    assert (result.exit_code, result.stderr.count("Allow s3:GetObject")) == (1, 1)
    assert "s3" in result.stdout


@pytest.mark.parametrize(
    ("url", "expected_message", "expected_mixed_code"),
    [("s3://absent/shop", "NoSuchBucket", 1), ("s3://archive/empty", "contains no recording", 0)],
)
def test_unusable_archive_does_not_hide_other_logs(
    s3, cli, db, url, expected_message, expected_mixed_code
):
    for filters in ([], ["--since", "1d"], ["--session", "s1"]):
        result = cli(url, *filters)
        assert (result.exit_code, expected_message in result.stderr) == (2, True)
    result = cli(url, make_log(db), "--list")
    assert (result.exit_code, expected_message in result.stderr) == (expected_mixed_code, True)
    assert "s1" in result.stdout


def test_invalid_url_is_an_error():
    with pytest.raises(AcreplayError, match="expected s3://BUCKET/PREFIX"):
        acreplay.replay("s3://")


def test_commands_accept_an_archive(archive, cli, tmp_path):
    archive_session(archive.client, "s1")
    archive_session(archive.client, "s2")
    for arguments in (
        [archive.url],
        [archive.url, "--format", "otlp"],
        ["check", archive.url],
        ["report", archive.url, "-o", tmp_path / "report.html"],
        ["golden", "add", archive.url, tmp_path / "golden", "--session", "s2"],
        ["golden", "check", tmp_path / "golden"],
    ):
        result = cli(*arguments)
        assert result.exit_code == 0, result.stderr


def test_version_comes_from_the_listing(archive, s3, monkeypatch):
    monkeypatch.setattr(archive_members, "MIN_LISTING_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(archive_members, "_LISTING_INTERVAL_SECONDS_PER_RECORDING", 0)
    log_set, events = LogSet([archive.url], allow_missing=True), load_events(session="s1")
    for start, end in ((0, 10), (10, 20)):
        archive_events(archive.client, events, "s1", uid="u", ranges=[(start, end)])
        log_set.refresh_files()
        assert [m.get_version()[:2] for m in log_set.members] == [("u", events[end - 1].seq)]
    assert not count_downloads(s3)


def test_partitions_are_balanced_and_keep_sessions_whole(archive, tmp_path):
    for index in range(16):
        archive_events(archive.client, load_events(session=f"s{index % 8}"), f"s{index % 8}")
    for index in range(8):
        make_log(tmp_path / f"{index}.db", sessions=[f"s{index}"])
    partitions = pickle.loads(pickle.dumps(LogSet([archive.url, tmp_path]).split_partitions(4)))
    turn_counts = [[len(session.turns) for session in p.read_sessions()] for p in partitions]
    assert turn_counts == [[6, 6]] * 4


def test_concurrent_score_writers_lose_nothing(archive):
    archive_session(archive.client, "s1")
    sessions = [next(LogSet([archive.url]).read_sessions()) for _ in range(2)]
    scores = [[Score(evaluator="e", session_id="s1", value=value)] for value in (0.0, 1.0)]
    for index, session in enumerate(sessions):
        with session.member.open_log() as log:
            log.require_writable()
            log.store_scores("e", "s1", {f"key{index}": scores[index], "shared": scores[index]})
    archive.client.put_object("scores/s1/corrupt.json", b"{")
    [session] = LogSet([archive.url]).read_sessions()
    assert session.scores == {"key0": scores[0], "key1": scores[1], "shared": scores[1]}
