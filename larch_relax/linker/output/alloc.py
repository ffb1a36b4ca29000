"""Applying relaxation and relocations to the SHF_ALLOC sections."""

from collections.abc import Iterable

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Bytes, Column
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.passes.eh_frame import EhFrame
from larch_relax.linker.relocate import Fixups
from larch_relax.relax.code import Code
from larch_relax.relax.patching import Patches, patch
from larch_relax.tuples import NamedTuple


class Patched(NamedTuple):
    """The contents with their patches, and nothing deleted yet. It is made a stretch at a time."""

    data: Bytes
    patches: list[Patches]
    """In the order in which they apply. The positions of each are sorted."""

    def between(self, start: int, end: int) -> Bytes:
        """No section may cross either end."""
        data = self.data[start:end].copy()
        for row, positions, values in self.patches:
            first, last = positions.searchsorted((start, end))
            if first < last:
                patch(data, row, positions[first:last] - start, values[first:last])
        return data


def with_cie_pointers(
    contents: Contents, eh_frame: EhFrame, layout: Layout, more: Iterable[Patches] = ()
) -> Patched:
    """Each FDE gets the new distance back to its CIE."""
    records, fdes = eh_frame.records, eh_frame.fdes
    addresses = layout.addresses.of(records.section, records.offset)
    distances = addresses[fdes] + 4 - addresses[records.cie[fdes]]
    return Patched(contents.data, [Patches(r.ABS_32, records.position[fdes] + 4, distances), *more])


def relocate_alloc(
    contents: Contents, eh_frame: EhFrame, layout: Layout, code: Code, words: Column, fixups: Fixups
) -> Patched:
    """`words` are the relaxed instructions."""
    changed = np.flatnonzero(words != code.word)
    instructions = Patches(r.ABS_32, code.position[changed], words[changed])
    return with_cie_pointers(contents, eh_frame, layout, [instructions, *fixups.patches()])
