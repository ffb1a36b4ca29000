"""`assemble -a`."""

import re
from pathlib import Path

import pytest

from larch_relax import assemble
from tests.assembler.objects import Elf
from tests.cli.test_assemble import folder, invoke  # noqa: F401 - a fixture
from tests.tools import FIXTURES, TRIPLE, run

pytestmark = pytest.mark.usefixtures("folder")
SOURCE = """\t.title "A title"
\t.macro two a
\taddi.d \\a,\\a,1
\tnop
\t.endm
# a comment
f:\tla.pcrel $a0, x  # another
\ttwo $a1
\t.if 0
\tnop
\t.endif
\t.nolist
\tnop
\t.list
\tnop; ret
\t.include "inner.s"
\t.data
x:\t.ascii "more bytes than five rows of four will hold"
\t.word outside
\tn = 5
\t.comm common,8
\t.bss
\t.space 100
"""


@pytest.mark.parametrize(
    "flags",
    [
        "-a",
        "-aln",
        "-an -al -as",
        "-almcn",
        "--al --listing-lhs-width=2 --listing-cont-lines=1",
        "-aln --listing-lhs-width=1 --listing-lhs-width2=3",
    ],
)
def test_as_gnu_as_lists_it(flags):
    Path("b.s").write_text(SOURCE)
    Path("inner.s").write_text(" b outside\n")
    theirs = run(f"{TRIPLE}-as", "b.s", *flags.split()).stdout
    ours = invoke(f"b.s {flags}").stdout.replace("LARCH-RELAX LISTING", "GAS LISTING")
    assert ours.replace(" \n", "\n") == theirs.replace(" \n", "\n")


def test_a_preprocessed_source_is_listed_as_it_was_written():
    Path("x.h").write_text("#define t0 $t0\n#define CHECK(n) li.w t0, n; \\\n bne t0, $a0, 1f;;\nnop\n")
    Path("b.S").write_text('/* top */\n#include "x.h"\n  addi.w t0, t0, 1 // one\n  CHECK(7)\n1:\n// end\n')
    assert invoke("b.S -aln").stdout.splitlines() == [
        "   1              \t/* top */",
        '   2              \t#include "x.h"',
        "   4 0000 00004003 \tnop",
        "   3 0004 8C058002 \t  addi.w t0, t0, 1 // one",
        "   4              \t  CHECK(7)",
        "   4 0008 0C1C8003 \t>  li.w $t0, 7",
        "   4 000c 8405005C \t>  bne $t0, $a0, 1f",
        "   5              \t1:",
        "   6              \t// end",
    ]
    assert len(invoke("b.S -alnc").stdout.splitlines()) == 6


def listed(source, letters="ln"):
    listings = []
    elf = Elf(assemble(source, listing=letters, on_listing=listings.append))
    return elf, listings[0].decode()


@pytest.mark.parametrize("letters", ["ln", "lmn"])
def test_the_rows_add_up_to_the_section(letters):
    source = b"""
        .macro far; beq $a0, $a1, z; .p2align 3; .endm
        .text 1; z: ret; .text 0
        far
        .rept 40000
        nop
        .endr
        la.tls.desc $a0, $t0, v; .subsection 2; .uleb128 later; .subsection 0; far; later = 300
    """
    elf, listing = listed(source, letters)
    image, address = bytearray(b"?" * len(elf.data())), 0
    for start, word in re.findall(r"(?m)^ *\d+ ([0-9a-f]+| {4,5}) ([0-9A-F]{2,8}) ", listing):
        address = int(start, 16) if start.strip() else address
        image[address : address + len(word) // 2] = bytes.fromhex(word)
        address += len(word) // 2
    assert image == elf.data()
    assert elf.contents == assemble(source)


def test_a_compilers_source():
    Path("f.c").write_text("int f(int a) {\n  return a + 1;\n}\n")
    run(f"{TRIPLE}-gcc", "-g", "-O", "-S", "f.c")
    assert invoke("f.s -adhln=f.lst --MD f.d").stdout == ""
    listing = Path("f.lst").read_text()
    assert re.search(r"(?s)\n   2:f\.c +\*{4}   return a \+ 1;\n.* 0000 84048002 \t\taddi\.w", listing)
    assert ".debug_info" not in listing and "****" not in invoke("f.s -al").stdout
    assert "would overwrite the input" in invoke("f.s -ah=f.c", 1).stderr


def test_pages():
    _, listing = listed(b'.psize 5\n.sbttl "part"\nnop\n.eject\nnop\n.psize 0\n' + b"nop\n" * 99, "l")
    pages = [page.splitlines() for page in listing.split("\f")]
    assert [(page[2], len(page)) for page in pages] == [("", 5), ("part", 5), ("part", 104)]


def test_a_terminal_obeys_nothing_in_it():
    assert listed(b"nop # \x1b[2J \xc3\xa9\r\n")[1] == "   1 0000 00004003 \tnop # \\x1b[2J é\n"


def test_a_large_source():
    elf, listing = listed((FIXTURES / "assembler/kernel.s").read_bytes(), "ghlms")
    assert "target : loongarch64, lp64d" in listing
    for name in (symbol.name for symbol in elf.table if symbol["st_info"]["bind"] == "STB_GLOBAL"):
        assert re.search(rf"(?m)(^| ){re.escape(name)}$", listing.partition("DEFINED SYMBOLS")[2])


@pytest.mark.parametrize(
    ("flags", "status", "expected"),
    [
        ("-al -o -", 2, "cannot both go to standard output"),
        ("-al=x --out-dir d", 2, "cannot name a file"),
        ("-al=", 2, "=FILE or nothing"),
        ("-az", 2, "expected some of the letters"),
        ("-a -E", 2, "cannot go with"),
        ("--listing-lhs-width=0", 2, "from 1 to 9999"),
        ("-al=a.s", 1, "would overwrite the input"),
        ("-al=a.out", 1, "would overwrite the output"),
        ("-al=b.S", 1, "would overwrite a source"),
    ],
)
def test_refusals(flags, status, expected):
    Path("b.S").write_text("nop\n")
    assert expected in invoke(f"a.s {flags}", status).stderr
    assert not Path("a.out").exists()
