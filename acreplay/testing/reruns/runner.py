"""Runs one rerun: starts the recorded model, records the agent and compares the result."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from acreplay._util.paths import StrPath
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError
from acreplay.eventlog.writer import get_writer
from acreplay.logset.api import replay
from acreplay.logset.reader import LogSet
from acreplay.model.turns import Turn
from acreplay.recorder import sdk_patch
from acreplay.testing.goldens.sanitizer import CWD_PLACEHOLDER, build_golden
from acreplay.testing.goldens.storage import EVENTS_FILE, Golden
from acreplay.testing.isolation import build_cli_environment, redirect_model_environment
from acreplay.testing.reruns.comparison import GoldenComparator, list_sorted_turns
from acreplay.testing.reruns.mcp_stubs import serve_mcp_stubs
from acreplay.testing.reruns.model import RecordedModel
from acreplay.testing.reruns.nested_instructions import restore_nested_instructions
from acreplay.testing.reruns.normalizer import TextNormalizer
from acreplay.testing.reruns.replay_transport import ReplayFrameFilter
from acreplay.testing.reruns.side_effect_policy import SideEffectPolicy
from acreplay.testing.reruns.system_prompts import UserPromptSelector
from acreplay.testing.reruns.tool_replay import ToolReplay

__tracebackhide__ = True

_MAX_DIFFERENCES_SHOWN = 20
_RECORD_HINT = "Record it against the live model with --acreplay-record."


class GoldenFailure(AssertionError):
    """The run differs from its golden, or the golden can't be rerun."""


class Rerun:
    """The result of one rerun."""

    def __init__(self, db: Path) -> None:
        self._db = db
        self._turns: list[Turn] | None = None

    @property
    def turns(self) -> list[Turn]:
        """The turns, sorted by start time. Inside the block, those recorded so far."""
        if self._turns is not None:
            return self._turns
        get_writer(self._db).commit_queued()
        return sorted(replay(self._db), key=attrgetter("start")) if self._db.exists() else []

    def _build_golden(self, telemetry_format: TelemetryFormat) -> Golden:
        self._turns = self.turns
        if not self._turns:
            raise GoldenFailure("No agent ran in the block. Run it there, in this process.")
        privacy = Privacy(mask=True, content=True)  # A rerun plays back the recorded content.
        return build_golden(LogSet([self._db], privacy=privacy), telemetry_format)


@contextmanager
def rerun(
    folder: StrPath,
    *,
    allow: Sequence[str] = (),
    mask: Sequence[str] = (),
    ignore: Sequence[str] = (),
    replay_in_process: bool = False,
    record: bool = False,
    update: bool = False,
) -> Iterator[Rerun]:
    """Run the block's agents against the golden in `folder`. Raises `GoldenFailure`.

    Tools with side effects get their recorded results, unless `allow` names them or their MCP
    server. `replay_in_process` does the same for in-process tools. `mask` contains regular
    expressions for text that varies between runs, and `ignore` names fields that aren't compared.
    `record` uses the live model and writes the golden. `update` overwrites it with this run.
    """
    directory = Path(folder).absolute()
    allow, mask, ignore = (
        [value] if isinstance(value, str) else value for value in (allow, mask, ignore)
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        run = Rerun(Path(temp_directory, "rerun.db"))
        if record:
            with sdk_patch.record_for_test(run._db, lambda options: options):
                yield run
            run._build_golden(TelemetryFormat()).write(directory)
            return
        golden, normalizer = _read_golden(directory), TextNormalizer(mask)
        normalizer.add_recorded_directories(golden)
        with _serve_recorded_replies(
            golden,
            directory,
            run._db,
            normalizer,
            SideEffectPolicy(golden, allow, replay_in_process),
        ) as used_options:
            yield run
        actual = run._build_golden(golden.telemetry_format)
    user_prompts = UserPromptSelector(golden, actual, used_options, normalizer.normalize_text)
    comparator = GoldenComparator(normalizer, ignore, user_prompts)
    differences = [str(difference) for difference in comparator.compare_goldens(golden, actual)]
    if differences and update:
        cwd = Path(normalizer.apply_substitutions(CWD_PLACEHOLDER))
        restore_nested_instructions(golden, actual, cwd, normalizer.normalize_text)
        actual.write(directory)
    elif differences:
        lines = [f"The run differs from {directory}:", *differences[:_MAX_DIFFERENCES_SHOWN]]
        if len(differences) > _MAX_DIFFERENCES_SHOWN:
            lines.append(f"And {len(differences) - _MAX_DIFFERENCES_SHOWN} more.")
        lines.append("If this is intended, accept it with --acreplay-update.")
        raise GoldenFailure("\n  ".join(lines))


def _read_golden(directory: Path) -> Golden:
    if not (directory / EVENTS_FILE).is_file():
        raise GoldenFailure(
            f"There is no golden in {directory}. {_RECORD_HINT} Or use 'acreplay golden add'."
        )
    try:
        return Golden.read(directory)
    except AcreplayError as error:
        raise GoldenFailure(str(error)) from None


@contextmanager
def _serve_recorded_replies(
    golden: Golden, directory: Path, db: Path, normalizer: TextNormalizer, policy: SideEffectPolicy
) -> Iterator[list[Any]]:
    """Serve the replies of `golden`, and yield a list that collects each client's options.

    A missing result or a divergence raises `GoldenFailure`, even if the agent handles its error.
    """
    used_options: list[Any] = []

    def prepare_options(options: Any) -> Any:
        used_options.append(options)
        normalizer.add_working_directory(os.path.realpath(options.cwd or os.getcwd()))
        environment = tool_search_variables | build_cli_environment(
            options.env, model.url, db.parent
        )
        return dataclasses.replace(tool_replay.prepare_options(options), env=environment)

    turns = list_sorted_turns(golden)
    # By default the CLI disables tool search for a custom model URL.
    tool_search_variables = (
        {"ENABLE_TOOL_SEARCH": "true"}
        if any("ToolSearch" in (t.tools or ()) for t in turns)
        else {}
    )
    with (
        serve_mcp_stubs(golden) as stub_url,
        RecordedModel(
            turns,
            normalizer,
            tool_replay := ToolReplay(golden, policy, normalizer, db.parent / "replay", stub_url),
        ) as model,
        redirect_model_environment(model.url, db.parent),
        sdk_patch.record_for_test(db, prepare_options, partial(ReplayFrameFilter, tool_replay)),
    ):
        try:
            yield used_options
        finally:
            failures = tool_replay.failures
            if model.divergence:
                failures.append(
                    f"The agent sent a model request that is not recorded in {directory}.\n"
                    f"  {model.divergence}\n  If this is intended: {_RECORD_HINT}"
                )
            if failures:
                raise GoldenFailure(failures[0]) from None
