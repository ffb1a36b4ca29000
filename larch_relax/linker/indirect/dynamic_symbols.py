"""The dynamic symbol table, with its names, versions and hash tables. None of it depends on addresses."""

import os
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, column, join, mask_of
from larch_relax.elf.writer import StringTable
from larch_relax.linker.indirect.hashes import (
    gnu_bucket_count,
    gnu_hashes,
    gnu_table,
    sysv_hashes,
    sysv_table,
)
from larch_relax.linker.indirect.stubs import Stubs
from larch_relax.linker.load.libraries import VERSION_HIDDEN
from larch_relax.linker.resolve.linkage import Linkage
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.resolve.versioning import GLOBAL_VERSION

_VERSION_IS_BASE = 1
_GLIBC_KNOWS_RELR = b"GLIBC_ABI_DT_RELR"


class DynamicSymbols(NamedTuple):
    rows: Column
    """The symbols, behind the null one."""
    name_offsets: Column
    strings: StringTable
    contents: dict[Made, bytes]
    definition_count: int
    need_count: int


def plan_dynamic_symbols(
    program: Program, linkage: Linkage, stubs: Stubs, used: Column, has_relr: bool
) -> DynamicSymbols:
    """`used` are the symbols that dynamic relocations name."""
    symbols, options = program.symbols, program.options
    has_address = linkage.exported | (linkage.imported & (stubs.stand_in != 0))
    unhashed, hashed = np.flatnonzero(mask_of(len(symbols), used) & ~has_address), np.flatnonzero(has_address)
    hashes = gnu_hashes(_plain_names(program, hashed))
    by_bucket = np.argsort(hashes % gnu_bucket_count(len(hashes)), kind="stable")
    rows = join([unhashed, hashed[by_bucket]])
    names, strings = _plain_names(program, rows), StringTable()
    name_offsets = column([strings.add(name) for name in names])

    contents = {}
    if options.hash_style != "sysv":
        contents[Made.GNU_HASH] = gnu_table(
            hashes[by_bucket], 1 + len(unhashed), program.sections.layouts.bits
        )
    if options.hash_style != "gnu":
        contents[Made.HASH] = sysv_table([b"", *names])
    versions, needs = _number_versions(program, linkage, rows, has_relr)
    if linkage.versions or needs:
        contents[Made.VERSYM] = np.array([0, *versions], "<u2").tobytes()
    if linkage.versions:
        contents[Made.VERDEF] = _definitions(program, linkage, strings)
    if needs:
        contents[Made.VERNEED] = _needs(program, needs, strings)
    return DynamicSymbols(rows, name_offsets, strings, contents, len(linkage.versions) + 1, len(needs))


def _plain_names(program: Program, rows: Column) -> list[bytes]:
    return [program.symbols.names[row].partition(b"@")[0] for row in rows.tolist()]


def _number_versions(
    program: Program, linkage: Linkage, rows: Column, has_relr: bool
) -> tuple[list[int], dict[int, dict[bytes, int]]]:
    """Each symbol's version, and for each library the versions needed of it."""
    libraries, numbers = program.inputs.libraries, dict[tuple[int, bytes], int]()

    def need(library: int, name: bytes) -> int:
        return numbers.setdefault((library, name), 2 + len(linkage.versions) + len(numbers))

    versions = []
    for row, library in zip(rows.tolist(), linkage.library[rows].tolist(), strict=True):
        if linkage.exported[row]:
            versions.append(int(linkage.version[row]) | VERSION_HIDDEN * (b"@" in program.symbols.names[row]))
        else:
            name = libraries[library].version_of(linkage.library_symbol[row]) if library >= 0 else None
            versions.append(need(library, name) if name else GLOBAL_VERSION)
    for library in linkage.needed:
        # Makes a loader that would ignore DT_RELR refuse the file instead.
        if has_relr and _GLIBC_KNOWS_RELR in libraries[library].version_names.values():
            need(library, _GLIBC_KNOWS_RELR)
    needs: dict[int, dict[bytes, int]] = {}
    for (library, name), number in numbers.items():
        needs.setdefault(library, {})[name] = number
    return versions, needs


def _definitions(program: Program, linkage: Linkage, strings: StringTable) -> bytes:
    definition, auxiliary = map(program.sections.layouts.record, ("Verdef", "Verdaux"))
    own_name = os.fsencode(program.options.soname or os.path.basename(program.options.output or "a.out"))
    chains = [[own_name], *([version.name, *version.parents] for version in linkage.versions)]
    hashes = sysv_hashes([names[0] for names in chains]).tolist()
    table = []
    for number, names in enumerate(chains, start=1):
        table.append(
            definition.pack(
                vd_version=1,
                vd_flags=_VERSION_IS_BASE * (number == 1),
                vd_ndx=number,
                vd_cnt=len(names),
                vd_hash=hashes[number - 1],
                vd_aux=definition.size,
                vd_next=(definition.size + auxiliary.size * len(names)) * (number < len(chains)),
            )
        )
        for position, name in enumerate(names, start=1):
            table.append(
                auxiliary.pack(vda_name=strings.add(name), vda_next=auxiliary.size * (position < len(names)))
            )
    return b"".join(table)


def _needs(program: Program, needs: dict[int, dict[bytes, int]], strings: StringTable) -> bytes:
    need, auxiliary = map(program.sections.layouts.record, ("Verneed", "Vernaux"))
    table = []
    for number, (library, versions) in enumerate(needs.items(), start=1):
        table.append(
            need.pack(
                vn_version=1,
                vn_cnt=len(versions),
                vn_file=strings.add(program.inputs.libraries[library].soname),
                vn_aux=need.size,
                vn_next=(need.size + auxiliary.size * len(versions)) * (number < len(needs)),
            )
        )
        hashes = sysv_hashes(list(versions)).tolist()
        for position, (name, index) in enumerate(versions.items()):
            following = auxiliary.size * (position + 1 < len(versions))
            table.append(
                auxiliary.pack(
                    vna_hash=hashes[position], vna_other=index, vna_name=strings.add(name), vna_next=following
                )
            )
    return b"".join(table)
