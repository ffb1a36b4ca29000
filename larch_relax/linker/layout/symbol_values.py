"""Turning symbols of the input into records of the output."""

from typing import Any

import numpy as np

from larch_relax.columns import Column, NDArray, flatnonzero, select, take
from larch_relax.elf import constants as elf
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.section_ids import ABS, COMMON, UNDEF
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.tuples import NamedTuple

_IN_NO_SECTION, _IN_COMMON = -1, -2
_BATCH_SIZE = 1 << 14


class OutputSymbols(NamedTuple):
    """Symbols to write, each still by its input section and its offset there."""

    section: Column
    value: Column
    size: Column
    type: Column
    binding: Column
    other: Column


def output_symbols(count: int, **members: Column | int) -> OutputSymbols:
    return OutputSymbols._make(
        np.zeros(count, np.int64) + members.get(name, 0) for name in OutputSymbols._fields
    )


def global_symbols(table: GlobalSymbols) -> OutputSymbols:
    return OutputSymbols(table.section, table.value, table.size, table.type, table.binding, table.visibility)


class SymbolEncoder:
    """Gives symbols their final value, size and section index."""

    def __init__(
        self, options: Options, symbols: GlobalSymbols, layout: Layout, first_index: int = 1
    ) -> None:
        self.options, self.layouts, self.layout = options, options.layouts, layout
        self.indices = layout.header_indices(first_index)
        self._output_of = layout.plan.output_of[layout.addresses.merged.leader]
        self._index_or_none = np.append(self.indices, 0)
        self._moves = self._output_of >= 0
        for name, value in layout.script_values.items():
            self._output_of[symbols.script_sections[name]] = max(value.section, -1)
            self._moves[symbols.script_sections[name]] = not value.is_constant

    def records(self, symbols: OutputSymbols, name_offsets: Column) -> tuple[NDArray[Any], Column]:
        """Also gives the section indices, which may not fit in the records."""
        count = len(name_offsets)
        records, indices = np.empty(count, self.layouts.symbol.dtype), np.empty(count, np.int64)
        for batch in (slice(first, first + _BATCH_SIZE) for first in range(0, count, _BATCH_SIZE)):
            encoded, indices[batch] = self._encode(take(symbols, batch), name_offsets[batch])
            records[batch].view(np.uint8)[:] = encoded.view(np.uint8)
        return records, indices

    def _encode(self, symbols: OutputSymbols, name_offsets: Column) -> tuple[NDArray[Any], Column]:
        addresses, is_placed = self.layout.addresses, symbols.section != COMMON
        sections = np.where(is_placed, symbols.section, ABS)
        start = addresses.of(sections, symbols.value)
        indices = np.where(is_placed, self._section_indices(sections, start), _IN_COMMON)
        is_offset = (symbols.type == elf.STT_TLS) & (indices > 0) & (not self.options.relocatable)

        def lost_before(offsets: Column) -> Column:
            return addresses.cuts.lost_before(addresses.contents.positions(sections, offsets))

        records = self._blank(indices)
        records["st_name"] = name_offsets
        records["st_value"] = start - self.layout.tls_start * is_offset
        records["st_size"] = (
            symbols.size - lost_before(symbols.value + symbols.size) + lost_before(symbols.value)
        )
        # Only a definition can be an IFUNC.
        is_plain = (symbols.type == elf.STT_GNU_IFUNC) & (indices == 0) & (not self.options.relocatable)
        records["st_info"] = symbols.binding << 4 | np.where(is_plain, elf.STT_FUNC, symbols.type)
        records["st_other"] = symbols.other
        return records, indices

    def section_symbols(self, count: int) -> tuple[NDArray[Any], Column]:
        """The null symbol, and one for each of the first sections."""
        indices = np.arange(count + 1)
        records = self._blank(indices)
        records["st_info"][1:] = elf.STT_SECTION
        if count:
            records["st_value"][self.indices] = self.layout.placements.address * (self.indices > 0)
        return records, indices

    def _blank(self, indices: Column) -> NDArray[Any]:
        records: NDArray[Any] = np.zeros(len(indices), self.layouts.symbol.dtype)
        special = [indices == _IN_NO_SECTION, indices == _IN_COMMON, indices >= elf.SHN_LORESERVE]
        records["st_shndx"] = select(special, [elf.SHN_ABS, elf.SHN_COMMON, elf.SHN_XINDEX], indices)
        return records

    def _section_indices(self, sections: Column, addresses: Column) -> Column:
        """A symbol whose own section is left out goes with the section before its address."""
        indices: Column = self._index_or_none[self._output_of[sections]]
        unplaced = flatnonzero((indices == 0) & (sections != UNDEF))
        indices[unplaced] = _IN_NO_SECTION
        unplaced = unplaced[self._moves[sections[unplaced]]]
        if not len(unplaced):
            return indices
        candidates = flatnonzero(self.indices * (self.layout.plan.is_allocated & ~self.layout.plan.is_tbss))
        if len(candidates) and not self.options.relocatable:
            starts = self.layout.placements.address.view(np.uint64)
            candidates = candidates[np.argsort(starts[candidates], kind="stable")]
            before = np.searchsorted(starts[candidates], addresses[unplaced].view(np.uint64), "right") - 1
            indices[unplaced] = self.indices[candidates[np.maximum(before, 0)]]
        return indices
