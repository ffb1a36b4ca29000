"""The map between offsets before and after bytes are deleted. `link`, `settle` and the report share it."""

import numpy as np

from larch_relax.columns import Bytes, Column, Mask


class OffsetMap:
    """Deletes `lengths[n]` bytes at `starts[n]`. Cuts are sorted, do not overlap, and may be empty."""

    def __init__(self, starts: Column, lengths: Column) -> None:
        real = lengths > 0
        self.starts = starts[real]
        self.lengths = lengths[real]
        self.removed = np.concatenate(([0], np.cumsum(self.lengths)))
        """`removed[n]`: the bytes lost to the first n cuts."""
        self._ends = np.concatenate(([np.iinfo(np.int64).min >> 1], self.starts + self.lengths))

    def _cuts_up_to(self, offsets: Column) -> Column:
        return np.searchsorted(self.starts, offsets, side="right")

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


class IndexedOffsetMap(OffsetMap):
    """For millions of questions about one buffer: a table stands in for the binary search."""

    def __init__(self, starts: Column, lengths: Column) -> None:
        super().__init__(starts, lengths)
        self._shift = 0 if (self.starts & 3).any() else 2
        widths = np.diff(
            self.starts >> self._shift, prepend=0, append=(self._ends[-1:].clip(0) >> self._shift) + 1
        )
        self._table = np.repeat(np.arange(len(widths), dtype=np.int32), widths)

    def _cuts_up_to(self, offsets: Column) -> Column:
        return self._table.take(offsets >> self._shift, mode="clip").astype(np.int64)
