"""A trial's files, to read or download."""

from pathlib import PurePosixPath

from seatrial.store.files import split_path
from seatrial.viewer import logs, parts
from seatrial.viewer.pages.trial import render
from seatrial.viewer.visit import Download, Paged, Visit

# Only formats that cannot hold a script, so not SVG.
_PICTURES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
_RUNNERS_OWN = ".state"


def browse(visit: Visit) -> str:
    trial = visit.trial()
    names = split_path(visit.query.get("path", ""))
    relative = "/".join(names)
    path = trial.path(relative)
    values = {"path": relative, "crumbs": [(name, "/".join(names[: depth + 1])) for depth, name in enumerate(names)]}
    entry = visit.files.stat(path) if names else None
    if entry is None or entry.kind == "directory":
        entries = [child for child in parts.listing(visit.files, path) if names or child.name != _RUNNERS_OWN]
        entries.sort(key=lambda child: child.kind != "directory")
        rows = [("/".join([*names, child.name]), child) for child in entries]
        return render(visit, "files", trial, entries=visit.paged(rows, 200), **values)
    if entry.kind == "link":
        return render(visit, "files", trial, target=visit.files.link_target(path), **values)
    if _picture_type(relative):
        return render(visit, "files", trial, file=entry, picture=True, **values)
    pages = logs.page_count(entry.size)
    number = visit.page_number(pages)
    excerpt = logs.read_page(visit.files, path, number, entry.size)
    return render(visit, "files", trial, file=entry, excerpt=excerpt, page=Paged([], number, pages, pages), **values)


def download(visit: Visit) -> Download:
    relative = "/".join(split_path(visit.query.get("path", "")))
    chunks = visit.files.stream(visit.trial().path(relative))
    return Download(relative.rpartition("/")[2], chunks, _picture_type(relative) or "application/octet-stream")


def _picture_type(path: str) -> str | None:
    return _PICTURES.get(PurePosixPath(path).suffix.lower())
