import pytest

from larch_relax import LarchError, check
from tests.inspect.programs import (
    CLANG,
    GCC,
    SAMPLES,
    edited,
    link_with,
    linked_sample,
    parse,
    sample,
    save,
    text,
    with_header,
)
from tests.tools import FIXTURES, run

MARK = ".reloc ., R_LARCH_RELAX"
NOPS = "nop; nop; nop"
SKIP_16_BYTES = ".word 0x50001000"

HAZARDS = [
    (f".reloc ., R_LARCH_ALIGN, 8; {NOPS}", "align-malformed", 0, "not a power of two less 4"),
    (f"x: .reloc ., R_LARCH_ALIGN, x + 1; {NOPS}", "align-malformed", 0, "2^1"),
    ("nop; .reloc ., R_LARCH_ALIGN, 12; nop; ret; nop", "align-not-nops", 4, "not all NOPs"),
    (".reloc ., R_LARCH_ALIGN, 12; nop", "align-not-nops", 0, "past the end"),
    (".byte 1; .reloc ., R_LARCH_ALIGN, 4; .word 0x03400000", "align-misplaced", 1, "multiple of 4"),
    (".data; .reloc ., R_LARCH_ALIGN, 4; .word 0x03400000", "align-misplaced", 0, "not executable"),
    (f".reloc ., R_LARCH_ALIGN, x + 4; {NOPS}; .data; x:", "align-symbol", 0, "is in .data"),
    (f".reloc ., R_LARCH_ALIGN, x + 4; {NOPS}", "align-symbol", 0, "undefined"),
    (f"{MARK}; nop", "relax-misfit", 0, "marks no relocation"),
    (
        f".reloc ., R_LARCH_PCALA_LO12, x; {MARK}; ld.d $t0, $t0, 0",
        "relax-misfit",
        0,
        "`ld.d $t0, $t0, 0` for addi",
    ),
    (f".reloc ., R_LARCH_GOT_PC_HI20, x; {MARK}; lu12i.w $t0, 0", "relax-misfit", 0, "for pcalau12i"),
    ("pcaddu18i $ra, %call36(f); jirl $ra, $t0, 0", "relax-misfit", 0, "same register"),
    (
        "add.d $t0, $t0, $tp, %le_add_r(x); .reloc ., R_LARCH_TLS_LE_LO12_R, x; ld.w $t0, $t0, 0",
        "relax-partial",
        4,
        "not marked",
    ),
    (
        "la.pcrel $t0, x; nop; .data; .reloc ., R_LARCH_64, .text + 8; .dword 0",
        "stale-addend",
        0,
        ".text+0x8",
    ),
    (".globl f; f: la.pcrel $t0, x; nop; .reloc ., R_LARCH_B26, f + 8; b 0", "stale-addend", 12, "f+0x8"),
    (f".globl f; f: {SKIP_16_BYTES}; la.pcrel $t0, x; nop; ret", "fixed-branch", 0, "to 0x10"),
    (
        f".reloc ., R_LARCH_PCALA_HI20, x; {MARK}; pcalau12i $t0, 0;"
        f"half: .reloc ., R_LARCH_PCALA_LO12, x; {MARK}; addi.d $t0, $t0, 0; b half",
        "split-pair",
        8,
        "half is the second half",
    ),
    (".reloc ., R_LARCH_GOT_PC_HI20, x + 4; pcalau12i $t0, 0", "got-addend", 0, "addend"),
    (
        ".data; .reloc ., R_LARCH_64, x; .reloc . + 7, R_LARCH_ADD8, x; .dword 0",
        "overlap",
        7,
        "8 bytes of R_LARCH_64",
    ),
    (
        ".data; .reloc ., R_LARCH_ADD32, x; .reloc ., R_LARCH_SUB16, x; .dword 0",
        "overlap",
        0,
        "R_LARCH_SUB16",
    ),
    (
        ".data; .reloc ., R_LARCH_ADD_ULEB128, x; .reloc . + 2, R_LARCH_ADD8, x; .byte 128, 128, 0",
        "overlap",
        2,
        "3 bytes",
    ),
    (".reloc ., R_LARCH_CALL36, x; .reloc . + 4, R_LARCH_B26, x; nop; nop", "overlap", 4, "R_LARCH_CALL36"),
    (
        f".reloc ., R_LARCH_ALIGN, 12; .reloc . + 8, R_LARCH_32, x; {NOPS}",
        "overlap",
        8,
        "12 bytes of padding",
    ),
    (
        f".reloc ., R_LARCH_ALIGN, 12; .reloc . + 4, R_LARCH_ALIGN, 4; {NOPS}",
        "overlap",
        4,
        "4 bytes of padding",
    ),
    (".data; .reloc ., R_LARCH_RELATIVE, 4; .dword 0", "unknown-type", 0, "dynamic loader"),
]


