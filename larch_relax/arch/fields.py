"""Where the bits of a value go in an instruction or a data word.

Written with plain operators, so that each line serves an `int` and an `int64` column alike.
"""

from typing import Any

from larch_relax.tuples import NamedTuple

Number = Any
"""An `int`, or a NumPy column of them."""


class Slice(NamedTuple):
    """`width` bits of the value plus `rounding`, from bit `low` up, stored from bit `at` up."""

    low: int
    width: int
    at: int
    rounding: int = 0


class Field(NamedTuple):
    """`size` little-endian bytes. With no slices, the value fills them all."""

    size: int
    slices: tuple[Slice, ...] = ()

    def insert(self, word: Number, value: Number) -> Number:
        if not self.slices:
            # Eight bytes are left to wrap, since their mask does not fit an int64.
            return value if self.size == 8 else value & ((1 << 8 * self.size) - 1)
        for low, width, at, rounding in self.slices:
            mask = (1 << width) - 1
            word = word & ~(mask << at) | ((value + rounding) >> low & mask) << at
        return word


def sign_extend(value: Number, bits: int) -> Number:
    sign = 1 << (bits - 1)
    return ((value & (2 * sign - 1)) ^ sign) - sign


NO_FIELD = Field(0)
LOW6 = Field(1, (Slice(low=0, width=6, at=0),))
BYTE, HALF, TRIPLE, WORD, DWORD = Field(1), Field(2), Field(3), Field(4), Field(8)
ULEB128 = Field(1)
"""Its real size is that of the number already there, so compare with `is`."""

LO12 = Field(4, (Slice(low=0, width=12, at=10),))
HI20 = Field(4, (Slice(low=12, width=20, at=5),))
HI20_ROUNDED = Field(4, (Slice(low=12, width=20, at=5, rounding=0x800),))
LO20_OF_64 = Field(4, (Slice(low=32, width=20, at=5),))
HI12_OF_64 = Field(4, (Slice(low=52, width=12, at=10),))
OFFS16 = Field(4, (Slice(low=2, width=16, at=10),))
OFFS20 = Field(4, (Slice(low=2, width=20, at=5),))
OFFS21 = Field(4, (*OFFS16.slices, Slice(low=18, width=5, at=0)))
OFFS26 = Field(4, (*OFFS16.slices, Slice(low=18, width=10, at=0)))
CALL36 = Field(8, (Slice(low=18, width=20, at=5, rounding=0x20000), Slice(low=2, width=16, at=42)))
CALL30 = Field(8, (Slice(low=12, width=20, at=5), Slice(low=2, width=10, at=42)))
