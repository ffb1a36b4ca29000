"""CREL objects from llvm-mc must read as the RELA objects of the same source do."""

import io
import random

import pytest
from elftools.elf.elffile import ELFFile

import larch_relax
from larch_relax.elf.reader import ElfFile
from larch_relax.errors import LarchError
from tests.tools import larch, run

PROGRAM = """.globl _start
_start: la.pcrel $a0, words
    .p2align 4
    bl other
    .section .text.other,"ax"
other: la.got $a0, _start
    ret
    .data
words: .dword other + 4, _start - 100000, other - words"""


def both_forms(source, bits=64):
    command = ("llvm-mc-22", f"-triple=loongarch{bits}", "-mattr=+relax", "-filetype=obj")
    return [run(*command, *crel, input=source.encode(), text=False).stdout for crel in ((), ("--crel",))]


@pytest.mark.parametrize("bits", [32, 64])
def test_every_member_of_every_relocation(bits):
    """Offsets go backwards too, and deltas wrap."""
    choose, lines = random.Random(bits), []
    for step in (1, 2, 4, 8, 16):
        lines.append(f'.section .data.{step},"aw"\nbase{step}: .space 0x20000')
        for _ in range(200):
            offset = step * choose.randrange(0x20000 // step - 8 >> choose.choice([0, 10]))
            addend = choose.choice([0, 0, 1, -64, 64, choose.getrandbits(bits) - (1 << bits - 1)])
            kind = choose.choice(["32", "32", "ADD8", "CALL36"])
            lines.append(f".reloc base{step} + {offset}, R_LARCH_{kind}, s{choose.randrange(200)} + {addend}")
    rela, crel = (ElfFile("a.o", data) for data in both_forms("\n".join(lines), bits))
    assert len(crel.stored_view) < len(rela.stored_view)
    assert len(rela.relocations().offset) == 1000
    assert [each.tolist() for each in crel.relocations()] == [each.tolist() for each in rela.relocations()]


def test_all_commands_take_it(tmp_path):
    rela, crel = both_forms(PROGRAM)
    image = larch_relax.link([crel]).image
    assert image == larch_relax.link([rela]).image
    assert larch_relax.check_linked(image, [crel]).findings == []
    (tmp_path / "a.o").write_bytes(crel)
    larch("check", "a.o", cwd=tmp_path)
    assert "R_LARCH_GOT_PC_HI20" in larch("dump", "a.o", cwd=tmp_path).stdout
    assert " CREL " in larch("dump", "--sections", "a.o", cwd=tmp_path).stdout
    larch("settle", "a.o", "-o", "settled.o", cwd=tmp_path)
    assert ".rela.data" in run("llvm-readelf-22", "-r", tmp_path / "settled.o").stdout
    run("ld.lld-22", "settled.o", cwd=tmp_path)


def test_damage_is_a_message():
    _, crel = both_forms(PROGRAM)
    table = ELFFile(io.BytesIO(crel)).get_section_by_name(".crel.text")
    causes = set()
    for at in range(table["sh_offset"], table["sh_offset"] + table["sh_size"]):
        for byte in (0, 7, 0x7F, 0x80, 0xFF):
            try:
                ElfFile("a.o", crel[:at] + bytes([byte]) + crel[at + 1 :]).relocations()
            except LarchError as failure:
                causes.add(str(failure).partition("is damaged: ")[2])
    assert {"it ends inside a relocation", "LoongArch has no relocations without addends"} < causes
    assert "it does not hold as many relocations as its header says" in causes
