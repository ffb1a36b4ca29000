"""Naming a position by the function around it or, in code that declares none, by the label before it."""

import numpy as np

from larch_relax.columns import Column, join, mask_of
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import entry_names
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.symbols.table import GlobalSymbols, named_local_keys


class Functions:
    def __init__(self, sections: InputSections, symbols: GlobalSymbols, contents: Contents) -> None:
        entries = symbols.local_entries(sections, named_local_keys(sections, symbols))
        names = [*entry_names(sections, entries), *symbols.names]
        section = join([entries.section, symbols.section[:-1]])
        value = join([entries.record["st_value"], symbols.value[:-1]])
        kind = join([entries.record["st_info"] & 0xF, symbols.type[:-1]])
        is_function = (kind == elf.STT_FUNC) | (kind == elf.STT_GNU_IFUNC)
        is_label = (kind == elf.STT_NOTYPE) & ~mask_of(len(sections), section[is_function])[section]
        rows = np.flatnonzero((contents.size[section] > 0) & (is_function | is_label))
        positions = contents.positions(section[rows], value[rows])
        order = np.argsort(positions, kind="stable")
        self._positions, self._sections = positions[order], np.append(-1, section[rows[order]])
        self.names = [b"(no function)", *(names[row] for row in rows[order].tolist())]

    def at(self, sections: Column, positions: Column) -> Column:
        """Indices in `names`."""
        found = np.searchsorted(self._positions, positions, "right")
        return np.where(self._sections[found] == sections, found, 0)
