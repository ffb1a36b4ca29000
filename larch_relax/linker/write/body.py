"""The bytes of all output sections, in one buffer."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Bytes, Column, column, join, rows_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.files import Buffer
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import NO_FILE

MAX_PADDING = 1 << 30
"""How many more bytes an output may have than its inputs."""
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
    stored = program.sections.size[program.sections.type != elf.SHT_NOBITS].sum()
    if size > MAX_PADDING + 2 * int(stored):
        raise error(
            "",
            f"the output would have {size} bytes, most of them padding; the limit for that is 1 GiB",
            "  are two sections far apart?",
        )


def build_body(program: Program, layout: Layout, made: Mapping[int, bytes]) -> Body:
    """The stage must be patched already. Sections that are not loaded are copied as they came."""
    sections, addresses, plan = program.sections, layout.addresses, layout.plan
    sizes = [
        placed.size * (output.type != elf.SHT_NOBITS)
        for output, placed in zip(plan.outputs, layout.placed, strict=True)
    ]
    refuse_huge(program, sum(sizes))
    bounds = running_total(column(sizes))
    shifts = bounds[:-1] - layout.output_starts
    members = join(plan.runs)
    members = members[column(sizes)[plan.output_of[members]] > 0]
    position = np.full(len(sections), NOWHERE)
    position[members] = addresses.start[members] + shifts[plan.output_of[members]]
    body = Body(np.zeros(bounds[-1], np.uint8), bounds.tolist(), position)

    replaced = {**made, **addresses.merged.contents}
    for section, contents in replaced.items():
        body.put(section, contents)
    copied = members[(addresses.merged.base[members] < 0) & (sections.file[members] != NO_FILE)]
    copied = copied[(sections.type[copied] != elf.SHT_NOBITS) & (addresses.size[copied] > 0)]
    is_staged = addresses.stage.size[copied] > 0
    _copy_from_stage(body, layout, copied[is_staged])
    view = body.view
    for start, piece in zip(
        position[copied[~is_staged]].tolist(), sections.contents(copied[~is_staged]), strict=True
    ):
        view[start : start + len(piece)] = piece
    for number, placed in enumerate(layout.placed):
        if sizes[number] and (placed.data or placed.fills):
            _write_script_bytes(body, layout, number)
    return body


def _copy_from_stage(body: Body, layout: Layout, members: Column) -> None:
    addresses = layout.addresses
    source, target = addresses.cuts.apply(addresses.stage.data).data, body.view
    starts = addresses.cuts.moved(addresses.stage.start[members])
    for start, at, size in rows_of(starts, body.position[members], addresses.size[members]):
        target[at : at + size] = source[start : start + size]


def _write_script_bytes(body: Body, layout: Layout, number: int) -> None:
    placed, output, view = layout.placed[number], layout.plan.outputs[number], body.of_output(number)
    for offset, data in placed.data:
        view[offset : offset + len(data)] = data
    members = layout.plan.members_of(output)
    changes = [offset for offset, _ in placed.fills]
    starts = join(
        [
            body.position[members] - body.bounds[number],
            column([offset for offset, _ in placed.data] + changes + [placed.size]),
        ]
    )
    lengths = join(
        [
            layout.addresses.size[members],
            column([len(data) for _, data in placed.data] + [0] * (len(changes) + 1)),
        ]
    )
    order = np.lexsort((lengths, starts))
    gap_ends = starts[order]
    gap_starts = join([column([0]), np.maximum.accumulate(gap_ends + lengths[order])[:-1]])
    real = gap_ends > gap_starts
    for start, end in rows_of(gap_starts[real], gap_ends[real]):
        if in_force := bisect_right(changes, start):
            pattern = placed.fills[in_force - 1][1]
            view[start:end] = (pattern * ((end - start) // len(pattern) + 1))[: end - start]
