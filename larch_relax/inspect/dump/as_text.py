"""A listing as text for people."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.abi import abi_name
from larch_relax.arch.align import Alignment
from larch_relax.columns import Column, distinct, row_count, rows_of, take
from larch_relax.elf.tables import COMMON
from larch_relax.errors import printable
from larch_relax.files import Buffer
from larch_relax.inspect.dump.cells import Cells, decimal, hexadecimal, interleave, join, right_aligned, texts
from larch_relax.inspect.dump.code import Instructions, Labels, find_instructions, find_labels, spell
from larch_relax.inspect.dump.formats import alignment_notes, by_value, with_special_sections
from larch_relax.inspect.dump.listing import (
    BATCH_ROWS,
    BINDINGS,
    FILE_TYPES,
    SYMBOL_TYPES,
    VISIBILITIES,
    Listing,
    Rows,
)
from larch_relax.inspect.dump.names import Names

if TYPE_CHECKING:
    from larch_relax.inspect.dump.source_lines import SourceLines

_TYPE_WIDTH = 22


class Palette(NamedTuple):
    heading: str = ""
    type: str = ""
    note: str = ""
    warning: str = ""
    plain: str = ""


COLOURS = Palette(heading="\x1b[1m", type="\x1b[36m", note="\x1b[32m", warning="\x1b[31m", plain="\x1b[0m")


def describe_alignment(alignment: Alignment) -> str:
    limit = f"max {alignment.max_bytes} bytes" if alignment.max_bytes else "no max"
    nops = alignment.reserved // 4
    reserved = f"{nops} NOP{'s' * (nops != 1)} reserved ({alignment.reserved} bytes)"
    form = "packed" if alignment.packed else "plain"
    return f"align to {alignment.boundary}, {limit}, {reserved}, {form} form"


def text_document(listings: Iterable[Listing], *, coloured: bool = False) -> Iterator[Buffer]:
    for count, listing in enumerate(listings):
        yield b"\n" if count else b""
        yield from _TextDump(listing, COLOURS if coloured else Palette()).chunks()


class _TextDump:
    def __init__(self, listing: Listing, palette: Palette) -> None:
        self.listing = listing
        self.palette = palette
        self.names = Names(listing.file, printable)

    @cached_property
    def source_lines(self) -> "SourceLines":
        from larch_relax.inspect.dump.source_lines import read_source_lines

        return read_source_lines(self.listing)

    def chunks(self) -> Iterator[Buffer]:
        file, options = self.listing.file, self.listing.options
        kind = FILE_TYPES.get(file.header.type, f"file of type {file.header.type}")
        abi = abi_name(file.layouts.bits, file.header.flags)
        yield self._heading(f"{printable(file.name)}: ELF{file.layouts.bits} {kind}, {abi}")[1:]
        if options.sections:
            yield from self._sections()
        if options.symbols:
            yield from self._symbols()
        if options.disassemble:
            yield from self._code()
        if options.relocations:
            yield from self._relocations()
        if options.address is not None:
            yield from self._placements(options.address)

    def _heading(self, text: str) -> bytes:
        return f"\n{self.palette.heading}{text}{self.palette.plain}\n".encode()

    def _sections(self) -> Iterator[Buffer]:
        digits = self.listing.digits
        yield self._heading("Sections")
        yield f"Index  {'Address':{digits}}  Offset    Size      Align  Type           Flags  Name\n".encode()
        for row in self.listing.section_summaries():
            numbers = (
                f"{row.number:5}  {row.address:0{digits}x}  {row.offset:08x}  {row.size:08x}  {row.align:5}"
            )
            yield f"{numbers}  {row.type:13}  {row.flags:5}  {printable(row.name)}\n".encode()

    def _symbols(self) -> Iterator[Buffer]:
        file = self.listing.file
        section_names = with_special_sections(self.names.sections)
        for table, symbols in self.listing.symbol_tables.items():
            digits = 16 if (symbols.value >> 32).any() else 8
            yield self._heading(f"Symbols in {printable(file.section_names[table])}")
            yield f"{'Value':{digits}}    Size  Type     Binding  Visibility  Section and name\n".encode()
            for rows in self.listing.symbol_batches(table):
                names = self.names.symbols(table, rows)
                yield join(
                    hexadecimal(symbols.value[rows], digits),
                    right_aligned(join(" ", decimal(symbols.size[rows])), 8),
                    by_value(symbols.type[rows], lambda kind: f"  {SYMBOL_TYPES.get(kind, kind):<9}"),
                    by_value(symbols.binding[rows], lambda binding: f"{BINDINGS.get(binding, binding):<9}"),
                    by_value(symbols.other[rows] & 3, lambda visibility: f"{VISIBILITIES[visibility]:12}"),
                    section_names.take(symbols.section[rows] - COMMON),
                    by_value(np.sign(names.lengths), lambda named: "  " * named),
                    names,
                    "\n",
                ).pool.data

    def _relocations(self) -> Iterator[Buffer]:
        listing, table = self.listing, 0
        for rows in listing.batches():
            if listing.options.disassemble:
                rows = take(rows, ~np.isin(rows.section, listing.code_sections))
            if row_count(rows):
                firsts = np.flatnonzero(np.diff(rows.table, prepend=table))
                headings = self._table_headings(rows.table[firsts]).spread(firsts, row_count(rows))
                offsets = hexadecimal(rows.offset, 16 if (rows.offset >> 32).any() else listing.digits)
                sources = [self._sources(rows)] if listing.options.source_lines else []
                yield join(headings, offsets, *self._relocation_pieces(rows), *sources, "\n").pool.data
                table = int(rows.table[-1])
        if not table and not listing.options.disassemble:
            yield b"\nNo relocations.\n"

    def _table_headings(self, tables: Column) -> Cells:
        names = self.names.sections.take(tables)
        return join(f"\n{self.palette.heading}Relocations in ", names, f"{self.palette.plain}\n")

    def _relocation_pieces(self, rows: Rows) -> list[Cells]:
        palette = self.palette
        symbols = self.names.symbols(self.listing.symbol_tables_of(rows), rows.symbol)

        def spell_type(key: int) -> str:
            name = r.type_name(key >> 1)
            gap = " " * (max(_TYPE_WIDTH - len(name), 0) + 1) * (key & 1)
            return (
                f"  {palette.type if key >> 1 in r.BY_NUMBER else palette.warning}{name}{palette.plain}{gap}"
            )

        shows_addend = (rows.addend != 0) | ((rows.type == r.ALIGN.number) & (symbols.lengths == 0))
        pieces = [by_value(rows.type << 1 | (shows_addend | (symbols.lengths > 0)), spell_type), symbols]
        if len(shown := np.flatnonzero(shows_addend)):
            addends = rows.addend[shown]
            # A lone addend is an address, even with its top bit set.
            signs = (symbols.lengths[shown] > 0) * (1 + (addends < 0))
            digits = hexadecimal(np.where(signs == 2, -addends, addends))
            pieces.append(
                join(texts(["0x", "+0x", "-0x"]).take(signs), digits).spread(shown, row_count(rows))
            )
        if (rows.type == r.ALIGN.number).any():
            pieces += self._alignment_pieces(rows)
        return pieces

    def _alignment_pieces(self, rows: Rows) -> Iterator[Cells]:
        palette = self.palette
        yield alignment_notes(
            rows,
            lambda alignment: f"  {palette.note}# {describe_alignment(alignment)}{palette.plain}",
            lambda cause: f"  {palette.warning}# malformed: {cause}{palette.plain}",
        )
        if self.listing.options.address is not None:
            aligns, preview = self.listing.preview_of(rows)
            outcomes = texts(
                f"keeps {kept // 4}, deletes {deleted // 4}"
                if kept % 4 == 0
                else f"needs {kept} bytes, which NOPs cannot make"
                for kept, deleted in rows_of(preview.kept, preview.deleted)
            )
            notes = join(f"{palette.note}; at 0x", hexadecimal(preview.address), " ", outcomes, palette.plain)
            yield notes.spread(aligns, row_count(rows))

    def _sources(self, rows: Rows) -> Cells:
        lines = self.source_lines
        found = lines.rows_at(self.listing.positions(rows.section, rows.offset))
        return join("  [", lines.spelled(found, printable), "]").where(lines.line[found] > 0)

    def _placements(self, address: int) -> Iterator[Buffer]:
        preview, sections = self.listing.preview, self.listing.file.sections
        deleted = np.zeros(row_count(sections), np.int64)
        np.add.at(deleted, preview.section, preview.deleted)
        yield self._heading(f"Each section placed at {address % (1 << 64):#x}")
        if not row_count(preview):
            yield b"No section has an R_LARCH_ALIGN, so nothing would be deleted.\n"
        for index in distinct(preview.section).tolist():
            size, align = int(sections.size[index]), int(sections.align[index])
            remark = f" (the section asks for a multiple of {align})" if address % max(align, 1) else ""
            outcome = f"{size} bytes become {size - deleted[index]}, {deleted[index]} deleted{remark}"
            yield f"{printable(self.listing.file.section_names[index])}: {outcome}\n".encode()

    def _code(self) -> Iterator[Buffer]:
        listing, palette = self.listing, self.palette
        relocations = listing.relocations_of(listing.code_sections)
        labels = find_labels(listing, relocations)
        instructions = find_instructions(listing, relocations, labels)
        shown = listing.filtered(relocations)
        headings = self.names.sections.take(listing.code_sections)
        label_names = self.names.symbols(labels.table, labels.symbol)
        parts = [
            (
                listing.bases[listing.code_sections],
                join(f"\n{palette.heading}Disassembly of ", headings, f"{palette.plain}\n"),
            ),
            (labels.position, join(palette.heading, label_names, f":{palette.plain}\n")),
            *([self._source_rows(instructions)] if listing.options.source_lines else []),
            (instructions.position, self._instruction_rows(instructions, labels)),
            (
                listing.positions(shown.section, shown.offset),
                join(
                    " " * 12, hexadecimal(shown.offset, listing.digits), *self._relocation_pieces(shown), "\n"
                ),
            ),
        ]
        yield from interleave(parts, BATCH_ROWS)

    def _source_rows(self, instructions: Instructions) -> tuple[Column, Cells]:
        lines = self.source_lines
        found = lines.rows_at(instructions.position)
        file, line = lines.file[found], lines.line[found]
        changes = (line > 0) & ((np.diff(line, prepend=0) != 0) | (np.diff(file, prepend=0) != 0))
        text = join(
            f"{self.palette.note}# ", lines.spelled(found[changes], printable), f"{self.palette.plain}\n"
        )
        return instructions.position[changes], text

    def _instruction_rows(self, instructions: Instructions, labels: Labels) -> Cells:
        spellings, which = spell(instructions)
        padding, relative = np.flatnonzero(instructions.padding), np.flatnonzero(instructions.relative)
        note, plain = f"  {self.palette.note}# ", self.palette.plain
        sizes = by_value(
            instructions.size[padding], lambda size: f" x {size // 4}{note}padding, {size} bytes{plain}"
        )
        targets = join(note, *self._targets(take(instructions, relative), labels), plain)
        return join(
            "  ",
            hexadecimal(instructions.offset, self.listing.digits),
            "  ",
            hexadecimal(instructions.word, 8),
            texts(f"  {mnemonic:11} {operands}".rstrip() for mnemonic, operands in spellings).take(which),
            sizes.spread(padding, row_count(instructions)),
            targets.spread(relative, row_count(instructions)),
            "\n",
        )

    def _targets(self, jumps: Instructions, labels: Labels) -> list[Cells | str]:
        """As `0x1234 <main+0x10>`."""
        listing = self.listing
        section = jumps.section if listing.file.is_object else listing.file.sections.containing(jumps.target)
        position = listing.positions(section, jumps.target)
        nearest = np.searchsorted(labels.position, position, "right") - 1
        named = np.flatnonzero((nearest >= 0) & (np.append(labels.section, 0)[nearest] == section))
        label = take(labels, nearest[named])
        beyond = position[named] - label.position
        name = self.names.symbols(label.table, label.symbol)
        names = join(" <", name, join("+0x", hexadecimal(beyond)).where(beyond > 0), ">")
        return ["0x", hexadecimal(jumps.target), names.spread(named, row_count(jumps))]
