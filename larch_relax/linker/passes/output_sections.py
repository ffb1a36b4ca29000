"""The output sections, with the type, flags and alignment that follow from their inputs."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from larch_relax.columns import Column, Lists, Mask, flatnonzero, rows_of
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.match import Matching
from larch_relax.linker.passes.order import in_link_order
from larch_relax.linker.passes.orphans import Arrangement, OutputStatement, place_orphans
from larch_relax.linker.script.syntax import Assignment, Data, SectionDescription
from larch_relax.tuples import NamedTuple

_NOT_LOADED = ("COPY", "DSECT", "INFO", "OVERLAY")
_FLAGS_OF_ANY = elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR | elf.SHF_TLS | elf.SHF_GNU_MBIND
_FLAGS_OF_ALL = elf.SHF_MERGE | elf.SHF_STRINGS | elf.SHF_LINK_ORDER
_FLAGS_FOR_THE_FINAL_LINK = elf.SHF_GROUP | elf.SHF_GNU_RETAIN | elf.SHF_EXCLUDE
_ARRAY_TYPES = {b".init_array": elf.SHT_INIT_ARRAY, b".fini_array": elf.SHT_FINI_ARRAY}
_HUGE = 1 << 62
_FROM_INPUTS = -1


class OutputSection(NamedTuple):
    """One row of `OutputSections`, for what follows the script a statement at a time."""

    number: int
    description: SectionDescription
    name: bytes
    runs: range
    """One of the plan's runs for each input rule."""
    has_inputs: bool
    flags: int
    align: int
    is_allocated: bool
    is_stored: bool
    is_tbss: bool


class OutputHeaders(NamedTuple):
    type: Column
    flags: Column
    align: Column
    entry_size: Column
    memory_kind: Column
    """The `sh_info` of SHF_GNU_MBIND sections, or 0."""


class OutputSections:
    """The *plan*: columns by the number of the output section."""

    def __init__(
        self, sections: InputSections, arrangement: Arrangement, members: Lists, headers: OutputHeaders
    ) -> None:
        self._sections, self._members = sections, members
        self.statements, self.outputs, self.names, runs, self.run_bounds = arrangement
        self.runs = in_link_order(sections, runs)
        self.type, self.flags, self.align, self.entry_size, self.memory_kind = headers
        self.has_inputs: Mask = members.counts > 0
        self.is_allocated: Mask = self.flags & elf.SHF_ALLOC != 0
        self.is_stored: Mask = self.type != elf.SHT_NOBITS
        self.is_thread_local: Mask = self.flags & elf.SHF_TLS != 0
        self.is_tbss: Mask = self.is_thread_local & ~self.is_stored
        """It takes no room in the image: it has an address only in each thread's block."""
        self.statement_of = np.arange(len(self.outputs)).repeat([len(item.numbers) for item in self.outputs])
        """An index in `outputs`."""
        self.output_of = np.full(len(sections), -1)
        """For each section, or -1."""
        self.output_of[members.items] = members.owners

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def code_size(self) -> int:
        """Before relaxation."""
        sections, members = self._sections, self._members.items
        return int(sections.size[members[sections.flags[members] & elf.SHF_EXECINSTR != 0]].sum())

    @cached_property
    def numbers(self) -> dict[bytes, int]:
        """The first output section of each name."""
        return dict(zip(reversed(self.names), reversed(range(len(self))), strict=True))

    def named(self, name: bytes) -> Mask:
        return _named(self._sections, self.outputs, self._members, name)

    def has_inputs_in(self, name: bytes) -> bool:
        return bool((self.named(name) & self.has_inputs).any())

    def members_of(self, number: int) -> Column:
        first, end = self.runs.bounds[self.run_bounds[number : number + 2]]
        return self.runs.items[first:end]

    def description_of(self, number: int) -> SectionDescription:
        return self.outputs[int(self.statement_of[number])].description

    def place_of(self, number: int) -> str:
        """For a message: a line of the script, or an orphan's first input section."""
        description = self.description_of(number)
        return self._sections.place(self._members[number][0]) if description.is_orphan else description.place

    def rows(self, numbers: Column | None = None) -> Iterator[OutputSection]:
        numbers = np.arange(len(self)) if numbers is None else numbers
        bounds, facts = self.run_bounds, (self.has_inputs, self.flags, self.align)
        columns = (
            self.statement_of,
            bounds,
            bounds[1:],
            *facts,
            self.is_allocated,
            self.is_stored,
            self.is_tbss,
        )
        for number, statement, first, end, *rest in rows_of(
            numbers, *(values[numbers] for values in columns)
        ):
            description = self.outputs[statement].description
            if description.is_orphan:
                description = description._replace(place=self.place_of(number))
            yield OutputSection(number, description, self.names[number], range(first, end), *rest)

    def with_runs(self, runs: Lists, output_of: Column) -> Self:
        """For sections that are added once the plan is made, and change no header."""
        plan = copy(self)
        plan.runs, plan.output_of = runs, output_of
        return plan


