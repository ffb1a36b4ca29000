"""-Map, read as the tools that parse GNU ld's map read it."""

import re

import larch_relax
from tests.linker.linking import START, obj
from tests.tools import TRIPLE, run

SCRIPT = """
MEMORY { rom (rx) : ORIGIN = 0x1000, LENGTH = 4K  ram (rw) : ORIGIN = 0x8000, LENGTH = 4K }
SECTIONS {
  .text : { *(.text) *(.text.a_name_that_fills_its_column) } > rom
  .data : { data_start = .; *(.data) LONG(7) } > ram AT> rom
  .bss : { *(.bss) *(COMMON) } > ram
  /DISCARD/ : { *(.unwanted) }
}
"""
MAIN = START + 'bl _Z1fi\n.data\n.globl d\nd: .quad 1\n.comm c, 16, 8\n.section .unwanted, "a"\n.byte 1'
MEMBER = '.section .text.a_name_that_fills_its_column, "ax"\n.p2align 5\n.globl _Z1fi\n_Z1fi: ret'


def significant_lines(text):
    """Without the sections that are empty or not loaded, which the linkers make differently."""
    lines = (
        text.partition("OUTPUT(")[0]
        .replace("/DISCARD/", "\0")
        .replace(".comment", "\0")
        .partition("\0")[0]
        .splitlines()
    )
    return [line.rstrip() for line in lines if line and not re.search(r" 0x0( |$)", line)]


def test_the_map_is_gnus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.o").write_bytes(obj(MAIN))
    (tmp_path / "f.o").write_bytes(obj(MEMBER, relax=False))
    (tmp_path / "s.ld").write_text(SCRIPT)
    run(f"{TRIPLE}-ar", "rcs", "lib.a", "f.o")
    arguments = ["a.o", "--start-group", "lib.a", "--end-group", "-T", "s.ld"]
    theirs = run(f"{TRIPLE}-ld", *arguments, "-M").stdout
    assert significant_lines(larch_relax.link([], options=arguments).link_map) == significant_lines(theirs)