@pytest.mark.parametrize("source, kind, offset, words", HAZARDS)
def test_each_hazard_is_found_alone(source, kind, offset, words):
    (finding,) = check(text(source))
    assert (finding.kind, finding.offset) == (kind, offset)
    assert words in finding.message


@pytest.mark.parametrize(
    "source",
    [
        "nop; la.pcrel $t0, x; .data; .reloc ., R_LARCH_64, .text + 4; .dword 0",
        ".data; .word x; .reloc ., R_LARCH_ADD8, x; .reloc ., R_LARCH_SUB8, y; .byte 0",
        f".globl f; f: ret; table: {SKIP_16_BYTES}; la.pcrel $t0, x; nop; ret",
        f".globl f; f: {SKIP_16_BYTES}; {NOPS}; la.pcrel $t0, x",
        "la.pcrel $t0, x; .bss; .zero 64; .reloc ., R_LARCH_NONE, x; .zero 4",
        (FIXTURES / "hazards/biased-addend.s").read_text(),
    ],
)
def test_what_only_looks_like_a_hazard(source):
    assert check(text(source)) == []


def test_rows_that_cannot_be_applied():
    data = text("nop; bl f")
    row = parse(data).get_section_by_name(".rela.text")["sh_offset"]
    assert [finding.kind for finding in check(edited(data, row, b"\6"))] == ["outside-section"]
    assert "type 101" in check(edited(data, row + 8, b"\x65"))[0].message


@pytest.mark.parametrize("compiler", [GCC, [*CLANG, "-mtls-dialect=desc"]])
def test_compiled_code_is_clean(tmp_path, compiler):
    run(*compiler, "-O2", "-g", "-fPIC", "-c", SAMPLES / "features.c", "-o", tmp_path / "a.o")
    assert check([tmp_path / "a.o", sample(debug=True), sample("la32.s", abi="ilp32d")]) == []


REFUSED = [
    ("mold", "nop; .p2align 4, , 8"),
    ("mold", "pcaddi $t0, %pcrel_20(_start)"),
    ("lld", ".reloc ., R_LARCH_ALIGN, 0; nop"),
    ("lld", ".reloc ., R_LARCH_ADD24, _start; .word 0"),
    ("gnu", "call30 _start"),
]


@pytest.mark.parametrize("peer, source", REFUSED)
def test_what_a_peer_refuses(tmp_path, peer, source):
    path = save(tmp_path / "a.o", text(f".globl _start; _start: {source}"))
    assert check(path) == []
    assert [finding.kind for finding in check(path, peer=peer)] == ["peer-refuses"]
    assert link_with(peer, tmp_path / "a", path, check=False) is None


@pytest.mark.parametrize(
    "peer, objects",
    [
        ("gnu", [text((FIXTURES / "hazards/call-link-register.s").read_text())]),
        ("mold", [with_header(text("nop; .p2align 4"), ".text", sh_addralign=4)]),
        ("mold", [text("la.got $t0, odd"), text(".data; .byte 0; .globl odd; odd: .byte 0")]),
    ],
)
def test_what_a_peer_gets_wrong(peer, objects):
    assert [finding.kind for finding in check(objects, peer=peer)] == ["peer-mislinks"]
    assert check(objects, peer="lld") == []


def test_wrong_arguments():
    with pytest.raises(ValueError, match="gnu, lld, mold"):
        check(sample(), peer="gold")
    with pytest.raises(LarchError, match="not a relocatable object"):
        check(linked_sample())
