"""Faults in the source, and the limits past which input is refused."""

from typing import Final

MAX_ERRORS: Final = 100
MAX_NESTING: Final = 1000
"""Of macros, repeats and included files together."""
MAX_EXPRESSION_DEPTH: Final = 100
MAX_EXPANSION: Final = 1 << 25
"""In statements, over all macros, repeats and includes."""
MAX_EXPANDED_TEXT: Final = 1 << 20
"""In characters, that the arguments of one macro call come to."""
MAX_ALIGN_POWER: Final = 30
MAX_OUTPUT: Final = 1 << 30
MAX_RESERVED: Final = 1 << 46
"""In bytes, of a section such as .bss that takes no room in the file."""
MAX_SUBSECTION: Final = (1 << 31) - 1
MAX_LITERAL_BITS: Final = 1024
MAX_FILE_NUMBER: Final = 1 << 20
MAX_LAYOUT_PASSES: Final = 200


class Problem(Exception):
    """Whoever catches this knows the line. Assembly goes on, to find the other faults."""

    def __init__(self, message: str, column: int = -1) -> None:
        super().__init__(message)
        self.message = message
        self.column = column
        """A position as the scanner counts them, which is not from the start of the line."""
        self.location = 0
        """Set where the line is not the one that is being read."""

    def at(self, location: int) -> "Problem":
        self.location = location
        return self


class FatalProblem(Problem):
    """Going on would take too long, or would only repeat the message."""


def quoted(text: str) -> str:
    return f"'{text}'" if len(text) <= 200 else f"'{text[:200]}...'"
