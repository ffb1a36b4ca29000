"""The output sections, with the type, flags and alignment that follow from their inputs."""

import numpy as np

from larch_relax.columns import Column, Mask, column, join, rows_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.match import MatchedSection, Matching
from larch_relax.linker.passes.order import in_link_order
from larch_relax.linker.passes.orphans import place_orphans
from larch_relax.linker.script.syntax import Assignment, Data, Evaluation, SectionDescription
from larch_relax.tuples import NamedTuple

_NOT_LOADED = ("COPY", "DSECT", "INFO", "OVERLAY")
_FLAGS_OF_ANY = elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR | elf.SHF_TLS | elf.SHF_GNU_MBIND
_FLAGS_OF_ALL = elf.SHF_MERGE | elf.SHF_STRINGS | elf.SHF_LINK_ORDER
_FLAGS_FOR_THE_FINAL_LINK = elf.SHF_GROUP | elf.SHF_GNU_RETAIN | elf.SHF_EXCLUDE
_ARRAY_TYPES = {b".init_array": elf.SHT_INIT_ARRAY, b".fini_array": elf.SHT_FINI_ARRAY}
_HUGE = 1 << 62


class OutputSection(NamedTuple):
    description: SectionDescription
    runs: range
    """One of the plan's runs for each input rule."""
    has_inputs: bool
    type: int
    flags: int
    align: int
    entry_size: int
    memory_kind: int
    """The `sh_info` of SHF_GNU_MBIND sections, or 0."""

    @property
    def name(self) -> bytes:
        return self.description.name

    @property
    def is_allocated(self) -> bool:
        return bool(self.flags & elf.SHF_ALLOC)

    @property
    def is_stored(self) -> bool:
        return bool(self.type != elf.SHT_NOBITS)

    @property
    def is_thread_local(self) -> bool:
        return bool(self.flags & elf.SHF_TLS)

    @property
    def is_tbss(self) -> bool:
        """It takes no room in the image: it has an address only in each thread's block."""
        return bool(self.type == elf.SHT_NOBITS and self.flags & elf.SHF_TLS)


class OutputSections(NamedTuple):
    statements: list[Assignment | Evaluation | int]
    """A number stands for that output section."""
    outputs: list[OutputSection]
    runs: list[Column]
    output_of: Column
    """For each section, or -1."""
    code_size: int
    """Before relaxation."""

    @property
    def names(self) -> set[bytes]:
        """The names of the output sections that have inputs."""
        return {output.name for output in self.outputs if output.has_inputs}

    def members_of(self, output: OutputSection) -> Column:
        return join(self.runs[run] for run in output.runs)


class _InputSummary(NamedTuple):
    """What the sections of one output have in common. The types leave NOBITS out."""

    total: int
    highest_type: int
    lowest_type: int
    any_flags: int
    all_flags: int
    highest_entry_size: int
    lowest_entry_size: int
    align: int
    largest: int
    memory_kind: int


def create_output_sections(
    options: Options, sections: InputSections, matching: Matching, live: Mask, aligns: Column
) -> OutputSections:
    statements = place_orphans(options, sections, matching, live)
    matched = [item for item in statements if isinstance(item, MatchedSection)]
    runs = in_link_order(sections, [run for item in matched for run in item.runs])
    bounds = running_total(column([len(item.runs) for item in matched]))
    members = join(runs)
    output_of = np.full(len(sections), -1)
    counts = np.diff(running_total(column(list(map(len, runs))))[bounds])
    output_of[members] = np.repeat(np.arange(len(matched)), counts)
    summaries = _summarise(sections, aligns, members, output_of[members], len(matched))
    outputs = [
        _describe(options, item.description, range(*own_runs), inputs)
        for item, own_runs, inputs in zip(matched, rows_of(bounds[:-1], bounds[1:]), summaries, strict=True)
    ]
    _align_thread_local_block(outputs, summaries)
    numbers = iter(range(len(outputs)))
    plain = [item if isinstance(item, (Assignment, Evaluation)) else next(numbers) for item in statements]
    code_size = int(sections.size[members[sections.flagged(elf.SHF_EXECINSTR)[members]]].sum())
    return OutputSections(plain, outputs, runs, output_of, code_size)


