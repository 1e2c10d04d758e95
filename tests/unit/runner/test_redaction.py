import json
import random
import subprocess

import pytest

from seatrial.runner.storage.redaction import MARK, Redactor, Secrets


def test_a_stream_cut_anywhere_is_redacted_like_the_whole():
    chance = random.Random(1)
    for _ in range(500):
        values = ["".join(chance.choices("ab\n", [5, 5, 1], k=chance.randint(6, 9))) for _ in range(2)]
        secrets = Secrets(values)
        text = "".join(chance.choices([*values, "a", "b", "\n", "c"], k=20)).encode()
        cuts = sorted(chance.choices(range(len(text)), k=6))
        stream = Redactor(secrets)
        pieces = [stream.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert b"".join(pieces) + stream.finish() == secrets.hide(text)


def test_a_whole_line_is_not_held_back():
    assert Redactor(Secrets(["sk-123456"])).feed(b"key sk-123456\n") == b"key " + MARK + b"\n"


def test_a_value_is_found_without_its_line_end_and_inside_json():
    assert Secrets(['pass"word\n']).hide_text('pass"word "pass\\"word"') == '[REDACTED] "[REDACTED]"'


def test_short_values_are_left_alone():
    assert Secrets(["sk-123456", "true", ""]).hide(b"true") == b"true"


@pytest.mark.parametrize("value", ["hush'a b$hush\"c\\d&hush", "hush-line-1\r\n  it's-hush-2\nhush3"])
@pytest.mark.parametrize(
    "command",
    ['set -x; : "$V"', "export -p", "set", 'printf %q "$V"', "echo $V", 'echo "${V@Q}"', "sh -c 'export -p'"],
)
def test_a_value_is_found_however_a_shell_prints_it(value, command):
    done = subprocess.run(["/bin/bash", "-c", f"exec 2>&1; {command}"], env={"V": value}, capture_output=True)
    for printed in (done.stdout, json.dumps(done.stdout.decode()).encode()):
        assert b"hush" in printed and b"hush" not in Secrets([value]).hide(printed)


def test_a_line_of_a_value_and_the_password_of_a_url_are_found():
    secrets = Secrets(["first-line\nsecond-line", "postgres://me:p%40ssword@db/app"])
    assert secrets.hide_text("> second-line, p@ssword, db/app") == "> [REDACTED], [REDACTED], db/app"
