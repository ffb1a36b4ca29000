"""Applying relaxation and relocations to the SHF_ALLOC sections."""

from collections.abc import Iterable

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, flatnonzero
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.passes.eh_frame import EhFrame
from larch_relax.linker.relocate import Fixups
from larch_relax.relax.code import Code
from larch_relax.relax.patching import Patched, Patches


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
    changed = flatnonzero(words != code.word)
    instructions = Patches(r.ABS_32, code.position[changed], words[changed])
    return with_cie_pointers(contents, eh_frame, layout, [instructions, *fixups.patches()])
