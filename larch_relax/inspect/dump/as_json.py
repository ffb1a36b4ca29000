"""A listing as JSON for scripts, one record a line."""

import binascii
import json
from collections.abc import Iterable, Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.abi import abi_name
from larch_relax.arch.align import Alignment
from larch_relax.columns import Column, row_count, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import COMMON, as_text
from larch_relax.files import Buffer
from larch_relax.inspect.dump.cells import Cells, decimal, join, matrix_rows, texts
from larch_relax.inspect.dump.code import Labels, find_instructions, find_labels, spell
from larch_relax.inspect.dump.data import ROW_BYTES, data_batches, find_data_rows
from larch_relax.inspect.dump.formats import (
    Lines,
    alignment_notes,
    by_member,
    by_value,
    section_flags,
    section_types,
    with_special_sections,
)
from larch_relax.inspect.dump.listing import BATCH_ROWS, BINDINGS, SYMBOL_TYPES, VISIBILITIES, Listing, Rows
from larch_relax.inspect.dump.members import own_symbol_tables
from larch_relax.inspect.dump.names import Names
from larch_relax.inspect.dump.sources import Sources
from larch_relax.inspect.dump.targets import Targets

VERSION = 1
_FILE_TYPES = {elf.ET_REL: "REL", elf.ET_EXEC: "EXEC", elf.ET_DYN: "DYN"}
# Each record starts with this, and the first of an array then loses its comma.
_RECORD = ",\n{"


def json_document(listings: Iterable[Listing]) -> Iterator[Buffer]:
    yield f'{{"version": {VERSION}, "files": ['.encode()
    for count, listing in enumerate(listings):
        yield from by_member(_JsonDump(listing).lines(is_first=not count), len(listing.members.files))
    yield b"\n]}\n"


def _escape(name: bytes) -> str:
    return json.dumps(as_text(name))[1:-1]


def _alignment_member(alignment: Alignment) -> str:
    members = {
        "boundary": alignment.boundary,
        "max_bytes": alignment.max_bytes or None,
        "reserved_bytes": alignment.reserved,
        "form": "packed" if alignment.packed else "plain",
    }
    return f', "align": {json.dumps(members)}'


