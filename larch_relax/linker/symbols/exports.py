"""Which symbols the output exports, and which ones the loader may bind elsewhere."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Mask
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.shared import Library, SharedFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.symbols.versions import LOCAL_VERSION, Versions


class Exports(NamedTuple):
    """For each symbol."""

    exported: Mask
    preemptible: Mask


def compute_exports(
    options: Options,
    symbols: GlobalSymbols,
    versions: Versions,
    libraries: list[Library],
    loaded: dict[bytes, SharedFile],
) -> Exports:
    """A program exports what the loaded libraries import, and what it overrides of those that it names."""
    exported = symbols.defined & ~symbols.hidden & (versions.index_of != LOCAL_VERSION) & options.is_dynamic
    exported[symbols.local] = False
    if not (options.shared or options.export_dynamic):
        imported = symbols.find(name for file in loaded.values() for name in file.imports)
        overridden = symbols.find(name for library in libraries for name in library.file.exports)
        exported &= versions.listed | symbols.mask(imported) | symbols.mask(overridden)

    is_symbolic = np.full(len(exported), options.symbolic == "all" or bool(options.dynamic_lists))
    if options.symbolic == "functions":
        is_symbolic |= (symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_GNU_IFUNC)
    # Only the loader can make a STB_GNU_UNIQUE object one for the whole process.
    is_symbolic &= ~versions.listed & (symbols.binding != elf.STB_GNU_UNIQUE)
    preemptible = ~symbols.defined | exported & ~is_symbolic & options.shared
    return Exports(exported, preemptible & (symbols.visibility == elf.STV_DEFAULT) & options.has_loader)


def check_shlib_undefined(
    options: Options, symbols: GlobalSymbols, loaded: dict[bytes, SharedFile], exported: Mask
) -> list[Diagnostic]:
    """A library is excused if one that it needs, however indirectly, cannot be found."""
    if not (loaded and options.checks_shlib_undefined):
        return []
    offered = {symbols.names[row].partition(b"@")[0] for row in np.flatnonzero(exported).tolist()}
    offered.update(*(file.defined_names for file in loaded.values()))
    severity = "warning" if options.warn_unresolved else "error"
    return [
        Diagnostic(
            file.name, f"undefined symbol {display_name(name)}, which this library needs", (), severity
        )
        for file in loaded.values()
        if not offered.issuperset(file.required_imports) and _is_complete(file, loaded)
        for name in file.required_imports
        if name not in offered
    ]


def _is_complete(file: SharedFile, loaded: dict[bytes, SharedFile]) -> bool:
    names = list(file.dependencies)
    for name in names:
        if name not in loaded:
            return False
        names += set(loaded[name].dependencies).difference(names)
    return True
