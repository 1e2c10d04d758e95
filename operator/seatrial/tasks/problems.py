"""The two ways in which a task is refused. Each message names the file, the key and the mend."""

from seatrial.protocol.errors import TrialError


def invalid(where: str, problem: str) -> TrialError:
    """The task breaks the format."""
    return TrialError("InvalidTaskError", f"{where}: {problem}")


def unsupported(where: str, problem: str) -> TrialError:
    """The task is well formed, but asks for what we cannot give."""
    return TrialError("UnsupportedTaskError", f"{where}: {problem}")


def suggestion(word: str, known: list[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""
