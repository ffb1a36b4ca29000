"""Working out each relocation's value, checking its range, and patching it in."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Reloc, Target
from larch_relax.columns import Bytes, Column, Mask, join
from larch_relax.errors import Diagnostic
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.relocs import Relocs, diagnose
from larch_relax.relax.patching import patch
from larch_relax.relax.types import ROWS, TARGET, present, where

_IS_THIRD_OF_FOUR = where(lambda row: row.field is fields.LO20_OF_64)
_IS_FIRST_OF_FOUR = where(lambda row: row.field is fields.HI20)
_IS_ABSOLUTE = where(lambda row: row.value is r.absolute)
Groups = list[tuple[Reloc, Column]]
"""The rows of each type."""


def targets_of(layout: Layout, relocs: Relocs) -> Column:
    """X in each row's formula."""
    targets = layout.addresses.of(relocs.target, relocs.value)
    targets += relocs.addend
    rows = np.flatnonzero(TARGET.take(relocs.type) == Target.TP)
    targets[rows[relocs.target[rows] != Made.UNDEFINED]] -= layout.tls_start
    return targets


def group_by_type(types: Bytes) -> Groups:
    return [(row, np.flatnonzero(types == row.number)) for row in present(types) if row.field.size]


def values_of(layout: Layout, relocs: Relocs, groups: Groups, bits: int) -> Column:
    values = targets_of(layout, relocs)
    for row, rows in groups:
        if row.is_pc_relative:
            values[rows] = row.value(
                values[rows], layout.addresses.of(relocs.section[rows], relocs.offset[rows])
            )
        elif row.value not in (r.absolute, r.add):
            values[rows] = row.value(values[rows], 0)
        if row.reach and bits == 32:
            # Addresses wrap, so the value is the first of its kind from the low end of the range.
            values[rows] = (values[rows] - row.reach.low) % (1 << 32) + row.reach.low
    return values


def out_of_reach(relocs: Relocs, groups: Groups, values: Column) -> Column:
    faulty = np.sort(join(rows[~row.reach.holds(values[rows])] for row, rows in groups if row.reach))
    if not _IS_FIRST_OF_FOUR[relocs.type[faulty]].any():
        return faulty
    return faulty[~(_IS_FIRST_OF_FOUR[relocs.type[faulty]] & _has_upper_half(relocs, faulty))]


def _has_upper_half(relocs: Relocs, firsts: Column) -> Mask:
    """Two more instructions make it 64 bits. They follow at once, unless the address is absolute."""

    def keys(rows: Column, distance: int) -> Iterator[tuple[int, int, int]]:
        offsets = np.where(_IS_ABSOLUTE[relocs.type[rows]], -1, relocs.offset[rows] + distance)
        return zip(relocs.section[rows].tolist(), relocs.entry[rows].tolist(), offsets.tolist(), strict=True)

    thirds = set(keys(np.flatnonzero(_IS_THIRD_OF_FOUR[relocs.type]), 0))
    return np.array([key in thirds for key in keys(firsts, 8)], bool)


def reach_diagnostics(program: Program, relocs: Relocs, faulty: Column, values: Column) -> list[Diagnostic]:
    def explain(row: int) -> str:
        reloc, value = ROWS[int(relocs.type[row])], int(values[row])
        assert reloc.reach is not None
        low, high, multiple = reloc.reach
        if low <= value <= high:
            return f"is misaligned: {value} is not a multiple of {multiple}"
        home = relocs.target[row]
        defined = f"; it is in {program.sections.place(home)}" if program.sections.file[home] >= 0 else ""
        return f"is out of range: {value} ({value:#x}) is not in {low}..{high}{defined}"

    return diagnose(program, relocs, faulty, explain)


def patch_all(data: Bytes, positions: Column, groups: Groups, values: Column) -> None:
    for row, rows in groups:
        patch(data, row, positions.take(rows), values.take(rows))
