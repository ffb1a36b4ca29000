"""Run and load addresses of overlays, regions and orphans; overridden symbols; strings and fills."""

import pytest

from tests.differential import elf, loading
from tests.linker.linking import EXIT, START, Output, failure, link, obj, script
from tests.tools import TRIPLE, larch, run

PROGRAM = f"""{START} nop
.section .rodata; .byte 1, 2, 3
.data; .globl mark; .word 0; mark: .word mark
.section .data.rel.ro,"aw"; .p2align 4; .space 40, 1
.section .big,"aw"; .space 0x40, 2
.section .small,"aw"; .word 3
.section .empty,"aw"
.bss; .p2align 3; .space 16
"""
MEMORY = "MEMORY { rom : ORIGIN = 0x1000, LENGTH = 4K  ram : ORIGIN = 0x20000, LENGTH = 4K }"
TEXT = ".text 0x1000 : { *(.text) }"
OVERLAY = "{ .big { *(.big) } .small { *(.small) } }"
DATA = ".data : { *(.data) }"
ALIGN = ". = DATA_SEGMENT_ALIGN(0x10000, 0x4000);"
SEGMENT = f"{TEXT} {ALIGN}"
RELRO = ".data.rel.ro : { *(.data.rel.ro) }"
END = f"{DATA} . = DATA_SEGMENT_END(.);"

# What comes before SECTIONS, and what is in it. All else is discarded.
SCRIPTS = {
    "behind an overlay in a region": (
        MEMORY,
        f"{TEXT} > rom OVERLAY : AT(0x8000) {OVERLAY} > ram .data : AT(0x8800) {{ *(.data) }} > ram",
    ),
    "behind an overlay": ("", f"{TEXT} OVERLAY 0x20000 : AT(0x8000) {OVERLAY} end = .; {DATA}"),
    "overlay loaded in a region": (
        MEMORY,
        f"{TEXT} > rom OVERLAY : {OVERLAY} > ram AT > rom {DATA} > ram AT > rom",
    ),
    "empty overlay": ("", f"{TEXT} OVERLAY 0x20000 : {{ .none {{ *(.none) }} }} {DATA}"),
    "overlay with fills": (
        "",
        "OVERLAY 0x20000 : { .big { *(.big) . += 3; } =0x11 .small { *(.small) . += 3; } } =0x22",
    ),
    "own address behind AT >": (
        MEMORY,
        f"{TEXT} > rom .data 0x8000 : {{ *(.data) }} AT > rom .big 0x30000 : {{ *(.big) }}",
    ),
    "AT > alone": (MEMORY, f"{TEXT} > rom {DATA} AT > ram"),
    "empty section passes AT on": ("", f"{TEXT} . = 0x20000; .empty : AT(0x8000) {{ *(.empty) }} {DATA}"),
    "lower section loads where it runs": (
        "",
        TEXT + " .big 0x30000 : AT(0x8000) { *(.big) } .data 0x20000 : { *(.data) }",
    ),
    "empty section under KEEP aligns": ("", f"{TEXT} .empty : ALIGN(0x100) {{ KEEP(*(.empty)) }} {DATA}"),
    "empty section's address": ("", f"{TEXT} .empty 0x20000 : {{ *(.empty) }} here = .; {DATA}"),
    "ALIGNOF of no section": ("", f"{TEXT} .none : {{ *(.none) }} align = ALIGNOF(.none);"),
    "overridden symbol": ("", ".data 0x1000 : { LONG(mark) *(.data) } early = mark; mark = 0x5000;"),
    "symbol from its old value": ("", ".data 0x1000 : { *(.data) } mark = DEFINED(mark) ? mark : 7;"),
    "each gap starts its fill": ("", ".gap : { FILL(0x11223344) BYTE(0) . += 2; . += 5; . = ALIGN(16); }"),
    "escapes in strings": ("", r'.names : { ASCIZ "a\n\t\r\101\0z\\x\q\777"; ASCIZ ""; }'),
    "RELRO moves up": ("", f"{SEGMENT} {RELRO} . = DATA_SEGMENT_RELRO_END(0, .); {END}"),
    "RELRO with an offset": ("", f"{SEGMENT} {RELRO} . = DATA_SEGMENT_RELRO_END(4, .); {END}"),
    "RELRO with an ALIGN": (
        "",
        f"{SEGMENT} {RELRO} . = ALIGN(0x100); . = DATA_SEGMENT_RELRO_END(0, .); {END}",
    ),
    "no RELRO": ("", f"{SEGMENT} . = DATA_SEGMENT_RELRO_END(0, .); {END}"),
    "no end of RELRO": ("", f"{SEGMENT} {END}"),
    "data saves a page": (
        "",
        f"{TEXT} . = 0x3ffc; {ALIGN} . = DATA_SEGMENT_RELRO_END(0, .); {END}",
    ),
}


def placed(image):
    output = elf.Elf(image)
    sections = {
        section.name: (section.address, loading.load_address(output, section), output.contents(section))
        for section in loading.in_memory(output)
    }
    names = ("end", "here", "align", "early", "mark")
    symbols = {item.name: item.value for item in output.symbols if item.name in names and item.section}
    return sections, symbols, [loading.end(relro) for relro in output.segments_of(elf.PT_GNU_RELRO)]


