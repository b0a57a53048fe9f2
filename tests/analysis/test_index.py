import os
import random
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from acreplay import Privacy, Score, replay
from acreplay.analysis import index_files, index_update, index_writing
from acreplay.analysis.index import open_index
from acreplay.analysis.index_schema import SCORE_COLUMNS, TURN_TABLES, build_match_expression
from acreplay.eventlog.store import EventBatch, EventLog
from acreplay.logset.reader import LogSet
from acreplay.model.events import Event
from tests.support.logs import load_events, make_log, write_recording

ROOT = Path(__file__).parents[2]

TURN_QUERY = "SELECT turn_id, outcome, cost_usd, prompt FROM turns"


@pytest.fixture(autouse=True)
def _trust_recent_timestamps(monkeypatch):
    monkeypatch.setattr(index_files, "TIMESTAMP_RESOLUTION_NS", 0)


@pytest.fixture
def folded_uids(monkeypatch):
    uids, create_cursor = [], LogSet.create_cursor

    def record_call(log_set, recording):
        uids.append(recording.uid)
        return create_cursor(log_set, recording)

    monkeypatch.setattr(LogSet, "create_cursor", record_call)
    return uids


def fetch_rows(path, query=TURN_QUERY, parameters=(), **options):
    with open_index([path], **options) as index:
        return index.connection.execute(query, parameters).fetchall()


def get_path(path, **options):
    with open_index([path], **options) as index:
        return index.path


def assert_equals_replay(path):
    expected = [(turn.id, turn.outcome, turn.cost_usd, turn.prompt) for turn in replay(path)]
    assert Counter(fetch_rows(path)) == Counter(expected)


def write_prompt_log(path, prompt, session="s1", uid=None):
    events = [
        Event(e.seq, e.time, e.kind, e.body.replace(b"First?", prompt.encode()))
        for e in load_events("client_two_turns", session=session)
    ]
    return write_recording(path, events, uid=uid)


def store_score(path, key, value, session="s1"):
    with EventLog(path) as log:
        log.store_scores(
            "e", session, {key: [Score(evaluator="e", session_id=session, value=value)]}
        )


def test_calls_and_unattributed_usage_add_up_to_turns_in_every_golden(tmp_path):
    for golden in sorted((ROOT / "tests/golden").iterdir()):
        if golden.is_dir():
            make_log(tmp_path / f"{golden.name}.db", golden.name, sessions=[golden.name])
    assert_equals_replay(tmp_path)
    for column in ("cost_usd", "input_tokens", "cache_read_tokens"):
        sums = [
            fetch_rows(tmp_path, f"SELECT total({column}) FROM {table}")[0][0]
            for table in ("turns", "model_calls", "unattributed_usage")
        ]
        assert 0 < sums[0] == pytest.approx(sums[1] + sums[2])


@pytest.mark.parametrize("seed", range(4))
def test_index_equals_replay_after_each_random_change(tmp_path, seed):
    generator = random.Random(seed)
    make_log(tmp_path / "first.db")
    for step in range(12):
        files = sorted(tmp_path.glob("*.db"))
        file, new_file = generator.choice(files), tmp_path / f"{step}.db"
        match generator.randrange(6):
            case 0:
                make_log(new_file, sessions=[f"s{step}"])
            case 1:
                make_log(file, sessions=[f"s{step}"])
            case 2:
                shutil.copy(file, new_file)
            case 3:
                file.rename(new_file)
            case 4 if len(files) > 1:
                file.unlink()
            case _:
                make_log(new_file).rename(file)
        assert_equals_replay(tmp_path)
    with closing(sqlite3.connect(get_path(tmp_path))) as db:
        db.execute("INSERT INTO texts_fts (texts_fts, rank) VALUES ('integrity-check', 1)")


