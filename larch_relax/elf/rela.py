"""Tables of Elf_Rela records, to and from columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from larch_relax.columns import Bytes, Column, columns_of, running_total
from larch_relax.elf.layouts import Layouts
from larch_relax.files import Buffer
from larch_relax.tuples import NamedTuple


class RelaRanges(NamedTuple):
    """`length` records of each SHT_RELA section, from the record `first` on."""

    table: Column
    first: Column
    length: Column

    def batches(self, size: int) -> Iterator["RelaRanges"]:
        """The same records, at most `size` at a time."""
        return self.split(range(0, int(self.length.sum()) + size, size))

    def split(self, bounds: Iterable[int]) -> Iterator["RelaRanges"]:
        """The records from each bound up to the next, counted through all the tables."""
        totals = running_total(self.length)
        for start, stop in pairwise(bounds):
            rows = slice(np.searchsorted(totals, start, "right") - 1, np.searchsorted(totals[:-1], stop))
            first = np.maximum(start - totals[rows], 0)
            end = np.minimum(stop - totals[rows], self.length[rows])
            yield RelaRanges(self.table[rows], self.first[rows] + first, end - first)


def whole_tables(layouts: Layouts, tables: Column, section_sizes: Column) -> RelaRanges:
    return RelaRanges(tables, np.zeros_like(tables), section_sizes[tables] // layouts.rela.size)


def unpack_rela(layouts: Layouts, pieces: Sequence[Buffer]) -> tuple[Column, Column, Column, Column]:
    """The offsets, types, symbol indices and addends."""
    records = np.frombuffer(pieces[0] if len(pieces) == 1 else b"".join(pieces), layouts.rela.dtype)
    offset, info, addend = columns_of(records, "r_offset", "r_info", "r_addend")
    return offset, info & ((1 << layouts.symbol_shift) - 1), info >> layouts.symbol_shift & 0xFFFFFFFF, addend


def pack_rela(
    layouts: Layouts, offsets: Column, types: Column | Bytes, symbols: Column, addends: Column
) -> memoryview:
    records = np.empty(len(offsets), layouts.rela.dtype)
    records["r_offset"], records["r_addend"] = offsets, addends
    records["r_info"] = symbols << layouts.symbol_shift | types
    return records.view(np.uint8).data
