"""For a link with --drop-padding: whether each boundary that no longer holds was one that may go.

The walk lets any small padding in code be missing. This judges those that are, from the image's addresses.
"""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, find_sorted, is_any, join, mask_of, row_count, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.locate.placement import Placement
from larch_relax.inspect.linked.locate.walk import MAX_DROPPED_BOUNDARY
from larch_relax.inspect.linked.references import Form, Reached, References
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import PLAIN
from larch_relax.objects.decode import branch_distance
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import target_of
from larch_relax.tuples import NamedTuple

_PC_READERS = (op.PCADDI, op.PCALAU12I, op.PCADDU12I, op.PCADDU18I)


class _Boundaries(NamedTuple):
    """The start of a section counts as a padding of no bytes."""

    section: Column
    start: Column
    boundary: Column
    max_bytes: Column
    aligned: Column
    """The position of what it aligns: the first byte behind it that is not padding."""


class _Functions(NamedTuple):
    """The sized ones, by position."""

    start: Column
    end: Column

    def around(self, positions: Column) -> Column:
        """The last to start at or before each position, if some function reaches that far; else -1."""
        rows = np.searchsorted(self.start, positions, "right") - 1
        return np.where(positions < np.append(np.maximum.accumulate(self.end), 0)[rows], rows, -1)


def dropped_padding_findings(
    targets: Targets, placement: Placement, references: References, reached: Reached, is_right: Mask
) -> Iterator[Finding]:
    objects, locations = targets.objects, targets.locations
    lost, functions = _lost_boundaries(targets, placement), _functions(objects)
    places, addresses = _taken_addresses(targets, references, reached, is_right)
    # One more entry answers for -1.
    is_delicate = np.append(_is_delicate(targets, functions, places, addresses), False)
    inside, behind = functions.around(lost.start), find_sorted(functions.start, lost.aligned)
    is_leading = (inside < 0) | (behind >= 0) & (lost.start == objects.bases[lost.section])
    address, exported = locations.of(lost.aligned).address, targets.image.file.dynamic_symbols
    public = join([addresses, targets.image.wrap(exported.value[exported.section > 0])])
    is_text = objects.named(
        *(name for name in set(objects.section_names) if (name + b".").startswith(b".text."))
    )
    reasons = {
        "what follows is not in a sized function": is_leading & (behind < 0),
        "the address of what follows is taken": find_sorted(np.sort(public), address) >= 0,
        "a function outside .text may be found by its place": is_leading & ~is_text[lost.section],
        "the function holds data, or takes its own address": is_delicate[
            np.where(is_leading, behind, inside)
        ],
    }
    is_new = np.ones(len(address), bool)
    for reason, applies in reasons.items():
        for section, start, boundary, at in rows_of(*lost[:3], address, where=applies & is_new):
            message = f"the boundary of {boundary} bytes must stay, since {reason}"
            yield objects.finding(
                "broken-boundary", section, start - int(objects.bases[section]), message
            ).at(at)
        is_new &= ~applies


def _lost_boundaries(targets: Targets, placement: Placement) -> _Boundaries:
    objects, sections = targets.objects, targets.objects.sections
    sound = [section for section, walk in placement.walks.items() if not walk.mismatches]
    is_code = mask_of(row_count(sections), sound) & placement.live & sections.flagged(elf.SHF_EXECINSTR)
    paddings, ids = (
        take(targets.sites, targets.sites.boundary > 0),
        np.flatnonzero(is_code & (sections.size > 0)),
    )
    is_last = paddings.end != np.roll(paddings.start, -1)
    ends = paddings.end[is_last][np.cumsum(is_last) - is_last]
    opening = find_sorted(paddings.start, objects.bases[ids])
    every = _Boundaries(
        section=join([objects.sections_at(paddings.start), ids]),
        start=join([paddings.start, objects.bases[ids]]),
        boundary=join([paddings.boundary, np.maximum(sections.align[ids], 1)]),
        max_bytes=join([paddings.max_bytes, 0 * ids]),
        aligned=join([ends, np.where(opening >= 0, np.append(ends, 0)[opening], objects.bases[ids])]),
    )
    start, end = targets.locations.of(every.start), targets.locations.of(every.aligned)
    needed = -start.address % every.boundary
    is_lost = (end.address - start.address < needed) & ~((every.max_bytes > 0) & (needed > every.max_bytes))
    is_lost &= start.known & end.known & is_code[every.section]
    return take(every, is_lost & (every.boundary > 4) & (every.boundary <= MAX_DROPPED_BOUNDARY))


