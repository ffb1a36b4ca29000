"""The padding that each ALIGN keeps when its section stands alone and nothing else is deleted."""

import numpy as np

from larch_relax.columns import Column, join, starts_of
from larch_relax.relax.padding import Alignments, plan_padding


def plan_sections(
    sections: Column, offsets: Column, alignments: Alignments, start: int = 0
) -> tuple[Column, Column]:
    """Each section starts at `start`. Gives the address of each padding, and the bytes that it needs.

    The rows are well-formed, and sorted by section and offset.
    """
    firsts = np.flatnonzero(np.diff(sections, prepend=-1))
    first_of = np.repeat(firsts, np.diff(firsts, append=len(sections)))

    def earlier_in_section(lengths: Column) -> Column:
        total = starts_of(lengths)
        return total - total[first_of]

    unpadded = offsets - earlier_in_section(alignments.boundary - 4)
    gaps = np.diff(unpadded, prepend=0)
    gaps[firsts] = unpadded[firsts]
    parts = map(slice, firsts.tolist(), [*firsts[1:].tolist(), len(sections)])
    boundaries, limits = alignments
    kept = join(
        [plan_padding(start, gaps[part], Alignments(boundaries[part], limits[part])) for part in parts]
    )
    return start + unpadded + earlier_in_section(kept), kept
