"""The bytes of all output sections, in one buffer."""

import numpy as np

from larch_relax.columns import (
    NO_ROWS,
    Bytes,
    Column,
    batch_bounds,
    column,
    flatnonzero,
    join,
    steps_to,
    unsigned,
)
from larch_relax.errors import error
from larch_relax.files import Buffer
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.output.elf_file import packed
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.linker.synthetic.section import SyntheticSections
from larch_relax.relax.patching import Patched
from larch_relax.strings import Strings, copy_stretches
from larch_relax.tuples import NamedTuple

MAX_PADDING = 1 << 30
"""How many more bytes an output may have than twice its inputs."""
NOWHERE = -1
_PATCHED_AT_ONCE = 1 << 20
"""A few copies of that many bytes stay in the processor's cache."""


class OutputBuffer(NamedTuple):
    data: Bytes
    start: Column
    size: Column
    """By output section. They are padded as in a file, so that neighbours can be written at once."""
    loaded: int
    """The SHF_ALLOC ones come first, and end here."""
    position: Column
    """Each input section's offset in `data`, or NOWHERE."""
    uncopied: Column = NO_ROWS
    """The input sections that are still in their files alone, such as debug data, by position.

    `windows.py` copies them.
    """

    @property
    def view(self) -> memoryview:
        return self.data.data

    def of_output(self, number: int) -> memoryview:
        return self.view[self.start[number] :][: self.size[number]]

    def put(self, section: int, contents: Buffer) -> None:
        if (start := self.position[section]) != NOWHERE:
            self.view[start : start + len(contents)] = contents


def refuse_huge(sections: InputSections, size: int) -> None:
    if size > MAX_PADDING + 2 * int(sections.stored_size.sum()):
        raise error(
            "",
            f"the output would have {size} bytes, most of them padding; the limit for that is 1 GiB",
            "  are two sections far apart?",
        )


def copy_sections(
    sections: InputSections, synthetic: SyntheticSections, layout: Layout, patched: Patched
) -> OutputBuffer:
    """Input sections are copied only if `patched` has them."""
    addresses, buffer = layout.addresses, _allocate(sections, layout)
    for section, planned in synthetic.items():
        if buffer.position[section] != NOWHERE:
            buffer.put(section, planned.write(layout))
    for section, merged in addresses.merged.contents.items():
        buffer.put(section, merged)
    is_copied = (buffer.position != NOWHERE) & (addresses.merged.base < 0) & ~sections.is_synthetic
    is_copied &= (sections.stored_size > 0) & (addresses.size > 0)
    _copy_undeleted(buffer, layout, patched, flatnonzero(is_copied & (addresses.contents.size > 0)))
    for number in layout.script_bytes:
        if buffer.of_output(number):
            _write_script_bytes(buffer, layout, number)
    uncopied = flatnonzero(is_copied & (addresses.contents.size == 0))
    return buffer._replace(uncopied=uncopied[np.argsort(buffer.position[uncopied])])


def loaded_part(buffer: OutputBuffer) -> OutputBuffer:
    """A script may put an input section without SHF_ALLOC there."""
    position = np.where(buffer.position < buffer.loaded, buffer.position, NOWHERE)
    uncopied = buffer.uncopied[position[buffer.uncopied] != NOWHERE]
    return buffer._replace(data=buffer.data[: buffer.loaded], position=position, uncopied=uncopied)


def _allocate(sections: InputSections, layout: Layout) -> OutputBuffer:
    plan, placed = layout.plan, layout.placements
    sizes, members = placed.size * plan.is_stored, plan.runs.items
    refuse_huge(sections, sum(unsigned(sizes).data))
    order, starts = np.argsort(~plan.is_allocated, kind="stable"), np.empty_like(sizes)
    starts[order] = packed(0, sizes[order], placed.align[order])
    ends, members = starts + sizes, members[sizes[plan.output_of[members]] > 0]
    position = np.full(len(sections), NOWHERE)
    position[members] = layout.addresses.start[members] + (starts - placed.address)[plan.output_of[members]]
    loaded = int(ends[plan.is_allocated].max(initial=0))
    return OutputBuffer(np.zeros(ends.max(initial=0), np.uint8), starts, sizes, loaded, position)


def _copy_undeleted(buffer: OutputBuffer, layout: Layout, patched: Patched, members: Column) -> None:
    """`members` are in the order of their positions."""
    contents, cuts, sizes = layout.addresses.contents, layout.addresses.cuts, layout.addresses.size

    def copy(ids: Column) -> None:
        starts = contents.start[ids]
        first, end = int(starts[0]), int(starts[-1] + contents.size[ids[-1]])
        source, starts = cuts.apply(patched.between(first, end), first), cuts.moved(starts)
        copy_stretches(buffer.data, buffer.position[ids], source, starts - starts[0], sizes[ids])

    extents = steps_to(contents.start[members], len(contents.data))
    map_on_all_cores(copy, [members[a:b] for a, b in batch_bounds(extents, _PATCHED_AT_ONCE)])


def _write_script_bytes(buffer: OutputBuffer, layout: Layout, number: int) -> None:
    placed, view = layout.script_bytes[number], buffer.of_output(number)
    for offset, data in placed.data:
        view[offset : offset + len(data)] = data
    if not placed.fills:
        return
    members, changes = layout.plan.members_of(number), column([offset for offset, _ in placed.fills])
    # A gap is filled up to the next FILL, or to the end of the section.
    others = [(offset, len(data)) for offset, data in placed.data] + [(at, 0) for at in (*changes, len(view))]
    offsets = join([buffer.position[members] - buffer.start[number], column([at for at, _ in others])])
    sizes = join([layout.addresses.size[members], column([size for _, size in others])])
    order = np.lexsort((sizes, offsets))
    starts = np.append(0, (offsets + sizes)[order[:-1]])
    lengths, in_force = offsets[order] - starts, np.searchsorted(changes, starts, "right") - 1
    rows = flatnonzero((lengths > 0) & (in_force >= 0))
    longest = np.zeros(len(changes), np.int64)
    np.maximum.at(longest, in_force[rows], lengths[rows])
    patterns = Strings.of(
        [
            pattern * -(-length // len(pattern))
            for (_, pattern), length in zip(placed.fills, longest.tolist(), strict=True)
        ]
    )
    fills = Strings(patterns.text, patterns.start[in_force[rows]], lengths[rows])
    fills.copy_to(buffer.data, buffer.start[number] + starts[rows])
