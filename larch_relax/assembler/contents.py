"""After layout: each section's bytes, and its fixups in the order of their addresses."""

from operator import attrgetter
from typing import Final

from librt.strings import BytesWriter, read_u32_le, write_u32_le
from librt.vecs import vec
from mypy_extensions import i64

from larch_relax.arch import instructions as isa
from larch_relax.arch.align import Alignment
from larch_relax.assembler import kinds
from larch_relax.assembler.encoding import write_leb
from larch_relax.assembler.evaluator import Evaluator
from larch_relax.assembler.freeze import drop_frozen_marks
from larch_relax.assembler.layout import padding_bytes
from larch_relax.assembler.model import (
    PLACEHOLDER,
    Align,
    FarBranch,
    Fill,
    Fixup,
    Gap,
    Leb,
    Org,
    Section,
    Symbol,
    Value,
)
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf

_FILLS_AT_ONCE: Final = 1 << 16


class Contents:
    def __init__(self, unit: Unit, evaluator: Evaluator, always_packed: bool) -> None:
        self.report = unit.reader.report
        self.evaluator = evaluator
        self.always_packed = always_packed
        self._align_symbols: dict[Section, Symbol] = {}
        self._explicit: dict[Section, list[Fixup]] = {}
        for place, fixup in unit.explicit:
            try:
                self._place_explicit(evaluator.resolve(place), fixup)
            except Problem as problem:
                self.report.error(fixup.location, problem)

    def _place_explicit(self, place: Value, fixup: Fixup) -> None:
        label = place.plus
        if label is None or label.part is None or place.minus is not None or not label.part.section.name:
            raise Problem("the place of a .reloc must be a label or an offset in a section")
        section = label.part.section
        fixup.offset = label.address() + place.addend
        size = kinds.field_size(fixup.kind)
        if not 0 <= fixup.offset <= section.size() - size:
            raise Problem(
                f"offset {fixup.offset} is outside the {section.size()} bytes of {quoted(section.name)}"
            )
        self._explicit.setdefault(section, []).append(fixup)

    def fixups(self, section: Section) -> list[Fixup]:
        """Turns their positions into addresses. For code, also finds where it may shrink."""
        fixups: list[Fixup] = []
        for part in section.ordered_parts():
            for fixup in part.fixups:
                fixup.offset = part.address(fixup.offset) + (4 if fixup.kind is kinds.FAR_JUMP else 0)
            fixups += part.fixups
            part.fixups = []
            if section.is_code:
                fixups += [
                    self._alignment(gap, section)
                    for gap in part.gaps
                    if isinstance(gap, Align) and gap.relaxed
                ]
        fixups += self._explicit.get(section, [])
        if section.is_code or section in self._explicit:
            fixups.sort(key=attrgetter("offset"))
        if section.is_code:
            fixups = _joined_with_marks(fixups) if section in self._explicit else fixups
            fixups = drop_frozen_marks(section, fixups) if section.frozen else fixups
            section.shrinks = vec[i64](_shrink_points(fixups))
        return fixups

    def _alignment(self, gap: Align, section: Section) -> Fixup:
        reserved = gap.boundary - 4
        limit = gap.limit if gap.limit < reserved else 0
        value = Value(None, None, reserved)
        if limit or self.always_packed:
            value = Value(self._align_symbol(section), None, Alignment(gap.boundary, limit, True).addend)
        return Fixup(
            gap.position + PLACEHOLDER + gap.shift - reserved, kinds.ALIGN, value, gap.location, False
        )

    def _align_symbol(self, section: Section) -> Symbol:
        """Each section has its own, so that discarding another section cannot break it."""
        if section not in self._align_symbols:
            symbol = Symbol(f".Lla-relax-align{len(self._align_symbols)}")
            symbol.place(section.part(0), 0)
            self._align_symbols[section] = symbol
        return self._align_symbols[section]

    def data(self, section: Section) -> BytesWriter:
        """With zeros where fixups go."""
        parts = section.ordered_parts()
        if section.type == elf.SHT_NOBITS:
            for gap in [gap for part in parts for gap in part.gaps if any(_fill_of(gap))]:
                self.report.error(gap.location, Problem(f"{quoted(section.name)} can hold only zeros"))
            return BytesWriter()
        if len(parts) == 1 and not parts[0].gaps:
            return parts[0].data
        out = BytesWriter()
        for part in parts:
            written, position = part.data.getvalue(), 0
            for gap in part.gaps:
                if position < gap.position:
                    out.write(written[position : gap.position])
                _write_gap(out, gap, written, section.is_code)
                position = gap.position + PLACEHOLDER
            out.write(written[position:])
        return out


def _fill_of(gap: Gap) -> bytes:
    return gap.pattern if isinstance(gap, Fill) else gap.fill if isinstance(gap, Align | Org) else b""


def _write_gap(out: BytesWriter, gap: Gap, written: bytes, is_code: bool) -> None:
    if isinstance(gap, Leb):
        write_leb(out, 0, False, gap.size)
    elif isinstance(gap, Align):
        out.write(padding_bytes(gap, is_code))
    elif isinstance(gap, FarBranch):
        skip = isa.operand("offs16").encode(8)
        write_u32_le(out, isa.inverted_branch(int(read_u32_le(written, gap.position))) | int(skip))
        write_u32_le(out, isa.instruction("b").opcode)
    elif gap.size:
        fill = _fill_of(gap)
        blocks, rest = divmod(gap.size // len(fill), _FILLS_AT_ONCE)
        block = fill * _FILLS_AT_ONCE if blocks else b""
        for _ in range(blocks):
            out.write(block)
        out.write(fill * rest)


def _joined_with_marks(fixups: list[Fixup]) -> list[Fixup]:
    """GCC writes `.reloc ., R_LARCH_RELAX` in front of the instruction whose relocation it marks."""
    joined: list[Fixup] = []
    for fixup in fixups:
        last = joined[-1] if joined and joined[-1].offset == fixup.offset else None
        is_plain_mark = fixup.kind is kinds.RELAX and fixup.plus is None and fixup.addend == 0
        if is_plain_mark and last is not None and last.kind.operand is None and not last.kind.size:
            last.marked = True
        else:
            joined.append(fixup)
    return joined


def _shrink_points(fixups: list[Fixup]) -> list[int]:
    points: list[int] = []
    for fixup in fixups:
        if fixup.marked or fixup.kind is kinds.ALIGN or fixup.kind is kinds.RELAX:
            points.append(fixup.offset)
            # Linkers differ on which instruction of a call they delete.
            if fixup.kind.type in kinds.CALL_TYPES:
                points.append(fixup.offset + 4)
    points.sort()
    return points
