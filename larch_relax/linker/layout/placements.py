"""Where the output sections are: by block while a pass runs, and as columns afterwards."""

from collections.abc import Sequence

import numpy as np

from larch_relax.columns import Column, Mask
from larch_relax.linker.layout.blocks import Block
from larch_relax.linker.passes.output_sections import OutputSections
from larch_relax.linker.script.values import MASK
from larch_relax.tuples import NamedTuple

ByOffset = list[tuple[int, bytes]]


class Placement(NamedTuple):
    """Of one output section."""

    address: int
    load_address: int
    size: int
    align: int
    is_kept: int
    skipped: int
    """How far alignment moved its start."""


class Parts(NamedTuple):
    """The output sections of a block, from its start."""

    offsets: Sequence[int]
    sizes: Sequence[int]


class ScriptBytes(NamedTuple):
    data: ByOffset
    """What BYTE, LONG and the like put there."""
    fills: ByOffset
    """The pattern for gaps from each offset on."""


class PlacedBlock(NamedTuple):
    block: Block
    first: Placement
    parts: Parts
    load_offsets: Sequence[int]
    """From the load address of the first."""

    def placement(self, plan: OutputSections, number: int) -> Placement:
        """Does not tell `skipped`."""
        first, part = self.first, number - self.block.first.number
        if not part:
            return first
        address = first.address + self.parts.offsets[part]
        load_address = first.load_address + self.load_offsets[part]
        size, align = self.parts.sizes[part], int(plan.align[number])
        return Placement(address & MASK, load_address & MASK, size, align, first.is_kept, 0)


class Placements(NamedTuple):
    """`Placement` as columns, by output section."""

    address: Column
    load_address: Column
    size: Column
    align: Column
    is_kept: Mask
    skipped: Column

    def of(self, number: int) -> Placement:
        return Placement._make(int(values[number]) & MASK for values in self)


def tabulate(plan: OutputSections, blocks: list[PlacedBlock]) -> Placements:
    firsts = np.array([placed.first for placed in blocks], np.uint64).view(np.int64)
    lengths = [placed.block.length for placed in blocks]
    columns = firsts.reshape(-1, len(Placement._fields)).T.repeat(lengths, axis=1)
    address, load_address, size, align, is_kept, skipped = columns
    for block, _, parts, load_offsets in blocks:
        if block.length > 1:
            rows = slice(block.first.number, block.first.number + block.length)
            offsets = np.asarray(parts.offsets)
            address[rows] += offsets
            load_address[rows] += np.asarray(load_offsets)
            size[rows], align[rows] = parts.sizes, plan.align[rows]
            skipped[rows][1:] = np.maximum(np.diff(offsets) - size[rows][:-1], 0)
    return Placements(address, load_address, size, align, is_kept != 0, skipped)
