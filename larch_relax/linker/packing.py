"""Packing input sections into their runs, with the padding that each alignment needs.

The start of a section and an R_LARCH_ALIGN are both *stops*: places where padding depends on the
address. The bytes between stops are counted for whole columns, and only the stops are walked.
"""

from typing import NamedTuple

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, column, join, running_total
from larch_relax.linker.merging import Merged
from larch_relax.linker.stage import Paddings, Stage
from larch_relax.relax.offsets import OffsetMap
from larch_relax.relax.padding import Alignments, plan_padding


class Extents(NamedTuple):
    """Of each section, before relaxation."""

    size: Column
    align: Column
    lead: Column
    """Bytes that go in front of it, behind its alignment."""


class Cuts(NamedTuple):
    position: Column
    length: Column


class Addresses(NamedTuple):
    """Where everything went. A section that is not in the output is at 0."""

    start: Column
    size: Column
    cuts: OffsetMap
    kept_padding: Column
    stage: Stage
    merged: Merged
    origin: Column
    """`start`, plus the bytes that the stage loses before the section."""

    def of(self, sections: Column, offsets: Column) -> Column:
        """The address of each byte of the input."""
        sections, offsets = self.merged.locate(sections, offsets)
        positions = self.stage.positions(sections, offsets)
        addresses: Column = self.origin[sections] + offsets - self.cuts.lost_before(positions)
        return addresses


class Packer:
    def __init__(
        self,
        runs: list[Column],
        extents: Extents,
        stage: Stage,
        merged: Merged,
        paddings: Paddings,
        dropped: Cuts,
    ) -> None:
        self.extents, self.stage, self.merged, self.paddings, self.dropped = (
            extents,
            stage,
            merged,
            paddings,
            dropped,
        )
        self.order = order = join(runs)
        counts = np.bincount(paddings.section, minlength=len(extents.size))
        starts = running_total(1 + counts[order])
        self.section_stops, self.stop_count = starts[:-1], int(starts[-1])
        self.run_bounds: list[int] = starts[running_total(column([len(run) for run in runs]))].tolist()
        stop_of_section = np.zeros(len(counts), np.int64)
        stop_of_section[order] = self.section_stops
        rank = np.arange(len(paddings.section)) - running_total(counts)[paddings.section]
        self.padding_stops = stop_of_section[paddings.section] + 1 + rank

        self.boundary, self.max_bytes, offset, reserved, end = np.zeros((5, self.stop_count), np.int64)
        self.boundary[self.section_stops], self.boundary[self.padding_stops] = (
            extents.align[order],
            paddings.boundary,
        )
        self.max_bytes[self.padding_stops], reserved[self.padding_stops] = (
            paddings.max_bytes,
            paddings.reserved,
        )
        offset[self.section_stops] = -extents.lead[order]
        offset[self.padding_stops] = paddings.position - stage.start[paddings.section]
        end[:-1] = offset[1:]
        end[starts[1:] - 1] = extents.size[order]
        self.lengths = end - offset - reserved
        """The bytes behind each stop, up to the next."""

        staged = stage.size[order] > 0
        positions = join([stage.start[order[staged]], paddings.position])
        by_position = np.argsort(positions, kind="stable")
        self._positions = positions[by_position]
        self._stops = join([self.section_stops[staged], self.padding_stops])[by_position]
        self.lengths -= self.bytes_cut(dropped)
        self.plans: dict[int, tuple[int, Column, Column]] = {}
        """For each run, the last address and gaps that it was planned for, and the result."""

    def bytes_cut(self, cuts: Cuts) -> Column:
        """Behind each stop."""
        totals = running_total(cuts.length)
        firsts = np.searchsorted(cuts.position, self._positions)
        lost = np.zeros(self.stop_count, np.int64)
        lost[self._stops] = np.diff(totals[firsts], append=totals[-1])
        return lost


class Packing:
    """For one choice of deleted instructions."""

    def __init__(self, packer: Packer, deleted: Column) -> None:
        self.packer = packer
        self.deleted = Cuts(deleted, np.full(len(deleted), 4))
        self.lengths = packer.lengths - packer.bytes_cut(self.deleted)
        self.gaps = np.roll(self.lengths, 1)
        self.gaps[[start for start in packer.run_bounds if start < packer.stop_count]] = 0
        self.padding = np.zeros(packer.stop_count, np.int64)
        self.run_starts = [0] * (len(packer.run_bounds) - 1)

    def place(self, run: int, address: int, subalign: int | None) -> int:
        packer = self.packer
        stops = slice(*packer.run_bounds[run : run + 2])
        if stops.start == stops.stop:
            return address
        self.run_starts[run] = sign_extend(address, 64)
        gaps, boundary = self.gaps[stops], packer.boundary[stops]
        if subalign:
            firsts = packer.section_stops[
                slice(*np.searchsorted(packer.section_stops, (stops.start, stops.stop)))
            ]
            boundary[firsts - stops.start] = subalign
        phase = address & (int(boundary.max()) - 1)
        plan = packer.plans.get(run)
        if subalign or plan is None or plan[0] != phase or not np.array_equal(plan[1], gaps):
            plan = packer.plans[run] = (
                phase,
                gaps,
                plan_padding(phase, gaps, Alignments(boundary, packer.max_bytes[stops])),
            )
        self.padding[stops] = plan[2]
        return address + int(plan[2].sum() + self.lengths[stops].sum())

    def addresses(self) -> Addresses:
        packer, paddings = self.packer, self.packer.paddings
        totals = running_total(self.padding + self.lengths)
        bounds = column(packer.run_bounds)
        stop_addresses = (
            totals[:-1]
            + self.padding
            + np.repeat(column(self.run_starts) - totals[bounds[:-1]], np.diff(bounds))
        )
        start = np.zeros(len(packer.extents.size), np.int64)
        start[packer.order] = stop_addresses[packer.section_stops] + packer.extents.lead[packer.order]

        kept = self.padding[packer.padding_stops]
        positions = join(
            [
                self.deleted.position,
                paddings.position + np.minimum(kept, paddings.reserved),
                packer.dropped.position,
            ]
        )
        lengths = join([self.deleted.length, paddings.reserved - kept, packer.dropped.length])
        by_position = np.argsort(positions, kind="stable")
        cuts = OffsetMap(positions[by_position], lengths[by_position])
        lost = cuts.lost_before(packer.stage.start)
        size = packer.extents.size - (cuts.lost_before(packer.stage.start + packer.stage.size) - lost)
        return Addresses(start, size, cuts, kept, packer.stage, packer.merged, start + lost)
