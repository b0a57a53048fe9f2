"""Decodes the CLI's most frequent frames once, for both the SDK and the recorder.

Such a frame is recorded as its original line. Every other line, including one that is split
across chunks or is not strictly valid, goes to the SDK's reader, which determines all errors.
"""

import io
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import anyio
import msgspec
from anyio.abc import ByteReceiveStream

from acreplay.model.events import DECODE_ERRORS
from acreplay.model.frames import Frame

_LINE_PREFIXES = tuple(
    b'{"type":"%b",' % frame_type
    for frame_type in (b"assistant", b"user", b"stream_event", b"control_request")
)
_decode_frame = msgspec.json.Decoder(dict[str, Any]).decode


class FrameReader:
    """Replaces `stdout` as the byte stream of the SDK's reader."""

    def __init__(self, stdout: ByteReceiveStream) -> None:
        self._stdout = stdout
        self._lines: deque[bytes] = deque()
        """The unread lines of the last chunk. The first and the last may be partial."""

    async def receive(self) -> bytes:
        """Return at most one line, so that the SDK's reader never reads past its next frame."""
        if not self._lines:
            self._lines += io.BytesIO(await self._stdout.receive())
        return self._lines.popleft()

    async def read_frames(
        self, sdk_frames: AsyncGenerator[Frame]
    ) -> AsyncIterator[tuple[Frame, bytes | None]]:
        """Yield each frame with its line, or with None if it comes from `sdk_frames`."""
        async for frame in sdk_frames:
            yield frame, None
            while True:
                try:
                    line = await self.receive()
                except anyio.EndOfStream, anyio.ClosedResourceError:
                    break  # The SDK's reader receives the same error.
                except anyio.get_cancelled_exc_class() as cancellation:
                    # Left suspended, an older SDK's reader raises an error when it is finalized.
                    await sdk_frames.athrow(cancellation)
                    raise
                if not (decoded_frame := _decode_line(line)):
                    self._lines.appendleft(line)
                    break
                yield decoded_frame, line[:-1]


def _decode_line(line: bytes) -> Frame | None:
    if not (line.startswith(_LINE_PREFIXES) and line.endswith(b"}\n")):
        return None
    try:
        return _decode_frame(line)
    except DECODE_ERRORS:  # The SDK's parser accepts more, such as lone surrogates.
        return None
