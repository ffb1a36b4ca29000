"""Symbols, values and sections, as the parser leaves them.

A subsection's bytes are written as they are read. What has no size yet, such as an alignment, is a
`Gap`: four placeholder bytes. So a *position* counts the bytes written so far and never changes, and
an *address* is the offset in the finished section, which layout finds.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import Final

from librt.strings import BytesWriter, write_u32_le
from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from larch_relax.arch.instructions import Operand
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.elf import constants as elf

PLACEHOLDER: Final = 4
UNDECLARED: Final = -1
_RANK_BITS: Final = 40
_UNBOUNDED: Final = 1 << 32
FIRST_OF_ONE_DIGIT: Final = 1
FIRST_OF_TWO_DIGITS: Final = 11
SLOT_COUNT: Final = 111
_SUFFIXES: Final = ["", *[str(digit) for digit in range(10)], *[f"{number:02}" for number in range(100)]]
"""By *slot*, the digits that end a numbered label's name."""


def count_below(ascending: vec[i64], limit: i64, guess: i64) -> i64:
    """Look-ups come in runs, so this searches outward from the last answer."""
    low = high = guess
    step: i64 = 1
    while low and ascending[low - 1] >= limit:
        high = low - 1
        low = low - step if low > step else 0
        step *= 4
    count: i64 = len(ascending)
    while high < count and ascending[high] < limit:
        low = high + 1
        high = high + step if high + step < count else count
        step *= 4
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@mypyc_attr(free_list_len=1)
class Value:
    """`plus - minus + addend`. Anything more complex hides in the formula of a nameless symbol."""

    def __init__(self, plus: Symbol | None, minus: Symbol | None, addend: int) -> None:
        self.plus = plus
        self.minus = minus
        self.addend = addend

    def is_constant(self) -> bool:
        return self.plus is None and self.minus is None


def number(value: int) -> Value:
    return Value(None, None, value)


ZERO: Final = number(0)


class Formula:
    """`left operator right`, or just `left` when there is no operator."""

    def __init__(self, operator: str, left: Value, right: Value, location: int) -> None:
        self.operator = operator
        self.left = left
        self.right = right
        self.location = location
        self.final = not operator and left.is_constant()
        """`result` is a number that no layout can change."""
        self.result = left
        self.epoch = 0
        """Which round of evaluation gave `result`; negative while that round is working on it."""


class Traits:
    """What directives say about a symbol. Most symbols are plain labels, and have none."""

    def __init__(self) -> None:
        self.binding = UNDECLARED
        self.type = 0
        self.visibility = 0
        self.size: Value | None = None
        self.common_alignment = 0
        self.size_location = 0
        self.weak_reference = False
        """This is a .weakref: using it does not make its target a strong reference."""
        self.location = 0


class Symbol:
    """A label if it has a `part`, a name for a value if it has a `formula`, and else undefined."""

    def __init__(self, stem: str, slot: i64 = 0) -> None:
        self.stem = stem
        """The name, less the last digits of a numbered label. Its neighbours share the string."""
        self.slot = slot
        """Stands for those digits. It is 0 for any other name."""
        self.part: Part | None = None
        self.position = 0
        self.gaps_before: i64 = 0
        self.formula: Formula | None = None
        self.traits: Traits | None = None
        self.redefinable = False
        self.used = False
        """A relocation or a group names it."""
        self.index = 0

    @property
    def name(self) -> str:
        return self.stem + _SUFFIXES[self.slot] if self.slot else self.stem

    def is_defined(self) -> bool:
        return self.part is not None or self.formula is not None or self.is_common()

    def is_common(self) -> bool:
        return self.traits is not None and self.traits.common_alignment > 0

    def is_exported(self) -> bool:
        return self.traits is not None and self.traits.binding > 0

    def declare(self, location: int) -> Traits:
        if self.traits is None:
            self.traits = Traits()
        self.traits.location = location
        return self.traits

    def place(self, part: Part, position: int) -> None:
        self.part = part
        self.position = position
        self.gaps_before = len(part.gaps)

    def address(self) -> int:
        part = self.part
        assert part is not None
        self.gaps_before = count_below(part.gap_positions, self.position, self.gaps_before)
        return self.position + part.shift(self.gaps_before)


