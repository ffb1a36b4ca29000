"""Building tables of ELF records, whose layouts come from pyelftools."""

import struct
from typing import Any, Final

from librt.strings import BytesWriter, write_u16_le

from larch_relax.assembler.encoding import write_word
from larch_relax.elf.layouts import Record

_UNITS: Final[dict[int, Any]] = {1: "B", 2: "H", 4: "I", 8: "Q"}


class Column:
    """One member of every record. Negative numbers wrap."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.data = BytesWriter()

    def add(self, value: int) -> None:
        if self.size >= 4:
            write_word(self.data, value, self.size)
        elif self.size == 2:
            write_u16_le(self.data, value)
        else:
            self.data.append(value)


class Table:
    """Has a column for each member of the record, by its name in the ELF specification."""

    def __init__(self, record: Record) -> None:
        self.record_size: int = record.size
        self.columns = {name: Column(struct.calcsize("<" + code)) for name, code in record.codes.items()}

    def pack(self) -> bytearray:
        """Interleaves the columns, which takes a fraction of the time of packing each record."""
        out, offset = bytearray(sum([len(column.data) for column in self.columns.values()])), 0
        for column in self.columns.values():
            size, unit = column.size, _UNITS[column.size]
            if out:
                items = memoryview(column.data.getvalue()).cast(unit)
                memoryview(out).cast(unit)[offset // size :: self.record_size // size] = items
            offset += size
        return out
