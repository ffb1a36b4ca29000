"""Keeping the linker out of the stretches of code whose length the source depends on.

Linkers delete bytes only at R_LARCH_RELAX and R_LARCH_ALIGN, so a stretch that has neither keeps its
length under all of them. The evaluator lists the distances that were taken for numbers; this module
adds the stretches that boundaries and addends depend on.
"""

from bisect import bisect_right
from collections.abc import Iterable

from larch_relax.assembler import kinds
from larch_relax.assembler.evaluator import Evaluator, in_one_section
from larch_relax.assembler.model import PLACEHOLDER, Align, Fixup, Part, Section, Symbol, Value, count_below
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf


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


def freeze_values(unit: Unit, evaluator: Evaluator) -> None:
    """Evaluates whatever may depend on a distance, only for what that freezes."""
    for symbol in unit.symbols.with_formulas:
        _probe(evaluator, Value(symbol, None, 0), symbol.is_exported(), bool(symbol.name))
    for symbol in unit.symbols.named:
        if symbol.traits is not None and symbol.traits.size is not None:
            _freeze_size(evaluator, symbol, symbol.traits.size)
    for span in unit.spans:
        _freeze_span(span)
    for _, fixup in unit.explicit:
        _probe(evaluator, fixup, True, False)
    for section in unit.sections.values():
        # Debug data writes `label - 1` for a place inside an instruction, and must not change the code.
        is_loaded = section.flags & elf.SHF_ALLOC != 0
        for part in section.parts.values():
            for fixup in part.fixups:
                as_number = not fixup.kind.takes_difference
                if (as_number or is_loaded) and not _is_one_symbol(fixup):
                    _probe(evaluator, fixup, as_number, is_loaded)


def _is_one_symbol(value: Value) -> bool:
    return value.addend == 0 and value.minus is None and (value.plus is None or value.plus.formula is None)


def _probe(evaluator: Evaluator, value: Value, as_number: bool, as_place: bool) -> None:
    try:
        resolved = evaluator.resolve(value)
    except Problem:
        # It is reported where the value is used.
        return
    if not in_one_section(resolved.plus, resolved.minus):
        if as_place:
            _freeze_span(resolved)
    elif as_number:
        evaluator.constant(resolved)


def _freeze_size(evaluator: Evaluator, symbol: Symbol, size: Value) -> None:
    """A linker corrects a size only for what it deletes from the symbol's own bytes."""
    try:
        size, own = evaluator.resolve(size), evaluator.resolve(Value(symbol, None, 0))
    except Problem:
        return
    start, label = size.minus, own.plus
    if start is None or not in_one_section(size.plus, start):
        return
    is_own_start = label is not None and label.part is start.part and label.position == start.position
    if is_own_start and own.minus is None and not own.addend:
        _freeze_span(Value(size.plus, None, size.addend))
    else:
        evaluator.constant(size)


def _freeze_span(place: Value) -> None:
    """No linker rescales an addend, so the bytes from `label` to `label + addend` must stay."""
    label = place.plus
    if label is None or label.part is None or not label.part.section.is_code or abs(place.addend) < 4:
        return
    ends = label.part.rank(label.position), _reach(label.part, label.position, place.addend)
    label.part.section.frozen.append((min(ends), max(ends)))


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


def freeze_alignments(unit: Unit) -> None:
    """Decides which alignments are left to the linker, once the other stretches are known."""
    code = [section for section in unit.sections.values() if section.is_code]
    labels: dict[Section, list[int]] = {section: [] for section in code if _has_fill(section)}
    if labels:
        for symbol in unit.symbols.named:
            if symbol.part is not None and symbol.part.section in labels:
                labels[symbol.part.section].append(symbol.part.rank(symbol.position))
    for section in code:
        _AlignmentWalk(section, sorted(labels.get(section, []))).run()


def _has_fill(section: Section) -> bool:
    return any(isinstance(gap, Align) and gap.fill for part in section.parts.values() for gap in part.gaps)


def _has_odd_sizes(part: Part) -> bool:
    return len(part.data) % 4 != 0 or any(gap.position % 4 or not isinstance(gap, Align) for gap in part.gaps)


class _AlignmentWalk:
    """An alignment that is padded here holds only if nothing shrinks between it and an anchor: the
    section's start, or an R_LARCH_ALIGN to a boundary at least as large. So this walks backward.
    """

    def __init__(self, section: Section, labels: list[int]) -> None:
        self.section = section
        self.labels = labels
        self.frozen = Stretches(section.frozen)
        self.has_odd_sizes = any(_has_odd_sizes(part) for part in section.parts.values())
        self.needed = 0
        """The largest boundary that is waiting for an anchor."""
        self.needed_at = 0
        self.anchors: list[tuple[int, int]] = []
        """The boundaries and ranks of those passed, less any that a nearer one is as strong as."""

    def run(self) -> None:
        for part in reversed(self.section.ordered_parts()):
            for gap in reversed(part.gaps):
                if isinstance(gap, Align) and gap.boundary > 4:
                    rank = part.rank(gap.position)
                    can_anchor = self.needed == 0 or (gap.boundary >= self.needed and not gap.limit)
                    gap.relaxed = gap.relaxed and can_anchor and not self.frozen.holds(rank)
                    if gap.relaxed:
                        self._leave_to_linker(gap, rank)
                    else:
                        self._pad_here(gap, rank)
        self._anchor_at(0)

    def _anchor_at(self, rank: int) -> None:
        if self.needed:
            self.section.frozen.append((rank, self.needed_at))
        self.needed = 0

    def _leave_to_linker(self, gap: Align, rank: int) -> None:
        self._anchor_at(rank + PLACEHOLDER)
        if not gap.limit:
            while self.anchors and self.anchors[-1][0] <= gap.boundary:
                self.anchors.pop()
            self.anchors.append((gap.boundary, rank))

    def _pad_here(self, gap: Align, rank: int) -> None:
        never_pads = 0 < gap.limit < 4 and not self.has_odd_sizes
        matters = self.needed > 0 or not gap.fill or self.frozen.holds(rank) or self._is_labelled(gap, rank)
        gap.anchored = matters and not never_pads
        if gap.anchored:
            self.needed_at = self.needed_at if self.needed else rank
            self.needed = max(self.needed, gap.boundary)

    def _is_labelled(self, gap: Align, rank: int) -> bool:
        """Whether a label follows, before a later alignment makes this one pointless."""
        index = bisect_right(self.labels, rank)
        if index == len(self.labels):
            return False
        for boundary, anchor in reversed(self.anchors):
            if boundary >= gap.boundary:
                return self.labels[index] <= anchor
        return True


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