class _Stated(NamedTuple):
    """What the script says of each output section."""

    type: Column
    has_data: Column
    is_stored_if_empty: Column
    flags_if_empty: Column
    cleared_flags: Column


def create_output_sections(
    options: Options, sections: InputSections, matching: Matching, live: Mask, aligns: Column
) -> OutputSections:
    arrangement = place_orphans(options, sections, matching, live)
    outputs, members = arrangement.outputs, arrangement.runs.joined(arrangement.run_bounds)
    facts = np.array([_stated_by(item.description) for item in outputs], np.int64).reshape(
        -1, len(_Stated._fields)
    )
    stated = _Stated(*facts.T.repeat([len(item.numbers) for item in outputs], axis=1))
    ids, is_empty = members.items, members.counts == 0

    sizes = sections.entry_size[ids]
    entry_size = members.reduce(np.maximum, sizes)
    is_uniform = (entry_size == members.reduce(np.minimum, sizes, _HUGE)) & (stated.has_data == 0)

    input_flags = sections.flags[ids]
    inherited = _FLAGS_OF_ANY | _FLAGS_FOR_THE_FINAL_LINK * options.relocatable
    flags = np.where(is_empty, stated.flags_if_empty, members.reduce(np.bitwise_or, input_flags) & inherited)
    if options.writable_text:
        flags[_named(sections, outputs, members, b".text")] |= elf.SHF_WRITE
    flags &= ~stated.cleared_flags
    flags |= (members.reduce(np.bitwise_and, input_flags) & _FLAGS_OF_ALL) * is_uniform

    align = members.reduce(np.maximum, aligns[ids], 1)
    # Offsets from $tp hold only if the thread-local block starts as aligned as its strictest part.
    if len(block := flatnonzero(flags & elf.SHF_TLS)):
        has_bytes = members.reduce(np.maximum, sections.size[ids])[block] > 0
        align[block[has_bytes][:1]] = align[block].max()

    memory_kind = members.reduce(np.maximum, sections.info[ids] * (input_flags & elf.SHF_GNU_MBIND != 0))
    types = _types(sections, outputs, members, stated)
    headers = OutputHeaders(types, flags, align, entry_size * is_uniform, memory_kind)
    return OutputSections(sections, arrangement, members, headers)


def _stated_by(description: SectionDescription) -> tuple[int, ...]:
    """A row of `_Stated`."""
    name, kinds = description.name, list(map(type, description.body))
    has_data, is_code_or_constant = Data in kinds, name.startswith((b".rodata", b".text"))
    kind = elf.SHT_NOBITS if description.kind == "NOLOAD" else _FROM_INPUTS
    # As in GNU ld, data is constant only if no symbol or gap comes before it.
    is_constant = has_data and Assignment not in kinds[: kinds.index(Data)]
    is_constant = is_constant and not name.startswith((b".data", b".bss"))
    # Its name may say so too, and then it must not make the code beside it writable.
    flags = elf.SHF_ALLOC if is_constant or is_code_or_constant else elf.SHF_ALLOC | elf.SHF_WRITE
    return (
        kind if description.type is None else description.type,
        has_data,
        # A gap alone is not stored, as a stack is not, unless it is among code and constants.
        is_code_or_constant,
        0 if name.startswith((b".debug", b".stab", b".comment")) else flags,
        elf.SHF_ALLOC * (description.kind in _NOT_LOADED) | elf.SHF_WRITE * (description.kind == "READONLY"),
    )


def _types(
    sections: InputSections, outputs: list[OutputStatement], members: Lists, stated: _Stated
) -> Column:
    input_types = sections.type[members.items]
    is_stored = input_types != elf.SHT_NOBITS
    highest = members.reduce(np.maximum, input_types * is_stored)
    lowest = members.reduce(np.minimum, np.where(is_stored, input_types, _HUGE), _HUGE)
    types = np.where(highest == lowest, highest, elf.SHT_PROGBITS)
    for name, kind in _ARRAY_TYPES.items():
        types[_named(sections, outputs, members, name)] = kind
    has_bytes = highest | stated.has_data | (stated.is_stored_if_empty & (members.counts == 0))
    types[has_bytes == 0] = elf.SHT_NOBITS
    return np.where(stated.type == _FROM_INPUTS, types, stated.type)


def _named(sections: InputSections, outputs: list[OutputStatement], members: Lists, name: bytes) -> Mask:
    """An orphan goes by its first input section, so this misses a .bss that is made for COMMON."""
    named, is_namesake = np.zeros(len(members), bool), sections.named(name)
    for description, numbers in outputs:
        if description.is_orphan:
            firsts = members.items[members.bounds[numbers.start : numbers.stop]]
            named[numbers.start : numbers.stop] = is_namesake[firsts]
        elif description.name == name:
            named[numbers.start] = True
    return named
