import random

import pytest

from larch_relax.arch.relocations import BY_MODIFIER
from larch_relax.assembler.pseudos import ALIASES
from tests.assembler.objects import GNU_LD, gnu, link, llvm, ours
from tests.tools import qemu

LOADS = [
    "la",
    "la.global",
    "la.got",
    "la.local",
    "la.pcrel",
    "la.tls.ie",
    "la.tls.ld",
    "la.tls.gd",
    "la.tls.desc",
]


def same(one, other):
    assert one.words() == other.words()
    assert one.relocations() == other.relocations()


@pytest.mark.parametrize("relax", [True, False])
def test_addresses_and_calls_expand_as_in_gnu_as(tmp_path, relax):
    source = "".join(
        f"{name} $a0, s{index}\n{name} $a0, $t1, s{index}\n" for index, name in enumerate(LOADS[1:])
    )
    source += (
        "la.pcrel $t0, x + 8; la.abs $t0, x - 4; la.tls.le $t0, y; call36 f; tail36 $t0, f; pcaddi $a0, x"
    )
    same(ours(source, relax=relax), gnu(tmp_path, source, "-mrelax" if relax else "-mno-relax"))


@pytest.mark.parametrize(("scope", "form"), [("global", "pcrel"), ("global", "abs"), ("local", "abs")])
def test_the_meaning_of_la_can_be_chosen(tmp_path, scope, form):
    source = "la $a0, x; la.global $a0, x; la.local $a0, x; la.global $a0, $t0, x; la.local $a0, $t0, x"
    theirs = gnu(tmp_path, source, "-mno-relax", f"-mla-{scope}-with-{form}")
    same(ours(source, relax=False, **{f"la_{scope}": form}), theirs)


def test_newer_pseudo_instructions_expand_as_in_llvm(tmp_path):
    source = "call f; tail $t0, f; call30 f; tail30 $t1, f; ud 0; ud 31\n"
    source += "rdcntvl.w $a0; rdcntvh.w $a1; rdcntid.w $a2"
    same(ours(source), llvm(tmp_path, source))


def test_aliases_agree_with_gnu_as(tmp_path):
    samples = {
        "rd": "$a0",
        "rj": "$t1",
        "offs16": "away",
        "cd": "$fcc3",
        "fj": "$f1",
        "fk": "$f2",
        "vd": "$vr1",
        "xd": "$xr2",
        "s10@5": "-7",
    }
    source = "\n".join(
        f"{name} {', '.join(samples[operand] for operand in operands.split())}"
        for name, (_, operands, _) in ALIASES.items()
        if not name.startswith("rdcnt")
    )
    source += "\namswap.w $a0, $a1, $a2, 0; sc.q $a0, $a1, $a2, 0; llacq.w $a0, $a1, 0"
    same(ours(source), gnu(tmp_path, source))


def test_numbers_load_as_in_gnu_as(tmp_path):
    rng = random.Random(4)

    def part(bits):
        return rng.choice([0, (1 << bits) - 1, 1 << bits - 1, rng.getrandbits(bits)])

    values = [part(12) << 52 | part(20) << 32 | part(20) << 12 | part(12) for _ in range(1000)]
    source = "".join(f"li.d $a0, {value:#x}\nli.w $a1, {value & 0xFFFFFFFF}\n" for value in values)
    assert ours(source).words() == gnu(tmp_path, source).words()


def instruction_for(modifier):
    special = {
        "b16": "beq $a0, $a1,",
        "b21": "beqz $a0,",
        "b26": "b",
        "call36": "pcaddu18i $ra,",
        "call30": "pcaddu12i $ra,",
        "desc_call": "jirl $ra, $ra,",
        "desc_ld": "ld.d $ra, $a0,",
        "le_add_r": "add.d $a0, $a0, $tp,",
    }
    by_part = {
        "pcrel_20": "pcaddi $a0,",
        "pcadd_hi20": "pcaddu12i $a0,",
        "pc_hi20": "pcalau12i $a0,",
        "hi20": "lu12i.w $a0,",
        "lo20": "lu32i.d $a0,",
        "hi12": "lu52i.d $a0, $a0,",
        "pc_lo12": "addi.d $a0, $a0,",
        "pcadd_lo12": "addi.d $a0, $a0,",
        "lo12_r": "addi.d $a0, $a0,",
        "lo12": "ori $a0, $a0,",
    }
    return special.get(modifier) or next(text for part, text in by_part.items() if part in modifier)


def test_every_modifier_agrees_with_llvm(tmp_path):
    source = "".join(f"{instruction_for(name)} %{name}(s_{name})\n" for name in BY_MODIFIER)
    source += "bl %plt(f); jirl $ra, $a0, %pc_lo12(f)\n"
    source += "pcalau12i $a0, %pc_hi20(x) + 4; lu12i.w $a0, %abs_hi20(0x12345678)"
    same(ours(source), llvm(tmp_path, source))


@pytest.mark.parametrize(("machine", "features"), [(None, "+relax,+d"), ("la32", "+relax,+d,+32s")])
def test_la32_expands_as_in_llvm(tmp_path, machine, features):
    source = "".join(f"{name} $a0, s{index}\n" for index, name in enumerate(LOADS))
    source += "call f; tail $t0, f; li.w $a0, 0x12345678; la.abs $a0, x; .data; .word x + 1"
    mine, theirs = (
        ours(source, abi="ilp32d", machine=machine),
        llvm(tmp_path, source, bits=32, features=features),
    )

    def meaning(elf):
        return [
            (offset, type, "label" if symbol.startswith(".L") else symbol, addend)
            for name in (".text", ".data")
            for offset, type, symbol, addend in elf.relocations(name)
            if type not in ("RELAX", "MARK_LA")
        ]

    assert (mine.file.elfclass, mine.file["e_flags"], mine.words()) == (32, 0x43, theirs.words())
    assert meaning(mine) == meaning(theirs)


def test_la32_pairs_link_to_the_same_bytes(tmp_path):
    source = "_start: nop; la.pcrel $a0, x + 4; la.got $a1, x; .data; .space 0x1800; .globl x; x: .word 0"
    objects = ours(source, abi="ilp32d", relax=False), llvm(tmp_path, source, bits=32, features="+d")
    mine, theirs = (link(tmp_path, elf, "ld.lld-22").data() for elf in objects)
    assert mine == theirs


@pytest.mark.parametrize("linker", [GNU_LD, "ld.lld-22"])
def test_what_the_peers_refuse_or_disagree_on_runs_right(tmp_path, linker):
    source = """.globl _start
    _start: la.got $t0, table + 8;  ld.d $t0, $t0, 0
            li.d $t1, wide;         li.w $t2, narrow;   la.abs $t3, 5
            la $t4, 7;  la $t5, seven;  sub.d $t4, $t4, $t5;  add.d $t3, $t3, $t4
            sub.d $a0, $t0, $t1;    add.d $a0, $a0, $t2; add.d $a0, $a0, $t3
            sltu $a0, $zero, $a0;   li.w $a7, 93;       syscall 0
            .data
    table:  .dword 0, 0x123456789abcdef0
            wide = 0x123456789abcdef0; narrow = 0xfffffffb; seven = 7"""
    link(tmp_path, ours(source), linker)
    assert qemu(tmp_path / "program").returncode == 0
