"""Builds the Typer application, and converts errors to a one-line message and an exit code."""

import gc
import io
import logging
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import acreplay
from acreplay.cli.options import OTLP_FROM_ENVIRONMENT
from acreplay.cli.parameters import (
    LazyValidationCommand,
    defer_validation,
    flatten_option_groups,
)
from acreplay.cli.terminal import StderrHandler, print_message
from acreplay.errors import AcreplayError

# The module and function of each command. Only the invoked command is imported and built.
COMMANDS = {
    "replay": "replay:replay_logs",
    "run": "run:run_command",
    "demo": "demo:run_demo",
    "eval": "eval:evaluate_sessions",
    "compare": "compare:compare_versions",
    "check": "check:check_telemetry",
    "doctor": "doctor:diagnose_setup",
    "import": "import_transcripts:import_transcript_files",
    "report": "report:generate_report",
    "sql": "sql:run_query",
    "stats": "stats:print_statistics",
    "search": "search:search_text",
    "copy": "copy:copy_sessions",
    "delete": "delete:delete_sessions",
    "golden add": "golden:add_golden",
    "golden check": "golden:check_goldens",
}
_DEFAULT_COMMAND = "replay"
_TOP_LEVEL_COMMANDS = {name.split()[0] for name in COMMANDS}
_ROOT_OPTIONS = {"-h", "--help", "--version", "--install-completion", "--show-completion"}


class _LazyValidationGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return defer_validation(super().get_params(ctx))


class _RootGroup(_LazyValidationGroup):
    """Normalizes the arguments in the parser, so that shell completion sees the same command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _expand_bare_otlp(_insert_default_command(args)))


def _insert_default_command(arguments: list[str]) -> list[str]:
    if not arguments or arguments[0] in _TOP_LEVEL_COMMANDS | _ROOT_OPTIONS:
        return arguments
    return [_DEFAULT_COMMAND, *arguments]


def _expand_bare_otlp(arguments: list[str]) -> list[str]:
    """Give `--otlp` a sentinel value if it has none, because Typer has no optional values."""
    end_index = arguments.index("--") if "--" in arguments else len(arguments)
    for index, argument in enumerate(arguments[:end_index]):
        remaining = arguments[index + 1 :]
        if argument == "--otlp" and (not remaining or remaining[0].startswith("-")):
            return [*arguments[:index], f"--otlp={OTLP_FROM_ENVIRONMENT}", *remaining]
    return arguments


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"acreplay {acreplay.__version__}")
        raise typer.Exit


def _declare_root_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, description="Print the version."
        ),
    ] = False,
) -> None:
    """Record Claude Agent SDK sessions, and replay them into AgentCore telemetry.

    'acreplay FILE...' is short for 'acreplay replay FILE...'.
    """


def build_application(first_argument: str | None = None) -> typer.Typer:
    """Return the application with the command that `first_argument` names, or with all commands."""
    is_command_selected = first_argument in _TOP_LEVEL_COMMANDS
    application = typer.Typer(
        name="acreplay",
        cls=_RootGroup,
        callback=_declare_root_options,
        add_completion=not is_command_selected,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    golden_group = typer.Typer(
        cls=_LazyValidationGroup,
        no_args_is_help=True,
        rich_markup_mode=None,
        help="Store recorded sessions as regression tests.",
    )
    for name, reference in COMMANDS.items():
        top_level_name, _, subcommand_name = name.partition(" ")
        if is_command_selected and top_level_name != first_argument:
            continue
        module_name, _, function_name = reference.partition(":")
        function = getattr(import_module(f"acreplay.cli.{module_name}"), function_name)
        (golden_group if subcommand_name else application).command(
            subcommand_name or name,
            cls=LazyValidationCommand,
            context_settings={"allow_interspersed_args": name != "run"},
        )(flatten_option_groups(function))
    if golden_group.registered_commands:
        application.add_typer(golden_group, name="golden")
    return application


def _invoke_application(arguments: list[str] | None) -> None:
    """Without `arguments`, this is the program of the process, and reads `sys.argv`."""
    owns_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    application = build_application(next(iter(_insert_default_command(arguments)), None))
    if owns_process:
        gc.freeze()  # No collection scans the imported modules again, including those at exit.
    try:
        application(arguments, "acreplay")
    finally:
        sys.stdout.flush()  # At interpreter exit, a write error would print a traceback.


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    logger, handler = logging.getLogger("acreplay"), StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        _invoke_application(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except AcreplayError as error:
        print_message(f"acreplay: {error}")
        sys.exit(2)
    except OSError as error:
        path = error.filename or "output"
        print_message(f"acreplay: {path}: {error.strerror}. Check the path and the disk.")
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
