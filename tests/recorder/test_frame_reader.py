"""The frame reader yields what the SDK's own reader does, for any output and any chunking."""

import inspect
import json
import random
from itertools import pairwise
from types import SimpleNamespace

import anyio
import pytest
from anyio.streams.text import TextReceiveStream
from claude_agent_sdk import ClaudeAgentOptions
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from acreplay.recorder.frame_reader import FrameReader

VALUES = [
    '"é€😀"', r'"\u00e9\n"', r'"\ud800"', "-0", "-0.0", "1e400", "0.1", "1E2", "NaN", "1" * 40,
    '{"a":1,"a":2}', "[" * 300 + "]" * 300,
]  # fmt: skip
LINES = [
    *[f'{{"type":"assistant","value":{value}}}\n' for value in VALUES],
    '{"type":"user","nested":{"type":"user","a":1}}\n',
    '{"type":"user","a":1}\r\n',
    '{"type":"result"}\n',
    "\n",
]
ENDINGS = ["", '{"type":"user","a":1}', '{"type":"user","a', '{"type":"user",}\n', "debug\n"]


async def read_output(chunks, exit_code, uses_frame_reader):
    """Return the `repr` of each frame and of the error, and the frames that have a line."""

    async def wait_for_exit():
        return exit_code

    sender, stdout = anyio.create_memory_object_stream(len(chunks))
    with sender:
        for chunk in chunks:
            sender.send_nowait(chunk)
    reader = FrameReader(stdout)
    transport = SubprocessCLITransport("", ClaudeAgentOptions(cli_path="unused"))
    transport._process = SimpleNamespace(wait=wait_for_exit)
    transport._stdout_stream = TextReceiveStream(reader if uses_frame_reader else stdout)
    items, frames_with_lines = [], []
    with stdout:
        try:
            if uses_frame_reader:
                async for frame, line in reader.read_frames(transport.read_messages()):
                    items.append(repr(frame))
                    frames_with_lines += [(frame, line)] if line else []
            else:
                async for frame in transport.read_messages():
                    items.append(repr(frame))
        except Exception as error:
            items.append(repr(error))
    return items, frames_with_lines


@pytest.mark.parametrize("seed", range(10))
def test_frames_and_errors_equal_those_of_the_sdk(seed):
    generator = random.Random(seed)
    output = "".join([*generator.choices(LINES, k=200), ENDINGS[seed // 2]]).encode()
    offsets = [0, *sorted(generator.sample(range(1, len(output)), 100)), len(output)]
    chunks = [output[start:end] for start, end in pairwise(offsets)]
    expected_items, _ = anyio.run(read_output, chunks, seed % 2, False)
    items, frames_with_lines = anyio.run(read_output, chunks, seed % 2, True)
    assert items == expected_items
    assert len(frames_with_lines) > 30
    for frame, line in frames_with_lines:
        assert json.loads(line) == frame
        assert line.endswith(b"}")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancellation_also_ends_the_reader_of_the_sdk(backend):
    async def yield_one_frame():
        yield {"type": "system"}

    async def read_until_timeout():
        sender, stdout = anyio.create_memory_object_stream()
        sdk_frames = yield_one_frame()
        with sender, stdout, anyio.move_on_after(0.01):
            async for _ in FrameReader(stdout).read_frames(sdk_frames):
                pass
        return inspect.getasyncgenstate(sdk_frames)

    assert anyio.run(read_until_timeout, backend=backend) == inspect.AGEN_CLOSED
