"""The dbt example's judge, when its model does not give a score."""

import runpy
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

JUDGE = Path(__file__).parents[3] / "examples/dbt/task/tests/judge.py"


@pytest.mark.parametrize("status", [401, 403, 404, 429, 529])
def test_a_judge_that_fails_gives_no_reward(monkeypatch, capsys, status):
    def refuse(*_, **__):
        raise urllib.error.HTTPError("", status, "refused", None, None)

    for name in ("MODEL", "API_KEY", "BASE_URL"):
        monkeypatch.setenv(f"ANTHROPIC_{name}", "http://127.0.0.1")
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(urllib.request, "urlopen", refuse)
    monkeypatch.setattr(Path, "read_text", lambda *_, **__: "")
    monkeypatch.setattr(Path, "rglob", lambda *_: [])
    with pytest.raises(SystemExit, match="no reward"):
        runpy.run_path(str(JUDGE))
    assert capsys.readouterr().out == ""
