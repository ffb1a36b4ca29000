"""Every relocation type, against lld, and each one's range check."""

import pytest

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target, Use
from tests.linker.linking import START, Output, failure, link, obj, script
from tests.tools import run

LAYOUT = """SECTIONS {
  .text 0x10000 : { *(.text) }
  .data 0x1a87c : { *(.data) }
  .tdata : { *(.tdata) }
  .got 0x2fff8 : { *(.got) }
}"""
SYMBOLS = """
.data
.globl near, local_storage
near: .word 0
.section .tdata,"awT"
.space 0x1834
local_storage: .word 0
"""
STATIC = [
    row
    for row in r.BY_NUMBER.values()
    if row.use in (Use.REPLACE, Use.ACCUMULATE) and row.field.size and row.target is not Target.PARTNER
]
# lld lacks the 24-bit pair, on which GNU ld aborts, and for these others does not always use the first slot.
WITHOUT_A_PEER = {
    r.ADD24: 0xC0000000 | 0x018385 + 0x1A884,
    r.SUB24: 0xC0000000 | (0x018385 - 0x1A884) % (1 << 24),
    r.TLS_IE_PC_LO12: 0xC0000385 | 0xFF8 << 10,
    r.TLS_LD_HI20: 0xC0000005 | 0x2F << 5,
    r.TLS_GD_HI20: 0xC0000005 | 0x2F << 5,
    r.TLS_DESC_PCADD_HI20: 0xC0000005 | 0x20 << 5,
}
WITH_ABI = [(row, "lp64d") for row in STATIC]
WITH_ABI += [(row, "ilp32d") for row in STATIC if "64" not in row.name and row is not r.CALL36]


def source_for(row):
    is_tls = row.target in (Target.TP, Target.IE, Target.GD, Target.DESC)
    symbol = "local_storage" if is_tls else "near" if row.target is Target.GOT else "near + 8"
    place = '.section .debug_info,""\n' if row in (r.TLS_DTPREL32, r.TLS_DTPREL64) else ""
    # With these bits around a field, no linker takes the word for an instruction that it could change.
    return f"{START}nop\n{place}here: .reloc ., {row.name}, {symbol}\n.word 0xc0018385, 0xc0000027\n{SYMBOLS}"


@pytest.mark.parametrize(("row", "abi"), WITH_ABI, ids=lambda value: getattr(value, "name", value))
def test_gives_the_bytes_that_lld_gives(row, abi, tmp_path):
    source = obj(source_for(row), abi=abi)
    (tmp_path / "a.o").write_bytes(source)
    # Only in a library does lld keep these slots, and a library cannot hold their absolute forms.
    is_shared = row.target is Target.DESC or row in (r.TLS_IE_PC_HI20, r.TLS_IE_PC_LO12)
    options = [*script(tmp_path, LAYOUT), "--no-relax", *["-shared"] * is_shared]
    if is_shared and row.value is r.absolute and not row.name.endswith("LO12"):
        assert "rebuild" in failure(source, options=options)
        return
    ours = link(source, options=options, verify=False)
    if row in WITHOUT_A_PEER:
        assert ours.number("here", 4) == WITHOUT_A_PEER[row]
        return
    run("ld.lld-22", *options, "a.o", "-o", "peer", cwd=tmp_path)
    name = ".debug_info" if ours.section(".debug_info") else ".text"
    assert (
        ours.section(name).data().hex() == Output((tmp_path / "peer").read_bytes()).section(name).data().hex()
    )


CHECKED = [row for row in STATIC if row.reach and row.target in (Target.SYMBOL, Target.CALL)]


@pytest.mark.parametrize("row", CHECKED, ids=lambda row: row.name)
def test_range_is_checked_at_both_ends(row):
    source = f"{START}.reloc ., {row.name}, k\n.word 0, 0"
    base = 0x10000 if row.is_pc_relative else 0
    low, high, multiple = row.reach
    if row.value is r.page_delta:
        low, high = low - 0x800, high - 0x800

    def options(value):
        return f"-Ttext=0x10000 --defsym=k={base + value}"

    for value in (low, high):
        assert link(source, options=options(value), verify=False).section(".text")["sh_size"] == 8
    for value in (low - multiple, high + multiple):
        message = failure(source, options=options(value))
        assert f"<input 1>:(.text+0x0): error: {row.name} against `k` is out of range" in message
        assert f"{row.reach.low}..{row.reach.high}" in message
    if multiple > 1:
        assert "is not a multiple of 4" in failure(source, options=options(2))


def test_upper_halves_lift_the_range_check():
    source = START + "la.abs $a0, k\nla.pcrel $a1, $t0, k"
    assert len(link(source, options="--defsym=k=0x9000000000200123").code()) == 9


def test_all_faults_are_reported():
    message = failure(START + "bl k\nbl k\n.data\n.word k", options="--defsym=k=0x900000000")
    assert [line.split(":")[1] for line in message.splitlines()] == [
        "(.text+0x0)",
        "(.text+0x4)",
        "(.data+0x0)",
    ]


