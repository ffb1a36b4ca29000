"""An instruction without R_LARCH_RELAX changes only in a sequence that stands alone, and within its range."""

import re

import pytest

from tests.linker.linking import EXIT, START, link, script

UNMARKED = ".option norelax\n"
FAR_APART = "\n.data\n.p2align 8\n.globl one, two\none: .dword 1\n.space 8192\ntwo: .dword 2"
THREAD_LOCAL = '\n.section .tdata,"awT"\n.p2align 3\n.globl one, two\none: .dword 1\ntwo: .dword 2'


def marked(source):
    """As GNU as marks every use of a slot."""
    return re.sub(r"%(got|ie)_pc_\w+\(\w+\)", r"\g<0>; .reloc .-4, R_LARCH_RELAX", source)


def agree(source, folder, options=""):
    """Whether the code leaves the same value in $t2 and $t3."""
    code, _, data = source.partition("---")
    program = f"{START}{code}\nxor $a0, $t2, $t3\nsltu $a0, $zero, $a0{EXIT}{data}"
    return link(program, options=options, verify=False).exit_status(folder) == 0


@pytest.mark.parametrize(
    "kind, data",
    [("got", FAR_APART), ("ie", THREAD_LOCAL), ("ie", THREAD_LOCAL.replace("\ntwo", "\n.space 8192\ntwo"))],
)
def test_one_page_serves_two_slots(kind, data, tmp_path):
    source = f"""pcalau12i $t0, %{kind}_pc_hi20(one)
        ld.d $t1, $t0, %{kind}_pc_lo12(one)
        ld.d $t2, $t0, %{kind}_pc_lo12(two)
        pcalau12i $t0, %{kind}_pc_hi20(two)
        ld.d $t3, $t0, %{kind}_pc_lo12(two) ---{data}"""
    assert agree(source, tmp_path)
    assert agree(marked(source), tmp_path)


@pytest.mark.parametrize("page, load", [("got", "ie"), ("ie", "got")])
def test_one_page_serves_both_kinds_of_slot(page, load, tmp_path):
    symbols = {"got": "_start", "ie": "two"}
    source = f"""pcalau12i $t0, %{page}_pc_hi20({symbols[page]})
        ld.d $t1, $t0, %{page}_pc_lo12({symbols[page]})
        ld.d $t2, $t0, %{load}_pc_lo12({symbols[load]})
        pcalau12i $t3, %{load}_pc_hi20({symbols[load]})
        ld.d $t3, $t3, %{load}_pc_lo12({symbols[load]}) ---{THREAD_LOCAL}"""
    assert agree(marked(source), tmp_path)


def test_halves_that_stand_apart_change_only_if_marked():
    source = "pcalau12i $t0, %ie_pc_hi20(two)\nmove $t2, $t3\nld.d $t1, $t0, %ie_pc_lo12(two)"
    assert link(START + source + THREAD_LOCAL).mnemonics() == ["pcalau12i", "move", "ld.d"]
    assert link(START + marked(source) + THREAD_LOCAL).mnemonics() == ["move", "ori"]


def test_branch_without_a_relocation_enters_a_pair(tmp_path):
    source = f"""{UNMARKED}pcalau12i $t2, %got_pc_hi20(two)
        b 8
        pcalau12i $t2, %got_pc_hi20(two)
        ld.d $t2, $t2, %got_pc_lo12(two)
        la.pcrel $t3, two ---{FAR_APART}"""
    assert agree(source, tmp_path)


def test_unmarked_ori_keeps_its_source_register(tmp_path):
    source = f"la.got $t0, k\n{UNMARKED}li.w $t1, 0x7000\nori $t2, $t1, %abs_lo12(k)\nli.w $t3, 0x7005"
    assert agree(source, tmp_path, "--defsym=k=5")


def test_unmarked_access_keeps_its_index(tmp_path):
    source = f"""lu12i.w $t0, %le_hi20_r(one)
        add.d $t0, $t0, $tp, %le_add_r(one)
        addi.d $t3, $t0, %le_lo12_r(one)
        addi.d $t3, $t3, 8
        {UNMARKED}lu12i.w $t0, %le_hi20_r(one)
        add.d $t0, $t0, $tp, %le_add_r(one)
        addi.d $t0, $t0, 8
        addi.d $t2, $t0, %le_lo12_r(one) ---{THREAD_LOCAL}"""
    assert agree(source, tmp_path)


def test_a0_is_written_inside_a_descriptor_call(tmp_path):
    source = f"""pcalau12i $t0, %desc_pc_hi20(two)
        addi.d $t0, $t0, %desc_pc_lo12(two)
        ld.d $ra, $t0, %desc_ld(two)
        addi.d $a0, $sp, 0
        jirl $ra, $ra, %desc_call(two)
        move $t2, $a0
        li.w $t3, 8 ---{THREAD_LOCAL}"""
    assert agree(source, tmp_path)


@pytest.mark.parametrize("value", [0x800000001FE001E0, 0x80000000, 0x100000000])
@pytest.mark.parametrize("marks", ["", UNMARKED])
def test_wide_constant_beside_its_absolute_form(value, marks, tmp_path):
    assert agree(f"{marks}la.got $t2, uart\nla.abs $t3, uart", tmp_path, f"--defsym=uart={value}")


@pytest.mark.parametrize("output", ["-static", "-pie --no-dynamic-linker", "-shared -Bsymbolic"])
def test_script_leaves_unmarked_loads_alone(output, tmp_path):
    layout = script(tmp_path, "SECTIONS { . = 0x10000; .text : { *(.text) } }")
    program = link(START + UNMARKED + "la.got $t0, _start", options=[*output.split(), *layout])
    assert program.mnemonics() == ["pcalau12i", "ld.d"]


def test_retreat_is_a_note_that_fatal_warnings_ignores(tmp_path):
    layout = script(
        tmp_path, 'SECTIONS { .text : { *(.text) } ASSERT(SIZEOF(.text) == 8, "two instructions") }'
    )
    [note] = link(START + "la.pcrel $a0, _start", options=[*layout, "--fatal-warnings"]).result.warnings
    assert (note.severity, note.details) == ("note", ("  two instructions",))


def test_wide_constant_is_no_retreat():
    assert link(START + "la.got $a0, k", options="--defsym=k=0x9000000000000000").result.warnings == []
