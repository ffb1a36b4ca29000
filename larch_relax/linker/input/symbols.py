"""Reading entries of the objects' symbol tables, many files at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from larch_relax.columns import (
    Bytes,
    Column,
    NDArray,
    Runs,
    batch_bounds,
    column,
    distinct,
    flatnonzero,
    join,
    rows_of,
    running_total,
    select,
    spans,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import MAX_NAME_SHARING
from larch_relax.errors import error
from larch_relax.linker.input.name_table import NameTable
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.section_ids import ABS, COMMON, UNDEF
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple

_TABLE_BYTES_AT_ONCE = 1 << 21


class SymbolEntries(NamedTuple):
    file: Column
    index: Column  # type: ignore[assignment]
    record: NDArray[Any]
    section: Column
    """A section id. An undefined entry has that of its file's null section."""


class GlobalEntries(NamedTuple):
    """All that symbol resolution needs: the non-local entries of every file, one file after another."""

    table: NameTable
    name: Column
    """A number of the table."""
    file: Column
    section: Column
    """UNDEF, ABS, COMMON, or another number for a definition in a section."""
    value: Column
    size: Column
    type: Bytes
    binding: Bytes
    visibility: Bytes
    local_counts: Column
    """For each file."""
    versions: Mapping[int, bytes] = {}
    """For the entries that define `name@version` or `name@@version`, once the names are unified."""


def read_global_entries(sections: InputSections, table: NameTable) -> GlobalEntries:
    """A definition in a section that is not linked, such as a duplicate COMDAT, counts as a reference."""
    objects = sections.objects
    counts, local_counts = (
        column([file.global_count for file in objects]),
        column([f.first_global for f in objects]),
    )
    record = sections.layouts.symbol
    tables = [file.symtab_bytes[file.first_global * record.size :] for file in objects]
    records = np.frombuffer(b"".join(tables), record.dtype)
    entries = _with_sections(
        sections, Runs(np.arange(len(objects)), counts), spans(local_counts, counts), records
    )
    is_dropped = sections.dead[entries.section] & (entries.section != COMMON)
    return GlobalEntries(
        table=table,
        name=table.of_files(objects),
        file=entries.file,
        section=np.where(is_dropped | (records["st_shndx"] == elf.SHN_UNDEF), UNDEF, entries.section),
        value=column(records["st_value"]),
        size=column(records["st_size"]),
        type=records["st_info"] & 0xF,
        binding=records["st_info"] >> 4,
        visibility=records["st_other"] & 3,
        local_counts=local_counts,
    )


def read_entries(sections: InputSections, files: Runs, indices: Column) -> SymbolEntries:
    opaque = np.empty(len(indices), sections.layouts.symbol.opaque_dtype)
    used = take(files, files.length > 0)
    bounds = running_total(used.length)
    highest = np.maximum.reduceat(indices, bounds[:-1])
    for file, start, end, top in rows_of(used.value, bounds[:-1], bounds[1:], highest):
        symtab = sections.objects[file].symtab
        if top >= len(symtab):
            raise error(sections.objects[file].name, f"symbol {top} is used, but does not exist")
        symtab.take(indices[start:end], out=opaque[start:end], mode="clip")
    return _with_sections(sections, files, indices, opaque.view(sections.layouts.symbol.dtype))


def _with_sections(
    sections: InputSections, files: Runs, indices: Column, records: NDArray[Any]
) -> SymbolEntries:
    shndx, file = column(records["st_shndx"]), files.spread(files.value)
    ids = shndx + files.look_up(sections.first_of_file)
    limits = np.minimum(sections.counts[files.value], elf.SHN_LORESERVE)
    if len(special := flatnonzero(shndx >= files.spread(limits))):
        ids[special] = _special_ids(sections, file[special], indices[special], shndx[special])
    return SymbolEntries(file, indices, records, ids)


def _special_ids(sections: InputSections, files: Column, indices: Column, shndx: Column) -> Column:
    ids = select([shndx == elf.SHN_ABS, shndx == elf.SHN_COMMON], [ABS, COMMON], UNDEF)
    for file in distinct(files[shndx == elf.SHN_XINDEX]).tolist():
        rows = flatnonzero((shndx == elf.SHN_XINDEX) & (files == file))
        owner = sections.objects[file]
        extended = owner.extended_indices(owner.find_section(elf.SHT_SYMTAB)).take(indices[rows], mode="clip")
        ids[rows] = np.where(extended < sections.counts[file], sections.first_of_file[file] + extended, UNDEF)
    for file, index in rows_of(files[ids == UNDEF], indices[ids == UNDEF]):
        raise error(sections.objects[file].name, f"symbol {index} is in a section that does not exist")
    return ids


def entry_names(sections: InputSections, entries: SymbolEntries) -> Strings:
    """A section symbol goes by its section's name, and a name outside the string table is empty."""
    order = entries.file.argsort(kind="stable")
    files, offsets = Runs.of(entries.file[order]), entries.record["st_name"][order]
    tables = [sections.objects[file].strtab for file in files.value.tolist()]
    sizes, bounds = column(list(map(len, tables))), running_total(files.length)
    offsets = np.minimum(offsets, files.spread(sizes - 1))
    for number, first, end in rows_of(
        files.value, bounds[:-1], bounds[1:], where=files.length > MAX_NAME_SHARING
    ):
        file = sections.objects[number]
        file.check_name_sharing(file.strtab_index, file.strtab, offsets[first:end])
    # The tables hold mostly labels and global names, so only a few at a time are copied.
    pieces, lengths = [], []
    for first, end in batch_bounds(sizes, _TABLE_BYTES_AT_ONCE):
        table = np.arange(end - first).repeat(files.length[first:end])
        some = Strings.in_tables(tables[first:end], table, offsets[bounds[first] : bounds[end]])
        pieces.append(some.terminated()[0])
        lengths.append(some.length)
    start, length = np.empty((2, len(order)), np.int64)
    length[order] = join(lengths)
    start[order] = starts_of(length[order] + 1)
    names = Strings.within(pieces, start, length)
    rows = flatnonzero(entries.record["st_info"] & 0xF == elf.STT_SECTION)
    return names.replaced(rows, list(sections.names.take(entries.section[rows])))
