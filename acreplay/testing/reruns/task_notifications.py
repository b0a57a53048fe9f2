"""Schedules the recorded completion of background commands, which a rerun doesn't start."""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterator

from acreplay.emitter.fold.run_tracker import TASK_NOTIFICATION_TAG
from acreplay.model.frames import Frame
from acreplay.testing.goldens.storage import Golden

type Position = tuple[str | None, str]
"""The id of the latest model reply, and the type of the latest message."""


class TaskNotifications:
    def __init__(self, golden: Golden, user_texts: list[str]) -> None:
        self._position: Position = (None, "")
        self._frames: dict[Position, list[Frame]] = defaultdict(list)
        self._prompts = {
            id_match[1]: text
            for text in user_texts
            if text.startswith(TASK_NOTIFICATION_TAG)
            and (id_match := re.search("<tool-use-id>([^<]*)", text))
        }
        for event in (event for events in golden.recordings for event in events):
            match event.body:
                case {"subtype": "task_notification", "tool_use_id": str()}:
                    self._frames[self._position].append(event.body)
                case dict():
                    self._update_position(event.body)

    def iter_due_notifications(self, frame: Frame) -> Iterator[tuple[Frame, str | None]]:
        """Yield each notification that followed `frame`, with the prompt that reported it."""
        self._update_position(frame)
        for notification in self._frames.pop(self._position, ()):
            # A golden omits these fields, which the SDK requires.
            fields = {"output_file": "", "uuid": str(uuid.uuid4())}
            fields["session_id"] = frame.get("session_id", "")
            yield notification | fields, self._prompts.get(notification["tool_use_id"])

    def _update_position(self, frame: Frame) -> None:
        match frame:
            case {"type": "assistant", "message": {"id": str(message_id)}}:
                self._position = (message_id, "assistant")
            case {"type": "result"}:
                self._position = (self._position[0], "result")
