"""Common symbols. Each that stays gets a NOBITS section of its own, which scripts know as COMMON."""

import numpy as np

from larch_relax.columns import column
from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.linker.input.sections import MAX_ALIGNMENT, MAX_SECTION_SIZE, InputSections
from larch_relax.linker.input.shared import Library
from larch_relax.linker.options.model import Options
from larch_relax.linker.section_ids import COMMON, UNDEF, NewSection
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.table import GlobalSymbols

_VARIABLE = NewSection(b"COMMON", elf.SHT_NOBITS, elf.SHF_ALLOC | elf.SHF_WRITE)
_THREAD_LOCAL = NewSection(b".tcommon", elf.SHT_NOBITS, _VARIABLE.flags | elf.SHF_TLS)


def allocate_commons(
    options: Options, sections: InputSections, symbols: GlobalSymbols
) -> tuple[InputSections, GlobalSymbols]:
    """Gives each common symbol a section. Before that, its `value` is its alignment, as in the object."""
    commons = np.flatnonzero(symbols.section == COMMON)
    if not len(commons) or (options.relocatable and not options.define_common):
        return sections, symbols
    if options.inhibit_common:
        return sections, symbols.updated(commons, section=UNDEF, value=0, size=0)
    direction = {"ascending": 1, "descending": -1, None: 0}[options.sort_common]
    commons = commons[np.argsort(direction * symbols.value[commons], kind="stable")]
    is_tls, size, align = symbols.type[commons] == elf.STT_TLS, symbols.size[commons], symbols.value[commons]
    is_bad = (align < 0) | (align > MAX_ALIGNMENT) | (align & (align - 1) != 0)
    for symbol in commons[is_bad | (size < 0) | (size > MAX_SECTION_SIZE)].tolist():
        message = f"common symbol {display_name(symbols.names[symbol])} has a bad size or alignment"
        raise error(sections.objects[symbols.file[symbol]].name, message)
    members = {"size": size, "align": np.maximum(align, 1), "file": symbols.file[commons]}
    added = sections.appended([_VARIABLE, _THREAD_LOCAL], column(is_tls), **members)
    ids, types = len(sections) + np.arange(len(commons)), np.where(is_tls, elf.STT_TLS, elf.STT_OBJECT)
    return added, symbols.updated(commons, section=ids, value=0, type=types)


def resolve_commons_with_libraries(symbols: GlobalSymbols, libraries: list[Library]) -> GlobalSymbols:
    """A common symbol gives way to a library's initialised variable, as for Fortran's BLOCK DATA.

    Otherwise it stays, but must be large enough for each library that will use it in place of its own.
    """
    if not libraries:
        return symbols
    size, imported = symbols.size.copy(), []
    commons = set(symbols.names_at(np.flatnonzero((symbols.section == COMMON) & ~symbols.hidden)))
    homes: dict[bytes, list[Library]] = {}
    for library in libraries:
        for name in library.file.exports.keys() & commons:
            homes.setdefault(name, []).append(library)
    for name, defining in homes.items():
        row = symbols.ids[name]
        for file in (library.file for library in defining):
            if file.types[file.exports[name]] not in (elf.STT_FUNC, elf.STT_GNU_IFUNC):
                size[row] = max(size[row], file.dynamic_symbols.size[file.exports[name]])
        first = next((library.file for library in defining if library.was_used), None)
        if first and first.overrides_common(name) and symbols.visibility[row] == elf.STV_DEFAULT:
            imported.append(row)
    return symbols._replace(size=size).updated(column(imported), section=UNDEF, value=0, size=0)
