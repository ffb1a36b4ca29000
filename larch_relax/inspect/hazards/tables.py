"""Relocations that cannot be applied at all, or that get in each other's way."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Use
from larch_relax.inspect.findings import Finding
from larch_relax.inspect.objects import Objects, use_of


def unreadable_rows(objects: Objects) -> Iterator[Finding]:
    yield from objects.stray_findings()
    types = objects.relocations.type
    use = use_of(types)
    for row in np.flatnonzero(use < 0).tolist():
        yield objects.finding_at("unknown-type", row, f"LoongArch has no relocation of type {types[row]}")
    for row in np.flatnonzero(use == Use.LOADER).tolist():
        yield objects.finding_at(
            "unknown-type", row, f"{r.type_name(types[row])} is for the dynamic loader, not for an object"
        )


def overlaps(objects: Objects) -> Iterator[Finding]:
    """Compares byte ranges, those of padding among them. ADDs and SUBs may share one field exactly."""
    relocations = objects.relocations
    aligns, alignments = objects.aligns
    width = relocations.width.copy()
    room = objects.sections.size[relocations.section[aligns]] - relocations.offset[aligns]
    width[aligns] = np.clip(alignments.boundary - 4, 0, room)
    rows = np.flatnonzero(width)
    start, end = relocations.position[rows], (relocations.position + width)[rows]
    accumulates = use_of(relocations.type[rows]) == Use.ACCUMULATE
    shares = (np.diff(start) == 0) & (np.diff(end) == 0) & accumulates[1:] & accumulates[:-1]
    furthest = np.maximum.accumulate(end)
    for item in (np.flatnonzero((start[1:] < furthest[:-1]) & ~shares) + 1).tolist():
        row, other = rows[item], rows[np.searchsorted(furthest, start[item], "right")]
        first, second = (_describe(relocations.type[each], width[each]) for each in (row, other))
        yield objects.finding_at(
            "overlap", row, f"{first} overlap {second} at {relocations.offset[other]:#x}"
        )


def _describe(number: int, width: int) -> str:
    return f"the {width} bytes of {'padding' if number == r.ALIGN.number else r.type_name(number)}"
