"""Reading entries of the objects' symbol tables, many files at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from larch_relax.columns import Column, Runs, column, rows_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.linker.resolve.sections import Sections
from larch_relax.linker.resolve.synthetic import Made

COMMON = -1
"""Stands for a section until the symbol is given space."""


class Entries(NamedTuple):
    file: Column
    index: Column  # type: ignore[assignment]
    record: NDArray[Any]
    section: Column
    """A row of the section table. An undefined entry has its file's null section."""


def read_entries(sections: Sections, files: Runs, indices: Column) -> Entries:
    opaque = np.empty(len(indices), f"V{sections.layouts.symbol.size}")
    used = take(files, files.length > 0)
    bounds = running_total(used.length)
    highest = np.maximum.reduceat(indices, bounds[:-1])
    for file, start, end, top in rows_of(used.value, bounds[:-1], bounds[1:], highest):
        table = sections.objects[file].symbols
        if top >= len(table):
            raise error(sections.objects[file].label, f"symbol {top} is used, but does not exist")
        table.take(indices[start:end], out=opaque[start:end], mode="clip")
    return with_sections(sections, files, indices, opaque.view(sections.layouts.symbol.dtype))


def with_sections(sections: Sections, files: Runs, indices: Column, records: NDArray[Any]) -> Entries:
    numbers, file = column(records["st_shndx"]), files.spread(files.value)
    rows = numbers + files.look_up(sections.first_of_file)
    limits = np.minimum(sections.counts[files.value], elf.SHN_LORESERVE)
    if len(special := np.flatnonzero(numbers >= files.spread(limits))):
        rows[special] = _special_sections(sections, file[special], indices[special], numbers[special])
    return Entries(file, indices, records, rows)


def _special_sections(sections: Sections, files: Column, indices: Column, numbers: Column) -> Column:
    rows = np.select(
        [numbers == elf.SHN_ABS, numbers == elf.SHN_COMMON], [Made.ABSOLUTE, COMMON], Made.UNDEFINED
    )
    if (numbers == elf.SHN_XINDEX).any():
        tables = np.flatnonzero(sections.type == elf.SHT_SYMTAB_SHNDX)
        for table, data in zip(tables.tolist(), sections.contents(tables), strict=True):
            extended = np.frombuffer(data, "<u4", len(data) // 4)
            here = (numbers == elf.SHN_XINDEX) & (files == sections.file[table]) & (indices < len(extended))
            rows[here] = sections.in_same_file(np.full(here.sum(), table), column(extended[indices[here]]))
    for file, index in rows_of(files[rows == Made.UNDEFINED], indices[rows == Made.UNDEFINED]):
        raise error(sections.objects[file].label, f"symbol {index} is in a section that does not exist")
    return rows


def entry_names(sections: Sections, entries: Entries) -> list[bytes]:
    """A section symbol goes by its section's name."""
    is_section = entries.record["st_info"] & 0xF == elf.STT_SECTION
    return [
        sections.names[section] if for_section else sections.objects[file].name_at(offset)
        for file, offset, section, for_section in rows_of(
            entries.file, entries.record["st_name"], entries.section, is_section
        )
    ]
