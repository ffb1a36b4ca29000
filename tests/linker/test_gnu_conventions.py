"""Corners of ELF in which the output follows GNU ld's."""

import pytest

import larch_relax
from tests.linker.linking import EXIT, START, Output, failure, link, obj, script
from tests.tools import TRIPLE, run

CODE = START + "nop\n"
GROUP = (
    '.section .a, "aG", @progbits, pair, comdat; .quad 1\n.section .b, "aG", @progbits, pair, comdat; .quad 2'
)
NOTES = "".join(
    f'.section .note.{name}, "a", @note; .balign {align}; .long 0, 0, 1, 0\n'
    for name, align in (("a", 4), ("b", 4), ("c", 8))
)
MBIND = """
.section .mbind.data, "adw", @progbits, 1; .byte 1
.section .mbind.data, "adw", @progbits, 3; .byte 2
.section .mbind.text, "adx", @progbits; nop
"""
DEBUG = ".section .debug_info; .quad _start; .fill 500, 1, 7\n.section .debug_line; .byte 1"
TWO_REGIONS = "MEMORY { ram : o = 0x10000, l = 64K  rom : o = 0x20000, l = 64K }"


def sections(*members):
    return lambda output: sorted(
        (each.name, *(each[f"sh_{member}"] for member in members))
        for each in output.elf.iter_sections()
        if each["sh_size"] and each["sh_type"] in ("SHT_PROGBITS", "SHT_NOBITS", "SHT_GNU_ATTRIBUTES")
        if each.name not in (".comment", ".got", ".got.plt")
    )


def home_of(name, table=".symtab"):
    def observe(output):
        symbol = output.symbols(table).get(name)
        index = symbol and symbol["st_shndx"]
        return symbol and (
            symbol["st_info"],
            output.elf.get_section(index).name if isinstance(index, int) else index,
        )

    return observe


def segments(wanted):
    return lambda output: sorted(
        (str(each["p_type"]), each["p_filesz"])
        for each in output.elf.iter_segments()
        if wanted(each["p_type"])
    )


def tags(output):
    return {tag.entry.d_tag for tag in output.section(".dynamic").iter_tags()} & {"DT_FLAGS", "DT_BIND_NOW"}


def addresses(*names):
    return lambda output: [output.address(name) for name in names]


