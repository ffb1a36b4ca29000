"""Naming addresses: by symbol, by the PLT entry or GOT slot of one, or else by section."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, find_sorted, is_any, row_count, starts_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import ABSOLUTE
from larch_relax.inspect.dump.cells import Cells, choose, hexadecimal, join, stack, texts
from larch_relax.inspect.dump.code import PLT_SECTIONS, Instructions, Labels
from larch_relax.inspect.dump.listing import Listing
from larch_relax.inspect.dump.names import Names
from larch_relax.relax.patching import read_words
from larch_relax.tuples import NamedTuple

_GOT_SECTIONS = (b".got", b".got.plt", b".igot.plt")


class Anchors(NamedTuple):
    """What addresses are named after, sorted by `key`. `name` is a row of a column of text."""

    key: Column
    section: Column
    offset: Column
    size: Column
    name: Column


class Targets:
    def __init__(self, listing: Listing, names: Names, labels: Labels, instructions: Instructions) -> None:
        self._listing, self._names, self._file = listing, names, listing.file
        self._bases = starts_of(self._file.sections.size + 1) - listing.origins
        table = listing.label_table
        symbols = self._file.symbol_table(table)
        is_named = ~symbols.is_temporary & ~symbols.name_starts_with(b"\0")
        is_named[labels.symbol] = True
        is_named &= (symbols.section > 0) | (symbols.section == ABSOLUTE)
        rows = np.flatnonzero(is_named & ~is_any(symbols.type, elf.STT_SECTION, elf.STT_FILE, elf.STT_TLS))
        # The last of several aliases wins. Names such as `__bss_start` and `_IO_puts` say least.
        merits = (
            symbols.binding != elf.STB_LOCAL,
            ~symbols.name_starts_with(b"_"),
            ~symbols.is_temporary,
            symbols.size > 0,
        )
        rows = rows[np.lexsort([merit[rows] for merit in merits])]
        self._texts = names.symbols(table, rows)
        self._set_anchors(symbols.section[rows], symbols.value[rows], symbols.size[rows])

        # A stub is an address pair that loads a GOT slot, and starts with the pair's first half.
        self.stubs = take(instructions, slice(0))
        self.stub_names = texts([])
        if not self._file.is_object:
            loads = np.flatnonzero(
                (instructions.formed > 0) & listing.named(*PLT_SECTIONS)[instructions.section]
            )
            slot_names = self._slot_names(instructions.target[loads])
            named = np.flatnonzero(slot_names.lengths)
            self.stubs = take(instructions, instructions.source[loads[named]])
            self.stub_names = join(slot_names.take(named), "@plt")
            self._texts = stack(self._texts, self.stub_names)
            self._set_anchors(
                np.append(symbols.section[rows], self.stubs.section),
                np.append(symbols.value[rows], self.stubs.offset),
                np.append(symbols.size[rows], 0 * named),
            )

    def _set_anchors(self, section: Column, offset: Column, size: Column) -> None:
        anchors = Anchors(
            self._bases[np.maximum(section, 0)] + offset, section, offset, size, np.arange(len(size))
        )
        self._by_value = take(anchors, np.argsort(offset, kind="stable"))
        anchors = take(anchors, (section > 0) & (offset >= self._listing.origins[np.maximum(section, 0)]))
        self._anchors = take(anchors, np.argsort(anchors.key, kind="stable"))

    def names(self, rows: Instructions) -> Cells:
        """Of the instructions' targets, as `main+0x10`. Empty where there is none."""
        file, sections, target = self._file, self._file.sections, rows.target
        if file.is_object:
            return self._inside(rows.section, target).where(
                (target >= 0) & (target <= sections.size[rows.section])
            )
        # Overlays share their addresses, so an instruction's own section goes first.
        own = target - sections.address[rows.section]
        section = np.where(
            (own >= 0) & (own < sections.size[rows.section]), rows.section, sections.containing(target)
        )
        names = choose(section > 0, self._inside(section, target), self._exact(target))
        slots = np.flatnonzero(self._listing.named(*_GOT_SECTIONS)[section])
        slot_names = self._slot_names(target[slots])
        slot_names = join(slot_names, "@got").where(slot_names.lengths > 0).spread(slots, len(target))
        # Where a file may be loaded anywhere, a constant is not one of its addresses.
        may_be_address = (rows.absolute == 0) | (file.header.type != elf.ET_DYN)
        return choose(slot_names.lengths > 0, slot_names, names).where(may_be_address)

    def _inside(self, section: Column, offset: Column) -> Cells:
        names, beyond = self._names.sections.take(section), offset - self._listing.origins[section]
        if row_count(self._anchors):
            keys = self._bases[section] + offset
            nearest = take(self._anchors, np.searchsorted(self._anchors.key, keys, "right") - 1)
            past = offset - nearest.offset
            fits = (nearest.section == section) & (past >= 0) & ((nearest.size == 0) | (past < nearest.size))
            names, beyond = choose(fits, self._texts.take(nearest.name), names), np.where(fits, past, beyond)
        return join(names, join("+0x", hexadecimal(beyond)).where(beyond > 0))

    def _exact(self, address: Column) -> Cells:
        """For what lies in no section, such as a device or the top of a stack."""
        anchors = self._by_value
        found = np.searchsorted(anchors.offset, address, "right") - 1
        named = np.flatnonzero(
            (found >= 0) & (np.append(anchors.offset, 0)[found] == address) & (address != 0)
        )
        return self._texts.take(anchors.name[found[named]]).spread(named, len(address))

    def _slot_names(self, address: Column) -> Cells:
        """The symbol whose address each GOT slot holds, or will hold once it is loaded."""
        listing, sections, size = self._listing, self._file.sections, self._file.layouts.word_size
        section = sections.containing(address)
        offset = address - sections.address[section]
        stored = np.flatnonzero(sections.stored[section] & (offset + size <= sections.size[section]))
        held = np.zeros_like(address)
        held[stored] = read_words(
            np.frombuffer(self._file.view, np.uint8), (sections.offset[section] + offset)[stored], size
        )
        found = find_sorted(listing.dynamic_relocations.offset, address)
        relocated = np.flatnonzero(found >= 0)
        rows = take(listing.dynamic_relocations, found[relocated])
        held[relocated] = rows.addend * is_any(rows.type, r.RELATIVE.number, r.IRELATIVE.number)
        symbols = self._names.symbols(listing.symbol_tables_of(rows), rows.symbol).spread(
            relocated, len(address)
        )
        return choose(symbols.lengths > 0, symbols, self._exact(held))
