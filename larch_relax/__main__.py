"""The process entry point."""

from larch_relax.cli.process import call_with_room, exit_at_once, start_lean


def run() -> None:
    start_lean()
    call_with_room(_run_command)


def _run_command() -> None:
    try:
        from larch_relax.cli.main import main

        main(prog_name="larch-relax")
    except SystemExit as ending:
        exit_at_once(int(ending.code or 0))
    except KeyboardInterrupt:
        # It came before click was there to handle it.
        exit_at_once(1)


if __name__ == "__main__":
    run()
