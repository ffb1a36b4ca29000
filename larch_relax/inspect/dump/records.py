"""A listing as Python values."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import Alignment, decode_align
from larch_relax.columns import Column, row_count, rows_of
from larch_relax.elf.tables import as_text
from larch_relax.inspect.dump.cells import Cells
from larch_relax.inspect.dump.formats import by_value
from larch_relax.inspect.dump.listing import Listing, Rows
from larch_relax.inspect.dump.names import Names
from larch_relax.tuples import NamedTuple


class Relocation(NamedTuple):
    """`section` is the one that is patched. In a linked file `offset` is an address.

    `symbol` is empty where there is none. `alignment` is set for a well-formed R_LARCH_ALIGN.
    """

    file: str
    section: str
    offset: int
    type: str
    symbol: str
    addend: int
    alignment: Alignment | None


def relocation_records(listing: Listing) -> Iterator[Relocation]:
    names = Names(listing.file, as_text)
    files = np.array([file.name for file in listing.members.files], object)
    for rows in listing.batches():
        members = (
            files[listing.members.of_section[rows.table]].tolist(),
            _strings(names.sections.take(rows.section)),
            rows.offset.view(np.uint64).tolist(),
            _strings(by_value(rows.type, r.type_name)),
            _strings(names.symbols(listing.symbol_tables_of(rows), rows.symbol)),
            rows.addend.tolist(),
            _alignments(rows),
        )
        yield from map(Relocation._make, zip(*members, strict=True))


def _strings(cells: Cells) -> list[str]:
    """Rows that share their bytes share their string."""
    keys: Column = cells.starts * 2 + (cells.lengths > 0)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    spans = rows_of(cells.starts[firsts], cells.lengths[firsts])
    pool = cells.pool.data
    distinct = np.array([str(pool[start : start + length], "utf-8") for start, length in spans], object)
    strings: list[str] = distinct[which].tolist()
    return strings


def _alignments(rows: Rows) -> list[Alignment | None]:
    alignments: list[Alignment | None] = [None] * row_count(rows)
    for row in np.flatnonzero(rows.type == r.ALIGN.number).tolist():
        with suppress(ValueError):
            alignments[row] = decode_align(int(rows.symbol[row]), int(rows.addend[row]))
    return alignments
