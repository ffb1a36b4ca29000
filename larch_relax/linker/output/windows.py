"""Copying input sections straight from their files into the output, a window at a time.

A window is small enough to stay in the processor's cache while it is copied, relocated and written.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from threading import Lock

import numpy as np

from larch_relax.columns import NO_ROWS, Bytes, Column, batch_bounds, column, distinct, join, steps_to, take
from larch_relax.elf.rela import RelaRanges
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.output.buffer import OutputBuffer
from larch_relax.linker.output.spool import Spool
from larch_relax.linker.parallel import ROWS_AT_ONCE, batch_size, map_on_all_cores
from larch_relax.linker.relocs import batches_of_places
from larch_relax.relax.patching import Patches, patch

_WINDOW_SIZE = 1 << 22
_BYTES_PER_RELOCATION = _WINDOW_SIZE // ROWS_AT_ONCE
"""What one counts for in a window's size."""


class Window:
    """A stretch of the output buffer, of whole input sections. Any thread may finish one of its batches."""

    def __init__(
        self,
        sections: InputSections,
        buffer: OutputBuffer,
        extent: slice,
        members: Column,
        tables: RelaRanges,
        spool: Spool | None,
    ) -> None:
        self._sections, self._buffer, self._members, self._spool = sections, buffer, members, spool
        self._extent, self._lock = extent, Lock()
        self._data: Bytes | None = None
        size = batch_size(int(tables.length.sum()))
        self.batches: list[RelaRanges | None] = [*batches_of_places(sections, tables, size)] or [None]
        self._unfinished = len(self.batches)

    def finish_batch(self, patches: Iterable[Patches] = ()) -> None:
        start = self._extent.start
        # The first batch to come copies the sections, and the last one writes them.
        with self._lock:
            data = self._copy_members() if self._data is None else self._data
            for row, positions, values in patches:
                patch(data, row, positions - start, values)
            self._unfinished -= 1
            self._data = data if self._unfinished else None
            if self._spool and not self._unfinished:
                self._spool.write(start, data)

    def _copy_members(self) -> Bytes:
        data = self._buffer.data[self._extent]
        if self._spool and len(self._members):
            data = data.copy()
        starts = self._buffer.position[self._members] - self._extent.start
        for start, piece in zip(starts.tolist(), self._sections.each_content(self._members), strict=True):
            data[start : start + len(piece)] = np.frombuffer(piece, np.uint8)
        return data


def plan_windows(
    sections: InputSections, buffer: OutputBuffer, tables: RelaRanges, spool: Spool | None
) -> Iterator[Window]:
    """They cover the buffer. Those behind its loaded part go to the spool instead, if there is one."""
    members, position = buffer.uncopied, buffer.position
    relocated = sections.in_same_file(tables.table, sections.info[tables.table])
    counts = np.zeros(len(sections), np.int64)
    counts[relocated] = tables.length
    starts = position[members]
    ends = starts + sections.size[members]
    weights = steps_to(starts, ends[-1:]) + _BYTES_PER_RELOCATION * counts[members]
    firsts, lasts = np.array([*batch_bounds(weights, _WINDOW_SIZE)], np.int64).reshape(-1, 2).T
    edges = distinct(join([column([0, buffer.loaded, len(buffer.data)]), starts[firsts], ends[lasts - 1]]))

    order = np.argsort(position[relocated], kind="stable")
    # A table of an empty section may be at the very end. It still has to be checked.
    edges = edges if len(edges) > 1 else edges.repeat(2)
    table_groups = np.split(order, np.searchsorted(position[relocated[order]], edges[1:-1]))
    member_groups = np.split(members, np.searchsorted(starts, edges[1:-1]))
    for (start, end), own, rows in zip(pairwise(edges.tolist()), member_groups, table_groups, strict=True):
        own_spool = spool if start >= buffer.loaded else None
        if len(own) or len(rows) or own_spool:
            yield Window(sections, buffer, slice(start, end), own, take(tables, np.sort(rows)), own_spool)


def copy_from_files(sections: InputSections, buffer: OutputBuffer) -> None:
    """As they came, for -r."""
    windows = plan_windows(sections, buffer, RelaRanges(NO_ROWS, NO_ROWS, NO_ROWS), None)
    map_on_all_cores(Window.finish_batch, list(windows))
