"""The output's symbol table."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    column,
    distinct,
    find_sorted,
    join,
    running_total,
    spans,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import Section
from larch_relax.linker.entries import COMMON, entry_names
from larch_relax.linker.layout import Layout
from larch_relax.linker.objects import ObjectFile
from larch_relax.linker.resolve import Program
from larch_relax.linker.synthetic import Made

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
    return Described(*(np.zeros(count, np.int64) + members.get(name, 0) for name in Described._fields))


def global_symbols(program: Program, rows: Column) -> Described:
    symbols = program.symbols
    return take(
        Described(
            symbols.section, symbols.value, symbols.size, symbols.type, symbols.binding, symbols.visibility
        ),
        rows,
    )


class Encoder:
    """Turns places in the input into the section numbers and values of the output."""

    def __init__(self, program: Program, layout: Layout, numbers: Column) -> None:
        """`numbers` gives each output's section header, or 0."""
        self.program, self.layout, self.numbers = program, layout, numbers
        loaded = [
            n
            for n, output in enumerate(layout.plan.outputs)
            if numbers[n] and output.is_allocated and not output.takes_no_room
        ]
        self._loaded = column(sorted(loaded, key=lambda number: layout.placed[number].address))
        self._output_of = layout.plan.output_of[layout.addresses.merged.holder]
        self._moves = self._output_of >= 0
        for name, value in layout.values.items():
            self._output_of[program.assigned[name]] = max(value.section, -1)
            self._moves[program.assigned[name]] = not value.is_constant

    def records(self, symbols: Described, name_offsets: Column) -> tuple[NDArray[Any], Column]:
        """Also gives the section numbers, which may not fit in the records."""
        addresses = self.layout.addresses
        is_placed = symbols.section != COMMON
        sections = np.where(is_placed, symbols.section, Made.ABSOLUTE)
        start = addresses.of(sections, symbols.value)
        ends = (
            addresses.stage.positions(sections, offset)
            for offset in (symbols.value, symbols.value + symbols.size)
        )
        lost = np.subtract(*map(addresses.cuts.lost_before, ends))
        numbers = np.where(is_placed, self._section_numbers(sections, start), _IN_COMMON)
        is_offset = (symbols.type == elf.STT_TLS) & (numbers > 0) & (not self.program.options.relocatable)

        records = np.zeros(len(start), self.program.sections.layouts.symbol.dtype)
        records["st_name"], records["st_value"], records["st_size"] = (
            name_offsets,
            start - self.layout.tls_start * is_offset,
            symbols.size + lost,
        )
        records["st_info"], records["st_other"] = symbols.binding << 4 | symbols.type, symbols.other
        special = [numbers == _IN_NO_SECTION, numbers == _IN_COMMON, numbers >= elf.SHN_LORESERVE]
        records["st_shndx"] = np.select(special, [elf.SHN_ABS, elf.SHN_COMMON, elf.SHN_XINDEX], numbers)
        return records, numbers

    def _section_numbers(self, sections: Column, addresses: Column) -> Column:
        """A symbol whose own section is left out goes with the section before its address."""
        numbers = np.append(self.numbers, 0)[self._output_of[sections]]
        homeless = np.flatnonzero((numbers == 0) & (sections != Made.UNDEFINED))
        numbers[homeless] = _IN_NO_SECTION
        homeless = homeless[self._moves[sections[homeless]]]
        if len(self._loaded) and not self.program.options.relocatable:
            starts = np.array([self.layout.placed[number].address for number in self._loaded], np.uint64)
            before = np.searchsorted(starts, addresses[homeless].view(np.uint64), "right") - 1
            numbers[homeless] = self.numbers[self._loaded[np.maximum(before, 0)]]
        return numbers


class SymbolTable(NamedTuple):
    records: NDArray[Any]
    section_numbers: Column
    strings: bytes
    first_global: int
    keys: Column
    indices: Column
    """The index of each of the sorted `keys`."""
    first_label: int

    def index_of(self, keys: Column) -> Column:
        """0 for a symbol that is not in the table."""
        return np.append(self.indices, 0)[find_sorted(self.keys, keys)]

    def as_sections(self, layouts: Layouts, number: int) -> list[Section]:
        """`number` is the index that the first one gets."""
        data, word = self.records.tobytes(), layouts.word_size
        sections = [
            Section(
                b".symtab", elf.SHT_SYMTAB, data, 0, word, number + 1, self.first_global, layouts.symbol.size
            ),
            Section(b".strtab", elf.SHT_STRTAB, self.strings),
        ]
        if (is_large := self.section_numbers >= elf.SHN_LORESERVE).any():
            large = (self.section_numbers * is_large).astype("<u4").tobytes()
            sections.append(
                Section(b".symtab_shndx", elf.SHT_SYMTAB_SHNDX, large, 0, 4, number, entry_size=4)
            )
        return sections


