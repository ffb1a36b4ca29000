"""Links that a peer gets wrong, and right ones that are then damaged."""

import random
import struct

import pytest

from larch_relax import LarchError, check_linked, link
from tests.inspect.programs import (
    GCC,
    SAMPLES,
    drive,
    edited,
    file_offset,
    flipped,
    link_with,
    linked_sample,
    llvm_mc,
    parse,
    sample,
    save,
    symbol,
    text,
    with_header,
)
from tests.tools import FIXTURES, qemu, run

NOP = bytes.fromhex("00004003")


def findings(program, source=None):
    return check_linked(program, source or sample(debug=True)).findings


def kinds(program, source=None):
    return {finding.kind for finding in findings(program, source)}


def section_offset(program, name):
    return parse(program).get_section_by_name(name)["sh_offset"]


@pytest.mark.parametrize(
    "name, peer, kind",
    [
        ("range-grows", "mold", "wrong-target"),
        ("marked-load", "lld", "wrong-effect"),
        ("call-link-register", "gnu", "wrong-effect"),
        ("section-symbol-addend", "lld", "wrong-target"),
    ],
)
def test_faults_of_peers(tmp_path, name, peer, kind):
    source = llvm_mc(FIXTURES / f"hazards/{name}.s", tmp_path / "a.o")
    program = link_with(peer, tmp_path / "a", source)
    assert qemu(program, check=False, cwd=tmp_path).returncode != 0
    assert kinds(program, source) == {kind}


def test_mold_rounds_a_got_load_of_an_odd_address(tmp_path):
    source = save(
        tmp_path / "a.o",
        text(".globl _start, odd; _start: la.got $t0, odd; .data; .p2align 2; .byte 0; odd: .byte 0"),
    )
    (finding,) = findings(link_with("mold", tmp_path / "a", source), source)
    assert "should reach odd" in finding.message


@pytest.mark.parametrize(
    "label, bits, kind, words",
    [
        ("pair", 1 << 5, "wrong-target", "should reach number"),
        ("pair", 1, "changed-code", "became something else"),
        ("far", 1 << 5, "wrong-target", "should reach number"),
        ("far", 2, "wrong-effect", "overwrite another register"),
        ("apart", 1 << 30, "wrong-effect", "became"),
        ("plain", 1 << 10, "changed-code", "`ori $t2, $zero, 7` is missing; `ori $t2, $zero, 6`"),
        ("branch", 1 << 10, "wrong-target", "should reach bad"),
        ("branch", 1 << 26, "changed-code", "`bne"),
        ("call", 1 << 26, "wrong-effect", "the effect of `jirl $ra, $ra, 0`"),
        ("near", 1 << 10, "wrong-target", "should reach local"),
        ("string", 1 << 12, "wrong-target", "the contents of .Lgreeting"),
        ("ie", 1 << 12, "wrong-target", "far_tls"),
        ("gd", 1 << 6, "wrong-effect", "a module number and an offset"),
        ("desc", 1 << 12, "wrong-target", "near_tls"),
        ("inline", 1 << 6, "wrong-target", "should reach number"),
        ("number", 1, "changed-data", "2a 00 00 00 became 2b 00 00 00"),
        ("pointer", 4, "wrong-target", "should reach aligned"),
        ("length", 4, "wrong-distance", "quit - _start"),
        ("length", 0x80, "changed-data", "became"),
    ],
)
def test_one_changed_word(label, bits, kind, words):
    program = linked_sample()
    found = [
        finding
        for finding in findings(flipped(program, file_offset(program, label), bits))
        if finding.kind == kind
    ]
    assert words in found[0].message
    assert found[0].address == symbol(program, label)["st_value"]


@pytest.mark.parametrize("linker", ["gnu", "lld", "mold", "ours"])
def test_any_changed_bit_of_the_code(tmp_path, linker):
    source = save(tmp_path / "a.o", sample())
    program = link_with(linker, tmp_path / "a", source).read_bytes()
    start, size = file_offset(program, "_start"), symbol(program, "_start")["st_size"]
    rng = random.Random(linker)
    for offset in range(start, start + size, 4):
        # Bits 22 and 23 can turn an instruction that adds nothing into another that adds nothing.
        bit = rng.choice([*range(22), *range(24, 32)])
        assert findings(flipped(program, offset, 1 << bit), source), f"{offset - start:#x}, bit {bit}"


