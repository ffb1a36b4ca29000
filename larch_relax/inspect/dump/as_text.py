"""A listing as text for people."""

from collections.abc import Iterable, Iterator

import numpy as np

from larch_relax.arch.abi import abi_name
from larch_relax.columns import Column, distinct, mask_of, row_count, rows_of, take
from larch_relax.elf.tables import COMMON
from larch_relax.errors import printable
from larch_relax.files import Buffer
from larch_relax.inspect.dump.cells import Cells, decimal, hexadecimal, join, right_aligned, texts
from larch_relax.inspect.dump.formats import (
    COLOURS,
    Lines,
    Palette,
    by_member,
    by_value,
    section_flags,
    section_types,
    with_special_sections,
)
from larch_relax.inspect.dump.listing import BINDINGS, FILE_TYPES, SYMBOL_TYPES, VISIBILITIES, Listing, Rows
from larch_relax.inspect.dump.members import own_symbol_tables
from larch_relax.inspect.dump.names import Names
from larch_relax.inspect.dump.sources import Sources
from larch_relax.inspect.dump.text_relocations import relocation_pieces


def text_document(listings: Iterable[Listing], *, coloured: bool = False) -> Iterator[Buffer]:
    for count, listing in enumerate(listings):
        dump = _TextDump(listing, COLOURS if coloured else Palette())
        yield from by_member(dump.lines(is_first=not count), len(listing.members.files))