class FixupKind:
    """How a value gets into the output. The kinds in use are in kinds.py."""

    def __init__(
        self, type: int, *, size: int = 0, minus_type: int = 0, operand: Operand | None = None
    ) -> None:
        self.type = type
        """The relocation to emit for `plus`, or -1 if the value must be a number."""
        self.size = size
        """In bytes, for data; 0 for an instruction."""
        self.minus_type = minus_type
        """The relocation to emit for `minus`, where a difference is allowed."""
        self.is_thread_local = False
        self.takes_difference = 0 < size <= 8 or minus_type != 0
        self.operand = operand
        """Where the value goes in an instruction if it needs no relocation."""


class Fixup(Value):
    """A value to fill in. `offset` is a position at first, and an address after layout."""

    def __init__(self, offset: int, kind: FixupKind, value: Value, location: int, marked: bool) -> None:
        super().__init__(value.plus, value.minus, value.addend)
        self.offset = offset
        self.kind = kind
        self.location = location
        self.marked = marked
        """R_LARCH_RELAX follows its relocation."""


class Gap:
    """Bytes whose number only layout can tell. Until then `size` is an estimate, or a lower bound."""

    def __init__(self, size: int, location: int) -> None:
        self.size = size
        self.location = location
        self.position = 0
        self.shift = 0
        """What this gap and those before it add to a position behind it."""

    def largest_size(self, certain: bool) -> int:
        return self.size if certain else _UNBOUNDED


class Align(Gap):
    def __init__(self, boundary: int, limit: int, fill: bytes, location: int) -> None:
        super().__init__(0, location)
        self.boundary = boundary
        self.limit = limit
        """The most bytes to pad with, or 0 for any number."""
        self.fill = fill
        self.relaxed = False
        """The linker does the aligning, under an R_LARCH_ALIGN."""
        self.anchored = False
        """It is padded here, and the code before it is frozen so that the boundary holds."""

    def largest_size(self, certain: bool) -> int:
        return self.boundary

    def padding(self, address: int) -> int:
        needed = -address & (self.boundary - 1)
        return 0 if 0 < self.limit < needed else needed


class Fill(Gap):
    def __init__(self, count: Value, pattern: bytes, location: int) -> None:
        super().__init__(count.addend * len(pattern) if count.is_constant() else 0, location)
        self.count = count
        self.pattern = pattern


class Org(Gap):
    """Reaches to `distance` bytes past `anchor`, which layout finds from `target`."""

    def __init__(self, target: Value, fill: bytes, here: Symbol, location: int) -> None:
        super().__init__(0, location)
        self.target = target
        self.fill = fill
        self.here = here
        self.anchor = here
        self.distance = 0

    def largest_size(self, certain: bool) -> int:
        return self.distance if certain else _UNBOUNDED

    def resize(self, size: int) -> None:
        self.size = max(size, 0)
        if size < 0:
            raise Problem(f".org cannot move back; the place that it names was passed {-size} bytes ago")


class Leb(Gap):
    """Room for the number of a fixup."""

    def __init__(self, fixup: Fixup) -> None:
        super().__init__(1, fixup.location)
        self.fixup = fixup


class FarBranch(Gap):
    """A conditional branch, itself the placeholder, that became an inverted branch over a `b`."""


