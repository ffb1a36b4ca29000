"""--just-symbols: the addresses of another program, such as a ROM, without its contents."""

import numpy as np

from larch_relax.columns import rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.files import FileData
from larch_relax.linker.script.syntax import Assignment, Statement
from larch_relax.linker.script.values import MASK


def read_just_symbols(path: str, data: FileData) -> list[Statement]:
    symbols = ElfFile(path, data).symbols
    rows = np.flatnonzero((symbols.binding != elf.STB_LOCAL) & (symbols.section != 0))
    pairs = zip(symbols.names(rows), rows_of(symbols.value[rows]), strict=True)
    return [Assignment(path, name, value & MASK, provide=True) for name, (value,) in pairs if name != b"."]
