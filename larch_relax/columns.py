"""Small operations on NumPy columns. Addresses are wrapping `int64`, never `uint64`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np

from larch_relax.tuples import NamedTuple

Scalar = TypeVar("Scalar", bound=np.generic, covariant=True)
NDArray = np.ndarray[tuple[Any, ...], np.dtype[Scalar]]
"""As in `numpy.typing`, which is slow to import."""
Column = NDArray[np.int64]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Table = TypeVar("Table", bound=tuple[Any, ...])
"""A named tuple of columns of one length."""

NO_ROWS: Column = np.zeros(0, np.int64)
_ROWS_AT_ONCE = 1 << 13
_BUCKETS_PER_ROW = 8
_BUCKETS_PER_SEARCH = 32
"""That many take as long to fill as one binary search."""


def column(values: Sequence[int] | NDArray[Any]) -> Column:
    return np.array(values, np.int64)


def flatnonzero(mask: NDArray[Any]) -> Column:
    """As `np.flatnonzero`, which spends a microsecond in Python, some 400 times in a link."""
    return mask.ravel().nonzero()[0]


def select(tests: Sequence[Mask], choices: Sequence[Column | int], default: Column | int) -> Column:
    """As `np.select`, which takes 20 microseconds to start."""
    chosen = np.empty(len(tests[0]), np.int64)
    chosen[:] = default
    for test, choice in zip(reversed(tests), reversed(choices), strict=True):
        np.copyto(chosen, int(choice) if isinstance(choice, int) else choice, where=test)
    return chosen


def steps_from(start: Column | int, values: Column) -> Column:
    """Each value less the one before it. `start` comes before the first."""
    steps = values.copy()
    steps[1:] -= values[:-1]
    steps[:1] -= start
    return steps


def steps_to(values: Column, end: Column | int) -> Column:
    """From each value to the next one. `end` comes after the last."""
    steps = -values
    steps[:-1] += values[1:]
    steps[-1:] += end
    return steps


def join(columns: Iterable[Column]) -> Column:
    return np.concatenate([NO_ROWS, *columns])


def columns_of(records: NDArray[Any], *members: str) -> list[Column]:
    """Some members of a NumPy record array, each as a column."""
    return [records[member].astype(np.int64) for member in members]


def row_count(table: tuple[Any, ...]) -> int:
    """`len` of a table would count its columns."""
    return len(table[0])


def join_tables(kind: type[Table], tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    return kind(*map(join, zip(*tables, strict=True) if tables else [()] * len(kind.__annotations__)))


def take(table: Table, rows: Column | Mask | slice) -> Table:
    if isinstance(rows, slice):
        return type(table)(*(member[rows] for member in table))
    if rows.dtype == bool:
        rows = flatnonzero(rows)
    return type(table)(*[member.take(rows, 0) for member in table])


def with_rows(values: Column, rows: Column, changed: Column | int) -> Column:
    """A copy in which those rows are changed. If there are none, it is `values` itself."""
    if len(rows):
        values = values.copy()
        values[rows] = changed
    return values


def rows_of(*columns: NDArray[Any], where: Mask | None = None) -> Iterator[tuple[Any, ...]]:
    """Walks columns side by side, as Python values."""
    if where is not None:
        rows = flatnonzero(where)
        columns = tuple([member[rows] for member in columns])
    if len(columns[0]) <= _ROWS_AT_ONCE:
        return zip(*[member.tolist() for member in columns], strict=True)
    # Python's numbers take five times the memory, so they are made a few at a time.
    copies = [member.copy() for member in columns]
    parts = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(columns[0]), _ROWS_AT_ONCE))
    return chain.from_iterable(rows_of(*(member[part] for member in copies)) for part in parts)


def batch_bounds(sizes: Column, limit: int) -> Iterator[tuple[int, int]]:
    """The first row and the end of each batch. All of a batch but its last row start within `limit`."""
    firsts = flatnonzero(steps_from(-1, starts_of(sizes) // limit))
    return pairwise([*firsts.tolist(), len(sizes)])


def stretch_bounds(*columns: NDArray[Any]) -> list[int]:
    """Where each stretch of equal rows starts, and then where the last one ends."""
    is_bound = np.zeros(len(columns[0]) + 1, bool)
    is_bound[0] = is_bound[-1] = True
    for values in columns:
        is_bound[1:-1] |= values[1:] != values[:-1]
    return list(is_bound.nonzero()[0].tolist())


def running_total(sizes: NDArray[Any]) -> Column:
    """Where each item starts, and then where the last one ends."""
    totals = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=totals[1:])
    return totals


def starts_of(sizes: Column) -> Column:
    """Where each item starts when they are laid end to end."""
    return running_total(sizes)[:-1]


def spans(starts: Column, counts: Column) -> Column:
    """The ranges `start .. start + count`, one behind the other."""
    totals = running_total(counts)
    rows: Column = np.arange(totals[-1]) + (starts - totals[:-1]).repeat(counts)
    return rows


class Runs(NamedTuple):
    """A column in which each value repeats, so that a table is consulted once for each run."""

    value: Column
    length: Column

    @classmethod
    def of(cls, values: Column) -> "Runs":
        return cls(values, np.ones_like(values)).joined()

    def joined(self) -> "Runs":
        """Neighbours of one value become one run."""
        starts = flatnonzero(steps_from(self.value[:1] - 1, self.value))
        return Runs(self.value[starts], np.add.reduceat(self.length, starts))

    def spread(self, of_each_run: Column) -> Column:
        """For reading only: a single run takes no memory."""
        if len(self.value) == 1:
            return np.broadcast_to(of_each_run, int(self.length[0]))
        return of_each_run.repeat(self.length)

    def look_up(self, table: Column) -> Column:
        return self.spread(table[self.value])


class Lists:
    """Lists of numbers that lie end to end: list n is `items[bounds[n] : bounds[n + 1]]`."""

    def __init__(self, items: Column, counts: Column) -> None:
        self.items, self.counts, self.bounds = items, counts, running_total(counts)

    @classmethod
    def of(cls, lists: Sequence[Column]) -> "Lists":
        return cls(join(lists), column(list(map(len, lists))))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, number: int) -> Column:
        return self.items[self.bounds[number] : self.bounds[number + 1]]

    def __iter__(self) -> Iterator[Column]:
        return (self.items[start:end] for start, end in rows_of(self.bounds[:-1], self.bounds[1:]))

    @property
    def owners(self) -> Column:
        """The number of each item's list."""
        return np.arange(len(self)).repeat(self.counts)

    @cached_property
    def filled(self) -> Column:
        """The numbers of the lists that are not empty."""
        return self.counts.nonzero()[0]

    @cached_property
    def _starts(self) -> Column:
        return self.bounds[self.filled]

    @property
    def firsts(self) -> Column:
        """The first item of each list that has one."""
        return self.items[self._starts]

    def only(self, wanted: Mask) -> "Lists":
        """The same lists, with the items for which `wanted[item]` holds."""
        rows = wanted[self.items].nonzero()[0]
        bounds = rows.searchsorted(self.bounds)
        return Lists(self.items[rows], bounds[1:] - bounds[:-1])

    def take(self, numbers: Column) -> "Lists":
        counts = self.counts[numbers]
        return Lists(self.items[spans(self.bounds[numbers], counts)], counts)

    def followed_by(self, others: "Lists") -> "Lists":
        return Lists(join([self.items, others.items]), join([self.counts, others.counts]))

    def joined(self, bounds: Column) -> "Lists":
        """The lists from each bound up to the next become one."""
        starts = self.bounds[bounds]
        return Lists(self.items, starts[1:] - starts[:-1])

    def reduce(self, operation: np.ufunc, values: NDArray[Any], empty: int = 0) -> NDArray[Any]:
        """One value for each list, from one for each item."""
        results = np.empty(len(self.counts), values.dtype)
        results.fill(empty)
        results[self.filled] = operation.reduceat(values, self._starts)
        return results


