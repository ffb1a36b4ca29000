"""Hand-written source, which must mean what it means to GNU as."""

import codecs
import re

import pytest

from larch_relax import assemble
from tests.assembler.objects import gnu, link, llvm, ours
from tests.tools import FIXTURES, run

SAMPLES = FIXTURES / "assembler"
SNIPPETS = dict(
    part.split("\n", 1) for part in (SAMPLES / "language.txt").read_text("utf-8").split("\n## ")[1:]
)
SNIPPETS |= {name: (SAMPLES / f"{name}.s").read_text() for name in ("kernel", "codec")}


def sections_of(elf):
    own_making = (".rela", ".symtab", ".strtab", ".shstrtab", ".group")
    return sorted(
        (section.name, str(section["sh_type"]), section["sh_flags"], section["sh_entsize"])
        for section in elf.file.iter_sections()
        if not section.name.startswith(own_making)
    )


def symbols_of(elf):
    def home(index):
        return index if isinstance(index, str) else elf.file.get_section(index).name

    return {
        name: (
            symbol["st_value"],
            symbol["st_size"],
            *symbol["st_info"].values(),
            symbol["st_other"]["visibility"],
            home(symbol["st_shndx"]),
        )
        for name, symbol in elf.symbols.items()
        if name and not name.startswith((".L", "L0"))
    }


@pytest.mark.parametrize("name", SNIPPETS)
def test_means_what_it_does_in_gnu_as(tmp_path, name):
    mine, theirs = ours(SNIPPETS[name], relax=False), gnu(tmp_path, SNIPPETS[name], "-mno-relax")
    assert sections_of(mine) == sections_of(theirs)
    assert symbols_of(mine) == symbols_of(theirs)
    images = [link(tmp_path, elf).loaded() for elf in (mine, theirs)]
    for image in images:
        image.pop(".eh_frame", None)
    assert images[0] == images[1]


def test_a_label_names_a_macro(tmp_path):
    source = "pair: .macro a, b\n.byte \\a, \\b\n.endm\npair 1, 2"
    assert ours(source).data() == gnu(tmp_path, source).data() == b"\1\2"


VERSIONS = """.globl a, b, c, d; a: b: c: d: nop; .symver a, a@V1; .symver a, a@@V2; .symver a, a@V1
    .symver b, b@@@V2; .symver c, c@V1, remove; .symver u, u@V3; .symver v, v@@@V3
    .data; .dword a, b, c, u, v"""


def test_symbol_versions(tmp_path):
    mine, theirs = ours(VERSIONS), llvm(tmp_path, VERSIONS)
    assert symbols_of(mine) == symbols_of(theirs)
    assert mine.relocations(".data") == theirs.relocations(".data")


@pytest.mark.parametrize(
    "source",
    [
        ".globl a; a: .symver a, a@@V2, local; .symver a, a@V1, hidden",
        ".globl a; a: .symver a, a@@V2, hidden; .symver a, a@V1, local",
        ".weak a; a: .symver a, a @ V, local",
        ".globl a; .symver a, a@V",
        ".data; .dword .startof.(.text), .sizeof.(.data)",
    ],
)
def test_symbols_are_those_of_gnu_as(tmp_path, source):
    assert symbols_of(ours(source)) == symbols_of(gnu(tmp_path, source))


@pytest.mark.parametrize(
    ("section", "source"),
    [
        (".note", '.version "1.0"; .version "abcd"'),
        (".comment", '.ident "a", "b"; .ident "c"'),
        (".gnu.attributes", '.gnu_attribute 200, 3; .gnu_attribute 5, "a"; .gnu_attribute 32, 1, "gnu"'),
        (".gnu.attributes", ".gnu_attribute 4, 1; .gnu_attribute 6, 300; .gnu_attribute 4, 0"),
    ],
)
def test_notes_are_those_of_gnu_as(tmp_path, section, source):
    mine, theirs = ours(source), gnu(tmp_path, source)
    assert (sections_of(mine), mine.data(section)) == (sections_of(theirs), theirs.data(section))


def test_a_version_can_change_the_original_symbol():
    symbols = ours(".globl a, b; a: b: .symver a, x@V, local; .symver b, y@V, hidden").symbols
    assert [symbols[name]["st_info"]["bind"] for name in ("a", "x@V")] == ["STB_LOCAL", "STB_GLOBAL"]
    assert [symbols[name]["st_other"]["visibility"] for name in ("b", "y@V")] == ["STV_HIDDEN", "STV_DEFAULT"]


