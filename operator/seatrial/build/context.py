"""Buildah applies .dockerignore to COPY and ADD, but not to `RUN --mount`. Such a build gets a filtered copy."""

import os
import shutil
from pathlib import Path

from seatrial.tasks.builds import dockerignore_rules, is_dockerignored


def copy_filtered(context: Path, target: Path, dockerignore: str) -> None:
    rules = dockerignore_rules(".dockerignore", dockerignore)
    target.mkdir()
    # An ignored directory is walked too, since a later rule may let some of it through.
    for folder, directories, files in os.walk(context):
        for source in (Path(folder, name) for name in (*directories, *files)):
            path = source.relative_to(context)
            if is_dockerignored(str(path), rules):
                continue
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir() and not source.is_symlink():
                (target / path).mkdir()
                shutil.copymode(source, target / path)
            else:
                shutil.copy2(source, target / path, follow_symlinks=False)
