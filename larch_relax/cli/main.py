"""The `larch-relax` command: finds the subcommand, and turns bad input into exit status 1."""

import os
from importlib import import_module

import click

from larch_relax import __version__
from larch_relax.errors import LarchError, error
from larch_relax.files import recording

COMMANDS = ("assemble", "link", "dump", "settle", "check", "image", "shims")
HIDDEN_COMMANDS = ("verify-link",)


class LazyGroup(click.Group):
    """Imports only the command that is asked for; each lives in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*COMMANDS, *HIDDEN_COMMANDS):
            return None
        command: click.Command = import_module(f"larch_relax.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            with recording():
                return super().invoke(ctx)
        except LarchError as failure:
            click.echo(failure, err=True)
            ctx.exit(1)
        except MemoryError:
            click.echo("larch-relax: error: there is not enough memory for this job", err=True)
            ctx.exit(1)
        except BrokenPipeError:
            raise
        except OSError as cause:
            click.echo(_explain(cause), err=True)
            ctx.exit(1)


def _explain(cause: OSError) -> LarchError:
    """For what the system refuses outside the reading and writing of a named file."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return error("larch-relax", "the working folder has been deleted")
    return error(str(cause.filename or "larch-relax"), cause.strerror or str(cause))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="larch-relax", message="%(prog)s %(version)s")
def main() -> None:
    """Assemble, link and inspect LoongArch programs, with linker relaxation done right."""
