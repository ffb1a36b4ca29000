"""Reading text in place: the cache of its stretches, and lines that stand in the middle of it."""

import random
from bisect import bisect_left

import pytest
from librt.vecs import vec
from mypy_extensions import i64

from larch_relax import LarchError, assemble
from larch_relax.assembler.model import count_below
from larch_relax.assembler.text import TextCache, codes_of
from tests.assembler.objects import ours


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
