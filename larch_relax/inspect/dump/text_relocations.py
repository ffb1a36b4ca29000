"""One relocation as text, for the lists of them and for the disassembly."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import Alignment
from larch_relax.columns import row_count, rows_of
from larch_relax.inspect.dump.cells import Cells, hexadecimal, join, texts
from larch_relax.inspect.dump.formats import Palette, alignment_notes, by_value
from larch_relax.inspect.dump.listing import Listing, Rows
from larch_relax.inspect.dump.names import Names

_TYPE_WIDTH = 22


def describe_alignment(alignment: Alignment) -> str:
    limit = f"max {alignment.max_bytes} bytes" if alignment.max_bytes else "no max"
    nops = alignment.reserved // 4
    reserved = f"{nops} NOP{'s' * (nops != 1)} reserved ({alignment.reserved} bytes)"
    form = "packed" if alignment.packed else "plain"
    return f"align to {alignment.boundary}, {limit}, {reserved}, {form} form"


def relocation_pieces(listing: Listing, names: Names, palette: Palette, rows: Rows) -> list[Cells]:
    symbols = names.symbols(listing.symbol_tables_of(rows), rows.symbol)

    def spell_type(key: int) -> str:
        name = r.type_name(key >> 1)
        gap = " " * (max(_TYPE_WIDTH - len(name), 0) + 1) * (key & 1)
        return f"  {palette.type if key >> 1 in r.BY_NUMBER else palette.warning}{name}{palette.plain}{gap}"

    shows_addend = (rows.addend != 0) | ((rows.type == r.ALIGN.number) & (symbols.lengths == 0))
    pieces = [by_value(rows.type << 1 | (shows_addend | (symbols.lengths > 0)), spell_type), symbols]
    if len(shown := np.flatnonzero(shows_addend)):
        addends = rows.addend[shown]
        # A lone addend is an address, even with its top bit set.
        signs = (symbols.lengths[shown] > 0) * (1 + (addends < 0))
        digits = hexadecimal(np.where(signs == 2, -addends, addends))
        pieces.append(join(texts(["0x", "+0x", "-0x"]).take(signs), digits).spread(shown, row_count(rows)))
    if (rows.type == r.ALIGN.number).any():
        pieces += _alignment_pieces(listing, palette, rows)
    return pieces


def _alignment_pieces(listing: Listing, palette: Palette, rows: Rows) -> Iterator[Cells]:
    yield alignment_notes(
        rows,
        lambda alignment: f"  {palette.note}# {describe_alignment(alignment)}{palette.plain}",
        lambda cause: f"  {palette.warning}# malformed: {cause}{palette.plain}",
    )
    if listing.options.address is not None:
        aligns, preview = listing.preview_of(rows)
        outcomes = texts(
            f"keeps {kept // 4}, deletes {deleted // 4}"
            if kept % 4 == 0
            else f"needs {kept} bytes, which NOPs cannot make"
            for kept, deleted in rows_of(preview.kept, preview.deleted)
        )
        notes = join(f"{palette.note}; at 0x", hexadecimal(preview.address), " ", outcomes, palette.plain)
        yield notes.spread(aligns, row_count(rows))
