"""Compiled code never looks for Ctrl-C, but the interpreter does. This module is not compiled."""


def allow_interrupt() -> None:
    """Entering any Python function raises the KeyboardInterrupt that is waiting."""
