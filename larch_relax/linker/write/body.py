"""The bytes of all output sections, in one buffer."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Bytes, Column, column, join, rows_of, running_total
from larch_relax.errors import error
from larch_relax.files import Buffer
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import NO_FILE

MAX_PADDING = 1 << 30
"""How many more bytes an output may have than twice its inputs."""
NOWHERE = -1


class Body(NamedTuple):
    data: Bytes
    bounds: list[int]
    """Output n is `data[bounds[n] : bounds[n + 1]]`."""
    position: Column
    """Of each input section, or NOWHERE."""

    @property
    def view(self) -> memoryview:
        return self.data.data

    def of_output(self, number: int) -> memoryview:
        return self.view[self.bounds[number] : self.bounds[number + 1]]

    def put(self, section: int, contents: Buffer) -> None:
        if (start := self.position[section]) != NOWHERE:
            self.view[start : start + len(contents)] = contents


def refuse_huge(program: Program, size: int) -> None:
    if size > MAX_PADDING + 2 * int(program.sections.stored_size.sum()):
        raise error(
            "",
            f"the output would have {size} bytes, most of them padding; the limit for that is 1 GiB",
            "  are two sections far apart?",
        )


def build_body(program: Program, layout: Layout, made: Mapping[int, bytes]) -> Body:
    """The stage must be patched already. Sections that are not loaded are copied as they came."""
    sections, addresses = program.sections, layout.addresses
    body = _empty_body(program, layout)
    for section, contents in {**made, **addresses.merged.contents}.items():
        body.put(section, contents)
    is_copied = (body.position != NOWHERE) & (addresses.merged.base < 0) & (sections.file != NO_FILE)
    is_copied &= (sections.stored_size > 0) & (addresses.size > 0)
    _copy_from_stage(body, layout, np.flatnonzero(is_copied & (addresses.stage.size > 0)))
    unloaded, view = np.flatnonzero(is_copied & (addresses.stage.size == 0)), body.view
    for start, piece in zip(body.position[unloaded].tolist(), sections.contents(unloaded), strict=True):
        view[start : start + len(piece)] = piece
    for number, placed in enumerate(layout.placed):
        if (placed.data or placed.fills) and body.of_output(number):
            _write_script_bytes(body, layout, number)
    return body


def _empty_body(program: Program, layout: Layout) -> Body:
    sizes = [placed.size * output.is_stored for output, placed in layout.outputs]
    refuse_huge(program, sum(sizes))
    bounds, output_of, members = running_total(column(sizes)), layout.plan.output_of, join(layout.plan.runs)
    members = members[column(sizes)[output_of[members]] > 0]
    position = np.full(len(program.sections), NOWHERE)
    position[members] = (
        layout.addresses.start[members] + (bounds[:-1] - layout.output_starts)[output_of[members]]
    )
    return Body(np.zeros(bounds[-1], np.uint8), bounds.tolist(), position)


def _copy_from_stage(body: Body, layout: Layout, members: Column) -> None:
    addresses = layout.addresses
    source, target = addresses.cuts.apply(addresses.stage.data).data, body.view
    starts = addresses.cuts.moved(addresses.stage.start[members])
    for start, at, size in rows_of(starts, body.position[members], addresses.size[members]):
        target[at : at + size] = source[start : start + size]


def _write_script_bytes(body: Body, layout: Layout, number: int) -> None:
    placed, view = layout.placed[number], body.of_output(number)
    for offset, data in placed.data:
        view[offset : offset + len(data)] = data
    members, changes = (
        layout.plan.members_of(layout.plan.outputs[number]),
        [offset for offset, _ in placed.fills],
    )
    taken = [*rows_of(body.position[members] - body.bounds[number], layout.addresses.size[members])]
    taken += [(offset, len(data)) for offset, data in placed.data]
    # A change of pattern and the end both close a gap.
    taken += [(offset, 0) for offset in (*changes, placed.size)]
    start = 0
    for end, length in sorted(taken):
        if end > start and (in_force := bisect_right(changes, start)):
            pattern = placed.fills[in_force - 1][1]
            view[start:end] = (pattern * ((end - start) // len(pattern) + 1))[: end - start]
        start = end + length
