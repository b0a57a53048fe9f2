"""Generates the pytest function that reruns a golden. All recorded text passes through `repr`."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from acreplay.model.events import Event
from acreplay.model.turns import Turn

_TEMPLATE = """\
import asyncio
{imports}
from claude_agent_sdk import ClaudeSDKClient


# The agent_options fixture is yours: it returns your agent's ClaudeAgentOptions.
def test_{name}(acreplay_golden, agent_options):
    async def run_session():
{body}

    with acreplay_golden({arguments}) as run:
        asyncio.run(run_session())
    assert run.turns[-1].outcome == {outcome!r}
"""


def split_golden_path(directory: Path) -> tuple[Path, Path]:
    """Return the directory for the test file, and the path of `directory` relative to it."""
    test_directory = next(
        (parent.parent for parent in directory.parents if parent.name == "goldens"),
        directory.parent,
    )
    return test_directory, directory.relative_to(test_directory)


def build_test_source(
    recordings: list[list[Event]], turns: list[Turn], directory: Path, masks: Sequence[str]
) -> str:
    """Return a test module that sends the prompts of `turns`, with a client for each recording."""
    turns = sorted(turns, key=attrgetter("start"))
    body = "\n".join(f"        {line}" for line in _iter_client_lines(recordings, turns))
    arguments = repr(split_golden_path(directory)[1].as_posix())
    return _TEMPLATE.format(
        imports="from dataclasses import replace\n" * (len(recordings) > 1),
        name=re.sub(r"\W+", "_", directory.name, flags=re.ASCII).removeprefix("test_"),
        body=body,
        arguments=f"{arguments}, mask={list(masks)!r}" if masks else arguments,
        outcome=turns[-1].outcome,
    )


def _iter_client_lines(recordings: list[list[Event]], turns: list[Turn]) -> Iterator[str]:
    start_times = [recording[0].time for recording in recordings[1:]]
    cli_session_id = None
    for _, group in groupby(turns, lambda turn: bisect_right(start_times, turn.start)):
        client_turns = [turn for turn in group if not turn.is_orphan]
        if not client_turns:
            continue
        is_resumed = cli_session_id and client_turns[0].cli_session_id == cli_session_id
        cli_session_id = client_turns[-1].cli_session_id
        arguments = "agent_options"
        if is_resumed:
            arguments = "replace(agent_options, continue_conversation=True)"
        yield f"async with ClaudeSDKClient({arguments}) as client:"
        for turn in client_turns:
            if not turn.origin:  # The CLI starts other turns itself, as after a background task.
                yield f"    await client.query({turn.prompt!r})"
            if not turn.answered_with:
                yield "    [message async for message in client.receive_response()]"
