"""The bytes of all output sections, in one buffer."""

from bisect import bisect_right

import numpy as np

from larch_relax.columns import Bytes, Column, batch_bounds, rows_of, unsigned
from larch_relax.errors import error
from larch_relax.files import Buffer
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.output.elf_file import packed
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.linker.synthetic.section import SyntheticSections
from larch_relax.relax.patching import Patched
from larch_relax.tuples import NamedTuple

MAX_PADDING = 1 << 30
"""How many more bytes an output may have than twice its inputs."""
NOWHERE = -1
_COPIED_AT_ONCE = 1 << 23
_PATCHED_AT_ONCE = 1 << 21
"""A few copies of that many bytes stay in the processor's cache."""


class OutputBuffer(NamedTuple):
    data: Bytes
    start: Column
    size: Column
    """By output section. They are padded as in a file, so that neighbours can be written at once."""
    position: Column
    """Each input section's offset in `data`, or NOWHERE."""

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
    """`patched` has the SHF_ALLOC sections, at their positions. The others are copied as they came."""
    addresses, buffer = layout.addresses, _allocate(sections, layout)
    for section, planned in synthetic.items():
        if buffer.position[section] != NOWHERE:
            buffer.put(section, planned.write(layout))
    for section, merged in addresses.merged.contents.items():
        buffer.put(section, merged)
    is_copied = (buffer.position != NOWHERE) & (addresses.merged.base < 0) & ~sections.is_synthetic
    is_copied &= (sections.stored_size > 0) & (addresses.size > 0)
    _copy_undeleted(buffer, layout, patched, np.flatnonzero(is_copied & (addresses.contents.size > 0)))
    _copy_whole(buffer, sections, np.flatnonzero(is_copied & (addresses.contents.size == 0)))
    for number in layout.script_bytes:
        if buffer.of_output(number):
            _write_script_bytes(buffer, layout, number)
    return buffer


def _allocate(sections: InputSections, layout: Layout) -> OutputBuffer:
    plan, placed = layout.plan, layout.placements
    sizes, members = placed.size * plan.is_stored, plan.runs.items
    refuse_huge(sections, sum(unsigned(sizes).data))
    starts, members = packed(0, sizes, placed.align), members[sizes[plan.output_of[members]] > 0]
    position = np.full(len(sections), NOWHERE)
    position[members] = layout.addresses.start[members] + (starts - placed.address)[plan.output_of[members]]
    return OutputBuffer(np.zeros((starts + sizes).max(initial=0), np.uint8), starts, sizes, position)


def _copy_whole(buffer: OutputBuffer, sections: InputSections, members: Column) -> None:
    def copy(ids: Column) -> None:
        for start, piece in zip(buffer.position[ids].tolist(), sections.contents(ids), strict=True):
            buffer.data[start : start + len(piece)] = np.frombuffer(piece, np.uint8)

    map_on_all_cores(copy, [members[a:b] for a, b in batch_bounds(sections.size[members], _COPIED_AT_ONCE)])


def _copy_undeleted(buffer: OutputBuffer, layout: Layout, patched: Patched, members: Column) -> None:
    """`members` are in the order of their positions."""
    contents, cuts, sizes = layout.addresses.contents, layout.addresses.cuts, layout.addresses.size

    def copy(ids: Column) -> None:
        starts = contents.start[ids]
        first, end = int(starts[0]), int(starts[-1] + contents.size[ids[-1]])
        source, target = cuts.apply(patched.between(first, end), first).data, buffer.view
        starts = cuts.moved(starts)
        for start, at, size in rows_of(starts - starts[0], buffer.position[ids], sizes[ids]):
            target[at : at + size] = source[start : start + size]

    extents = np.diff(contents.start[members], append=len(contents.data))
    map_on_all_cores(copy, [members[a:b] for a, b in batch_bounds(extents, _PATCHED_AT_ONCE)])


def _write_script_bytes(buffer: OutputBuffer, layout: Layout, number: int) -> None:
    placed, view = layout.script_bytes[number], buffer.of_output(number)
    for offset, data in placed.data:
        view[offset : offset + len(data)] = data
    members, changes = (
        layout.plan.members_of(number),
        [offset for offset, _ in placed.fills],
    )
    taken = [*rows_of(buffer.position[members] - buffer.start[number], layout.addresses.size[members])]
    taken += [(offset, len(data)) for offset, data in placed.data]
    # A gap is filled up to the next FILL, or to the end of the section.
    taken += [(offset, 0) for offset in (*changes, len(view))]
    start = 0
    for end, length in sorted(taken):
        if end > start and (in_force := bisect_right(changes, start)):
            pattern = placed.fills[in_force - 1][1]
            view[start:end] = (pattern * ((end - start) // len(pattern) + 1))[: end - start]
        start = end + length
