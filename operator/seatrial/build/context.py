"""Buildah applies .dockerignore to COPY and ADD, but not to `RUN --mount`. Such a build gets a filtered copy."""

import shutil
from pathlib import Path

from seatrial.tasks.builds import dockerignore_rules, is_dockerignored
from seatrial.trees.reading import walk


def copy_filtered(context: Path, target: Path, dockerignore: str) -> None:
    rules = dockerignore_rules(".dockerignore", dockerignore)
    target.mkdir()
    # An ignored directory is walked too, since a later rule may let some of it through.
    for item in walk(context):
        if not is_dockerignored(item.name, rules):
            source, copy = context / item.name, target / item.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if item.kind == "directory":
                copy.mkdir()
                shutil.copymode(source, copy)
            else:
                shutil.copy2(source, copy, follow_symlinks=False)
