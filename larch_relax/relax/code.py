"""What relaxation knows of the code, and how a rule describes a change to it."""

from collections.abc import Callable

from larch_relax.arch.fields import Number
from larch_relax.arch.relocations import Reloc
from larch_relax.columns import Bytes, Column, Mask
from larch_relax.tuples import NamedTuple


class Code(NamedTuple):
    """One row for each relocation on an instruction, sorted by position."""

    position: Column
    section: Column
    type: Bytes
    word: Column
    next_word: Column
    marked: Mask
    """It carries R_LARCH_RELAX and no other relocation, in an executable section."""
    entered: Mask
    """A branch leads to the next instruction."""
    group: Column
    """The same for the rows of one object that name one symbol. They may share registers."""
    addend: Column
    fixed: Mask
    """The symbol cannot be preempted."""
    constant: Mask
    """It is absolute, or undefined and weak."""
    thread_local: Mask


class Step(NamedTuple):
    """What becomes of one instruction. `word` is given the old one and the one behind it."""

    type: Reloc | None
    word: Callable[[Number, Number], Number] = lambda word, following: word


DELETE = Step(None)


class Price(NamedTuple):
    """What one use of a rule saves."""

    bytes: int
    instructions: int
    loads: int


def price_of(deleted_instructions: Number, loads: Number = 0) -> Price:
    return Price(4 * deleted_instructions, deleted_instructions, loads)
