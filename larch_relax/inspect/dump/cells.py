"""Formatting whole columns of text at once. A Python string for each of a million rows is too slow."""

import binascii
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from larch_relax.columns import Bytes, Column, Mask, NDArray, starts_of
from larch_relax.tuples import NamedTuple

_POWERS_OF_TEN = 10 ** np.arange(20, dtype=np.uint64)
_POWERS_OF_SIXTEEN = 16 ** np.arange(16, dtype=np.uint64)


class Cells(NamedTuple):
    """Row n is `pool[starts[n]:][:lengths[n]]`."""

    pool: Bytes
    starts: Column
    lengths: Column

    def take(self, rows: Column | slice) -> "Cells":
        return Cells(self.pool, self.starts[rows], self.lengths[rows])

    def where(self, shown: Mask) -> "Cells":
        return Cells(self.pool, self.starts, self.lengths * shown)

    def spread(self, rows: Column, count: int) -> "Cells":
        """`count` rows, which are empty but for `rows`."""
        starts, lengths = np.zeros((2, count), np.int64)
        starts[rows], lengths[rows] = self.starts, self.lengths
        return Cells(self.pool, starts, lengths)


def texts(items: Iterable[str]) -> Cells:
    encoded = [item.encode() for item in items]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Cells(np.frombuffer(b"".join(encoded), np.uint8), starts_of(lengths), lengths)


def stack(*parts: Cells) -> Cells:
    """The rows of each part, one part after another."""
    if len(parts) == 1:
        return parts[0]
    bases = starts_of(np.array([len(part.pool) for part in parts]))
    return Cells(
        np.concatenate([part.pool for part in parts]),
        np.concatenate([part.starts + base for part, base in zip(parts, bases, strict=True)]),
        np.concatenate([part.lengths for part in parts]),
    )


def choose(condition: Mask, chosen: Cells, otherwise: Cells) -> Cells:
    return stack(otherwise, chosen).take(np.arange(len(condition)) + len(condition) * condition)


def matrix_rows(matrix: Bytes, lengths: Column) -> Cells:
    """The start of each row."""
    return Cells(matrix.ravel(), np.arange(len(matrix)) * matrix.shape[1], lengths)


def hexadecimal(values: Column, digits: Column | int | None = None) -> Cells:
    """Unsigned, with as few digits as will do unless told 8 or 16."""
    width = digits if isinstance(digits, int) else 16
    pool = np.frombuffer(binascii.hexlify(values.astype(f">u{width // 2}").data), np.uint8)
    lengths: Column = (
        _digit_count(values, _POWERS_OF_SIXTEEN) if digits is None else np.full(len(values), digits)
    )
    return Cells(pool, np.arange(width, len(pool) + 1, width, dtype=np.int64) - lengths, lengths)


def decimal(values: Column) -> Cells:
    """Unsigned."""
    lengths = _digit_count(values, _POWERS_OF_TEN)
    width = int(lengths.max(initial=1))
    pool = np.empty((len(values), width), np.uint8)
    rest: NDArray[Any] = values.astype(np.uint32 if width < 10 else np.uint64)
    for position in reversed(range(width)):
        tens = rest // 10
        pool[:, position] = rest - tens * 10 + ord("0")
        rest = tens
    return Cells(pool.ravel(), np.arange(width, pool.size + 1, width, dtype=np.int64) - lengths, lengths)


def _digit_count(values: Column, powers: NDArray[np.uint64]) -> Column:
    return np.searchsorted(powers[1:], values.view(np.uint64), "right") + 1


def right_aligned(cells: Cells, width: int) -> Cells:
    spaces = np.maximum(width - cells.lengths, 0)
    return join(Cells(np.full(width, ord(" "), np.uint8), np.zeros_like(spaces), spaces), cells)


def join(*pieces: Cells | str) -> Cells:
    """Each row's pieces, end to end. A string is the same in every row. The pool holds the rows in order."""
    lengths = sum(len(piece.encode()) if isinstance(piece, str) else piece.lengths for piece in pieces)
    assert isinstance(lengths, np.ndarray)
    starts = starts_of(lengths)
    pool = np.empty(lengths.sum(), np.uint8)
    cursor = starts.copy()
    for piece in pieces:
        if isinstance(piece, Cells):
            for length, rows in _rows_by_length(piece.lengths):
                _windows(pool, length)[cursor[rows]] = _windows(piece.pool, length)[piece.starts[rows]]
            cursor += piece.lengths
        elif text := piece.encode():
            _windows(pool, len(text))[cursor] = np.void(text)
            cursor += len(text)
    return Cells(pool, starts, lengths)


def _windows(pool: Bytes, length: int) -> NDArray[Any]:
    """Each run of `length` bytes as one item, so that NumPy copies it in one step."""
    return np.ndarray((max(len(pool) - length + 1, 0),), f"V{length}", pool, strides=(1,))


def _rows_by_length(lengths: Column) -> Iterator[tuple[int, Column | slice]]:
    longest = int(lengths.max(initial=0))
    if longest and longest == lengths.min():
        yield longest, slice(None)
    elif longest:
        rows = np.flatnonzero(lengths > 0)
        # NumPy sorts narrow integers by radix.
        narrow = lengths[rows].astype(np.min_scalar_type(longest))
        order = np.argsort(narrow, kind="stable")
        rows, narrow = rows[order], narrow[order]
        firsts = [0, *(np.flatnonzero(narrow[1:] != narrow[:-1]) + 1).tolist()]
        for first, end in zip(firsts, [*firsts[1:], len(rows)], strict=True):
            yield int(narrow[first]), rows[first:end]


def interleave(parts: Sequence[tuple[Column, Cells]], batch: int) -> Iterator[tuple[Column, Cells]]:
    """The keys and rows of all parts, sorted by key. Among equal keys, earlier parts come first."""
    keys = np.concatenate([keys for keys, _ in parts])
    order = np.argsort(keys, kind="stable")
    rows = stack(*(cells for _, cells in parts))
    for start in range(0, len(order), batch):
        yield keys[order[start : start + batch]], join(rows.take(order[start : start + batch]))
