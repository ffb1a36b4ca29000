"""Turning symbols of the input into records of the output."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from larch_relax.columns import Column, column
from larch_relax.elf import constants as elf
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.entries import COMMON
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made

_IN_NO_SECTION, _IN_COMMON = -1, -2


class Described(NamedTuple):
    """Symbols, by their place in the input."""

    section: Column
    value: Column
    size: Column
    type: Column
    binding: Column
    other: Column


def described(count: int, **members: Column | int) -> Described:
    return Described._make(np.zeros(count, np.int64) + members.get(name, 0) for name in Described._fields)


def global_symbols(program: Program) -> Described:
    table = program.symbols
    members = table.section, table.value, table.size, table.type, table.binding, table.visibility
    return Described._make(member.copy() for member in members)


class Encoder:
    def __init__(self, program: Program, layout: Layout, numbers: Column) -> None:
        """`numbers` gives each output's section header, or 0."""
        self.program, self.layout, self.numbers = program, layout, numbers
        self.dtype = program.sections.layouts.symbol.dtype
        self._output_of = layout.plan.output_of[layout.addresses.merged.holder]
        self._moves = self._output_of >= 0
        for name, value in layout.values.items():
            self._output_of[program.assigned[name]] = max(value.section, -1)
            self._moves[program.assigned[name]] = not value.is_constant

    def records(self, symbols: Described, name_offsets: Column) -> tuple[NDArray[Any], Column]:
        """Also gives the section numbers, which may not fit in the records."""
        addresses, is_placed = self.layout.addresses, symbols.section != COMMON
        sections = np.where(is_placed, symbols.section, Made.ABSOLUTE)
        start = addresses.of(sections, symbols.value)
        numbers = np.where(is_placed, self._section_numbers(sections, start), _IN_COMMON)
        is_offset = (symbols.type == elf.STT_TLS) & (numbers > 0) & (not self.program.options.relocatable)

        def lost_before(offsets: Column) -> Column:
            return addresses.cuts.lost_before(addresses.stage.positions(sections, offsets))

        records = self._blank(numbers)
        records["st_name"] = name_offsets
        records["st_value"] = start - self.layout.tls_start * is_offset
        records["st_size"] = (
            symbols.size - lost_before(symbols.value + symbols.size) + lost_before(symbols.value)
        )
        records["st_info"], records["st_other"] = symbols.binding << 4 | symbols.type, symbols.other
        return records, numbers

    def section_symbols(self, count: int) -> tuple[NDArray[Any], Column]:
        """The null symbol, and one for each of the first sections."""
        numbers = np.arange(count + 1)
        records = self._blank(numbers)
        records["st_info"][1:] = elf.STT_SECTION
        if count:
            records["st_value"][self.numbers] = self.layout.output_starts * (self.numbers > 0)
        return records, numbers

    def _blank(self, numbers: Column) -> NDArray[Any]:
        records: NDArray[Any] = np.zeros(len(numbers), self.dtype)
        special = [numbers == _IN_NO_SECTION, numbers == _IN_COMMON, numbers >= elf.SHN_LORESERVE]
        records["st_shndx"] = np.select(special, [elf.SHN_ABS, elf.SHN_COMMON, elf.SHN_XINDEX], numbers)
        return records

    def _section_numbers(self, sections: Column, addresses: Column) -> Column:
        """A symbol whose own section is left out goes with the section before its address."""
        numbers = np.append(self.numbers, 0)[self._output_of[sections]]
        homeless = np.flatnonzero((numbers == 0) & (sections != Made.UNDEFINED))
        numbers[homeless] = _IN_NO_SECTION
        homeless = homeless[self._moves[sections[homeless]]]
        takes_room = [output.is_allocated and not output.takes_no_room for output in self.layout.plan.outputs]
        homes = np.flatnonzero(self.numbers * column(takes_room))
        if len(homes) and not self.program.options.relocatable:
            starts = self.layout.output_starts.view(np.uint64)
            homes = homes[np.argsort(starts[homes], kind="stable")]
            before = np.searchsorted(starts[homes], addresses[homeless].view(np.uint64), "right") - 1
            numbers[homeless] = self.numbers[homes[np.maximum(before, 0)]]
        return numbers
