"""The places in objects at which a linker may delete bytes."""

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, is_any, join_tables, take
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import Part, Style, part_of, same_sequence, style_of, target_of
from larch_relax.relax.padding import Alignments
from larch_relax.tuples import NamedTuple


class Sites(NamedTuple):
    """Padding (which has a `boundary`) or adjacent marked instructions for one target. Sorted and disjoint.

    The last four describe instructions. `registers` has a bit for each that they name as their result, and
    `target` is that of their relocations. `opens` is 1 if they start a sequence, `closes` if they end one.
    """

    start: Column
    end: Column
    boundary: Column
    max_bytes: Column
    registers: Column
    target: Column
    opens: Column
    closes: Column

    @classmethod
    def of_padding(cls, start: Column, end: Column, alignments: Alignments) -> "Sites":
        zeros = np.zeros_like(start)
        return cls(start, end, alignments.boundary, alignments.max_bytes, zeros, zeros, zeros, zeros)

    def padding_after_tls(self) -> Column:
        """Where padding follows a TLS sequence. NOPs that a linker left in that look like padding."""
        is_thread_local = is_any(self.target, Target.IE, Target.DESC, Target.TP)
        is_adjacent = is_thread_local[:-1] & (self.end[:-1] == self.start[1:]) & (self.boundary[1:] > 0)
        return self.end[np.flatnonzero(is_adjacent)]

    def sequence_around(self, positions: Column, widths: Column | int = 0) -> tuple[Column, Column]:
        """The start and end of the marked sequence that each range is in, or else of the range itself."""
        site = np.searchsorted(self.start, positions, "right") - 1
        start, end = np.append(self.start, 0)[site], np.append(self.end * (self.boundary == 0), 0)[site]
        is_inside = (site >= 0) & (positions < end) & (positions + widths <= end)
        return np.where(is_inside, start, positions), np.where(is_inside, end, positions + widths)

    def between(self, starts: Column, ends: Column) -> Mask:
        """Whether a site lies, at least in part, between each two positions. They may be in either order."""
        low, high = np.minimum(starts, ends), np.maximum(starts, ends)
        return (np.searchsorted(self.start, high) > np.searchsorted(self.end, low, "right")) & (low < high)


def find_sites(objects: Objects) -> Sites:
    sites = join_tables(Sites, [_paddings(objects), _marked_sequences(objects)])
    sites = take(sites, np.argsort(sites.start, kind="stable"))
    # Sites overlap only in a malformed object, which `check` reports by itself.
    return take(sites, sites.start >= np.maximum.accumulate(np.append(0, sites.end))[:-1])


def _paddings(objects: Objects) -> Sites:
    rows, alignments = objects.aligns
    start = objects.relocations.position[rows]
    sites = Sites.of_padding(start, start + alignments.boundary - 4, alignments)
    return take(sites, (alignments.boundary > 4) & _ends_inside(objects, rows, sites.end))


def _marked_sequences(objects: Objects) -> Sites:
    relocations = objects.relocations
    rows = np.flatnonzero(part_of(relocations.type))
    rows = rows[objects.marked(rows)]
    types, position = relocations.type[rows], relocations.position[rows]
    part, target = part_of(types), target_of(types)
    calls = part == Part.CALL
    registers = 1 << op.rd(objects.words(position)) | calls << op.rd(objects.words(position + 4))
    registers |= (target == Target.DESC) << op.A0
    starts_site = ~same_sequence(objects, rows)
    firsts, lasts = np.flatnonzero(starts_site), np.flatnonzero(np.roll(starts_site, -1))
    zeros = np.zeros(len(firsts), np.int64)
    registers = np.bitwise_or.reduceat(registers, firsts) if len(rows) else zeros
    opens = is_any(part[firsts], Part.HIGH, Part.PCADDI, Part.CALL)
    last_part = np.where(target == Target.DESC, Part.CALL_RESOLVER, Part.LOW)
    closes = (part >= last_part)[lasts] & (opens | (style_of(types[lasts]) == Style.FROM_TP))
    end = (position + 4 + 4 * calls)[lasts]
    sites = Sites(position[firsts], end, zeros, zeros, registers, target[firsts], opens * 1, closes * 1)
    return take(sites, _ends_inside(objects, rows[firsts], end))


def _ends_inside(objects: Objects, rows: Column, ends: Column) -> Mask:
    section = objects.relocations.section[rows]
    is_inside: Mask = ends <= objects.bases[section] + objects.sections.size[section]
    return is_inside
