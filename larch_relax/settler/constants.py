"""Applying the relocations whose values no link can change once nothing shrinks any more."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Use
from larch_relax.columns import Bytes, Column, Mask, is_any, row_count
from larch_relax.elf import constants as elf
from larch_relax.objects.model import Objects, sign_of, use_of
from larch_relax.relax.patching import patch

_PC_RELATIVE = (r.B16, r.B21, r.B26, r.CALL36, r.CALL30, r.PCREL20_S2, r.PCREL_32, r.PCREL_64)
_REARRANGED_NAMES = (b".eh_frame", b".ctors", b".dtors")


def resolve_constants(objects: Objects, data: Bytes, positions: Column, targets: Column) -> Mask:
    """Patches `data`, and says which relocations it applied. Both columns are positions in `data`."""
    relocations, symbols = objects.relocations, objects.symbols
    # A linker splits or reorders these, so even distances within them can change.
    is_rigid = ~objects.merged & ~objects.named(*_REARRANGED_NAMES)
    home = np.maximum(symbols.section, 0)
    home *= (
        is_rigid[home]
        & (symbols.type != elf.STT_GNU_IFUNC)
        & is_any(symbols.binding, elf.STB_LOCAL, elf.STB_GLOBAL)
    )
    is_resolved = _constant_distances(objects, home)

    # Another module may replace a global of default visibility, and another file a COMDAT copy.
    is_final = (symbols.other & 3 != elf.STV_DEFAULT) & (objects.groups[home] == 0)
    final_home = home * (is_final | (symbols.binding == elf.STB_LOCAL))
    is_near = final_home[relocations.symbol] == relocations.section
    for row in _PC_RELATIVE:
        rows = np.flatnonzero(is_near & (relocations.type == row.number))
        # One that is out of reach is left for the linker to report.
        is_resolved[rows] = row.reach.holds(targets[rows] - positions[rows]) if row.reach else True

    for number in np.flatnonzero(np.bincount(relocations.type[is_resolved])).tolist():
        row, rows = r.BY_NUMBER[number], np.flatnonzero(is_resolved & (relocations.type == number))
        patch(data, row, positions[rows], row.value(targets[rows], positions[rows]))
    return is_resolved


def _constant_distances(objects: Objects, homes: Column) -> Mask:
    """The ADDs and SUBs at one position cancel out if they are as many, and all in one section."""
    relocations = objects.relocations
    is_constant = np.zeros(row_count(relocations), bool)
    terms = np.flatnonzero(use_of(relocations.type) == Use.ACCUMULATE)
    if len(terms):
        firsts = np.flatnonzero(np.diff(relocations.position[terms], prepend=-1))
        home = homes[relocations.symbol[terms]]
        lowest = np.minimum.reduceat(home, firsts)
        in_one_section = (lowest > 0) & (lowest == np.maximum.reduceat(home, firsts))
        cancels = np.add.reduceat(sign_of(relocations.type[terms]), firsts) == 0
        is_constant[terms] = np.repeat(in_one_section & cancels, np.diff(firsts, append=len(terms)))
    return is_constant
