"""A listing as JSON for scripts, one record a line."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.abi import abi_name
from larch_relax.arch.align import Alignment
from larch_relax.columns import Column, row_count, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import COMMON, as_text
from larch_relax.files import Buffer
from larch_relax.inspect.dump.cells import Cells, decimal, join, texts
from larch_relax.inspect.dump.code import find_instructions, find_labels, spell
from larch_relax.inspect.dump.formats import alignment_notes, by_value, with_special_sections
from larch_relax.inspect.dump.listing import BATCH_ROWS, BINDINGS, SYMBOL_TYPES, VISIBILITIES, Listing, Rows
from larch_relax.inspect.dump.names import Names

if TYPE_CHECKING:
    from larch_relax.inspect.dump.source_lines import SourceLines

VERSION = 1
_FILE_TYPES = {elf.ET_REL: "REL", elf.ET_EXEC: "EXEC", elf.ET_DYN: "DYN"}
# Each record starts with this, and the first of an array then loses its comma.
_RECORD = ",\n{"


def json_document(listings: Iterable[Listing]) -> Iterator[Buffer]:
    yield f'{{"version": {VERSION}, "files": ['.encode()
    for count, listing in enumerate(listings):
        yield b",\n" if count else b"\n"
        yield from _JsonDump(listing).chunks()
    yield b"\n]}\n"


def _escape(name: bytes) -> str:
    return json.dumps(as_text(name))[1:-1]


def _array(key: str, batches: Iterable[Cells]) -> Iterator[Buffer]:
    yield f', "{key}": ['.encode()
    skipped = 1
    for records in batches:
        if len(records.pool):
            yield records.pool[skipped:].data
            skipped = 0
    yield b"]"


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
        self.listing = listing
        self.names = Names(listing.file, _escape)

    @cached_property
    def source_lines(self) -> "SourceLines":
        from larch_relax.inspect.dump.source_lines import read_source_lines

        return read_source_lines(self.listing)

    def chunks(self) -> Iterator[Buffer]:
        file, options = self.listing.file, self.listing.options
        identity = {
            "name": file.name,
            "bits": file.layouts.bits,
            "type": _FILE_TYPES.get(file.header.type, str(file.header.type)),
            "abi": abi_name(file.layouts.bits, file.header.flags),
        }
        yield json.dumps(identity)[:-1].encode()
        if options.sections:
            yield from _array("sections", [self._sections()])
        if options.symbols:
            yield from _array("symbols", self._symbols())
        if options.disassemble:
            yield from _array("instructions", self._instructions())
        if options.relocations:
            yield from _array("relocations", map(self._relocations, self.listing.batches()))
        yield b"}"

    def _sections(self) -> Cells:
        rows = (row._asdict() | {"name": as_text(row.name)} for row in self.listing.section_summaries())
        return texts(_RECORD + json.dumps(row)[1:] for row in rows)

    def _symbols(self) -> Iterator[Cells]:
        file = self.listing.file
        section_names = with_special_sections(self.names.sections)
        for table, symbols in self.listing.symbol_tables.items():
            for rows in self.listing.symbol_batches(table):
                yield join(
                    f'{_RECORD}"table": "{_escape(file.section_names[table])}", "name": "',
                    self.names.symbols(table, rows),
                    '", "section": "',
                    section_names.take(symbols.section[rows] - COMMON),
                    '", "value": ',
                    decimal(symbols.value[rows]),
                    ', "size": ',
                    decimal(symbols.size[rows]),
                    by_value(symbols.type[rows], lambda key: f', "type": "{SYMBOL_TYPES.get(key, key)}"'),
                    by_value(symbols.binding[rows], lambda key: f', "binding": "{BINDINGS.get(key, key)}"'),
                    by_value(symbols.other[rows] & 3, lambda key: f', "visibility": "{VISIBILITIES[key]}"}}'),
                )

    def _place(self, sections: Column, offsets: Column) -> list[Cells | str]:
        return [
            f'{_RECORD}"section": "',
            self.names.sections.take(sections),
            '", "offset": ',
            decimal(offsets),
        ]

    def _relocations(self, rows: Rows) -> Cells:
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
        return join(*pieces, *self._sources(rows.section, rows.offset), "}")

    def _sources(self, sections: Column, offsets: Column) -> Iterator[Cells]:
        if self.listing.options.source_lines:
            lines = self.source_lines
            found = lines.rows_at(self.listing.positions(sections, offsets))
            yield join(', "source": "', lines.spelled(found, _escape), '"').where(lines.line[found] > 0)

    def _instructions(self) -> Iterator[Cells]:
        listing = self.listing
        relocations = listing.relocations_of(listing.code_sections)
        instructions = find_instructions(listing, relocations, find_labels(listing, relocations))
        spellings, which = spell(instructions)
        spelled = texts(f', "text": "{" ".join(spelling).rstrip()}"' for spelling in spellings)
        for start in range(0, row_count(instructions), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            rows = take(instructions, part)
            yield join(
                *self._place(rows.section, rows.offset),
                ', "word": ',
                decimal(rows.word),
                by_value(rows.size, lambda size: f', "size": {size}'),
                spelled.take(which[part]),
                by_value(rows.padding, lambda padding: ', "padding": true' * padding),
                join(', "target": ', decimal(rows.target)).where(rows.relative > 0),
                *self._sources(rows.section, rows.offset),
                "}",
            )
