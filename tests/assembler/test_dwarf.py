"""Compilers' output, and debug and unwind data, against the peers after linking."""

import re

import pytest
from elftools.dwarf import constants, enums
from elftools.dwarf.dwarf_expr import DW_OP_name2opcode

from larch_relax.assembler.dwarf import codes
from tests.assembler.objects import GNU_LD, gnu, link, llvm, ours
from tests.tools import FIXTURES, TRIPLE, qemu, run

GCC = (f"{TRIPLE}-gcc",)
CLANG = ("clang-22", f"--target={TRIPLE}", "-mrelax")


def dwarfdump(*arguments):
    return run("llvm-dwarfdump-22", *arguments).stdout


def line_rows(path):
    return re.findall(r"^0x[0-9a-f]{16} .*", dwarfdump("--debug-line", path), re.MULTILINE)


def frame_rows(path):
    return sorted(re.findall(r"^ +0x[0-9a-f]+: CFA.*", dwarfdump("--debug-frame", path), re.MULTILINE))


def test_the_codes_are_those_of_pyelftools():
    known = vars(constants) | enums.ENUM_DW_FORM | enums.ENUM_DW_RLE | DW_OP_name2opcode
    known["DW_OP_GNU_encoded_addr"] = 0xF1
    assert {
        name: value for name, value in vars(codes).items() if name.startswith("DW_")
    }.items() <= known.items()


@pytest.mark.parametrize(
    ("compiler", "source", "flags"),
    [
        (GCC, "features.c", "-O2 -g"),
        (GCC, "features.c", "-O0 -gdwarf-4 -fcommon"),
        (
            GCC,
            "features.c",
            "-O3 -mlasx -g3 -fPIC -mcmodel=medium -mtls-dialect=desc -mexplicit-relocs=always",
        ),
        (
            GCC,
            "features.c",
            "-Os -gdwarf-3 -mcmodel=extreme -fPIC -mexplicit-relocs=none -fno-asynchronous-unwind-tables",
        ),
        (GCC, "throw.cc", "-O2 -g -fpatchable-function-entry=3,1 -flto -ffat-lto-objects"),
        (CLANG, "features.c", "-O2 -g -gembed-source -ffunction-sections -fPIC"),
        (CLANG, "throw.cc", "-O1 -gdwarf-4"),
    ],
)
def test_compiled_programs_match_the_compilers_own_assembler(tmp_path, compiler, source, flags):
    text = run(*compiler, *flags.split(), "-S", FIXTURES / "assembler" / source, "-o", "-", text=False).stdout
    results = []
    for name, elf in (("ours", ours(text)), ("theirs", (gnu if compiler is GCC else llvm)(tmp_path, text))):
        program = tmp_path / name
        run(f"{TRIPLE}-g++", "-fno-lto", elf.save(tmp_path / f"{name}.o"), "-o", program)
        results.append((qemu(program, text=False).stdout, line_rows(program), frame_rows(program)))
    assert results[0] == results[1]
    assert all(results[0])


PAIR = "la.pcrel $a0, _start"
UNWINDING = f"""
    .cfi_sections .eh_frame, .debug_frame
    .globl _start
_start:
    .cfi_startproc
    .cfi_personality 0x9b, routine; .cfi_lsda 0x1b, table; .cfi_return_column $t0; .cfi_signal_frame
    {PAIR}; .cfi_def_cfa $fp, 16; .cfi_offset $ra, -8; .cfi_offset 70, -16; .cfi_offset $f24, 8
    .rept 20; {PAIR}; .endr; .cfi_remember_state; .cfi_adjust_cfa_offset 32; .cfi_rel_offset 23, 8
    .rept 99; {PAIR}; .endr; .cfi_restore_state; .cfi_adjust_cfa_offset 16; .cfi_restore 70, 1
    .space 0x10000; {PAIR}; .cfi_def_cfa_register 3; .cfi_undefined 4, 5; .cfi_same_value 6
    nop; .cfi_register 7, 8; .cfi_val_offset 9, -8; .cfi_val_offset 10, 8
    .space 100; .cfi_def_cfa_offset -8
    .space 300; .cfi_escape 0x0e, 64
    nop; .cfi_escape 0x0e, later, 0x07, 11; later = 48
    .p2align 4; .cfi_def_cfa 3, -16
    .pushsection .text.other; .cfi_startproc simple; .cfi_def_cfa 4, 0
    .cfi_personality 0, routine; .cfi_lsda 0xff; .cfi_val_encoded_addr 5, 0, table
    nop; .cfi_endproc; .popsection
    ret
    .cfi_endproc
    .data
routine: table: .dword 0
"""


