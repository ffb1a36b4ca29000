"""No distance goes stale under any linker, and no more is frozen than that takes."""

import random

import pytest

from tests.assembler.objects import LINKERS, link, ours
from tests.tools import FIXTURES, qemu

PAIR = "la.pcrel $a0, _start"


def marked_pairs(elf):
    marks = set(elf.offsets("RELAX"))
    return [offset in marks for offset in elf.offsets("PCALA_HI20")]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize(
    "name",
    [
        "fill-align",
        "org-after-relax",
        "odd-bytes-align",
        "distance-as-constant",
        "option-norelax",
        "label-diff",
        "eh-frame",
    ],
)
def test_hazards_run_right_under_other_linkers(tmp_path, name, linker):
    link(tmp_path, ours(FIXTURES / f"hazards/{name}.s"), linker, "--eh-frame-hdr")
    assert qemu(tmp_path / "program").returncode == 0


@pytest.mark.parametrize(
    "use",
    [
        ".data; .word (b - a) / 4",
        ".data; .word (b - a) + (b - a)",
        ".data; .sleb128 b - a",
        ".data; .space b - a",
        ".data; .fill (b - a) / 4, 4",
        ".data; .org b - a",
        ".data; .octa b - a",
        ".data; t: .size t, b - a",
        ".data; n = b - a; t: .size t, n",
        "t: .size t, b - a",
        ".if b - a == 8; .endif",
        ".rept b - a; .endr",
        "addi.d $a0, $a0, b - a",
        "li.w $a0, b - a",
        "lu12i.w $a0, %abs_hi20(b - a)",
        ".globl size; size = b - a",
        "size = b - a; ori $a0, $zero, size",
        ".data; .dword a + 8",
        "b b - 8",
        "entry = a + 8",
    ],
)
def test_a_distance_used_as_a_number_freezes_only_its_stretch(tmp_path, use):
    elf = ours(f"_start: {PAIR}; a: {PAIR}; b: {PAIR}; c:\n{use}")
    assert marked_pairs(elf) == [True, False, True]
    program = link(tmp_path, elf)
    places = [program.address(name) for name in ("_start", "a", "b", "c")]
    assert [place - places[0] for place in places] == [0, 4, 12, 16]


@pytest.mark.parametrize(
    ("use", "pair"),
    [
        (".byte b - a", "8"),
        (".half b - a + 1", "16"),
        ("size = b - a; .word size", "32"),
        (".dword later; later = b - a", "64"),
        (".uleb128 b - a", "_ULEB128"),
    ],
)
def test_a_distance_that_relocations_can_express_freezes_nothing(use, pair):
    elf = ours(f"_start: a: {PAIR}; b: .size a, b - a; .data; {use}")
    assert marked_pairs(elf) == [True]
    assert [entry[1:3] for entry in elf.relocations(".data")] == [(f"ADD{pair}", "b"), (f"SUB{pair}", "a")]


def test_a_distance_over_nothing_that_shrinks_is_a_number():
    elf = ours(f"_start: {PAIR}; a: nop; b a; b: {PAIR}; .data; .word b - a; .uleb128 b - a")
    assert (elf.data(".data"), elf.relocations(".data"), elf.offsets("B26")) == (b"\x08\0\0\0\x08", [], [])


@pytest.mark.parametrize(
    ("source", "marks"),
    [
        ("P; .p2align 4, 0; a: P", [False, True]),
        ("P; .p2align 4, 0; P", [True, True]),
        ("P; .p2align 4, 0; P; .p2align 4; a:", [True, True]),
        ("P; .p2align 5; P; .p2align 4, 0; a: P", [True, False, True]),
        ("P; .p2align 3; P; .p2align 4, 0; a: P", [False, False, True]),
        ("P; .p2align 5,,8; P; .p2align 4, 0; a: P", [False, False, True]),
        ("P; .p2align 4; P; .option norelax; .p2align 4; .option relax; P", [True, False, True]),
        (
            "P; .subsection 1; .option norelax; .p2align 4; .option relax; P; .subsection 0; P",
            [False, False, True],
        ),
        ("P; .p2align 4; P; a: .p2align 3; b: P; .if b - a; .endif", [True, False, True]),
        ("P; .p2align 4; P; .org 64; P", [False, False, True]),
        ("P; a: P; .org a + 16; P", [True, False, True]),
        ("P; b 12; P; P", [True, False, True]),
        ("P; P; b .-8; P", [True, False, True]),
        ("P; pcaddi $a0, 3; P; P", [True, False, True]),
        ("a: P; b: .section .debug_x; .dword b - 4", [True]),
    ],
)
def test_how_far_back_a_stretch_reaches(source, marks):
    assert marked_pairs(ours("_start: " + source.replace("P", PAIR))) == marks


def test_half_of_a_call_or_a_thread_local_access_freezes_all_of_it():
    elf = ours("""pcaddu18i $ra, %call36(f); a: jirl $ra, $ra, 0; b: .if b - a; .endif
        lu12i.w $a0, %le_hi20_r(t); add.d $a0, $a0, $tp, %le_add_r(t); c: ld.w $a0, $a0, %le_lo12_r(t); d:
        .if d - c; .endif; lu12i.w $a0, %le_hi20_r(other)""")
    assert elf.offsets("RELAX") == [20]