class Extras(NamedTuple):
    """What relocations in the output need. Section n then has symbol n."""

    keys: Column
    section_count: int
    labels: Described
    label_names: list[bytes]


def build_symbol_table(
    encoder: Encoder, gone: Mask, global_rows: Column, demoted: Mask, extras: Extras | None
) -> SymbolTable:
    """`demoted` are the globals that become local."""
    program, symbols = encoder.program, encoder.program.symbols
    extras = extras or Extras(NO_ROWS, 0, described(0), [])
    keys = distinct(join([_wanted_local_keys(program), extras.keys[extras.keys >= symbols.local]]))
    entries = symbols.local_entries(program.sections, keys)
    kept = ~gone[entries.section] & (entries.record["st_info"] & 0xF != elf.STT_SECTION) & (entries.index > 0)
    keys, entries = keys[kept], take(entries, kept)
    record = entries.record
    locals_ = described(
        len(keys),
        section=entries.section,
        value=record["st_value"],
        size=record["st_size"],
        type=record["st_info"] & 0xF,
        other=record["st_other"],
    )

    global_rows = join([global_rows[demoted[global_rows]], global_rows[~demoted[global_rows]]])
    globals_ = global_symbols(program, global_rows)
    globals_.binding[demoted[global_rows]] = elf.STB_LOCAL
    lost = gone[globals_.section] & (globals_.section != COMMON)
    globals_.section[lost] = globals_.value[lost] = globals_.size[lost] = 0
    names = [
        *extras.label_names,
        *entry_names(program.sections, entries),
        *_versioned_names(program, global_rows),
    ]
    offsets = 1 + running_total(column([len(name) for name in names]) + 1)[:-1]
    records, numbers = encoder.records(
        Described(*map(join, zip(extras.labels, locals_, globals_, strict=True))), offsets
    )

    leading, leading_numbers = _section_symbols(encoder, extras.section_count)
    first_keyed = len(leading) + len(extras.label_names)
    all_keys = join([keys, global_rows])
    order = np.argsort(all_keys, kind="stable")
    first_global = first_keyed + len(keys) + int(demoted[global_rows].sum())
    strings = b"\0".join([b"", *names, b""])
    return SymbolTable(
        np.concatenate([leading, records]),
        join([leading_numbers, numbers]),
        strings,
        first_global,
        all_keys[order],
        first_keyed + order,
        len(leading),
    )


def _section_symbols(encoder: Encoder, count: int) -> tuple[NDArray[Any], Column]:
    """With the null symbol in front."""
    numbers = np.arange(count + 1)
    records = np.zeros(count + 1, encoder.program.sections.layouts.symbol.dtype)
    records["st_info"][1:] = elf.STT_SECTION
    records["st_shndx"] = np.where(numbers >= elf.SHN_LORESERVE, elf.SHN_XINDEX, numbers)
    if count:
        addresses = column([sign_extend(placed.address, 64) for placed in encoder.layout.placed])
        records["st_value"][encoder.numbers] = addresses * (encoder.numbers > 0)
    return records, numbers


def _versioned_names(program: Program, rows: Column) -> list[bytes]:
    names, versions = [program.symbols.names[row] for row in rows.tolist()], program.symbols.versions
    if versions and program.options.relocatable:
        return [name + b"@@" + versions[name] if name in versions else name for name in names]
    return names


def _wanted_local_keys(program: Program) -> Column:
    symbols = program.symbols
    if program.options.discard == "none":
        return spans(symbols.first_local_key[:-1], symbols.first_global)
    return NO_ROWS if program.options.discard == "all" else named_local_keys(program)


def named_local_keys(program: Program) -> Column:
    dtype, first_keys = program.sections.layouts.symbol.dtype, program.symbols.first_local_key.tolist()
    files = zip(first_keys, program.sections.objects, strict=False)
    return join(first + _not_labels(file, dtype) for first, file in files)


def _not_labels(file: ObjectFile, dtype: Any) -> Column:
    """Assemblers name their labels .L..., and GNU as also L0^A."""
    text = np.frombuffer(file.strings, np.uint8)
    names = column(file.symbols[: file.first_global].view(dtype)["st_name"])
    first, second = text.take(names, mode="clip"), text.take(names + 1, mode="clip")
    rows = np.flatnonzero((first != ord(".")) | (second != ord("L")))
    return rows[text.take(names[rows] + 2, mode="clip") != 1]
