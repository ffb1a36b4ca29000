"""The two encodings of R_LARCH_ALIGN, and how many of its NOPs a linker keeps.

Plain: symbol 0, and the addend is the number of NOP bytes, boundary - 4.
Packed: any symbol, and the addend is `max_bytes << 8 | log2(boundary)`; a max of 0 is no limit.
"""

from larch_relax.tuples import NamedTuple

NOP = 0x03400000
NOP_BYTES = NOP.to_bytes(4, "little")
MAX_ALIGN_POWER = 32


class Alignment(NamedTuple):
    boundary: int
    max_bytes: int = 0
    packed: bool = False

    @property
    def reserved(self) -> int:
        """The bytes of NOPs that stand at the relocation."""
        return self.boundary - 4

    @property
    def addend(self) -> int:
        if self.packed:
            return self.max_bytes << 8 | self.boundary.bit_length() - 1
        return self.reserved


def decode_align(symbol_index: int, addend: int) -> Alignment:
    """Raises ValueError, with the cause, for a malformed addend."""
    if symbol_index:
        power = addend & 0xFF
        if addend < 0 or not 2 <= power <= MAX_ALIGN_POWER:
            raise ValueError(f"packed addend {addend:#x} asks for a boundary of 2^{power} bytes")
        return Alignment(1 << power, addend >> 8, packed=True)
    boundary = addend + 4
    if not 4 <= boundary <= 1 << MAX_ALIGN_POWER or boundary & (boundary - 1):
        raise ValueError(f"addend {addend:#x} is not a power of two less 4")
    return Alignment(boundary)
