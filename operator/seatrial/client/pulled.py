"""Puts a new download of a job in the place of an earlier one, and removes only what that one wrote."""

import json
import os
from contextlib import suppress
from pathlib import Path

from seatrial.client.errors import ClientError
from seatrial.harbor import job_reader
from seatrial.harbor.trial_writer import CONFIG, RESULT
from seatrial.store.files import LocalFiles
from seatrial.trees.reading import walk
from seatrial.trees.writing import write_atomically

# Lists all that the download wrote.
WRITTEN = ".pulled.json"


def replace_download(fresh: Path, destination: Path) -> None:
    new = [item.name for item in walk(fresh)]
    if not destination.exists():
        write_atomically(fresh / WRITTEN, json.dumps(new).encode())
        fresh.rename(destination)
        return
    earlier = _written(destination)
    # So that a download which is interrupted leaves nothing that the next would take for the user's.
    write_atomically(destination / WRITTEN, json.dumps([*earlier.union(new)]).encode())
    # The walk follows no link, and each directory is emptied before it is looked at.
    for name in reversed([item.name for item in walk(destination) if item.name in earlier]):
        path = destination / name
        if not _is_directory(path):
            path.unlink()
        elif not any(path.iterdir()):
            path.rmdir()
    _merge(fresh, destination)
    write_atomically(destination / WRITTEN, json.dumps(new).encode())


def _written(destination: Path) -> set[str]:
    with suppress(FileNotFoundError, ValueError):
        return set(json.loads((destination / WRITTEN).read_bytes()))
    # The first release kept no list. Without these two files, Harbor's tools do not count a trial that is outdated.
    trials = job_reader.read_index(LocalFiles(destination), "") or []
    return {f"{trial.directory}/{name}" for trial in trials for name in (RESULT, CONFIG)}


def _merge(source: Path, target: Path) -> None:
    for each in list(source.iterdir()):
        place = target / each.name
        if _is_directory(each) and _is_directory(place):
            _merge(each, place)
        elif os.path.lexists(place) and (_is_directory(each) or _is_directory(place)):
            raise ClientError(f"{place} is in the way of the job's own {each.name}. Move it, and pull again.")
        else:
            each.replace(place)


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
