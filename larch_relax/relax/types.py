"""Relocation types as columns: lookup tables, and the types that exist only inside a link."""

from collections.abc import Callable

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.fields import Field, Number, Slice, sign_extend
from larch_relax.arch.relocations import Reach, Reloc, Target, Use
from larch_relax.columns import Bytes, Column, Mask, is_any


def _signed_page_offset(x: Number, place: Number) -> Number:
    return sign_extend(x, 12)


SPARE = r.NONE._replace(number=250, name="a NOP that a transition left")
NULL_CALL = r.NONE._replace(number=251, name="a call to address 0")
TP_OFFSET_14 = r.TLS_LE_LO12_R._replace(number=252, field=Field(4, (Slice(low=2, width=14, at=10),)))
JIRL_LO12 = r.PCALA_LO12._replace(
    number=253,
    target=Target.CALL,
    value=_signed_page_offset,
    field=fields.OFFS16,
    reach=Reach(-0x800, 0x7FC, 4),
)
CONSTANT_PAGE = r.PCALA_HI20._replace(
    number=254, value=r.absolute, field=fields.HI20_ROUNDED, reach=r.ROUNDED_32
)
"""What `pcalau12i` would give, from `lu12i.w`."""

SMALL_CONSTANT = r.PCREL20_S2._replace(
    number=249, value=r.absolute, field=fields.LO12, reach=Reach(-0x800, 0x7FF)
)
"""What `pcaddi` would give, from `addi.w`."""
# The extreme code model's sequence, as if its pcalau12i stood at address 0.
FAR_CONSTANT_PAGE = CONSTANT_PAGE._replace(number=246, reach=None)
FAR_CONSTANT_LO20 = r.PCALA64_LO20._replace(number=247, value=lambda x, _: r.far_delta_third(x, 8))
FAR_CONSTANT_HI12 = r.PCALA64_HI12._replace(number=248, value=lambda x, _: r.far_delta_fourth(x, 12))

_INTERNAL = (SPARE, NULL_CALL, TP_OFFSET_14, JIRL_LO12, CONSTANT_PAGE, SMALL_CONSTANT)
_FAR_CONSTANT = (FAR_CONSTANT_PAGE, FAR_CONSTANT_LO20, FAR_CONSTANT_HI12)
ROWS = r.BY_NUMBER | {row.number: row for row in (*_INTERNAL, *_FAR_CONSTANT)}


def tabulate(describe: Callable[[Reloc], int]) -> Column:
    """A column that is indexed by type."""
    table = np.zeros(256, np.int64)
    table[list(ROWS)] = [describe(row) for row in ROWS.values()]
    return table


def where(test: Callable[[Reloc], bool]) -> Mask:
    return tabulate(test).astype(bool)


def is_one_of(types: Bytes, *rows: Reloc) -> Mask:
    return is_any(types, *(row.number for row in rows))


def rows_by_type(types: Bytes) -> list[tuple[Reloc, Column]]:
    """The types in a column, with those that add to a field behind those that set it."""
    is_left, groups = np.ones(len(types), bool), []
    while len(types) and is_left[first := is_left.argmax()]:
        is_same = types == types[first]
        groups.append((ROWS[int(types[first])], is_same.nonzero()[0]))
        is_left ^= is_same
    return sorted(groups, key=lambda group: (group[0].use is Use.ACCUMULATE, group[0].number))


TARGET = tabulate(lambda row: row.target).astype(np.uint8)
WIDTH_OF_FIELD = tabulate(lambda row: row.field.size)
WIDTH = tabulate(lambda row: row.field.size or 4 * (row.modifier is not None))
"""The bytes that must lie inside the section."""
IS_ON_INSTRUCTION = where(lambda row: row.modifier is not None)
IS_MARKER = (WIDTH == 0) & where(lambda row: row.use is Use.REPLACE)
IS_DIFFERENCE = where(lambda row: row.use is Use.ACCUMULATE)
PCADD_LOW_HALF = tabulate(lambda row: r.PCADD_PAIRS.get(row, r.NONE).number).astype(np.uint8)
"""0 for a type that is no PCADD_HI20."""
