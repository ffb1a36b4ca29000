import zlib

import numpy as np
import pytest
import zstandard

from larch_relax import LarchError
from larch_relax.columns import join_tables, row_count
from larch_relax.elf import constants as elf
from larch_relax.elf.compression import ZLIB, ZSTD, Inflater, compress, method_of
from larch_relax.elf.layouts import layouts_for
from larch_relax.elf.reader import ElfFile, open_files
from larch_relax.elf.tables import ABSOLUTE, COMMON, Relocations
from larch_relax.elf.writer import FileHeader, Section, write_elf
from tests.inspect.programs import edited, linked_sample, parse, sample, text, with_header


def read_everything(data):
    file = ElfFile("a.o", data)
    groups = [file.group(index) for index in np.flatnonzero(file.sections.type == elf.SHT_GROUP)]
    return file.section_names, file.segments, file.symbols.names(), file.relocations(), groups


@pytest.mark.parametrize("name, abi", [("sequences.s", "lp64d"), ("la32.s", "ilp32d")])
def test_agrees_with_pyelftools(name, abi):
    data = sample(name, abi=abi, debug=True)
    names, _, symbols, rows, _ = read_everything(data)
    theirs = parse(data)
    assert [name.decode() for name in names] == [section.name for section in theirs.iter_sections()]
    assert [name.decode() for name in symbols] == [
        s.name for s in theirs.get_section_by_name(".symtab").iter_symbols()
    ]
    assert list(zip(rows.offset, rows.type, rows.symbol, rows.addend, strict=True)) == [
        (row["r_offset"], row["r_info_type"], row["r_info_sym"], row["r_addend"])
        for table in theirs.iter_sections("SHT_RELA")
        for row in table.iter_relocations()
    ]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_batches_add_up_to_the_whole(size):
    file = ElfFile("a.o", sample(debug=True))
    batches = list(file.relocation_batches(file.relocation_tables, size))
    assert max(map(row_count, batches)) <= size
    for member, column in join_tables(Relocations, batches)._asdict().items():
        assert column.tolist() == getattr(file.relocations(), member).tolist()


def test_special_sections_of_symbols():
    symbols = ElfFile("a.o", text(".globl k; k = 5; .comm c, 8; bl u")).symbols
    homes = dict(zip(symbols.names(), symbols.section, strict=True))
    assert (homes[b"k"], homes[b"c"], homes[b"u"]) == (ABSOLUTE, COMMON, 0)


@pytest.mark.parametrize("bits", [32, 64])
def test_packed_relative_places(bits):
    size = bits // 8
    words = [0x1000, 0b1011, 1 << (bits - 1) | 1, 0x9000]
    table = Section(b".relr.dyn", elf.SHT_RELR, b"".join(word.to_bytes(size, "little") for word in words))
    file = ElfFile("a", b"".join(write_elf(layouts_for(bits), FileHeader(0x43, elf.ET_DYN), [table])))
    last_of_second_bitmap = 0x1000 + size * 2 * (bits - 1)
    assert file.packed_relative_places(1).tolist() == [
        0x1000,
        0x1000 + size,
        0x1000 + 3 * size,
        last_of_second_bitmap,
        0x9000,
    ]


@pytest.mark.parametrize(
    "section, members, cause",
    [
        (".text", {"sh_offset": 1 << 40}, "past the end of the file"),
        (".text", {"sh_size": (1 << 64) - 4}, "past the end of the file"),
        (".bss", {"sh_size": 1 << 60}, "size is over"),
        (".text", {"sh_addralign": 12}, "not a power of two"),
        (".text", {"sh_addralign": 1 << 50}, "alignment is over"),
        (".text", {"sh_offset": 0, "sh_size": 9000}, "more bytes than the file has"),
        (".text", {"sh_name": 1 << 20}, "a name runs past its end"),
        (".rela.text", {"sh_size": 25}, "ends inside a relocation"),
        (".rela.text", {"sh_info": 999}, "names no section"),
        (".rela.text", {"sh_info": 0}, "which section it is for"),
        (".rela.text", {"sh_link": 1}, "names no symbol table"),
        (".rela.text", {"sh_link": 0}, "the object's symbol table"),
        (".rela.text", {"sh_type": "SHT_REL"}, "without addends"),
        (".rela.text", {"sh_type": 0x60000002}, "Android"),
        (".symtab", {"sh_size": 25}, "not a multiple of 24"),
        (".symtab", {"sh_size": 48}, "there is no symbol"),
        (".symtab", {"sh_link": 1}, "should be a string table"),
        (".group", {"sh_size": 0}, "not a list of sections"),
    ],
)
def test_damaged_tables_are_named(section, members, cause):
    with pytest.raises(LarchError, match=cause):
        read_everything(with_header(sample(), section, **members))


