"""Numbers and text as bytes."""

from librt.strings import BytesWriter, write_u32_le

from larch_relax.arch.instructions import Operand
from larch_relax.assembler.problems import Problem


def decode(data: bytes) -> str:
    """Bytes that are not UTF-8 come back unchanged from `encode`."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode() if text.isascii() else text.encode("utf-8", "surrogateescape")


def write_integer(out: BytesWriter, value: int, size: int) -> None:
    for _ in range(size):
        out.append(value & 0xFF)
        value >>= 8


def write_word(out: BytesWriter, value: int, size: int) -> None:
    """Four or eight bytes."""
    write_u32_le(out, value & 0xFFFFFFFF)
    if size == 8:
        write_u32_le(out, value >> 32 & 0xFFFFFFFF)


def fits(value: int, size: int) -> bool:
    """Whether `size` bytes hold the value, or its complement, as in `.byte ~0x80`."""
    return value >> 8 * size in (-1, 0)


def check_fit(value: int, size: int) -> None:
    # 0xffffffffffffffff is -1.
    if not fits(value, size) and not (size < 8 and value >> 63 == 1 and fits(value - (1 << 64), size)):
        bits = 8 * size
        raise Problem(f"{value} does not fit; {bits} bits take {-(1 << bits)}..{(1 << bits) - 1}")


def check_range(name: str, operand: Operand, value: int) -> None:
    if not operand.holds(value):
        steps = f", in steps of {operand.step}" if operand.step > 1 else ""
        raise Problem(f"{value} does not fit; {name} takes {operand.low}..{operand.high}{steps}")


def leb_size(value: int, signed: bool) -> int:
    rest = (~value if value < 0 else value) >> 6 if signed else _unsigned(value) >> 7
    size = 1
    while rest:
        rest >>= 7
        size += 1
    return size


def write_leb(out: BytesWriter, value: int, signed: bool, size: int = 0) -> None:
    """Pads the number to `size` bytes, if that is given."""
    rest = value if signed else _unsigned(value)
    for _ in range((size or leb_size(value, signed)) - 1):
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    out.append(rest & 0x7F)


def leb(value: int, signed: bool = False) -> bytes:
    out = BytesWriter()
    write_leb(out, value, signed)
    return out.getvalue()


def _unsigned(value: int) -> int:
    return value & 0xFFFFFFFFFFFFFFFF if value < 0 else value
