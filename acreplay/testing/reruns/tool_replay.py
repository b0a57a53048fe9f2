"""Gives tool calls their recorded results, through a plugin that runs in the CLI.

The plugin (`replay_plugin.js`) and this module exchange JSON files in one directory. The recorded
model serves a replayed call only to a session in which the plugin has reported that it is loaded.
"""

import dataclasses
import json
import os
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from acreplay._util.atomic_write import write_atomically
from acreplay.model.turns import ToolCall
from acreplay.testing.goldens.storage import Golden
from acreplay.testing.reruns.mcp_stubs import (
    NOOP_SERVER,
    NOOP_TOOL,
    get_tool_prefix,
    is_inline_json,
    map_servers,
    read_json_option,
)
from acreplay.testing.reruns.normalizer import TextNormalizer, map_strings
from acreplay.testing.reruns.recorded_results import RecordedResults, build_tool_response
from acreplay.testing.reruns.side_effect_policy import SideEffectPolicy
from acreplay.testing.reruns.task_notifications import TaskNotifications

INTERCEPTED = "acreplay replays this call."
PLUGIN_NAME = "acreplay-replay"

_PATH_FIELDS = ("file_path", "notebook_path", "path")
_RELATIVE_RULE_PATTERN = re.compile(r"\A(?:Read|Edit)\(/(?!/)")


