"""The rarer commands of scripts, with GNU ld as the judge."""

import pytest

import larch_relax
from tests.linker.linking import START, Output, failure, link, obj, script
from tests.tools import TRIPLE, run

GNU = f"{TRIPLE}-ld"
FILES = {
    "a.o": """
        .globl _start, a; _start: bl b
        .section .one, "aw"; a: .quad 1, 2, 3
        .section .text.g, "axG", @progbits, g, comdat; .weak g; g: ret
        .comm common, 8, 8""",
    "b.o": '.globl b; b: ret\n.section .two, "aw"; .p2align 6; .quad 4',
    "first.o": ".globl first, b; first: nop; b: ret",
    "extent.o": '.data; .quad ".startof..one", ".sizeof..one", ".sizeof..text"',
    "blob": "SOME DATA",
    "more": "MORE DATA",
}
TEXT = ".text 0x10000 : { *(.text*) }"
REST = ".data : { *(.data) } .bss : { *(COMMON) }"
LAYOUT = f"SECTIONS {{ {TEXT} .one 0x20010 : {{ *(.one) }} .two : {{ *(.two) }} {REST} }}"
ARITHMETIC = "low = a & 0xff; twice = a * 2; below = a < 0x100; whole = ABSOLUTE(a) & 0xff;"


def placing(text):
    return f"SECTIONS {{ {TEXT} {text} {REST} }}"


