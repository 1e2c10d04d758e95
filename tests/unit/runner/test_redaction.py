import random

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


def test_data_and_short_values_are_left_alone():
    secrets = Secrets(["sk-123456", "true", ""])
    assert b"".join(secrets.hide_if_text(iter([b"\0sk-123456"]))) == b"\0sk-123456"
    assert secrets.hide(b"true") == b"true"
