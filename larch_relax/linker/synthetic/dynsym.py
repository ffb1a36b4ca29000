"""The dynamic symbol table, with its hash tables."""

from itertools import compress

import numpy as np

from larch_relax.columns import Column, Mask, flatnonzero, join, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import StringTable
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.layout.symbol_values import OutputSymbols, SymbolEncoder
from larch_relax.linker.options.model import Options
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.symbols.versions import Versions
from larch_relax.linker.synthetic.dynrel import NO_SYMBOL, DynamicRelocs
from larch_relax.linker.synthetic.hashes import (
    gnu_bucket_count,
    gnu_hashes,
    gnu_table,
    sysv_hashes,
    sysv_table,
)
from larch_relax.linker.synthetic.redirect import Redirection
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections, fixed
from larch_relax.tuples import NamedTuple


class Dynsym(NamedTuple):
    rows: Column
    """The symbols, behind the null one."""
    first_hashed: int
    hashes: Column
    """The GNU hashes of the symbols that the loader can find here."""

    def index_of(self, symbols: GlobalSymbols) -> Column:
        """For each symbol, and then for NO_SYMBOL."""
        indices = np.zeros(symbols.local + 2, np.int64)
        indices[self.rows] = 1 + np.arange(len(self.rows))
        return indices


def choose_dynamic_symbols(
    symbols: GlobalSymbols, exported: Mask, imported: Mask, redirection: Redirection, relocs: DynamicRelocs
) -> Dynsym:
    """.gnu.hash wants the symbols that have an address last, and sorted by bucket."""
    has_address = exported | imported & (redirection.canonical_section != 0)
    unhashed = flatnonzero(symbols.mask(relocs.symbol[relocs.symbol != NO_SYMBOL]) & ~has_address)
    hashed = flatnonzero(has_address)
    hashes = gnu_hashes(symbols.plain_names_at(hashed))
    by_bucket = np.argsort(hashes % gnu_bucket_count(len(hashes)), kind="stable")
    rows = join([unhashed, hashed[by_bucket]])
    return Dynsym(rows, 1 + len(unhashed), hashes[by_bucket])


def dynsym_sections(
    options: Options,
    symbols: GlobalSymbols,
    versions: Versions,
    output_symbols: OutputSymbols,
    redirection: Redirection,
    dynsym: Dynsym,
    dynstr: StringTable,
) -> SyntheticSections:
    """Adds the names to `dynstr`."""
    # In the order of the symbols, their names lie one after another in memory.
    rows, ascending = dynsym.rows, np.sort(dynsym.rows)
    names, place = symbols.plain_names_at(ascending), np.zeros(symbols.local, np.int64)
    place[ascending] = np.arange(len(rows))
    name_offsets = _add_names(symbols, versions, ascending, names, dynstr)[place[rows]]

    def write(layout: Layout) -> bytes:
        listed, moved = take(output_symbols, rows), flatnonzero(redirection.canonical_section[rows])
        listed.section[moved] = redirection.canonical_section[rows[moved]]
        listed.value[moved] = redirection.canonical_offset[rows[moved]]
        listed.type[listed.section == Synthetic.IPLT] = elf.STT_FUNC
        records, _ = SymbolEncoder(options, symbols, layout).records(listed, name_offsets)
        # A canonical PLT entry is undefined, yet has a value: the address that every module must use.
        records["st_shndx"][listed.section == Synthetic.PLT] = elf.SHN_UNDEF
        return bytes(records.itemsize) + records.tobytes()

    sections: SyntheticSections = {
        Synthetic.DYNSYM: SyntheticSection(options.layouts.symbol.size * (1 + len(rows)), write, info=1)
    }
    if options.hash_style in ("gnu", "both"):
        sections[Synthetic.GNU_HASH] = fixed(
            gnu_table(dynsym.hashes, dynsym.first_hashed, options.layouts.bits)
        )
    if options.hash_style in ("sysv", "both"):
        sections[Synthetic.HASH] = fixed(sysv_table(sysv_hashes(names)[place[rows]]))
    return sections


def _add_names(
    symbols: GlobalSymbols, versions: Versions, rows: Column, names: list[bytes], dynstr: StringTable
) -> Column:
    """Gives their offsets. The versions of one symbol share a name.

    So do a version and the symbol named after it, which readelf knows by their equal offsets.
    """
    stems = symbols.find(symbols.plain_names_at(symbols.versioned))
    markers = symbols.find(version.name for version in versions.defined)
    is_shared = symbols.mask(join([symbols.versioned, stems, markers]))[rows]
    own = list(compress(names, (~is_shared).data))
    bounds = running_total(np.fromiter(map(len, own), np.int64, len(own)) + 1)
    offsets = np.empty(len(rows), np.int64)
    offsets[~is_shared] = dynstr.size + bounds[:-1]
    dynstr.add_unshared(own, int(bounds[-1]))
    offsets[is_shared] = [dynstr.add(names[position]) for position in flatnonzero(is_shared).tolist()]
    return offsets
