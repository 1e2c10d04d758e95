"""Which of a user's files are sent, and how they are named."""

import hashlib
import os
import shutil

from seatrial.client import upload
from tests.support.cli import write_task
from tests.support.tasks import task


def sent(directory):
    return {each.item.name: each.item for each in upload.of_tasks(directory, [directory]).items}


def test_what_lies_beside_a_task_stays_behind(tmp_path):
    extras = {".env": "KEY=x", ".git/config": "", "jobs/old/result.json": "{}", "shared/data": "1"}
    directory = write_task(tmp_path, task("one", files=extras))
    assert {name.partition("/")[0] for name in sent(directory)} == {"task.toml", "instruction.md", "tests", "solution"}
    (directory / "tests/data").symlink_to(directory / "shared/data")
    assert sent(directory)["tests/data"].content == "../shared/data"
    assert "shared/data" in sent(directory) and ".env" not in sent(directory)


def test_a_dataset_may_be_made_of_links_to_tasks(tmp_path, spec_of):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/one").symlink_to(write_task(tmp_path / "elsewhere", task("one")))
    assert spec_of("-p", "suite")["tasks"] == [task("one")]


def test_the_digest_follows_content_and_not_place_or_time(tmp_path):
    first = write_task(tmp_path, task("one"))
    second = shutil.copytree(first, tmp_path / "elsewhere", copy_function=shutil.copy)
    digests = [upload.of_tasks(each, [each]).digest for each in (first, second)]
    (second / "tests/test.sh").chmod(0o755)
    assert digests[0] == digests[1] != upload.of_tasks(second, [second]).digest


def test_a_file_is_hashed_again_only_once_it_changes(tmp_path, monkeypatch):
    directory = write_task(tmp_path, task("one"))
    monkeypatch.setattr(upload, "_SETTLED_NS", -1)
    before = sent(directory)
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert sent(directory) == before
    instruction = directory / "instruction.md"
    times = instruction.stat()
    while instruction.stat().st_ctime_ns == times.st_ctime_ns:
        instruction.write_text("Do two.\n")
        os.utime(instruction, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert sent(directory)["instruction.md"].content == hashlib.sha256(b"Do two.\n").hexdigest()
