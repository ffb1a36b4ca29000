import random

import pytest

from larch_relax.arch.align import NOP
from tests.assembler.objects import LINKERS, link, llvm, ours


def aligns(elf, section=".text"):
    return [
        (entry.offset, entry.symbol, entry.addend)
        for entry in elf.relocations(section)
        if entry.type == "ALIGN"
    ]


def test_the_plain_form():
    elf = ours(".p2align 4; nop; .p2align 5; .p2align 4; nop; .p2align 2; .p2align 4, 1")
    assert aligns(elf) == [(0x0, "", 0xC), (0x10, "", 0x1C), (0x2C, "", 0xC)]
    assert elf.section(".text")["sh_addralign"] == 32


def test_a_limit_takes_the_packed_form_and_a_symbol_in_each_section():
    elf = ours('.p2align 4,,11; .p2align 4,,12; .section .b,"ax"; .balign 32,,4')
    assert aligns(elf) == [(0, ".Lla-relax-align0", 0xB04), (12, "", 12)]
    assert aligns(elf, ".b") == [(0, ".Lla-relax-align1", 0x405)]
    assert elf.file.get_section(elf.symbols[".Lla-relax-align1"]["st_shndx"]).name == ".b"


def test_the_packed_form_everywhere():
    elf = ours(".p2align 4; .p2align 4,,11; .p2align 4,,12", align_encoding="packed")
    assert [(symbol, addend) for _, symbol, addend in aligns(elf)] == [
        (".Lla-relax-align0", addend) for addend in (4, 0xB04, 4)
    ]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (".data; .word 1; .p2align 4", {}),
        (".byte 1; .p2align 2", {}),
        ("nop; .p2align 4,,3", {}),
        ("nop; .p2align 4, 0", {}),
        ("nop; .p2align 4", {"relax": False}),
    ],
)
def test_ordinary_padding(source, options):
    elf = ours(source, **options)
    assert aligns(elf) == aligns(elf, ".data") == []


def test_odd_data_is_padded_before_the_nops():
    elf = ours(".byte 1; .p2align 4; ret")
    assert aligns(elf) == [(4, "", 12)]
    assert elf.words()[:4] == [1, NOP, NOP, NOP]


def random_alignment(rng, fills):
    power = rng.randrange(1, 7)
    fill = rng.choice(["", "", "", "1"]) if fills else ""
    limit = rng.choice(["", "", rng.randrange(1, 70)])
    directive = rng.choice([f".p2align {power}", f".align {power}", f".balign {1 << power}"])
    return directive + (f", {fill}, {limit}" if limit else f", {fill}" if fill else ""), 1 << power, limit


def test_random_programs_match_llvm_19(tmp_path):
    rng = random.Random(5)
    names = [f".text.{index}" for index in range(200)]
    source = ""
    for name in names:
        source += f'.section {name},"ax"\n'
        for _ in range(12):
            source += (
                rng.choice(
                    [
                        "nop",
                        "break 1",
                        "la.pcrel $a0, x",
                        random_alignment(rng, True)[0],
                        random_alignment(rng, True)[0],
                    ]
                )
                + "\n"
            )
    mine, theirs = ours(source), llvm(tmp_path, source, version=19, features="+relax")
    for name in names:
        assert (mine.data(name), mine.relocations(name)) == (theirs.data(name), theirs.relocations(name)), (
            name
        )


@pytest.mark.parametrize("encoding", ["plain", "packed"])
@pytest.mark.parametrize("linker", LINKERS)
def test_after_linking_boundaries_hold_and_instructions_survive(tmp_path, encoding, linker):
    rng = random.Random(6)
    lines, wanted = ["_start:"], []
    for index in range(400):
        directive, boundary, limit = random_alignment(rng, False)
        lines += [
            f"break {index}",
            rng.choice(["", "la.pcrel $a0, _start"]),
            f"before{index}:",
            directive,
            f"after{index}:",
        ]
        wanted.append((boundary, limit or boundary))
    program = link(tmp_path, ours("\n".join(lines), align_encoding=encoding), linker)
    for index, (boundary, limit) in enumerate(wanted):
        before = program.address(f"before{index}")
        needed = -before % boundary
        assert program.address(f"after{index}") - before == (needed if needed <= limit else 0)
    assert [word & 0x7FFF for word in program.words() if word >> 15 == 0x54] == list(range(400))
