"""The shell code by which the shim starts one command. Every value in it is quoted."""

import shlex
from typing import NamedTuple

from seatrial.runner.container.accounts import Account, NotStartedError

# An image need not have these. Each is tried in turn, and then busybox's.
_FALLBACKS = {
    "bash": ["sh"],
    **{name: [] for name in ("sh", "cat", "chmod", "chown", "cp", "ln", "mkdir", "rm", "test")},
}


class CommandSpec(NamedTuple):
    argv: list[str]
    account: Account
    cwd: str
    env: dict[str, str]  # laid over the image's
    unset: list[str]
    restart: str = "no"


def shell_code(spec: CommandSpec, busybox: str, redirections: str) -> str:
    if any("\0" in text for text in (*spec.argv, *spec.env.values(), spec.cwd)):
        raise NotStartedError(f"{spec.argv[0]}: an argument or variable holds a NUL character", 126)
    # No value goes into an argument list that /proc shows: `export` is built in, and `env` runs without an exec.
    plain = {name: value for name, value in spec.env.items() if name.isascii() and name.isidentifier()}
    odd = [f"{name}={value}" for name, value in spec.env.items() if name not in plain]
    prefix = ["env", "--", *odd] if odd else []
    directory = shlex.quote(spec.cwd)
    lines = [
        f"exec {redirections}",
        "seatrial_command() {",
        f"cd {directory} 2>/dev/null || seatrial_refuse 126 directory",
        shlex.join(["unset", "OLDPWD", *spec.unset]),
        *(f"export {name}={shlex.quote(value)}" for name, value in plain.items()),
        f"set -- {shlex.join(spec.argv[1:])}",
        _find_program(spec.argv[0], busybox),
        'echo "pid $seatrial_pid" >&5',
        f"exec {shlex.join([*prefix, 'setsid'])} {_as_user(spec.account)} 5>&-",
        "}",
        f"seatrial_supervise {shlex.quote(spec.restart)}",
    ]
    return "\n".join(lines)


def refusal(spec: CommandSpec, code: int, subject: str) -> NotStartedError:
    if subject == "directory":
        return NotStartedError(f"the working directory {spec.cwd} does not exist", code)
    return NotStartedError(f"{spec.argv[0]}: {'no such program' if code == 127 else 'not executable'}", code)


def _find_program(program: str, busybox: str) -> str:
    if program not in _FALLBACKS:
        return f"seatrial_find {shlex.quote(program)} || seatrial_refuse $? program"
    names = [program, *_FALLBACKS[program]]
    from_busybox = f'{{ seatrial_program={shlex.quote(busybox)}; set -- {names[-1]} "$@"; }}'
    return " || ".join([*(f"seatrial_find {name}" for name in names), from_busybox])


def _as_user(account: Account) -> str:
    """Neither applet forks. Only the first gives further groups, and only the second takes an unlisted user."""
    if len(account.groups) > 1:
        return f'start-stop-daemon -S -p /dev/null -c {account.uid}:{account.gid} -x "$seatrial_program" -- "$@"'
    switch = f"nsenter -S {account.uid} -G {account.gid} -- " if account.uid or account.gid else ""
    return f'{switch}"$seatrial_program" "$@"'
