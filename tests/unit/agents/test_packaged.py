import tomllib
from pathlib import Path

import pytest

from seatrial import agents
from seatrial.agents.base import AgentContext
from seatrial.agents.codex import _toml
from seatrial.agents.packaged import processor
from seatrial.protocol import mounts
from seatrial.protocol.errors import TrialError


def load(kind, kwargs=None, servers=()):
    order = {"type": kind, "install": {"version": "1.0.0"}, "kwargs": kwargs or {}}
    return agents.load(AgentContext(order, {}, Path(__file__).parent, None, {}, {}, servers, object()))


def test_an_option_that_would_be_ignored_is_refused():
    with pytest.raises(TrialError, match="codex has no option max_turns"):
        load("codex", {"max_turns": 3})
    assert load("claude-code", {"max_turns": 3}).version == "1.0.0"


def test_codex_refuses_a_transport_that_it_lacks():
    with pytest.raises(TrialError, match="sse transport"):
        load("codex", servers=[{"transport": "sse"}])


def test_a_node_of_another_architecture_is_named(tmp_path, monkeypatch):
    (tmp_path / "other-static").mkdir()
    monkeypatch.setattr(mounts, "AGENT_INSTALL", str(tmp_path))
    with pytest.raises(TrialError, match=f"needs the build {processor()}-static, and the job has other-static"):
        load("codex").setup()


def test_a_tasks_text_stays_text_in_codexs_settings():
    servers = {'a."b"]\n[c': {"args": ["\\", "é😀", "x\ny = 1"], "http_headers": {}}}
    assert tomllib.loads(f"servers = {_toml(servers)}") == {"servers": servers}
