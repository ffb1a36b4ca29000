"""The output's symbol table: which symbols it has, and in what order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    column,
    distinct,
    find_sorted,
    join,
    rows_of,
    running_total,
    spans,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import Section
from larch_relax.linker.resolve.entries import COMMON, entry_names
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.write.symbol_records import Described, Encoder, described


class Globals(NamedTuple):
    """For each global symbol."""

    symbols: Described
    listed: Mask
    made_local: Mask


class Extras(NamedTuple):
    """What relocations in the output need. Section n then has symbol n."""

    keys: Column = NO_ROWS
    section_count: int = 0
    labels: Described = described(0)
    label_names: Sequence[bytes] = ()


class SymbolTable(NamedTuple):
    records: NDArray[Any]
    section_numbers: Column
    strings: bytes
    first_label: int
    first_global: int
    keys: Column
    indices: Column
    """The index of each of the sorted `keys`."""

    def index_of(self, keys: Column) -> Column:
        """0 for a symbol that is not in the table."""
        return np.append(self.indices, 0)[find_sorted(self.keys, keys)]

    def as_sections(self, layouts: Layouts, number: int) -> list[Section]:
        """`number` is the index that the first one gets."""
        table = Section(b".symtab", elf.SHT_SYMTAB, self.records.tobytes(), align=layouts.word_size)
        sections = [
            table._replace(link=number + 1, info=self.first_global, entry_size=layouts.symbol.size),
            Section(b".strtab", elf.SHT_STRTAB, self.strings),
        ]
        if (is_large := self.section_numbers >= elf.SHN_LORESERVE).any():
            large = (self.section_numbers * is_large).astype("<u4").tobytes()
            sections.append(
                Section(b".symtab_shndx", elf.SHT_SYMTAB_SHNDX, large, align=4, link=number, entry_size=4)
            )
        return sections


_NO_EXTRAS = Extras()


def build_symbol_table(
    encoder: Encoder, gone: Mask, globals_: Globals, extras: Extras = _NO_EXTRAS
) -> SymbolTable:
    local_keys, locals_, local_names = _locals(encoder.program, gone, extras.keys)
    rows, chosen, global_names = _globals(encoder.program, gone, globals_)
    names = [*extras.label_names, *local_names, *global_names]
    name_offsets = 1 + running_total(column(list(map(len, names))) + 1)[:-1]
    symbols = Described._make(map(join, zip(extras.labels, locals_, chosen, strict=True)))
    records, numbers = encoder.records(symbols, name_offsets)
    leading, leading_numbers = encoder.section_symbols(extras.section_count)

    keys, first_keyed = join([local_keys, rows]), len(leading) + len(extras.label_names)
    by_key = np.argsort(keys, kind="stable")
    return SymbolTable(
        records=np.concatenate([leading, records]),
        section_numbers=join([leading_numbers, numbers]),
        strings=b"\0".join([b"", *names, b""]),
        first_label=len(leading),
        first_global=first_keyed + len(local_keys) + int(globals_.made_local[rows].sum()),
        keys=keys[by_key],
        indices=first_keyed + by_key,
    )


def _locals(program: Program, gone: Mask, needed_keys: Column) -> tuple[Column, Described, list[bytes]]:
    keys = distinct(join([_wanted_local_keys(program), needed_keys[needed_keys >= program.symbols.local]]))
    entries = program.symbols.local_entries(program.sections, keys)
    types = entries.record["st_info"] & 0xF
    kept = np.flatnonzero(~gone[entries.section] & (types != elf.STT_SECTION) & (entries.index > 0))
    entries = take(entries, kept)
    members = {name: entries.record[f"st_{name}"] for name in ("value", "size", "other")}
    symbols = described(len(kept), section=entries.section, type=types[kept], **members)
    return keys[kept], symbols, entry_names(program.sections, entries)


def _globals(program: Program, gone: Mask, globals_: Globals) -> tuple[Column, Described, list[bytes]]:
    """Those that become local come first."""
    rows = np.flatnonzero(globals_.listed[: program.symbols.local])
    rows = rows[np.argsort(~globals_.made_local[rows], kind="stable")]
    symbols = take(globals_.symbols, rows)
    symbols.binding[globals_.made_local[rows]] = elf.STB_LOCAL
    lost = gone[symbols.section] & (symbols.section != COMMON)
    symbols.section[lost] = symbols.value[lost] = symbols.size[lost] = 0
    names, versions = [program.symbols.names[row] for row in rows.tolist()], program.symbols.versions
    if versions and program.options.relocatable:
        names = [name + b"@@" + versions[name] if name in versions else name for name in names]
    return rows, symbols, names


def _wanted_local_keys(program: Program) -> Column:
    symbols = program.symbols
    if program.options.discard == "none":
        return spans(symbols.first_local_key[:-1], symbols.first_global)
    return NO_ROWS if program.options.discard == "all" else named_local_keys(program)


def named_local_keys(program: Program) -> Column:
    """Those that are no labels. Assemblers name labels .L..., and GNU as also L0^A."""
    symbols, record = program.symbols, program.sections.layouts.symbol
    bounds = running_total(symbols.first_global)
    letters = np.empty((3, bounds[-1]), np.uint8)
    for file, (start, end) in zip(program.sections.objects, rows_of(bounds[:-1], bounds[1:]), strict=True):
        # A record starts with its name's offset.
        names = column(np.ndarray(end - start, "<u4", file.symbols, strides=record.size))
        text = np.frombuffer(file.strings, np.uint8)
        for position, found in enumerate(letters):
            text[min(position, len(text) - 1) :].take(names, out=found[start:end], mode="clip")
    rows = np.flatnonzero(((letters[0] != ord(".")) | (letters[1] != ord("L"))) & (letters[2] != 1))
    files = np.searchsorted(bounds, rows, "right") - 1
    keys: Column = rows + (symbols.first_local_key - bounds)[files]
    return keys