def unsigned(values: Column) -> NDArray[np.uint64]:
    """For comparing and showing addresses and sizes."""
    return values.view(np.uint64)


def mask_of(size: int, rows: Column | Sequence[int]) -> Mask:
    mask = np.zeros(size, bool)
    mask[np.asarray(rows, np.int64)] = True
    return mask


def is_any(values: Column | Bytes, *wanted: int) -> Mask:
    """As `np.isin`, but quick for a few numbers."""
    found = np.zeros(len(values), bool)
    for number in wanted:
        found |= values == int(number)  # NumPy is slow to see that a member of an enum is a number.
    return found


def number_distinct(keys: Column) -> tuple[Column, Column]:
    """Numbers the distinct keys in sorted order. Gives each one's first row, and each row's number."""
    # `np.unique` would take a stable sort, which is several times slower.
    order, numbers = keys.argsort(), np.empty(len(keys), np.int64)
    ordered, is_new = keys.take(order), np.ones(len(keys), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    numbers[order] = is_new.cumsum() - 1
    return np.minimum.reduceat(order, flatnonzero(is_new)), numbers


def first_rows(keys: Column, count: int) -> Column:
    """For each row, the first that has its key. The keys are below `count`."""
    first = np.full(count, len(keys))
    np.minimum.at(first, keys, np.arange(len(keys)))
    return first.take(keys)


def distinct(keys: Column) -> Column:
    """Sorted. A plain `np.unique` would import `numpy.ma`, which takes longer than most links spend here."""
    keys = np.sort(keys)
    kept: Column = keys[np.concatenate(([True], keys[1:] != keys[:-1]))[: len(keys)]]
    return kept


def find_sorted(haystack: Column, needles: Column) -> Column:
    """The first row that holds each needle, or -1."""
    if not len(haystack):
        return np.full(len(needles), -1)
    rows = np.minimum(haystack.searchsorted(needles), len(haystack) - 1)
    return np.where(haystack[rows] == needles, rows, -1)


class SortedColumn:
    """For looking up many numbers in any order. It holds no negative one.

    Its range is cut into equal buckets, so many that few hold more than one row.
    """

    def __init__(self, numbers: Column) -> None:
        self.numbers = numbers
        highest = int(numbers[-1]) if len(numbers) else 0
        self._shift = (highest // (_BUCKETS_PER_ROW * len(numbers) + 1)).bit_length()
        self._bucket_count = (highest >> self._shift) + 1
        self._questions = 0

    def count_up_to(self, limits: Column) -> Column:
        """As `np.searchsorted(numbers, limits, "right")`."""
        self._questions += len(limits)
        if self._questions * _BUCKETS_PER_SEARCH < self._bucket_count:
            return self.numbers.searchsorted(limits, "right")
        before_bucket, following = self._index
        counts = before_bucket.take(limits >> self._shift, mode="clip").astype(np.int64)
        counts += following.take(counts) <= limits
        crowded = (following.take(counts, mode="clip") <= limits).nonzero()
        counts[crowded] = self.numbers.searchsorted(limits[crowded], "right")
        return counts

    @cached_property
    def _index(self) -> tuple[NDArray[np.int32], Column]:
        """Stands in for the binary search, once that has cost as much as building this."""
        widths = np.diff(self.numbers >> self._shift, prepend=-1, append=self._bucket_count - 1)
        following = np.append(self.numbers, np.iinfo(np.int64).max)
        return np.repeat(np.arange(len(widths), dtype=np.int32), widths), following


def any_in_group(groups: Column, condition: Mask) -> Mask:
    """For each row, whether a row of its group meets the condition. Groups are numbered from 0."""
    return mask_of(groups.max(initial=0) + 1, groups[condition])[groups]


def split_by(keys: Column, values: Column, count: int) -> list[Column]:
    """The values of each key below `count`, in their order."""
    ordered = values[np.argsort(keys, kind="stable")]
    bounds = running_total(np.bincount(keys, minlength=count))
    return [ordered[start:end] for start, end in rows_of(bounds[:-1], bounds[1:])]
