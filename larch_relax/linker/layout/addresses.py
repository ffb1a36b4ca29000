"""Assigning addresses: passes over the script until its forward references stop changing."""

from functools import cached_property
from itertools import starmap

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import NO_ROWS, Bytes, Column, Mask, join, mask_of, rows_of, unsigned
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.blocks import Blocks
from larch_relax.linker.layout.data_segment import settle_data_segment
from larch_relax.linker.layout.expressions import Query
from larch_relax.linker.layout.leaves import Leaves
from larch_relax.linker.layout.packing import Addresses, Packer, Packing
from larch_relax.linker.layout.placements import Parts, Placement, Placements, ScriptBytes, tabulate
from larch_relax.linker.layout.regions import MemoryRegion
from larch_relax.linker.layout.script_pass import ScriptPass
from larch_relax.linker.layout.segment_map import headers_size
from larch_relax.linker.layout.segments import SegmentPlan, Segments
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.output_sections import OutputSections
from larch_relax.linker.script.syntax import Script
from larch_relax.linker.script.values import ABSOLUTE, IMAGE_RELATIVE, MASK, ScriptValue
from larch_relax.linker.section_ids import ABS
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import JIRL_LO12, where
from larch_relax.tuples import NamedTuple

MAX_PASSES = 40
NO_SEGMENTS = Segments([], NO_ROWS, 0, [])
_KINDS = (ScriptValue(0, IMAGE_RELATIVE), ScriptValue(0, ABSOLUTE))
"""By whether a symbol is absolute."""
_IS_DISTANCE = where(
    lambda row: (
        row.target not in r.GOT_TARGETS
        and (row.is_pc_relative or row.is_pcadd or row in (r.PCALA_LO12, JIRL_LO12))
    )
)


class Layout(NamedTuple):
    plan: OutputSections
    placements: Placements
    script_bytes: dict[int, ScriptBytes]
    addresses: Addresses
    segment_plan: SegmentPlan | None
    """None under -r."""
    script_values: dict[bytes, ScriptValue]
    regions: dict[bytes, MemoryRegion]
    script_errors: list[Diagnostic]

    @property
    def segments(self) -> Segments:
        return self.segment_plan.segments if self.segment_plan else NO_SEGMENTS

    @property
    def errors(self) -> list[Diagnostic]:
        return self.script_errors + self.segments.errors

    @property
    def tls_start(self) -> int:
        starts = self.placements.address[self.plan.is_thread_local & (self.placements.size != 0)]
        return int(starts[0]) if len(starts) else 0

    @property
    def header_order(self) -> Column:
        """The output sections that get a section header, with the SHF_ALLOC ones first."""
        is_kept, is_allocated = self.placements.is_kept, self.plan.is_allocated
        return join([(is_kept & is_allocated).nonzero()[0], (is_kept & ~is_allocated).nonzero()[0]])

    @property
    def takes_room(self) -> Mask:
        """The output sections that have bytes in the image of memory."""
        takes_room: Mask = self.plan.is_allocated & ~self.plan.is_tbss & (self.placements.size != 0)
        return takes_room

    def header_indices(self, first: int = 1) -> Column:
        """For each output section, the index of its header, or 0."""
        order, indices = self.header_order, np.zeros(len(self.plan), np.int64)
        indices[order] = first + np.arange(len(order))
        return indices

    def placement_of(self, name: bytes) -> Placement:
        return self.placements.of(self.plan.numbers[name])

    def start_of(self, section: int) -> int:
        return int(self.addresses.start[section])

    def address_of(self, symbols: GlobalSymbols, name: bytes) -> int:
        rows = symbols.find([name])
        return int(self.addresses.of(symbols.section[rows], symbols.value[rows])[0])