CASES = {
    "without effect": ("a.o b.o -T s", f"MAP(F) HLL() HLL(x, y) SYSLIB(z) FLOAT NOFLOAT {LAYOUT}"),
    "STARTUP": ("a.o lib.a -T s", f"{LAYOUT} STARTUP(first.o)"),
    "TARGET": ("-T s a.o b.o", f"TARGET(binary) INPUT(blob) TARGET(elf64-loongarch) {LAYOUT}"),
    "TARGET for later files": (
        "a.o -T s blob more -b elf64-loongarch b.o",
        f"OUTPUT_FORMAT(elf64-loongarch) TARGET(binary) {LAYOUT}",
    ),
    "plain expressions": ("a.o b.o -T s", f"{LAYOUT} {ARITHMETIC}"),
    "SANE_EXPR": ("a.o b.o -T s", f'LD_FEATURE("SANE_EXPR") {LAYOUT} {ARITHMETIC}'),
    "FORCE_COMMON_ALLOCATION": ("-r a.o -T s", "FORCE_COMMON_ALLOCATION"),
    "FORCE_GROUP_ALLOCATION": ("-r a.o -T s", "FORCE_GROUP_ALLOCATION SECTIONS { .text : { *(.text*) } }"),
    "BIND": ("a.o b.o -T s", placing(".one BIND(0x20000) BLOCK(8) : { *(.one .two) }")),
    "GROUP": ("a.o b.o -T s", placing("GROUP 0x30000 : { .one : { *(.one) } .two : { *(.two) } }")),
    "brackets": ("a.o b.o -T s", placing(".both 0x20000 : { [ .two .one ] }")),
    "dollars": ("a.o b.o -T s", placing(".both $2A000 : { *(.one .two) } $size = $1fk;")),
    "a computed TYPE": (
        "a.o b.o -T s",
        placing(".both 0x20000 (TYPE = 3 + 4) : { LONG(1) } .one : { *(.one .two) }"),
    ),
    "ALIGN_WITH_INPUT and a constraint": (
        "a.o b.o -T s",
        placing(".no 0x30000 : ALIGN_WITH_INPUT ONLY_IF_RO { *(.one) } .yes 0x20000 : { *(.one .two) }"),
    ),
    "ASCIZ": ("a.o b.o -T s", placing('.one 0x20000 : { ASCIZ "a\\tb\\101\\n" ASCIZ word *(.one .two) }')),
    "REVERSE": ("a.o b.o -T s", placing(".one 0x20000 : { *(REVERSE(SORT_BY_NAME(.[ot][nw][eo]))) }")),
    "REVERSE of files": ("a.o b.o -T s", placing(".one 0x20000 : { REVERSE(*)(.one .two) }")),
    "LINKER_VERSION": ("a.o b.o -T s", placing(".one 0x20000 : { LINKER_VERSION *(.one .two) }")),
    ".startof.": ("a.o b.o extent.o -T s", LAYOUT),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(obj(text) if name.endswith(".o") else text.encode())
    run(f"{TRIPLE}-ar", "rcs", "lib.a", "b.o")
    return tmp_path


def facts(image):
    output = Output(image)
    sections = {
        each.name: (each["sh_type"], each["sh_addr"], each.data())
        for each in output.elf.iter_sections()
        if each["sh_flags"] & 2 and each["sh_size"]
    }
    symbols = {
        name: (symbol["st_value"], symbol["st_shndx"] == "SHN_COMMON")
        for name, symbol in output.symbols().items()
        if symbol["st_info"]["bind"] != "STB_LOCAL"
    }
    return sections, symbols, output.section(".group") is None


def link_both(folder, arguments, text):
    (folder / "s").write_text(text)
    run(GNU, *arguments.split(), "-o", "theirs")
    return larch_relax.link([], options=arguments.split()).image, (folder / "theirs").read_bytes()


@pytest.mark.parametrize("name", CASES)
def test_a_command_does_what_it_does_in_gnu_ld(name, folder):
    ours, theirs = link_both(folder, *CASES[name])
    assert facts(ours) == facts(theirs)


def test_commons_can_be_left_to_the_program(folder):
    (folder / "s").write_text("INHIBIT_COMMON_ALLOCATION")
    by_script, by_option, plain = (
        link(FILES["a.o"], options=f"-shared {extra}").image for extra in ("s", "--no-define-common", "")
    )
    assert by_script == by_option != plain
    assert "needs -shared" in failure(START, options="s")


def test_the_last_target_is_the_default_output_format(folder):
    ours, theirs = link_both(folder, "-T s blob", "TARGET(binary) SECTIONS { .data : { *(.data) } }")
    assert ours == theirs == b"SOME DATA"


BANNED = """
.section .a, "ax"; .globl a; a: bl a
.section .b, "ax"; b: bl a
.section .c, "a"; .quad b
.section .d, "a"; .quad marker
.section .note; .quad a
"""
PLACES = ".a : { *(.a) marker = .; } .b : { *(.b) } .c : { *(.c) } .d : { *(.d) } .note 0 : { *(.note) }"


@pytest.mark.parametrize(
    "command, crossing",
    [
        ("NOCROSSREFS(.a .b)", ".b to .a"),
        ("NOCROSSREFS(.c , .b)", ".c to .b"),
        ("NOCROSSREFS(.a .c .missing) NOCROSSREFS()", None),
        ("NOCROSSREFS(.note .a)", ".note to .a"),
        ("NOCROSSREFS(.d .a)", ".d to .a"),
        ("NOCROSSREFS_TO(.a .c .b)", ".b to .a"),
        ("NOCROSSREFS_TO(.b .a)", None),
        ("SECTIONS { OVERLAY 0x1000 : NOCROSSREFS AT(0x8000) { .x { *(.a) } .y { *(.b) } } }", ".y to .x"),
        ("SECTIONS { OVERLAY 0x1000 : NOCROSSREFS AT(0x8000) { .x { *(.a) } .y { *(.c) } } }", None),
    ],
)
def test_cross_references(command, crossing, folder):
    (folder / "banned.o").write_bytes(obj(BANNED))
    options = [*script(folder, f"{command} SECTIONS {{ . = 0x10000; {PLACES} }}"), "-e", "a"]
    assert ("prohibited" in run(GNU, *options, "banned.o", check=False).stderr) == bool(crossing)
    if crossing:
        assert f"a cross reference from {crossing}, which" in failure(BANNED, options=options)
    else:
        assert link(BANNED, options=options, verify=False).result.warnings == []


def test_cross_references_in_a_partial_link(folder):
    assert "from .b to .a" in failure(BANNED, options=["-r", *script(folder, "NOCROSSREFS(.a .b)")])


def test_the_linker_is_named_once_where_the_script_says(folder):
    options = script(folder, "SECTIONS { .text : { *(.text) } .id : { LINKER_VERSION } }")
    output = link(START + "ret", options=[*options, "--enable-linker-version"])
    assert output.section(".id").data().startswith(b"Linker: larch-relax ")
    assert output.image.count(b"Linker: ") == 1


def test_a_section_that_alignment_moves_can_be_reported(folder):
    (folder / "s").write_text(LAYOUT)
    arguments = ["a.o", "b.o", "-T", "s", "--warn-section-align"]
    assert "start of section .two changed by 24" in run(GNU, *arguments).stderr
    [warning] = larch_relax.link([], options=arguments).warnings
    assert warning.message == "alignment moves the start of .two by 24 bytes"


@pytest.mark.parametrize(
    "text, message",
    [
        ("STARTUP(a.o) STARTUP(b.o)", "a second STARTUP"),
        ('LD_FEATURE("SANE")', "unknown feature `SANE`"),
        ("TARGET(elf64-x86-64)", "the format `elf64-x86-64` is not one of"),
    ],
)
def test_mistakes(text, message, folder):
    assert message in failure(START, options=script(folder, text))
