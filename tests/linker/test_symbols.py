"""Which definition wins, what is dropped, and what the user is told."""

import pytest

import larch_relax
from larch_relax.elf.reader import ElfFile
from tests.linker.linking import START, failure, link, obj

USE = START + "nop\n.data\npointer: .dword x\n"


def defining(value, binding="globl"):
    return f".data\n.{binding} x\nx: .dword {value}"


def in_group(value):
    header = '.section .text.f,"axG",@progbits,f,comdat\n.weak f\n'
    return header + f"f: .cfi_startproc\n.Lf: break {value}\n.cfi_endproc\n"


@pytest.mark.parametrize(
    ("definitions", "value"),
    [
        ([defining(1, "weak"), defining(2)], 2),
        ([defining(1, "weak"), defining(2, "weak")], 1),
        ([".comm x, 8, 8", defining(2)], 2),
    ],
)
def test_strongest_then_first_definition_wins(definitions, value):
    assert link(USE, *definitions).number("x") == value


def test_common_symbols_take_the_largest_size_and_alignment():
    program = link(USE, ".bss\n.byte 0\n.comm x, 4, 64", ".comm x, 24, 4", options="--warn-common")
    assert (program.symbols()["x"]["st_size"], program.address("x") % 64) == (24, 0)
    assert "common symbol `x` is merged" in str(program.result.warnings[0])


def test_sort_common():
    program = link(START + "nop\n.comm a, 1, 1\n.comm b, 16, 16", options="--sort-common")
    assert program.address("b") < program.address("a")


def test_duplicate_names_both_definitions():
    message = failure(USE, defining(1), defining(2))
    assert message.splitlines() == [
        "<input 3>:(.data+0x0): error: duplicate symbol `x`",
        "  defined in <input 2>:(.data+0x0)",
        "  defined in <input 3>:(.data+0x0)",
    ]
    assert link(USE, defining(1), defining(2), options="-z muldefs").number("x") == 1


def test_equal_constants_are_no_duplicates():
    assert link(USE, ".globl x\nx = 5", ".globl x\nx = 5").number("pointer") == 5
    assert "duplicate" in failure(USE, ".globl x\nx = 5", ".globl x\nx = 6")


def test_undefined_names_who_wanted_it_together_with_other_faults():
    message = failure(START + "bl y", *[".data\n.dword x"] * 6, START)
    assert "duplicate symbol `_start`" in message
    assert "<input 1>:(.text+0x0): error: undefined symbol `y`" in message
    assert "also used in <input 3>:(.data+0x0)" in message
    assert "and in 2 more sections" in message


@pytest.mark.parametrize(("used", "defined"), [("f", "_Z1fi"), ("_Z1fi", "f")])
def test_undefined_hints_at_extern_c(used, defined):
    message = failure(START + f"bl {used}", f".globl {defined}\n{defined}: ret")
    assert 'is an extern "C" missing?' in message
    assert "f(int)" in message


def test_names_cannot_drive_the_terminal():
    assert "`\\x1b[2J`" in failure(START + 'bl "\x1b[2J"')


def test_undefined_can_be_let_through():
    assert link(USE, options="--unresolved-symbols=ignore-all", verify=False).number("pointer") == 0
    assert len(link(USE, options="--warn-unresolved-symbols", verify=False).result.warnings) == 1
    assert "error: undefined" in failure(USE, options="--warn-unresolved-symbols --fatal-warnings")
    assert "undefined symbol `z`" in failure(START + "nop", options="--require-defined=z")
    assert "undefined symbol `z`" in failure(START + 'nop\n.section .debug_info,""\n.dword z')


def test_wrap():
    wrapper = ".globl __wrap_x\n.data\n__wrap_x: .dword __real_x"
    program = link(USE, wrapper, defining(1), options="--wrap=x", verify=False)
    assert program.number("pointer") == program.address("__wrap_x")
    assert program.number("__wrap_x") == program.address("x")


def test_first_comdat_group_stays_with_its_unwind_record():
    debug = '.section .debug_ranges,""\n.dword .Lf\n.section .debug_info,""\n.dword .Lf + 4'
    program = link(START + "bl f\n" + in_group(1), in_group(2) + debug, options="--eh-frame-hdr")
    assert program.code()[1:] == ["break 1"]
    assert program.section(".eh_frame_hdr").data()[8:12] == b"\1\0\0\0"
    assert program.section(".debug_ranges").data() == (1).to_bytes(8, "little")
    assert program.section(".debug_info").data() == bytes(8)


def test_reference_into_a_dropped_group_is_refused():
    assert "(.text.f), which is discarded" in failure(START + in_group(1), in_group(2) + ".text\nb .Lf")


def test_linkonce():
    once = '.section .gnu.linkonce.t.f,"ax"\n.globl f\nf: ret'
    assert link(START + "bl f", once, once).mnemonics() == ["bl", "ret"]


