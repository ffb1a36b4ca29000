"""`larch-relax shims`."""

import os
import shlex
import sys

import click

from larch_relax.errors import error
from larch_relax.files import Output, peek, write_files

_COMMANDS = {"as": "assemble", "ld": "link"}
_SIGNATURE = "Written by larch-relax shims."


def _scripts(name: str, subcommand: str) -> dict[str, str]:
    # -P keeps the build folder, with whatever Python files it has, off the module path.
    arguments = f"-P -m larch_relax {subcommand}"
    scripts = {name: f'#!/bin/sh\n# {_SIGNATURE}\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n'}
    if os.name == "nt":
        scripts[f"{name}.cmd"] = f'@rem {_SIGNATURE}\r\n@"{sys.executable}" {arguments} %*\r\n'
    return scripts


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path())
def command(folder: str) -> None:
    """Write DIR/as and DIR/ld, for `gcc -B DIR` and `clang --ld-path=DIR/ld`."""
    scripts = {
        os.path.join(folder, file_name): text
        for name, subcommand in _COMMANDS.items()
        for file_name, text in _scripts(name, subcommand).items()
    }
    for path in scripts:
        if os.path.lexists(path) and _SIGNATURE.encode() not in peek(path, 512):
            raise error(path, "this file exists and is not a shim; remove it, or choose another folder")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as cause:
        raise error(folder, f"cannot create the folder: {cause.strerror}") from None
    write_files(Output(path, [os.fsencode(text)], executable=True) for path, text in scripts.items())
