"""One pass over the script: an address for each output section, and a value for each symbol."""

import os
from collections.abc import Callable
from typing import NamedTuple

from larch_relax.elf import constants as elf
from larch_relax.linker.evaluation import Evaluator, Question
from larch_relax.linker.outputs import Output, Plan
from larch_relax.linker.resolve import Program
from larch_relax.linker.script.syntax import DOT, Assignment, Data, Evaluation, Expression, Fill, InputRule
from larch_relax.linker.script.values import ABSOLUTE, FLOATING, MASK, NUMBER, Value, align_up
from larch_relax.linker.sections import MAX_ALIGNMENT
from larch_relax.linker.synthetic import Made

PlaceRun = Callable[[int, int, int | None], int]
"""Takes a run's number, its address and the SUBALIGN, and gives the address of its end."""
_ATTRIBUTE_TESTS: dict[str, Callable[[Output], object]] = {
    "r": lambda output: not output.flags & elf.SHF_WRITE,
    "w": lambda output: output.flags & elf.SHF_WRITE,
    "x": lambda output: output.flags & elf.SHF_EXECINSTR,
    "a": lambda output: True,
    "i": lambda output: output.type != elf.SHT_NOBITS,
    "l": lambda output: output.type != elf.SHT_NOBITS,
}


class Placed(NamedTuple):
    address: int
    load_address: int
    size: int
    align: int
    is_kept: bool
    data: list[tuple[int, bytes]]
    """What BYTE, LONG and the like put at each offset."""
    fills: list[tuple[int, bytes]]
    """The pattern for gaps from each offset on."""


class Space:
    """A MEMORY region, or all of memory."""

    def __init__(self, origin: int, length: int) -> None:
        self.origin, self.length = origin, length
        self.current = origin
        self.load_offset = 0
        """How far the last section here is loaded from where it runs."""
        self.first_to_overflow = b""


