import random

import pytest

from tests.assembler.objects import gnu, ours

COMMON = ["+", "-", "*", "&", "|", "^", "<", "<=", ">", ">=", "==", "!=", "&&", "||"]


def expression(rng, operators, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(
            ["0", "1", "7", "0x80", "012", "1000003", "0x7fffffffffffffff", "0xfedcba9876543210", "seven"]
        )
    left, right, form = (
        expression(rng, operators, depth - 1),
        expression(rng, operators, depth - 1),
        rng.random(),
    )
    if form < 0.15:
        return f"{rng.choice('-~!+')}({left})"
    if form < 0.35:
        return f"({left} {rng.choice(['<<', '>>', '/', '%'])} {rng.randrange(1, 64)})"
    if form < 0.5:
        return f"({left})"
    return f"{left} {rng.choice(operators)} {right}"


@pytest.mark.parametrize(
    ("statement", "operators"),
    [(".dword {}", [*COMMON, "<>", "! 5 *", "!!"]), ("li.d $a0, {}", COMMON)],
    ids=["directives", "operands"],
)
def test_random_expressions_agree_with_gnu_as(tmp_path, statement, operators):
    rng = random.Random(2)
    lines = [statement.format(expression(rng, operators, 4)) for _ in range(1500)]
    source = "seven = 7\n" + "\n".join(lines)
    assert ours(source).words() == gnu(tmp_path, source).words()


def test_forward_references_give_what_backward_ones_do():
    rng = random.Random(3)
    source = "\n".join(f".dword {expression(rng, COMMON, 4)}" for _ in range(300))
    assert ours(f"{source}\nseven = 7").data() == ours(f"seven = 7\n{source}").data()


def test_operands_have_a_conditional():
    assert ours("li.w $a0, 1 ? 2 : 3; li.w $a0, 0 ? 2 : 3").data() == ours("li.w $a0, 2; li.w $a0, 3").data()


def test_an_immediate_may_be_defined_later():
    body = "addi.d $a0, $a0, size * 2; lu12i.w $a0, %abs_hi20(size << 12); bstrpick.d $a0, $a0, 9, 2"
    assert ours(f"{body}; size = 5").data() == ours(f"size = 5; {body}").data()


def test_definitions_chain_without_limit():
    source = "".join(f"s{index} = s{index + 1} + 1\n" for index in range(5000))
    assert ours(f".word s0\n{source}s5000 = 1").words() == [5001]


def test_a_symbol_can_step_from_itself():
    elf = ours("x = y\n" + "x = x + 2\n" * 5000 + ".dword x")
    assert elf.relocations() == [(0, "64", "y", 10_000)]


def test_shared_definitions_are_evaluated_once():
    source = "".join(f"s{index} = s{index + 1} | s{index + 1}\n" for index in range(200))
    assert ours(f".word s0\n{source}s200 = 3").words() == [3]


def test_sums_of_distances_keep_one_pair_for_the_linker():
    elf = ours(".data; .word (b - a) + (far - c), (far - a) - (near - b); a: .word 0; b: c:")
    found = [entry[1:] for entry in elf.relocations(".data")]
    assert found == [("ADD32", "far", 4), ("SUB32", "c", 0), ("ADD32", "far", 4), ("SUB32", "near", 0)]
