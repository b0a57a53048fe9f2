from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions

from acreplay.testing.goldens.storage import Golden
from acreplay.testing.reruns.normalizer import TextNormalizer
from acreplay.testing.reruns.side_effect_policy import SideEffectPolicy
from acreplay.testing.reruns.tool_replay import ToolReplay


def test_plugin_files_are_never_open_for_writing(tmp_path, monkeypatch):
    """A concurrent client's CLI loads the plugin as soon as its module exists."""
    written_paths, open_path = set(), Path.open

    def record_open(path, mode="r", *arguments, **keywords):
        if "w" in mode:
            written_paths.add(path)
        return open_path(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", record_open)
    golden = Golden([])
    policy = SideEffectPolicy(golden, (), False)
    tool_replay = ToolReplay(golden, policy, TextNormalizer(()), tmp_path, "http://127.0.0.1:0")
    (plugin,) = tool_replay.prepare_options(ClaudeAgentOptions()).plugins
    assert "export function register" in Path(plugin["path"], "hooks/register.js").read_text()
    assert written_paths
    assert written_paths.isdisjoint(tmp_path.rglob("*"))
