"""An undefined weak symbol is 0, by every kind of reference and in every kind of output."""

import pytest

from tests.linker.linking import EXIT, START, link

STATIC_PIE = "-pie --no-dynamic-linker"
OUTPUTS = ["", "--no-relax", "-Ttext=0x10000", STATIC_PIE, "-pie", "-shared"]
ADDRESSES = {
    "GOT": "la.got $a0, w",
    "GOT, extreme": "la.got $a0, $t0, w",
    "absolute": "la.abs $a0, w",
    "page": "la.pcrel $a0, w",
    "page, addend": "la.pcrel $a0, w + 0x900\nli.w $t0, 0x900\nsub.d $a0, $a0, $t0",
    "extreme": "la.pcrel $a0, $t0, w",
    "extreme, addend": "la.pcrel $a0, $t0, w + 0x180000900\nli.d $t0, 0x180000900\nsub.d $a0, $a0, $t0",
    "pcaddi": "pcaddi $a0, %pcrel_20(w)",
    "pcaddi, addend": "pcaddi $a0, %pcrel_20(w + 8)\naddi.d $a0, $a0, -8",
    "pcaddu12i": "1: pcaddu12i $a0, %pcadd_hi20(w)\naddi.d $a0, $a0, %pcadd_lo12(1b)",
    "word": "la.pcrel $a0, 1f\nld.d $a0, $a0, 0\n.pushsection .data\n1: .dword w\n.popsection",
}
JUMPS = [
    "beq $a0, $a1, w",
    "bnez $a0, w",
    "bcnez $fcc0, w",
    "b w",
    "bl w",
    "call36 w",
    "tail36 $t0, w",
    "call30 w",
]
THREAD_LOCAL = [f"la.tls.{model} $a0, w" for model in ("le", "ie", "gd", "ld", "desc")]


@pytest.mark.parametrize("output", ["", "--no-relax", STATIC_PIE])
def test_address_is_null(output, tmp_path):
    checks = "".join(f"{code}\nor $s0, $s0, $a0\n" for code in ADDRESSES.values())
    source = f"{START}.weak w\nmove $s0, $zero\n{checks}sltu $a0, $zero, $s0{EXIT}"
    assert link(source, options=output).exit_status(tmp_path) == 0


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("reference", [*ADDRESSES.values(), *JUMPS])
def test_hidden_one_needs_no_loader(reference, output):
    linked = link(f"{START}.weak w\n.hidden w\n{reference}", options=output)
    assert linked.relocations(".rela.dyn") + linked.relocations(".rela.plt") == []


@pytest.mark.parametrize("output", OUTPUTS[:-1])
@pytest.mark.parametrize("reference", [*ADDRESSES.values(), *JUMPS, *THREAD_LOCAL])
def test_program_links(reference, output):
    assert link(f"{START}.weak w\n{reference}", options=output).result.warnings == []


def test_conditional_branch_leads_to_itself():
    assert link(f"{START}.weak w\nbnez $a0, w\nbeq $a0, $a1, w").code() == ["bnez $a0, 0", "beq $a0, $a1, 0"]
