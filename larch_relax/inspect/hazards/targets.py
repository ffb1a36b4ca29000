"""References that go stale when bytes are deleted."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import is_any
from larch_relax.elf import constants as elf
from larch_relax.objects.branches import is_branch, unrelocated_branches
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import closed_pairs, part_of, target_of
from larch_relax.objects.sites import Sites

_SLOTS = (Target.GOT, Target.IE, Target.GD, Target.DESC)


def fixed_distances(objects: Objects, sites: Sites) -> Iterator[Finding]:
    yield from _stale_addends(objects, sites)
    yield from unrelocated_branches(objects, sites)


def _stale_addends(objects: Objects, sites: Sites) -> Iterator[Finding]:
    """Other addends are left alone: those of LLVM's jump tables are no place in the code."""
    relocations, symbols = objects.relocations, objects.symbols
    rows = np.flatnonzero((relocations.addend != 0) & (relocations.type != r.ALIGN.number))
    symbol = relocations.symbol[rows]
    means_a_place = (symbols.type[symbol] == elf.STT_SECTION) | (
        target_of(relocations.type[rows]) == Target.CALL
    )
    section = np.maximum(symbols.section[symbol], 0)
    start, size = symbols.value[symbol], objects.sections.size[section] * objects.has_bytes[section]
    ends = (
        objects.bases[section] + np.clip(offset, 0, size)
        for offset in (start, start + relocations.addend[rows])
    )
    for row in rows[means_a_place & sites.between(*ends)].tolist():
        name = objects.target_name(row)
        message = f"{name} counts bytes that may be deleted, and other linkers do not adjust it; use a label"
        yield objects.finding_at("stale-addend", row, message)


def targets_inside_sites(objects: Objects, sites: Sites) -> Iterator[Finding]:
    """A jump to the second instruction of a pair that may become one."""
    relocations = objects.relocations
    parts = np.flatnonzero(part_of(relocations.type))
    # The parts of an offset from $tp are rewritten one by one, and glibc does jump between them.
    marked = parts[objects.marked(parts) & ~is_any(target_of(relocations.type[parts]), Target.IE, Target.TP)]
    seconds = relocations.position[marked[closed_pairs(objects, marked)]]
    middles = np.concatenate((seconds, sites.start[sites.target == Target.CALL] + 4))
    rows = np.flatnonzero(is_branch(relocations.type) & (objects.symbols.section[relocations.symbol] > 0))
    position, beyond = objects.target_places(rows)
    for row in rows[np.isin(position + beyond, middles)].tolist():
        name = objects.target_name(row)
        message = f"{name} is the second half of a marked pair, which a linker may delete"
        yield objects.finding_at("split-pair", row, message)


def slot_addends(objects: Objects) -> Iterator[Finding]:
    relocations = objects.relocations
    rows = np.flatnonzero(relocations.addend)
    for row in rows[is_any(target_of(relocations.type[rows]), *_SLOTS)].tolist():
        message = f"linkers disagree on what an addend means on {r.type_name(relocations.type[row])}"
        yield objects.finding_at("got-addend", row, message)