class Part:
    """One subsection."""

    def __init__(self, section: Section, number: int) -> None:
        self.section = section
        self.number = number
        self.data = BytesWriter()
        self.fixups: list[Fixup] = []
        self.gaps: list[Gap] = []
        self.gap_positions = vec[i64]()
        self.start = 0
        self.holds_only_zeros = section.type == elf.SHT_NOBITS and bool(section.name)
        self._zeros_checked = 0
        self.guesses: list[int] = []
        """The positions of the gaps whose estimates may be wrong even with all relaxation off."""
        self._most_padding = [0]
        """For each number of gaps, the most bytes that those first gaps can come to."""
        self._gaps_before: i64 = 0

    def add_gap(self, gap: Gap, certain: bool) -> None:
        gap.position = len(self.data)
        gap.shift = self.shift(len(self.gaps)) + gap.size - PLACEHOLDER
        self.gaps.append(gap)
        self.gap_positions = append(self.gap_positions, gap.position)
        self._most_padding.append(self._most_padding[-1] + gap.largest_size(certain))
        if not certain:
            self.guesses.append(gap.position)
        write_u32_le(self.data, 0)

    def drop_unwritten_fixups(self) -> None:
        """Those of a statement that turned out to be faulty."""
        while self.fixups and self.fixups[-1].offset >= len(self.data):
            self.fixups.pop()

    def check_zeros(self) -> None:
        """For a section such as .bss, after each statement."""
        start, self._zeros_checked = self._zeros_checked, len(self.data)
        for index in range(start, len(self.data)):
            if self.data[index]:
                raise Problem(f"{quoted(self.section.name)} can hold only zeros")

    def is_exact(self) -> bool:
        """Whether `end` is already the address that it would have with no relaxation."""
        return self.number == 0 and not self.guesses

    def is_certain(self, first: int, last: int) -> bool:
        """Whether the estimates give the distance between two positions."""
        return not self.guesses or bisect_left(self.guesses, first) == bisect_left(self.guesses, last)

    def bounds(self, first: Symbol, last: Symbol) -> tuple[int, int]:
        """While parsing: the least and the most that the distance between two labels can come to."""
        written = last.position - first.position - PLACEHOLDER * (last.gaps_before - first.gaps_before)
        padding = self._most_padding[last.gaps_before] - self._most_padding[first.gaps_before]
        # Any fixup may be a branch that takes a second instruction.
        return written, written + padding + min(written, 4 * len(self.fixups))

    def behind_alignments(self, position: int) -> int:
        index = self._gaps_before = count_below(self.gap_positions, position, self._gaps_before)
        while (
            index < len(self.gaps)
            and self.gap_positions[index] == position
            and isinstance(self.gaps[index], Align)
        ):
            index, position = index + 1, position + PLACEHOLDER
        return position

    def shift(self, gaps_before: i64) -> int:
        return self.gaps[gaps_before - 1].shift if gaps_before else self.start

    def address(self, position: int) -> int:
        self._gaps_before = count_below(self.gap_positions, position, self._gaps_before)
        return position + self.shift(self._gaps_before)

    def end(self) -> int:
        return len(self.data) + self.shift(len(self.gaps))

    def label(self, position: int) -> Symbol:
        symbol = Symbol("")
        symbol.part, symbol.position = self, position
        symbol.gaps_before = self._gaps_before = count_below(self.gap_positions, position, self._gaps_before)
        return symbol

    def rank(self, position: int) -> int:
        """Orders the positions of a whole section."""
        return self.number << _RANK_BITS | position


class Section:
    """One with no name stands for a `.struct`, and is not part of the object."""

    def __init__(self, name: str, type: int, flags: int, location: int) -> None:
        self.name = name
        self.type = type
        self.flags = flags
        self.location = location
        self.is_code = bool(flags & elf.SHF_EXECINSTR) and type != elf.SHT_NOBITS
        self.alignment = 1
        self.entry_size = 0
        self.group = ""
        self.comdat = False
        self.linked_to = ""
        self.info = 0
        self.index = 0
        self.parts: dict[int, Part] = {}
        self.frozen: list[tuple[int, int]] = []
        """Stretches, by rank, whose length the source depends on."""
        self.shrinks = vec[i64]()
        """After layout: the addresses at which a linker may delete bytes."""
        self.contents = b""
        self.relocations: list[Fixup] = []
        """At the end: the fixups that are left to the linker."""
        self._shrinks_before: i64 = 0
        self._last_number = 0
        self.symbol = Symbol("")
        self.symbol.place(self.part(0), 0)

    def part(self, number: int) -> Part:
        if number not in self.parts:
            self.parts[number] = Part(self, number)
            self._last_number = max(self._last_number, number)
        return self.parts[number]

    def ordered_parts(self) -> list[Part]:
        return [self.parts[number] for number in sorted(self.parts)]

    def last_part(self) -> Part:
        return self.parts[self._last_number]

    def size(self) -> int:
        return self.last_part().end()

    def address_of(self, rank: int) -> int:
        return self.parts[rank >> _RANK_BITS].address(rank & ((1 << _RANK_BITS) - 1))

    def may_shrink(self, one: int, other: int) -> bool:
        """Whether a linker may change the distance between two addresses."""
        first, last = (one, other) if one < other else (other, one)
        index = self._shrinks_before = count_below(self.shrinks, first, self._shrinks_before)
        return index < len(self.shrinks) and self.shrinks[index] < last
