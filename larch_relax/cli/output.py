"""Writing a command's results to standard output."""

import os
import sys
from collections.abc import Iterable

from larch_relax.errors import error
from larch_relax.files import Buffer


def emit(chunks: Iterable[Buffer]) -> None:
    """A closed pipe is left to click, which exits quietly."""
    stream = sys.stdout.buffer
    try:
        try:
            for chunk in chunks:
                stream.write(chunk)
        finally:
            stream.flush()
    except BrokenPipeError:
        raise
    except OSError as cause:
        # What is still buffered would fail again when the interpreter exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise error("standard output", f"cannot write: {cause.strerror}") from None


def emit_lines(lines: Iterable[object]) -> None:
    emit(f"{line}\n".encode() for line in lines)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
