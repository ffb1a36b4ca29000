"""The ABI that an object's class and `e_flags` declare."""

OBJECT_ABI_V1 = 0x40
FLOAT_ABI_MASK = 0x07
FLOAT_ABI_SUFFIXES = {1: "s", 2: "f", 3: "d"}


def abi_name(bits: int, flags: int) -> str:
    """As `-mabi=` spells it, such as lp64d."""
    return ("lp64" if bits == 64 else "ilp32") + FLOAT_ABI_SUFFIXES.get(flags & FLOAT_ABI_MASK, "?")
