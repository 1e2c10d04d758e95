"""Credentials in URLs."""

import re

_LOGIN = re.compile(r"^(https?://)[^/]*@|(?<=://)([^/:@]*):[^/]*(?=@)", re.IGNORECASE)


def without_login(url: str) -> str:
    """Over HTTP the user's name goes too, since people put tokens there."""
    return _LOGIN.sub(lambda found: found[1] or found[2], url)


def displayable(url: str) -> str:
    """A query can hold a token or a signature."""
    return without_login(url).partition("?")[0]
