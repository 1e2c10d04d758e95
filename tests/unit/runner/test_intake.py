import io
import os
import random
import tarfile
import tracemalloc
from contextlib import nullcontext, suppress

import pytest

from seatrial.protocol.errors import TrialError
from seatrial.runner.storage.intake import Intake
from seatrial.runner.storage.redaction import Secrets
from seatrial.trees.entries import DamagedError, Entry
from seatrial.trees.reading import from_disk
from seatrial.trees.tar import from_tar, to_tar

ROOT = Entry(".", "directory")


def file(name, content=b"x"):
    return Entry(name, "file", size=len(content), content=[content])


def receive(entries, target, *, exclude=(), most_bytes=1 << 20, most_entries=1000, secrets=()):
    stream = io.BytesIO(b"".join(to_tar(entries)))
    intake = Intake(Secrets(secrets), most_bytes, most_entries, "artifact")
    return intake.receive(from_tar(stream.read), "/app", target, exclude)


def listing(root):
    return {entry.name[2:] for entry in from_disk(str(root))} - {""}


def test_a_tree_survives_the_round_trip(tmp_path):
    source, long_name = tmp_path / "source", "é" * 100
    (source / long_name).mkdir(parents=True)
    (source / long_name / os.fsdecode(b"\xff\n")).write_bytes(b"\0" * 300_000)
    (source / "link").symlink_to(f"{long_name}/")
    os.utime(source / long_name / os.fsdecode(b"\xff\n"), (5, 5))
    receive(from_disk(str(source)), tmp_path / "copy")
    (copied,) = (tmp_path / "copy/link").iterdir()
    assert (os.fsencode(copied.name), copied.stat().st_size, copied.stat().st_mtime) == (b"\xff\n", 300_000, 5)


def test_no_stream_touches_or_leads_to_anything_outside(tmp_path):
    chance = random.Random(2)

    def path(start):
        return chance.choice(start) + "/".join(
            chance.choices(["a", "b", "..", "."], [4, 4, 2, 1], k=chance.randint(1, 3))
        )

    for attempt in range(150):
        outer = tmp_path / str(attempt)
        outer.mkdir()
        (outer / "b").write_text("outside")
        entries = [ROOT]
        for kind in chance.choices(["directory", "file", "link", "hardlink"], k=25):
            name, link = path(["./", "./", "./", "", f"{outer}/"]), path(["", "", "./", f"{outer}/"])
            entries.append(file(name) if kind == "file" else Entry(name, kind, link=link))
        with suppress(DamagedError):
            receive(entries, outer / "target")
        assert sorted(os.listdir(outer)) == ["b", "target"]
        assert ((outer / "b").read_text(), (outer / "b").stat().st_nlink) == ("outside", 1)
        for name in listing(outer / "target"):
            with suppress(OSError):
                assert os.path.realpath(outer / "target" / name, strict=True).startswith(str(outer / "target"))


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("*.pyc", {"src", "src/a.py", "src/cache", "top.py"}),
        ("cache", {"src", "src/a.py", "top.py"}),
        ("src/cache/", {"src", "src/a.py", "top.py"}),
        ("./src", {"top.py"}),
        ("op.py", {"src", "src/a.py", "src/cache", "src/cache/a.pyc", "top.py"}),
    ],
)
def test_excludes_match_as_tars_do(tmp_path, pattern, left):
    tree = [ROOT, Entry("./src", "directory"), file("./src/a.py"), Entry("./src/cache", "directory")]
    receive([*tree, file("./src/cache/a.pyc"), file("./top.py")], tmp_path / "out", exclude=[pattern])
    assert listing(tmp_path / "out") == left


@pytest.mark.parametrize("cap", [{"most_bytes": 5}, {"most_entries": 2}])
def test_a_cap_names_the_path_that_passed_it_and_nothing_of_it_is_written(tmp_path, cap):
    with pytest.raises(TrialError, match="/app/second passed the cap"):
        receive([ROOT, file("./first", b"1234"), file("./second", b"1234")], tmp_path / "out", **cap)
    assert listing(tmp_path / "out") == {"first"}


def test_hard_links_are_charged_as_copies(tmp_path):
    with pytest.raises(TrialError, match="/app/again"):
        receive([ROOT, file("./a", b"1234"), Entry("./again", "hardlink", link="./a")], tmp_path / "out", most_bytes=7)


def test_a_secret_is_kept_out_of_names_too(tmp_path):
    receive([ROOT, file("./sk-123456.txt", b"sk-123456")], tmp_path / "out", secrets=["sk-123456"])
    assert (tmp_path / "out/[REDACTED].txt").read_text() == "[REDACTED]"


def test_a_forged_name_length_is_not_believed():
    header = tarfile.TarInfo("././@LongLink")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 1 << 32
    with pytest.raises(DamagedError):
        next(from_tar(io.BytesIO(header.tobuf(tarfile.GNU_FORMAT)).read))


def test_a_stream_that_breaks_off_is_not_taken_for_whole(tmp_path):
    whole = b"".join(to_tar([ROOT, file("./a"), file("./b")]))
    for length in (1024, 1536):
        with pytest.raises(DamagedError):
            [list(entry.content) for entry in from_tar(io.BytesIO(whole[:length]).read)]


def test_memory_does_not_grow_with_a_files_size(tmp_path):
    with open(tmp_path / "big", "wb") as big:
        big.write(b"text" * 4096)
        big.truncate(32 << 20)
    tracemalloc.start()
    Intake(Secrets(["sk-123456"]), 1 << 30, 1, "artifact").receive(from_disk(f"{tmp_path}/big"), "/", tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tmp_path / "out").stat().st_size == 32 << 20
    assert peak < 4 << 20


def test_a_tree_that_changed_meanwhile_is_read_again_and_charged_once(tmp_path):
    whole = b"".join(to_tar([ROOT, file("./a"), file("./b")]))
    streams = [whole, whole[:1536]]
    intake = Intake(Secrets([]), 2, 3, "artifact")
    intake.take(lambda: nullcontext(from_tar(io.BytesIO(streams.pop()).read)), "/app", tmp_path / "out")
    assert listing(tmp_path / "out") == {"a", "b"}


def test_a_log_is_redacted_even_if_it_holds_a_nul(tmp_path):
    Intake(Secrets(["sk-123456"]), 99, 1, "log").receive([file(".", b"\0sk-123456")], "/logs/agent", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"\0[REDACTED]"


def test_a_name_that_comes_twice_holds_all_of_the_later_file(tmp_path):
    receive([ROOT, file("./a", b"earlier"), file("./a", b"later")], tmp_path / "out")
    assert (tmp_path / "out/a").read_bytes() == b"later"
