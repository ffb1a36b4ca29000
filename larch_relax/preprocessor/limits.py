"""Faults in the source, and the limits that stop runaway macros and includes."""

from typing import Final

from larch_relax.interrupts import allow_interrupt

MAX_ERRORS: Final = 100
MAX_NESTING: Final = 200
"""Of included files, and of the operators of an `#if`."""
MAX_CALL_DEPTH: Final = 100
"""Of macro calls within each other's arguments."""
MAX_LINE_TOKENS: Final = 1 << 22
MAX_TOKENS: Final = 1 << 26
CHARACTERS_PER_TOKEN: Final = 16
"""So that long tokens use up the limits sooner."""
_BETWEEN_INTERRUPTS: Final = 1 << 16


class Fault(Exception):
    """Whoever catches this knows the line. Preprocessing goes on, to find the other faults."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class FatalFault(Fault):
    """Going on would take too long, or would only give errors that follow from this one."""


class Budget:
    """Counts the tokens that macros and repeated includes make."""

    def __init__(self) -> None:
        self._spent = 0
        self._before_line = 0
        self._next_interrupt = 0

    def start_line(self) -> None:
        self._before_line = self._spent

    def charge(self, tokens: int) -> None:
        self._spent += tokens
        if self._spent - self._before_line > MAX_LINE_TOKENS:
            raise FatalFault(f"this line expands to over {MAX_LINE_TOKENS} tokens")
        if self._spent > self._next_interrupt:
            allow_interrupt()
            self._next_interrupt = self._spent + _BETWEEN_INTERRUPTS
            if self._spent > MAX_TOKENS:
                raise FatalFault(f"macros and includes make over {MAX_TOKENS} tokens")
