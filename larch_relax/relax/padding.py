"""Which NOPs each R_LARCH_ALIGN keeps, for whole columns."""

import numpy as np

from larch_relax.arch.align import decode_align
from larch_relax.columns import Column, Mask, flatnonzero, number_distinct, rows_of, steps_from
from larch_relax.tuples import NamedTuple


class Alignments(NamedTuple):
    """A malformed row has boundary 0; `arch.align.decode_align` gives the cause."""

    boundary: Column
    max_bytes: Column


def decode_alignments(packed: Mask, addends: Column) -> Alignments:
    """`packed` says which rows have a symbol."""
    decoded = np.zeros((2, len(addends)), np.int64)
    for form in (False, True):
        rows = flatnonzero(packed == form)
        firsts, which = number_distinct(addends[rows])
        distinct = addends[rows[firsts]]
        table = np.array([_decode_or_zero(form, addend) for addend in distinct.tolist()], np.int64)
        decoded[:, rows] = table.reshape(-1, 2)[which].T
    return Alignments(*decoded)


def _decode_or_zero(packed: bool, addend: int) -> tuple[int, int]:
    try:
        return decode_align(packed, addend)[:2]
    except ValueError:
        return 0, 0


def plan_padding(address: int, gaps: Column, alignments: Alignments) -> Column:
    """The bytes of padding at each alignment, from `address` on.

    `gaps[n]` counts the bytes, other than padding, between alignment n and the one before it.
    """
    boundaries, max_bytes = alignments
    # Whether padding with a limit is there at all depends on all that comes before, so that takes a walk.
    walked = int(boundaries.max(initial=1, where=(max_bytes > 0) & (max_bytes < boundaries - 1)))
    if walked > 1:
        padding = _walk(address, gaps, np.minimum(boundaries, walked) - 1, max_bytes * (boundaries <= walked))
    else:
        padding = np.zeros(len(gaps), np.int64)
    # Any other boundary is reached by way of the smaller ones, and padding for it does not disturb them.
    wider = int(np.bitwise_or.reduce(boundaries, initial=0)) & -2 * walked
    while boundary := wider & -wider:
        rows = (boundaries >= boundary).nonzero()[0]
        ends = (gaps + padding).cumsum().take(rows)
        padding[rows] += (np.append(-address % boundary, ends[:-1]) - ends) & boundary - 1
        wider -= boundary
    return padding


def _walk(address: int, gaps: Column, masks: Column, max_bytes: Column) -> Column:
    limits = np.where(max_bytes > 0, max_bytes, masks)
    # Most can be skipped: the one before has reached a boundary that is as good, and the gap keeps it.
    may_pad = gaps & masks != 0
    may_pad[1:] |= (masks[1:] > masks[:-1]) | (limits[:-1] < masks[:-1])
    may_pad[:1] = True
    rows = may_pad.nonzero()[0]
    steps = steps_from(0, gaps.cumsum()[rows])
    # The walk follows the distance to the largest boundary, since Python need not allocate small integers.
    kept, largest = [], int(masks.max())
    distance = -address & largest
    for step, mask, limit in rows_of(-steps & largest, masks[rows], limits[rows]):
        distance = (distance + step) & largest
        needed = distance & mask
        if needed > limit:
            needed = 0
        distance -= needed
        kept.append(needed)
    padding = np.zeros(len(gaps), np.int64)
    padding[rows] = np.fromiter(kept, np.int64, len(kept))
    return padding
