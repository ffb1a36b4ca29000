"""The code and data of a listing as text."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Bytes, Column, row_count, take
from larch_relax.errors import printable
from larch_relax.inspect.dump.cells import (
    Cells,
    hexadecimal,
    interleave,
    join,
    matrix_rows,
    texts,
)
from larch_relax.inspect.dump.code import Instructions, find_instructions, find_labels, spell
from larch_relax.inspect.dump.data import ROW_BYTES, DataRows, data_batches, find_data_rows
from larch_relax.inspect.dump.formats import Lines, Palette, by_value
from larch_relax.inspect.dump.listing import BATCH_ROWS, Listing
from larch_relax.inspect.dump.names import Names
from larch_relax.inspect.dump.sources import Sources
from larch_relax.inspect.dump.targets import Targets
from larch_relax.inspect.dump.text_relocations import relocation_pieces

Part = tuple[Column, Cells]
"""Lines, and the position of each."""
_BYTE_DIGITS = np.array([b"%02x " % byte for byte in range(256)], "S3")
_BYTE_LETTERS = np.array([byte if 0x20 <= byte < 0x7F else ord(".") for byte in range(256)], np.uint8)


class TextDisassembly:
    def __init__(self, listing: Listing, names: Names, sources: Sources, palette: Palette) -> None:
        self.listing, self.names, self.sources, self.palette = listing, names, sources, palette
        self.relocations = listing.relocations_of(listing.code_sections)
        self.labels = find_labels(listing, self.relocations)

    def code(self) -> Iterator[Lines]:
        listing = self.listing
        instructions = find_instructions(listing, self.relocations, self.labels)
        targets = Targets(listing, self.names, self.labels, instructions)
        instructions = take(instructions, np.isin(instructions.section, listing.code_sections))
        stubs = np.flatnonzero(np.isin(targets.stubs.section, listing.code_sections))
        shown = listing.filtered(self.relocations)
        offsets = hexadecimal(shown.offset, listing.digits)
        parts = [
            *self._headings("Disassembly", listing.code_sections),
            (targets.stubs.position[stubs], self._label_lines(targets.stub_names.take(stubs))),
            *(self._sources(instructions) if listing.options.source_lines else []),
            (instructions.position, self._instruction_lines(instructions, targets)),
            (
                listing.positions(shown.section, shown.offset),
                join(" " * 12, offsets, *relocation_pieces(listing, self.names, self.palette, shown), "\n"),
            ),
        ]
        return self._in_order(parts)

    def data(self) -> Iterator[Lines]:
        """A batch at a time, since the text is five times as long as the data."""
        headings = self._headings("Contents", self.listing.data_sections)
        done = [0] * len(headings)
        for rows, data in data_batches(self.listing, find_data_rows(self.listing, self.labels)):
            last = rows.position[-1] + rows.size[-1]
            # A label at the end of a section has no row of its own to go with.
            last -= last < self.listing.positions(rows.section[-1:], rows.offset[-1:] + rows.size[-1:] + 1)[0]
            parts = []
            for number, (positions, lines) in enumerate(headings):
                due = slice(done[number], int(np.searchsorted(positions, last, "right")))
                parts.append((positions[due], lines.take(due)))
                done[number] = due.stop
            yield from self._in_order([*parts, (rows.position, self._data_lines(rows, data))])

    def _in_order(self, parts: list[Part]) -> Iterator[Lines]:
        for positions, lines in interleave(parts, BATCH_ROWS):
            sections = np.searchsorted(self.listing.bases, positions, "right") - 1
            yield Lines(self.listing.members.of_section[sections], lines)

    def _headings(self, title: str, sections: Column) -> list[Part]:
        """Those of the sections, and their labels."""
        labels = take(self.labels, np.isin(self.labels.section, sections))
        names = self.names.sections.take(sections)
        return [
            (
                self.listing.bases[sections],
                join(f"\n{self.palette.heading}{title} of ", names, f"{self.palette.plain}\n"),
            ),
            (labels.position, self._label_lines(self.names.symbols(labels.table, labels.symbol))),
        ]

    def _label_lines(self, names: Cells) -> Cells:
        return join(self.palette.heading, names, f":{self.palette.plain}\n")

    def _sources(self, instructions: Instructions) -> Iterator[Part]:
        lines, palette = self.sources.lines, self.palette
        found = lines.rows_at(instructions.position)
        file, line = lines.file[found], lines.line[found]
        changes = (line > 0) & ((np.diff(line, prepend=0) != 0) | (np.diff(file, prepend=0) != 0))
        pieces = [lines.spelled(found[changes], printable)]
        if self.listing.options.source_text:
            text = self.sources.text.of_rows(found[changes], printable)
            pieces.append(join(": ", text).where(text.lengths > 0))
            remarks = [
                f"{printable(path)} cannot be read; see --source-dir" for path in self.sources.text.missing
            ]
            if len(found) and not changes.any():
                remarks.append("There are no source lines; assemble or compile with -g")
            notes = texts(f"{palette.warning}# {remark}{palette.plain}\n" for remark in remarks)
            yield np.zeros(len(remarks), np.int64), notes
        yield instructions.position[changes], join(f"{palette.note}# ", *pieces, f"{palette.plain}\n")

    def _instruction_lines(self, instructions: Instructions, targets: Targets) -> Cells:
        spellings, which = spell(instructions)
        padding = np.flatnonzero(instructions.padding)
        aimed = np.flatnonzero(instructions.relative | instructions.formed)
        note, plain = f"  {self.palette.note}# ", self.palette.plain
        sizes = by_value(
            instructions.size[padding], lambda size: f" x {size // 4}{note}padding, {size} bytes{plain}"
        )
        names = targets.names(take(instructions, aimed))
        names = join(" <", names, ">").where(names.lengths > 0)
        notes = join(f"{note}0x", hexadecimal(instructions.target[aimed]), names, plain)
        return join(
            "  ",
            hexadecimal(instructions.offset, self.listing.digits),
            "  ",
            hexadecimal(instructions.word, 8),
            texts(f"  {mnemonic:11} {operands}".rstrip() for mnemonic, operands in spellings).take(which),
            sizes.spread(padding, row_count(instructions)),
            notes.spread(aimed, row_count(instructions)),
            "\n",
        )

    def _data_lines(self, rows: DataRows, data: Bytes) -> Cells:
        is_run = rows.size > ROW_BYTES
        shown = rows.size * ~is_run
        note = f"  {self.palette.note}# zeros{self.palette.plain}"
        return join(
            "  ",
            hexadecimal(rows.offset, self.listing.digits),
            "  ",
            matrix_rows(_BYTE_DIGITS[data].view(np.uint8), 3 * shown),
            by_value(
                rows.size,
                lambda size: f"00 x {size}{note}" if size > ROW_BYTES else "   " * (ROW_BYTES - size) + " ",
            ),
            matrix_rows(_BYTE_LETTERS[data], shown),
            "\n",
        )
