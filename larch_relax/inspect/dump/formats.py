"""Pieces of a row that the text and the JSON have in common."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import Alignment, decode_align
from larch_relax.columns import Column, row_count, rows_of
from larch_relax.elf.tables import ABSOLUTE, COMMON
from larch_relax.files import Buffer
from larch_relax.inspect.dump.cells import Cells, stack, texts
from larch_relax.inspect.dump.listing import FLAG_LETTERS, SECTION_TYPES, Rows
from larch_relax.tuples import NamedTuple

_SMALL = 256
SPECIAL_SECTIONS = {COMMON: "*COM*", ABSOLUTE: "*ABS*", 0: "*UND*"}


class Palette(NamedTuple):
    heading: str = ""
    type: str = ""
    note: str = ""
    warning: str = ""
    plain: str = ""


COLOURS = Palette(heading="\x1b[1m", type="\x1b[36m", note="\x1b[32m", warning="\x1b[31m", plain="\x1b[0m")


class Lines(NamedTuple):
    """Rows of output, in the order of their pool, and the index of the member that each is about."""

    member: Column
    text: Cells


def by_member(batches: Iterable[Lines], count: int) -> Iterator[Buffer]:
    """All that the batches say about one member, then about the next. A single one is not held up."""
    pieces: list[list[Buffer]] = [[] for _ in range(count)]
    for member, (pool, starts, lengths) in batches:
        firsts = np.flatnonzero(np.diff(member, prepend=-1))
        lasts, data = np.flatnonzero(np.diff(member, append=count)), pool.data
        for number, start, end in rows_of(member[firsts], starts[firsts], starts[lasts] + lengths[lasts]):
            pieces[number].append(data[start:end])
        yield from pieces[0]
        pieces[0].clear()
    yield b"".join(chain.from_iterable(pieces))


def by_value(values: Column, spell: Callable[[int], str]) -> Cells:
    """Calls `spell` once for each distinct value, none of which is negative."""
    if values.max(initial=0) >= _SMALL:
        distinct, which = np.unique(values, return_inverse=True)
        return texts(map(spell, distinct.tolist())).take(which)
    distinct = np.flatnonzero(np.bincount(values))
    return texts(map(spell, distinct.tolist())).spread(distinct, _SMALL).take(values)


def alignment_notes(
    rows: Rows, describe: Callable[[Alignment], str], complain: Callable[[str], str]
) -> Cells:
    """Empty but for each ALIGN."""
    aligns = np.flatnonzero(rows.type == r.ALIGN.number)
    addends, which = np.unique(rows.addend[aligns], return_inverse=True)

    def spell(key: int) -> str:
        try:
            return describe(decode_align(key & 1, int(addends[key >> 1])))
        except ValueError as cause:
            return complain(str(cause))

    return by_value(which << 1 | (rows.symbol[aligns] > 0), spell).spread(aligns, row_count(rows))


def section_types(types: Column, spell: Callable[[str], str]) -> Cells:
    return by_value(types, lambda kind: spell(SECTION_TYPES.get(kind, hex(kind))))


def section_flags(flags: Column, spell: Callable[[str], str]) -> Cells:
    def letters(key: int) -> str:
        return spell("".join(letter for flag, letter in FLAG_LETTERS.items() if key & flag))

    return by_value(flags & sum(FLAG_LETTERS), letters)


def with_special_sections(section_names: Cells) -> Cells:
    """Takes a symbol's section less COMMON."""
    return stack(texts(SPECIAL_SECTIONS.values()), section_names.take(slice(1, None)))
