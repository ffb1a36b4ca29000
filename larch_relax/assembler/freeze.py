"""Keeping the linker out of the stretches of code whose length the source depends on.

Linkers delete bytes only at R_LARCH_RELAX and R_LARCH_ALIGN, so a stretch that has neither keeps its
length under all of them. The evaluator lists the distances that were taken for numbers; this module
adds the stretches that boundaries and addends depend on.
"""

from bisect import bisect_right
from collections.abc import Iterable

from larch_relax.assembler import kinds
from larch_relax.assembler.model import PLACEHOLDER, Align, Fixup, Part, Section, Symbol, Value, count_below


class Stretches:
    """Ranges, merged so that one look-up tells whether a point is in any."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        self.edges: list[int] = []
        for start, end in sorted(ranges):
            if self.edges and start <= self.edges[-1]:
                self.edges[-1] = max(self.edges[-1], end)
            elif start < end:
                self.edges += [start, end]

    def holds(self, point: int) -> bool:
        return bool(self.edges) and bisect_right(self.edges, point) % 2 == 1


def freeze_span(place: Value) -> None:
    """No linker rescales an addend, so the bytes from `label` to `label + addend` must stay."""
    label = place.plus
    if label is None or label.part is None or place.minus is not None or abs(place.addend) < 4:
        return
    part = label.part
    if part.section.is_code:
        ends = part.rank(label.position), _reach(part, label.position, place.addend)
        part.section.frozen.append((min(ends), max(ends)))


def _reach(part: Part, position: int, count: int) -> int:
    """The farthest rank that can be `count` bytes from a position, if every gap turns out empty."""
    positions = part.gap_positions
    written = position - PLACEHOLDER * count_below(positions, position, 0) + count
    low, high = 0, len(positions)
    while low < high:
        middle = (low + high) // 2
        before = positions[middle] - PLACEHOLDER * middle
        if before < written or (before == written and count < 0):
            low = middle + 1
        else:
            high = middle
    reached = written + PLACEHOLDER * low
    if reached < 0:
        return 0
    last = part.section.last_part()
    return part.rank(reached) if reached <= len(part.data) else last.rank(len(last.data))


def freeze_alignments(section: Section, labels: list[int]) -> None:
    """Decides which alignments are left to the linker. `labels` are the ranks of the section's, ascending.

    An alignment that is padded here holds only if nothing shrinks between it and an anchor: the
    section's start, or an R_LARCH_ALIGN to a boundary at least as large. So this walks backward.
    """
    frozen = Stretches(section.frozen)
    parts = section.ordered_parts()
    has_odd_sizes = any(
        len(part.data) % 4 or any(gap.position % 4 or not isinstance(gap, Align) for gap in part.gaps)
        for part in parts
    )
    needed = needed_at = 0
    anchors: list[tuple[int, int]] = []
    for part in reversed(parts):
        for gap in reversed(part.gaps):
            if not isinstance(gap, Align) or gap.boundary <= 4:
                continue
            rank = part.rank(gap.position)
            if (
                gap.relaxed
                and not frozen.holds(rank)
                and (not needed or (gap.boundary >= needed and not gap.limit))
            ):
                if needed:
                    section.frozen.append((rank + PLACEHOLDER, needed_at))
                needed = 0
                if not gap.limit:
                    while anchors and anchors[-1][0] <= gap.boundary:
                        anchors.pop()
                    anchors.append((gap.boundary, rank))
                continue
            gap.relaxed = False
            if 0 < gap.limit < 4 and not has_odd_sizes:
                continue
            gap.anchored = (
                bool(needed) or not gap.fill or frozen.holds(rank) or _is_labelled(gap, rank, labels, anchors)
            )
            if gap.anchored:
                needed, needed_at = max(needed, gap.boundary), needed_at if needed else rank
    if needed:
        section.frozen.append((0, needed_at))


def _is_labelled(gap: Align, rank: int, labels: list[int], anchors: list[tuple[int, int]]) -> bool:
    """Whether a label follows, before a later alignment makes this one pointless."""
    index = bisect_right(labels, rank)
    if index == len(labels):
        return False
    for boundary, anchor in reversed(anchors):
        if boundary >= gap.boundary:
            return labels[index] <= anchor
    return True


def labels_by_section(symbols: Iterable[Symbol], sections: list[Section]) -> dict[Section, list[int]]:
    """The ranks of the labels, for those sections that have an alignment with a fill."""
    labels: dict[Section, list[int]] = {
        section: []
        for section in sections
        if any(isinstance(gap, Align) and gap.fill for part in section.parts.values() for gap in part.gaps)
    }
    if labels:
        for symbol in symbols:
            part = symbol.part
            if part is not None and part.section in labels:
                labels[part.section].append(part.rank(symbol.position))
    return {section: sorted(ranks) for section, ranks in labels.items()}


def drop_frozen_marks(section: Section, fixups: list[Fixup]) -> list[Fixup]:
    """After layout: takes R_LARCH_RELAX off everything that could delete bytes from a frozen stretch."""
    frozen = Stretches((section.address_of(start), section.address_of(end)) for start, end in section.frozen)
    thread_locals: set[Symbol | None] = set()
    for fixup in fixups:
        is_call = fixup.kind.type in kinds.CALL_TYPES
        if fixup.marked and (frozen.holds(fixup.offset) or (is_call and frozen.holds(fixup.offset + 4))):
            fixup.marked = False
            if fixup.kind.is_thread_local:
                thread_locals.add(fixup.plus)
    # Linkers rewrite each instruction of a thread-local access on its own: all are marked, or none.
    for fixup in fixups:
        if fixup.kind.is_thread_local and fixup.plus in thread_locals:
            fixup.marked = False
    return [fixup for fixup in fixups if fixup.kind is not kinds.RELAX or not frozen.holds(fixup.offset)]
