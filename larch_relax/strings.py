"""Many byte strings as columns, so that copying and comparing them makes no Python object for each."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from larch_relax.columns import (
    Bytes,
    Column,
    Mask,
    NDArray,
    column,
    flatnonzero,
    join,
    rows_of,
    running_total,
    starts_of,
)

Words = NDArray[np.uint64]

_WINDOWS = (32, 64, 256)
"""How many bytes are searched for a string's end, in the first steps and then in each further one."""
_MARGIN = bytes(_WINDOWS[-1])
_BYTES_AT_ONCE = 1 << 18
"""Keeps temporaries in the processor's cache."""
_LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class Strings:
    """Stretches of one text, which has a margin at each end. They may overlap, and come in any order."""

    def __init__(self, text: bytes, start: Column, length: Column) -> None:
        self.text, self.start, self.length = text, start, length

    @classmethod
    def within(cls, pieces: Sequence[Any], start: Column, length: Column) -> "Strings":
        """`start` counts from the first of the buffers, as if they lay end to end."""
        return cls(b"".join([_MARGIN, *pieces, _MARGIN]), start + len(_MARGIN), length)

    @classmethod
    def of(cls, names: Sequence[bytes]) -> "Strings":
        length = np.fromiter(map(len, names), np.int64, len(names))
        # `join` needs 80 bytes for each item, so it gets a few at a time.
        parts = [b"".join(names[first : first + 512]) for first in range(0, len(names), 512)]
        return cls.within(parts, starts_of(length), length)

    @classmethod
    def in_tables(cls, tables: Sequence[Any], table: Column, offset: Column) -> "Strings":
        """From ELF string tables, in which each of them must end with a NUL."""
        start = starts_of(column(list(map(len, tables))))[table] + offset
        strings = cls.within(tables, start, np.zeros(len(start), np.int64))
        for first in range(0, len(start), step := _BYTES_AT_ONCE // _WINDOWS[0]):
            _measure(strings.text, strings.start[first : first + step], strings.length[first : first + step])
        return strings

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, row: int | np.integer[Any]) -> bytes:
        start = self.start.item(row)
        return self.text[start : start + self.length.item(row)]

    def __iter__(self) -> Iterator[bytes]:
        text = self.text
        return (text[at : at + size] for at, size in zip(self.start.data, self.length.data, strict=True))

    def take(self, rows: Column | Mask | slice) -> "Strings":
        return Strings(self.text, self.start[rows], self.length[rows])

    def last(self, size: Column | int) -> "Strings":
        """That many bytes from the end of each, which must have them."""
        return Strings(self.text, self.start + self.length - size, np.zeros_like(self.length) + size)

    def spread(self, chosen: Mask) -> "Strings":
        """These in the chosen rows, and empty strings in the others."""
        start, length = np.full(len(chosen), len(_MARGIN)), np.zeros(len(chosen), np.int64)
        start[chosen], length[chosen] = self.start, self.length
        return Strings(self.text, start, length)

    def followed_by(self, other: "Strings") -> "Strings":
        start, length = join([self.start, other.start + len(self.text)]), join([self.length, other.length])
        return Strings(self.text + other.text, start, length)

    def replaced(self, rows: Column, names: Sequence[bytes]) -> "Strings":
        if not len(rows):
            return self
        chosen = np.arange(len(self))
        chosen[rows] = len(self) + np.arange(len(rows))
        return self.followed_by(Strings.of(names)).take(chosen)

    def copy_to(self, target: Bytes, positions: Column) -> None:
        copy_stretches(target, positions, self.text, self.start, self.length)

    def terminated(self, first: int = 0) -> tuple[Bytes, Column]:
        """Each with a NUL behind it, after `first` more NULs; and where each starts."""
        bounds = running_total(self.length + 1) + first
        table = np.zeros(bounds[-1], np.uint8)
        self.copy_to(table, bounds[:-1])
        return table, bounds[:-1]

    def split(self) -> list[bytes]:
        """As `list`, in half the time, for strings that hold no NUL."""
        return self.terminated()[0].tobytes().split(b"\0")[:-1]

    def words(self, skip: int, *, backwards: bool = False) -> Words:
        """The next 8 bytes after `skip`, and zeros past the end, as numbers that sort as the bytes do."""
        left = np.minimum(np.maximum(self.length - skip, 0), 8)
        skipped = np.minimum(self.length, skip)
        at = self.start + self.length - skipped - 8 if backwards else self.start + skipped
        words: Words = np.ndarray(len(self.text) - 7, "<u8", self.text, strides=1)[at]
        if backwards:
            words.byteswap(inplace=True)
        words &= _LOW_BYTES.take(left)
        return words.byteswap(inplace=True)

    def first_equal(self) -> Column:
        """For each, the first row that has the same bytes."""
        first, rows, pending = np.empty(len(self), np.int64), np.arange(len(self)), self
        # A hash only proposes a row. The few that then differ from theirs try again with another hash.
        for seed in count(1):
            proposed = _first_of_key(pending._hashes(seed))
            first[rows] = rows[proposed]
            repeats = flatnonzero(proposed != np.arange(len(rows)))
            rows = rows[repeats[~pending.take(repeats).equals(pending.take(proposed[repeats]))]]
            if not len(rows):
                break
            pending = self.take(rows)
        return first

    def order_by_ends(self, groups: Column) -> Column:
        """The rows by their group, a small number, and then as the strings sort when spelled backwards."""
        order, places, rest = np.arange(len(self)), np.arange(len(self)), self
        # Each round sorts by a few more bytes, and makes groups of the strings that are still alike.
        while len(places):
            group_count = int(groups.max()) + 1
            size = (60 - group_count.bit_length()) // 8
            keys = (rest.words(0, backwards=True) >> 64 - 8 * size << 3).view(np.int64)
            keys |= np.minimum(rest.length, size)
            keys |= groups << 8 * size + 3
            rows = keys.argsort()
            keys, order[places] = keys.take(rows), order.take(places).take(rows)
            is_first = np.ones(len(keys) + 1, bool)
            is_first[1:-1] = (keys[1:] != keys[:-1]) | (keys[1:] & 7 < size)
            tied = flatnonzero(~(is_first[:-1] & is_first[1:]))
            rows, places, groups = rows.take(tied), places.take(tied), np.cumsum(is_first.take(tied)) - 1
            rest = Strings(self.text, rest.start.take(rows), rest.length.take(rows) - size)
            is_unchanged = len(tied) == len(keys) and groups[-1] < group_count
            del keys, rows, tied
            if is_unchanged:
                rest = rest._without_common_ends(groups)
        return order

    def _without_common_ends(self, groups: Column) -> "Strings":
        """Skips at least half of what the neighbours in every group share, in ever longer steps."""
        rest, pairs, size = self, flatnonzero(groups[1:] == groups[:-1]), 16
        while (
            rest.length.min() >= size
            and rest.last(size).take(pairs).equals(rest.last(size).take(pairs + 1)).all()
        ):
            rest, size = Strings(self.text, rest.start, rest.length - size), 2 * size
        return rest

    def equals(self, other: "Strings") -> Mask:
        """Row by row."""
        is_equal: Mask = self.length == other.length
        for rows, width, tail in _by_width(self.length * is_equal):
            own, theirs = (each._ends(rows, width, tail) for each in (self, other))
            is_equal[rows[flatnonzero(own != theirs) // own.shape[1]]] = False
        return is_equal

    def _hashes(self, seed: int) -> Words:
        """The high bits are the good ones."""
        hashes = self.length.astype(np.uint64)
        for rows, width, tail in _by_width(self.length):
            words = self._ends(rows, width, tail).astype(np.uint64, copy=False)
            words ^= words >> 29
            hashes[rows] += words @ (_mixed(np.arange(words.shape[1], dtype=np.uint64) + (seed << 32)) | 1)
        return _mixed(hashes)

    def _ends(self, rows: Column, width: int, tail: Column) -> NDArray[Any]:
        """A matrix of the first and last `width` bytes of each, as the widest integers that fit."""
        at = self.start[rows].repeat(2)
        at[1::2] += tail
        return _windows(self.text, width)[at].view(f"u{min(width, 8)}").reshape(len(rows), -1)


def copy_stretches(target: Bytes, to: Column, source: Any, start: Column, length: Column) -> None:
    """Copies `source[start : start + length]` to `target[to:]`, for each row. `source` is any buffer."""
    # NumPy's items have a limit, and would pass through a temporary.
    is_long = length >= _BYTES_AT_ONCE
    for at, first, size in rows_of(to, start, length, where=is_long):
        target[at : at + size] = np.frombuffer(source, np.uint8, size, first)
    for rows, width, tail in _by_width(length * ~is_long):
        read, written = _windows(source, width), _windows(target, width)
        first, first_to = start[rows], to[rows]
        written[first_to] = read[first]
        written[first_to + tail] = read[first + tail]


def _windows(data: Any, width: int) -> NDArray[np.void]:
    """Item n is the `width` bytes from byte n on. NumPy moves such an item with one `memcpy`."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=1)


def _by_width(length: Column) -> Iterator[tuple[Column, int, Column]]:
    """Rows whose length is from one to two times `width`, a power of two, and by how much it is more.

    Two windows of that width cover such a string: one at its start, and one at its end.
    """
    powers = np.frexp(length)[1].astype(np.uint8)
    for power in flatnonzero(np.bincount(powers)[1:]).tolist():
        rows, step = flatnonzero(powers == power + 1), max(_BYTES_AT_ONCE >> max(power, 4), 1)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            yield some, 1 << power, length[some] - (1 << power)


def _measure(text: bytes, start: Column, length: Column) -> None:
    """Fills in the distance to the next NUL."""
    rows, searched = np.arange(len(start)), 0
    for step in count():
        width = _WINDOWS[min(step, len(_WINDOWS) - 1)]
        is_nul = _windows(text, width)[start[rows] + searched].view(np.uint8).reshape(-1, width) == 0
        found = is_nul.argmax(axis=1)
        length[rows] = searched + found
        rows, searched = rows[(found == 0) & ~is_nul[:, 0]], searched + width
        if not len(rows):
            break


def _mixed(words: Words) -> Words:
    """Lets every bit affect the high ones. It works in place."""
    for _ in range(2):
        words ^= words >> 31
        words *= _GOLDEN_RATIO
    return words


def _first_of_key(hashes: Words) -> Column:
    """For each row, the first whose hash has the same high bits. The row's number replaces the low ones.

    It works in place.
    """
    low_bits, rows = len(hashes).bit_length(), np.arange(len(hashes))
    keys = hashes.view(np.int64)
    keys &= -1 << low_bits
    keys |= rows
    keys.sort()
    order = keys & (1 << low_bits) - 1
    keys >>= low_bits
    rows[1:] *= keys[1:] != keys[:-1]
    keys[order] = order.take(np.maximum.accumulate(rows, out=rows))
    return keys
