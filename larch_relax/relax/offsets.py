"""The map between offsets before and after bytes are deleted. `link`, `settle` and the report share it."""

from functools import cached_property

import numpy as np

from larch_relax.columns import Bytes, Column, Mask, NDArray

_ENTRIES_PER_SEARCH = 32


class OffsetMap:
    """Deletes `lengths[n]` bytes at `starts[n]`. Cuts are sorted, do not overlap, and may be empty."""

    def __init__(self, starts: Column, lengths: Column) -> None:
        real = lengths > 0
        self.starts = starts[real]
        self.lengths = lengths[real]
        self.removed = np.concatenate(([0], np.cumsum(self.lengths)))
        """`removed[n]`: the bytes lost to the first n cuts."""
        self._ends = np.concatenate(([np.iinfo(np.int64).min >> 1], self.starts + self.lengths))
        self._shift = 0 if (self.starts & 3).any() else 2
        self._table_size = (max(int(self._ends[-1]), 0) >> self._shift) + 1
        self._questions = 0

    def _cuts_up_to(self, offsets: Column) -> Column:
        self._questions += len(offsets)
        if self._questions * _ENTRIES_PER_SEARCH < self._table_size:
            return np.searchsorted(self.starts, offsets, side="right")
        # Entry 0 serves negative offsets.
        return self._table.take((offsets >> self._shift) + 1, mode="clip").astype(np.int64)

    @cached_property
    def _table(self) -> NDArray[np.int32]:
        """Stands in for the binary search, once that has cost as much as building this."""
        widths = np.diff(self.starts >> self._shift, prepend=-1, append=self._table_size)
        return np.repeat(np.arange(len(widths), dtype=np.int32), widths)

    def moved(self, offsets: Column) -> Column:
        """Where each offset went. A deleted byte goes to the next one that is kept."""
        before = self._cuts_up_to(offsets)
        return np.maximum(offsets, self._ends.take(before)) - self.removed.take(before)

    def lost_before(self, offsets: Column) -> Column:
        return offsets - self.moved(offsets)

    def is_deleted(self, offsets: Column) -> Mask:
        return offsets < self._ends.take(self._cuts_up_to(offsets))

    def apply(self, data: Bytes) -> Bytes:
        """The bytes that are kept."""
        edges = np.empty(2 * len(self.starts) + 2, np.int64)
        edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, self.starts, self._ends[1:], len(data)
        kept: Bytes = data[np.repeat(np.arange(len(edges) - 1) & 1 == 0, np.diff(edges))]
        return kept
