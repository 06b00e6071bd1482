"""The subcommands that packages add, by an entry point in the group `moorage.commands` that names a Typer app."""

from importlib.metadata import entry_points
from typing import Any

from typer.core import TyperGroup
from typer.main import get_group

ENTRY_POINTS = "moorage.commands"


class WithAddedCommands(TyperGroup):
    """Such a command is imported only when it is asked for."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [*super().list_commands(ctx), *sorted(entry_points(group=ENTRY_POINTS).names)]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if (own := super().get_command(ctx, cmd_name)) is not None:
            return own
        for entry_point in entry_points(group=ENTRY_POINTS, name=cmd_name):
            from moorage.cli.terminal import CommandLine

            ctx.obj, command = CommandLine(), get_group(entry_point.load())
            command.name = cmd_name
            return command
        return None
