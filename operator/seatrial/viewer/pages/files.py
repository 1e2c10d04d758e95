"""A trial's files, to read or download."""

from pathlib import PurePosixPath

from seatrial.store.files import split_path
from seatrial.viewer import logs
from seatrial.viewer.pages.trial import render
from seatrial.viewer.request import Download, Paged, PageRequest

# Only formats that cannot hold a script, so not SVG.
_PICTURES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}


def browse(request: PageRequest) -> str:
    trial = request.trial()
    names = split_path(request.query.get("path", ""))
    relative = "/".join(names)
    path = trial.path(relative)
    values = {"path": relative, "crumbs": [(name, "/".join(names[: depth + 1])) for depth, name in enumerate(names)]}
    entry = request.files.stat(path) if names else None
    if entry is None or entry.kind == "directory":
        entries = list(trial.listing(relative))
        entries.sort(key=lambda child: child.kind != "directory")
        rows = [("/".join([*names, child.name]), child) for child in entries]
        return render(request, "files", trial, entries=request.paged(rows, 200), **values)
    if entry.kind == "link":
        return render(request, "files", trial, target=request.files.link_target(path), **values)
    if _picture_type(relative):
        return render(request, "files", trial, file=entry, picture=True, **values)
    pages = logs.page_count(entry.size)
    number = request.page_number(pages)
    excerpt = logs.read_page(request.files, path, number, entry.size)
    return render(request, "files", trial, file=entry, excerpt=excerpt, page=Paged([], number, pages, pages), **values)


def download(request: PageRequest) -> Download:
    relative = "/".join(split_path(request.query.get("path", "")))
    chunks = request.files.stream(request.trial().path(relative))
    return Download(relative.rpartition("/")[2], chunks, _picture_type(relative) or "application/octet-stream")


def _picture_type(path: str) -> str | None:
    return _PICTURES.get(PurePosixPath(path).suffix.lower())
