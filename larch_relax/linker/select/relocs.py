"""Reading relocations into columns, each with its symbol already looked up."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target, Use
from larch_relax.columns import Bytes, Column, Mask, Runs, column, rows_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.resolve.entries import COMMON, read_entries
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import Sections
from larch_relax.relax.types import ROWS, WIDTH, is_one_of, where

MAX_DIAGNOSTICS = 1000
_IS_INPUT_TYPE = where(lambda row: row.number in r.BY_NUMBER and row.use in (Use.REPLACE, Use.ACCUMULATE))
_WIDTH_OF_INPUT_TYPE = np.where(_IS_INPUT_TYPE, WIDTH, 1 << 62)
"""Other types fit in no section, so that one comparison finds both faults."""
_MAY_NAME_A_PLACE = where(
    lambda row: (
        row.target in (Target.SYMBOL, Target.CALL, Target.TP, Target.PARTNER)
        and row not in (r.PCREL_32, r.PCREL_64, r.ALIGN)
    )
)


class Relocs(NamedTuple):
    section: Column
    offset: Column
    type: Bytes
    addend: Column
    entry: Column
    """The same for the rows of one object that name one symbol."""
    symbol: Column
    """A key of `Symbols`."""
    symbol_type: Bytes
    target: Column
    """The symbol's section."""
    value: Column
    """Its offset there, before any bytes are deleted."""


class Batch(NamedTuple):
    """`count` records of each table, from the record `first` on."""

    tables: Column
    first: Column
    count: Column  # type: ignore[assignment]


def tables_for(sections: Sections, wanted: Mask) -> Batch:
    tables = np.flatnonzero((sections.type == elf.SHT_RELA) & (sections.file >= 0))
    tables = tables[wanted[sections.in_same_file(tables, sections.info[tables])]]
    return Batch(tables, np.zeros_like(tables), sections.size[tables] // sections.layouts.rela.size)


def split_batch(batch: Batch, size: int) -> Iterator[Batch]:
    """Batches of `size` records, which keep their columns in the processor's cache."""
    totals = running_total(batch.count)
    for start in range(0, totals[-1], size):
        rows = slice(np.searchsorted(totals, start, "right") - 1, np.searchsorted(totals[:-1], start + size))
        first = np.maximum(start - totals[rows], 0)
        yield Batch(
            batch.tables[rows], first, np.minimum(start + size - totals[rows], batch.count[rows]) - first
        )


def read_relocs(program: Program, batch: Batch) -> Relocs:
    sections, symbols, layouts = program.sections, program.symbols, program.sections.layouts
    starts = sections.offset[batch.tables] + batch.first * layouts.rela.size
    table_files = sections.file[batch.tables]
    pieces = [
        sections.objects[file].view[start:end]
        for file, start, end in rows_of(table_files, starts, starts + batch.count * layouts.rela.size)
    ]
    records = np.frombuffer(pieces[0] if len(pieces) == 1 else b"".join(pieces), layouts.rela.dtype)
    info, offset = column(records["r_info"]), column(records["r_offset"])
    patched = Runs(sections.in_same_file(batch.tables, sections.info[batch.tables]), batch.count)
    section = np.repeat(*patched)
    files, indices = Runs(table_files, batch.count).joined(), info >> layouts.symbol_shift & 0xFFFFFFFF
    types = _checked_types(sections, patched, offset, info & ((1 << layouts.symbol_shift) - 1))

    entries = read_entries(sections, files, indices)
    numbers, keys, global_rows = symbols.keys_of(files, indices)
    target, value = entries.section, column(entries.record["st_value"])
    symbol_type = entries.record["st_info"] & 0xF
    if len(target) and target.min() == COMMON:
        sections.refuse(
            section[(target == COMMON) & (keys >= symbols.local)], "it uses a local common symbol"
        )
    ids = keys[global_rows]
    target[global_rows], value[global_rows] = symbols.section[ids], symbols.value[ids]
    symbol_type[global_rows] = symbols.type[ids]
    return Relocs(
        section, offset, types, column(records["r_addend"]), numbers, keys, symbol_type, target, value
    )


def names_a_place(sections: Sections, relocs: Relocs) -> Column:
    """The rows whose addend is an offset in a section, and so must move with the byte there.

    A named symbol's addend never is. Nor is that of 32_PCREL, where jump tables keep a bias; but
    unwind data has no bias, and in merged strings only the addend says which string is meant.
    """
    rows = np.flatnonzero(relocs.symbol_type == elf.STT_SECTION)
    types = relocs.type[rows]
    is_unbiased = sections.is_frame[relocs.section[rows]] | (
        sections.flags[relocs.target[rows]] & elf.SHF_MERGE != 0
    )
    return rows.compress(_MAY_NAME_A_PLACE[types] | is_unbiased & is_one_of(types, r.PCREL_32, r.PCREL_64))


def fold_places(sections: Sections, relocs: Relocs) -> None:
    rows = names_a_place(sections, relocs)
    relocs.value[rows] += relocs.addend[rows]
    relocs.addend[rows] = 0


def diagnose(
    program: Program, relocs: Relocs, rows: Column, cause: str | Callable[[int], str]
) -> list[Diagnostic]:
    """`cause` continues "R_LARCH_B26 against `f` ", for all rows or for one."""
    sections, diagnostics = program.sections, []
    for row in rows[:MAX_DIAGNOSTICS].tolist():
        name, symbol = (
            ROWS[int(relocs.type[row])].name,
            program.symbols.describe(sections, relocs.symbol[row]),
        )
        place = sections.place(relocs.section[row], int(relocs.offset[row]))
        text = cause if isinstance(cause, str) else cause(row)
        diagnostics.append(Diagnostic(place, f"{name} against {symbol} {text}"))
    if len(rows) > MAX_DIAGNOSTICS:
        diagnostics.append(Diagnostic("", f"{len(rows) - MAX_DIAGNOSTICS} more like these are not shown"))
    return diagnostics


def _checked_types(sections: Sections, patched: Runs, offset: Column, numbers: Column) -> Bytes:
    types = np.minimum(numbers, 255)
    room = patched.look_up(sections.stored_size) - _WIDTH_OF_INPUT_TYPE.take(types)
    if len(types) and (offset.min() < 0 or (offset > room).any()):
        rows = np.flatnonzero((offset < 0) | (offset > room))
        causes: dict[tuple[int, str], Diagnostic] = {}
        for index, at, number in rows_of(np.repeat(*patched)[rows], offset[rows], numbers[rows]):
            cause = _fault(number)
            causes.setdefault((sections.file[index], cause), Diagnostic(sections.place(index, at), cause))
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
