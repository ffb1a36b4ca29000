"""Packing input sections into their runs, with the padding that each alignment needs.

The start of a section and an R_LARCH_ALIGN are both *stops*: places where padding depends on the
address. The bytes between stops are counted for whole columns.
"""

from collections.abc import Sequence

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, Lists, Mask, join, running_total, starts_of, steps_to
from larch_relax.linker.layout.placements import Parts
from larch_relax.linker.parallel import map_rows
from larch_relax.linker.passes.alignments import AlignRelocs
from larch_relax.linker.passes.contents import Contents, Deletions
from larch_relax.linker.passes.merge import Merged
from larch_relax.relax.offsets import OffsetMap
from larch_relax.relax.padding import Alignments, plan_padding
from larch_relax.tuples import NamedTuple


class SectionSizes(NamedTuple):
    """Each section's size and alignment, before relaxation."""

    size: Column
    align: Column
    lead: Column
    """Padding between the aligned address and the section's first byte."""


class Addresses(NamedTuple):
    """The address of every input section. A section that is not in the output is at 0."""

    start: Column
    size: Column
    origin: Column
    """`start`, plus the bytes deleted from `contents` before the section."""
    cuts: OffsetMap
    kept_padding: Column
    contents: Contents
    merged: Merged

    def of(self, sections: Column, offsets: Column) -> Column:
        """The address of each byte of the input."""
        return map_rows(self._of, sections, offsets)

    def _of(self, sections: Column, offsets: Column) -> Column:
        sections, offsets = self.merged.locate(sections, offsets)
        addresses = self.origin.take(sections)
        addresses += offsets
        addresses -= self.cuts.lost_before(self.contents.positions(sections, offsets))
        return addresses


class _RunPlan(NamedTuple):
    phase: int
    gaps: Column
    padding: Column


class _PlacedRun(NamedTuple):
    """The size holds at every address that has this phase under the mask."""

    mask: int
    phase: int
    size: int


class Packer:
    """The stops of all runs, in the order of the output."""

    def __init__(
        self,
        runs: Lists,
        sizes: SectionSizes,
        contents: Contents,
        merged: Merged,
        aligns: AlignRelocs,
        dropped: Deletions,
    ) -> None:
        """`dropped` are the bytes that go whatever is relaxed."""
        self.sizes, self.contents, self.merged, self.aligns, self.dropped = (
            sizes,
            contents,
            merged,
            aligns,
            dropped,
        )
        self.order = runs.items
        section_count = len(sizes.size)
        counts = np.bincount(aligns.section, minlength=section_count)
        firsts = running_total(1 + counts[self.order])
        self.section_stops, self.stop_count = firsts[:-1], int(firsts[-1])
        self.run_bounds = firsts[runs.bounds]
        self.stop_of_section = np.zeros(section_count, np.int64)
        self.stop_of_section[self.order] = self.section_stops
        rank_in_section = np.arange(len(aligns.section)) - aligns.section.searchsorted(aligns.section)
        self.padding_stops = self.stop_of_section[aligns.section] + 1 + rank_in_section

        self.boundary = self._by_stop(sizes.align[self.order], aligns.boundary)
        self.max_bytes = self._by_stop(0, aligns.limit)
        self.stop_counts = np.diff(self.run_bounds)
        self.first_stops = self.run_bounds[runs.filled]
        self.first_boundaries = self.by_run(self.boundary[self.first_stops])
        self.widest_boundaries = self.by_run(np.maximum.reduceat(self.boundary, self.first_stops))
        self.stored = contents.start.nonzero()[0]
        """The sections in `contents`, which lie there in the order of their ids."""
        self._index_by_position()
        self.lengths = self._lengths(last_stops=firsts[1:] - 1) - self.bytes_cut(dropped)
        """The bytes behind each stop, up to the next."""
        self.plans: dict[int, _RunPlan] = {}
        """The last one for each run. Most runs are the same in every layout."""

    def by_run(self, values: Column | Mask) -> Sequence[int]:
        """From the values of the runs that are not empty."""
        spread = np.zeros(len(self.stop_counts), np.int64)
        spread[self.stop_counts > 0] = values
        return spread.data

    def _by_stop(self, at_sections: Column | int, at_paddings: Column) -> Column:
        values = np.empty(self.stop_count, np.int64)
        values[self.section_stops], values[self.padding_stops] = at_sections, at_paddings
        return values

    def _index_by_position(self) -> None:
        contents = self.contents
        stored = contents.size[self.order] > 0
        positions = join([contents.start[self.order[stored]], self.aligns.position])
        by_position = np.argsort(positions, kind="stable")
        self._positions = positions[by_position]
        self._stops = join([self.section_stops[stored], self.padding_stops])[by_position]

    def _lengths(self, last_stops: Column) -> Column:
        sizes, contents, aligns = self.sizes, self.contents, self.aligns
        starts = self._by_stop(-sizes.lead[self.order], aligns.position - contents.start[aligns.section])
        ends = np.roll(starts, -1)
        ends[last_stops] = sizes.size[self.order]
        return ends - starts - self._by_stop(0, aligns.reserved)

    def bytes_cut(self, cuts: Deletions) -> Column:
        """Behind each stop."""
        totals = running_total(cuts.length)
        firsts = np.searchsorted(cuts.position, self._positions)
        lost = np.zeros(self.stop_count, np.int64)
        lost[self._stops] = steps_to(totals[firsts], totals[-1])
        return lost


