"""Assigning addresses: passes over the script until its forward references stop changing."""

from functools import cached_property

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Bytes, Column, Mask, column, rows_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.data_segment import settle_data_segment
from larch_relax.linker.layout.expressions import Query
from larch_relax.linker.layout.packing import Addresses, Packer, Packing
from larch_relax.linker.layout.regions import MemoryRegion
from larch_relax.linker.layout.script_pass import Placement, ScriptPass
from larch_relax.linker.layout.segment_map import headers_size
from larch_relax.linker.layout.segments import Segments, build_segments
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.output_sections import OutputSection, OutputSections
from larch_relax.linker.script.syntax import Script
from larch_relax.linker.script.values import ABSOLUTE, IMAGE_RELATIVE, MASK, ScriptValue
from larch_relax.linker.section_ids import ABS
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import JIRL_LO12, where
from larch_relax.tuples import NamedTuple

MAX_PASSES = 40
NO_SEGMENTS = Segments([], {}, 0, [])
_IS_DISTANCE = where(
    lambda row: (
        row.target not in r.GOT_TARGETS
        and (row.is_pc_relative or row.is_pcadd or row in (r.PCALA_LO12, JIRL_LO12))
    )
)


class Layout(NamedTuple):
    plan: OutputSections
    placements: list[Placement]
    addresses: Addresses
    segments: Segments
    script_values: dict[bytes, ScriptValue]
    regions: dict[bytes, MemoryRegion]
    errors: list[Diagnostic]

    @property
    def outputs(self) -> list[tuple[OutputSection, Placement]]:
        return list(zip(self.plan.outputs, self.placements, strict=True))

    @property
    def output_starts(self) -> Column:
        return column([sign_extend(placement.address, 64) for placement in self.placements])

    @property
    def tls_start(self) -> int:
        starts = (placed.address for output, placed in self.outputs if output.is_thread_local and placed.size)
        return int(sign_extend(next(starts, 0), 64))

    @property
    def header_order(self) -> list[int]:
        """The output sections that get a section header, with the SHF_ALLOC ones first."""
        kept = (number for number, placement in enumerate(self.placements) if placement.is_kept)
        return sorted(kept, key=lambda number: not self.plan.outputs[number].is_allocated)

    def header_indices(self, first: int = 1) -> Column:
        """For each output section, the index of its header, or 0."""
        order, indices = self.header_order, np.zeros(len(self.placements), np.int64)
        indices[column(order)] = first + np.arange(len(order))
        return indices

    def placement_of(self, name: bytes) -> Placement:
        return next(placement for output, placement in self.outputs if output.name == name)

    def start_of(self, section: int) -> int:
        return int(self.addresses.start[section])

    def address_of(self, symbols: GlobalSymbols, name: bytes) -> int:
        rows = symbols.find([name])
        return int(self.addresses.of(symbols.section[rows], symbols.value[rows])[0])


class Layouter:
    """Each layout starts from the values of the last one, and so usually takes one pass."""

    def __init__(
        self, options: Options, script: Script, symbols: GlobalSymbols, plan: OutputSections, packer: Packer
    ) -> None:
        self.options, self.script, self.symbols, self.plan, self.packer = (
            options,
            script,
            symbols,
            plan,
            packer,
        )
        self.estimates: dict[Query, ScriptValue] = {}

    def lay_out(self, deleted: Column) -> Layout:
        """`deleted` are the positions of the instructions that relaxation deletes."""
        packing = Packing(self.packer, deleted)
        for _ in range(MAX_PASSES):
            inputs = self.options, self.script, self.symbols, self.plan
            run = settle_data_segment(ScriptPass(*inputs, packing.place, self.estimates).run())
            result = _FinishedPass(run, packing)
            actual = {query: result.value_of(query) for query in list(run.assumed)}
            changed = [query for query, value in actual.items() if value != run.assumed[query]]
            self.estimates |= actual
            if not changed:
                break
        addresses, sections = (
            result.addresses,
            column([self.symbols.script_sections[name] for name in run.values]),
        )
        addresses.start[sections] = addresses.origin[sections] = [
            sign_extend(v.number, 64) for v in run.values.values()
        ]
        errors = run.errors + result.segments.errors + [_circular(query) for query in changed[:1]]
        return Layout(self.plan, run.placements, addresses, result.segments, run.values, run.regions, errors)


