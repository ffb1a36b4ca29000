"""Which addends follow a deletion. `link` and `settle` must agree on this."""

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Bytes, Column, Mask
from larch_relax.relax.types import where

_IS_PC_RELATIVE_WORD = where(lambda row: row in (r.PCREL_32, r.PCREL_64))
_IS_ALWAYS_A_PLACE = ~_IS_PC_RELATIVE_WORD & where(
    lambda row: row.target in (Target.SYMBOL, Target.CALL, Target.TP, Target.PARTNER) and row is not r.ALIGN
)


def addend_is_place(types: Bytes | Column, *, in_eh_frame: Mask, into_merged: Mask) -> Mask:
    """For relocations against section symbols: whether the addend names a byte, and so moves with it.

    That of 32_PCREL and 64_PCREL does not, since jump tables keep a bias there. But `.eh_frame` has no bias,
    and in a SHF_MERGE section only the addend says which string is meant. A named symbol's never moves.
    """
    is_place: Mask = _IS_ALWAYS_A_PLACE[types] | _IS_PC_RELATIVE_WORD[types] & (in_eh_frame | into_merged)
    return is_place
