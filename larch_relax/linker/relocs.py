"""Reading relocations into columns, each with its symbol already looked up."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NewType

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Use
from larch_relax.columns import Bytes, Column, Mask, Runs, column, flatnonzero, rows_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.elf.rela import RelaRanges, unpack_rela, whole_tables
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import read_entries
from larch_relax.linker.section_ids import COMMON
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.addends import addend_is_place
from larch_relax.relax.types import ROWS, WIDTH, where
from larch_relax.tuples import NamedTuple

MAX_DIAGNOSTICS = 1000
_IS_INPUT_TYPE = where(lambda row: row.number in r.BY_NUMBER and row.use in (Use.REPLACE, Use.ACCUMULATE))
_WIDTH_OF_INPUT_TYPE = np.where(_IS_INPUT_TYPE, WIDTH, 1 << 62)
"""Unknown types get a huge width, so that the bounds check catches them too."""


class Relocs(NamedTuple):
    section: Column
    offset: Column
    position: Column
    """The offset of the relocated field in the buffer that holds the section's bytes."""
    type: Bytes
    addend: Column
    entry: Column
    """The symbol table entry, as a number that is unique among all files."""
    symbol: Column
    """A key of `GlobalSymbols`."""
    symbol_type: Bytes
    target: Column
    value: Column
    """The symbol's section, and its offset there before any bytes are deleted."""


BYTE_COLUMNS = ("type", "symbol_type")

# Each version has a type of its own, so that mypy refuses one in place of another.
InputRelocs = NewType("InputRelocs", Relocs)
"""As in the files, by position, with markers and those of dead sections. Its rows are not those below."""
LiveRelocs = NewType("LiveRelocs", Relocs)
"""The relocations to apply. Those on instructions come first, so row n is also row n of `Code`."""
RedirectedRelocs = NewType("RedirectedRelocs", Relocs)
"""The same rows, leading to PLT entries and copies where they must."""
FinalRelocs = NewType("FinalRelocs", Relocs)
"""The same rows, with their relaxed types, and leading to GOT slots where they must."""


class TargetStatus(NamedTuple):
    """For each live row, what is known of its target."""

    absolute: Mask
    """It does not move when the program is loaded elsewhere."""
    preemptible: Mask
    """Only the loader knows it."""
    unreachable: Mask
    """The same, and no dynamic relocation can fill it in."""
    irelative: Mask
    """It is an IFUNC's resolver, whose result the loader must store."""


def rela_tables(sections: InputSections, chosen: Mask) -> RelaRanges:
    """The relocation tables of the chosen sections."""
    tables = flatnonzero((sections.type == elf.SHT_RELA) & ~sections.is_synthetic)
    tables = tables[chosen[sections.in_same_file(tables, sections.info[tables])]]
    return whole_tables(sections.layouts, tables, sections.size)


def batches_of_places(sections: InputSections, ranges: RelaRanges, size: int) -> Iterator[RelaRanges]:
    """About `size` records at a time. Those of one place, such as a label difference, stay together."""
    totals, rela, bounds = running_total(ranges.length), sections.layouts.rela, [0]
    while (last := bounds[-1] + size - 1) < totals[-1] - 1:
        row = totals.searchsorted(last, "right") - 1
        table, skipped = ranges.table[row], last - totals[row]
        start = sections.offset[table] + (ranges.first[row] + skipped) * rela.size
        view = sections.objects[sections.file[table]].view
        offsets = np.frombuffer(view, rela.dtype, ranges.length[row] - skipped, start)["r_offset"]
        _, at_one_place = next(groupby(offsets))
        bounds.append(last + len([*at_one_place]))
    return ranges.split(bounds if bounds[-1] == totals[-1] else [*bounds, totals[-1]])


