"""Imports under a memory limit, and with unreadable files or rows."""

import subprocess
import sys

import pytest

import acreplay
from acreplay.errors import IncompleteReadError
from tests.importer.transcript_builder import TranscriptBuilder
from tests.support.transcripts import write_transcript


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces ulimit -v.")
def test_small_transcript_is_imported_under_an_address_space_limit(db, tmp_path):
    transcript = write_transcript(tmp_path / "s1.jsonl")
    command = [sys.executable, "-m", "acreplay", "import", transcript, "--db", db]
    subprocess.run(["sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh", *command], check=True)
    assert [turn.prompt for turn in acreplay.replay(db)] == ["Prompt 0?"]


def test_unreadable_transcript_makes_the_import_incomplete(cli, db, tmp_path):
    write_transcript(tmp_path / "s1.jsonl")
    (tmp_path / "s2.jsonl").symlink_to(tmp_path / "missing")
    with pytest.raises(IncompleteReadError, match=r"s2\.jsonl") as error_info:
        acreplay.import_transcripts(tmp_path, db=db)
    assert error_info.value.result.sessions == {"s1"}
    assert cli("import", tmp_path, "--db", db).exit_code == 1


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("row_type", "damaged_count"), [("future-type", 0), ("system", 1)])
def test_invalid_field_damages_only_a_row_of_an_imported_type(
    db, tmp_path, line_ending, row_type, damaged_count
):
    builder = TranscriptBuilder()
    builder.add_prompt("Why?")
    builder.add_row(row_type, message=[1], cwd=2)
    builder.add_reply("m1", {"type": "text", "text": "Because."}, 5)
    path = builder.write_file(tmp_path)
    path.write_text(path.read_text(), newline=line_ending)
    summary = acreplay.import_transcripts(path, db=db)
    assert sum(summary.damaged_line_counts.values()) == damaged_count
    assert [(turn.prompt, turn.answer) for turn in acreplay.replay(db)] == [("Why?", "Because.")]