@pytest.mark.parametrize(
    "source",
    [
        ".byte 1, -1; .short 0x1234; .long 7; .quad -2; .2byte 1; .4byte 2; .8byte 3",
        '.ascii "a\\n\\101"; .asciz "bc"; .string "d"',
        ".fill 3, 2, 0x1234; .space 5, 9; .skip 2; .zero 1",
        ".byte 1; .balign 8, 0x55; .byte 2; .p2align 2, 7; .byte 3; .balign 16, 1, 2; .org 20, 4",
        ".macro m a, b=2\n.byte \\a, \\b\n.endm\nm 1\nm 3, 4\n.rept 2\nm 5\n.endr",
        ".irp x, 1, 2\n.short \\x\n.endr\n.irpc x, 34\n.byte \\x\n.endr",
        ".if 0\n.byte 1\n.else\n.byte 2\n.endif",
    ],
)
def test_data_and_macros_agree_with_keystone(source):
    keystone = pytest.importorskip("keystone")
    engine = keystone.Ks(keystone.KS_ARCH_MIPS, keystone.KS_MODE_MIPS32 | keystone.KS_MODE_LITTLE_ENDIAN)
    source = source.replace("; ", "\n")
    assert ours(source).data() == bytes(engine.asm(source)[0])


CLEAN = 'a:\tla.pcrel $a0, a # note\n\t.macro m x\n\t.word \\x\n\t.endm\n\tm 1\n\t.ascii "b"\n'


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace(", ", ",\xa0").encode(),
        CLEAN.replace("# note", "// note").replace("$a0", "$A0").encode(),
        CLEAN.encode().replace(b"note", b"\xff\xfe\0 \" ' /*"),
        CLEAN.encode() + b"\x1a",
    ],
)
def test_files_as_people_save_them(variant):
    assert ours(variant).contents == ours(CLEAN).contents


@pytest.mark.parametrize(
    ("source", "data"),
    [
        (".float 1.00000005960464477539062501, 0x1.8p1", "0100803f 00004040"),
        (".byte 1; .align 3, 54525952, 0", "01000000 00004003"),
        (".octa 1 << 100", 12 * "00" + "10000000"),
        ('.macro m a; .ascii \\a; .endm; m """b"""', "62"),
        ("p = .; .byte . - p; .byte 7; p = .; .byte . - p", "00 07 00"),
        (".if $a0 == $a0; .byte 1; .endif; .if $a0 != $a1; .byte 2; .endif", "01 02"),
        ("a: .eqv here, . - a; .byte 9, here", "09 01"),
        (".rept 2; .byte 1f - .; 1: .endr; .rept 9; .byte 5; .exitm; .endr", "01 01 05"),
    ],
)
def test_what_gnu_as_cannot_check(source, data):
    assert ours(source, relax=False).data() == bytes.fromhex(data)


def test_strings_keep_their_bytes():
    assert ours(b'.ascii "\xff\xc3\xa9\xa0\t\\\xe9"; .byte \'\xfe').data() == b"\xff\xc3\xa9\xa0\t\xe9\xfe"


def test_a_remembered_line_is_not_one_that_only_starts_alike():
    source = (
        '.ascii "a#1"\n.ascii "a#2"\n.byte 1 /* # */ + 1\n.byte 1 /* # */ + 2\nx = 1\n.byte x\nx = 2\n.byte x'
    )
    assert ours(source).data() == b"a#1a#2\2\3\1\2"


def test_includes(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/far.inc").write_text(".byte 2")
    (tmp_path / "beside.inc").write_text('.byte 1; .include "far.inc"; .byte 3')
    (tmp_path / "blob").write_bytes(b"abcdef")
    (tmp_path / "a.s").write_text(
        '.include "beside.inc"\n.incbin "blob"\n.incbin "blob", 4\n.incbin "blob", 1, 2'
    )
    assert ours(tmp_path / "a.s", include_dirs=[tmp_path / "folder"]).data() == b"\1\2\3abcdefefbc"


def test_more_sections_than_an_index_can_hold(tmp_path):
    count = 33_000
    source = "".join(f'.section .s{index},"a"\ns{index}: .dword s0\n' for index in range(count))
    (tmp_path / "a.o").write_bytes(assemble(source.encode()))
    listing = run("llvm-objdump-22", "-t", tmp_path / "a.o").stdout
    assert re.search(rf"\.s{count - 1}\s+0+ s{count - 1}\n", listing)
