"""Giving each common symbol a section of its own."""

import numpy as np

from larch_relax.columns import rows_of
from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.linker.resolve.entries import COMMON
from larch_relax.linker.resolve.sections import (
    COMMON_NAME,
    MAX_ALIGNMENT,
    MAX_SECTION_SIZE,
    THREAD_COMMON_NAME,
    Sections,
)
from larch_relax.linker.resolve.symbols import Symbols, display_name
from larch_relax.linker.resolve.synthetic import Template

_VARIABLE = Template(COMMON_NAME, elf.SHT_NOBITS, elf.SHF_ALLOC | elf.SHF_WRITE)
_THREAD_LOCAL = Template(THREAD_COMMON_NAME, elf.SHT_NOBITS, _VARIABLE.flags | elf.SHF_TLS)


def allocate_commons(sections: Sections, symbols: Symbols, order: str | None) -> Sections:
    """Until here, a common symbol's value is its alignment."""
    commons = np.flatnonzero(symbols.section == COMMON)
    if not len(commons):
        return sections
    if order:
        direction = 1 if order == "ascending" else -1
        commons = commons[np.argsort(direction * symbols.value[commons], kind="stable")]
    aligns, sizes, is_tls = (
        symbols.value[commons],
        symbols.size[commons],
        symbols.type[commons] == elf.STT_TLS,
    )
    is_sound = (aligns >= 0) & (aligns <= MAX_ALIGNMENT) & (aligns & (aligns - 1) == 0)
    for symbol in commons[~is_sound | (sizes < 0) | (sizes > MAX_SECTION_SIZE)].tolist():
        message = f"common symbol {display_name(symbols.names[symbol])} has a bad size or alignment"
        raise error(sections.objects[symbols.file[symbol]].label, message)
    rows = [
        (_THREAD_LOCAL if tls else _VARIABLE)._replace(align=align or 1)
        for align, tls in rows_of(aligns, is_tls)
    ]
    symbols.section[commons], symbols.value[commons] = len(sections) + np.arange(len(commons)), 0
    symbols.type[commons[~is_tls]] = elf.STT_OBJECT
    return sections.extended(rows, symbols.file[commons].tolist(), sizes.tolist())