def test_marks_written_with_reloc_count_and_freeze_too():
    access = ".reloc ., R_LARCH_RELAX; pcalau12i $a0, %ie_pc_hi20"
    source = f"a: {access}(s); b: {access}(t); c: .reloc ., R_LARCH_RELAX; nop; d: .data; .word b - a"
    assert [entry.type for entry in ours(source).relocations()] == 2 * ["TLS_IE_PC_HI20", "RELAX"] + ["RELAX"]
    assert len(ours(source).relocations(".data")) == 2
    assert ours(source + "; .word (d - b) / 4").offsets("RELAX") == [0]


@pytest.mark.parametrize("between", ["nop", ".p2align 6", "beqz $a0, far", ".org . + 4", ".space late"])
def test_a_leb_has_room_for_whatever_its_distance_comes_to(tmp_path, between):
    sizes = range(96, 136, 4)
    source = "".join(f"a{size}: {PAIR}; .space {size}; {between}; b{size}:\n" for size in sizes)
    source += ".data\n" + "".join(f".balign 4; .uleb128 b{size} - a{size}\n" for size in sizes)
    program = link(tmp_path, ours(f"_start: {source}.balign 4; .text; .space 1 << 22; far: late = 8"))
    numbers = [word & 0x7F | (word >> 8 << 7 if word & 0x80 else 0) for word in program.words(".data")]
    assert numbers == [program.address(f"b{size}") - program.address(f"a{size}") for size in sizes]


class RandomProgram:
    """Code with everything that depends on distances, and what must hold of it once it is linked."""

    def __init__(self, rng, name):
        self.rng, self.name = rng, name
        self.lines = [f'.section .text.{name},"ax"', f"{name}_0:"]
        self.count = 1
        self.rules = []
        steps = (
            [self.code] * 8 + [self.align] * 3 + [self.distance] * 2 + [self.org, self.space, self.subsection]
        )
        for _ in range(25):
            rng.choice(steps)()

    def label(self):
        self.lines.append(f"{self.name}_{self.count}:")
        self.count += 1
        return f"{self.name}_{self.count - 1}"

    def code(self):
        self.lines.append(self.rng.choice([PAIR, PAIR, "call36 _start", "nop"]))
        self.label()

    def subsection(self):
        self.lines.append(f".subsection {self.rng.randrange(3)}")

    def align(self):
        rng = self.rng
        boundary, limit = 1 << rng.randrange(2, 7), rng.choice([0, 0, 0, 3, 8, 20])
        self.lines.append(rng.choice(["", "", ".byte 1"]) if not limit else "")
        before = self.label()
        directive = f".balign {boundary}, {rng.choice(['', '', '0'])}, {limit}"
        self.lines.append(
            rng.choice(["{}", "{}", ".option push; .option norelax; {}; .option pop"]).format(directive)
        )
        after = self.label()

        def rule(at, _):
            needed = -at(before) % boundary
            return at(after) - at(before) == (0 if 0 < limit < needed else needed)

        self.rules.append(rule)

    def distance(self):
        one, other = (f"{self.name}_{self.rng.randrange(self.count)}" for _ in range(2))
        form = self.rng.choice(["{} - {}", "({} - {}) * 1"])
        self.lines.append(".pushsection .data")
        cell = f"cell_{self.name}_{len(self.rules)}"
        self.lines += [f"{cell}: .dword {form.format(one, other)}", ".popsection"]
        self.rules.append(lambda at, read: read(at(cell)) == at(one) - at(other))

    def org(self):
        start = self.label()
        self.code()
        self.lines.append(f".org {start} + 24")
        end = self.label()
        self.rules.append(lambda at, _: at(end) - at(start) == 24)

    def space(self):
        start = self.label()
        first = f"{self.name}_{self.count}"
        self.lines.append(f".space {self.name}_{self.count + 1} - {first}")
        self.label()
        self.code()
        last = f"{self.name}_{self.count - 1}"
        self.rules.append(lambda at, _: at(first) - at(start) == at(last) - at(first))


@pytest.mark.parametrize("linker", LINKERS)
def test_random_programs_hold_after_linking(tmp_path, linker):
    rng = random.Random(7)
    programs = [RandomProgram(rng, f"p{index}") for index in range(150)]
    elf = ours("\n".join(["_start: nop", *(line for program in programs for line in program.lines)]))
    linked = link(tmp_path, elf, linker)
    data, base = linked.data(".data"), linked.section(".data")["sh_addr"]

    def read(address):
        return int.from_bytes(data[address - base : address - base + 8], "little", signed=True)

    broken = [
        program for program in programs if not all(rule(linked.address, read) for rule in program.rules)
    ]
    assert ["\n".join(program.lines) for program in broken[:1]] == []
    assert sum(word >> 25 == 0x0C for word in linked.words()) > 100, (
        "pairs outside the stretches still shrink"
    )


@pytest.mark.parametrize("linker", LINKERS)
def test_sizes_and_symbols_hold_no_stale_distance(tmp_path, linker):
    elf = ours(f""".globl _start; _start: alias = _start; {PAIR}; a: {PAIR}; b: {PAIR}; c: nop
        .size _start, c - _start; .size alias, c - _start; kept = b - a; changed = c - a
        .data; table: .size table, b - a; .space 8""")
    assert marked_pairs(elf) == [True, False, True]
    program = link(tmp_path, elf, linker)
    start, a, b, c = map(program.address, ("_start", "a", "b", "c"))
    sizes = [program.symbols[name]["st_size"] for name in ("_start", "alias", "table")]
    assert sizes == [c - start, c - start, b - a] == [16, 16, 8]
    assert program.address("kept") == b - a
    assert "changed" not in program.symbols
