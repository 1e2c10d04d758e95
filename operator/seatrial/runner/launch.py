"""The shell code by which the shim starts one command. Every value in it is quoted."""

import shlex
from typing import NamedTuple

from seatrial.runner.accounts import Account, NotStartedError

# An image need not have these. Each is tried in turn, and then busybox's.
_STAND_INS = {
    "bash": ["sh"],
    **{name: [] for name in ("sh", "cat", "chmod", "chown", "cp", "ln", "mkdir", "rm", "test")},
}


class Launch(NamedTuple):
    argv: list[str]
    account: Account
    cwd: str
    env: dict[str, str]  # laid over the image's
    unset: list[str]
    restart: str = "no"


def shell_code(launch: Launch, busybox: str, redirections: str) -> str:
    if any("\0" in text for text in (*launch.argv, *launch.env.values(), launch.cwd)):
        raise NotStartedError(f"{launch.argv[0]}: an argument or variable holds a NUL character", 126)
    # No value goes into an argument list that /proc shows: `export` is built in, and `env` runs without an exec.
    plain = {name: value for name, value in launch.env.items() if name.isascii() and name.isidentifier()}
    odd = [f"{name}={value}" for name, value in launch.env.items() if name not in plain]
    prefix = ["env", "--", *odd] if odd else []
    directory = shlex.quote(launch.cwd)
    lines = [
        f"exec {redirections}",
        "seatrial_command() {",
        f"cd {directory} 2>/dev/null || seatrial_refuse 126 directory",
        shlex.join(["unset", "OLDPWD", *launch.unset]),
        *(f"export {name}={shlex.quote(value)}" for name, value in plain.items()),
        f"set -- {shlex.join(launch.argv[1:])}",
        _finding(launch.argv[0], busybox),
        'echo "pid $seatrial_pid" >&5',
        f"exec {shlex.join([*prefix, 'setsid'])} {_as_user(launch.account)} 5>&-",
        "}",
        f"seatrial_supervise {shlex.quote(launch.restart)}",
    ]
    return "\n".join(lines)


def refusal(launch: Launch, code: int, subject: str) -> NotStartedError:
    if subject == "directory":
        return NotStartedError(f"the working directory {launch.cwd} does not exist", code)
    return NotStartedError(f"{launch.argv[0]}: {'no such program' if code == 127 else 'not executable'}", code)


def _finding(program: str, busybox: str) -> str:
    if program not in _STAND_INS:
        return f"seatrial_find {shlex.quote(program)} || seatrial_refuse $? program"
    names = [program, *_STAND_INS[program]]
    lent = f'{{ seatrial_program={shlex.quote(busybox)}; set -- {names[-1]} "$@"; }}'
    return " || ".join([*(f"seatrial_find {name}" for name in names), lent])


def _as_user(account: Account) -> str:
    """Neither applet forks. Only the first gives further groups, and only the second takes an unlisted user."""
    if len(account.groups) > 1:
        return f'start-stop-daemon -S -p /dev/null -c {account.uid}:{account.gid} -x "$seatrial_program" -- "$@"'
    switch = f"nsenter -S {account.uid} -G {account.gid} -- " if account.uid or account.gid else ""
    return f'{switch}"$seatrial_program" "$@"'
