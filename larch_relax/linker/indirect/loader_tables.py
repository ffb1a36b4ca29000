"""The tables of dynamic relocations."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, distinct, join
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.linker.indirect.pointers import Pointers
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made


class LoaderTables(NamedTuple):
    """Rows of the pointers."""

    rows: dict[Made, Column]
    packed: Column


def sort_into_tables(program: Program, pointers: Pointers) -> LoaderTables:
    sections, word = program.sections, program.sections.layouts.word_size
    relative, indirect, lazy = (pointers.type == row.number for row in (r.RELATIVE, r.IRELATIVE, r.JUMP_SLOT))
    stays_aligned: Mask = (sections.align >= word) & ~sections.flagged(elf.SHF_EXECINSTR) & ~sections.is_frame
    packed = (
        relative
        & stays_aligned[pointers.section]
        & (pointers.offset % word == 0)
        & program.options.pack_relative_relocs
    )
    # Resolvers run last, when what they read is relocated. Without a loader, the C library runs them.
    dynamic = [
        relative & ~packed,
        (pointers.type != 0) & ~relative & ~indirect & ~lazy,
        indirect & program.is_dynamic,
    ]
    rows = {
        Made.RELA_DYN: join(map(np.flatnonzero, dynamic)),
        Made.RELA_IPLT: np.flatnonzero(indirect & (not program.is_dynamic)),
        Made.RELA_PLT: np.flatnonzero(lazy),
    }
    return LoaderTables(rows, np.flatnonzero(packed))


def rela_table(layouts: Layouts, offsets: Column, types: Column, symbols: Column, addends: Column) -> bytes:
    records = np.empty(len(offsets), layouts.rela.dtype)
    records["r_offset"], records["r_addend"] = offsets, addends
    records["r_info"] = symbols << layouts.symbol_shift | types
    return records.tobytes()


def packed_words(addresses: Column, word: int) -> list[int]:
    """DT_RELR: an address, then odd words whose other bits each stand for a word that follows."""
    words: list[int] = []
    bitmap_span = (8 * word - 1) * word
    base = None
    for address in distinct(addresses).tolist():
        if base is not None and words[-1] & 1 and address - base >= bitmap_span:
            base += bitmap_span
            words += [1] if address - base < bitmap_span else []
        if base is None or address - base >= bitmap_span:
            words.append(address)
            base = address + word
            continue
        words += [] if words[-1] & 1 else [1]
        words[-1] |= 2 << (address - base) // word
    return words
