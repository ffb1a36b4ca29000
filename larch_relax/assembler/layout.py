"""Giving every gap its size, and so every position its address."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from larch_relax.arch.align import NOP_BYTES
from larch_relax.assembler import kinds
from larch_relax.assembler.encoding import leb_size
from larch_relax.assembler.evaluator import Evaluator, NotConstant, in_one_section
from larch_relax.assembler.freeze import freeze_alignments, freeze_values
from larch_relax.assembler.model import (
    PLACEHOLDER,
    Align,
    FarBranch,
    Fill,
    Fixup,
    Gap,
    Leb,
    Org,
    Part,
    Section,
)
from larch_relax.assembler.problems import MAX_LAYOUT_PASSES, MAX_OUTPUT, MAX_RESERVED, Problem, quoted
from larch_relax.assembler.symbols import describe
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf

_SHORTEST_REACH: Final = 1 << 17


def lay_out(unit: Unit, evaluator: Evaluator) -> None:
    _Layout(unit, evaluator).run()


def padding_bytes(gap: Align, is_code: bool) -> bytes:
    """Zeros, and then as many whole fills as fit; in code, the fill is a NOP unless one is given."""
    fill = gap.fill or (NOP_BYTES if is_code else b"\0")
    return bytes(gap.size % len(fill)) + fill * (gap.size // len(fill))


def aim(gap: Org, evaluator: Evaluator) -> None:
    """Restates the target of `.org` as a distance from a label."""
    assert gap.here.part is not None
    target = evaluator.resolve(gap.target)
    if target.plus is None or target.minus is not None:
        gap.anchor, gap.distance = gap.here.part.section.symbol, evaluator.constant(target)
    elif in_one_section(target.plus, gap.here):
        gap.anchor, gap.distance = target.plus, target.addend
    else:
        raise NotConstant(f".org cannot go to {describe(target.plus)}, which is not in this section")


def branch_distance(fixup: Fixup, section: Section, address: int, evaluator: Evaluator) -> int | None:
    """To the target, if that is in the same section and no other definition can replace it."""
    target = evaluator.resolve(fixup)
    label = target.plus
    if label is None or target.minus is not None or label.part is None or label.part.section is not section:
        return None
    if fixup.plus is not None and fixup.plus.traits is not None and fixup.plus.traits.binding == elf.STB_WEAK:
        return None
    return label.address() + target.addend - address


class _Layout:
    def __init__(self, unit: Unit, evaluator: Evaluator) -> None:
        self.unit = unit
        self.evaluator = evaluator
        self.report = unit.reader.report
        self.sections = list(unit.sections.values())
        self.faults: list[tuple[int, Problem]] = []
        """Those of the latest pass. Earlier passes work from wrong addresses."""
        self.last_resized = 0
        """The location of the gap whose size changed last."""

    def run(self) -> None:
        self.evaluator.parsing = False
        for section in self.sections:
            _place(section)
        # Which distances the source depends on does not depend on how long they are.
        self._find_frozen_stretches()
        self._settle()
        if not self.faults:
            self._check_promises()
            self._check_sizes()
        for location, problem in self.faults:
            self.report.error(location, problem)
        if self.faults:
            self.report.stop_on_errors()

    def _find_frozen_stretches(self) -> None:
        self.evaluator.forget()
        freeze_values(self.unit, self.evaluator)
        for section in self.sections:
            for part in section.parts.values():
                self._measure_gaps(part)
        freeze_alignments(self.unit)
        self.evaluator.freezing = False

    def _settle(self) -> None:
        moved = self.sections
        for _ in range(MAX_LAYOUT_PASSES):
            for section in moved:
                _place(section)
            self.evaluator.forget()
            self.faults.clear()
            was_moved = set(moved)
            moved = [section for section in self.sections if self._measure(section, section in was_moved)]
            if not moved:
                return
        text = f"the size of {quoted(moved[0].name)} never settles; does a size in it depend on itself?"
        self.faults = [(self.last_resized or moved[0].location, Problem(text))]

    def _measure(self, section: Section, was_moved: bool) -> bool:
        """Tells whether a size changed. Nothing moves meanwhile, so that all values see one layout."""
        changed = False
        for part in section.parts.values():
            changed |= self._measure_gaps(part)
        if not changed and was_moved and section.size() >= _SHORTEST_REACH and section.is_code:
            far = [(part, self._far_branches(part)) for part in section.parts.values()]
            for part, branches in far:
                if branches:
                    part.gaps = sorted(part.gaps + branches, key=lambda gap: gap.position)
                    changed = True
        return changed

    def _measure_gaps(self, part: Part) -> bool:
        changed = False
        if part.guesses or part.section.is_code:
            for gap in part.gaps:
                size = gap.size
                try:
                    self._measure_gap(gap)
                except Problem as problem:
                    self.faults.append((gap.location, problem))
                if gap.size != size:
                    changed, self.last_resized = True, gap.location
        return changed

    def _measure_gap(self, gap: Gap) -> None:
        evaluator = self.evaluator
        if isinstance(gap, Leb):
            value, signed = evaluator.resolve(gap.fixup), gap.fixup.kind is kinds.SLEB
            # Sizes only grow, so that two numbers cannot take turns for ever.
            gap.size = max(gap.size, leb_size(evaluator.leb_number(value, signed), signed))
        elif isinstance(gap, Fill):
            size = evaluator.constant(gap.count) * len(gap.pattern)
            gap.size = min(max(size, 0), MAX_RESERVED)
            if size != gap.size:
                raise Problem(f"the size must be 0..{MAX_RESERVED} bytes, not {size}")
        elif isinstance(gap, Org):
            aim(gap, evaluator)
            gap.resize(gap.distance + evaluator.distance(gap.anchor, gap.here))

    def _far_branches(self, part: Part) -> list[Gap]:
        """Linkers only bring a target nearer, so a branch that reaches here always will."""
        branches: list[Gap] = []
        for fixup in part.fixups:
            operand = fixup.kind.operand
            if operand is None or operand.branch_type in (0, kinds.JUMP.type):
                continue
            try:
                distance = branch_distance(fixup, part.section, part.address(fixup.offset), self.evaluator)
            except Problem:
                continue
            if distance is not None and not operand.low <= distance <= operand.high:
                fixup.kind = kinds.FAR_JUMP
                branches.append(FarBranch(8, fixup.location))
                branches[-1].position = fixup.offset
        return branches

    def _check_promises(self) -> None:
        for to, start, distance, location in self.evaluator.promises:
            if to.address() - start.address() != distance:
                text = f"a far branch changes the distance from {describe(start)} to {describe(to)} later on"
                self.faults.append((location, Problem(text)))

    def _check_sizes(self) -> None:
        total, limit = 0, min(MAX_RESERVED, (1 << 8 * self.unit.word_size) - 1)
        for section in self.sections:
            total += 0 if section.type == elf.SHT_NOBITS else section.size()
            if total > MAX_OUTPUT:
                self._refuse_size(section, "the object", MAX_OUTPUT)
                return
            if section.size() > limit:
                self._refuse_size(section, quoted(section.name), limit)

    def _refuse_size(self, section: Section, what: str, limit: int) -> None:
        gaps = [gap for part in section.parts.values() for gap in part.gaps]
        location = max(gaps, key=lambda gap: gap.size).location if gaps else section.location
        self.faults.append((location, Problem(f"{what} would be larger than the limit of {limit} bytes")))


def _place(section: Section) -> None:
    """Sizes the gaps that depend on their own address, and adds up the shifts."""
    end = 0
    # The end of the last R_LARCH_ALIGN's NOPs, which is on its boundary only once it is linked.
    anchor = 0
    for part in section.ordered_parts():
        if len(part.gap_positions) != len(part.gaps):
            part.gap_positions = vec[i64]([gap.position for gap in part.gaps])
        shift = part.start = end
        for gap in part.gaps:
            address = gap.position + shift
            if isinstance(gap, Align):
                if gap.relaxed:
                    gap.size = -address % 4 + gap.boundary - 4
                    anchor = address + gap.size
                else:
                    gap.size = gap.padding(address - anchor if gap.anchored else address)
            elif isinstance(gap, Org):
                gap.size = max(gap.anchor.address() + gap.distance - address, 0)
            shift = gap.shift = shift + gap.size - PLACEHOLDER
        end = len(part.data) + shift
