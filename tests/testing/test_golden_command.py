"""`acreplay golden add` and `acreplay golden check`."""

import ast
import shutil
import sys
from pathlib import Path

import anyio
import pytest
from claude_agent_sdk import ClaudeAgentOptions

import acreplay
from acreplay.testing import Reply
from tests.support.logs import GOLDEN_DIRECTORY, HOUR_NS, make_log
from tests.support.programs import run_to_completion


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(GOLDEN_DIRECTORY / "client_two_turns", tmp_path / "goldens/one")


def test_golden_contains_no_sensitive_text(cli, db, tmp_path):
    sensitive_texts = [
        "sk-ant-" + "a1" * 20,
        f"{Path.home()}/x",
        "/Users/sam",
        "iam::123456789012",
        "ACME-4",
    ]
    make_log(db, replacements={"Two.": " ".join(sensitive_texts).replace("iam:", "arn:aws:iam:")})
    assert cli("golden", "add", db, tmp_path / "g", "--mask", r"ACME-\d").exit_code == 0
    written = "".join(path.read_text() for path in (tmp_path / "g").iterdir())
    assert ("First?" in written, [text for text in sensitive_texts if text in written]) == (
        True,
        [],
    )
    assert cli("golden", "check", tmp_path / "g").exit_code == 0
    assert "--force" in cli("golden", "add", db, tmp_path / "g").stderr


def test_log_with_multiple_sessions_requires_session_option(cli, db, tmp_path):
    make_log(db, sessions=["a"])
    make_log(db, sessions=["b"], replacements={"First?": "Other?"})
    assert "--session" in cli("golden", "add", db, tmp_path / "g").stderr
    assert cli("golden", "add", db, tmp_path / "g", "--session", "a").exit_code == 0
    assert "Other?" not in (tmp_path / "g/events.jsonl").read_text()


def test_check_reports_both_values_and_update_accepts_them(cli, directory):
    events = directory / "events.jsonl"
    events.write_text(events.read_text().replace("Add two numbers.", "Sum."))
    result = cli("golden", "check", directory.parent)
    assert result.exit_code == 1
    assert "turn 1, span tool.add, attributes.gen_ai.tool.description" in result.stdout
    assert 'expected: "Add two numbers."\n    actual:   "Sum."' in result.stdout
    assert (
        cli("golden", "check", directory, "--update").exit_code
        == cli("golden", "check", directory).exit_code
        == 0
    )


def test_a_checkout_with_crlf_passes(cli, directory):
    for path in directory.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("golden", "check", directory).exit_code == 0


@pytest.mark.parametrize(
    "missing_pattern", ["telemetry.jsonl", "metrics.jsonl", "events.jsonl", "*"]
)
def test_missing_file_or_empty_directory_fails(cli, directory, missing_pattern):
    for path in directory.glob(missing_pattern):
        path.unlink()
    assert cli("golden", "check", directory.parent).exit_code == 1


def test_filters_select_one_complete_session(cli, db, tmp_path):
    make_log(db, sessions=["a"], age_ns=3 * HOUR_NS)
    make_log(db, sessions=["b"], replacements={"First?": "Other?"})
    result = cli("golden", "add", db, tmp_path / "g", "--since", "2h")
    assert ("'Other?'" in result.stdout, "'First?'" in result.stdout) == (True, False)
    assert "2 matching" in cli("golden", "add", db, tmp_path / "h", "--since", "4h").stderr
    assert "No session" in cli("golden", "add", db, tmp_path / "h", "--where", "user_id=x").stderr


def test_recorded_text_is_a_string_literal_in_the_printed_test(cli, db, tmp_path):
    prompt = "'''\"\"\"); {name} \\\n\r\0\x1b\u2028 é"
    make_log(db, replacements={"First?": prompt})
    source = cli("golden", "add", db, tmp_path / "goldens/1 a-b").stdout
    constants = [n.value for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Constant)]
    assert {prompt, "goldens/1 a-b"} <= set(constants)


@pytest.mark.cli
def test_printed_test_reruns_a_resumed_session(cli, db, model, tmp_path):
    model.script |= {f"Step {n}": [Reply(f"Done {n}.")] for n in (1, 2, 3)}

    async def record_session():
        for prompts, is_resumed in ((["Step 1", "Step 2"], False), (["Step 3"], True)):
            options = ClaudeAgentOptions(tools=[], continue_conversation=is_resumed)
            async with acreplay.RecordingClient(options, db=db) as client:
                for prompt in prompts:
                    await client.query(prompt)
                    [message async for message in client.receive_response()]

    anyio.run(record_session)
    project = tmp_path / "project"
    source = cli("golden", "add", db, project / "goldens/steps").stdout
    (project / "test_steps.py").write_text(source)
    (project / "conftest.py").write_text(
        "import pytest, claude_agent_sdk\n"
        "@pytest.fixture\n"
        "def agent_options():\n"
        "    return claude_agent_sdk.ClaudeAgentOptions(tools=[])\n"
    )
    result = run_to_completion(sys.executable, "-m", "pytest", cwd=project)
    assert (result.returncode, source.count("client.query(")) == (0, 3), result.stdout


def test_commands_do_not_import_pydantic(db, tmp_path):
    command = sys.executable, "-X", "importtime", "-m", "acreplay", "golden"
    for arguments in (("add", make_log(db), tmp_path / "g"), ("check", tmp_path / "g")):
        import_times = run_to_completion(*command, *arguments).stderr
        assert "acreplay.testing.goldens.storage" in import_times
        assert "pydantic" not in import_times
