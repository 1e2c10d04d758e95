"""Task directories on disk, as users hand them to the command line."""


def write_task(parent, entry):
    """`entry` is what `tests.support.tasks.task` returns."""
    directory = parent / entry["inline"]["name"]
    for name, text in entry["inline"]["files"].items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory
