"""The process entry point."""

import os
import signal
import sys


def run() -> None:
    # Ctrl-C ends the process as any other signal does, which also tells a shell or make to stop.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from larch_relax.cli.tuning import tune

    tune()
    from larch_relax.cli.deferred import defer_unused_imports
    from larch_relax.cli.process import run_command

    defer_unused_imports()
    arguments = sys.argv[1:]
    if sys.platform == "win32":
        from larch_relax.cli.wildcards import expand_wildcards

        arguments = expand_wildcards(arguments)
    # Taking the interpreter apart would only cost time.
    os._exit(run_command(arguments))


if __name__ == "__main__":
    run()
