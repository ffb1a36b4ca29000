"""One pass over the script: an address for each output section, and a value for each symbol."""

import os
from collections.abc import Callable
from typing import NamedTuple

from larch_relax.linker.place.evaluation import Evaluator, Question
from larch_relax.linker.place.outputs import Output, Plan
from larch_relax.linker.place.regions import Space
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import MAX_ALIGNMENT
from larch_relax.linker.script.syntax import DOT, Assignment, Data, Evaluation, Expression, Fill, InputRule
from larch_relax.linker.script.values import ABSOLUTE, FLOATING, MASK, NUMBER, Value, align_up

PlaceRun = Callable[[int, int, int | None], int]
"""Takes a run's number, its address and the SUBALIGN, and gives the address of its end."""
ByOffset = list[tuple[int, bytes]]
_ASK_FOR_CONSTANTS = ("SIZEOF", "ALIGNOF", "SIZEOF_HEADERS", "LOADADDR")


class Placed(NamedTuple):
    address: int
    load_address: int
    size: int
    align: int
    is_kept: bool
    data: ByOffset
    """What BYTE, LONG and the like put there."""
    fills: ByOffset
    """The pattern for gaps from each offset on."""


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
        self.regions: dict[bytes, Space] = {}
        self._numbers = {output.name: number for number, output in reversed(list(enumerate(plan.outputs)))}
        self._memory = Space(0, 1 << 65)
        self._last_region = self._last_load_region = b""
        self._end_of_tbss: int | None = None

    def run(self) -> None:
        for name, region in self.program.inputs.script.regions.items():
            self.place = region.place
            self.regions[name] = Space(
                self.number(region.origin), self.number(region.length), region.attributes
            )
        for statement in self.plan.statements:
            if isinstance(statement, int):
                self.placed.append(self._place(statement, self.plan.outputs[statement]))
            else:
                self._execute(statement)
        self.problems += [fault for name, space in self.regions.items() for fault in space.faults(name)]

    def ask(self, question: Question) -> Value:
        names_a_section = isinstance(question.subject, bytes) and question.subject
        return (names_a_section and self.about_section(question)) or self._guess(question)

    def about_section(self, question: Question) -> Value | None:
        """None if the section is still to come."""
        kind, name = question
        assert isinstance(name, bytes)
        if name == b"NEXT_SECTION":
            following = self.plan.outputs[len(self.placed) + self.inside_section :]
            align = next((output.align for output in following if output.has_inputs), 1)
            return Value(align if kind == "ALIGNOF" else 0)
        if name not in self._numbers:
            if kind in ("ADDR", "LOADADDR"):
                raise self.error(f"{kind} names {os.fsdecode(name)}, which is no output section")
            return Value(0) if kind in _ASK_FOR_CONSTANTS else self._guess(Question("HEADERS"))
        number = self._numbers[name]
        if number == self.dot.section and kind == "ADDR":
            return self.dot._replace(number=self.dot.base)
        return _answer(kind, number, self.placed[number]) if number < len(self.placed) else None

    def symbol(self, name: bytes) -> Value:
        if name in self.values:
            return self.values[name]
        if not self.program.symbols.is_defined(name):
            raise self.error(f"undefined symbol `{os.fsdecode(name)}` in an expression")
        return self._guess(Question("symbol", name))

    def is_defined(self, name: bytes) -> bool:
        if name in self.program.assigned:
            return name in self.values or name in self.program.symbols.shadowed
        return self.program.symbols.is_defined(name)

    def region_bounds(self, name: bytes) -> tuple[int, int]:
        space = self._space(name)
        return space.origin, space.length

    def _guess(self, question: Question) -> Value:
        first_guess = Value(0, NUMBER if question.kind in _ASK_FOR_CONSTANTS else FLOATING)
        return self.asked.setdefault(question, self.guesses.get(question, first_guess))

    def _space(self, name: bytes) -> Space:
        name = self.program.inputs.script.region_aliases.get(name, name)
        if name not in self.regions:
            raise self.error(f"there is no memory region {os.fsdecode(name)}")
        return self.regions[name]

    def _execute(self, statement: Assignment | Evaluation) -> None:
        self.place = statement.place
        if isinstance(statement, Evaluation):
            self.evaluate(statement.value)
        elif statement.name == DOT:
            self._move_to(self._address(statement.value).number)
        elif not statement.provide or self._is_to_be_provided(statement.name):
            self.values[statement.name] = self._address(statement.value)

    def _is_to_be_provided(self, name: bytes) -> bool:
        return name in self.program.provided and name not in self.values

    def _address(self, expression: Expression) -> Value:
        """Inside a section, a plain number is an offset in it."""
        value = self.evaluate(expression)
        if value.section == NUMBER and self.inside_section:
            return self.dot._replace(number=(self.dot.base + value.number) & MASK)
        return value

    def _move_to(self, address: int) -> None:
        if not self.inside_section:
            self._memory.current = address
        elif address < self.dot.number:
            self.complain(f"the location counter cannot move back from {self.dot.number:#x} to {address:#x}")
            return
        self.dot = self.dot._replace(number=address)

    def _place(self, number: int, output: Output) -> Placed:
        description, outer_dot = output.description, self.dot
        self.place = description.place
        forced_align = self._alignment(description.align) or 1
        subalign = self._alignment(description.subalign)
        align, space = max(subalign or output.align, forced_align), self._space_for(output)
        address = self._start(output, space, align, forced_align)
        self.dot = Value(address, number, address)
        data, fills = self._fill_section(output, subalign)
        size, self.dot, self.place = self.dot.number - address, outer_dot, description.place

        assigned = [item.name for item in description.body if isinstance(item, Assignment)]
        is_kept = size > 0 or DOT in assigned or (self.options.relocatable and output.has_inputs)
        load_address = address
        if output.is_allocated and not self.options.relocatable:
            load_address, load_region = self._load_address(output, space, address, forced_align)
            # A section with nothing in it, not even a symbol, leaves the location counter alone.
            if is_kept or any(name in self.values for name in assigned):
                self._occupy(output, space, address, size)
                self._occupy_image(output, space, load_region, load_address, size)
        return Placed(address, load_address, size, align, is_kept, data, fills)

    def _alignment(self, expression: Expression | None) -> int | None:
        if expression is None:
            return None
        align = self.number(expression) or 1
        if align.bit_count() != 1 or align > MAX_ALIGNMENT:
            self.complain(f"the alignment {align:#x} is not a power of two up to 2^32")
            return 1
        return align

    def _space_for(self, output: Output) -> Space:
        if output.description.region:
            return self._space(output.description.region)
        if output.description.address is not None or not output.is_allocated:
            return self._memory
        return next((space for space in self.regions.values() if space.attracts(output)), self._memory)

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
        return align_up((output.takes_no_room and self._end_of_tbss) or space.current, align) & MASK

    def _fill_section(self, output: Output, subalign: int | None) -> tuple[ByOffset, ByOffset]:
        data, runs, fill = [], iter(output.runs), output.description.fill
        fills = [(0, self._pattern(fill))] if fill else []
        for item in output.description.body:
            offset = self.dot.number - self.dot.base
            if isinstance(item, InputRule):
                self._move_to(self.place_run(next(runs), self.dot.number, subalign))
            elif isinstance(item, Data):
                self.place = item.place
                data.append((offset, (self.number(item.value) & MASK).to_bytes(8, "little")[: item.size]))
                self._move_to(self.dot.number + item.size)
            elif isinstance(item, Fill):
                fills.append((offset, self._pattern(item)))
            else:
                self._execute(item)
        return data, fills

    def _pattern(self, fill: Fill) -> bytes:
        self.place = fill.place
        return fill.pattern or (self.number(fill.value) & 0xFFFFFFFF).to_bytes(4, "big")

    def _load_address(
        self, output: Output, space: Space, address: int, forced_align: int
    ) -> tuple[int, Space | None]:
        """Also gives the region that the section is loaded in, if that is another."""
        description = output.description
        follows_last = description.address is None and description.region == self._last_region
        inherited = self._last_load_region if follows_last and description.load_address is None else b""
        self._last_region, self._last_load_region = description.region, description.load_region or inherited
        region = self._space(self._last_load_region) if self._last_load_region else None
        if description.load_address is not None:
            return self.number(description.load_address), region
        if region is space:
            return address, None
        if region:
            padding = address - space.current if description.constraint == "ALIGN_WITH_INPUT" else 0
            return align_up(region.current + padding, forced_align) & MASK, region
        return align_up(address + space.load_offset, output.align if space.load_offset else 1) & MASK, None

    def _occupy(self, output: Output, space: Space, address: int, size: int) -> None:
        if address + size > 1 << self.program.sections.layouts.bits:
            self.complain(f"{os.fsdecode(output.name)} runs past the end of the address space")
        self._end_of_tbss = address + size if output.takes_no_room else None
        if not output.takes_no_room:
            space.claim(output, address, size)
            self.dot = Value(space.current & MASK, FLOATING)

    def _occupy_image(
        self, output: Output, space: Space, region: Space | None, load_address: int, size: int
    ) -> None:
        if not output.takes_no_room:
            space.load_offset = load_address - (space.current - size)
        if region and region is not space and output.is_stored:
            region.claim(output, load_address, size)


def _answer(kind: str, number: int, placed: Placed) -> Value:
    start = Value(placed.address, number, placed.address)
    answers = {
        "END": start._replace(number=(placed.address + placed.size) & MASK),
        "LOADADDR": Value(placed.load_address, ABSOLUTE),
        "SIZEOF": Value(placed.size),
        "ALIGNOF": Value(placed.align),
    }
    return answers.get(kind, start)
