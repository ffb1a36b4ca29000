"""Deciding what settling changes."""

from itertools import chain

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Bytes, Column, Mask, is_any, row_count, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, LarchError
from larch_relax.objects.alignment import plan_sections
from larch_relax.objects.branches import unrelocated_branches
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sites import Sites
from larch_relax.objects.validation import faulty_padding, overlaps, unreadable_rows
from larch_relax.relax.addends import addend_is_place
from larch_relax.relax.offsets import OffsetMap
from larch_relax.settler.constants import resolve_constants
from larch_relax.tuples import NamedTuple

MAX_ERRORS = 20


class Settlement(NamedTuple):
    """The new values of the columns of `Objects`, in the same rows."""

    data: Bytes
    bases: Column
    sizes: Column
    aligns: Column
    symbol_values: Column
    symbol_sizes: Column
    offsets: Column
    addends: Column
    is_kept: Mask


def settle_objects(objects: Objects) -> Settlement:
    _refuse(objects, list(chain(unreadable_rows(objects), faulty_padding(objects), overlaps(objects))))
    cuts = _plan_cuts(objects)
    sections, symbols, relocations = objects.sections, objects.symbols, objects.relocations
    bases = cuts.moved(objects.bases)

    def moved(section: Column, offset: Column) -> Column:
        """An offset past either end of its section stays as far from that end."""
        inside = np.clip(offset, 0, (sections.size * objects.has_bytes)[section])
        return cuts.moved(objects.bases[section] + inside) - bases[section] + (offset - inside)

    home = np.maximum(symbols.section, 0)
    values = moved(home, symbols.value)
    sizes = symbols.size.copy()
    sized = np.flatnonzero(sizes)
    sizes[sized] = moved(home[sized], symbols.value[sized] + sizes[sized]) - values[sized]

    addends = relocations.addend.copy()
    places = _place_addends(objects)
    symbol = relocations.symbol[places]
    addends[places] = moved(home[symbol], symbols.value[symbol] + addends[places]) - values[symbol]

    data = cuts.apply(objects.data)
    positions = cuts.moved(relocations.position)
    is_resolved = resolve_constants(
        objects, data, positions, (bases[home] + values)[relocations.symbol] + addends
    )
    is_kept = ~is_resolved & ~is_any(relocations.type, r.ALIGN.number, r.RELAX.number)

    aligns = sections.align.copy()
    rows, alignments = objects.aligns
    np.maximum.at(aligns, relocations.section[rows], alignments.boundary)
    section_sizes = moved(np.arange(row_count(sections)), sections.size)
    offsets = positions - bases[relocations.section]
    return Settlement(data, bases, section_sizes, aligns, values, sizes, offsets, addends, is_kept)


def _place_addends(objects: Objects) -> Column:
    """The relocations whose addends follow the deletions."""
    relocations, symbols = objects.relocations, objects.symbols
    rows = np.flatnonzero((symbols.type == elf.STT_SECTION)[relocations.symbol] & (relocations.addend != 0))
    target = np.maximum(symbols.section[relocations.symbol[rows]], 0)
    is_place = addend_is_place(
        relocations.type[rows],
        in_eh_frame=objects.named(b".eh_frame")[relocations.section[rows]],
        into_merged=objects.sections.flagged(elf.SHF_MERGE)[target],
    )
    return rows[is_place]


def _plan_cuts(objects: Objects) -> OffsetMap:
    """The first NOPs go, so that those that stay end on the boundary even behind an odd number of bytes."""
    rows, alignments = objects.aligns
    aligns = take(objects.relocations, rows)
    _, needed = plan_sections(aligns.section, aligns.offset, alignments)
    spare = alignments.boundary - 4 - needed
    message = (
        "the boundary is {} bytes away, more than the padding reserves; the code before it has an odd size"
    )
    short = rows_of(rows, needed, where=spare < 0)
    _refuse(
        objects, [objects.finding_at("align-misplaced", row, message.format(count)) for row, count in short]
    )
    deletions = take(Sites.of_padding(aligns.position, aligns.position + spare, alignments), spare > 0)
    _refuse(objects, list(unrelocated_branches(objects, deletions)))
    return OffsetMap(aligns.position, spare)


def _refuse(objects: Objects, findings: list[Finding]) -> None:
    if findings:
        diagnostics = [Diagnostic(finding.place, finding.message) for finding in objects.in_order(findings)]
        if len(diagnostics) > MAX_ERRORS:
            diagnostics[MAX_ERRORS:] = [
                Diagnostic("", f"and {len(diagnostics) - MAX_ERRORS} more; `check` lists them")
            ]
        raise LarchError(diagnostics)
