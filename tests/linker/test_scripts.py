"""What scripts do beyond GNU ld's behaviour: errors, limits, and flat images."""

import pytest

from tests.linker.linking import START, failure, link, script
from tests.tools import TRIPLE, run

PROGRAM = START + "break 1\n.data\n.byte 1, 2, 3"
PLAIN = "SECTIONS {\n  .text 0x1fff8 : { *(.text) }\n  .data 0x30000 : AT(0x20004) { *(.data) }\n}\n"


def test_syntax_error_has_line_column_and_caret(tmp_path):
    message = failure(PROGRAM, options=script(tmp_path, "SECTIONS {\n  x = 1 +;\n}"))
    assert message.splitlines() == [
        f"{tmp_path}/script.ld:2:10: error: expected an expression",
        "  x = 1 +;",
        "         ^",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        b"\xef\xbb\xbf" + PLAIN.encode(),
        b'# 1 "x"\n/* \xff */' + PLAIN.encode(),
    ],
)
def test_script_as_people_save_it(saved, tmp_path):
    (tmp_path / "saved.ld").write_bytes(saved)
    assert (
        link(PROGRAM, options=["-T", tmp_path / "saved.ld"]).image
        == link(PROGRAM, options=script(tmp_path, PLAIN)).image
    )


@pytest.mark.parametrize(
    ("text", "clue"),
    [
        ("/* open", "never closed"),
        ("S\0E\0", "UTF-16"),
        ("NO_SUCH_COMMAND(.a .b)", "unknown command"),
        ("OUTPUT_ARCH(riscv)", "not LoongArch"),
        ("OUTPUT_FORMAT(tekhex)", "the format `tekhex`"),
        ("x = 0x10000000000000000;", "does not fit in 64 bits"),
        ("x = 09;", "not a number"),
        ("x = " + "(" * 100 + "1" + ")" * 100 + ";", "nests deeper"),
        ("x = " + "1 + " * 300 + "1;", "at most 200 operators"),
        ("x = MAX(1);", "does not take 1 arguments"),
        ("x = y + 1; y = x + 1;", "never settles"),
        ("x = ADDR(.absent);", "no output section"),
        ("x = ORIGIN(absent);", "no memory region absent"),
        ("x = CONSTANT(PAGE);", "MAXPAGESIZE"),
        ("MEMORY { a : o = 0, l = 1  a : o = 1, l = 1 }", "already defined"),
        ("MEMORY { a (q) : o = 0, l = 1 }", "attributes"),
        ("MEMORY { a : o = 0x100, l = 0x100 } SECTIONS { .text 0 : { *(.text) } > a }", "outside region a"),
        ("SECTIONS { .text : ALIGN(3) { *(.text) } }", "not a power of two"),
        ("SECTIONS { .text -2 : { *(.text) } }", "past the end of the address space"),
        ("SECTIONS { .text : { *(.text) . += 1 << 40; } }", "the limit for that is 1 GiB"),
        ("SECTIONS { .a : { } } INSERT AFTER .absent", "no output section"),
        (
            "PHDRS { a PT_LOAD FILEHDR PHDRS; } SECTIONS { .text 0 : { *(.text) } }",
            "no room for the ELF headers",
        ),
        ("PHDRS { a x; }", "a type is"),
        ("SECTIONS { .text : { INPUT_SECTION_FLAGS(SHF_ODD) *(*) } }", "SHF_ constant"),
    ],
    ids=lambda text: text[:30],
)
def test_is_refused(text, clue, tmp_path):
    assert clue in failure(PROGRAM, options=script(tmp_path, text))


def test_discarding_the_got_is_refused_only_if_it_is_needed(tmp_path):
    options = script(tmp_path, "SECTIONS { .text : { *(.text) } /DISCARD/ : { *(.got) } }")
    assert link(START + "la.got $a0, _start", options=options).mnemonics() == ["pcaddi"]
    assert "discards .got" in failure(START + "la.got $a0, _start", options=[*options, "--no-relax"])


def test_less_common_statements(tmp_path):
    text = """
        MEMORY { flash : org = 0x1000, len = 1K }
        REGION_ALIAS("code", flash)
        EXTERN(wanted)
        SECTIONS {
          .text : { INPUT_SECTION_FLAGS(SHF_EXECINSTR & !SHF_WRITE) *(*) } > code
          .names (READONLY) : { *(REVERSE(.name.*)) ASCIZ "z" } > code
          .note.mine (TYPE = SHT_NOTE) : { LONG(0) LONG(0) LONG(0) } > code
          .kept (INFO) : { BYTE(1) }
          PROVIDE(wanted = 3);
        }"""
    names = '\n.section .name.a,"aw"\n.ascii "a"\n.section .name.b,"aw"\n.ascii "b"'
    program = link(START + "nop" + names, options=[*script(tmp_path, text), "--print-memory-usage"])
    assert (program.section(".names").data(), program.section(".names")["sh_flags"]) == (b"baz\0", 2)
    assert (program.section(".note.mine")["sh_type"], program.section(".kept")["sh_flags"]) == ("SHT_NOTE", 0)
    assert program.address("wanted") == 3
    assert program.result.listing.splitlines()[1].split() == ["flash:", "20", "B", "1", "KB", "1.95%"]