class _JsonDump:
    def __init__(self, listing: Listing) -> None:
        self.listing, self.members, self.sources = listing, listing.members, Sources(listing)
        self.names = Names(listing.file, _escape, demangled=listing.options.demangle)

    def lines(self, is_first: bool) -> Iterator[Lines]:
        listing, options = self.listing, self.listing.options
        identities = self._identities()
        identities.starts[0] += is_first
        identities.lengths[0] -= is_first
        yield Lines(self.members.all, identities)
        if options.sections:
            yield from self._array("sections", [self._sections()])
        if options.symbols:
            yield from self._array("symbols", self._symbols())
        if options.disassemble:
            relocations = listing.relocations_of(listing.code_sections)
            labels = find_labels(listing, relocations)
            yield from self._array("instructions", self._instructions(relocations, labels))
            yield from self._array("data", self._data(labels))
        if options.relocations:
            yield from self._array("relocations", map(self._relocations, listing.batches()))
        yield self._for_each("}")

    def _identities(self) -> Cells:
        header, files = self.listing.file.header, self.members.files
        bits, kind = header.layouts.bits, _FILE_TYPES.get(header.type, str(header.type))
        return join(
            f'{_RECORD}"name": ',
            texts(json.dumps(file.name) for file in files),
            f', "bits": {bits}, "type": "{kind}", "abi": ',
            by_value(
                np.array([file.header.flags for file in files]),
                lambda flags: json.dumps(abi_name(bits, flags)),
            ),
        )

    def _for_each(self, text: str) -> Lines:
        return Lines(self.members.all, texts([text] * len(self.members.files)))

    def _array(self, key: str, batches: Iterable[tuple[Column, Cells]]) -> Iterator[Lines]:
        """Each record comes with a section of its file."""
        yield self._for_each(f', "{key}": [')
        last = -1
        for sections, records in batches:
            if len(member := self.members.of_section[sections]):
                is_first, last = np.diff(member, prepend=last) != 0, member[-1]
                yield Lines(
                    member, Cells(records.pool, records.starts + is_first, records.lengths - is_first)
                )
        yield self._for_each("]")

    def _sections(self) -> tuple[Column, Cells]:
        rows = self.listing.section_summaries()
        return rows.section, join(
            *(
                f'{_RECORD}"number": ',
                decimal(rows.number),
                ', "name": "',
                self.names.sections.take(rows.section),
            ),
            section_types(rows.type, lambda name: f'", "type": "{name}"'),
            section_flags(rows.flags, lambda letters: f', "flags": "{letters}"'),
            *(', "address": ', decimal(rows.address), ', "offset": ', decimal(rows.offset)),
            *(', "size": ', decimal(rows.size), ', "align": ', decimal(rows.align), "}"),
        )

    def _symbols(self) -> Iterator[tuple[Column, Cells]]:
        section_names = with_special_sections(self.names.sections)
        for table, symbols in self.listing.symbol_tables.items():
            tables, _ = own_symbol_tables(self.listing.file, table)
            for rows, part in self.listing.symbol_batches(table):
                yield (
                    tables[part],
                    join(
                        f'{_RECORD}"table": "',
                        self.names.sections.take(tables[part]),
                        '", "name": "',
                        self.names.symbols(table, rows),
                        '", "section": "',
                        section_names.take(symbols.section[rows] - COMMON),
                        '", "value": ',
                        decimal(symbols.value[rows]),
                        ', "size": ',
                        decimal(symbols.size[rows]),
                        by_value(symbols.type[rows], lambda key: f', "type": "{SYMBOL_TYPES.get(key, key)}"'),
                        by_value(
                            symbols.binding[rows], lambda key: f', "binding": "{BINDINGS.get(key, key)}"'
                        ),
                        by_value(
                            symbols.other[rows] & 3, lambda key: f', "visibility": "{VISIBILITIES[key]}"}}'
                        ),
                    ),
                )

    def _place(self, sections: Column, offsets: Column) -> list[Cells | str]:
        return [
            f'{_RECORD}"section": "',
            self.names.sections.take(sections),
            '", "offset": ',
            decimal(offsets),
        ]

    def _relocations(self, rows: Rows) -> tuple[Column, Cells]:
        listing = self.listing
        pieces = [
            *self._place(rows.section, rows.offset),
            by_value(rows.type, lambda number: f', "type": "{r.type_name(number)}", "symbol": "'),
            self.names.symbols(listing.symbol_tables_of(rows), rows.symbol),
            by_value((rows.addend < 0) * 1, lambda negative: '", "addend": ' + "-" * negative),
            decimal(np.abs(rows.addend)),
            alignment_notes(rows, _alignment_member, lambda cause: f', "malformed": {json.dumps(cause)}'),
        ]
        if listing.options.address is not None:
            aligns, preview = listing.preview_of(rows)
            placed = join(
                ', "placed": {"address": ',
                decimal(preview.address),
                ', "kept_bytes": ',
                decimal(preview.kept),
                ', "deleted_bytes": ',
                decimal(np.maximum(preview.deleted, 0)),
                "}",
            )
            pieces.append(placed.spread(aligns, row_count(rows)))
        return rows.table, join(*pieces, *self._sources(rows.section, rows.offset), "}")

    def _sources(self, sections: Column, offsets: Column) -> Iterator[Cells]:
        if self.listing.options.source_lines:
            lines = self.sources.lines
            found = lines.rows_at(self.listing.positions(sections, offsets))
            yield join(', "source": "', lines.spelled(found, _escape), '"').where(lines.line[found] > 0)
            if self.listing.options.source_text:
                text = self.sources.text.of_rows(found, _escape)
                yield join(', "source_text": "', text, '"').where(text.lengths > 0)

    def _data(self, labels: Labels) -> Iterator[tuple[Column, Cells]]:
        for rows, data in data_batches(self.listing, find_data_rows(self.listing, labels)):
            digits = np.frombuffer(binascii.hexlify(data.data), np.uint8).reshape(len(data), -1)
            shown = rows.size * (rows.size <= ROW_BYTES)
            spelled = join(', "bytes": "', matrix_rows(digits, 2 * shown), '"').where(shown > 0)
            yield (
                rows.section,
                join(*self._place(rows.section, rows.offset), ', "size": ', decimal(rows.size), spelled, "}"),
            )

    def _instructions(self, relocations: Rows, labels: Labels) -> Iterator[tuple[Column, Cells]]:
        listing = self.listing
        instructions = find_instructions(listing, relocations, labels)
        targets = Targets(listing, self.names, labels, instructions)
        instructions = take(instructions, np.isin(instructions.section, listing.code_sections))
        aimed = np.flatnonzero(instructions.relative | instructions.formed)
        names = targets.names(take(instructions, aimed))
        names = (
            join(', "target_name": "', names, '"')
            .where(names.lengths > 0)
            .spread(aimed, row_count(instructions))
        )
        spellings, which = spell(instructions)
        spelled = texts(f', "text": "{" ".join(spelling).rstrip()}"' for spelling in spellings)
        for start in range(0, row_count(instructions), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            rows = take(instructions, part)
            yield (
                rows.section,
                join(
                    *self._place(rows.section, rows.offset),
                    ', "word": ',
                    decimal(rows.word),
                    by_value(rows.size, lambda size: f', "size": {size}'),
                    spelled.take(which[part]),
                    by_value(rows.padding, lambda padding: ', "padding": true' * padding),
                    join(', "target": ', decimal(rows.target)).where(rows.relative > 0),
                    join(', "value": ', decimal(rows.target)).where(rows.formed > 0),
                    names.take(part),
                    *self._sources(rows.section, rows.offset),
                    "}",
                ),
            )