def test_only_a_changed_recording_is_folded(tmp_path, db, folded_uids):
    make_log(db, sessions=["a", "b"])
    events = load_events("client_two_turns", session="running")
    split_index = next(i for i, event in enumerate(events) if event.kind == "cli/result")
    write_recording(db, events[:split_index], uid="running")
    assert [row[1] for row in fetch_rows(tmp_path)].count("incomplete") == 1
    folded_uids.clear()
    with EventLog(db) as log:
        log.append_batches([EventBatch("running", events[split_index:])], 0)
    assert [row[1] for row in fetch_rows(tmp_path)] == ["completed"] * 6
    store_score(db, "k1", 0.5, "a")
    assert fetch_rows(tmp_path, "SELECT value FROM scores") == [(0.5,)]
    store_score(db, "k2", 1.0, "a")
    db.rename(tmp_path / "renamed.db")
    assert fetch_rows(tmp_path, "SELECT value FROM scores") == [(1.0,)]
    assert folded_uids == ["running"]


def test_replaced_content_with_the_same_uid_and_length_is_read(db, tmp_path):
    fetch_rows(write_prompt_log(db, "old text", uid="u"))
    db.write_bytes(write_prompt_log(tmp_path / "other.db", "new text", uid="u").read_bytes())
    assert fetch_rows(db)[0][3] == "new text"
    assert b"old text" not in get_path(db).read_bytes()


