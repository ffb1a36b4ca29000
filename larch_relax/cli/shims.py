"""`larch-relax shims`."""

import os
import shlex
import shutil
import sys
from subprocess import list2cmdline

import click

import larch_relax
from larch_relax.errors import error
from larch_relax.files import Output, peek, write_files

_COMMANDS = {"as": ["assemble"], "ld": ["link"]}
_LINKER_NAMES = {"gnu": "loongarch64-linux-gnu-ld", "lld": "ld.lld"}
_LONGEST_FIRST_LINE = 127
"""What every kernel reads of a script's `#!` line."""
_SIGNATURE = "Written by larch-relax shims."


def _scripts(name: str, words: list[str], resident: bool) -> dict[str, str]:
    if resident:
        return {name: _resident_script(words)}
    # -P keeps the build folder, with whatever Python files it has, off the module path.
    arguments = ["-P", "-m", "larch_relax", *words]
    scripts = {name: f'#!/bin/sh\n# {_SIGNATURE}\nexec {shlex.join([sys.executable, *arguments])} "$@"\n'}
    if os.name == "nt":
        scripts[f"{name}.cmd"] = f'@rem {_SIGNATURE}\r\n@"{sys.executable}" {list2cmdline(arguments)} %*\r\n'
    return scripts


def _resident_script(words: list[str]) -> str:
    """Without `site`, Python starts in half the time, but must be told where the client is.

    Importing the packages around the client would take as long again as importing it.
    """
    if sys.platform != "linux":
        raise click.UsageError("--resident needs Linux")
    program = f"""\
import sys, _signal as signal
if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
arguments = {words!a} + sys.argv[1:]
sys.path.append({os.path.join(larch_relax.__path__[0], "resident")!a})
try:
    from client import main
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


def _verifying_words(linker: str, log: str | None, folder: str) -> list[str]:
    """Paths are made absolute, since the shim runs in the folders of a build, perhaps with itself on PATH."""
    try:
        program, *options = [linker] if os.path.isfile(linker) else shlex.split(linker)
    except ValueError:
        raise click.BadParameter("expected the command of a linker", param_hint="--verify") from None
    if program == "larch-relax":
        command = [sys.executable, "-P", "-m", "larch_relax", "link", *options[options[:1] == ["link"] :]]
    else:
        path = shutil.which(_LINKER_NAMES.get(program, program))
        if path is None:
            raise error(_LINKER_NAMES.get(program, program), "cannot find this linker; give its path")
        if os.path.realpath(path) == os.path.realpath(os.path.join(folder, "ld")):
            raise error(
                path, "the shim would replace this linker, and then run itself; choose another folder"
            )
        command = [os.path.abspath(path), *options]
    logging = [] if log is None else [f"--log={os.path.abspath(log)}"]
    return ["verify-link", f"--linker={shlex.join(command)}", *logging, "--"]


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path())
@click.option(
    "--resident", is_flag=True, help="Hand the work to a warm process, which comes and goes by itself."
)
@click.option(
    "--verify", "linker", metavar="LINKER",
    help="Write only DIR/ld, which runs this linker and verifies its output. A finding fails the link.",
)  # fmt: skip
@click.option(
    "--log", metavar="FILE", type=click.Path(dir_okay=False, readable=False),
    help="With --verify: fail no link, and add a line of JSON for each to this file.",
)  # fmt: skip
def command(folder: str, resident: bool, linker: str | None, log: str | None) -> None:
    """Write DIR/as and DIR/ld, for `gcc -B DIR` and `clang --ld-path=DIR/ld`."""
    if linker is None and log is not None:
        raise click.UsageError("--log needs --verify")
    if linker is not None and resident:
        raise click.UsageError("--verify starts up while the linker runs, and cannot be used with --resident")
    if log is not None and not os.path.isdir(os.path.dirname(log) or ".") and os.path.dirname(log) != folder:
        raise error(log, "its folder does not exist")
    commands = _COMMANDS if linker is None else {"ld": _verifying_words(linker, log, folder)}
    scripts = {
        os.path.join(folder, file_name): text
        for name, words in commands.items()
        for file_name, text in _scripts(name, words, resident).items()
    }
    for path in scripts:
        if os.path.lexists(path) and _SIGNATURE.encode() not in peek(path, 512):
            raise error(path, "this file exists and is not a shim; remove it, or choose another folder")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as cause:
        raise error(folder, f"cannot create the folder: {cause.strerror}") from None
    write_files(Output(path, [os.fsencode(text)], executable=True) for path, text in scripts.items())
