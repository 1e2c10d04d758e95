"""A user's ids, groups and home, read from a container's own files as a container runtime reads them."""

from typing import NamedTuple


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


class NotStartedError(Exception):
    """A command's user, directory or program is unusable. `code` is the exit code that a shell would give."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def find_account(user: str, passwd: bytes, group: bytes) -> Account:
    """`user` is a name or a number, and may be followed by a colon and a group's."""
    name, _, group_name = user.partition(":")
    users = [row for row in _rows(passwd, 6) if _is_id(row[3])]
    groups = _rows(group, 4)
    if row := _match(users, name or "0"):
        memberships = [int(each[2]) for each in groups if row[0] in each[3].split(",")]
        account = Account(int(row[2]), int(row[3]), sorted({int(row[3]), *memberships}), row[5] or "/")
    elif name in ("", "root") or _is_id(name):
        account = Account(int(name) if _is_id(name) else 0, 0, [0], "/")
    else:
        raise NotStartedError(f"user {name}: there is none in the container's /etc/passwd", 126)
    if not group_name:
        return account
    row = _match(groups, group_name)
    if not row and not _is_id(group_name):
        raise NotStartedError(f"group {group_name}: there is none in the container's /etc/group", 126)
    gid = int(row[2] if row else group_name)
    return account._replace(gid=gid, groups=[gid])


def _rows(table: bytes, width: int) -> list[list[str]]:
    rows = (line.strip().split(":") for line in table.decode(errors="replace").split("\n"))
    return [row for row in rows if len(row) >= width and _is_id(row[2])]


def _match(rows: list[list[str]], name: str) -> list[str] | None:
    return next((row for row in rows if row[2 if _is_id(name) else 0] == name), None)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 2**32 - 1
