"""Reading and writing relocation fields, for whole columns of positions in one buffer."""

from collections.abc import Iterable

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch.relocations import Reloc, Use
from larch_relax.columns import Bytes, Column
from larch_relax.tuples import NamedTuple

_WORD_TYPES = {1: "u1", 2: "<u2", 4: "<u4", 8: "<i8"}
_MAX_ULEB128_LENGTH = 16


class Patches(NamedTuple):
    """The arguments of `patch`."""

    row: Reloc
    positions: Column
    values: Column


class Patched(NamedTuple):
    """A buffer with its patches. It is made a stretch at a time, and `data` stays as it is."""

    data: Bytes
    patches: list[Patches]
    """In the order in which they apply. The positions of each are sorted."""

    def between(self, start: int, end: int) -> Bytes:
        """No section may cross either end."""
        data = self.data[start:end].copy()
        for row, positions, values in self.patches:
            first, last = positions.searchsorted((start, end))
            if first < last:
                patch(data, row, positions[first:last] - start, values[first:last])
        return data


def _words_at_every_byte(data: Bytes, size: int) -> Column:
    return np.ndarray((max(len(data) - size + 1, 0),), _WORD_TYPES[size], data, strides=(1,))


def read_words(data: Bytes, positions: Column, size: int = 4) -> Column:
    """Little-endian and unsigned, but for a size of 8."""
    if size == 3:
        return read_words(data, positions, 2) | read_words(data, positions + 2, 1) << 16
    return _words_at_every_byte(data, size)[positions].astype(np.int64, copy=False)


def write_words(data: Bytes, positions: Column, words: Column, size: int = 4) -> None:
    if size == 3:
        write_words(data, positions, words, 2)
        write_words(data, positions + 2, words >> 16, 1)
    else:
        _words_at_every_byte(data, size)[positions] = words


def read_uleb128(data: Bytes, positions: Column) -> tuple[Column, Column]:
    """The values and their lengths. A number that does not end stops at the end of the buffer."""
    values, lengths = np.zeros((2, len(positions)), np.int64)
    rows = np.arange(len(positions))
    for index in range(_MAX_ULEB128_LENGTH):
        byte = read_words(data, positions[rows] + index, 1)
        values[rows] |= (byte & 0x7F) << 7 * index
        lengths[rows] += 1
        rows = rows[(byte > 0x7F) & (positions[rows] + index + 1 < len(data))]
        if not len(rows):
            break
    return values, lengths


def _add_to_uleb128(data: Bytes, positions: Column, amounts: Column) -> None:
    """Long addition, seven bits at a time. Each number keeps its length, and drops what does not fit."""
    for _ in range(_MAX_ULEB128_LENGTH):
        stored = data.take(positions)
        sums = amounts + (stored & 0x7F)
        data[positions] = sums.astype(np.uint8) & 0x7F | stored & 0x80
        longer = np.flatnonzero((stored > 0x7F) & (positions < len(data) - 1))
        if not len(longer):
            break
        positions, amounts = positions.take(longer) + 1, sums.take(longer) >> 7


def patch(data: Bytes, row: Reloc, positions: Column, values: Column) -> None:
    """Stores the results of one relocation type's formula. Ranges are the caller's to check."""
    field = row.field
    if row.use is Use.ACCUMULATE:
        positions, values = sum_by_position(positions, values)
    if field is fields.ULEB128:
        _add_to_uleb128(data, positions, values)
    elif field.size:
        needs_old = field.slices or row.use is Use.ACCUMULATE
        old = read_words(data, positions, field.size) if needs_old else 0
        new = field.insert(old, old + values if row.use is Use.ACCUMULATE else values)
        write_words(data, positions, new, field.size)


def join_sums(patches: Iterable[Patches]) -> list[Patches]:
    """The two halves of label differences become one patch, where all of them come in pairs."""
    joined: list[Patches] = []
    latest: dict[int, int] = {}
    for each in patches:
        if each.row.use is Use.ACCUMULATE:
            at = latest.setdefault(id(each.row.field), len(joined))
            if at < len(joined) and np.array_equal(joined[at].positions, each.positions):
                joined[at] = each._replace(values=joined[at].values + each.values)
                continue
        joined.append(each)
    return joined


def sum_by_position(positions: Column, values: Column) -> tuple[Column, Column]:
    """One row for each position, since a scatter keeps only the last of its duplicates."""
    if (positions[1:] > positions[:-1]).all():
        return positions, values
    order = np.argsort(positions, kind="stable")
    positions = positions[order]
    firsts = np.flatnonzero(np.diff(positions, prepend=-1))
    return positions[firsts], np.add.reduceat(values[order], firsts)
