"""Symbol versions: .gnu.version, .gnu.version_d and .gnu.version_r."""

import numpy as np

from larch_relax.columns import Column, column, flatnonzero, number_distinct, starts_of
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import StringTable
from larch_relax.linker.input.shared import VERSION_HIDDEN
from larch_relax.linker.options.model import Options
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.symver import is_hidden_version
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.symbols.versions import FIRST_NAMED_VERSION, GLOBAL_VERSION, Versions
from larch_relax.linker.synthetic.hashes import sysv_hashes
from larch_relax.linker.synthetic.section import SyntheticSections, fixed

_VER_FLG_BASE = 1
_GLIBC_KNOWS_RELR = b"GLIBC_ABI_DT_RELR"


def version_sections(
    options: Options,
    symbols: GlobalSymbols,
    imports: Imports,
    versions: Versions,
    rows: Column,
    has_relr: bool,
    dynstr: StringTable,
) -> SyntheticSections:
    """`rows` are the dynamic symbols. Adds the versions' names to `dynstr`."""
    libraries, numbers = imports.libraries, dict[tuple[bytes, bytes], int]()

    def need(library: int, name: bytes) -> int:
        number = FIRST_NAMED_VERSION + len(versions.defined) + len(numbers)
        return numbers.setdefault((libraries[library].soname, name), number)

    versym = np.where(symbols.defined[rows], versions.index_of[rows], GLOBAL_VERSION)
    hidden = symbols.find(filter(is_hidden_version, symbols.names_at(symbols.versioned)))
    versym[(symbols.mask(hidden) & symbols.defined)[rows]] |= VERSION_HIDDEN
    taken = flatnonzero((imports.imported & ~symbols.defined)[rows])
    homes, indices = imports.library[rows[taken]], imports.library_symbol[rows[taken]]
    tables = [library.file.versions for library in libraries]
    starts = starts_of(column(list(map(len, tables))))
    theirs = np.concatenate([np.zeros(0, np.uint16), *tables])[starts[homes] + indices]
    firsts, kinds = number_distinct(homes << 16 | theirs)
    ours = np.full(len(firsts), GLOBAL_VERSION)
    for first in np.sort(firsts).tolist():
        if name := libraries[homes[first]].file.version_of(indices[first]):
            ours[kinds[first]] = need(homes[first], name)
    versym[taken] = ours[kinds]
    for library in imports.needed:
        # Makes a loader that would ignore DT_RELR refuse the file instead.
        if has_relr and _GLIBC_KNOWS_RELR in libraries[library].file.version_names.values():
            need(library, _GLIBC_KNOWS_RELR)
    needed: dict[bytes, dict[bytes, int]] = {}
    for (soname, name), number in numbers.items():
        needed.setdefault(soname, {})[name] = number

    sections: SyntheticSections = {}
    if versions.defined or needed:
        sections[Synthetic.VERSYM] = fixed(np.append(0, versym).astype("<u2").tobytes())
    if versions.defined:
        chains = [[options.base_version], *([version.name, *version.parents] for version in versions.defined)]
        sections[Synthetic.VERDEF] = fixed(_verdef(options.layouts, chains, dynstr), info=len(chains))
    if needed:
        sections[Synthetic.VERNEED] = fixed(_verneed(options.layouts, needed, dynstr), info=len(needed))
    return sections


def _verdef(layouts: Layouts, chains: list[list[bytes]], dynstr: StringTable) -> bytes:
    """Each chain is a version's name, and then those of its parents."""
    verdef, verdaux = map(layouts.record, ("Verdef", "Verdaux"))
    table, hashes = [], sysv_hashes([names[0] for names in chains]).tolist()
    for number, names in enumerate(chains, start=1):
        table.append(
            verdef.pack(
                vd_version=1,
                vd_flags=_VER_FLG_BASE * (number == 1),
                vd_ndx=number,
                vd_cnt=len(names),
                vd_hash=hashes[number - 1],
                vd_aux=verdef.size,
                vd_next=(verdef.size + verdaux.size * len(names)) * (number < len(chains)),
            )
        )
        for position, name in enumerate(names, start=1):
            table.append(
                verdaux.pack(vda_name=dynstr.add(name), vda_next=verdaux.size * (position < len(names)))
            )
    return b"".join(table)


def _verneed(layouts: Layouts, needed: dict[bytes, dict[bytes, int]], dynstr: StringTable) -> bytes:
    verneed, vernaux = map(layouts.record, ("Verneed", "Vernaux"))
    table = []
    for number, (soname, versions) in enumerate(needed.items(), start=1):
        size = (verneed.size + vernaux.size * len(versions)) * (number < len(needed))
        file = dynstr.add(soname)
        table.append(
            verneed.pack(vn_version=1, vn_cnt=len(versions), vn_file=file, vn_aux=verneed.size, vn_next=size)
        )
        hashes = sysv_hashes(list(versions)).tolist()
        for position, (name, index) in enumerate(versions.items()):
            size, offset = vernaux.size * (position + 1 < len(versions)), dynstr.add(name)
            table.append(
                vernaux.pack(vna_hash=hashes[position], vna_other=index, vna_name=offset, vna_next=size)
            )
    return b"".join(table)
