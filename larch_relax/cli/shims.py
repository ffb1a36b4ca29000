"""`larch-relax shims`."""

import os
import shlex
import sys

import click

import larch_relax
from larch_relax.errors import error
from larch_relax.files import Output, peek, write_files

_COMMANDS = {"as": "assemble", "ld": "link"}
_LONGEST_FIRST_LINE = 127
"""What every kernel reads of a script's `#!` line."""
_SIGNATURE = "Written by larch-relax shims."


def _scripts(name: str, subcommand: str, resident: bool) -> dict[str, str]:
    if resident:
        return {name: _resident_script([subcommand])}
    # -P keeps the build folder, with whatever Python files it has, off the module path.
    arguments = f"-P -m larch_relax {subcommand}"
    scripts = {name: f'#!/bin/sh\n# {_SIGNATURE}\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n'}
    if os.name == "nt":
        scripts[f"{name}.cmd"] = f'@rem {_SIGNATURE}\r\n@"{sys.executable}" {arguments} %*\r\n'
    return scripts


def _resident_script(words: list[str]) -> str:
    """Without `site`, Python starts in half the time, but must be told where the package is."""
    if sys.platform != "linux":
        raise click.UsageError("--resident needs Linux")
    program = f"""\
import sys
arguments = {words!a} + sys.argv[1:]
sys.path.append({os.path.dirname(larch_relax.__path__[0])!a})
try:
    from larch_relax.resident.client import main
except ImportError:
    import os
    os.execv(sys.executable, [sys.executable, "-P", "-m", "larch_relax", *arguments])
main(arguments)
"""
    start = f"#!{sys.executable} -IS"
    if len(os.fsencode(start)) > _LONGEST_FIRST_LINE or len(start.split()) > 2:
        run = f'exec {shlex.quote(sys.executable)} -IS -c {shlex.quote(program)} "$@"'
        return f"#!/bin/sh\n# {_SIGNATURE}\n{run}\n"
    return f"{start}\n# {_SIGNATURE}\n{program}"


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path())
@click.option(
    "--resident", is_flag=True, help="Hand the work to a warm process, which comes and goes by itself."
)
def command(folder: str, resident: bool) -> None:
    """Write DIR/as and DIR/ld, for `gcc -B DIR` and `clang --ld-path=DIR/ld`."""
    scripts = {
        os.path.join(folder, file_name): text
        for name, subcommand in _COMMANDS.items()
        for file_name, text in _scripts(name, subcommand, resident).items()
    }
    for path in scripts:
        if os.path.lexists(path) and _SIGNATURE.encode() not in peek(path, 512):
            raise error(path, "this file exists and is not a shim; remove it, or choose another folder")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as cause:
        raise error(folder, f"cannot create the folder: {cause.strerror}") from None
    write_files(Output(path, [os.fsencode(text)], executable=True) for path, text in scripts.items())