def test_current_index_opens_no_log_and_imports_no_heavy_module(db):
    fetch_rows(make_log(db))
    program = f"""
import sys
from acreplay.analysis import index, index_files
index_files.TIMESTAMP_RESOLUTION_NS = 0
with index.open_index([{str(db)!r}]):
    assert not {{"sqlite_utils", "hyperscan", "acreplay.logset.reader"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_new_mask_or_code_rebuilds_the_index(db, folded_uids, monkeypatch):
    path = get_path(write_prompt_log(db, "Order ORD-1003"))
    assert path.stat().st_mode & 0o777 == 0o600
    assert "ORD-1003" not in fetch_rows(db, privacy=Privacy(patterns=[r"ORD-\d+"]))[0][3]
    assert b"ORD-1003" not in path.read_bytes()
    assert fetch_rows(db)[0][3] == "Order ORD-1003"
    monkeypatch.setattr(index_files, "compute_code_digest", lambda: "other")
    fetch_rows(db)
    assert len(folded_uids) == 4


def test_masked_session_id_is_not_stored(tmp_path):
    for name in ("ann@example.com", "other"):
        store_score(make_log(tmp_path / f"{name[0]}.db", sessions=[name]), "k", 1.0, name)
    with open_index([tmp_path], privacy=Privacy(patterns=[r"\w+@example.com"])) as index:
        assert index.connection.execute("SELECT count(*) FROM scores").fetchone() == (2,)
        assert b"ann@" not in index.path.read_bytes()


@pytest.mark.parametrize("damage", ["truncate", "overwrite", "remove", "clear_state"])
def test_damaged_index_is_rebuilt(db, damage):
    path = get_path(make_log(db))
    data = path.read_bytes()
    if damage == "remove":
        path.unlink()
    elif damage == "clear_state":  # As after a kill during a write.
        path.with_suffix(".state").write_bytes(b"")
    else:
        path.write_bytes(data[:5000] + b"x" * (len(data) - 5000) * (damage == "overwrite"))
    assert_equals_replay(db)


def test_open_reader_keeps_its_snapshot_and_does_not_block_an_update(db, monkeypatch):
    monkeypatch.setattr(index_writing, "LOCK_TIMEOUT_SECONDS", 0)
    with open_index([make_log(db)]) as index:
        make_log(db, sessions=["s2"])
        assert len(fetch_rows(db)) == 4
        assert len(index.connection.execute(TURN_QUERY).fetchall()) == 2


def test_concurrent_commands_build_one_index(db):
    make_log(db, sessions=["a", "b"])
    command = [sys.executable, "-m", "acreplay", "sql", "SELECT count(*) n FROM turns", db]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate()[0] for process in processes] == [b"n\n4\n"] * 2


def test_workers_build_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(index_update, "MIN_PARALLEL_EVENTS", 0)
    monkeypatch.setattr(index_update, "_EVENTS_PER_TASK", 1)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    shutil.copy(make_log(tmp_path / "a.db", sessions=["a", "b"]), tmp_path / "copy.db")
    assert_equals_replay(tmp_path)


def test_unreadable_log_is_reported_by_every_query(tmp_path, cli):
    make_log(tmp_path / "a.db")
    (tmp_path / "b.db").write_bytes(b"SQLite format 3\0")
    for _ in range(2):
        result = cli("sql", "SELECT count(*) n FROM turns", tmp_path)
        assert (result.exit_code, result.stdout) == (1, "n\n2\n")
        assert "b.db" in result.stderr


def test_delete_erases_a_session_from_every_index(tmp_path, db, cli):
    write_prompt_log(db, "秘密の zqxjk", "private")
    store_score(db, "k", 1.0, "private")
    make_log(db, sessions=["other"])
    paths = [get_path(db), get_path(tmp_path, needs_full_text=False)]
    assert all(b"zqxjk" in path.read_bytes() for path in paths)
    assert cli("delete", db, "--session", "private", "--yes").exit_code == 0
    for path in paths:
        data = path.read_bytes()
        assert not [text for text in ("qxj", "密の", "private") if text.encode() in data]
        assert b"Second?" in data
    assert_equals_replay(tmp_path)


def test_archive_is_indexed_with_new_scores_and_once_beside_its_log(db, archive, s3, cli):
    make_log(db, sessions=["a", "b"])
    assert cli("copy", db, archive.url).exit_code == 0
    query = "SELECT count(*) n FROM turns"
    assert cli("sql", query, archive.url, "--session", "a").stdout == "n\n2\n"
    assert cli("sql", query, archive.url, db).stdout == "n\n4\n"
    assert_equals_replay(archive.url)
    session = next(LogSet([archive.url]).read_sessions())
    with session.member.open_log() as log:
        log.store_scores("e", session.id, {"k": [Score(session_id=session.id, value=0.5)]})
    assert fetch_rows(archive.url, "SELECT value FROM scores") == [(0.5,)]
    assert cli("delete", archive.url, "--session", session.id, "--yes").exit_code == 0
    assert_equals_replay(archive.url)
    assert fetch_rows(archive.url, "SELECT value FROM scores") == []


@pytest.mark.parametrize("text", ["ord-1003", "/src/a_b.py", "it's", "注文番"])
def test_match_expression_finds_substrings(db, text):
    write_prompt_log(db, "ORD-1003: it's in /app/src/a_b.py の注文番号")
    query = "SELECT count(*) FROM texts_fts WHERE texts_fts MATCH ?"
    assert fetch_rows(db, query, [build_match_expression(text)]) == [(1,)]


def test_full_text_index_is_built_on_demand_and_then_maintained(db, cli):
    def count_matches():
        with closing(sqlite3.connect(get_path(db, needs_full_text=False))) as index:
            query = "SELECT count(*) FROM texts_fts WHERE text LIKE '%zqxjk%'"
            return index.execute(query).fetchone()[0]

    write_prompt_log(db, "zqxjk", "a")
    assert cli("stats", db).exit_code == 0
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        count_matches()
    assert cli("search", "zqxjk", db, "--json").stdout.count("\n") == 1
    write_prompt_log(db, "zqxjk", "b")
    assert cli("stats", db).exit_code == 0
    assert count_matches() == 2


def test_every_column_is_documented():
    manual = (ROOT / "docs/analysis.md").read_text()
    names = {*TURN_TABLES, *SCORE_COLUMNS}.union(*TURN_TABLES.values())
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_read_only_directory_is_indexed_without_writing_to_it(tmp_path):
    directory = tmp_path / "logs"
    db = make_log(directory / "a.db")
    content = db.read_bytes()
    db.chmod(0o400)
    directory.chmod(0o500)
    modified_ns = directory.stat().st_mtime_ns  # Root ignores the modes, but would change this.
    try:
        assert len(fetch_rows(directory)) == 2
    finally:
        directory.chmod(0o700)
    assert (directory.stat().st_mtime_ns, db.read_bytes()) == (modified_ns, content)