class _TextDump:
    def __init__(self, listing: Listing, palette: Palette) -> None:
        self.listing, self.members, self.palette = listing, listing.members, palette
        self.names = Names(listing.file, printable, demangled=listing.options.demangle)
        self.sources = Sources(listing)

    def lines(self, is_first: bool) -> Iterator[Lines]:
        options = self.listing.options
        titles = self._titles()
        titles.starts[0] += is_first
        titles.lengths[0] -= is_first
        yield Lines(self.members.all, titles)
        if options.sections:
            yield from self._sections()
        if options.symbols:
            yield from self._symbols()
        if options.disassemble:
            from larch_relax.inspect.dump.text_disassembly import TextDisassembly

            disassembly = TextDisassembly(self.listing, self.names, self.sources, self.palette)
            yield from disassembly.code()
            yield from disassembly.data()
        if options.relocations:
            yield from self._relocations()
        if options.address is not None:
            yield from self._placements(options.address)

    def _titles(self) -> Cells:
        header, files = self.listing.file.header, self.members.files
        kind, bits = FILE_TYPES.get(header.type, f"file of type {header.type}"), header.layouts.bits
        flags = np.array([file.header.flags for file in files])
        abis = by_value(flags, lambda value: f": ELF{bits} {kind}, {abi_name(bits, value)}")
        return self._headings(texts(printable(file.name) for file in files), abis)

    def _headings(self, *pieces: Cells | str) -> Cells:
        return join(f"\n{self.palette.heading}", *pieces, f"{self.palette.plain}\n")

    def _for_each(self, members: Column, text: str) -> Lines:
        return Lines(members, texts([text] * len(members)))

    def _sections(self) -> Iterator[Lines]:
        digits, palette = self.listing.digits, self.palette
        columns = f"Index  {'Address':{digits}}  Offset    Size      Align  Type           Flags  Name"
        yield self._for_each(self.members.all, f"\n{palette.heading}Sections{palette.plain}\n{columns}\n")
        rows = self.listing.section_summaries()

        def at_least(values: Column, digits: int) -> Cells:
            return hexadecimal(values, np.maximum(hexadecimal(values).lengths, digits))

        text = join(
            right_aligned(decimal(rows.number), 5),
            *(
                "  ",
                at_least(rows.address, digits),
                "  ",
                at_least(rows.offset, 8),
                "  ",
                at_least(rows.size, 8),
            ),
            *("  ", right_aligned(decimal(rows.align), 5)),
            section_types(rows.type, lambda name: f"  {name:13}"),
            section_flags(rows.flags, lambda letters: f"  {letters:5}  "),
            self.names.sections.take(rows.section),
            "\n",
        )
        yield Lines(self.members.of_section[rows.section], text)

    def _symbols(self) -> Iterator[Lines]:
        section_names = with_special_sections(self.names.sections)
        for table, symbols in self.listing.symbol_tables.items():
            tables, firsts = own_symbol_tables(self.listing.file, table)
            digits = np.where(np.bitwise_or.reduceat(symbols.value >> 32, firsts), 16, 8)
            columns = by_value(
                digits, lambda width: f"{'Value':{width}}    Size  Type     Binding  Visibility  "
            )
            headings = self._headings("Symbols in ", self.names.sections.take(tables))
            yield Lines(self.members.of_section[tables], join(headings, columns, "Section and name\n"))
            for rows, part in self.listing.symbol_batches(table):
                names = self.names.symbols(table, rows)
                text = join(
                    hexadecimal(symbols.value[rows], digits[part]),
                    right_aligned(join(" ", decimal(symbols.size[rows])), 8),
                    by_value(symbols.type[rows], lambda kind: f"  {SYMBOL_TYPES.get(kind, kind):<9}"),
                    by_value(symbols.binding[rows], lambda binding: f"{BINDINGS.get(binding, binding):<9}"),
                    by_value(symbols.other[rows] & 3, lambda visibility: f"{VISIBILITIES[visibility]:12}"),
                    section_names.take(symbols.section[rows] - COMMON),
                    by_value(np.sign(names.lengths), lambda named: "  " * named),
                    names,
                    "\n",
                )
                yield Lines(self.members.of_section[tables[part]], text)

    def _relocations(self) -> Iterator[Lines]:
        listing, table = self.listing, 0
        has_none = np.full(len(self.members.files), not listing.options.disassemble)
        for rows in listing.batches():
            if listing.options.disassemble:
                rows = take(rows, ~np.isin(rows.section, listing.code_sections))
            if row_count(rows):
                firsts = np.flatnonzero(np.diff(rows.table, prepend=table))
                headings = self._headings("Relocations in ", self.names.sections.take(rows.table[firsts]))
                is_wide = rows.offset >> 32 != 0
                offsets = hexadecimal(
                    rows.offset, np.where(is_wide, 16, listing.digits) if is_wide.any() else listing.digits
                )
                pieces = relocation_pieces(listing, self.names, self.palette, rows)
                sources = [self._sources(rows)] if listing.options.source_lines else []
                member = self.members.of_section[rows.table]
                yield Lines(
                    member, join(headings.spread(firsts, len(member)), offsets, *pieces, *sources, "\n")
                )
                table, has_none[member[firsts]] = int(rows.table[-1]), False
        yield self._for_each(np.flatnonzero(has_none), "\nNo relocations.\n")

    def _sources(self, rows: Rows) -> Cells:
        lines = self.sources.lines
        found = lines.rows_at(self.listing.positions(rows.section, rows.offset))
        return join("  [", lines.spelled(found, printable), "]").where(lines.line[found] > 0)

    def _placements(self, address: int) -> Iterator[Lines]:
        preview, sections, palette = self.listing.preview, self.listing.file.sections, self.palette
        deleted = np.zeros(row_count(sections), np.int64)
        np.add.at(deleted, preview.section, preview.deleted)
        title = f"Each section placed at {address % (1 << 64):#x}"
        yield self._for_each(self.members.all, f"\n{palette.heading}{title}{palette.plain}\n")
        aligned = distinct(preview.section)
        member = self.members.of_section[aligned]
        others = np.flatnonzero(~mask_of(len(self.members.files), member))
        yield self._for_each(others, "No section has an R_LARCH_ALIGN, so nothing would be deleted.\n")
        outcomes = texts(
            f": {size} bytes become {size - lost}, {lost} deleted"
            + f" (the section asks for a multiple of {align})" * bool(address % max(align, 1))
            for size, align, lost in rows_of(
                sections.size[aligned], sections.align[aligned], deleted[aligned]
            )
        )
        yield Lines(member, join(self.names.sections.take(aligned), outcomes, "\n"))
