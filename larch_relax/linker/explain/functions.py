"""Naming a position by the function around it or, in code that declares none, by the label before it."""

import numpy as np

from larch_relax.columns import Column, join, mask_of
from larch_relax.elf import constants as elf
from larch_relax.linker.resolve.entries import entry_names
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.select.stage import Stage
from larch_relax.linker.write.symtab import named_local_keys


class Functions:
    def __init__(self, program: Program, stage: Stage) -> None:
        sections, symbols = program.sections, program.symbols
        entries = symbols.local_entries(sections, named_local_keys(program))
        names = [*entry_names(sections, entries), *symbols.names]
        section = join([entries.section, symbols.section[:-1]])
        value = join([entries.record["st_value"], symbols.value[:-1]])
        kind = join([entries.record["st_info"] & 0xF, symbols.type[:-1]])
        is_function = (kind == elf.STT_FUNC) | (kind == elf.STT_GNU_IFUNC)
        stands_in = (kind == elf.STT_NOTYPE) & ~mask_of(len(sections), section[is_function])[section]
        rows = np.flatnonzero((stage.size[section] > 0) & (is_function | stands_in))
        positions = stage.positions(section[rows], value[rows])
        order = np.argsort(positions, kind="stable")
        self._positions, self._sections = positions[order], np.append(-1, section[rows[order]])
        self.names = [b"(no function)", *(names[row] for row in rows[order].tolist())]

    def at(self, sections: Column, positions: Column) -> Column:
        """Indices in `names`."""
        found = np.searchsorted(self._positions, positions, "right")
        return np.where(self._sections[found] == sections, found, 0)