class ToolReplay:
    def __init__(
        self,
        golden: Golden,
        policy: SideEffectPolicy,
        normalizer: TextNormalizer,
        directory: Path,
        stub_url: str,
    ) -> None:
        self.failures: list[str] = []
        self.calls: dict[str, ToolCall] = {}
        """The replayed calls that the model has served, by id."""
        self.results = RecordedResults(golden)
        self.notifications = TaskNotifications(golden, self.results.user_texts)
        self._policy = policy
        self._normalizer = normalizer
        self._directory = directory
        self._stub_url = stub_url
        self._cwd = Path.cwd()
        self.has_external_approver = False
        """Whether an MCP tool or the auto mode classifier answers permission prompts."""

    def prepare_options(self, options: Any) -> Any:
        """Return `options` with the plugin, stub MCP servers and no inline shell commands."""
        self._cwd = Path(options.cwd or "").absolute()
        self.has_external_approver |= options.permission_prompt_tool_name not in (None, "stdio")
        options = map_servers(options, self._replace_servers)
        servers, flags = dict(options.mcp_servers), dict(options.extra_args)
        file_servers = [
            name
            for name, entry in self._policy.external_servers.items()
            if name not in servers and entry.get("source") != "dynamic"
        ]
        servers |= {
            name: self._build_stub(name)
            for name in file_servers
            if not self._policy.allows_server(name)
        }
        if not any(map(self._policy.allows_server, file_servers)):
            flags["strict-mcp-config"] = None  # Disables the servers in settings files.
        if not self._policy.allows_tool("Bash"):
            flag_settings = flags.pop("settings", None)
            settings = _read_settings(options.settings or flag_settings, self._cwd)
            settings_json = json.dumps(settings | {"disableSkillShellExecution": True})
            options = dataclasses.replace(options, settings=settings_json)
        if any(map(self._policy.may_replay, self._policy.tool_calls)):
            servers[NOOP_SERVER] = self._build_stub(NOOP_SERVER) | {"alwaysLoad": True}
        plugins = [*options.plugins, {"type": "local", "path": str(self._write_plugin())}]
        self.write_json("prompts", self.substitute_values(self.results.user_texts))
        return dataclasses.replace(options, mcp_servers=servers, extra_args=flags, plugins=plugins)

    def register_call(self, tool: ToolCall, tool_input: Any, cli_session_id: str) -> bool:
        """Give the plugin the result of `tool`, if replayed. Return whether to serve the call."""
        text = self.substitute_values(tool.output)
        response = build_tool_response(tool.name, tool_input, text)
        is_replayed = self._policy.should_replay(
            tool, self._check_files_exist(tool_input, response)
        )
        requires_plugin = is_replayed or self._requests_stub_worktree(tool, tool_input)
        if requires_plugin and not self._is_plugin_loaded(cli_session_id):
            self.failures.append(
                f"Can't replay {tool.name}, so it was not called: the Claude CLI did not load "
                "acreplay's plugin. Use the CLI of a current claude-agent-sdk, without "
                f"disableAllHooks or --bare. To execute the tool, add allow={[tool.name]!r}."
            )
            return False
        if not is_replayed:
            if cause := self._normalizer.describe_placeholder(tool_input):
                self.failures.append(f"{tool.name} was not run: {cause}")
            return not cause
        self.calls[tool.id] = tool
        call = {
            "text": text,
            "response": response,
            "is_error": tool.outcome != "succeeded",
            "has_result": self.has_result(tool),
            "failed_validation": tool.output.startswith("<tool_use_error>")
            and tool.outcome == "failed",
            "was_prompted": tool.approval_wait is not None,
            "reached_hooks": tool.id in self.results.hooked_call_ids,
            "has_external_approver": self.has_external_approver,
            "loads_instructions": tool.name == "Read" and self._is_project_file(tool_input),
            "stand_in": self.build_stand_in(tool),
        }
        self.write_json(f"calls/{tool.id}", call)
        return True

    def has_result(self, tool: ToolCall) -> bool:
        return tool.outcome != "denied" and tool.id in self.results.blocks

    def build_stand_in(self, tool: ToolCall) -> dict[str, str] | None:
        """Return input fields with which `tool` passes validation, whichever files exist."""
        path = str(self._directory / "stand-ins" / tool.id)
        return {
            "Edit": {"file_path": path, "old_string": "", "new_string": "-"},
            "Write": {"file_path": path},
            "Glob": {"path": str(self._directory)},
            "Grep": {"path": str(self._directory)},
        }.get(tool.name)

    def report_missing_result(self, tool: ToolCall, cause: str) -> None:
        self.failures.append(
            f"The golden has no recorded result for {tool.name} call {tool.id}, so it was not "
            f"executed: {cause} Record it again with --acreplay-record, or execute the tool with "
            f"allow={[tool.name]!r}."
        )

    def substitute_values(self, value: Any) -> Any:
        return map_strings(
            value, lambda text: self._normalizer.apply_substitutions(text, resolve_masked=False)
        )

    def read_json(self, name: str) -> Any:
        """Return the value of `name`, or None until the plugin has finished writing it."""
        try:
            return json.loads((self._directory / f"{name}.json").read_bytes())
        except FileNotFoundError, ValueError:  # The plugin's writes are not atomic.
            return None

    def write_json(self, name: str, value: Any) -> None:
        path = self._directory / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(value).encode())

    def _is_plugin_loaded(self, cli_session_id: str) -> bool:
        return any(path.stem == cli_session_id for path in self._directory.glob("sessions/*.json"))

    def _requests_stub_worktree(self, tool: ToolCall, tool_input: Any) -> bool:
        is_isolated = tool.name in ("Agent", "Task") and "isolation" in tool_input
        return is_isolated and not self._policy.allows_worktrees

    def _is_project_file(self, tool_input: Any) -> bool:
        path = os.path.realpath(self._cwd / str(tool_input.get("file_path")))
        return os.path.isfile(path) and Path(path).is_relative_to(self._cwd.resolve())

    def _check_files_exist(self, tool_input: Any, response: Any) -> bool:
        if (self._directory / "worktrees").exists():
            return False  # The call may run in the empty directory that replaces a worktree.
        paths = [tool_input.get(name) for name in _PATH_FIELDS] if type(tool_input) is dict else []
        if isinstance(response, dict):
            paths += response.get("filenames") or ()
            if response.get("mode") in ("content", "count"):  # Grep lines start with the path.
                first_field = str(response.get("content")).partition(":")[0]
                paths += [] if first_field.isdigit() else [first_field]
        return all(os.path.exists(self._cwd / str(path)) for path in paths if path)

    def _replace_servers(self, servers: dict[str, Any]) -> dict[str, Any]:
        replaced_names = [
            name
            for name, server in servers.items()
            if server.get("type") != "sdk" and not self._policy.allows_server(name)
        ]
        self.failures += [
            f"The golden has no recording of external MCP server {name!r}, so it was not started. "
            f"Record it again with --acreplay-record, or add allow={[get_tool_prefix(name)]!r}."
            for name in replaced_names
            if name not in self._policy.external_servers
        ]
        return servers | {name: self._build_stub(name) for name in replaced_names}

    def _build_stub(self, server_name: str) -> dict[str, Any]:
        return {"type": "http", "url": f"{self._stub_url}/{get_tool_prefix(server_name)}"}

    def _write_plugin(self) -> Path:
        module_path = self._directory / "plugin/hooks/register.js"
        if not module_path.exists():
            self.write_json("plugin/.claude-plugin/plugin", {"name": PLUGIN_NAME})
            self.write_json("plugin/hooks/hooks", {"modules": ["./register.js"]})
            constants = {
                "DIRECTORY": str(self._directory),
                "NOOP_TOOL": NOOP_TOOL,
                "INTERCEPTED": INTERCEPTED,
                "ALLOWS_WORKTREES": self._policy.allows_worktrees,
            }
            header = "".join(f"const {k} = {json.dumps(v)};\n" for k, v in constants.items())
            source = files(__package__).joinpath("replay_plugin.js").read_text("utf-8")
            write_atomically(module_path, (header + source).encode())  # Another CLI may read it.
        return self._directory / "plugin"


def _read_settings(value: Any, cwd: Path) -> dict[str, Any]:
    """Return the `settings` option `value` in a form that has the same effect as inline JSON.

    In a file, the rule `Edit(/a)` is relative to the file's directory. `Edit(//a)` is absolute.
    """
    settings = read_json_option(value, cwd)
    if not value or is_inline_json(value):
        return settings
    directory = re.sub(r"[*?\[\]]", r"\\\g<0>", (cwd / value).resolve().parent.as_posix())
    permissions = settings.get("permissions") or {}
    for behavior in permissions.keys() & {"allow", "ask", "deny"}:
        permissions[behavior] = map_strings(
            permissions[behavior],
            lambda rule: _RELATIVE_RULE_PATTERN.sub(lambda match: f"{match[0]}{directory}/", rule),
        )
    return settings
