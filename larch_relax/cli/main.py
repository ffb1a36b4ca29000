"""The `larch-relax` command: finds the subcommand."""

from importlib import import_module

import click

from larch_relax import __version__
from larch_relax.cli.failures import reporting_failures
from larch_relax.cli.passthrough import PassThrough

COMMANDS = ("assemble", "link", "dump", "settle", "check", "image", "shims")
HIDDEN_COMMANDS = ("verify-link",)


class LazyGroup(click.Group):
    """Imports only the command that is asked for; each lives in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*COMMANDS, *HIDDEN_COMMANDS):
            return None
        if cmd_name == "assemble":
            from larch_relax.cli import assemble, assemble_options

            return PassThrough(assemble.assemble, assemble_options.TABLE.spellings)
        if cmd_name == "link":
            from larch_relax.cli.link import link
            from larch_relax.linker.options.parser import TABLE

            return PassThrough(link, TABLE.spellings)
        command: click.Command = import_module(f"larch_relax.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        with reporting_failures():
            return super().invoke(ctx)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="larch-relax", message="%(prog)s %(version)s")
def main() -> None:
    """Assemble, link and inspect LoongArch programs, with linker relaxation done right."""
