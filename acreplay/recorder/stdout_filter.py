"""Consumes the recorder's own frames in the read callback of the CLI's stdout, under asyncio.

The SDK's reader takes three event loop iterations to receive a chunk, which is most of the cost of
a frame that the SDK never sees. Any line that is not consumed here reaches the interceptor through
that reader.
"""

import asyncio
from collections.abc import Callable


def install_stdout_filter(
    reader: asyncio.StreamReader, prefixes: tuple[bytes, ...], consume_line: Callable[[bytes], bool]
) -> None:
    """Withhold from `reader` each chunk's leading lines for which `consume_line` returns true.

    It receives only whole lines that start with one of `prefixes`, and must not raise.
    """
    is_line_start = False  # The reader may already have a part of a line.

    def receive_chunk(chunk: bytes) -> None:
        nonlocal is_line_start
        offset = 0
        # A waiting reader has processed all earlier frames, so the order of frames is preserved.
        if is_line_start and getattr(reader, "_waiter", None):
            while (
                chunk.startswith(prefixes, offset)
                and (line_end := chunk.find(b"\n", offset)) > 0
                and consume_line(chunk[offset:line_end])
            ):
                offset = line_end + 1
        if offset < len(chunk):
            is_line_start = chunk.endswith(b"\n")
            reader.feed_data(chunk[offset:])

    pipe = vars(reader)["_transport"]
    if isinstance(pipe, asyncio.ReadTransport):  # The transports of uvloop can't be patched.
        vars(pipe.get_protocol())["data_received"] = receive_chunk
