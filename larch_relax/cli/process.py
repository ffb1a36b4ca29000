"""Running one command in a process of its own. The library leaves all this to its caller."""

import os
import sys
from collections.abc import Callable
from typing import NoReturn

from larch_relax.cli.failures import reporting_failures
from larch_relax.cli.streams import open_standard_streams
from larch_relax.errors import LarchError
from larch_relax.files import Owner, own_process


def run_command(
    arguments: list[str],
    exit_now: Callable[[int], NoReturn] = os._exit,
    before_stream_use: Callable[[], object] | None = None,
    close_later: Callable[[int], object] | None = None,
) -> int:
    """Gives the exit status, with every file closed and every stream flushed."""

    def abort(failure: LarchError) -> NoReturn:
        try:
            os.write(2, f"{failure}\n".encode())
        finally:
            exit_now(1)

    open_standard_streams()
    own_process(Owner(abort, before_stream_use, close_later))
    status = 0
    try:
        try:
            _dispatch(arguments)
        except SystemExit as ending:
            status = int(ending.code or 0)
        sys.stdout.flush()
    except LarchError as failure:
        print(failure, file=sys.stderr)
        status = 1
    except BrokenPipeError:
        status = 1
    sys.stderr.flush()
    return status


def _dispatch(arguments: list[str]) -> None:
    """click would only pass on the arguments of `assemble` and `link`."""
    if arguments[:1] == ["assemble"]:
        from larch_relax.cli.assemble import assemble

        with reporting_failures():
            assemble(tuple(arguments[1:]))
    elif arguments[:1] == ["link"]:
        from larch_relax.cli.link import link

        with reporting_failures():
            link(tuple(arguments[1:]))
    else:
        from larch_relax.cli.main import main

        main(arguments, prog_name="larch-relax")
