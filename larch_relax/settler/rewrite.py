"""Writing settled objects. Sections and symbols keep their numbers, so whatever refers to them stays true."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, row_count, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.compression import compress, method_of
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.rela import pack_rela
from larch_relax.elf.tables import Relocations
from larch_relax.elf.writer import MAX_FILE_ALIGNMENT
from larch_relax.files import Buffer
from larch_relax.objects.model import Objects
from larch_relax.settler.settle import Settlement


def rewrite_objects(objects: Objects, settlement: Settlement) -> Iterator[bytes]:
    """An object with nothing to settle comes back byte for byte."""
    old = objects.relocations
    kept = take(
        Relocations(settlement.offsets, old.type, old.symbol, settlement.addends, old.table),
        settlement.is_kept,
    )
    kept = take(kept, np.argsort(kept.table, kind="stable"))
    is_changed = np.zeros(row_count(objects.sections), bool)
    is_changed[old.section[~settlement.is_kept]] = True
    changed_files = set(objects.file_of_section[is_changed].tolist())
    for number, file in enumerate(objects.files):
        if number not in changed_files:
            yield bytes(file.stored_view)
            continue
        first, first_symbol = int(objects.first_section[number]), int(objects.first_symbol[number])
        own = slice(first, first + row_count(file.sections))
        rows = take(kept, slice(*np.searchsorted(kept.table, (own.start, own.stop))))
        contents = dict(_relocation_tables(file, rows, first, first_symbol))
        contents |= _symbol_table(file, settlement, first_symbol)
        contents |= _patched_sections(file, settlement, np.flatnonzero(is_changed[own]), first)
        yield _repack(file, contents, np.where(file.compressed, file.sections.align, settlement.aligns[own]))


def _relocation_tables(
    file: ElfFile, rows: Relocations, first: int, first_symbol: int
) -> Iterator[tuple[int, Buffer]]:
    record, tables = file.layouts.rela, file.relocation_tables
    data = pack_rela(
        file.layouts, rows.offset, rows.type, np.maximum(rows.symbol - first_symbol, 0), rows.addend
    )
    starts, ends = (
        record.size * np.searchsorted(rows.table, tables + first, side) for side in ("left", "right")
    )
    return zip(
        tables.tolist(),
        (data[start:end] for start, end in rows_of(starts, ends)),
        strict=True,
    )


def _symbol_table(file: ElfFile, settlement: Settlement, first: int) -> dict[int, Buffer]:
    index = file.find_section(elf.SHT_SYMTAB)
    records = file.records(index, file.layouts.symbol).copy()
    records["st_value"] = settlement.symbol_values[first : first + len(records)]
    records["st_size"] = settlement.symbol_sizes[first : first + len(records)]
    return {index: records.view(np.uint8).data}


def _patched_sections(
    file: ElfFile, settlement: Settlement, indices: Column, first: int
) -> dict[int, Buffer]:
    contents: dict[int, Buffer] = {}
    for index in indices.tolist():
        start = settlement.bases[first + index]
        contents[index] = settlement.data[start : start + settlement.sizes[first + index]].data
        if file.compressed[index]:
            align = int(settlement.aligns[first + index])
            method = method_of(file.layouts, file.stored_bytes(index))
            contents[index] = compress(file.layouts, method, contents[index], align)
    return contents


def _repack(file: ElfFile, contents: dict[int, Buffer], aligns: Column) -> bytes:
    layouts, sections = file.layouts, file.sections
    names = sections.name.tolist()
    # CREL tables are written as RELA, and named to match.
    if expanded := np.flatnonzero(file.stored_sections.type == elf.SHT_CREL).tolist():
        strings = bytearray(file.stored_bytes(file.header.names_index))
        for index in expanded:
            names[index] = len(strings)
            strings += b".rela" + file.section_names[sections.info[index]] + b"\0"
        contents = contents | {file.header.names_index: strings}
    chunks: list[Buffer] = []
    offsets, sizes = sections.offset.tolist(), sections.size.tolist()
    position = layouts.header.size
    for index, (is_stored, align) in enumerate(rows_of(sections.stored, aligns)):
        gap = -position % min(align or 1, MAX_FILE_ALIGNMENT)
        if is_stored:
            data = contents.get(index, file.view[offsets[index] : offsets[index] + sizes[index]])
            sizes[index] = len(data)
            chunks += bytes(gap), data
        offsets[index] = position + gap
        position += (gap + sizes[index]) * is_stored
    table = np.frombuffer(
        file.view, layouts.section.dtype, row_count(sections), file.header.section_offset
    ).copy()
    table["sh_offset"][1:], table["sh_size"][1:], table["sh_addralign"][1:] = (
        offsets[1:],
        sizes[1:],
        aligns[1:],
    )
    table["sh_name"] = names
    gap = -position % layouts.word_size
    header = layouts.header.unpack(file.view) | {"e_shoff": position + gap, "e_phoff": 0, "e_phnum": 0}
    return b"".join((layouts.header.pack(**header), *chunks, bytes(gap), table.view(np.uint8).data))