# The source, the options, the script that they name as `s`, and what to compare.
CASES = {
    "a signature in a program": (GROUP, "", "", home_of("pair")),
    "a signature in an object": (GROUP, "-r", "", home_of("pair")),
    "a discarded member": (GROUP, "-r -T s", "SECTIONS { /DISCARD/ : { *(.b) } }", sections()),
    "notes": (NOTES, "", "", segments(lambda kind: kind == "PT_NOTE")),
    "MBIND sections": (MBIND, "-r", "", sections("flags", "info")),
    "MBIND segments": (MBIND, "", "", segments(lambda kind: isinstance(kind, int))),
    "attributes": (".gnu_attribute 4, 1", "", "", sections()),
    "STT_COMMON": (".comm c, 8, 8", "-shared", "", home_of("c", ".dynsym")),
    "STT_COMMON in an object": (".comm c, 8, 8", "-r", "", home_of("c")),
    "an undefined IFUNC": (".type f, @gnu_indirect_function; bl f", "-shared", "", home_of("f", ".dynsym")),
    "old tags": ("", "-shared -z now --disable-new-dtags", "", tags),
    "exports of a static program": ("", "-E --no-dynamic-linker", "", home_of("_start", ".dynsym")),
    "zlib-gnu": (DEBUG, "--compress-debug-sections=zlib-gnu", "", sections("flags")),
    "variables that a script makes": (
        "",
        "-T s",
        "SECTIONS { .text : { *(.text) } .data : { LONG(1) } /DISCARD/ : { *(*) } }",
        sections("flags"),
    ),
    "data behind a symbol or a gap": (
        "",
        "-T s",
        "SECTIONS { .text : { *(.text) } .a : { a = .; LONG(1) }"
        ".b : { . += 4; LONG(1) } .c : { LONG(1) . += 4; } }",
        sections("flags"),
    ),
    "two offsets in a section": (
        "",
        "-T s",
        "SECTIONS { .text 0x1000 : { *(.text) } .stack 0x8000 : { size = 0x100; . += size; a = .;"
        "b = a + size; c = a * size; d = a + -size; e = a / size; . += -. & 0x3ff; f = .; } }",
        addresses(*"abcdef"),
    ),
    "a PROVIDE before a section": (
        '.section own, "aw"; .p2align 6; .quad __start_own, __stop_own',
        "-T s",
        "SECTIONS { .text : { *(.text) } PROVIDE(__start_own = .); own : { *(own) } }",
        addresses("__start_own", "__stop_own"),
    ),
    "equal priorities": (
        '.section .x.b, "a"; b: .byte 1\n.section .x.a, "a"; a: .byte 1',
        "-T s",
        "SECTIONS { .x : { *(SORT_BY_INIT_PRIORITY(.x.*)) } }",
        addresses("a", "b"),
    ),
    "constants with nothing to follow": (
        ".section .rodata; a: .long 1\n.data; b: .long 2",
        "-T s",
        "SECTIONS { . = 0x1000; .data : { *(.data) } /DISCARD/ : { *(.text) } }",
        addresses("a", "b"),
    ),
    "ALIGN_WITH_INPUT and zeros": (
        '.section .tbss, "awT", @nobits; .p2align 8; .zero 4\n.data; .long 1',
        "-T s",
        TWO_REGIONS
        + "SECTIONS {"
        + "".join(
            f"{name} : ALIGN_WITH_INPUT {{ *({name}) }} > ram AT> rom "
            for name in (".text", ".tbss", ".data")
        )
        + "at = LOADADDR(.data); }",
        addresses("at"),
    ),
    **{
        f"INSERT {place}": (
            '.section .x, "a"; x: .long 1\n.data; d: .long 2',
            "-T s",
            f"SECTIONS {{ .x : {{ *(.x) }} }} INSERT {place};"
            "SECTIONS { . = 0x1000; .text : { *(.text) } mark = .;"
            ". = ALIGN(0x100); .data : { *(.data) } end = .; }",
            addresses("_start", "x", "mark", "d", "end"),
        )
        for place in ("AFTER .text", "BEFORE .data", "AFTER .data")
    },
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assemble(folder, source, *options):
    (folder / "a.s").write_text(source + "\n")
    run(f"{TRIPLE}-as", "--elf-stt-common=yes", *options, "a.s", "-o", "a.o")


@pytest.mark.parametrize("name", CASES)
def test_as_in_gnu_ld(name, folder):
    source, options, text, observe = CASES[name]
    assemble(folder, CODE + source)
    (folder / "s").write_text(text)
    run(f"{TRIPLE}-ld", *options.split(), "a.o", "-o", "theirs")
    ours = larch_relax.link(["a.o"], options=options.split())
    assert observe(Output(ours.image)) == observe(Output((folder / "theirs").read_bytes()))


def test_zdebug_sections_are_read_and_written(folder):
    assemble(folder, CODE + DEBUG)
    plain = larch_relax.link(["a.o"]).image
    larch_relax.link(["a.o"], options=["-r", "--compress-debug-sections=zlib-gnu"], output="partial.o")
    run(f"{TRIPLE}-ld", "partial.o", "-o", "theirs")
    assert Output((folder / "theirs").read_bytes()).section(".debug_info").data()[8:] == b"\7" * 500
    assemble(folder, CODE + DEBUG, "--compress-debug-sections=zlib-gnu")
    assert Output((folder / "a.o").read_bytes()).section(".zdebug_info")
    assert larch_relax.link(["a.o"]).image == plain


def test_a_static_program_with_exports_still_finds_its_ifunc_relocations():
    source = (
        START
        + EXIT
        + ".type f, @gnu_indirect_function; f: ret\n.data; .quad f, __rela_iplt_start, __rela_iplt_end"
    )
    output = link(source, options="-E --no-dynamic-linker")
    assert output.address("__rela_iplt_end") - output.address("__rela_iplt_start") == 24


def test_an_ordering_file_is_searched_like_a_script(folder):
    (folder / "lists").mkdir()
    (folder / "lists/order").write_text(".text : { *(.text.b) }")
    output = link(
        obj(CODE + '.section .text.b, "ax"; b: ret'), options="-L lists --section-ordering-file order"
    )
    assert output.address("b") < output.address("_start")


@pytest.mark.parametrize(
    "text, message",
    [
        (f"{TWO_REGIONS} REGION_ALIAS(a, ram) REGION_ALIAS(a, rom)", "`a` already names a memory region"),
        (f"{TWO_REGIONS} REGION_ALIAS(a, flash)", "no MEMORY command before this defines `flash`"),
        ("SECTIONS { .text : { SORT_BY_ALIGNMENT(*)(.text) } }", "files can only be sorted by name"),
    ],
)
def test_what_gnu_ld_refuses(text, message, folder):
    assert message in failure(CODE, options=script(folder, text))
    assemble(folder, CODE)
    assert run(f"{TRIPLE}-ld", *script(folder, text), "a.o", check=False).returncode
