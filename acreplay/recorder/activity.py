"""Tracks whether the CLI has pending prompts, a run in progress or background subagents."""

from typing import Any

from acreplay.model import event_kinds
from acreplay.model.frames import AGENT_TASK_TYPES


class ActivityTracker:
    def __init__(self) -> None:
        self._pending_prompt_count = 0
        self._is_running = False
        self._has_background_subagents = False
        self._is_stdin_independent = True
        self._reports_state = False

    @property
    def is_busy(self) -> bool:
        """Whether a turn may be open. After a background subagent, only state `idle` clears it."""
        return self._pending_prompt_count > 0 or self._is_running or self._has_background_subagents

    @property
    def is_in_stdin_independent_run(self) -> bool:
        """Whether a run is in progress that behaves identically with stdin open or closed."""
        return self._pending_prompt_count > 0 and self._is_stdin_independent

    def track_prompt(self) -> None:
        self._pending_prompt_count += 1

    def track_frame(self, kind: str, frame: dict[str, Any]) -> None:
        """Track a `frame` that the SDK receives, which excludes the calls of observers."""
        if kind == event_kinds.CLI_INIT:
            self._is_running = True
        elif kind == event_kinds.CLI_RESULT:
            self._pending_prompt_count = max(self._pending_prompt_count - 1, 0)
            self._is_running = False
            # One result may cover several prompts, and then only state `idle` resets the count.
            self._is_stdin_independent &= self._reports_state
        elif kind == event_kinds.CLI_SESSION_STATE_CHANGED:
            self._reports_state = True
            if frame.get("state") == "idle":
                self._pending_prompt_count = 0
                self._is_running = self._has_background_subagents = False
            elif frame.get("state") == "running":
                self._is_running = True
        elif kind == event_kinds.CLI_BACKGROUND_TASKS_CHANGED and frame.get("tasks"):
            self._is_stdin_independent = False
            self._has_background_subagents |= any(
                task.get("task_type") in AGENT_TASK_TYPES for task in frame["tasks"]
            )
        elif kind.startswith(event_kinds.CLI_CONTROL_REQUEST_PREFIX):
            self._is_stdin_independent = False
