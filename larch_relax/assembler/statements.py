"""Statements that mean the same wherever they stand, so that a line is parsed only once."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from larch_relax.assembler.unit import Unit


@mypyc_attr(acyclic=True)
class Statement:
    def __init__(self, is_instruction: bool = False) -> None:
        self.is_instruction = is_instruction

    def run(self, unit: Unit) -> None:
        """An empty line does nothing."""


NOTHING: Final = Statement()


@mypyc_attr(acyclic=True)
class Emit(Statement):
    def __init__(self, data: bytes) -> None:
        self.is_instruction = False
        self.data = data

    def run(self, unit: Unit) -> None:
        unit.part.data.write(self.data)


Handler = Callable[[], Statement | None]
"""Reads a directive's operands. It either does the work, or returns a statement that will."""
