"""What a register or a word of a linked program holds when it runs."""

from enum import IntEnum

from larch_relax.elf.tables import as_text
from larch_relax.tuples import NamedTuple


class Kind(IntEnum):
    UNKNOWN = 0
    CONSTANT = 1
    ADDRESS = 2  # moves with the program when that is loaded elsewhere
    NUMBER = 3  # either of those two, where it does not matter which
    THREAD = 4  # the thread pointer plus the number
    SYMBOL = 5  # what the loader finds for the name, plus the number
    RESOLVED = 6  # what the IFUNC resolver at that address returns
    # The loader fills these in, for the name or else for the program's own thread-local block.
    MODULE = 7
    MODULE_OFFSET = 8
    THREAD_OFFSET = 9
    DESCRIPTOR = 10
    COPY = 11  # the start of a variable that the loader copies from a shared library


PLAIN = (Kind.CONSTANT, Kind.ADDRESS, Kind.NUMBER)


class RuntimeValue(NamedTuple):
    kind: Kind
    number: int = 0
    name: bytes = b""

    def __str__(self) -> str:
        if self.kind in PLAIN:
            return hex_address(self.number)
        if self.kind is Kind.SYMBOL:
            return as_text(self.name) + (f"{self.number:+#x}" if self.number else "")
        if self.kind is Kind.RESOLVED:
            return f"what the resolver at {hex_address(self.number)} returns"
        return "an unknown value" if self.kind is Kind.UNKNOWN else "something that the loader fills in"


UNKNOWN = RuntimeValue(Kind.UNKNOWN)


def hex_address(number: int) -> str:
    return hex(int(number) % (1 << 64))
