"""-r."""

import pytest

from tests.linker.linking import START, Output, failure, link, obj, script
from tests.tools import FIXTURES, TRIPLE, larch, qemu, run

SHRINKS = START + "la.pcrel $a0, _start\n"


def test_aligned_section_behind_shrinking_code_gets_an_align():
    joined = link(SHRINKS, obj(".p2align 5\n.globl f\nf: ret", relax=False), options="-r")
    assert joined.relocations(".rela.text")[4:] == [(8, "ALIGN", "", 28)]
    assert link(joined.image).address("f") % 32 == 0


def test_section_in_front_of_shrinking_code_gets_none():
    joined = link(obj("ret", relax=False), obj(".p2align 5\nret", relax=False), SHRINKS, options="-r")
    assert "ALIGN" not in [kind for _, kind, _, _ in joined.relocations(".rela.text")]


def test_packed_addend_is_never_altered():
    by_section_symbol = ".reloc ., R_LARCH_ALIGN, .text + 0x804\nnop\nnop\nnop"
    joined = link(SHRINKS, ".p2align 4,,11\nret", by_section_symbol, options="-r")
    assert [addend for _, kind, _, addend in joined.relocations(".rela.text") if kind == "ALIGN"] == [
        12,
        0xB04,
        0x804,
    ]


def test_place_in_shrinking_code_gets_a_label_and_a_bias_stays():
    table = ".data\n.reloc ., R_LARCH_64, .text + 8\n.dword 0\n.reloc ., R_LARCH_32_PCREL, .text + 8\n.word 0"
    joined = link(SHRINKS, "la.pcrel $a0, _start\nret\n" + table, options="-r")
    assert [(joined.address(name), addend) for _, _, name, addend in joined.relocations(".rela.data")] == [
        (16, 0),
        (8, 8),
    ]


def test_commons_and_undefined_symbols_stay_open():
    source = START + "bl f\n.weak w\nbl w\n.comm c, 8, 16"
    symbols = link(source, options="-r").symbols()
    assert (symbols["c"]["st_shndx"], symbols["c"]["st_value"]) == ("SHN_COMMON", 16)
    assert [symbols[name]["st_info"]["bind"] for name in "fw"] == ["STB_GLOBAL", "STB_WEAK"]
    assert link(source, options="-r -d").section(".bss")["sh_size"] == 8


def test_versions_survive():
    source = ".globl new\nnew: ret\n.symver new, f@@V2"
    assert "f@@V2" in link(source, options="-r").symbols()


def test_script_gathers_sections_as_for_a_kernel_module(tmp_path):
    options = script(tmp_path, "SECTIONS { /DISCARD/ : { *(.discard) } .table 0 : { *(SORT(.table.*)) } }")
    source = '.section .table.b,"a"\n.byte 2\n.section .table.a,"a"\n.byte 1\n.section .discard,"a"\n.byte 3'
    joined = link(source, options=["-r", *options])
    assert (joined.section(".table").data(), joined.section(".discard")) == (b"\1\2", None)


def test_script_alignment_that_would_be_lost_is_refused(tmp_path):
    options = script(tmp_path, "SECTIONS { .text : { *(.text) . = ALIGN(64); *(.vector) } }")
    assert "would be lost" in failure(SHRINKS + '.section .vector,"ax"\nret', options=["-r", *options])


@pytest.mark.parametrize("final", ["ours", f"{TRIPLE}-ld", "ld.lld-22"])
def test_cxx_with_groups_unwinding_and_debug_data(final, tmp_path):
    sources = [FIXTURES / "dynamic" / name for name in ("thrower.cc", "thrower_main.cc")]
    run(f"{TRIPLE}-g++", "-O2", "-g", "-ffunction-sections", "-c", *sources, cwd=tmp_path)
    run(f"{TRIPLE}-g++", "-static", "thrower.o", "thrower_main.o", "-o", "reference", cwd=tmp_path)
    joined = link(*((tmp_path / name).read_bytes() for name in ("thrower.o", "thrower_main.o")), options="-r")
    (tmp_path / "joined.o").write_bytes(joined.image)
    assert run(f"{TRIPLE}-readelf", "-a", "joined.o", cwd=tmp_path).stderr == ""
    if final == "ours":
        larch("shims", tmp_path)
    else:
        (tmp_path / "ld").write_text(f'#!/bin/sh\nexec {final} "$@"\n')
        (tmp_path / "ld").chmod(0o755)
    run(
        f"{TRIPLE}-g++",
        f"-B{tmp_path}",
        "-fno-use-linker-plugin",
        "-static",
        "joined.o",
        "-o",
        "final",
        cwd=tmp_path,
    )
    assert qemu(tmp_path / "final").stdout == qemu(tmp_path / "reference").stdout
    assert Output((tmp_path / "final").read_bytes()).section(".debug_line")
