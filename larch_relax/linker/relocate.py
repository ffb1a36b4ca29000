"""Computing each relocation's value, checking its range, and applying it."""

from collections.abc import Iterator, Sequence

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Reloc, Target
from larch_relax.columns import NO_ROWS, Column, Mask, find_sorted, join
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.passes.live_relocs import PcaddPairs
from larch_relax.linker.relocs import Relocs, diagnose
from larch_relax.linker.section_ids import NO_FILE, UNDEF
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.patching import Patches, join_sums
from larch_relax.relax.types import PCADD_LOW_HALF, ROWS, TARGET, rows_by_type, where
from larch_relax.tuples import NamedTuple

_IS_THIRD_OF_FOUR = where(lambda row: row.field is fields.LO20_OF_64)
_IS_FIRST_OF_FOUR = where(lambda row: row.field is fields.HI20)
_IS_ABSOLUTE = where(lambda row: row.value is r.absolute)

_NO_ISLANDS = "; no chain of branch islands can span the gap, so build the caller with -mcmodel=medium"


class Fixups(NamedTuple):
    """Relocations with their values in one layout."""

    relocs: Relocs
    by_type: list[tuple[Reloc, Column]]
    values: Column
    rewritten: Column = NO_ROWS
    """The rows that a transition changed. No other instruction supplies their upper half."""

    def overflows(self) -> Column:
        """The rows whose value does not fit."""
        rows = np.sort(
            join(rows[~row.reach.holds(self.values.take(rows))] for row, rows in self.by_type if row.reach)
        )
        is_high = _IS_FIRST_OF_FOUR[self.relocs.type[rows]] & (find_sorted(self.rewritten, rows) < 0)
        return rows[~(is_high & _has_upper_half(self.relocs, rows))] if is_high.any() else rows

    def patches(self) -> list[Patches]:
        return join_sums(
            Patches(row, self.relocs.position.take(rows), self.values.take(rows))
            for row, rows in self.by_type
        )


def target_values(layout: Layout, relocs: Relocs, by_type: Sequence[tuple[Reloc, Column]] = ()) -> Column:
    """X in each row's formula."""
    targets = layout.addresses.of(relocs.target, relocs.value)
    targets += relocs.addend
    for row, rows in by_type or rows_by_type(relocs.type):
        if row.target is Target.TP:
            targets[rows[relocs.target[rows] != UNDEF]] -= layout.tls_start
    return targets


def compute_fixups(
    layout: Layout, relocs: Relocs, bits: int, pairs: PcaddPairs | None = None, rewritten: Column = NO_ROWS
) -> Fixups:
    by_type = [(row, rows) for row, rows in rows_by_type(relocs.type) if row.field.size]
    values = target_values(layout, relocs, by_type)
    for row, rows in by_type:
        if row.is_pc_relative:
            places = layout.addresses.of(relocs.section.take(rows), relocs.offset.take(rows))
            values[rows] = row.value(values.take(rows), places)
        elif row.value not in (r.absolute, r.add):
            values[rows] = row.value(values.take(rows), 0)
        if row.reach and bits == 32:
            # Addresses wrap, so take the lowest value in the range that is equal modulo 2^32.
            values[rows] = (values[rows] - row.reach.low) % (1 << 32) + row.reach.low
    if pairs:
        # A PCADD_LO12 takes the low bits of its HI20's distance, unless a transition has split the pair.
        is_paired = TARGET[relocs.type[pairs.low]] == Target.PARTNER
        is_paired &= relocs.type[pairs.low] == PCADD_LOW_HALF[relocs.type[pairs.high]]
        values[pairs.low[is_paired]] = values[pairs.high[is_paired]]
    return Fixups(relocs, by_type, values, rewritten)


def _has_upper_half(relocs: Relocs, firsts: Column) -> Mask:
    """Two more instructions make it 64 bits. They follow at once, unless the address is absolute."""

    def keys(rows: Column, distance: int) -> Iterator[tuple[int, int, int]]:
        offsets = np.where(_IS_ABSOLUTE[relocs.type[rows]], -1, relocs.offset[rows] + distance)
        return zip(relocs.section[rows].tolist(), relocs.entry[rows].tolist(), offsets.tolist(), strict=True)

    thirds = set(keys(np.flatnonzero(_IS_THIRD_OF_FOUR[relocs.type]), 0))
    return np.array([key in thirds for key in keys(firsts, 8)], bool)


def overflow_errors(sections: InputSections, symbols: GlobalSymbols, fixups: Fixups) -> list[Diagnostic]:
    def explain(row: int) -> str:
        reloc, value, home = ROWS[int(relocs.type[row])], int(fixups.values[row]), relocs.target[row]
        assert reloc.reach is not None
        low, high, multiple = reloc.reach
        if low <= value <= high:
            return f"is misaligned: {value} is not a multiple of {multiple}"
        defined = f"; it is in {sections.place(home)}" if sections.file[home] != NO_FILE else ""
        advice = _NO_ISLANDS if reloc is r.B26 else ""
        return f"is out of range: {value} ({value:#x}) is not in {low}..{high}{defined}{advice}"

    relocs = fixups.relocs
    return diagnose(sections, symbols, relocs, fixups.overflows(), explain)
