"""Which symbols the output exports, and which ones the loader may bind elsewhere."""

import numpy as np

from larch_relax.columns import Mask
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.symver import is_hidden_version
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.symbols.versions import LOCAL_VERSION, Versions
from larch_relax.tuples import NamedTuple


class Exports(NamedTuple):
    """For each symbol."""

    exported: Mask
    preemptible: Mask


def visible_symbols(symbols: GlobalSymbols, versions: Versions) -> Mask:
    """What a shared library would export."""
    visible: Mask = symbols.defined & ~symbols.hidden & (versions.index_of != LOCAL_VERSION)
    visible[symbols.local] = False
    return visible


def compute_exports(
    options: Options,
    symbols: GlobalSymbols,
    versions: Versions,
    imports: Imports,
    loaded: dict[bytes, SharedFile],
) -> Exports:
    """A program exports what the loaded libraries import, and what it overrides of those that it names."""
    exported = visible_symbols(symbols, versions) & options.is_dynamic
    if not (options.shared or options.export_dynamic):
        mentions = [file.import_indices for file in loaded.values()]
        mentions += (library.file.exports for library in imports.libraries)
        exported &= versions.listed | _mentioned(symbols, mentions)

    is_symbolic = np.full(len(exported), bool(options.symbolic))
    if "functions" in (options.symbolic or ""):
        is_symbolic &= (symbols.type == elf.STT_FUNC) | (symbols.type == elf.STT_GNU_IFUNC)
    if "non-weak" in (options.symbolic or ""):
        is_symbolic &= symbols.binding != elf.STB_WEAK
    is_symbolic |= options.binds_unlisted
    # Only the loader can make a STB_GNU_UNIQUE object one for the whole process.
    is_symbolic &= ~versions.listed & (symbols.binding != elf.STB_GNU_UNIQUE)
    preemptible = ~symbols.defined | exported & ~is_symbolic & options.shared
    if options.dynamic_undefined_weak is False:
        preemptible &= symbols.defined | symbols.required | imports.imported
    return Exports(exported, preemptible & (symbols.visibility == elf.STV_DEFAULT) & options.has_loader)


def _mentioned(symbols: GlobalSymbols, mentions: list[dict[bytes, int]]) -> Mask:
    """A library's `f` stands for each hidden version of the program's."""
    defined = set(symbols.names_at(np.flatnonzero(symbols.defined[:-1]))) if mentions else set()
    names = {name for own in mentions for name in own.keys() & defined}
    versioned = [symbols.names[row] for row in symbols.versions() if is_hidden_version(symbols.names[row])]
    names.update(name for name in versioned if any(name.partition(b"@")[0] in own for own in mentions))
    return symbols.mask(symbols.find(names))


def check_shlib_undefined(
    options: Options, symbols: GlobalSymbols, loaded: dict[bytes, SharedFile], exported: Mask
) -> list[Diagnostic]:
    """A library is excused if one that it needs, however indirectly, cannot be found."""
    if not (loaded and options.checks_shlib_undefined):
        return []
    missing = {name for file in loaded.values() for name in file.required_imports}
    missing.difference_update(options.ignored_undefined, symbols.plain_names_at(np.flatnonzero(exported)))
    for file in loaded.values():
        missing -= file.exports.keys() & missing
    for file in loaded.values() if missing else ():
        missing.difference_update(file.other_definitions)
    severity = "warning" if options.warn_unresolved else "error"
    return [
        Diagnostic(
            file.name, f"undefined symbol {display_name(name)}, which this library needs", (), severity
        )
        for file in loaded.values()
        if not missing.isdisjoint(file.required_imports) and _is_complete(file, loaded)
        for name in file.required_imports
        if name in missing
    ]


def _is_complete(file: SharedFile, loaded: dict[bytes, SharedFile]) -> bool:
    names = list(file.dependencies)
    for name in names:
        if name not in loaded:
            return False
        names += set(loaded[name].dependencies).difference(names)
    return True
