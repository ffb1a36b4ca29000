"""Symbols and relocations, as pyelftools' own parser reads them back."""

import pytest

from larch_relax.assembler.records import Table
from larch_relax.elf.layouts import layouts_for
from tests.assembler.objects import Relocation, ours


def pack_columns(record, columns):
    table = Table(record)
    for values in zip(*columns.values(), strict=True):
        for name, value in zip(columns, values, strict=True):
            table.members[name].value = value
        table.add_record()
    return table.data.getvalue()


@pytest.mark.parametrize("bits", [32, 64])
def test_each_member_lands_where_pyelftools_reads_it(bits):
    layouts, top = layouts_for(bits), (1 << bits) - 1
    values = {
        "st_name": 0x01020304,
        "st_info": 0x21,
        "st_other": 3,
        "st_shndx": 0x0506,
        "st_value": top,
        "st_size": 7,
    }
    data = pack_columns(layouts.symbol, {name: [0, value] for name, value in values.items()})
    assert len(data) == 2 * layouts.structs.Elf_Sym.sizeof()
    symbol = layouts.structs.Elf_Sym.parse(data[len(data) // 2 :])
    assert (symbol.st_name, symbol.st_shndx, symbol.st_value, symbol.st_size) == (0x01020304, 0x0506, top, 7)
    assert (symbol.st_info.bind, symbol.st_info.type) == ("STB_WEAK", "STT_OBJECT")
    assert symbol.st_other.visibility == "STV_PROTECTED"

    columns = {"r_offset": [top], "r_info": [0x123456 << layouts.symbol_shift | 66], "r_addend": [-8]}
    entry = layouts.structs.Elf_Rela.parse(pack_columns(layouts.rela, columns))
    assert (entry.r_offset, entry.r_info_sym, entry.r_info_type, entry.r_addend) == (top, 0x123456, 66, -8)


@pytest.mark.parametrize(("abi", "bits"), [("ilp32d", 32), ("lp64d", 64)])
def test_numbers_wrap_to_the_width_of_their_member(abi, bits):
    elf = ours(f"low = -2; .size low, -1; .data; .dc.a x + {(1 << bits) - 4}, x - 4", abi=abi)
    assert (elf.address("low"), elf.symbols["low"]["st_size"]) == ((1 << bits) - 2, (1 << bits) - 1)
    assert elf.relocations(".data") == [Relocation(at, str(bits), "x", -4) for at in (0, bits // 8)]
