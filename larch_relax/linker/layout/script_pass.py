"""One pass over the script: an address for each output section, and a value for each symbol."""

from bisect import bisect_right
from collections.abc import Sequence
from copy import copy
from typing import Protocol, Self

import numpy as np

from larch_relax.columns import Column, starts_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import MAX_ALIGNMENT
from larch_relax.linker.layout.blocks import BeforeData, Block, Step
from larch_relax.linker.layout.expressions import DataSegment, Evaluator, Query
from larch_relax.linker.layout.leaves import Leaves
from larch_relax.linker.layout.placements import Parts, PlacedBlock, Placement, ScriptBytes
from larch_relax.linker.layout.regions import MemoryRegion
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.output_sections import OutputSection, OutputSections
from larch_relax.linker.script.syntax import (
    DOT,
    RELRO_PADDING,
    Assignment,
    Data,
    Evaluation,
    Expression,
    Fill,
    InputRule,
    Script,
)
from larch_relax.linker.script.values import ABSOLUTE, IMAGE_RELATIVE, MASK, NUMBER, ScriptValue, align_up
from larch_relax.linker.symbols.table import GlobalSymbols

_LARGE_CODE = 0x1C0000
"""From here on, a page between code and data costs some `pcaddi` its reach, and file padding costs little."""
_GIVE_NUMBERS = ("SIZEOF", "ALIGNOF", "SIZEOF_HEADERS", "LOADADDR")
_AT_THE_START = (0,)
_SOME_NUMBER, _SOME_ADDRESS = ScriptValue(0, NUMBER), ScriptValue(0, IMAGE_RELATIVE)


class RunPlacer(Protocol):
    """As `Packing`."""

    def place(self, run: int, address: int, subalign: int | None) -> int: ...

    def place_block(self, runs: slice, aligns: Column, address: int, *, in_a_row: bool) -> Parts: ...