class Packing:
    """For one choice of deleted instructions."""

    def __init__(self, packer: Packer, deleted: Column) -> None:
        self.packer = packer
        self.deleted = Deletions(deleted, np.full(len(deleted), 4))
        self.lengths = packer.lengths - packer.bytes_cut(self.deleted)
        self.gaps = join([self.lengths[-1:], self.lengths[:-1]])
        self.gaps[packer.first_stops] = 0
        self.padding = np.zeros(packer.stop_count, np.int64)
        self.run_starts = np.zeros(len(packer.stop_counts), np.int64)
        firsts, offsets = packer.first_stops, starts_of(self.lengths)
        offsets -= np.repeat(offsets[firsts], packer.stop_counts[packer.stop_counts > 0])
        self._run_lengths = packer.by_run(np.add.reduceat(self.lengths, firsts))
        self.is_empty: Mask = np.asarray(self._run_lengths) <= 0
        """By run: whether it has nothing but padding."""
        self._is_uneven = packer.by_run(np.logical_or.reduceat(offsets & packer.boundary - 1 != 0, firsts))
        """Whether a stop of the run needs padding even if the run starts on its widest boundary."""
        self._placed: dict[int, _PlacedRun] = {}

    def place(self, run: int, address: int, subalign: int | None) -> int:
        """Gives the address of the run's end."""
        packer = self.packer
        if not (boundary := packer.first_boundaries[run]):
            return address
        start = address + -address % boundary
        if not (
            subalign or self._is_uneven[run] or start % packer.widest_boundaries[run] or run in self._placed
        ):
            self.run_starts[run] = sign_extend(start, 64)
            return start + self._run_lengths[run]
        self.run_starts[run] = sign_extend(address, 64)
        placed = self._placed.get(run)
        if subalign or placed is None or address & placed.mask != placed.phase:
            placed = self._placed[run] = self._pad(run, address, subalign)
        return address + placed.size

    def place_block(self, runs: slice, aligns: Column, address: int, *, in_a_row: bool) -> Parts:
        """Each run is an output section. They lie in a row from `address` on, or else all start there."""
        bounds = self.packer.run_bounds[runs.start : runs.stop + 1]
        stops, firsts = slice(bounds[0], bounds[-1]), bounds[:-1] - bounds[0]
        lengths, boundary = self.lengths[stops], self.packer.boundary[stops].copy()
        boundary[firsts] = aligns
        self._plan_padding(runs.start, stops, address, np.append(0, lengths[:-1]), boundary)
        totals, before = running_total(self.padding[stops] + lengths), self.padding[bounds[:-1]]
        starts = totals[firsts] + before
        sizes, offsets = totals[bounds[1:] - bounds[0]] - starts, starts * in_a_row
        self.run_starts[runs] = offsets - before + sign_extend(address, 64)
        return Parts(offsets.data, sizes.data)

    def _pad(self, run: int, address: int, subalign: int | None) -> _PlacedRun:
        packer = self.packer
        stops = slice(*packer.run_bounds[run : run + 2])
        boundary = packer.boundary[stops]
        if subalign:
            first, last = np.searchsorted(packer.section_stops, (stops.start, stops.stop))
            boundary[packer.section_stops[first:last] - stops.start] = subalign
            packer.plans.pop(run, None)
        mask = self._plan_padding(run, stops, address, self.gaps[stops], boundary)
        return _PlacedRun(mask, address & mask, int(self.padding[stops].sum()) + self._run_lengths[run])

    def _plan_padding(self, run: int, stops: slice, address: int, gaps: Column, boundary: Column) -> int:
        """Gives the bits of the address that the padding depends on."""
        packer, mask = self.packer, int(boundary.max()) - 1
        phase, plan = address & mask, packer.plans.get(run)
        if plan is None or plan.phase != phase or not np.array_equal(plan.gaps, gaps):
            padding = plan_padding(phase, gaps, Alignments(boundary, packer.max_bytes[stops]))
            plan = packer.plans[run] = _RunPlan(phase, gaps, padding)
        self.padding[stops] = plan.padding
        return mask

    def extent_of(self, section: int) -> tuple[int, int]:
        """The start and the end of a section that does not shrink."""
        stop = int(self.packer.stop_of_section[section])
        run = self.packer.run_bounds.searchsorted(stop, "right") - 1
        stops = slice(self.packer.run_bounds[run], stop + 1)
        end = int(self.run_starts[run]) + int(self.padding[stops].sum() + self.lengths[stops].sum())
        return end - int(self.lengths[stop]), end

    def addresses(self) -> Addresses:
        packer = self.packer
        sizes, contents, merged = packer.sizes, packer.contents, packer.merged
        totals = running_total(self.padding + self.lengths)
        run_shifts = np.repeat(self.run_starts - totals[packer.run_bounds[:-1]], packer.stop_counts)
        behind_padding = totals[:-1] + self.padding + run_shifts
        start = np.zeros(len(sizes.size), np.int64)
        start[packer.order] = behind_padding[packer.section_stops] + sizes.lead[packer.order]

        kept = self.padding[packer.padding_stops]
        cuts = self._all_cuts(kept)
        # Each cut lies inside a section, so a section loses all that comes before the next.
        stored, origin, size = packer.stored, start.copy(), sizes.size.copy()
        lost = cuts.removed[np.append(cuts.starts.searchsorted(contents.start[stored]), -1)]
        origin[stored] += lost[:-1]
        size[stored] -= lost[1:] - lost[:-1]
        return Addresses(start, size, origin, cuts, kept, contents, merged)

    def _all_cuts(self, kept: Column) -> OffsetMap:
        aligns, dropped = self.packer.aligns, self.packer.dropped
        surplus = Deletions(aligns.position + np.minimum(kept, aligns.reserved), aligns.reserved - kept)
        positions, lengths = map(join, zip(self.deleted, surplus, dropped, strict=True))
        by_position = np.argsort(positions, kind="stable")
        return OffsetMap(positions[by_position], lengths[by_position])