@pytest.mark.parametrize("name", SCRIPTS)
def test_addresses_are_gnus(tmp_path, name):
    head, body = SCRIPTS[name]
    rest = " ".join(
        part
        for part in (".text", ".rodata", ".data", ".data.rel.ro", ".big", ".small", ".bss")
        if f"*({part})" not in body
    )
    options = [
        "-e",
        "0",
        "-z",
        "relro",
        *script(tmp_path, f"{head} SECTIONS {{ {body} /DISCARD/ : {{ *({rest}) }} }}"),
    ]
    (tmp_path / "a.o").write_bytes(obj(PROGRAM))
    run(f"{TRIPLE}-ld", *options, "a.o", "-o", "gnu", cwd=tmp_path)
    assert placed(link(PROGRAM, options=options, verify=False).image) == placed(
        (tmp_path / "gnu").read_bytes()
    )


def with_phdrs(tmp_path, body):
    text = (
        f"PHDRS {{ text PT_LOAD; data PT_LOAD; }} SECTIONS {{ {TEXT} :text {body} /DISCARD/ : {{ *(*) }} }}"
    )
    return link(PROGRAM, options=script(tmp_path, text), verify=False)


def test_segment_is_split_for_an_overlay(tmp_path):
    program = with_phdrs(tmp_path, f"OVERLAY 0x20000 : AT(0x8000) {OVERLAY} :data")
    loads = [(load["p_vaddr"], load["p_paddr"], load.data()) for load in program.segments()[1:]]
    assert loads == [(0x20000, 0x8000, b"\2" * 0x40), (0x20000, 0x8040, b"\3\0\0\0")]


def test_segment_is_split_for_another_load_address(tmp_path):
    program = with_phdrs(tmp_path, ".big 0x20000 : { *(.big) } :data .data : AT(0x8000) { *(.data) }")
    sections, _, _ = placed(program.image)
    assert (sections[".big"][:2], sections[".data"][:2]) == ((0x20000, 0x20000), (0x20040, 0x8000))


def test_segment_without_sections_is_not_loaded(tmp_path):
    assert [load["p_vaddr"] for load in with_phdrs(tmp_path, "").segments()] == [0x1000]


def test_overlay_inherits_a_load_region_whole(tmp_path):
    body = f"{TEXT} > rom {DATA} > ram AT > rom OVERLAY : {OVERLAY} > ram .rodata : {{ *(.rodata) }} > rom"
    options = script(tmp_path, f"{MEMORY} SECTIONS {{ {body} /DISCARD/ : {{ *(*) }} }}")
    sections, _, _ = placed(link(PROGRAM, options=options, verify=False).image)
    assert [sections[name][1] for name in (".big", ".small", ".rodata")] == [0x100C, 0x104C, 0x1050]


@pytest.mark.parametrize("text", [". = 0x10000; .text : { *(.text) }", ".text 0x10000 : { *(.text) }"])
def test_orphan_interpreter_does_not_move_the_code(tmp_path, text):
    options = ["-pie", *script(tmp_path, f"SECTIONS {{ {text} }}")]
    assert link(START + "nop", options=options).address("_start") == 0x10000


@pytest.mark.parametrize(
    "orphan", [".comm buffer, 8", '.section .tdata,"awT"\n.word 1', '.section .zeros,"aw",@nobits\n.space 8']
)
def test_writable_orphan_stays_off_the_code(tmp_path, orphan):
    text = f"SECTIONS {{ {TEXT} . = ALIGN(0x10000); {DATA} }}"
    program = link(f"{START}nop\n{orphan}", options=script(tmp_path, text))
    assert [load["p_flags"] for load in program.segments()] == [5, 6]


def test_gap_among_constants_leaves_the_code_read_only(tmp_path):
    program = link(START + "nop", options=script(tmp_path, f"SECTIONS {{ {TEXT} .rodata : {{ . += 8; }} }}"))
    assert [(load["p_flags"], load["p_filesz"] == load["p_memsz"]) for load in program.segments()] == [
        (5, True)
    ]


def test_zeros_in_a_read_only_segment_are_zeros_in_the_file(tmp_path):
    text = f"SECTIONS {{ {TEXT} .state (NOLOAD) : {{ QUAD(1) QUAD(2) QUAD(3) QUAD(4) QUAD(5) }} }}"
    program = link(START + "nop", options=script(tmp_path, text))
    assert list(loading.check_mapping(elf.Elf(program.image), 0x4000)) == []


def test_symbols_that_feed_each_other_are_refused(tmp_path):
    options = script(tmp_path, "old = mark; mark = old + 4; SECTIONS { }")
    assert "never settles" in failure(PROGRAM, options=options)


@pytest.mark.parametrize(
    "value", ["LOADADDR(.data)", "ABSOLUTE(ADDR(.data))", "other - 4; other = LOADADDR(.data) + 4"]
)
@pytest.mark.parametrize("relax", [True, False])
def test_pc_relative_load_address_moves_with_the_image(tmp_path, value, relax):
    code = "la.pcrel $t0, image\nla.pcrel $t1, word\nxor $a0, $t0, $t1\nsltu $a0, $zero, $a0"
    text = f"SECTIONS {{ . = SIZEOF_HEADERS; .text : {{ *(.text) }} . = 0x20000; {DATA} image = {value}; }}"
    options = ["-pie", "--no-dynamic-linker", *script(tmp_path, text)]
    program = link(f"{START}{code}{EXIT}.data\nword: .dword 1", options=options, relax=relax)
    assert program.exit_status(tmp_path) == 0


def test_script_names_the_output_unless_an_option_does(tmp_path):
    (tmp_path / "a.o").write_bytes(obj(START + "nop"))
    options = script(tmp_path, f'OUTPUT("board.elf") SECTIONS {{ {TEXT} }}')
    larch("link", "a.o", *options, "-o", "other", cwd=tmp_path)
    assert not (tmp_path / "board.elf").exists()
    larch("link", "a.o", *options, cwd=tmp_path)
    assert Output((tmp_path / "board.elf").read_bytes()).address("_start") == 0x1000
    assert not (tmp_path / "a.out").exists()
