"""Pieces of a row that the text and the JSON have in common."""

from collections.abc import Callable

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import Alignment, decode_align
from larch_relax.columns import Column, row_count
from larch_relax.elf.tables import ABSOLUTE, COMMON
from larch_relax.inspect.dump.cells import Cells, stack, texts
from larch_relax.inspect.dump.listing import Rows

_SMALL = 256
SPECIAL_SECTIONS = {COMMON: "*COM*", ABSOLUTE: "*ABS*", 0: "*UND*"}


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


def with_special_sections(section_names: Cells) -> Cells:
    """Takes a symbol's section less COMMON."""
    return stack(texts(SPECIAL_SECTIONS.values()), section_names.take(slice(1, None)))
