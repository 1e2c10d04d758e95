"""The `seatrial` command."""

import importlib

import click

# By heading in the help: each command's name, and its module in `cli.commands`.
COMMANDS = {
    "Clusters": {"up": "cluster", "down": "cluster", "env": "cluster", "load": "cluster", "operator": "cluster"},
}
_MODULES = {name: module for family in COMMANDS.values() for name, module in family.items()}


class LazyGroup(click.Group):
    """Imports only the command that was asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"seatrial.cli.commands.{_MODULES[cmd_name]}"), cmd_name
        )
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
def seatrial() -> None:
    """Evaluate AI agents on Harbor-format tasks, on Kubernetes."""


def main() -> None:
    seatrial()
