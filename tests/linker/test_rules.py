"""Each relaxation: when it applies, what it leaves, and when it must not."""

import pytest

from tests.linker.linking import EXIT, START, failure, link, script

DATA = "\n.data\n.p2align 3\n.globl near\nnear: .dword 7\n.byte 0\nodd: .byte 9\n"
FAR = '\n.section far,"aw"\n.globl page, distant\npage: .dword 0\ndistant: .dword 7\n'
FAR_AWAY = "--section-start=far=0x130000000"
TLS = """
.section .tbss,"awT",@nobits
.globl small, medium, round, large
.space 8
small: .space 0x1000 - 8
round: .space 8
medium: .space 0x10000
large: .space 8
"""
WEAK = "\n.weak missing\n"


def marked(*rows):
    """Instructions, each under a relocation with a mark."""
    return "".join(f".reloc ., R_LARCH_{kind}\n.reloc ., R_LARCH_RELAX\n{text}\n" for kind, text in rows)


def from_tp(symbol, *accesses):
    setup = f"lu12i.w $t0, %le_hi20_r({symbol})\nadd.d $t0, $t0, $tp, %le_add_r({symbol})\n"
    return setup + "".join(f"{access} $a0, $t0, %le_lo12_r({symbol})\n" for access in accesses)


UNMARKED = ".option norelax\n"
CASES = {
    "pair": ("la.pcrel $a0, near", "", "pcaddi"),
    "pair, no relaxation": ("la.pcrel $a0, near", "--no-relax", "pcalau12i addi.d"),
    "pair, odd target": ("la.pcrel $a0, odd", "", "pcalau12i addi.d"),
    "pair, far": ("la.pcrel $a0, distant", FAR_AWAY, "pcalau12i addi.d"),
    "pair, far page": ("la.pcrel $a0, page", FAR_AWAY, "pcalau12i"),
    "pair, unmarked": (UNMARKED + "la.pcrel $a0, near", "", "pcalau12i addi.d"),
    "pair, two registers": (
        marked(("PCALA_HI20, near", "pcalau12i $t0, 0"), ("PCALA_LO12, near", "addi.d $a0, $t0, 0")),
        "",
        "pcalau12i addi.d",
    ),
    "pair, two addends": (
        marked(("PCALA_HI20, near", "pcalau12i $a0, 0"), ("PCALA_LO12, near+4", "addi.d $a0, $a0, 0")),
        "",
        "pcalau12i addi.d",
    ),
    "pair, entered": ("1: la.pcrel $a0, near\n.reloc ., R_LARCH_B26, 1b+4\nb 0", "", "pcalau12i addi.d b"),
    "GOT": ("la.got $a0, near", "", "pcaddi"),
    "GOT, odd target": ("la.got $a0, odd", "", "pcalau12i addi.d"),
    "GOT, far": ("la.got $a0, distant", FAR_AWAY, "pcalau12i addi.d"),
    "GOT, unmarked": (UNMARKED + "la.got $a0, near", "", "pcalau12i addi.d"),
    "GOT, unmarked and placed by hand": (UNMARKED + "la.got $a0, near", "-Ttext=0x10000", "pcalau12i ld.d"),
    "GOT, beyond 2 GiB": ("la.got $a0, distant", "--section-start=far=0x900000000", "pcalau12i ld.d"),
    "GOT, no relaxation": ("la.got $a0, near", "--no-relax", "pcalau12i ld.d"),
    "GOT, preemptible": ("la.got $a0, near", "-shared", "pcalau12i ld.d"),
    "GOT, bound": ("la.got $a0, near", "-shared -Bsymbolic", "pcaddi"),
    "GOT, slot's address": (
        "pcalau12i $a0, %got_pc_hi20(near)\naddi.d $a0, $a0, %got_pc_lo12(near)",
        "",
        "pcalau12i addi.d",
    ),
    "GOT, weak": ("la.got $a0, missing", "", "ori"),
    "GOT, small constant": ("la.got $a0, k", "--defsym=k=0xfff", "ori"),
    "GOT, negative constant": ("la.got $a0, k", "--defsym=k=-8", "addi.w"),
    "GOT, round constant": ("la.got $a0, k", "--defsym=k=0x1fe00000", "lu12i.w"),
    "GOT, constant": ("la.got $a0, k", "--defsym=k=0x1fe001e0", "lu12i.w ori"),
    "GOT, constant in a PIE": ("la.got $a0, k", "--defsym=k=5 -pie", "ori"),
    "GOT, wide constant": ("la.got $a0, k", "--defsym=k=0x9000000000000000", "pcalau12i ld.d"),
    "weak address": ("la.pcrel $a0, missing", "", "lu12i.w addi.d"),
    "call": ("call36 _start", "", "bl"),
    "tail call": ("tail36 $t0, _start", "", "b"),
    "call30": ("call30 _start", "", "bl"),
    "call, far": ("call36 page", "--section-start=far=0x200000000", "pcaddu18i jirl"),
    "call, other link register": ("pcaddu18i $t0, %call36(_start)\njirl $t0, $t0, 0", "", "pcaddu18i jirl"),
    "call through the PLT": ("call36 elsewhere", "-shared", "bl"),
    "weak call": ("call36 missing", "", "jirl"),
    "weak call, unmarked": (UNMARKED + "call36 missing", "", "lu12i.w jirl"),
    "weak branch": ("bl missing", "", "jirl"),
    "near $tp": (from_tp("small", "ld.b", "addi.d"), "", "ld.b addi.d"),
    "words from $tp": (from_tp("medium", "ld.d", "st.w"), "", "ldptr.d stptr.w"),
    "bytes from $tp": (from_tp("medium", "ld.d", "ld.b"), "", "lu12i.w add.d ld.d ld.b"),
    "far from $tp": (from_tp("large", "ld.d"), "", "lu12i.w add.d ld.d"),
    "offset without $tp": (
        "lu12i.w $a0, %le_hi20_r(small)\naddi.d $a0, $a0, %le_lo12_r(small)",
        "",
        "lu12i.w addi.d",
    ),
    "LE": ("la.tls.le $a0, small", "", "ori"),
    "LE, round": ("la.tls.le $a0, round", "", "lu12i.w"),
    "LE, large": ("la.tls.le $a0, large", "", "lu12i.w ori"),
    "LE of 64 bits": (
        marked(
            ("TLS_LE_HI20, small", "lu12i.w $a0, 0"),
            ("TLS_LE_LO12, small", "ori $a0, $a0, 0"),
            ("TLS_LE64_LO20, small", "lu32i.d $a0, 0"),
            ("TLS_LE64_HI12, small", "lu52i.d $a0, $a0, 0"),
        ),
        "",
        "ori",
    ),
    "IE": ("la.tls.ie $a0, small", "", "ori"),
    "IE, large": ("la.tls.ie $a0, large", "", "lu12i.w ori"),
    "IE, unmarked": (UNMARKED + "la.tls.ie $a0, small", "", "lu12i.w ori"),
    "IE in a library": ("la.tls.ie $a0, small", "-shared", "pcalau12i ld.d"),
    "GD": ("la.tls.gd $a0, small", "-shared", "pcaddi"),
    "LD": ("la.tls.ld $a0, small", "", "pcaddi"),
    "descriptor": ("la.tls.desc $a0, small", "", "ori"),
    "descriptor, large": ("la.tls.desc $a0, large", "", "lu12i.w ori"),
    "descriptor, no relaxation": ("la.tls.desc $a0, small", "--no-relax", "nop nop lu12i.w ori"),
    "descriptor, extreme": ("la.tls.desc $a0, $t0, small", "", "nop nop nop nop add.d lu12i.w ori"),
    "descriptor in a library": ("la.tls.desc $a0, small", "-shared", "pcaddi ld.d jirl"),
    "descriptor beside IE": (
        "la.tls.desc $a0, small\nla.tls.ie $a1, small",
        "-shared",
        "pcalau12i ld.d pcalau12i ld.d",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_left(case):
    source, options, expected = CASES[case]
    program = link(
        START + source + DATA + FAR + TLS + WEAK, options=options, verify=case != "pair, two addends"
    )
    assert program.mnemonics() == expected.split()


@pytest.mark.parametrize(
    "value", [0, 1, 0xFFF, 0x1000, 0x1001, -1, -0x800, -0x801, 0x7FFFFFFF, 1 << 31, -(1 << 31)]
)
def test_constant_from_the_got_has_its_value(value, tmp_path):
    source = f"{START}la.got $t0, k\nli.d $t1, {value}\nxor $a0, $t0, $t1\nsltu $a0, $zero, $a0{EXIT}"
    assert link(source, options=f"--defsym=k={value}").exit_status(tmp_path) == 0


def test_slot_goes_with_its_last_use():
    both = START + "la.got $a0, near\nla.got $a0, $t0, odd" + DATA
    assert link(both).section(".got")["sh_size"] == 8
    assert link(both, options="--no-relax").section(".got")["sh_size"] == 16
    relaxed = link(START + "la.got $a0, near" + DATA, options="-pie")
    assert relaxed.section(".got") is None
    assert relaxed.relocations(".rela.dyn") == []


def test_strings_that_pairs_name_are_put_on_a_word_boundary():
    strings = (
        '\n.section .rodata.str1.1,"aMS",@progbits,1\n.La: .asciz "a"\n.Lb: .asciz "bc"\n.Lc: .asciz "d"'
    )
    source = START + "la.pcrel $a0, .Lc" + strings
    assert link(source).mnemonics() == ["pcaddi"]
    assert link(source).section(".rodata").data() == b"a\0bc\0\0\0\0d\0"
    assert link(source, options="--no-relax").section(".rodata").data() == b"a\0bc\0d\0"


@pytest.mark.parametrize("section", [".rodata", ".data", ".bss"])
def test_input_order_holds_however_large_the_program_is(section):
    sizes = {"first": 8, "large": 8192, "last": 8, "heap": 4 << 20}
    parts = [f".section {section}\n.globl {name}\n{name}: .space {size}" for name, size in sizes.items()]
    program = link(START + "la.pcrel $a0, first\nla.pcrel $a0, last", *parts)
    assert sorted(sizes, key=program.address) == list(sizes)


def test_sort_section_holds_however_large_the_program_is():
    sizes = {"c": 8, "b": 8192, "a": 8, "d": 4 << 20}
    parts = "".join(f".section .rodata.{name}\n{name}: .space {size}\n" for name, size in sizes.items())
    program = link(START + "ret\n" + parts, options="--sort-section=name")
    assert sorted(sizes, key=program.address) == sorted(sizes)


def test_shrinking_is_held_back_where_it_would_strand_a_branch():
    """The branch reaches only while the pair before it is long. Another section still shrinks."""
    source = f"""{START}la.pcrel $a0, _start
        beq $a0, $a1, target
        .section .text.other,"ax"
        la.pcrel $a0, _start
        .section fixed,"ax"
        .globl target
        target: ret"""
    program = link(source, options=f"-Ttext=0x10000 --section-start=fixed={0x10008 + 0x1FFFC:#x}")
    assert program.mnemonics() == ["pcalau12i", "addi.d", "beq", "pcaddi"]
    assert program.result.report.totals.left_long == {"held back": 1}


def test_shrinking_is_given_up_where_the_script_forbids_it(tmp_path):
    options = script(tmp_path, 'SECTIONS { .text : { *(.text) } ASSERT(SIZEOF(.text) == 8, "moved") }')
    assert link(START + "la.pcrel $a0, _start", options=options).mnemonics() == ["pcalau12i", "addi.d"]


def test_overflow_is_reported_as_it_is_after_shrinking(tmp_path):
    options = script(tmp_path, "MEMORY { rom (rx) : org = 0, len = 4 } SECTIONS { .text : { *(.text) } }")
    assert "overflows by 4 bytes" in failure(START + "la.pcrel $a0, _start\n" * 2, options=options)


def test_solver_ends_when_each_site_pushes_the_next_out_of_range(tmp_path):
    """Each pair is in range only while all those before it are short, and the first never is."""
    count, lines = 300, []
    for index in range(count):
        lines.append(f"la.pcrel $t0, low + {4 * index}")
    lines[0] = "la.pcrel $t0, low - 4"
    source = START + "\n".join(lines) + "\nmove $a0, $zero" + EXIT + '.section below,"a"\nlow: .word 0'
    program = link(source, options="-Ttext=0x400000 --section-start=below=0x200000")
    assert program.mnemonics().count("pcalau12i") == count


LA32 = {
    "address": ("la.pcrel $a0, near", "", "pcaddu12i addi.w"),
    "GOT": ("la.got $a0, near", "", "pcaddu12i addi.w"),
    "GOT, preemptible": ("la.got $a0, near", "-shared", "pcaddu12i ld.w"),
    "IE": ("la.tls.ie $a0, large", "", "lu12i.w ori"),
    "GD": ("la.tls.gd $a0, small", "-shared", "pcaddu12i addi.w"),
    "call": ("call _start", "", "bl"),
    "call through the PLT": ("call elsewhere", "-shared", "bl"),
}


@pytest.mark.parametrize("case", LA32)
def test_la32_reduced(case):
    source, options, expected = LA32[case]
    data = DATA.replace(".dword", ".word")
    program = link(START + source + data + TLS, options=options, abi="ilp32s", machine="la32r")
    assert (program.elf.elfclass, program.mnemonics()) == (32, expected.split())


def test_la32_addresses_wrap():
    source = START + 'la.pcrel $a0, top\nla.abs $a1, top\n.section high,"a"\ntop: .word top'
    program = link(
        source, options="-Ttext=0x1000 --section-start=high=0xfffff000", abi="ilp32d", machine="la32"
    )
    assert program.mnemonics() == ["pcaddi", "lu12i.w", "ori"]
    assert program.number("top", 4) == 0xFFFFF000
