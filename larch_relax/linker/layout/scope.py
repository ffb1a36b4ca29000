"""What a script's expressions see during a pass: symbols, regions and the sections placed so far."""

from bisect import bisect_right

import numpy as np

from larch_relax.files import decode_name
from larch_relax.linker.layout.expressions import DataSegment, Evaluator, Query
from larch_relax.linker.layout.leaves import Leaves
from larch_relax.linker.layout.placements import PlacedBlock, Placement
from larch_relax.linker.layout.regions import MemoryRegion
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.output_sections import OutputSection, OutputSections
from larch_relax.linker.script.syntax import DOT, Assignment, Evaluation, Expression, InputRule, Script
from larch_relax.linker.script.values import ABSOLUTE, IMAGE_RELATIVE, MASK, NUMBER, ScriptValue, align_up
from larch_relax.linker.symbols.table import GlobalSymbols

_GIVE_NUMBERS = ("SIZEOF", "ALIGNOF", "SIZEOF_HEADERS", "LOADADDR")
_SOME_NUMBER, _SOME_ADDRESS = ScriptValue(0, NUMBER), ScriptValue(0, IMAGE_RELATIVE)


class Scope(Evaluator):
    """Runs assignments, and takes an estimate for what is still to come. `ScriptPass` adds the sections."""

    def __init__(
        self,
        options: Options,
        script: Script,
        symbols: GlobalSymbols,
        plan: OutputSections,
        estimates: dict[Query, ScriptValue],
    ) -> None:
        super().__init__(options)
        self.script, self.symbols, self.plan, self.estimates = script, symbols, plan, estimates
        self.assumed: dict[Query, ScriptValue] = {}
        """The forward references that this pass made, with the values that it used."""
        self.values: dict[bytes, ScriptValue] = {}
        self.blocks: list[PlacedBlock] = []
        self.regions: dict[bytes, MemoryRegion] = {}
        self.relro = self.relro_blocks = range(0)
        """The addresses that RELRO covers, and the indices of its blocks."""
        self._data_start: int | None = None
        """What a trial makes DATA_SEGMENT_ALIGN give."""
        self._placed_count = 0
        """Of output sections."""
        self._assigning = b""

    def look_up(self, query: Query) -> ScriptValue:
        names_a_section = isinstance(query.subject, bytes) and query.subject
        return (names_a_section and self.about_section(query)) or self._assume(query)

    def about_section(self, query: Query) -> ScriptValue | None:
        """None if the section is still to come."""
        kind, name = query
        assert isinstance(name, bytes)
        if name == b"NEXT_SECTION":
            first = self._placed_count + self.inside_section
            following = np.append(self.plan.has_inputs[first:], True).argmax() + first
            align = int(self.plan.align[following]) if following < len(self.plan) else 1
            return ScriptValue(align if kind == "ALIGNOF" else 0)
        if name not in self.plan.numbers:
            if kind in ("ADDR", "LOADADDR"):
                raise self.error(f"{kind} names {decode_name(name)}, which is no output section")
            return ScriptValue(0) if kind in _GIVE_NUMBERS else self._assume(Query("HEADERS"))
        number = self.plan.numbers[name]
        if number == self.dot.section and kind == "ADDR":
            return self.dot._replace(number=self.dot.base)
        if number >= self._placed_count:
            return None
        placed = self.blocks[bisect_right(self.blocks, number, key=lambda item: item.block.first.number) - 1]
        if kind == "ALIGNOF" and not _exists(placed.block.first):
            return ScriptValue(0)
        return _section_value(kind, number, placed.placement(self.plan, number))

    def symbol(self, name: bytes) -> ScriptValue:
        if name in self.values:
            return self.values[name]
        # In `size = size + 4` it is the object's symbol. Anywhere else it is what the script makes of it.
        is_original = name == self._assigning and name in self.symbols.overridden
        query = Query("original" if is_original else "symbol", name)
        if query not in self.estimates and not self.symbols.is_defined(name):
            raise self.error(f"undefined symbol `{decode_name(name)}` in an expression")
        return self._assume(query)

    def is_defined(self, name: bytes) -> bool:
        if name in self.symbols.script_sections:
            return name in self.values or name in self.symbols.overridden
        return self.symbols.is_defined(name)

    def region_bounds(self, name: bytes) -> tuple[int, int]:
        region = self._region(name)
        return region.origin, region.length

    def start_data_segment(self, page: int, common_page: int) -> ScriptValue:
        """Unless a trial found better: the next page, at the same offset, so the file needs no padding."""
        dot = self.dot.number
        start = align_up(dot, page) + dot % page if self._data_start is None else self._data_start
        self.data_segment = DataSegment(dot, page, common_page, start & MASK if self.options.paged else dot)
        self.relro_blocks = range(len(self.blocks), len(self.blocks))
        return self.dot._replace(number=self.data_segment.start)

    def end_relro(self, offset: int, end: ScriptValue) -> ScriptValue:
        self.data_segment = self.data_segment and self.data_segment._replace(protected_behind_end=offset)
        if not (self.data_segment and self._has_relro()):
            return end
        self.relro = range(self.data_segment.start, align_up(end.number + offset, self.data_segment.page))
        self.relro_blocks = range(self.relro_blocks.start, len(self.blocks))
        return end._replace(number=(self.relro.stop - offset) & MASK)

    def assign_leaves(self, leaves: Leaves, inputs: dict[bytes, ScriptValue]) -> None:
        """`inputs` has the values of the symbols that they read."""
        values, self.values = self.values, inputs
        for name, leaf in leaves.assignments.items():
            values[name] = self.evaluate(leaf.value)
        self.values = values

    def _has_relro(self) -> bool:
        """Whether there is anything to protect between DATA_SEGMENT_ALIGN and here."""
        return bool(self.options.relro and self.options.paged and self.data_segment) and any(
            placed.first.size and placed.block.first.is_allocated and not placed.block.first.is_tbss
            for placed in self.blocks[self.relro_blocks.start :]
        )

    def _assume(self, query: Query) -> ScriptValue:
        first_estimate = _SOME_NUMBER if query.kind in _GIVE_NUMBERS else _SOME_ADDRESS
        return self.assumed.setdefault(query, self.estimates.get(query, first_estimate))

    def _region(self, name: bytes) -> MemoryRegion:
        name = self.script.region_aliases.get(name, name)
        if name not in self.regions:
            raise self.error(f"there is no memory region {decode_name(name)}")
        return self.regions[name]

    def _execute(self, statement: Assignment | Evaluation) -> None:
        self.place = statement.place
        if isinstance(statement, Evaluation):
            self.evaluate(statement.value)
        elif statement.name == DOT:
            self._move_to(self._address(statement.value).number)
        elif not statement.provide or self._is_to_be_provided(statement.name):
            self._assigning = statement.name
            self.values[statement.name], self._assigning = self._address(statement.value), b""

    def _is_to_be_provided(self, name: bytes) -> bool:
        return name in self.symbols.provided and name not in self.values

    def _address(self, expression: Expression) -> ScriptValue:
        """Inside a section, a plain number is an offset in it."""
        value = self.evaluate(expression)
        if value.section == NUMBER and self.inside_section:
            return self.dot._replace(number=(self.dot.base + value.number) & MASK)
        return value

    def _move_to(self, address: int) -> None:
        if self.inside_section and address < self.dot.number:
            self.defer_error(
                f"the location counter cannot move back from {self.dot.number:#x} to {address:#x}"
            )
            return
        self.dot = ScriptValue(address, self.dot.section, self.dot.base)


def _exists(output: OutputSection) -> bool:
    """GNU ld never makes a section of nothing but rules that match nothing."""
    return output.has_inputs or not all(isinstance(item, InputRule) for item in output.description.body)


def _section_value(kind: str, number: int, placed: Placement) -> ScriptValue:
    match kind:
        case "LOADADDR":
            return ScriptValue(placed.load_address, ABSOLUTE)
        case "SIZEOF":
            return ScriptValue(placed.size)
        case "ALIGNOF":
            return ScriptValue(placed.align)
    return ScriptValue((placed.address + placed.size * (kind == "END")) & MASK, number, placed.address)
