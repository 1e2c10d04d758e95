"""`seatrial init`."""

from pathlib import Path

import click

from seatrial.cli.output import BadInput, say


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Make a task to start from. It passes with the oracle."""
    import shlex

    from seatrial.tasks.discovery import HELLO_WORLD

    files = sorted(path.relative_to(HELLO_WORLD) for path in HELLO_WORLD.rglob("*") if path.is_file())
    if taken := [file for file in files if (directory / file).exists()]:
        raise BadInput(f"{directory / taken[0]} exists. Choose another directory.")
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_bytes((HELLO_WORLD / file).read_bytes())
        if file.suffix == ".sh":
            (directory / file).chmod(0o755)
        say(f"Wrote {directory / file}")
    path = shlex.quote(str(directory))
    say(f"\nCheck it:  seatrial lint {path}\nRun it:    seatrial run -p {path}")