class Layouter:
    """Each layout starts from the values of the last one, and so usually takes one pass."""

    def __init__(
        self,
        options: Options,
        script: Script,
        symbols: GlobalSymbols,
        leaves: Leaves,
        plan: OutputSections,
        packer: Packer,
    ) -> None:
        self.options, self.script, self.symbols, self.leaves = options, script, symbols, leaves
        self.plan, self.packer = plan, packer
        self.estimates: dict[Query, ScriptValue] = {}
        self._blocks = Blocks(options, plan, leaves)

    def lay_out(self, deleted: Column) -> Layout:
        """`deleted` are the positions of the instructions that relaxation deletes."""
        packing = Packing(self.packer, deleted)
        inputs = self.options, self.script, self.symbols, self.plan, self._blocks.steps(packing.is_empty)
        for _ in range(MAX_PASSES):
            run = settle_data_segment(ScriptPass(*inputs, packing, self.estimates).run())
            result = _FinishedPass(run, packing)
            actual = {query: result.value_of(query) for query in list(run.assumed)}
            changed = [query for query, value in actual.items() if value != run.assumed[query]]
            self.estimates |= actual
            if not changed:
                break
        if self.leaves.assignments:
            run.assign_leaves(self.leaves, result.object_symbols(self.leaves.inputs))
        addresses, ids = result.addresses, list(map(self.symbols.script_sections.__getitem__, run.values))
        values = np.array([value.number for value in run.values.values()], np.uint64)
        addresses.start[ids] = addresses.origin[ids] = values.view(np.int64)
        errors = run.errors + [_circular(query) for query in changed[:1]]
        return Layout(
            self.plan,
            result.placements,
            run.script_bytes,
            addresses,
            result.segment_plan,
            run.values,
            run.regions,
            errors,
        )


class _FinishedPass:
    """Gives the actual values of what the pass had to assume."""

    def __init__(self, run: ScriptPass, packing: Packing) -> None:
        self.run, self.packing = run, packing
        self.placements = tabulate(run.plan, run.blocks)
        self.segment_plan = None if run.options.relocatable else SegmentPlan(run, self.placements)

    @cached_property
    def addresses(self) -> Addresses:
        return self.packing.addresses()

    def value_of(self, query: Query) -> ScriptValue:
        kind, subject = query
        if kind == "SIZEOF_HEADERS":
            # The room for program headers never shrinks, or layout might not converge.
            count = len(self.segment_plan.maps) if self.segment_plan else 0
            return ScriptValue(max(headers_size(self.run, count), self.run.assumed[query].number))
        if isinstance(subject, int) and self.run.plan.output_of[subject] >= 0:
            return ScriptValue(
                self.packing.extent_of(subject)[kind == "SYNTHETIC END"] & MASK, IMAGE_RELATIVE
            )
        if kind == "HEADERS" or isinstance(subject, int):
            return ScriptValue(
                self.segment_plan.segments.base_address if self.segment_plan else 0, IMAGE_RELATIVE
            )
        if kind == "symbol" and subject in self.run.values:
            return self.run.values[subject]
        if kind in ("symbol", "original"):
            return self._assumed_symbols[subject]
        return self.run.about_section(query) or ScriptValue(0)

    @cached_property
    def _assumed_symbols(self) -> dict[bytes, ScriptValue]:
        queries = (query for query in self.run.assumed if query.kind in ("symbol", "original"))
        return self.object_symbols([name for _, name in queries if isinstance(name, bytes)])

    def object_symbols(self, names: list[bytes]) -> dict[bytes, ScriptValue]:
        run, symbols = self.run, self.run.symbols
        rows = symbols.find(names)
        sections, offsets = symbols.section[rows], symbols.value[rows]
        for index, name in enumerate(names):
            if name in symbols.overridden:
                sections[index], offsets[index] = symbols.overridden[name]
        addresses = unsigned(self.addresses.of(sections, offsets))
        outputs = run.plan.output_of[self.addresses.merged.leader[sections]]
        bases = unsigned(np.append(self.placements.address, 0)[outputs])
        values = starmap(ScriptValue, rows_of(addresses, np.where(outputs < 0, ABSOLUTE, outputs), bases))
        return dict(zip(names, values, strict=True))