@pytest.mark.parametrize("linker", ["gnu", "lld", "mold", "ours"])
@pytest.mark.parametrize("visibility", ["", ".hidden f"])
def test_small_function_whose_symbol_turned_local(tmp_path, linker, visibility):
    sources = [
        f'.file "a.c"; .globl f; {visibility}; f: break 1; ret',
        '.file "b.c"; .globl _start; _start: bl f',
    ]
    objects = [save(tmp_path / f"{number}.o", text(source)) for number, source in enumerate(sources)]
    program = link_with(linker, tmp_path / "a", *objects).read_bytes()
    assert kinds(flipped(program, file_offset(program, "f"), 2), objects[0]) == {"changed-code"}


def test_lost_instruction():
    program = linked_sample()
    start, end = file_offset(program, "plain"), file_offset(program, "call")
    result = check_linked(edited(program, start, program[start + 4 : end] + NOP), sample(debug=True))
    assert "`ori $t2, $zero, 7` is missing" in result.findings[0].message
    assert any("lined up" in row.reason and row.bytes for row in result.unverified)
    # The walk goes on at the next symbol.
    assert result.verified.references > 20


def test_padding_that_was_left_whole():
    source = ".globl _start; _start: break 1; break 2; {}; break 3; break 4"
    program = link([text(source.format("nop; nop; nop") + "; .p2align 4", relax=False)]).image
    (finding,) = findings(program, text(source.format(".p2align 4")))
    assert finding.kind == "broken-boundary"
    assert "should be 8 bytes of NOPs, but is 12" in finding.message


def test_padding_that_is_not_nops():
    source = text(".globl _start; _start: break 1; .p2align 4; break 2")
    program = link([source]).image
    assert kinds(flipped(program, file_offset(program, "_start") + 8, 1 << 29), source) == {"broken-boundary"}


def test_misaligned_section():
    source = text(".globl _start, x; _start: ret; .data; x: .word 1")
    program = link([text(".data; .word 0"), source]).image
    assert kinds(program, with_header(source, ".data", sh_addralign=64)) == {"broken-boundary"}


def test_branch_that_had_no_relocation():
    source = text(".globl _start; _start: .word 0x50000c00; la.pcrel $t0, _start; break 1; break 2")
    (finding,) = findings(link([source]).image, source)
    assert "has no relocation" in finding.message


def test_section_that_is_cut_short():
    assert "lost-bytes" in kinds(with_header(linked_sample(), ".data", sh_size=8))


@pytest.mark.parametrize("member, change, words", [(8, 4, "is here, but"), (16, 4, "bytes long")])
def test_symbol_table(member, change, words):
    program = linked_sample()
    table = parse(program).get_section_by_name(".symtab")
    row = [entry.name for entry in table.iter_symbols()].index("threads")
    at = table["sh_offset"] + 24 * row + member
    (finding,) = findings(
        edited(program, at, struct.pack("<Q", struct.unpack_from("<Q", program, at)[0] + change))
    )
    assert finding.kind == "wrong-symbol"
    assert words in finding.message


@pytest.mark.parametrize("member, kind", [(8, "lost-unwind"), (12, "wrong-distance"), (16, "changed-unwind")])
def test_unwind_table(member, kind):
    program = linked_sample()
    cie = section_offset(program, ".eh_frame")
    first_fde = cie + 4 + struct.unpack_from("<I", program, cie)[0]
    assert kinds(flipped(program, first_fde + member, 4)) == {kind}


def test_constructor():
    program = linked_sample()
    assert kinds(flipped(program, section_offset(program, ".init_array"), 4)) == {"wrong-target"}


def test_every_dynamic_relocation_of_a_pie():
    program = linked_sample("-pie", "--no-relax")
    table = parse(program).get_section_by_name(".rela.dyn")
    rows = [row for row, entry in enumerate(table.iter_relocations()) if not entry["r_info_sym"]]
    assert len(rows) >= 3
    for at in (table["sh_offset"] + 24 * row for row in rows):
        assert findings(flipped(program, at + 16, 8))
        assert findings(edited(program, at + 8, bytes(4)))


