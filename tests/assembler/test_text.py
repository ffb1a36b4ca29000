"""Reading text in place: the cache of its stretches, and lines that stand in the middle of it."""

import random
from bisect import bisect_left

import pytest
from librt.vecs import vec
from mypy_extensions import i64

from larch_relax import LarchError, assemble
from larch_relax.assembler.model import count_below
from larch_relax.assembler.options import Options
from larch_relax.assembler.reader import Expansion, Reader
from larch_relax.assembler.report import Report
from larch_relax.assembler.sources import SourceFile, Sources
from larch_relax.assembler.text import NOT_ASCII, TextCache, codes_of
from tests.assembler.objects import ours


def test_each_character_has_one_code():
    text = "a?\0\x7f\x80é\xff龙\udc80\udcff\ufeff\U0001f409z"
    assert list(codes_of(text)[: len(text) + 1]) == [min(ord(letter), NOT_ASCII) for letter in text + "\n"]


def test_the_cache_may_forget_a_key_but_never_takes_it_for_another():
    rng, cache, hits = random.Random(1), TextCache(3), 0
    stems = ["".join(rng.choices("ab\0", k=length)) for length in range(26)]
    keys = [
        stem[:at] + odd + stem[at:] for stem in stems for at in (0, 7, 25) for odd in ("", "\0", "é", "ü")
    ]
    for _ in range(20_000):
        key, before = rng.choice(keys), "x" * rng.randrange(9)
        place = codes_of(before + key + rng.choice(["", "a", "#b"])), len(before), len(before + key)
        found = cache.get(*place)
        assert found in (None, key)
        hits += found is not None
        if found is None:
            cache.put(*place, key)
    assert hits > 3000


@pytest.mark.parametrize("count", [5, 5000])
def test_a_cleared_cache_holds_nothing(count):
    cache = TextCache(1)
    places = [(codes_of(str(number)), 0, len(str(number))) for number in range(count)]
    for _ in range(2):
        for place in places:
            assert cache.get(*place) is None
            cache.put(*place, "kept")
        cache.clear()
        assert not any(cache.get(*place) for place in places)


def test_the_count_below_a_limit_does_not_depend_on_the_guess():
    numbers = sorted(random.Random(1).choices(range(60), k=70))
    ascending = vec[i64](numbers)
    for limit in range(-1, 62):
        counts = {count_below(ascending, limit, guess) for guess in range(len(numbers) + 1)}
        assert counts == {bisect_left(numbers, limit)}


def test_labels_that_differ_only_in_their_last_digits_are_distinct():
    names = [
        stem + digits for stem in (".L", ".Lé", ".Lü") for digits in ("", "0", "00", "1", "01", "10", "001")
    ]
    elf = ours(".data\n" + "".join(f"{name}: .byte 0\n" for name in names), keep_locals=True)
    assert [elf.address(name) for name in names] == list(range(len(names)))


@pytest.mark.parametrize(
    "mistake", [".byte 1 +", ".byte '", '.ascii "a', ".altmacro; .irp a, <b", "ori $a0,"]
)
def test_a_statement_ends_with_its_line(mistake):
    with pytest.raises(LarchError) as alone:
        assemble(f"\n{mistake}".encode())
    with pytest.raises(LarchError) as among_others:
        assemble(f'nop\n{mistake}\n1: .ascii "\'>"'.encode())
    assert among_others.value.diagnostics[0] == alone.value.diagnostics[0]


@pytest.mark.parametrize("line_end", ["", "\n", "\r\n"])
@pytest.mark.parametrize("constant", ["'", "'\\"])
def test_the_end_of_a_line_is_no_character(constant, line_end):
    with pytest.raises(LarchError, match=":2:7: error: a character must follow the quote"):
        assemble(f"nop\n.byte {constant}{line_end}".encode())


def test_a_caret_counts_from_the_start_of_its_line():
    with pytest.raises(LarchError, match=":3:1: error: the macro 'm' is already defined"):
        assemble(b".macro m\n.endm\n.macro m\n.endm\n")


def test_a_version_with_the_name_of_a_section_is_named_in_the_error():
    with pytest.raises(LarchError, match="'a@b' already stands for the section"):
        assemble(b'.section "a@b"\nf: .symver f, a@b\n.quad "a@b"')


def test_a_file_that_was_left_early_counts_towards_the_limit_on_expansion():
    sources = Sources(Options(), [])
    reader, macro = Reader(Report(sources, False)), Expansion("m", "", [])
    file = sources.add(SourceFile("a.s", b"nop\n" * 1000))
    reader.push(macro)
    reader.include(file)
    for _ in range(900):
        reader.next_statement()
    reader.leave(macro)
    first_cost = reader.expanded
    reader.include(file)
    assert reader.expanded == 2 * first_cost + 900
