"""Applying relaxation and relocations to the SHF_ALLOC sections."""

import numpy as np

from larch_relax.columns import Bytes, Column
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.passes.eh_frame import EhFrame
from larch_relax.linker.relocate import Fixups
from larch_relax.relax.code import Code
from larch_relax.relax.patching import write_words


def with_cie_pointers(contents: Contents, eh_frame: EhFrame, layout: Layout) -> Bytes:
    """A copy of the contents in which each FDE has the new distance back to its CIE."""
    data, records, fdes = contents.data.copy(), eh_frame.records, eh_frame.fdes
    addresses = layout.addresses.of(records.section, records.offset)
    write_words(data, records.position[fdes] + 4, addresses[fdes] + 4 - addresses[records.cie[fdes]])
    return data


def relocate_alloc(
    contents: Contents, eh_frame: EhFrame, layout: Layout, code: Code, words: Column, fixups: Fixups
) -> Bytes:
    """A patched copy of the contents, with nothing deleted yet. `words` are the relaxed instructions."""
    data, changed = with_cie_pointers(contents, eh_frame, layout), np.flatnonzero(words != code.word)
    write_words(data, code.position[changed], words[changed])
    fixups.apply(data)
    return data
