""".llvm_addrsig: the compiler's own list of the symbols whose address must be unique."""

import numpy as np

from larch_relax.columns import Column, Mask, Runs, column, mask_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import read_entries
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.patching import read_uleb128
from larch_relax.tuples import NamedTuple


class Addrsig(NamedTuple):
    has_table: Mask
    """For each file."""
    significant: Column
    """The sections of the symbols that are listed."""


def read_addrsig(sections: InputSections, symbols: GlobalSymbols) -> Addrsig:
    # A tool that renumbers symbols without knowing the table leaves its sh_link at 0.
    tables = np.flatnonzero((sections.type == elf.SHT_LLVM_ADDRSIG) & (sections.link != 0))
    data = np.frombuffer(b"".join(sections.contents(tables)), np.uint8)
    bounds = running_total(sections.size[tables])
    filled = np.flatnonzero(sections.size[tables])
    sections.refuse(tables[filled[data[bounds[filled + 1] - 1] > 0x7F]], "its last number does not end")
    starts = np.flatnonzero(np.roll(data, 1) <= 0x7F)
    indices, owners = read_uleb128(data, starts)[0], tables[np.searchsorted(bounds, starts, "right") - 1]
    counts = column([len(file.symtab) for file in sections.objects])[sections.file[owners]]
    sections.refuse(owners[(indices < 0) | (indices >= counts)], "it names a symbol that does not exist")

    files = Runs.of(sections.file[owners])
    homes = read_entries(sections, files, indices).section
    _, keys, global_rows = symbols.keys_of(files, indices)
    homes[global_rows] = symbols.section[keys[global_rows]]
    return Addrsig(mask_of(len(sections.objects), sections.file[tables]), homes[homes >= 0])
