"""Writing a command's results to standard output."""

import sys
from collections.abc import Iterable

from larch_relax.files import Buffer


def emit(chunks: Iterable[Buffer]) -> None:
    try:
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
    finally:
        sys.stdout.buffer.flush()


def emit_lines(lines: Iterable[object]) -> None:
    emit(f"{line}\n".encode() for line in lines)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
