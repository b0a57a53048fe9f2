"""`add_score` in logs, directories and archives."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import anyio
import pytest

from acreplay import AcreplayError, RecordingClient, add_score, replay
from acreplay.archive.uploader import flush_uploaders
from acreplay.eventlog.store import EventLog
from acreplay.logset import members
from acreplay.logset.reader import LogSet
from acreplay.model.scores import select_current_scores
from tests.support.archived_logs import archive_session
from tests.support.logs import GOLDEN_NAMES, load_events, make_log, make_long_log, write_recording
from tests.support.playback_transport import PlaybackTransport

SECRET = "ghp_" + "a1B2" * 9


def read_scores(path):
    sessions = LogSet([path]).read_sessions()
    return [score for session in sessions for score in select_current_scores(session.scores)]


def test_second_score_with_the_same_name_replaces_the_first(tmp_path):
    make_log(tmp_path / "a.db", sessions=["s1", "s2"])
    make_log(tmp_path / "b.db", sessions=["s3"])
    turn = next(replay(tmp_path, session="s2"))
    for name, value in ("thumbs_up", 1.0), ("stars", 4), ("thumbs_up", False):
        add_score(tmp_path, turn_id=turn.id, name=name, value=value)
    assert {(s.session_id, s.turn_id, s.evaluator, s.value) for s in read_scores(tmp_path)} == {
        ("s2", turn.id, "thumbs_up", 0.0),
        ("s2", turn.id, "stars", 4.0),
    }


@pytest.mark.parametrize("name", GOLDEN_NAMES)
def test_every_turn_is_found_with_its_session(db, name):
    write_recording(db, load_events(name))
    for turn in replay(db):
        assert add_score(db, turn_id=turn.id, name="n", value=1).session_id == turn.session_id


def test_only_the_events_of_the_turn_are_decoded(db, monkeypatch):
    make_long_log(db, 100)
    turn = list(replay(db))[70]
    read_events, seqs = EventLog.read_events, []

    def record_reads(*arguments):
        for event in read_events(*arguments):
            seqs.append(event.seq)
            yield event

    monkeypatch.setattr(EventLog, "read_events", record_reads)
    add_score(db, turn_id=turn.id, name="n", value=1)
    assert 0 < len(seqs) < max(seqs) / 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"turn_id": "0" * 32}, "has no turn"),
        ({"turn_id": None}, "Invalid turn_id"),
        ({"name": " "}, "Invalid name"),
        ({"name": "a\nb"}, "Invalid name"),
        ({"value": "good"}, "Invalid value"),
        ({"value": None}, "Invalid value"),
        ({"value": float("nan")}, "Invalid value"),
        ({"value": 10**5000}, "Invalid value"),
        ({"explanation": 3}, "Invalid explanation"),
        ({"session": "other"}, "other"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_argument_stores_nothing(db, arguments, message):
    defaults = {"turn_id": next(replay(make_log(db))).id, "name": "n", "value": 1}
    with pytest.raises(AcreplayError, match=message):
        add_score(db, **defaults | arguments)
    assert read_scores(db) == []


def test_locked_log_raises(db, monkeypatch):
    turn = next(replay(make_log(db)))
    monkeypatch.setattr(members, "EventLog", partial(EventLog, lock_timeout=0.01))
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(AcreplayError, match="locked"):
            add_score(db, turn_id=turn.id, name="n", value=1)


def test_archive_stores_a_masked_score(s3, archive):
    archive_session(archive.client, "s1")
    turn = next(replay(archive.url))
    add_score(archive.url, turn_id=turn.id, name="n", value=1, explanation=f"It shows {SECRET}")
    [score] = read_scores(archive.url)
    assert score.turn_id == turn.id
    assert score.explanation.startswith("It shows ")
    assert SECRET not in score.explanation


def test_write_only_role_requires_the_session_id(s3, archive):
    archive_session(archive.client, "s1")
    turn, all_actions = next(replay(archive.url)), s3.allowed_actions
    s3.allowed_actions = {"PutObject"}
    with pytest.raises(AcreplayError, match="session="):
        add_score(archive.url, turn_id=turn.id, name="n", value=1)
    add_score(archive.url, turn_id=turn.id, name="n", value=1, session="s1")
    s3.allowed_actions = all_actions
    assert [score.turn_id for score in read_scores(archive.url)] == [turn.id]


def test_feedback_in_an_open_recording_reaches_a_write_only_archive(s3, archive, db):
    all_actions, s3.allowed_actions = s3.allowed_actions, {"PutObject"}

    async def run_agent():
        async with RecordingClient(None, PlaybackTransport(), db=db, archive=archive.url) as client:
            await client.query("Echo?")
            async for _ in client.receive_response():
                pass
            add_score(db, turn_id=client.last_turn_id, name="local", value=1)
            add_score(archive.url, turn_id=client.last_turn_id, name="remote", value=1)

    anyio.run(run_agent)
    assert flush_uploaders()
    s3.allowed_actions = all_actions
    assert [score.evaluator for score in read_scores(db)] == ["local"]
    assert [score.evaluator for score in read_scores(archive.url)] == ["local", "remote"]


def test_copy_to_archive_does_not_supersede_newer_feedback(cli, db, archive):
    turn = next(replay(make_log(db)))
    assert cli("copy", db, archive.url).exit_code == 0
    add_score(db, turn_id=turn.id, name="helpful", value=0)
    add_score(archive.url, turn_id=turn.id, name="helpful", value=1)
    assert cli("copy", db, archive.url).exit_code == 0
    assert [score.value for score in read_scores(archive.url)] == [1]


def test_copy_to_log_does_not_supersede_newer_feedback(cli, db, tmp_path):
    turn = next(replay(make_log(db)))
    newer_db = shutil.copy(db, tmp_path / "newer.db")
    add_score(db, turn_id=turn.id, name="helpful", value=0)
    add_score(newer_db, turn_id=turn.id, name="helpful", value=1)
    assert cli("copy", db, tmp_path / "copy.db").exit_code == 0
    assert [score.value for score in read_scores(tmp_path / "copy.db")] == [0]
    assert [score.value for score in read_scores(tmp_path)] == [1]