@pytest.mark.parametrize("linker", [GNU_LD, "ld.lld-22"])
def test_every_cfi_directive(tmp_path, linker):
    link(tmp_path, ours(UNWINDING), linker, name="ours")
    link(tmp_path, gnu(tmp_path, UNWINDING), linker, name="theirs")
    assert frame_rows(tmp_path / "ours") == frame_rows(tmp_path / "theirs") != []


def test_a_label_in_the_unwind_table():
    elf = ours(
        ".cfi_startproc; .cfi_label here; .cfi_undefined 1; .cfi_val_encoded_addr 2, 0x1b, x; .cfi_endproc"
    )
    at = elf.address("here")
    assert elf.data(".eh_frame")[at : at + 7] == bytes.fromhex("0701 160206f11b")
    assert elf.relocations(".eh_frame")[-1] == (at + 7, "32_PCREL", "x", 0)


def test_pointers_of_two_bytes():
    elf = ours(".cfi_startproc; .cfi_personality 2, 0x1234; .cfi_lsda 0x1a, x; .cfi_endproc")
    assert bytes.fromhex("05 02 3412 1a 1b") in elf.data(".eh_frame")
    assert [entry.type for entry in elf.relocations(".eh_frame")] == ["32_PCREL", "ADD16", "SUB16"]


def test_an_escape_follows_a_distance_that_shrinks():
    elf = ours(f".cfi_startproc; a: .cfi_escape 0x2e, b - a; {PAIR}; b: .cfi_endproc")
    assert [entry[1:3] for entry in elf.relocations(".eh_frame")[-2:]] == [("ADD8", "b"), ("SUB8", "a")]


LINES = f"""
    .file 1 "dir/a.c"; .file 2 "b.h"
    .globl _start
_start:
    .loc 1 10 2 view -0; .loc 1 11 view .Lone; .loc 2 500 0 prologue_end is_stmt 0 view .Ltwo
    {PAIR}; .loc 1 3 1 discriminator 300 isa 1 view .Lzero
    .space 400; .loc 1 4 1 basic_block epilogue_begin is_stmt 1
    .p2align 4
    nop; .loc 1 5 1 view 0; .loc 1 6 1 view -0
    {PAIR}
    .subsection 1; .loc 1 8; nop; .subsection 0
    .loc 1 7; nop
    .section .text.b; .loc 2 1; nop
    .data; .uleb128 .Lone, .Ltwo, .Lzero
"""


@pytest.mark.parametrize("version", [3, 4, 5])
def test_every_part_of_loc(tmp_path, version):
    mine = link(tmp_path, ours(LINES, dwarf_version=version), name="ours")
    link(tmp_path, gnu(tmp_path, LINES, f"--gdwarf-{version}"), name="theirs")
    assert line_rows(tmp_path / "ours") == line_rows(tmp_path / "theirs") != []
    assert mine.data(".data") == b"\1\2\0"
    assert "No errors" in dwarfdump("--verify", tmp_path / "ours")


def test_a_row_far_behind_relaxable_code(tmp_path):
    program = link(
        tmp_path, ours(f'.file 1 "a"; _start: .loc 1 1; {PAIR}; .space 1 << 17; far: .loc 1 2; nop')
    )
    assert int(line_rows(tmp_path / "program")[1].split()[0], 16) == program.address("far")


