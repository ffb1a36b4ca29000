"""The map between offsets before and after bytes are deleted. `link`, `settle` and the report share it."""

import numpy as np

from larch_relax.columns import Bytes, Column, Mask, SortedColumn, spans


class OffsetMap:
    """Deletes `lengths[n]` bytes at `starts[n]`. Cuts are sorted, do not overlap, and may be empty."""

    def __init__(self, starts: Column, lengths: Column) -> None:
        real = lengths > 0
        self.starts = starts[real]
        self.lengths = lengths[real]
        self.removed = np.concatenate(([0], np.cumsum(self.lengths)))
        """`removed[n]`: the bytes lost to the first n cuts."""
        self._ends = np.concatenate(([np.iinfo(np.int64).min >> 1], self.starts + self.lengths))
        self._cuts_up_to = SortedColumn(self.starts).count_up_to

    def moved(self, offsets: Column) -> Column:
        """Where each offset went. A deleted byte goes to the next one that is kept."""
        return offsets - self.lost_before(offsets)

    def lost_before(self, offsets: Column) -> Column:
        before = self._cuts_up_to(offsets)
        # An offset inside a cut has lost only the part in front of it.
        lost = offsets - self._ends.take(before)
        np.minimum(lost, 0, out=lost)
        lost += self.removed.take(before)
        return lost

    def is_deleted(self, offsets: Column) -> Mask:
        return offsets < self._ends.take(self._cuts_up_to(offsets))

    def apply(self, data: Bytes, start: int = 0) -> Bytes:
        """The bytes that are kept. `data` begins at the offset `start`, and no cut crosses either end."""
        first, last = np.searchsorted(self.starts, (start, start + len(data)))
        if first == last:
            return data
        is_kept = np.ones(len(data), bool)
        is_kept[spans(self.starts[first:last] - start, self.lengths[first:last])] = False
        kept: Bytes = data[is_kept]
        return kept
