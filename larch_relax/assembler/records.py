"""Building tables of ELF records, whose layouts come from pyelftools."""

import struct

from librt.strings import BytesWriter, write_u16_le
from mypy_extensions import i64

from larch_relax.assembler.encoding import write_word
from larch_relax.elf.layouts import Record


class Member:
    """Its `value` goes into each record that is added. Negative numbers wrap."""

    def __init__(self, size: i64) -> None:
        self.size = size
        self.value = 0


class Table:
    """Has the members of the record, by their names in the ELF specification."""

    def __init__(self, record: Record) -> None:
        self.members = {name: Member(struct.calcsize("<" + code)) for name, code in record.codes.items()}
        self._in_order = list(self.members.values())
        self.data = BytesWriter()

    def add_record(self) -> None:
        out = self.data
        for member in self._in_order:
            if member.size >= 4:
                write_word(out, member.value, member.size)
            elif member.size == 2:
                write_u16_le(out, member.value)
            else:
                out.append(member.value)
