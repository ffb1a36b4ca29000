"""ELF record layouts, derived from pyelftools' structs so that tables can be moved whole."""

import struct
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from elftools.construct import FormatField, Struct
from elftools.elf.structs import ELFStructs

from larch_relax.files import Buffer, FileData


def _members(record: Any) -> Iterator[tuple[str, str]]:
    """Each stored member's name and `struct` code. Bit fields and `e_ident` stay whole."""
    for member in record.subcons:
        inner = member
        while hasattr(inner, "subcon"):
            inner = inner.subcon
        if isinstance(inner, FormatField):
            yield member.name, inner.packer.format[-1]
        elif isinstance(inner, Struct):
            size = member.sizeof()
            yield member.name, "B" if size == 1 else f"{size}s"


class Record:
    """One kind of record. `names` gives the order of the values in `codec`."""

    def __init__(self, record: Any) -> None:
        self.codes = dict(_members(record))
        self.names = tuple(self.codes)
        self.codec = struct.Struct("<" + "".join(self.codes.values()))
        self.size = self.codec.size

    def pack(self, **values: int | bytes) -> bytes:
        """Members left out are zero, and negative numbers wrap."""
        return self.codec.pack(*(_wrapped(values.get(name, 0), code) for name, code in self.codes.items()))

    def unpack(self, data: Buffer | FileData, offset: int = 0) -> dict[str, Any]:
        return dict(zip(self.names, self.codec.unpack_from(data, offset), strict=True))

    def select(self, *names: str) -> struct.Struct:
        """Reads just these members of a record, in the record's order."""
        codes = (
            code if name in names else f"{struct.calcsize('<' + code)}x" for name, code in self.codes.items()
        )
        return struct.Struct("<" + "".join(codes))

    @cached_property
    def dtype(self) -> Any:
        """64-bit members are signed, since NumPy makes `uint64 + int64` a float."""
        import numpy as np

        codes = {"Q": "i8", "q": "i8", "L": "u4", "l": "i4", "H": "u2", "B": "u1"}
        return np.dtype([(name, "<" + codes[code]) for name, code in self.codes.items()])

    @cached_property
    def opaque_dtype(self) -> Any:
        """Without members, which NumPy gathers fastest."""
        import numpy as np

        return np.dtype(f"V{self.size}")


def _wrapped(value: int | bytes, code: str) -> int | bytes:
    if isinstance(value, bytes) or code not in "LQ":
        return value
    return value & (0xFFFFFFFF if code == "L" else 0xFFFFFFFFFFFFFFFF)


class Layouts:
    """The records of ELF32 or ELF64, little-endian."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.word_size = bits // 8
        self.symbol_shift = 32 if bits == 64 else 8
        """`r_info` is `symbol << symbol_shift | type`."""
        self.structs = ELFStructs(little_endian=True, elfclass=bits)
        self.structs.create_basic_structs()
        self.structs.create_advanced_structs()
        self.header = Record(self.structs.Elf_Ehdr)
        self.section = Record(self.structs.Elf_Shdr)
        self.segment = Record(self.structs.Elf_Phdr)
        self.symbol = Record(self.structs.Elf_Sym)
        self.rela = Record(self.structs.Elf_Rela)
        self._records: dict[str, Record] = {}

    def record(self, name: str) -> Record:
        """A less common record, by pyelftools' name, such as Dyn or Verdef."""
        if name not in self._records:
            self._records[name] = Record(getattr(self.structs, f"Elf_{name}"))
        return self._records[name]


@cache
def layouts_for(bits: int) -> Layouts:
    return Layouts(bits)