@pytest.mark.parametrize("version", [None, 2, 5])
@pytest.mark.parametrize("second_section", ["", ".section .text.b"])
def test_debug_data_for_hand_written_source(tmp_path, version, second_section):
    source = tmp_path / "a.s"
    source.write_text(f""".macro twice; nop; nop; .endm
        .globl _start; .type _start, @function
        _start: {PAIR}
        .p2align 4
        one: twice
        .size _start, . - _start; {second_section}
        two: twice
        three: ret""")
    elf = ours(source, debug=True, dwarf_version=version, debug_prefix_map={str(tmp_path): "/src"})
    program = link(tmp_path, elf)
    addresses = [hex(program.address(name)) for name in ("_start", "one", "two", "three")]
    found = run("llvm-addr2line-22", "-e", tmp_path / "program", *addresses).stdout.split()
    assert found == [f"/src/a.s:{line}" for line in (3, 5, 7, 8)]
    assert "No errors" in dwarfdump("--verify", tmp_path / "program")
    assert '"_start"' in dwarfdump("--debug-info", tmp_path / "program")


def test_a_compilers_own_debug_data_replaces_that_of_the_source():
    source = 'nop; .file 1 "a.c"; .loc 1 5; nop; .section .debug_info; .byte 1'
    assert ours(source, debug=True).contents == ours(source).contents
    source = "nop; .section .debug_info; .byte 1; .section .debug_line; .byte 2"
    assert ours(source, debug=True).contents == ours(source).contents


@pytest.mark.parametrize(
    "source",
    [
        "nop\n.nop 8\n.section .debug_info\n.byte 1",
        'nop\n.section a, "x"\nnop\n.section b, "a"\n.nop',
        '.file "a.s"\n.line 7\nnop\n\nnop\n.linefile 20 "b.s"\nnop',
        '.macro m\n.file "m.s"\n.line 7\nnop\n.endm\nnop\nm\nnop',
        '.irp n, 1, 2\n.file "r.s"\n.line 7\nnop\nnop\n.endr',
        '.file 1 "a.c"\n.loc_mark_labels 1\n.loc 1 5\na: nop\nb: nop\n.loc_mark_labels 0\nc: nop',
        ".loc_mark_labels 1\na:\n.word 0\nb:\nnop\n.data\nc:",
    ],
)
def test_rows_for_written_source_are_those_of_gnu_as(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    gnu(tmp_path, source, "--gdwarf-4")
    ours(tmp_path / "peer.s", debug=True).save(tmp_path / "ours.o")

    def rows(path):
        """With names for the files' numbers."""
        files = dict(re.findall(r'file_names\[ *(\d+)\]:\s+name: "(.*)"', dwarfdump("--debug-line", path)))
        return [[*row[:3], files[row[3]], *row[4:]] for row in map(str.split, line_rows(path))]

    assert rows("ours.o") == rows("peer.o") != []


@pytest.mark.parametrize("version", [1, 3, 4])
def test_versions_of_unwind_tables(tmp_path, version):
    source = """.cfi_sections .debug_frame; .cfi_startproc; .cfi_return_column 200
        nop; .cfi_def_cfa_offset 16; nop; .cfi_endproc"""
    gnu(tmp_path, source, f"--gdwarf-cie-version={version}")
    ours(source, cie_version=version).save(tmp_path / "ours.o")
    mine, theirs = (
        re.findall(r"(?:Version|column|size):.*", dwarfdump("--debug-frame", tmp_path / name))
        for name in ("ours.o", "peer.o")
    )
    assert mine == theirs != []


@pytest.mark.parametrize(
    "source",
    [
        ".cfi_startproc; .cfi_sections .debug_frame; nop; .cfi_endproc",
        ".cfi_startproc; nop; .cfi_endproc; .cfi_sections .debug_frame; .cfi_startproc; nop; .cfi_endproc",
    ],
)
def test_a_late_choice_of_unwind_tables_takes_none_away(tmp_path, source):
    mine, theirs = ours(source), gnu(tmp_path, source)
    assert mine.offsets("32_PCREL", ".eh_frame") == theirs.offsets("32_PCREL", ".eh_frame")
    assert mine.offsets("64", ".debug_frame") == theirs.offsets("64", ".debug_frame")


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_debug_sections(tmp_path, method):
    source = "_start: nop; .section .debug_str; .space 999, 7; .dword _start; .section .debug_tiny; .byte 1"
    elf = ours(source, compress_debug_sections=method)
    assert [elf.section(name).compressed != 0 for name in (".debug_str", ".debug_tiny")] == [True, False]
    linked = link(tmp_path, elf, "ld.lld-22").data(".debug_str")
    assert linked == link(tmp_path, ours(source), "ld.lld-22").data(".debug_str")
