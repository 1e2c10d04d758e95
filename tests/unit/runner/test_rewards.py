import pytest

from seatrial.protocol.errors import Error, TrialError
from seatrial.protocol.run_record import RunRecord, StepRecord
from seatrial.runner.container.logs import LogVolume
from seatrial.runner.storage.redaction import Secrets
from seatrial.runner.trial.rewards import MAX_BYTES, parse_rewards, read_rewards

SECRETS = Secrets(["sk-123456"])


@pytest.mark.parametrize(
    ("name", "content", "rewards"),
    [
        ("reward.txt", b".5", {"reward": 0.5}),
        ("reward.txt", b"+5.e-1", {"reward": 0.5}),
        ("reward.txt", b" -2.5\n", {"reward": -2.5}),
        ("reward.txt", b"\xef\xbb\xbf1\r\n", {"reward": 1}),
        ("reward.json", b'\xef\xbb\xbf{"a": 1,\r\n"b": true}\r\n', {"a": 1, "b": 1}),
    ],
)
def test_a_good_reward(name, content, rewards):
    assert parse_rewards(name, content, SECRETS) == rewards


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("reward.txt", text) for text in (b" \n", b"nan", b"inf", b"1\n0", b"1,5", b"\xff", b"0" * (MAX_BYTES + 1))),
        *(
            ("reward.txt", text.encode())
            for text in ("0_5", "1e1_0", "\u0661", "\uff11", "1\u00a0", "1\x1c", "0x1", ".")
        ),
        *(("reward.json", text) for text in (b'{"a": 0, "a": 1}', b'{"a": 1, "\\u0061": 1}')),
        *(("reward.json", text) for text in (b"1", b"[1]", b'{"a": "1"}', b'{"a": null}', b'{"a": {"b": 1}}')),
        *(
            ("reward.json", text)
            for text in (b'{"a": NaN}', b'{"a": 1e999}', b'{"a": 1%s}' % (b"0" * 400), b"[" * 9999)
        ),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_malformed_reward(name, content):
    with pytest.raises(TrialError) as refused:
        parse_rewards(name, content, SECRETS)
    assert refused.value.kind == "VerifierOutputParseError"


@pytest.mark.parametrize(("name", "content"), [("reward.txt", b""), ("reward.json", b""), ("reward.json", b"{}")])
def test_an_empty_reward(name, content):
    with pytest.raises(TrialError) as refused:
        parse_rewards(name, content, SECRETS)
    assert refused.value.kind == "RewardFileEmptyError"


def test_no_part_of_a_secret_is_left_where_a_message_is_cut():
    with pytest.raises(TrialError) as refused:
        parse_rewards("reward.txt", b"x" * 195 + b"sk-123456", SECRETS)
    assert "sk-" not in refused.value.message


def test_json_wins_with_no_fallback_and_a_link_is_not_followed(tmp_path):
    logs = LogVolume(str(tmp_path), SECRETS, 1000)
    logs.prepare()
    (tmp_path / "verifier/reward.txt").write_text("1")
    assert read_rewards(logs, SECRETS) == {"reward": 1}
    (tmp_path / "elsewhere").write_text('{"reward": 1}')
    (tmp_path / "verifier/reward.json").symlink_to("../elsewhere")
    with pytest.raises(TrialError, match="not a regular file"):
        read_rewards(logs, SECRETS)


def played(*steps):
    """Each step is its rewards, then its errors' types."""
    made = [StepRecord("step", rewards=rewards, errors=[*map(Error, kinds)]) for rewards, *kinds in steps]
    return RunRecord(run=1, steps=made)


ONE, ZERO = {"reward": 1}, {"reward": 0}


@pytest.mark.parametrize(
    ("strategy", "steps", "rewards", "kind"),
    [
        ("mean", [(ONE,), ({"other": 1},)], {"reward": 1, "other": 0.5}, None),
        ("final", [(ONE,), (ZERO,)], ZERO, None),
        ("mean", [(ONE, "AgentTimeoutError")], ONE, "AgentTimeoutError"),
        ("mean", [(None, "AgentTimeoutError", "RewardFileNotFoundError")], None, "RewardFileNotFoundError"),
        ("mean", [(ONE,), (None, "ApiRateLimitError")], None, "ApiRateLimitError"),
        ("mean", [(ONE,), (None, "RuntimeError")], None, "RuntimeError"),
        ("final", [(ONE,), (None, "RuntimeError")], None, "RuntimeError"),
        ("mean", [(ONE,), (None, "GatewayUnreachableError", "SandboxExitedError")], ZERO, "SandboxExitedError"),
        ("mean", [(ONE, "StoreError")], None, "StoreError"),
    ],
)
def test_a_trials_outcome(strategy, steps, rewards, kind):
    found = played(*steps).conclude({"reward_strategy": strategy, "steps": [{"verifier": {}}]})
    assert (found.rewards, found.error and found.error.type) == (rewards, kind)


@pytest.mark.parametrize(
    ("step", "least", "goes_on"),
    [
        ((ONE,), ONE, True),
        ((ZERO,), ONE, False),
        ((ONE,), {"other": 0}, False),
        ((ONE, "AgentTimeoutError"), ONE, True),
        ((None,), ONE, True),
        ((None, "RuntimeError"), {}, False),
    ],
)
def test_whether_the_next_step_runs(step, least, goes_on):
    assert played(step).may_go_on({"min_reward": least}) == goes_on
