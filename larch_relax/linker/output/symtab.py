"""The output's symbol table: which symbols it has, and in what order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    NDArray,
    distinct,
    find_sorted,
    flatnonzero,
    join,
    spans,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import Section, append_terminated
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import entry_names
from larch_relax.linker.layout.symbol_values import OutputSymbols, SymbolEncoder, output_symbols
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.elf_file import SectionTable
from larch_relax.linker.parallel import batch_size, row_batches
from larch_relax.linker.relocs import LiveRelocs
from larch_relax.linker.section_ids import COMMON
from larch_relax.linker.symbols.table import GlobalSymbols, named_local_keys
from larch_relax.linker.symbols.versions import LOCAL_VERSION, Versions
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple

_BATCHES_PER_FILE = 6


class ListedGlobals(NamedTuple):
    """For each global symbol."""

    symbols: OutputSymbols
    is_listed: Mask
    made_local: Mask


class ExtraSymbols(NamedTuple):
    """What relocations in the output need. Section n then has symbol n."""

    keys: Column = NO_ROWS
    section_count: int = 0
    labels: OutputSymbols = output_symbols(0)
    label_names: Strings | Sequence[bytes] = ()


class Symtab(NamedTuple):
    records: NDArray[Any]
    section_indices: Column
    strings: bytearray
    first_label: int
    first_global: int
    keys: Column
    """Those of the last records."""

    def index_of(self, keys: Column) -> Column:
        """0 for a symbol that is not in the table."""
        order = self.keys.argsort(kind="stable")
        indices = len(self.records) - len(order) + order
        return np.append(indices, 0)[find_sorted(self.keys[order], keys)]

    def as_sections(self, layouts: Layouts, number: int) -> list[SectionTable]:
        """`number` is the index that the first one gets."""
        table = Section(b".symtab", elf.SHT_SYMTAB, self.records.view(np.uint8).data, align=layouts.word_size)
        sections = [
            table._replace(link=number + 1, info=self.first_global, entry_size=layouts.symbol.size),
            Section(b".strtab", elf.SHT_STRTAB, self.strings),
        ]
        if (is_large := self.section_indices >= elf.SHN_LORESERVE).any():
            large = (self.section_indices * is_large).astype("<u4").tobytes()
            sections.append(
                Section(b".symtab_shndx", elf.SHT_SYMTAB_SHNDX, large, align=4, link=number, entry_size=4)
            )
        return list(map(SectionTable.of, sections))


_NO_EXTRAS = ExtraSymbols()


def list_globals(
    symbols: GlobalSymbols, values: OutputSymbols, versions: Versions, dead: Mask, relocs: LiveRelocs
) -> ListedGlobals:
    # An undefined symbol is worth listing only if something still uses it.
    is_listed = symbols.defined & ~dead[symbols.section] | symbols.mask(symbols.rows(relocs.symbol))
    return ListedGlobals(
        values, is_listed, symbols.defined & (symbols.hidden | (versions.index_of == LOCAL_VERSION))
    )


def build_symtab(
    sections: InputSections,
    symbols: GlobalSymbols,
    listed: ListedGlobals,
    encoder: SymbolEncoder,
    extras: ExtraSymbols = _NO_EXTRAS,
) -> Symtab:
    options = encoder.options
    keys = distinct(
        join([_wanted_local_keys(options, sections, symbols), extras.keys[extras.keys >= symbols.local]])
    )
    if options.retained_symbols is not None:
        retained = symbols.mask(join([symbols.find(options.retained_symbols), symbols.rows(extras.keys)]))
        listed = listed._replace(is_listed=listed.is_listed & (retained | ~symbols.defined))
    rows = flatnonzero(listed.is_listed[: symbols.local])
    # Those that become local come first, as ELF requires.
    rows = rows[np.argsort(~listed.made_local[rows], kind="stable")]

    # Some local symbols turn out to be lost. Pages that are never written cost nothing.
    leading, leading_indices = encoder.section_symbols(extras.section_count)
    room = len(leading) + len(extras.label_names) + len(keys) + len(rows)
    records, section_indices = np.empty(room, leading.dtype), np.empty(room, np.int64)
    strings, end = bytearray(1), len(leading)
    records[:end], section_indices[:end] = leading, leading_indices

    def add(values: OutputSymbols, names: Strings | Sequence[bytes]) -> None:
        nonlocal end
        encoded, section_indices[end : end + len(names)] = encoder.records(values, _append(strings, names))
        records[end : end + len(names)].view(np.uint8)[:] = encoded.view(np.uint8)
        end += len(names)

    if extras.label_names:
        add(extras.labels, extras.label_names)
    dead, needed, kept = sections.dead, distinct(extras.keys), []
    counters: dict[bytes, Iterator[int]] = defaultdict(count)
    for batch in _local_batches(symbols, keys):
        local_keys, values, names = _locals(sections, symbols, dead, keys[batch], needed)
        add(values, _numbered(names, values.type, counters) if options.unique_locals else names)
        kept.append(local_keys)
    first_global = end + int(listed.made_local[rows].sum())
    versions = symbols.versions() if options.relocatable else {}
    for batch in row_batches(len(rows)):
        add(*_globals(options, symbols, dead, listed, versions, rows[batch]))

    return Symtab(
        records=records[:end],
        section_indices=section_indices[:end],
        strings=strings,
        first_label=len(leading),
        first_global=first_global,
        keys=join([*kept, rows]),
    )


def _local_batches(symbols: GlobalSymbols, keys: Column) -> list[slice]:
    """A batch copies the whole string table of each of its files, so no file is cut into many."""
    largest = int(np.diff(keys.searchsorted(symbols.first_local_key)).max(initial=0))
    size = max(batch_size(len(keys)), largest // _BATCHES_PER_FILE)
    return [slice(first, first + size) for first in range(0, len(keys), size)]


def _append(strings: bytearray, names: Strings | Sequence[bytes]) -> Column:
    """Gives the offset of each."""
    first = len(strings)
    if isinstance(names, Strings):
        table, offsets = names.terminated()
        strings += table.data
        return first + offsets
    append_terminated(strings, names)
    return first + starts_of(np.fromiter(map(len, names), np.int64, len(names)) + 1)


def _locals(
    sections: InputSections, symbols: GlobalSymbols, dead: Mask, keys: Column, needed: Column
) -> tuple[Column, OutputSymbols, Strings]:
    entries = symbols.local_entries(sections, keys)
    entries = entries._replace(section=sections.after_folding(entries.section))
    types = entries.record["st_info"] & 0xF
    is_lost = dead[entries.section]
    # Such a symbol only names its group.
    signatures = flatnonzero(sections.type[entries.section] == elf.SHT_GROUP)
    is_lost[signatures] = find_sorted(needed, keys[signatures]) < 0
    kept = flatnonzero(~is_lost & (types != elf.STT_SECTION) & (entries.index > 0))
    entries = take(entries, kept)
    members = {name: entries.record[f"st_{name}"] for name in ("value", "size", "other")}
    values = output_symbols(len(kept), section=entries.section, type=types[kept], **members)
    return keys[kept], values, entry_names(sections, entries)


def _numbered(names: Strings, types: Column, counters: dict[bytes, Iterator[int]]) -> Strings:
    """Even the first of a name gets a number, so that it cannot clash with one that had it already."""
    rows = flatnonzero(types != elf.STT_FILE)
    return names.replaced(rows, [b"%s.%x" % (name, next(counters[name])) for name in names.take(rows)])


def _globals(
    options: Options,
    symbols: GlobalSymbols,
    dead: Mask,
    listed: ListedGlobals,
    versions: dict[int, bytes],
    rows: Column,
) -> tuple[OutputSymbols, list[bytes]]:
    values = take(listed.symbols, rows)
    values.binding[listed.made_local[rows]] = elf.STB_LOCAL
    lost = dead[values.section] & (values.section != COMMON)
    values.section[lost] = values.value[lost] = values.size[lost] = 0
    if options.common_type is not None:
        values.type[(values.section == COMMON) & (values.type != elf.STT_TLS)] = options.common_type
    names = symbols.names_at(rows)
    for position, row in enumerate(rows.tolist()) if versions else ():
        if row in versions and b"@" not in names[position]:
            names[position] += b"@@" + versions[row]
    return values, names


def _wanted_local_keys(options: Options, sections: InputSections, symbols: GlobalSymbols) -> Column:
    if options.discard == "none":
        keys = spans(symbols.first_local_key[:-1], symbols.entries.local_counts)
    else:
        keys = NO_ROWS if options.discard == "all" else named_local_keys(sections, symbols)
    if (retained := options.retained_symbols) is not None:
        keys = keys[np.array([name in retained for name in symbols.names_of(sections, keys)], bool)]
    return keys
