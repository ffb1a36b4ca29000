"""The body of the link map: each statement of the script, with the sections and symbols that it placed."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from larch_relax.columns import Column, rows_of
from larch_relax.errors import printable
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.layout.placements import Placement
from larch_relax.linker.passes.orphans import OutputStatement
from larch_relax.linker.passes.output_sections import OutputSection
from larch_relax.linker.script.printer import assignment_text, rule_text
from larch_relax.linker.script.syntax import DOT, Assignment, Data, InputRule

Labels = dict[int, list[tuple[int, str]]]
"""By section id: the address and name of each symbol to show."""
_DATA_NAMES = {1: "BYTE", 2: "SHORT", 4: "LONG", 8: "QUAD"}
_NAME_COLUMN = 16


class MemoryMap:
    def __init__(self, sections: InputSections, layout: Layout, labels: Labels) -> None:
        self.sections, self.layout, self.labels = sections, layout, labels
        self.bits = sections.layouts.bits
        self.blank = " " * len(self.address(0))
        self.end = 0
        """The end address of the last entry shown in the current output section."""

    def address(self, value: int) -> str:
        return f"{value % (1 << self.bits):#0{2 + self.bits // 4}x}"

    def extent(self, name: str, address: int, size: int, text: str = "") -> Iterator[str]:
        """A name that does not fit its column gets a line of its own."""
        if len(name) >= _NAME_COLUMN - 1:
            yield name
            name = ""
        yield f"{name:{_NAME_COLUMN}}{self.address(address)} {size:#10x}{text}"

    def lines(self) -> Iterator[str]:
        outputs = self.layout.plan.rows()
        for statement in self.layout.plan.statements:
            if isinstance(statement, OutputStatement):
                for output in islice(outputs, len(statement.numbers)):
                    yield from self._output_section(output, self.layout.placements.of(output.number))
            elif isinstance(statement, Assignment):
                yield from self._assignment(statement)

    def _symbol(self, address: str, text: str) -> str:
        return f"{'':{_NAME_COLUMN}}{address:{len(self.blank)}}{'':16}{text}"

    def _assignment(self, assignment: Assignment) -> Iterator[str]:
        """A symbol that is assigned twice shows its last value both times."""
        if assignment.name != DOT:
            value = self.layout.script_values.get(assignment.name)
            address = "[!provide]" if value is None else self.address(value.number)
            yield self._symbol(address, printable(assignment_text(assignment)))

    def _output_section(self, output: OutputSection, placed: Placement) -> Iterator[str]:
        yield ""
        if placed.is_kept or output.has_inputs:
            moved = placed.load_address != placed.address
            load = f" load address {self.address(placed.load_address)}" if moved else ""
            yield from self.extent(printable(output.name), placed.address, placed.size, load)
        else:
            yield printable(output.name)
        written = self.layout.script_bytes.get(output.number)
        runs, data, self.end = iter(output.runs), iter(written.data if written else ()), placed.address
        for item in output.description.body:
            if isinstance(item, InputRule):
                yield from [f" {printable(rule_text(item))}"] if item.sections else ()
                yield from self._input_sections(self.layout.plan.runs[next(runs)])
            elif isinstance(item, Data):
                offset, contents = next(data)
                text = f" {_DATA_NAMES[item.size]} {int.from_bytes(contents, 'little'):#x}"
                yield from self._after_fill("", placed.address + offset, item.size, text)
            elif isinstance(item, Assignment):
                yield from self._assignment(item)
        yield from self._fill(placed.address + placed.size)

    def _input_sections(self, run: Column) -> Iterator[str]:
        sections, addresses = self.sections, self.layout.addresses
        before = np.where(sections.is_synthetic[run], addresses.size[run], sections.size[run])
        for section, start, size, old_size in rows_of(run, addresses.start[run], addresses.size[run], before):
            file = "linker stubs" if sections.file[section] < 0 else printable(sections.file_name(section))
            yield from self._after_fill(f" {printable(sections.names[section])}", start, size, f" {file}")
            if size < old_size:
                yield f"{'':{_NAME_COLUMN}}{self.blank} {old_size:#10x} (size before relaxing)"
            yield from (
                self._symbol(self.address(at), name) for at, name in sorted(self.labels.get(section, ()))
            )

    def _after_fill(self, name: str, address: int, size: int, text: str) -> Iterator[str]:
        yield from self._fill(address)
        yield from self.extent(name, address, size, text)
        self.end = address + size

    def _fill(self, up_to: int) -> Iterator[str]:
        if gap := (up_to - self.end) % (1 << self.bits):
            yield from self.extent(" *fill*", self.end, gap, " ")