def test_pointer_that_does_not_move_with_the_program():
    program = linked_sample("-pie")
    table, place = parse(program).get_section_by_name(".rela.dyn"), symbol(program, "pointer")["st_value"]
    row = [entry["r_offset"] for entry in table.iter_relocations()].index(place)
    program = edited(program, table["sh_offset"] + 24 * row + 8, bytes(4))
    program = edited(
        program, file_offset(program, "pointer"), struct.pack("<Q", symbol(program, "aligned")["st_value"])
    )
    assert any("aligned moves with the program" in finding.message for finding in findings(program))


def test_stubs_and_slots(tmp_path):
    run(*GCC, "-O2", "-fPIC", "-c", SAMPLES / "features.c", cwd=tmp_path)
    source = tmp_path / "features.o"
    program = drive("lld", tmp_path / "a.so", "-shared", source).read_bytes()
    for table in parse(program).iter_sections("SHT_RELA"):
        names = [
            parse(program).get_section(table["sh_link"]).get_symbol(row["r_info_sym"]).name
            for row in table.iter_relocations()
        ]
        for name in {"shared_function", "shared_counter", "shared_tls", "chosen", "printf"} & set(names):
            r_info_symbol = table["sh_offset"] + 24 * names.index(name) + 12
            other = struct.pack("<I", table.get_relocation(names.index(name))["r_info_sym"] % 2 + 1)
            assert any(
                name in finding.message for finding in findings(edited(program, r_info_symbol, other), source)
            )


def test_call_that_skips_its_resolver(tmp_path):
    source = text(".globl _start, f; _start: bl f; .type f, @gnu_indirect_function; f: ret")
    program = link_with("gnu", tmp_path / "a", save(tmp_path / "a.o", source)).read_bytes()
    assert findings(program, source) == []
    (finding,) = findings(
        edited(program, file_offset(program, "_start"), struct.pack("<I", 0x54000400)), source
    )
    assert "what the resolver f returns" in finding.message


def test_comdat_function(tmp_path):
    source = tmp_path / "a.o"
    run(*GCC, "-O2", "-fPIC", '-DNAME="a"', "-DENTRY=first", "-c", SAMPLES / "copies.cc", "-o", source)
    program = drive("lld", tmp_path / "a.so", "-shared", source).read_bytes()
    assert kinds(flipped(program, file_offset(program, "_ZN3BoxIiE3sumEi"), 1), source)


def test_segments(tmp_path):
    program = linked_sample()
    segments = [segment["p_type"] for segment in parse(program).iter_segments()]
    loads = [64 + 56 * row for row, kind in enumerate(segments) if kind == "PT_LOAD"]
    code = next(at for at in loads if program[at + 4] & 1)
    assert "not executable" in findings(flipped(program, code + 4, 1))[0].message
    assert "no segment loads it" in findings(flipped(program, code + 8, 8))[0].message
    # Starts the last segment in the page of the code, but with other bytes of the file.
    address, size = (
        struct.unpack_from("<Q", program, code + 16)[0],
        struct.unpack_from("<Q", program, code + 32)[0],
    )
    covering = edited(program, loads[-1] + 8, struct.pack("<QQQQ", 0x1000 + size, *[address + size] * 2, 8))
    assert any("replaces bytes" in finding.message for finding in findings(covering))


def test_stripped_program_is_not_passed():
    assert kinds(linked_sample("-s")) == {"nothing-verified"}


def test_wrong_kinds_of_file():
    with pytest.raises(LarchError, match="not an executable"):
        check_linked(sample(), sample())
    with pytest.raises(LarchError, match="not a relocatable object"):
        check_linked(linked_sample(), linked_sample())
    with pytest.raises(LarchError, match="outside the bytes of its section"):
        check_linked(linked_sample(), with_header(sample(), ".text", sh_size=8))


def test_a_page_that_serves_two_slots(tmp_path):
    source = text("""
        .globl _start, one, two; _start: pcalau12i $t0, %got_pc_hi20(one); ld.d $t1, $t0, %got_pc_lo12(one)
        ld.d $t2, $t0, %got_pc_lo12(two); .data; one: .dword 1; two: .dword 2""")
    program = link_with("lld", tmp_path / "a", save(tmp_path / "a.o", source)).read_bytes()
    assert check_linked(program, source).verified.references == 2
    (finding,) = findings(flipped(program, file_offset(program, "_start") + 8, 8 << 10), source)
    assert (finding.offset, "two" in finding.message) == (8, True)
