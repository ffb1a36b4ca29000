"""Relaxing a prepared link into a layout in which every reference reaches.

The solver vouches for the sites that it shortens. A transition or a deletion can also put some
*other* reference out of reach, or break a script's ASSERT. Then the link is tried again with less,
and at last with nothing, so that relaxation never makes a link fail.
"""

from contextlib import suppress

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import join, mask_of
from larch_relax.errors import LarchError
from larch_relax.linker.shrink.attempt import Allowance, Relaxed, attempt
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.linker.shrink.relocate import reach_diagnostics
from larch_relax.relax.transitions import TRANSITIONS

MAX_RETREATS = 4
_IS_OPTIONAL = np.array([*(transition.is_optional for transition in TRANSITIONS), False])


def relax(prepared: Prepared) -> Relaxed:
    latest = to_blame = attempt(prepared, _everything(prepared))
    # What only a retreat runs into, such as a GOT that the script discards, is not the user's fault.
    with suppress(LarchError):
        for retreats in range(MAX_RETREATS + 1):
            if latest.holds or not (latest.allowance.deletions.any() or latest.allowance.transitions.any()):
                break
            less = _less(prepared, latest) if retreats < MAX_RETREATS else None
            latest = attempt(prepared, less or _nothing(prepared))
            to_blame = latest if latest.allowance.deletions.all() else to_blame
    if latest.holds:
        return latest
    unreached = reach_diagnostics(prepared.program, to_blame.relocs, to_blame.unreached, to_blame.values)
    raise LarchError(to_blame.problems + unreached)


def _nothing(prepared: Prepared) -> Allowance:
    nothing = np.zeros(len(prepared.code_rows), bool)
    return Allowance(transitions=nothing, deletions=nothing)


def _everything(prepared: Prepared) -> Allowance:
    """But for building constants that are known not to fit in two instructions."""
    program, rows = prepared.program, np.flatnonzero(prepared.code.constant)
    allowed = np.full(len(prepared.code_rows), program.options.relax)
    fits = r.SIGNED_32.holds(prepared.stubs.relocs.value[prepared.code_rows[rows]])
    too_large = mask_of(len(allowed), rows[~fits]) & (program.sections.layouts.bits == 64)
    return Allowance(transitions=allowed & ~too_large, deletions=allowed)


def _less(prepared: Prepared, failed: Relaxed) -> Allowance | None:
    """Gives up the transitions that did not reach, else the deletions in the sections at fault."""
    relocs, rows, allowance = failed.relocs, prepared.code_rows, failed.allowance
    at_fault = mask_of(len(relocs.type), failed.unreached)[rows] & _IS_OPTIONAL[failed.transitions]
    if at_fault.any():
        symbols = relocs.symbol[rows]
        return allowance._replace(transitions=allowance.transitions & ~np.isin(symbols, symbols[at_fault]))
    ends = join([relocs.section[failed.unreached], relocs.target[failed.unreached]])
    involved = mask_of(len(prepared.program.sections), ends)[relocs.section[rows]] & allowance.deletions
    if not (involved & prepared.code.marked).any():
        return None
    return allowance._replace(deletions=allowance.deletions & ~involved)
