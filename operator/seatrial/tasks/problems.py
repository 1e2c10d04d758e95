"""The two ways in which a task is refused. Each message names the file, the key and the mend."""

import re

from seatrial.protocol.errors import ErrorType, TrialError

ODD_SPACE = r"[\u00a0\u202f\u200b]", "a no-break or invisible space, which has to be a plain one"
_PASTED = (
    (r"\A```", "a Markdown fence, which has to go"),
    (r"[=:] *[\u201c\u201d\u2018\u2019]", 'curly quotes, which have to be straight quotes (")'),
    ODD_SPACE,
)


def invalid(where: str, problem: str) -> TrialError:
    """The task breaks the format."""
    return TrialError(ErrorType.INVALID_TASK, f"{where}: {problem}")


def unsupported(where: str, problem: str) -> TrialError:
    """The task is well formed, but asks for what we cannot give."""
    return TrialError(ErrorType.UNSUPPORTED_TASK, f"{where}: {problem}")


def suggestion(word: str, known: list[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def pasting_hint(text: str) -> str:
    """Why a file that looks right may not parse."""
    for pattern, cause in _PASTED:
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return f"; line {line} has {cause}"
    return ""