def _circular(query: Query) -> Diagnostic:
    subject = decode_name(query.subject) if isinstance(query.subject, bytes) else ""
    what = f"`{subject}`" if query.kind == "symbol" else f"{query.kind}({subject})"
    return Diagnostic("", f"the script never settles: {what} depends on itself")


class AbsoluteSections(NamedTuple):
    """The sections whose symbols do not move when the program is loaded elsewhere."""

    by_value: Mask
    by_distance: Mask
    """LOADADDR and ABSOLUTE give a plain number, but PC-relative code finds that place in the image."""

    def of(self, targets: Column, types: Bytes) -> Mask:
        """For each relocation."""
        absolute: Mask = self.by_value[targets]
        rows = np.flatnonzero(absolute)
        rows = rows[_IS_DISTANCE[types[rows]]]
        absolute[rows] = self.by_distance[targets[rows]]
        return absolute


def find_absolute_sections(
    options: Options,
    script: Script,
    sections: InputSections,
    symbols: GlobalSymbols,
    leaves: Leaves,
    plan: OutputSections,
    targets: Column,
) -> AbsoluteSections:
    """The answer holds for `targets`. A script's symbols take a trial layout, which most links can spare."""
    absolute = ~sections.flagged(elf.SHF_ALLOC) | sections.dead
    if not mask_of(len(sections), list(symbols.script_sections.values())).take(targets).any():
        return AbsoluteSections(absolute, absolute)
    constants = _constant_symbols(options, script, symbols, leaves, plan, by_distance=False)
    absolute[list(symbols.script_sections.values())] = [name in constants for name in symbols.script_sections]
    by_distance = absolute.copy()
    if constants and options.position_independent:
        in_image = constants - _constant_symbols(options, script, symbols, leaves, plan, by_distance=True)
        by_distance[[symbols.script_sections[name] for name in in_image]] = False
    return AbsoluteSections(absolute, by_distance)


class _NoBytes:
    """Places runs as if they were all empty."""

    def place(self, run: int, address: int, subalign: int | None) -> int:
        return address

    def place_block(self, runs: slice, aligns: Column, address: int, *, in_a_row: bool) -> Parts:
        return Parts(*[np.zeros_like(aligns).data] * 2)


def _constant_symbols(
    options: Options,
    script: Script,
    symbols: GlobalSymbols,
    leaves: Leaves,
    plan: OutputSections,
    *,
    by_distance: bool,
) -> set[bytes]:
    """Which of the script's symbols are absolute. That does not depend on the sections' sizes."""
    estimates: dict[Query, ScriptValue] = {}
    steps = Blocks(options, plan, leaves).steps(np.zeros(len(plan.runs), bool))

    def kind_of(query: Query) -> ScriptValue:
        name = query.subject
        assert isinstance(name, bytes)
        if query.kind == "symbol" and name in run.values:
            is_absolute = run.values[name].is_constant
        else:
            is_absolute = symbols.overridden.get(name, [symbols.section[symbols.ids[name]]])[0] == ABS
        return _KINDS[bool(is_absolute)]

    for _ in range(MAX_PASSES):
        run = ScriptPass(options, script, symbols, plan, steps, _NoBytes(), estimates)
        run.addresses_stay_relative = by_distance
        run.run()
        actual = {query: kind_of(query) for query in run.assumed if query.kind in ("symbol", "original")}
        if all(value == run.assumed[query] for query, value in actual.items()):
            break
        estimates |= actual
    kinds = map(_KINDS.__getitem__, (symbols.section[symbols.find(leaves.inputs)] == ABS).tolist())
    run.assign_leaves(leaves, dict(zip(leaves.inputs, kinds, strict=True)))
    return {name for name, value in run.values.items() if value.is_constant}