def _summarise(
    sections: InputSections, aligns: Column, members: Column, owners: Column, count: int
) -> list[_InputSummary]:
    def combined(operation: np.ufunc, values: Column, start: int) -> Column:
        results = np.full(count, start)
        operation.at(results, owners, values[members])
        return results

    is_stored = sections.type != elf.SHT_NOBITS
    summaries = rows_of(
        np.bincount(owners, minlength=count),
        combined(np.maximum, np.where(is_stored, sections.type, 0), 0),
        combined(np.minimum, np.where(is_stored, sections.type, _HUGE), _HUGE),
        combined(np.bitwise_or, sections.flags, 0),
        combined(np.bitwise_and, sections.flags, -1),
        combined(np.maximum, sections.entry_size, 0),
        combined(np.minimum, sections.entry_size, _HUGE),
        combined(np.maximum, aligns, 1),
        combined(np.maximum, sections.size, 0),
        combined(np.maximum, sections.info * sections.flagged(elf.SHF_GNU_MBIND), 0),
    )
    return list(map(_InputSummary._make, summaries))


def _describe(
    options: Options, description: SectionDescription, runs: range, inputs: _InputSummary
) -> OutputSection:
    has_data = Data in map(type, description.body)
    is_uniform = inputs.highest_entry_size == inputs.lowest_entry_size and not has_data
    # A gap alone is not stored, as a stack is not, unless it is among code and constants.
    has_data |= not inputs.total and description.name.startswith((b".rodata", b".text"))
    kind, flags = _type(description, inputs, has_data), _flags(options, description, inputs)
    flags |= inputs.all_flags & _FLAGS_OF_ALL if is_uniform else 0
    entry_size = inputs.highest_entry_size if is_uniform else 0
    return OutputSection(
        description, runs, inputs.total > 0, kind, flags, inputs.align, entry_size, inputs.memory_kind
    )


def _flags(options: Options, description: SectionDescription, inputs: _InputSummary) -> int:
    flags = inputs.any_flags & _FLAGS_OF_ANY
    if options.relocatable:
        flags |= inputs.any_flags & _FLAGS_FOR_THE_FINAL_LINK
    if not inputs.total and not description.name.startswith((b".debug", b".stab", b".comment")):
        # As in GNU ld, data is constant only if no symbol or gap comes before it.
        first = next((item for item in description.body if isinstance(item, Data | Assignment)), None)
        is_constant = isinstance(first, Data) and not description.name.startswith((b".data", b".bss"))
        # Its name may say so too, and then it must not make the code beside it writable.
        is_constant |= description.name.startswith((b".rodata", b".text"))
        flags = elf.SHF_ALLOC if is_constant else elf.SHF_ALLOC | elf.SHF_WRITE
    if options.writable_text and description.name == b".text":
        flags |= elf.SHF_WRITE
    if description.kind in _NOT_LOADED:
        flags &= ~elf.SHF_ALLOC
    return flags & ~elf.SHF_WRITE if description.kind == "READONLY" else flags


def _type(description: SectionDescription, inputs: _InputSummary, has_data: bool) -> int:
    if description.type is not None:
        return description.type
    if description.kind == "NOLOAD" or not (inputs.highest_type or has_data):
        return elf.SHT_NOBITS
    if description.name in _ARRAY_TYPES:
        return _ARRAY_TYPES[description.name]
    return inputs.highest_type if inputs.highest_type == inputs.lowest_type else elf.SHT_PROGBITS


def _align_thread_local_block(outputs: list[OutputSection], summaries: list[_InputSummary]) -> None:
    """Offsets from $tp hold only if the block starts as aligned as its strictest part."""
    block = [index for index, output in enumerate(outputs) if output.is_thread_local]
    first = next((index for index in block if summaries[index].largest), None)
    if first is not None:
        outputs[first] = outputs[first]._replace(align=max(outputs[index].align for index in block))
