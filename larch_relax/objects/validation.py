"""Relocations that cannot be applied at all, or that get in each other's way."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP_BYTES, decode_align
from larch_relax.arch.relocations import Use
from larch_relax.columns import rows_of
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects, use_of


def unreadable_rows(objects: Objects) -> Iterator[Finding]:
    yield from objects.out_of_bounds_findings()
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


def faulty_padding(objects: Objects) -> Iterator[Finding]:
    """Where no linker could know what to delete."""
    relocations, data = objects.relocations, objects.data.data
    rows, alignments = objects.aligns
    room = objects.sections.size[relocations.section[rows]] - relocations.offset[rows]
    checked_to = 0
    for row, start, boundary, left in rows_of(rows, relocations.position[rows], alignments.boundary, room):
        reserved = boundary - 4
        if not boundary:
            yield objects.finding_at(
                "align-malformed", row, _cause(relocations.symbol[row], relocations.addend[row])
            )
        elif reserved > left:
            yield objects.finding_at(
                "align-not-nops", row, f"its {reserved} bytes of padding run past the end of the section"
            )
        elif start >= checked_to:
            # Padding that starts inside the one before is an overlap, and is not read again.
            checked_to = start + reserved
            if bytes(data[start:checked_to]) != NOP_BYTES * (reserved // 4):
                message = f"its {reserved} bytes of padding are not all NOPs, so a linker may delete code"
                yield objects.finding_at("align-not-nops", row, message)


def _cause(symbol: int, addend: int) -> str:
    try:
        decode_align(int(symbol), int(addend))
    except ValueError as cause:
        return f"R_LARCH_ALIGN's {cause}"
    raise AssertionError("only a malformed ALIGN has no boundary")