class _FinishedPass:
    """Gives the actual values of what the pass had to assume."""

    def __init__(self, run: ScriptPass, packing: Packing) -> None:
        self.run, self.packing = run, packing
        self.segments = NO_SEGMENTS if run.options.relocatable else build_segments(run)

    @cached_property
    def addresses(self) -> Addresses:
        return self.packing.addresses()

    def value_of(self, query: Query) -> ScriptValue:
        kind, subject = query
        if kind == "SIZEOF_HEADERS":
            # The room for program headers never shrinks, or layout might not converge.
            return ScriptValue(
                max(headers_size(self.run, len(self.segments.table)), self.run.assumed[query].number)
            )
        if isinstance(subject, int) and self.run.plan.output_of[subject] >= 0:
            return ScriptValue(
                self.packing.extent_of(subject)[kind == "SYNTHETIC END"] & MASK, IMAGE_RELATIVE
            )
        if kind == "HEADERS" or isinstance(subject, int):
            return ScriptValue(self.segments.base_address, IMAGE_RELATIVE)
        if kind == "symbol" and subject in self.run.values:
            return self.run.values[subject]
        if kind in ("symbol", "original"):
            return self._object_symbols[subject]
        return self.run.about_section(query) or ScriptValue(0)

    @cached_property
    def _object_symbols(self) -> dict[bytes, ScriptValue]:
        """The values of all the objects' symbols that the pass assumed."""
        run, symbols = self.run, self.run.symbols
        names = [
            name for kind, name in run.assumed if kind in ("symbol", "original") and isinstance(name, bytes)
        ]
        rows = symbols.find(names)
        sections, offsets = symbols.section[rows], symbols.value[rows]
        for index, name in enumerate(names):
            if name in symbols.overridden:
                sections[index], offsets[index] = symbols.overridden[name]
        addresses = self.addresses.of(sections, offsets).view(np.uint64)
        outputs = run.plan.output_of[self.addresses.merged.leader[sections]]
        values = (
            ScriptValue(address, ABSOLUTE)
            if output < 0
            else ScriptValue(address, output, run.placements[output].address)
            for address, output in rows_of(addresses, outputs)
        )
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
    options: Options, script: Script, sections: InputSections, symbols: GlobalSymbols, plan: OutputSections
) -> AbsoluteSections:
    absolute = ~sections.flagged(elf.SHF_ALLOC) | sections.dead
    constants = _constant_symbols(options, script, symbols, plan, by_distance=False)
    absolute[list(symbols.script_sections.values())] = [name in constants for name in symbols.script_sections]
    by_distance = absolute.copy()
    if constants and options.position_independent:
        in_image = constants - _constant_symbols(options, script, symbols, plan, by_distance=True)
        by_distance[[symbols.script_sections[name] for name in in_image]] = False
    return AbsoluteSections(absolute, by_distance)


def _constant_symbols(
    options: Options, script: Script, symbols: GlobalSymbols, plan: OutputSections, *, by_distance: bool
) -> set[bytes]:
    """Which of the script's symbols are absolute. That does not depend on the sections' sizes."""
    estimates: dict[Query, ScriptValue] = {}

    def kind_of(query: Query) -> ScriptValue:
        name = query.subject
        assert isinstance(name, bytes)
        if query.kind == "symbol" and name in run.values:
            is_absolute = run.values[name].is_constant
        else:
            is_absolute = symbols.overridden.get(name, [symbols.section[symbols.ids[name]]])[0] == ABS
        return ScriptValue(0, ABSOLUTE if is_absolute else IMAGE_RELATIVE)

    for _ in range(MAX_PASSES):
        run = ScriptPass(options, script, symbols, plan, lambda _, address, subalign: address, estimates)
        run.addresses_stay_relative = by_distance
        run.run()
        actual = {query: kind_of(query) for query in run.assumed if query.kind in ("symbol", "original")}
        if all(value == run.assumed[query] for query, value in actual.items()):
            break
        estimates |= actual
    return {name for name, value in run.values.items() if value.is_constant}
