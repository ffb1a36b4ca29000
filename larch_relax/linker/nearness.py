"""Ordering the default layout's data so that what the code addresses most stays within pcaddi's reach."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column
from larch_relax.elf import constants as elf
from larch_relax.linker.matching import Matched
from larch_relax.linker.prepare import Prepared
from larch_relax.linker.script.syntax import Statement
from larch_relax.relax.code import Code

_REACH = 2 << 20
_SLACK = 3 << 16
"""For the gaps between segments."""
_MOVABLE = (b".rodata", b".data", b".bss")


def draw_near(
    prepared: Prepared, statements: list[Statement | Matched], code: Code, sizes: Column
) -> list[Statement | Matched]:
    """Input order is kept wherever everything is in reach anyway, and under a script."""
    program = prepared.program
    total = sizes[program.sections.flagged(elf.SHF_ALLOC)].sum()
    if program.inputs.script.replaces_default or not program.options.relax or total < _REACH - _SLACK:
        return statements
    pairs = prepared.code_rows[(code.type == r.PCALA_HI20.number) & code.marked]
    uses = np.bincount(prepared.merged.holder[prepared.stubs.relocs.target[pairs]], minlength=len(sizes))
    # Sections of a page or less keep their order among themselves: programs do make tables out of them.
    bytes_per_use = np.where(sizes > 0x1000, sizes / (uses + 0.5), 0)
    arranged: list[Statement | Matched] = []
    is_behind_code = False
    for item in statements:
        if isinstance(item, Matched):
            is_behind_code |= item.description.name == b".text"
            if item.description.name in _MOVABLE:
                direction = 1 if is_behind_code else -1
                item = item._replace(
                    runs=[run[np.argsort(direction * bytes_per_use[run], kind="stable")] for run in item.runs]
                )
        arranged.append(item)
    return arranged