def test_old_medium_model_call():
    source = START + "pcalau12i $ra, %pc_hi20(f)\njirl $ra, $ra, %pc_lo12(f)\n.space 0x900\n.globl f\nf: ret"
    assert link(source, options="-Ttext=0x10000").code(count=2)[1] == f"jirl $ra, $ra, {0x908 - 0x1000:#x}"
    assert [row[1:3] for row in link(source, options="-shared").relocations(".rela.plt")] == [
        ("JUMP_SLOT", "f")
    ]


def test_several_terms_add_up_in_one_field():
    terms = "".join(
        f".reloc sum, R_LARCH_{kind}32, {name}\n"
        for kind, name in zip(["ADD", "SUB"] * 2, "abcd", strict=True)
    )
    options = "--defsym=a=100 --defsym=b=20 --defsym=c=7 --defsym=d=1"
    assert link(f"{START}nop\n.data\nsum: .word 1\n{terms}", options=options).number("sum", 4) == 87


def with_type(number):
    source = bytearray(obj(START + ".reloc ., R_LARCH_32, _start\n.word 0"))
    source[Output(bytes(source)).section(".rela.text")["sh_offset"] + 8] = number
    return bytes(source)


@pytest.mark.parametrize(
    ("source", "clue"),
    [
        (with_type(22), "ABI version 0; rebuild it"),
        (with_type(101), "unknown relocation type 101"),
        (with_type(250), "unknown relocation type 250"),
        (with_type(3), "R_LARCH_RELATIVE is for a dynamic loader"),
        (with_type(2), "R_LARCH_64 lies outside its section"),
        (START + ".reloc ., R_LARCH_GOT_PC_HI20, _start + 4\nnop", "cannot have an addend"),
        (START + ".reloc ., R_LARCH_TLS_LE_HI20, _start\nnop", "needs a thread-local symbol"),
        (START + "la.pcrel $a0, local_storage" + SYMBOLS, "cannot refer to a thread-local symbol"),
        (START + ".reloc ., R_LARCH_PCADD_LO12, _start\nnop", "must name the label of a PCADD_HI20"),
        (START + 'nop\n.section .debug_x,""\n.reloc ., R_LARCH_GOT_HI20, _start\nnop', "is not loaded"),
        (START + ".reloc ., R_LARCH_ALIGN, 8\nnop\nnop", "not a power of two less 4"),
        (START + ".reloc ., R_LARCH_ALIGN, 12\nnop", "run past the end"),
        (START + ".reloc ., R_LARCH_ALIGN, 4\nret", "does not stand on NOPs"),
        (START + ".reloc ., R_LARCH_ALIGN, 4\n" * 2 + "nop", "overlap"),
        (START + ".reloc ., R_LARCH_ALIGN, 4\n.reloc ., R_LARCH_ABS_LO12, _start\nnop", "patches its NOPs"),
        (START + ".p2align 3\n.byte 0\n.reloc ., R_LARCH_ALIGN, 4\n.word 0x03400000", "needs 7 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_is_refused(source, clue):
    assert clue in failure(source)


def test_only_a_section_symbols_addend_follows_its_byte():
    source = f"""{START}la.pcrel $a0, _start
        nop
        .data
        by_section: .reloc ., R_LARCH_64, .text + 8
        .dword 0
        by_name: .reloc ., R_LARCH_64, _start + 8
        .dword 0
        biased: .reloc ., R_LARCH_64_PCREL, .text + 8
        .dword 0"""
    program = link(source)
    start = program.address("_start")
    assert (program.number("by_section"), program.number("by_name")) == (start + 4, start + 8)
    assert (program.address("biased") + program.number("biased")) % (1 << 64) == start + 8


def test_section_symbol_picks_its_string_after_merging():
    source = f"""{START}nop
        .section .rodata.str1.1,"aMS",@progbits,1
        .asciz "same", "same", "other"
        .data
        distance: .reloc ., R_LARCH_64_PCREL, .rodata.str1.1 + 10
        .dword 0"""
    program = link(source, verify=False)
    assert (
        program.read((program.address("distance") + program.number("distance")) % (1 << 64), 6) == b"other\0"
    )


def test_emitted_relocations_are_those_of_the_shortened_code():
    source = f"""{START}la.got $a0, near
        .p2align 4
        .Lhere: call36 _start
        .section .debug_line,""
        .half .Lhere - _start
        .reloc ., R_LARCH_64, .text + 8
        .dword 0{SYMBOLS}"""
    program = link(source, options="--emit-relocs")
    start = program.address("_start")
    assert program.relocations(".rela.text") == [
        (start, "PCREL20_S2", "near", 0),
        (start + 16, "B26", "_start", 0),
    ]
    assert program.relocations(".rela.debug_line") == [
        (0, "ADD16", ".Lhere", 0),
        (0, "SUB16", "_start", 0),
        (2, "64", "", 4),
    ]


def test_emitted_pcadd_halves_keep_their_label():
    program = link(START + "la.pcrel $a0, near" + SYMBOLS, options="-q", abi="ilp32s", machine="la32r")
    (high_at, _, high, _), (_, low_type, label, _) = program.relocations(".rela.text")
    assert (high, low_type, program.address(label)) == ("near", "PCADD_LO12", high_at)