def _functions(objects: Objects) -> _Functions:
    symbols = objects.symbols
    rows = np.flatnonzero(
        is_any(symbols.type, elf.STT_FUNC, elf.STT_GNU_IFUNC) & (symbols.section > 0) & (symbols.size > 0)
    )
    start = objects.bases[symbols.section[rows]] + symbols.value[rows]
    return take(_Functions(start, start + symbols.size[rows]), np.argsort(start, kind="stable"))


def _taken_addresses(
    targets: Targets, references: References, reached: Reached, is_right: Mask
) -> tuple[Column, Column]:
    """The position of each pointer to code and of each sequence that forms one, and the address."""
    objects, rows = targets.objects, references.row
    types, symbol = objects.relocations.type[rows], objects.relocations.symbol[rows]
    is_code = objects.sections.flagged(elf.SHF_EXECINSTR)[np.maximum(objects.symbols.section[symbol], 0)]
    is_pointer = (references.form == Form.SEQUENCE) | is_any(types, r.ABS_32.number, r.ABS_64.number)
    is_pointer &= is_any(target_of(types), Target.SYMBOL, Target.GOT) & is_any(reached.kind, *PLAIN)
    is_pointer &= is_right & objects.is_alloc(rows) & (is_code | targets.is_function[symbol])
    is_pointer &= ~objects.named(b".eh_frame")[objects.relocations.section[rows]]
    # What is added to a function's symbol may be a tag.
    addresses = reached.number - objects.relocations.addend[rows] * targets.is_function[symbol]
    return objects.relocations.position[rows[is_pointer]], addresses[is_pointer]


def _unrelocated(objects: Objects, words: Mask) -> Column:
    """The positions of those words. Each section starts at a multiple of 4."""
    positions: Column = 4 * np.flatnonzero(words)
    return positions.compress(find_sorted(objects.relocations.position, positions) < 0)


def _inner_calls(objects: Objects, functions: _Functions) -> Column:
    """Each `bl` to a label of its own function, which leaves the function's address in $ra."""
    relocations = objects.relocations
    rows = np.flatnonzero(relocations.type == r.B26.number)
    rows = rows[op.BL.matches(objects.words(relocations.position[rows]))]
    rows = rows[objects.symbols.section[relocations.symbol[rows]] == relocations.section[rows]]
    fixed = _unrelocated(objects, op.BL.matches(objects.data.view("<u4")))
    places = join([relocations.position[rows], fixed])
    labels = join([objects.target_places(rows)[0], fixed + branch_distance(objects.words(fixed))])
    is_inner = (functions.around(places) == functions.around(labels)) & (
        find_sorted(functions.start, labels) < 0
    )
    return places.compress(is_inner)


def _is_delicate(targets: Targets, functions: _Functions, places: Column, addresses: Column) -> Mask:
    objects, symbols = targets.objects, targets.objects.symbols
    owners = functions.around(places)
    places, addresses, owners = places[owners >= 0], addresses[owners >= 0], owners[owners >= 0]
    start, end = targets.locations.of(functions.start[owners]), targets.locations.of(functions.end[owners])
    takers = places[start.known & end.known & (start.address <= addresses) & (addresses < end.address)]

    words = objects.data.view("<u4")
    readers = _unrelocated(objects, np.any([code.matches(words) for code in _PC_READERS], axis=0))
    is_data = (symbols.type == elf.STT_OBJECT) & (symbols.section > 0)
    data = objects.bases[symbols.section[is_data]] + symbols.value[is_data]
    found = functions.around(join([takers, readers, data, _inner_calls(objects, functions)]))
    return mask_of(len(functions.start), found[found >= 0])
