"""Which symbols the output exports, and which ones the loader may bind elsewhere."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Mask
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.symbols.versions import LOCAL_VERSION, Versions


class Exports(NamedTuple):
    """For each symbol."""

    exported: Mask
    preemptible: Mask


def compute_exports(
    options: Options, symbols: GlobalSymbols, versions: Versions, loaded: list[SharedFile]
) -> Exports:
    """`loaded` are the libraries of the running program. A program exports only what they could look up."""
    exported = symbols.defined & ~symbols.hidden & (versions.index_of != LOCAL_VERSION) & options.is_dynamic
    exported[symbols.local] = False
    if not (options.shared or options.export_dynamic):
        mentioned = symbols.find(name for file in loaded for name in (*file.imports, *file.exports))
        exported &= versions.listed | symbols.mask(mentioned)

    has_loader = options.shared or (options.is_dynamic and not options.no_interpreter)
    is_symbolic = np.full(len(exported), options.symbolic == "all" or bool(options.dynamic_lists))
    if options.symbolic == "functions":
        is_symbolic |= (symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_GNU_IFUNC)
    preemptible = ~symbols.defined | exported & (~is_symbolic | versions.listed) & options.shared
    return Exports(exported, preemptible & (symbols.visibility == elf.STV_DEFAULT) & has_loader)


def check_shlib_undefined(
    options: Options, symbols: GlobalSymbols, imports: Imports, exported: Mask
) -> list[Diagnostic]:
    """Only a library whose own libraries are all in the link can be judged."""
    is_allowed = options.shared if options.allow_shlib_undefined is None else options.allow_shlib_undefined
    if is_allowed or not imports.needed:
        return []
    sonames = {library.soname for library in imports.libraries}
    offered = {symbols.names[row].partition(b"@")[0] for row in np.flatnonzero(exported).tolist()}
    offered.update(*(library.file.defined_names() for library in imports.libraries))
    severity = "warning" if options.warn_unresolved else "error"
    return [
        Diagnostic(
            file.name, f"undefined symbol {display_name(name)}, which this library needs", (), severity
        )
        for file in (imports.libraries[index].file for index in imports.needed)
        if sonames.issuperset(file.dependencies)
        for name in file.required_imports
        if name not in offered
    ]
