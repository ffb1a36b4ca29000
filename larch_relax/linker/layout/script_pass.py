"""One pass over the script: an address for each output section, and a value for each symbol."""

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
from larch_relax.linker.layout.expressions import Query
from larch_relax.linker.layout.placements import Parts, PlacedBlock, Placement, ScriptBytes
from larch_relax.linker.layout.regions import MemoryRegion
from larch_relax.linker.layout.scope import Scope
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
from larch_relax.linker.script.values import IMAGE_RELATIVE, MASK, ScriptValue, align_up
from larch_relax.linker.symbols.table import GlobalSymbols

_LARGE_CODE = 0x1C0000
"""From here on, a page between code and data costs some `pcaddi` its reach, and file padding costs little."""
_AT_THE_START = (0,)


class RunPlacer(Protocol):
    """As `Packing`."""

    def place(self, run: int, address: int, subalign: int | None) -> int: ...

    def place_block(self, runs: slice, aligns: Column, address: int, *, in_a_row: bool) -> Parts: ...


class ScriptPass(Scope):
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
        super().__init__(options, script, symbols, plan, estimates)
        self.steps, self.packing = steps, packing
        self.script_bytes: dict[int, ScriptBytes] = {}
        """By output section, for those that have any."""
        self.pads_relro = False
        self._before_data: tuple[int, ScriptPass] | None = None
        """The step that trials start from, and the pass as it was there."""
        self._memory, self._address_limit = MemoryRegion(0, 1 << 65), 1 << options.layouts.bits
        self._last_region = self._last_load_region = b""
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

    def _execute_between_sections(self, statement: Assignment | Evaluation) -> None:
        """As in GNU ld, a section in no region starts where the last such statement found `.`.

        That is the address of an empty section before it, if there is one, though symbols do not see it.
        """
        if self._unused_address is not None and isinstance(statement, Assignment) and statement.name == DOT:
            self.dot, self._unused_address = self.dot._replace(number=self._unused_address), None
        self._execute(statement)
        self._memory.current = self.dot.number if self._unused_address is None else self._unused_address

    def _place(self, block: Block) -> PlacedBlock:
        output, outer_dot = block.first, self.dot
        description = output.description
        self.place = description.place
        forced_align = 1 if description.align is None else self._alignment(description.align)
        subalign = None if description.subalign is None else self._subalign(output, description.subalign)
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
        # A size of 2^64 or more has been reported, but must still fit in a column.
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

    def _subalign(self, output: OutputSection, expression: Expression) -> int | None:
        """Instructions stay on their boundary, whatever SUBALIGN says."""
        least = 4 if output.flags & elf.SHF_EXECINSTR else 1
        return max(self._alignment(expression), least) if output.has_inputs else None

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
