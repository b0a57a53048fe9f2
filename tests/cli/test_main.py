"""Command dispatch, help and shell completion."""

import pytest
import typer
from typer._click.core import ParameterSource

import acreplay
from acreplay.cli.main import COMMANDS, build_application
from tests.support.logs import make_log


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [((), 0), (("--help",), 0), (("--lst",), 2), (("--jobs", "0"), 2), (("--format", "x"), 2)],
)
def test_default_command_is_identical_to_replay(cli, db, options, expected_code):
    result = cli(make_log(db), *options)
    assert result.exit_code == expected_code
    assert result == cli("replay", db, *options)


def test_version_option_prints_version(cli):
    assert cli("--version").stdout == f"acreplay {acreplay.__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_command_prints_help(cli, name):
    result = cli(*name.split(), "--help")
    assert result.exit_code == 0
    assert result.stdout.startswith(f"Usage: acreplay {name} ")


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("acreplay rep", ["replay", "report"]),
        ("acreplay golden a", ["add"]),
        ("acreplay replay session.db --li", ["--list"]),
        ("acreplay session.db --li", ["--list"]),
        ("acreplay session.db --dialect g", ["genai"]),
    ],
)
def test_shell_completion_lists_candidates(cli, monkeypatch, command_line, expected):
    monkeypatch.setenv("_ACREPLAY_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", command_line)
    monkeypatch.setenv("COMP_CWORD", str(command_line.count(" ")))
    assert cli().stdout.split() == expected


def get_result_or_error(process_value, *arguments):
    try:
        return repr(process_value(*arguments))
    except typer.BadParameter as error:
        return str(error)


@pytest.mark.parametrize("name", COMMANDS)
def test_lazy_validation_has_the_results_of_typer(name):
    texts = ["-1", "0", "0.001", "1", " 2", "007", "1.0", "1e2", "64", "65", "1e999", "nan", "true"]
    texts += ["", "otlp", "OTLP", "genai", "a/b", " é ", "a\nb", "null", '"1"', "9" * 30]
    command = typer.main.get_command(build_application(name.split()[0]))
    for word in name.split():
        command = command.commands[word]
    context = typer.Context(command)
    parameters = [p for p in command.get_params(context) if not getattr(p, "is_flag", False)]
    assert parameters
    for parameter in parameters:
        context.set_parameter_source(parameter.name, ParameterSource.COMMANDLINE)
        for text in texts:
            value = (text, "x") if parameter.type_descriptor.is_variadic else text
            expected = get_result_or_error(type(parameter).process_value, parameter, context, value)
            actual = get_result_or_error(parameter.process_value, context, value)
            assert actual == expected, (parameter.name, text)