def read_relocs(
    sections: InputSections, symbols: GlobalSymbols, ranges: RelaRanges, starts: Column
) -> Relocs:
    """`starts` gives the position of each section."""
    (tables, first, counts), size = ranges, sections.layouts.rela.size
    pieces = sections.file_bytes(sections.file[tables], sections.offset[tables] + first * size, counts * size)
    offset, numbers, indices, addend = unpack_rela(sections.layouts, pieces)
    relocated = Runs(sections.in_same_file(tables, sections.info[tables]), counts)
    section, files = np.repeat(*relocated), Runs(sections.file[tables], counts).joined()
    types = _checked_types(sections, relocated, offset, numbers)

    entries = read_entries(sections, files, indices)
    entry, keys, global_rows = symbols.keys_of(files, indices)
    target, value, symbol_type = (
        entries.section,
        column(entries.record["st_value"]),
        entries.record["st_info"] & 0xF,
    )
    if len(target) and target.min() == COMMON:
        sections.refuse(
            section[(target == COMMON) & (keys >= symbols.local)], "it uses a local common symbol"
        )
    ids = keys[global_rows]
    target[global_rows], value[global_rows] = symbols.section[ids], symbols.value[ids]
    symbol_type[global_rows] = symbols.type[ids]
    position = relocated.look_up(starts) + offset
    return Relocs(section, offset, position, types, addend, entry, keys, symbol_type, target, value)


def section_offset_rows(sections: InputSections, relocs: Relocs) -> Column:
    """The rows whose addend is an offset in a section, and so must move with the byte there."""
    rows = flatnonzero(relocs.symbol_type == elf.STT_SECTION)
    if not len(rows):
        return rows
    in_eh_frame = sections.is_eh_frame[relocs.section[rows]]
    into_merged = sections.flags[relocs.target[rows]] & elf.SHF_MERGE != 0
    return rows.compress(addend_is_place(relocs.type[rows], in_eh_frame=in_eh_frame, into_merged=into_merged))


def fold_section_offsets(sections: InputSections, relocs: Relocs) -> Relocs:
    """Moves those addends into the value."""
    if not len(rows := section_offset_rows(sections, relocs)):
        return relocs
    value, addend = relocs.value.copy(), relocs.addend.copy()
    value[rows] += addend[rows]
    addend[rows] = 0
    return relocs._replace(value=value, addend=addend)


def diagnose(
    sections: InputSections,
    symbols: GlobalSymbols,
    relocs: Relocs,
    rows: Column,
    cause: str | Callable[[int], str],
) -> list[Diagnostic]:
    """`cause` continues "R_LARCH_B26 against `f` ", for all rows or for one."""
    shown, diagnostics = rows[:MAX_DIAGNOSTICS], []
    for row, name in zip(
        shown.tolist(), symbols.names_of(sections, relocs.symbol[shown]) if len(rows) else (), strict=True
    ):
        subject = f"{ROWS[int(relocs.type[row])].name} against {display_name(name) if name else 'a constant'}"
        place = sections.place(relocs.section[row], int(relocs.offset[row]))
        diagnostics.append(Diagnostic(place, f"{subject} {cause if isinstance(cause, str) else cause(row)}"))
    if len(rows) > MAX_DIAGNOSTICS:
        diagnostics.append(Diagnostic("", f"{len(rows) - MAX_DIAGNOSTICS} more like these are not shown"))
    return diagnostics


def _checked_types(sections: InputSections, relocated: Runs, offset: Column, numbers: Column) -> Bytes:
    types, ids = np.minimum(numbers, 255), relocated.value
    sizes = np.where(sections.type[ids] == elf.SHT_NOBITS, 0, sections.size[ids])
    room = relocated.spread(sizes) - _WIDTH_OF_INPUT_TYPE.take(types)
    if len(types) and (offset.min() < 0 or (offset > room).any()):
        causes: dict[tuple[int, str], Diagnostic] = {}
        for section, at, number in rows_of(
            np.repeat(*relocated), offset, numbers, where=(offset < 0) | (offset > room)
        ):
            cause = _fault(number)
            causes.setdefault((sections.file[section], cause), Diagnostic(sections.place(section, at), cause))
        raise_any(list(causes.values())[:MAX_DIAGNOSTICS])
    return types.astype(np.uint8)


def _fault(number: int) -> str:
    row = r.BY_NUMBER.get(number)
    if row is None:
        return f"unknown relocation type {number}"
    if row.use is Use.STACK:
        return (
            "this object uses the stack relocations (R_LARCH_SOP_*) of ABI version 0; "
            "rebuild it with binutils 2.40, LLVM 16 or later, or with larch-relax assemble"
        )
    if row.use is Use.LOADER:
        return f"{row.name} is for a dynamic loader, and has no meaning in an object"
    return f"{row.name} lies outside its section"
