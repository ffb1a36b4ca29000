"""The instruction set, read from instructions.txt, whose first lines explain its notation."""

import os
from functools import cache
from typing import Final

from mypy_extensions import i64

from larch_relax.arch import relocations
from larch_relax.arch.registers import BANKS

MACHINES: Final = ("la32r", "la32", "la64")
"""Each has all the instructions of those before it."""

_REGISTER_PLACES: Final = {"d": 0, "j": 5, "k": 10, "a": 15}
_BRANCHES: Final = {"offs16": relocations.B16, "offs21": relocations.B21, "offs26": relocations.B26}


class Operand:
    """A register of one bank, or a number from `low` to `high` that is a multiple of `step`."""

    def __init__(self, notation: str) -> None:
        self.notation = notation
        self.description = "a number"
        self.registers: dict[str, int] | None = None
        self.branch_type = 0
        """The relocation that reaches a branch's target."""
        self.low, self.high, self.step, self.bias = 0, 31, 1, 0
        self.slices: list[tuple[i64, i64, i64]] = []
        """Each gives the lowest bit to take, a width, and the bit to store them from."""
        self._register_at: i64 = 0
        if notation in _BRANCHES:
            self._read_branch(_BRANCHES[notation])
        elif "@" in notation:
            self._read_number(notation)
        else:
            self.description, self.registers = BANKS[notation[:-1]]
            self._register_at = _REGISTER_PLACES[notation[-1]]

    def _read_branch(self, row: relocations.Reloc) -> None:
        assert row.reach is not None
        self.branch_type = row.number
        self.low, self.high, self.step = row.reach
        self.slices = [(part.low, part.width, part.at) for part in row.field.slices]

    def _read_number(self, notation: str) -> None:
        notation, _, bias = notation.partition("+")
        notation, _, step = notation.partition("*")
        width, _, at = notation[1:].partition("@")
        self.bias, self.step = int(bias or 0), int(step or 1)
        span = self.step << int(width)
        self.low = -span // 2 if notation[0] == "s" else self.bias
        self.high = self.low + span - self.step
        self.slices = [(self.step.bit_length() - 1, int(width), int(at))]

    def holds(self, value: int) -> bool:
        return self.low <= value <= self.high and value & (self.step - 1) == 0

    def encode(self, value: i64) -> i64:
        if self.registers is not None:
            return value << self._register_at
        bits: i64 = 0
        for low, width, at in self.slices:
            bits |= ((value - self.bias) >> low & ((1 << width) - 1)) << at
        return bits


class Instruction:
    def __init__(self, name: str, opcode: int, machine: str, operands: list[Operand]) -> None:
        self.name = name
        self.opcode = opcode
        self.machine = machine
        self.operands = operands


@cache
def operand(notation: str) -> Operand:
    return Operand(notation)


@cache
def rows() -> dict[str, tuple[str, str]]:
    """Each mnemonic's heading and opcode, left as text until the instruction is used."""
    with open(os.path.join(os.path.dirname(relocations.__file__), "instructions.txt"), "rb") as file:
        lines = file.read().decode().splitlines()
    table: dict[str, tuple[str, str]] = {}
    heading = ""
    for line in lines:
        if line.startswith("["):
            heading = line
        elif line and not line.startswith("#"):
            name, _, opcode = line.partition(" ")
            table[name] = (heading, opcode)
    return table


@cache
def instruction(name: str) -> Instruction:
    heading, opcode = rows()[name]
    machine, _, notations = heading[1:].partition("]")
    operands = [operand(notation) for notation in notations.replace(",", " ").split()]
    return Instruction(name, int(opcode, 16), machine, operands)


def inverted_branch(word: int) -> int:
    """The branch that is taken exactly when this conditional branch is not."""
    tests_flag = word >> 26 == instruction("bceqz").opcode >> 26
    return word ^ (1 << 8 if tests_flag else 1 << 26)