class ScriptPass(Evaluator):
    def __init__(
        self,
        options: Options,
        script: Script,
        symbols: GlobalSymbols,
        plan: OutputSections,
        steps: list[Step],
        packing: RunPlacer,
        estimates: dict[Query, ScriptValue],
    ) -> None:
        super().__init__(options)
        self.script, self.symbols = script, symbols
        self.plan, self.steps, self.packing, self.estimates = plan, steps, packing, estimates
        self.assumed: dict[Query, ScriptValue] = {}
        """The forward references that this pass made, with the values that it used."""
        self.values: dict[bytes, ScriptValue] = {}
        self.blocks: list[PlacedBlock] = []
        self.script_bytes: dict[int, ScriptBytes] = {}
        """By output section, for those that have any."""
        self.regions: dict[bytes, MemoryRegion] = {}
        self.relro = self.relro_blocks = range(0)
        """The addresses that RELRO covers, and the indices of its blocks."""
        self.pads_relro = False
        self._data_start: int | None = None
        self._before_data: tuple[int, ScriptPass] | None = None
        self._placed_count = 0
        """Of output sections."""
        self._memory, self._address_limit = MemoryRegion(0, 1 << 65), 1 << options.layouts.bits
        self._last_region = self._last_load_region = b""
        self._assigning = b""
        self._overlay_ends: dict[bytes, int] = {}
        self._unused_address: int | None = None
        self._end_of_tbss: int | None = None

    def run(self) -> Self:
        for name, declared in self.script.regions.items():
            self.place = declared.place
            self.regions[name] = MemoryRegion(
                self.number(declared.origin), self.number(declared.length), declared.attributes
            )
        return self._run_from(0)

    def with_data_at(self, start: int) -> "ScriptPass":
        """Runs the statements from DATA_SEGMENT_ALIGN on again, and places their input sections anew."""
        assert self._before_data
        index, earlier = self._before_data
        trial = earlier._copy()
        trial._data_start, trial._before_data = start, self._before_data
        return trial._run_from(index)

    def assign_leaves(self, leaves: Leaves, inputs: dict[bytes, ScriptValue]) -> None:
        """`inputs` has the values of the symbols that they read."""
        values, self.values = self.values, inputs
        for name, leaf in leaves.assignments.items():
            values[name] = self.evaluate(leaf.value)
        self.values = values

    @property
    def can_move_data(self) -> bool:
        return self._before_data is not None and self.options.paged and not self.pads_relro

    def _copy(self) -> Self:
        twin = copy(self)
        for name in ("assumed", "values", "blocks", "script_bytes", "errors", "_memory", "_overlay_ends"):
            setattr(twin, name, copy(getattr(self, name)))
        twin.regions = {name: copy(region) for name, region in self.regions.items()}
        return twin

    def _run_from(self, first: int) -> Self:
        for index, step in enumerate(self.steps[first:], first):
            if isinstance(step, Block):
                self.blocks.append(self._place(step))
                self._placed_count += step.length
            elif isinstance(step, BeforeData):
                self._before_data = self._before_data or (index, self._copy())
            else:
                self._execute_between_sections(step)
        for name, region in self.regions.items():
            self.errors += region.errors(name, self.plan)
        return self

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

    def _execute_between_sections(self, statement: Assignment | Evaluation) -> None:
        """As in GNU ld, a section in no region starts where the last such statement found `.`.

        That is the address of an empty section before it, if there is one, though symbols do not see it.
        """
        if self._unused_address is not None and isinstance(statement, Assignment) and statement.name == DOT:
            self.dot, self._unused_address = self.dot._replace(number=self._unused_address), None
        self._execute(statement)
        self._memory.current = self.dot.number if self._unused_address is None else self._unused_address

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

    def _place(self, block: Block) -> PlacedBlock:
        output, outer_dot = block.first, self.dot
        description = output.description
        self.place = description.place
        forced_align, subalign = 1 if description.align is None else self._alignment(description.align), None
        if description.subalign is not None and output.has_inputs:
            subalign = max(
                self._alignment(description.subalign), 4 if output.flags & elf.SHF_EXECINSTR else 1
            )
        align, region = max(subalign or output.align, forced_align), self._region_for(block)
        unaligned, boundary = self._start(output, region, align, forced_align)
        skipped = -unaligned % boundary
        address = (unaligned + skipped) & MASK
        self.dot = ScriptValue(address, output.number, address)
        parts = self._fill_block(block) if block.length > 1 else self._fill_section(output, subalign)
        size, self.dot, self.place = parts.sizes[0], outer_dot, description.place

        is_kept, assigned = size > 0 or block.is_kept_if_empty, block.assigned
        # GNU ld first takes the padding that SUBALIGN needs for contents.
        if subalign and description.address is None and align_up(region.current, output.align) % subalign:
            is_kept = True
        load_address, load_offsets = address, parts.offsets
        if self._takes_memory(output):
            load_address, load_region = self._load_address(output, region, address, size, forced_align)
            if load_region:
                load_offsets = _end_to_end(parts.sizes, output.is_stored)
            # A section with nothing in it, not even a symbol, takes no room in its region.
            if is_kept or (assigned and not self.values.keys().isdisjoint(assigned)):
                self._occupy(output, region, address, parts)
                if (
                    load_region
                    and load_region is not region
                    and (output.is_stored or description.aligns_with_input)
                ):
                    load_region.claim(
                        output.number, load_address, load_offsets, (0,) if output.is_tbss else parts.sizes
                    )
            elif description.address is not None and not description.overlay:
                self._unused_address = address
            elif description.address is not None and description.overlay == output.name:
                self._occupy(output, region, address, parts)
            if not (output.is_tbss or load_region) and (output.has_inputs or is_kept or assigned):
                last = parts.offsets[-1]
                region.note_load_address((address + last) & MASK, (load_address + last) & MASK, size)
        first = Placement(address, load_address, min(size, MASK), align, is_kept, skipped)
        return PlacedBlock(block, first, parts, load_offsets)

    def _takes_memory(self, output: OutputSection) -> bool:
        return output.is_allocated and not self.options.relocatable

    def _alignment(self, expression: Expression) -> int:
        align = self.number(expression) or 1
        if align.bit_count() != 1 or align > MAX_ALIGNMENT:
            self.defer_error(f"the alignment {align:#x} is not a power of two up to 2^32")
            return 1
        return align

    def _region_for(self, block: Block) -> MemoryRegion:
        output = block.first
        if output.description.region:
            return self._region(output.description.region)
        if output.description.load_region and output.description.address is None:
            return self._region(output.description.load_region)
        if not self.regions:
            return self._memory
        has_contents = output.has_inputs or block.moves_dot or Data in map(type, output.description.body)
        if output.description.address is not None or not (output.is_allocated and has_contents):
            return self._memory
        return next((region for region in self.regions.values() if region.accepts(output)), self._memory)

    def _start(
        self, output: OutputSection, region: MemoryRegion, align: int, forced_align: int
    ) -> tuple[int, int]:
        """An address, and the boundary to round it up to."""
        description = output.description
        if self.options.relocatable:
            return 0, 1
        starts = self.options.section_starts
        if starts and (start := starts.get(decode_name(output.name))) is not None:
            return start, 1
        if description.address is not None:
            return self.number(description.address), forced_align
        if not output.is_allocated and not description.kind:
            return 0, 1
        return (output.is_tbss and self._end_of_tbss) or region.current, align

    def _fill_block(self, block: Block) -> Parts:
        first, length = block.first, block.length
        runs = slice(first.runs.start, first.runs.start + length)
        aligns = self.plan.align[first.number : first.number + length]
        return self.packing.place_block(runs, aligns, self.dot.number, in_a_row=self._takes_memory(first))

    def _fill_section(self, output: OutputSection, subalign: int | None) -> Parts:
        data, runs, fill = [], iter(output.runs), output.description.fill
        fills = [(0, self._pattern(fill))] if fill else []
        for item in output.description.body:
            dot, number, base = self.dot
            offset = dot - base
            if isinstance(item, InputRule):
                if (end := self.packing.place(next(runs), dot, subalign)) != dot:
                    self.dot = ScriptValue(end, number, base)
            elif isinstance(item, Data):
                self.place = item.place
                data.append((offset, (self.number(item.value) & MASK).to_bytes(8, "little")[: item.size]))
                self._move_to(self.dot.number + item.size)
            elif isinstance(item, Fill):
                fills.append((offset, self._pattern(item)))
            else:
                self._execute(item)
                # Each move of the location counter starts the pattern afresh.
                if fills and (moved := self.dot.number - self.dot.base) != offset:
                    fills.append((moved, fills[-1][1]))
        if data or fills:
            self.script_bytes[output.number] = ScriptBytes(data, fills)
        is_padding = output.name == RELRO_PADDING and self.plan.code_size < _LARGE_CODE
        if is_padding and self.data_segment and self._has_relro():
            self.pads_relro = True
            self._move_to(align_up(self.dot.number, self.data_segment.page))
        return Parts(_AT_THE_START, (self.dot.number - self.dot.base,))

    def _pattern(self, fill: Fill) -> bytes:
        self.place = fill.place
        return fill.pattern or (self.number(fill.value) & 0xFFFFFFFF).to_bytes(4, "big")

    def _load_address(
        self, output: OutputSection, region: MemoryRegion, address: int, size: int, forced_align: int
    ) -> tuple[int, MemoryRegion | None]:
        """Also gives the region that the section is loaded in, if that is another."""
        description = output.description
        follows_last = description.address is None and description.region == self._last_region
        follows_last &= description.load_address is None
        continues_overlay = description.overlay not in (b"", output.name)
        inherited = self._last_load_region if follows_last or continues_overlay else b""
        self._last_region, self._last_load_region = description.region, description.load_region or inherited
        load_region = self._region(self._last_load_region) if self._last_load_region else None
        if description.load_address is not None:
            return self.number(description.load_address), load_region
        if load_region is region:
            return address, None
        if load_region:
            padding = address - region.current if description.aligns_with_input else 0
            return align_up(load_region.current + padding, forced_align) & MASK, load_region
        align = max(output.align, forced_align) if description.address is None else forced_align
        load_address = region.load_address_for(address, size)
        return (address if load_address == address else align_up(load_address, align) & MASK), None

    def _occupy(self, output: OutputSection, region: MemoryRegion, address: int, parts: Parts) -> None:
        end, limit = address + parts.offsets[-1] + parts.sizes[-1], self._address_limit
        if end > limit:
            for number, (offset, size) in enumerate(zip(*parts, strict=True), output.number):
                if ((address + offset) & MASK) + size > limit:
                    message = f"{decode_name(self.plan.names[number])} runs past the end of the address space"
                    self.errors.append(Diagnostic(self.plan.place_of(number), message))
        self._unused_address = None
        follows_tbss = self._end_of_tbss is not None
        is_tbss = output.is_tbss
        self._end_of_tbss = end if is_tbss else None
        if is_tbss and region is not self._memory and not follows_tbss:
            region.claim(output.number, address, _AT_THE_START, (0,))
        if not is_tbss:
            region.claim(output.number, address, *parts)
            if overlay := output.description.overlay:
                # What follows an OVERLAY starts behind its largest section.
                end = self._overlay_ends[overlay] = max(self._overlay_ends.get(overlay, 0), region.current)
                self._memory.current = region.current = end
            self.dot = ScriptValue(region.current & MASK, IMAGE_RELATIVE)


def _end_to_end(sizes: Sequence[int], is_stored: bool) -> Sequence[int]:
    """The offsets in a load region, where nothing is aligned."""
    return (starts_of(np.asarray(sizes)) * is_stored).data if len(sizes) > 1 else _AT_THE_START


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