@pytest.mark.parametrize(
    "number, cause", [(999, "does not exist"), (0xFFFF, "large section numbers is missing")]
)
def test_symbol_in_no_section(number, cause):
    st_shndx = parse(sample()).get_section_by_name(".symtab")["sh_offset"] + 24 + 6
    with pytest.raises(LarchError, match=cause):
        read_everything(edited(sample(), st_shndx, number.to_bytes(2, "little")))


@pytest.mark.parametrize("offset, cause", [(32, "segment table lies past"), (64 + 32, "a segment lies past")])
def test_damaged_segments(offset, cause):
    with pytest.raises(LarchError, match=cause):
        read_everything(edited(linked_sample(), offset, (1 << 40).to_bytes(8, "little")))


def test_names_that_would_take_for_ever_to_spell():
    layouts, count = layouts_for(64), 20_000
    symbols = Section(b".symtab", elf.SHT_SYMTAB, layouts.symbol.pack(st_name=1) * count, link=2)
    strings = Section(b".strtab", elf.SHT_STRTAB, b"\0" + b"x" * 100_000 + b"\0")
    with pytest.raises(LarchError, match="too many names"):
        read_everything(b"".join(write_elf(layouts, FileHeader(0x43), [symbols, strings])))


def test_open_files_notes_failures(tmp_path):
    failures = []
    assert list(open_files(tmp_path / "missing.o", failures)) == []
    assert "cannot read" in str(failures[0])


def inflate(data):
    return Inflater(layouts_for(64), 1 << 30).inflate("a", data)


def compressed(method, size, stream, align=8):
    return layouts_for(64).record("Chdr").pack(ch_type=method, ch_size=size, ch_addralign=align) + stream


@pytest.mark.parametrize("method, pack", [(ZLIB, zlib.compress), (ZSTD, zstandard.compress)])
def test_compression(method, pack):
    layouts, data = layouts_for(64), compressed(method, 3000, pack(b"abc" * 1000))
    assert inflate(data) == (b"abc" * 1000, 8)
    again = compress(layouts, method_of(layouts, data), b"other", 4)
    assert again[0] == method
    assert inflate(again) == (b"other", 4)
    for wrong_size in (2999, 3001, 1 << 30):
        with pytest.raises(LarchError, match="does not hold"):
            inflate(compressed(method, wrong_size, pack(b"abc" * 1000)))
    with pytest.raises(LarchError, match="is damaged"):
        inflate(compressed(method, 5, b"not a stream"))


def test_a_small_file_cannot_inflate_without_end():
    bomb = Section(
        b".debug_info",
        elf.SHT_PROGBITS,
        compressed(ZSTD, 40 << 20, zstandard.compress(bytes(40 << 20))),
        elf.SHF_COMPRESSED,
    )
    file = ElfFile("a.o", b"".join(write_elf(layouts_for(64), FileHeader(0x43), [bomb, bomb])))
    assert len(file.contents(1)) == 40 << 20
    with pytest.raises(LarchError, match="the limit is"):
        file.contents(2)


def test_zstd_in_several_frames():
    data = compressed(ZSTD, 6, zstandard.compress(b"one") + zstandard.compress(b"two"))
    assert inflate(data)[0] == b"onetwo"


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"\1", "too short"),
        (compressed(9, 1, b""), "unknown compression method 9"),
        (compressed(ZLIB, 1 << 50, b""), "the limit is"),
        (compressed(ZLIB, 1, b"", align=3), "power of two"),
    ],
)
def test_bad_compression_headers(data, cause):
    with pytest.raises(LarchError, match=cause):
        inflate(data)
