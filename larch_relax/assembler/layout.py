"""Giving every gap its size, and so every position its address."""

from typing import Final

from larch_relax.arch.align import NOP_BYTES
from larch_relax.assembler import kinds
from larch_relax.assembler.encoding import leb_size
from larch_relax.assembler.evaluator import Evaluator, NotConstant, in_one_section
from larch_relax.assembler.freeze import freeze_alignments, freeze_span, labels_by_section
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
    Symbol,
    Value,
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
    """Restates the target of `.org` as a distance from a label, and freezes the way from there."""
    assert gap.here.part is not None
    target = evaluator.resolve(gap.target)
    if target.plus is None or target.minus is not None:
        gap.anchor, gap.distance = gap.here.part.section.symbol, evaluator.constant(target)
    elif in_one_section(target.plus, gap.here):
        gap.anchor, gap.distance = target.plus, target.addend
    else:
        raise NotConstant(f".org cannot go to {describe(target.plus)}, which is not in this section")
    evaluator.distance(gap.anchor, gap.here)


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
        self.code = [section for section in self.sections if section.is_code]
        self.faults: list[tuple[int, Problem]] = []
        """Those of the latest pass. Earlier passes work from wrong addresses."""

    def run(self) -> None:
        self.evaluator.parsing = False
        for section in self.sections:
            _place(section)
        # Which distances the source depends on does not depend on how long they are.
        self._find_frozen_stretches()
        self._settle()
        for location, problem in self.faults[:MAX_LAYOUT_PASSES]:
            self.report.error(location, problem)
        self.report.stop_on_errors()
        self._check_promises()
        self._check_sizes()
        self.report.stop_on_errors()

    def _find_frozen_stretches(self) -> None:
        evaluator = self.evaluator
        evaluator.forget()
        for symbol in self.unit.symbols.with_formulas:
            self._probe(Value(symbol, None, 0), symbol.is_exported(), bool(symbol.name))
        for span in self.unit.spans:
            freeze_span(span)
        for _, fixup in self.unit.explicit:
            self._probe(fixup, True, False)
        for section in self.sections:
            # Debug data writes `label - 1` for a place inside an instruction, and must not change the code.
            is_loaded = section.flags & elf.SHF_ALLOC != 0
            for part in section.parts.values():
                for fixup in part.fixups:
                    needs_number = not fixup.kind.takes_difference and (
                        fixup.minus is not None or _has_formula(fixup.plus)
                    )
                    if needs_number or (is_loaded and (fixup.addend != 0 or _has_formula(fixup.plus))):
                        self._probe(fixup, needs_number, is_loaded)
                self._measure_gaps(part)
        labels = labels_by_section(self.unit.symbols.named, self.code)
        for section in self.code:
            freeze_alignments(section, labels.get(section, []))
        evaluator.freezing = False

    def _probe(self, value: Value, as_number: bool, as_place: bool) -> None:
        """Evaluates only for what that freezes. Faults are reported where the value is used."""
        try:
            resolved = self.evaluator.resolve(value)
            if as_number and in_one_section(resolved.plus, resolved.minus):
                self.evaluator.constant(resolved)
        except Problem:
            return
        if as_place:
            freeze_span(resolved)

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
        problem = Problem(
            f"the size of {quoted(moved[0].name)} never settles; does a size in it depend on itself?"
        )
        self.faults = [(moved[0].location, problem)]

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
        if part.guesses:
            for gap in part.gaps:
                size = gap.size
                try:
                    self._measure_gap(gap)
                except Problem as problem:
                    self.faults.append((gap.location, problem))
                changed |= gap.size != size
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
            size = gap.anchor.address() + gap.distance - gap.here.address()
            gap.size = max(size, 0)
            if size < 0:
                raise Problem(f".org cannot move back; the place that it names was passed {-size} bytes ago")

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
                self.report.error(location, Problem(text))

    def _check_sizes(self) -> None:
        total = 0
        for section in self.sections:
            size = section.size()
            total += 0 if section.type == elf.SHT_NOBITS else size
            limit = min(MAX_RESERVED, (1 << 8 * self.unit.word_size) - 1)
            if total > MAX_OUTPUT or size > limit:
                what, limit = (
                    ("the object", MAX_OUTPUT) if total > MAX_OUTPUT else (quoted(section.name), limit)
                )
                gaps = [gap for part in section.parts.values() for gap in part.gaps]
                location = max(gaps, key=lambda gap: gap.size).location if gaps else section.location
                self.report.error(
                    location, Problem(f"{what} would be larger than the limit of {limit} bytes")
                )
                return


def _has_formula(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.formula is not None


def _place(section: Section) -> None:
    """Sizes the gaps that depend on their own address, and adds up the shifts."""
    end = 0
    # An R_LARCH_ALIGN's NOPs end off their boundary, by this much, until they are linked.
    excess = 0
    for part in section.ordered_parts():
        if len(part.gap_positions) != len(part.gaps):
            part.gap_positions = [gap.position for gap in part.gaps]
        shift = part.start = end
        for gap in part.gaps:
            address = gap.position + shift
            if isinstance(gap, Align):
                if gap.relaxed:
                    gap.size = -address % 4 + gap.boundary - 4
                    excess = address + gap.size
                else:
                    gap.size = gap.padding(address - excess if gap.anchored else address)
            elif isinstance(gap, Org):
                gap.size = max(gap.anchor.address() + gap.distance - address, 0)
            shift = gap.shift = shift + gap.size - PLACEHOLDER
        end = len(part.data) + shift
