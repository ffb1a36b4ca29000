"""Strings as columns give the same answers as Python's own `bytes`."""

import random

import numpy as np
import pytest

from larch_relax import strings
from larch_relax.columns import column
from larch_relax.strings import Strings


def names(seed, letters=b"ab\xff"):
    """With repeats, and with pairs that differ in one byte only."""
    rng = random.Random(seed)
    lengths = [*range(70), 255, 256, 257, 352, 353, 5000, 300_000]
    made = [bytes(rng.choices(letters, k=length)) for length in lengths]
    for name in made[1:]:
        at = rng.randrange(len(name))
        made.append(name[:at] + b"c" + name[at + 1 :])
    return rng.choices(made, k=400)


def first_rows(listed):
    first = {}
    return [first.setdefault(name, row) for row, name in enumerate(listed)]


@pytest.mark.parametrize("listed", [[], [b""], [b"", b"a", b""], names(1), names(2)], ids=len)
def test_strings_come_back_whole(listed):
    made = Strings.of(listed)
    table, offsets = made.terminated(1)
    assert table.tobytes() == b"\0".join([b"", *listed, b""])
    read = Strings.in_tables([b"x\0", table], np.ones_like(offsets), offsets)
    assert list(read) == read.split() == [read[row] for row in range(len(read))] == listed
    assert list(read.followed_by(made.take(slice(2)))) == listed + listed[:2]


@pytest.mark.parametrize("listed", [[], [b"", b"\0", b""], names(3), names(4, b"\0\1")], ids=len)
def test_equal_strings_are_found(listed):
    assert Strings.of(listed).first_equal().tolist() == first_rows(listed)


def test_equal_hashes_do_not_make_strings_equal(monkeypatch):
    listed = names(5)[:100]
    monkeypatch.setattr(Strings, "_hashes", lambda self, seed: np.zeros(len(self), np.uint64))
    assert Strings.of(listed).first_equal().tolist() == first_rows(listed)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("skip", [0, 8, 64, 4096])
def test_words_are_the_next_eight_bytes(skip, backwards):
    listed = names(6)
    spelled = [name[::-1] if backwards else name for name in listed]
    expected = [int.from_bytes(name[skip : skip + 8].ljust(8, b"\0")) for name in spelled]
    assert Strings.of(listed).words(skip, backwards=backwards).tolist() == expected


def test_a_copy_touches_nothing_else():
    target = np.frombuffer(bytearray(b"." * 12), np.uint8)
    strings.copy_stretches(target, column([9, 1, 0]), b"abcdefg", column([4, 0, 7]), column([3, 7, 0]))
    assert target.tobytes() == b".abcdefg.efg"


@pytest.mark.parametrize(
    "listed", [[], [b"", b"\0", b"\0" * 7, b"\0" * 8, b""], names(5), names(6, b"\0\1")], ids=len
)
@pytest.mark.parametrize("group_count", [1, 3, 1000])
def test_strings_sort_by_their_ends(listed, group_count):
    listed = listed + [name[len(name) // 3 :] for name in listed]
    groups = random.Random(0).choices(range(group_count), k=len(listed))
    keys = [(group, name[::-1]) for group, name in zip(groups, listed, strict=True)]
    order = Strings.of(listed).order_by_ends(column(groups)).tolist()
    assert sorted(order) == list(range(len(listed)))
    assert [keys[row] for row in order] == sorted(keys)