class Pass(Evaluator):
    def __init__(
        self, program: Program, plan: Plan, place_run: PlaceRun, guesses: dict[Question, Value]
    ) -> None:
        super().__init__(program.options)
        self.program, self.plan, self.place_run, self.guesses = program, plan, place_run, guesses
        self.asked: dict[Question, Value] = {}
        """The guesses that this pass rests on."""
        self.values: dict[bytes, Value] = {}
        self.placed: list[Placed] = []
        self.numbers: dict[bytes, list[int]] = {}
        for number, output in enumerate(plan.outputs):
            self.numbers.setdefault(output.name, []).append(number)
        self.memory = Space(0, MASK)
        self.regions: dict[bytes, Space] = {}
        self._previous_regions = (b"", b"")
        self._end_of_tbss: int | None = None

    def run(self) -> None:
        self._define_regions()
        for statement in self.plan.statements:
            if isinstance(statement, int):
                self.placed.append(self._place(statement, self.plan.outputs[statement]))
            else:
                self._execute(statement)
        for name, space in self.regions.items():
            if space.first_to_overflow:
                self.place = self.program.inputs.script.regions[name].place
                excess = space.current - space.origin - space.length
                section, region = map(os.fsdecode, (space.first_to_overflow, name))
                self.complain(f"{section} does not fit in region {region}, which overflows by {excess} bytes")

    def ask(self, question: Question) -> Value:
        known = (
            self.about_section(question) if isinstance(question.subject, bytes) and question.subject else None
        )
        return known if known is not None else self._guess(question)

    def _guess(self, question: Question) -> Value:
        constant = question.kind in ("SIZEOF", "ALIGNOF", "SIZEOF_HEADERS", "LOADADDR")
        return self.asked.setdefault(
            question, self.guesses.get(question, Value(0, NUMBER if constant else FLOATING))
        )

    def about_section(self, question: Question) -> Value | None:
        """None if the section is still to come."""
        kind, name = question
        assert isinstance(name, bytes)
        if name == b"NEXT_SECTION":
            following = self.plan.outputs[len(self.placed) + self.inside_section :]
            runs = self.plan.runs
            aligns = (output.align for output in following if any(len(runs[run]) for run in output.runs))
            return Value(next(aligns, 1) if kind == "ALIGNOF" else 0)
        if name not in self.numbers:
            if kind in ("ADDR", "LOADADDR"):
                raise self.error(f"{kind} names {os.fsdecode(name)}, which is no output section")
            return Value(0) if kind in ("SIZEOF", "ALIGNOF") else self._guess(Question("HEADERS"))
        number = self.numbers[name][0]
        if number >= len(self.placed):
            return (
                Value(self.dot.base, number, self.dot.base)
                if kind == "ADDR" and number == self.dot.section
                else None
            )
        placed = self.placed[number]
        start = Value(placed.address, number, placed.address)
        return {
            "ADDR": start,
            "START": start,
            "END": start._replace(number=(placed.address + placed.size) & MASK),
            "LOADADDR": Value(placed.load_address, ABSOLUTE),
            "SIZEOF": Value(placed.size),
            "ALIGNOF": Value(placed.align),
        }[kind]

    def symbol(self, name: bytes) -> Value:
        if name in self.values:
            return self.values[name]
        symbols = self.program.symbols
        if name not in symbols.ids or symbols.section[symbols.ids[name]] == Made.UNDEFINED:
            raise self.error(f"undefined symbol `{os.fsdecode(name)}` in an expression")
        return self._guess(Question("symbol", name))

    def is_defined(self, name: bytes) -> bool:
        symbols = self.program.symbols
        if name in self.program.assigned:
            return name in self.values or name in symbols.shadowed
        return name in symbols.ids and bool(symbols.section[symbols.ids[name]] != Made.UNDEFINED)

    def region_bounds(self, name: bytes) -> tuple[int, int]:
        space = self._space(name)
        return space.origin, space.length

    def _space(self, name: bytes) -> Space:
        name = self.program.inputs.script.region_aliases.get(name, name)
        if name not in self.regions:
            raise self.error(f"there is no memory region {os.fsdecode(name)}")
        return self.regions[name]

    def _define_regions(self) -> None:
        for name, region in self.program.inputs.script.regions.items():
            self.place = region.place
            self.regions[name] = Space(self.number(region.origin), self.number(region.length))

    def _execute(self, statement: Assignment | Evaluation) -> None:
        self.place = statement.place
        if isinstance(statement, Evaluation):
            self.evaluate(statement.value)
        elif statement.name == DOT:
            self._move_to(self._as_address(self.evaluate(statement.value)).number)
        elif not statement.provide or (
            statement.name in self.program.provided and statement.name not in self.values
        ):
            self.values[statement.name] = self._as_address(self.evaluate(statement.value))

    def _as_address(self, value: Value) -> Value:
        """Inside a section, a plain number is an offset in it."""
        if value.section == NUMBER and self.inside_section:
            return self.dot._replace(number=(self.dot.base + value.number) & MASK)
        return value

    def _move_to(self, address: int) -> None:
        if not self.inside_section:
            self.memory.current = address
        elif address < self.dot.number:
            self.complain(f"the location counter cannot move back from {self.dot.number:#x} to {address:#x}")
            return
        self.dot = self.dot._replace(number=address)

    def _place(self, number: int, output: Output) -> Placed:
        description, outer_dot = output.description, self.dot
        self.place = description.place
        forced_align = self._alignment(description.align) or 1
        subalign = self._alignment(description.subalign)
        align = max(subalign or output.align, forced_align)
        space = self._space_for(output)
        address = self._start(output, space, align, forced_align)
        self.dot = Value(address, number, address)
        data, fills = self._fill_section(output, subalign)
        size, self.dot, self.place = self.dot.number - address, outer_dot, description.place

        assignments = [item.name for item in description.body if isinstance(item, Assignment)]
        holds_dot = any(name == DOT or name in self.values for name in assignments)
        is_kept = size > 0 or DOT in assignments or (self.options.relocatable and self._has_members(output))
        if not output.is_allocated or self.options.relocatable:
            return Placed(address, address, size, align, is_kept, data, fills)
        if address + size > 1 << self.program.sections.layouts.bits:
            self.complain(f"{os.fsdecode(output.name)} runs past the end of the address space")
        load_address = self._load(output, space, address, size, forced_align, commit=size > 0 or holds_dot)
        if size > 0 or holds_dot:
            self._end_of_tbss = address + size if output.takes_no_room else None
            self._occupy(space, output, address, 0 if output.takes_no_room else size)
        return Placed(address, load_address, size, align, is_kept, data, fills)

    def _has_members(self, output: Output) -> bool:
        return any(len(self.plan.runs[run]) for run in output.runs)

    def _alignment(self, expression: Expression | None) -> int | None:
        if expression is None:
            return None
        align = self.number(expression) or 1
        if align.bit_count() != 1 or align > MAX_ALIGNMENT:
            self.complain(f"the alignment {align:#x} is not a power of two up to 2^32")
            return 1
        return align

    def _space_for(self, output: Output) -> Space:
        description = output.description
        if description.region:
            return self._space(description.region)
        if description.address is None and output.is_allocated:
            for name, region in self.program.inputs.script.regions.items():
                wanted, _, unwanted = region.attributes.partition("!")
                if _has_any(output, wanted) and not _has_any(output, unwanted):
                    return self.regions[name]
        return self.memory

    def _start(self, output: Output, space: Space, align: int, forced_align: int) -> int:
        description = output.description
        if self.options.relocatable:
            return 0
        if (start := self.options.section_starts.get(os.fsdecode(output.name))) is not None:
            return start
        if description.address is not None:
            return align_up(self.number(description.address), forced_align) & MASK
        if not output.is_allocated and not description.kind:
            return 0
        is_more_tbss = output.takes_no_room and self._end_of_tbss is not None
        return align_up(self._end_of_tbss or 0 if is_more_tbss else space.current, align) & MASK

    def _fill_section(
        self, output: Output, subalign: int | None
    ) -> tuple[list[tuple[int, bytes]], list[tuple[int, bytes]]]:
        data, runs, fill = [], iter(output.runs), output.description.fill
        fills = [(0, self._pattern(fill))] if fill else []
        for item in output.description.body:
            offset = self.dot.number - self.dot.base
            if isinstance(item, InputRule):
                self._move_to(self.place_run(next(runs), self.dot.number, subalign))
            elif isinstance(item, Data):
                self.place = item.place
                data.append((offset, self.number(item.value).to_bytes(8, "little")[: item.size]))
                self._move_to(self.dot.number + item.size)
            elif isinstance(item, Fill):
                fills.append((offset, self._pattern(item)))
            else:
                self._execute(item)
            if self.dot.number > MASK + 1:
                raise self.error(f"{os.fsdecode(output.name)} runs past the end of the address space")
        return data, fills

    def _pattern(self, fill: Fill) -> bytes:
        self.place = fill.place
        return fill.pattern or (self.number(fill.value) & 0xFFFFFFFF).to_bytes(4, "big")

    def _load(
        self, output: Output, space: Space, address: int, size: int, forced_align: int, *, commit: bool
    ) -> int:
        description = output.description
        region_name = description.load_region
        inherits = description.address is None and description.region == self._previous_regions[0]
        if not region_name and description.load_address is None and inherits:
            region_name = self._previous_regions[1]
        self._previous_regions = description.region, region_name
        region = self._space(region_name) if region_name else None
        if description.load_address is not None:
            load_address = self.number(description.load_address)
        elif region is space:
            load_address = address
        elif region:
            padding = address - space.current if description.constraint == "ALIGN_WITH_INPUT" else 0
            load_address = align_up(region.current + padding, forced_align) & MASK
        else:
            align = output.align if space.load_offset else 1
            load_address = align_up(address + space.load_offset, align) & MASK
        if commit and not output.takes_no_room:
            space.load_offset = load_address - address
            if region and region is not space and output.type != elf.SHT_NOBITS:
                self._claim(region, output, load_address, size)
        return load_address

    def _occupy(self, space: Space, output: Output, address: int, size: int) -> None:
        end = (address + size) & MASK
        if output.takes_no_room:
            end = space.current if output.description.address is None else end
        self._claim(space, output, address, size)
        space.current, self.dot = end, Value(end, FLOATING)

    def _claim(self, space: Space, output: Output, address: int, size: int) -> None:
        space.current = address + size
        if address < space.origin:
            self.complain(f"{os.fsdecode(output.name)} is at {address:#x}, below its region")
        elif space.current > space.origin + space.length:
            space.first_to_overflow = space.first_to_overflow or output.name


def _has_any(output: Output, attributes: str) -> bool:
    return any(_ATTRIBUTE_TESTS[letter](output) for letter in attributes if letter != "!")
