import asyncio
import json
import random
import sys

import pytest

from acreplay.eventlog.store import EventLog
from acreplay.model.event_kinds import CLI_HOOK_CALLBACK
from acreplay.recorder.hook_observers import build_immediate_response
from acreplay.recorder.interceptor import OWN_LINE_PREFIXES
from acreplay.recorder.stdout_filter import install_stdout_filter
from tests.scenarios import SCENARIOS
from tests.scenarios.framework import IS_OLD_SDK
from tests.support.scenario_runner import run_scenario

MIRROR_FRAME = {"type": "transcript_mirror", "entries": ["é"]}
HOOK_FRAME = {"type": "control_request", "request_id": "1", "request": {"subtype": "hook_callback"}}


def encode_line(frame):
    return json.dumps(frame, separators=(",", ":")).encode() + b"\n"


def filter_chunks(chunks, should_yield=lambda: True):
    """Return ("filter" or "reader", line) for each line of `chunks`, in the order of handling."""
    handled_lines = []

    def consume_line(line):
        if "is_foreign" in json.loads(line):
            return False
        handled_lines.append(("filter", line + b"\n"))
        return True

    async def read_lines(reader):
        async for line in reader:
            handled_lines.append(("reader", line))

    async def feed_chunks():
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-S", "-c", "import sys; sys.stdin.read()", stdin=pipe, stdout=pipe
        )
        install_stdout_filter(process.stdout, OWN_LINE_PREFIXES, consume_line)
        task = asyncio.create_task(read_lines(process.stdout))
        for chunk in chunks:
            if should_yield():
                await asyncio.sleep(0)
            process.stdout._transport.get_protocol().data_received(chunk)
        process.stdin.close()
        await task
        await process.wait()

    asyncio.run(feed_chunks())
    return handled_lines


def test_leading_own_frames_bypass_the_reader():
    frames = MIRROR_FRAME, MIRROR_FRAME, HOOK_FRAME, {"type": "user"}, HOOK_FRAME
    lines = [encode_line(frame) for frame in frames]
    expected_handlers = ["reader", "filter", "filter", "reader", "reader"]
    handled_lines = filter_chunks([lines[0], b"".join(lines[1:])])
    assert handled_lines == list(zip(expected_handlers, lines, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_each_line_is_handled_once_and_in_order(seed):
    generator = random.Random(seed)
    frames = [
        MIRROR_FRAME,
        HOOK_FRAME,
        HOOK_FRAME | {"is_foreign": True},
        MIRROR_FRAME | {"entries": ["\ud800"]},
        {"type": "user", "nested": MIRROR_FRAME},
    ]
    lines = [encode_line(generator.choice(frames) | {"index": index}) for index in range(500)]
    chunks = [b""]
    for line in lines:
        # The second offset starts a chunk at a nested object that resembles a frame.
        offset = generator.choice([0, max(line.find(b'{"type"', 1), 0), 40, len(line) - 1])
        chunks[-1] += line[:offset]
        chunks += [line[offset:]] + [b""] * generator.randrange(2)
    handled_lines = filter_chunks(chunks, lambda: generator.random() < 0.7)
    assert [line for _, line in handled_lines] == lines
    assert {handler for handler, _ in handled_lines} == {"filter", "reader"}


@pytest.mark.skipif(IS_OLD_SDK, reason="The bundled CLI does not support observers.")
@pytest.mark.cli
def test_observer_calls_of_the_real_cli_are_answered_without_decoding(db, tmp_path):
    """Another key order would silently send each call through the SDK's reader."""
    run_scenario(SCENARIOS["query_with_closed_stdin"], tmp_path / "home", db)
    with EventLog(db) as log:
        lines = [event.body for event in log.read_events(1) if event.kind == CLI_HOOK_CALLBACK]
    responses = [json.loads(build_immediate_response(line)) for line in lines]
    assert len(responses) == 2
    assert [response["response"]["request_id"] for response in responses] == [
        json.loads(line)["request_id"] for line in lines
    ]
    assert build_immediate_response(lines[0].replace(b'"acreplay"', b'"hook_0"')) is None
