"""The names of the registers, by bank."""

from typing import Final


def _numbered(prefix: str, count: int, first: int = 0) -> dict[str, int]:
    return {f"${prefix}{index}": first + index for index in range(count)}


ZERO: Final = 0
RA: Final = 1
SP: Final = 3
A0: Final = 4

GENERAL: Final = {
    **_numbered("r", 32),
    **{"$zero": ZERO, "$ra": RA, "$tp": 2, "$sp": SP, "$fp": 22, "$s9": 22},
    **_numbered("a", 8, first=A0),
    **_numbered("t", 9, first=12),
    **_numbered("s", 9, first=23),
    # Names from the first ABI, and the kernel's name for $r21.
    **{"$v0": 4, "$v1": 5, "$x": 21, "$u0": 21},
}
FLOAT: Final = {
    **_numbered("f", 32),
    **_numbered("fa", 8),
    **_numbered("ft", 16, first=8),
    **_numbered("fs", 8, first=24),
    **_numbered("fv", 2),
}

BANKS: Final = {
    "r": ("a general register", GENERAL),
    "f": ("a floating-point register", FLOAT),
    "v": ("an LSX register", _numbered("vr", 32)),
    "x": ("an LASX register", _numbered("xr", 32)),
    "c": ("a condition register", _numbered("fcc", 8)),
    "fcsr": ("a floating-point control register", _numbered("fcsr", 4) | _numbered("r", 4)),
    "scr": ("a scratch register", _numbered("scr", 4)),
}
"""Each bank's description and names, by the letters that instructions.txt gives it."""


def dwarf_number(name: str) -> int | None:
    return FLOAT[name] + 32 if name in FLOAT else GENERAL.get(name)