def test_sizes_follow_the_deletions():
    source = START + "la.pcrel $a0, _start\n.p2align 4\nret\n.size _start, . - _start"
    assert link(source).symbols()["_start"]["st_size"] == 20


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"local", "hidden"}),
        ("-X", {"local", "hidden"}),
        ("-x", {"hidden"}),
        ("--discard-none", {"local", "hidden", ".Llabel"}),
    ],
)
def test_local_symbols(options, expected):
    source = (
        START + "local: b .Llabel\n.Llabel: la.pcrel $a0, local\n.globl hidden\n.hidden hidden\nhidden: ret"
    )
    symbols = link(source, options=options, keep_locals=True).symbols()
    assert {name for name, symbol in symbols.items() if symbol["st_info"]["bind"] == "STB_LOCAL"} == expected


def test_strip():
    source = START + 'nop\n.section .debug_info,""\n.byte 1'
    assert [bool(link(source, options="-S").section(name)) for name in (".debug_info", ".symtab")] == [
        False,
        True,
    ]
    assert [bool(link(source, options="-s").section(name)) for name in (".debug_info", ".symtab")] == [
        False,
        False,
    ]


def test_entry():
    source = START + "nop\n.globl other\nother: nop"
    assert (program := link(source, options="-e other")).elf["e_entry"] == program.address("other")
    assert link(source, options="-e 0x1234").elf["e_entry"] == 0x1234
    program = link("nop", verify=False)
    assert program.elf["e_entry"] == program.section(".text")["sh_addr"]
    assert "entry symbol `_start` is not defined" in str(program.result.warnings[0])


GARBAGE = f"""
.section .text.start,"ax"
{START}bl used
la.pcrel $a0, __start_table
.section .text.used,"ax"
used: ret
.section .text.unused,"ax"
.globl unused
unused: bl nowhere
.section .text.kept,"axR"
kept: ret
.section .text.init,"ax"
initialiser: ret
.section .init_array,"aw",@init_array
.dword initialiser
.section table,"a"
entry: .word 1
.section other_table,"a"
other_entry: .word 2
.section .about,"ao",@progbits,used,unique,1
about_used: .byte 1
.section .about,"ao",@progbits,unused,unique,2
about_unused: .byte 2
"""


def test_gc_sections():
    program = link(GARBAGE, options="--gc-sections --print-gc-sections")
    assert set(program.symbols()) - {"_edata", "__bss_start", "_end"} == {
        "_start",
        "used",
        "kept",
        "initialiser",
        "entry",
        "about_used",
        "__start_table",
    }
    assert "removing unused section <input 1>:(.text.unused)" in program.result.listing
    assert "undefined symbol `nowhere`" in failure(GARBAGE, options="--gc-sections -u unused")
    assert "undefined symbol `nowhere`" in failure(GARBAGE, options="--gc-sections --defsym=alias=unused")


def test_constructors_run_in_the_order_of_their_priorities():
    lists = """
        .section .init_array,"aw",@init_array
        .dword 5
        .section .ctors,"aw"
        .dword 7, 6
        .section .init_array.00200,"aw",@init_array
        .dword 3
        .section .ctors.65434,"aw"
        .dword 2, one"""
    program = link(START + "nop" + lists, options="--defsym=one=1", verify=False)
    assert list(program.section(".init_array").data()[::8]) == [1, 2, 3, 5, 6, 7]


def test_equal_strings_tails_and_constants_are_shared():
    def source(*strings):
        texts = ", ".join(f'"{text}"' for text in strings)
        constants = '.section .rodata.cst4,"aM",@progbits,4\n.word 1, 1'
        return f'.section .rodata.str1.1,"aMS",@progbits,1\n.asciz {texts}\n{constants}'

    program = link(START + "nop", source("world", "hello"), source("hello", "ld"))
    assert program.section(".rodata").data() == b"world\0hello\0\1\0\0\0"


def test_mixed_abis_are_refused_by_name():
    assert "its ABI is lp64s, but that of <input 1> is lp64d" in failure(
        START + "nop", obj("nop", abi="lp64s")
    )
    assert "this file is 32-bit, but <input 1> is 64-bit" in failure(START + "nop", obj("nop", abi="ilp32d"))
    assert "but -m elf32loongarch is 32-bit" in failure(START + "nop", options="-m elf32loongarch")
    assert link(START + "nop", obj(".data\n.word 1", abi="lp64s")).elf["e_flags"] == 0x43


@pytest.mark.parametrize(
    ("note", "options", "flags"),
    [("", "", 6), ("x", "", 7), ("x", "-z noexecstack", 6), ("", "-z execstack", 7)],
)
def test_stack(note, options, flags):
    program = link(START + f'nop\n.section .note.GNU-stack,"{note}"', options=options)
    assert program.segments("PT_GNU_STACK")[0]["p_flags"] == flags


@pytest.mark.parametrize("options", ["", "-r"])
def test_more_sections_than_a_header_can_count(options):
    count = 66_000
    source = START + "la.pcrel $a0, last\n" + "".join(f'.section s{n},"a"\n.word {n}\n' for n in range(count))
    image = larch_relax.link([obj(source + ".globl last\nlast: .word 0x5a5a")], options=options.split()).image
    file = ElfFile("output", larch_relax.link([image]).image if options else image)
    last = file.symbols.names().index(b"last")
    assert len(file.sections.type) > count
    assert bytes(file.contents(file.symbols.section[last]))[4:] == b"\x5a\x5a\0\0"