def test_orphan_handling(tmp_path):
    options = script(tmp_path, "SECTIONS { .text : { *(.text) } }")
    assert "(.data): error: the script does not place" in failure(
        PROGRAM, options=[*options, "--orphan-handling=error"]
    )
    options += ["--no-warn-rwx-segments"]
    assert len(link(PROGRAM, options=[*options, "--orphan-handling=warn"]).result.warnings) == 1
    assert link(PROGRAM, options=[*options, "--orphan-handling=discard"]).section(".data") is None


def test_end_is_behind_orphans_in_the_default_layout():
    program = link(START + 'la.pcrel $a0, _end\n.section heap,"aw",@nobits\n.p2align 3\n.space 64\ntop:')
    assert program.address("_end") == program.address("top")


def test_page_sizes_and_unpaged_output():
    assert {load["p_align"] for load in link(PROGRAM, options="-z max-page-size=0x1000").segments()} == {
        0x1000
    }
    assert [load["p_flags"] for load in link(PROGRAM).segments()] == [5, 6]
    assert [load["p_flags"] for load in link(PROGRAM, options="-N").segments()] == [7]
    assert link(PROGRAM, options="-Ttext-segment=0x400000").segments()[0]["p_vaddr"] == 0x400000


@pytest.mark.parametrize("addresses", [(0x100000, 0x200800, 0x1000), (0x100000, 0x8800, 0x100010)])
def test_headers_are_not_loaded_over_other_sections(addresses, tmp_path):
    text = "SECTIONS {{ .text {} : {{ *(.text) }} .data {} : AT({}) {{ *(.data) }} }}".format(*addresses)
    loads = link(PROGRAM, options=script(tmp_path, text)).segments()
    assert sorted((load["p_vaddr"], load["p_paddr"]) for load in loads) == sorted(
        [(addresses[0], addresses[0]), addresses[1:]]
    )


def test_orphans_stay_out_of_the_dynamic_segment(tmp_path):
    text = """
    PHDRS { all PT_LOAD FILEHDR PHDRS; dynamic PT_DYNAMIC; }
    SECTIONS { . = SIZEOF_HEADERS; .dynamic : { *(.dynamic) } :all :dynamic }
    """
    library = link(PROGRAM, options=["-shared", "--build-id", *script(tmp_path, text)])
    [segment], section = library.segments("PT_DYNAMIC"), library.section(".dynamic")
    assert (segment["p_vaddr"], segment["p_memsz"]) == (section["sh_addr"], section["sh_size"])


def test_flat_formats(tmp_path):
    options = script(tmp_path, PLAIN)
    binary, hexadecimal, coe = (
        link(PROGRAM, options=[*options, "--oformat", name]) for name in ("binary", "hex", "coe")
    )
    assert binary == b"\1\0\x2a\0" + bytes(8) + b"\1\2\3"
    assert hexadecimal == b"002a0001\n00000000\n00000000\n00030201\n"
    assert coe.splitlines()[:2] == [b"memory_initialization_radix=16;", b"memory_initialization_vector="]
    assert coe.splitlines()[2:] == [b"002a0001,", b"00000000,", b"00000000,", b"00030201;"]


def test_intel_hex_is_read_back_by_objcopy(tmp_path):
    source, options = START + ".rept 9\nbreak 1\n.endr", ["-Ttext=0x1c00fff0"]
    (tmp_path / "image.hex").write_bytes(link(source, options=[*options, "--oformat=ihex"]))
    run(f"{TRIPLE}-objcopy", "-I", "ihex", "-O", "binary", "image.hex", "image.bin", cwd=tmp_path)
    assert (tmp_path / "image.bin").read_bytes() == link(source, options=[*options, "--oformat=binary"])
    assert "32-bit addresses" in failure(source, options="--oformat=ihex")


def test_flat_image_of_far_sections_is_refused():
    assert "far apart" in failure(PROGRAM, options="--oformat=binary -Ttext=0 -Tdata=0x900000000")


def test_map_shows_sections_symbols_and_deleted_bytes():
    text = link(START + "la.pcrel $a0, _start", options="-Ttext=0x1000 --defsym=k=5").result.link_map
    rows = [line.split() for line in text.splitlines()]
    start = f"{0x1000:#018x}"
    at = rows.index([".text", start, "0x4", "<input", "1>"])
    assert rows[at + 1 : at + 3] == [["0x8", "(size", "before", "relaxing)"], [start, "_start"]]
    assert [f"{5:#018x}", "k", "=", "0x5"] in rows


def test_code_placed_by_hand_starts_with_text_and_keeps_its_stubs_near():
    program = link(START + "bl f\n.type f, @gnu_indirect_function\nf: ret", options="-Ttext=0x10000")
    assert (program.address("_start"), program.section(".plt")["sh_addr"]) == (0x10000, 0x10010)
