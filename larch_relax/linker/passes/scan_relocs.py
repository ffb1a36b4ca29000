"""Finding the references that cannot go straight to their symbol, and what each such symbol needs."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, flatnonzero, is_any, take
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.check_pic import writable_by_loader
from larch_relax.linker.passes.live_relocs import References
from larch_relax.linker.relocs import Relocs
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import IS_DIFFERENCE, JIRL_LO12, where
from larch_relax.tuples import NamedTuple

_IS_PAGE_PAIR = where(lambda row: row in (r.PCALA_HI20, JIRL_LO12))


class Uses(NamedTuple):
    """The relocations against preemptible symbols and IFUNCs."""

    rows: Column
    symbol: Column
    is_call: Mask
    is_direct: Mask
    """It needs the address at link time: neither the GOT nor a dynamic relocation can serve it."""
    is_preemptible: Mask
    is_ifunc: Mask
    """It goes through the IPLT."""
    is_irelative: Mask
    """It reads a word that the loader fills with the IFUNC's result."""


class Needs(NamedTuple):
    uses: Uses
    copy_reloc: Mask
    canonical_plt: Mask
    """For each symbol. Either one gives an imported symbol a fixed address in a program."""
    canonical_iplt: Mask
    """The IFUNCs whose IPLT entry is their address everywhere, so that pointers to them compare equal."""


def scan_relocations(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    references: References,
    imports: Imports,
    exported: Mask,
    preemptible: Mask,
) -> Needs:
    every, ids = references.relocs, symbols.rows(references.relocs.symbol)
    rows = flatnonzero(preemptible.take(ids) | (every.symbol_type == elf.STT_GNU_IFUNC))
    relocs, ids = take(every, rows), ids[rows]
    kinds = references.target_kinds(relocs.type, rows)
    is_call = np.where(_IS_PAGE_PAIR[relocs.type], _is_pcala_call(relocs), kinds == Target.CALL)
    is_pointer = relocs.type == r.POINTER[sections.layouts.bits].number
    is_pointer &= writable_by_loader(options, sections)[relocs.section]
    is_direct = is_any(kinds, Target.SYMBOL, Target.CALL, Target.TP) & ~is_call & ~is_pointer

    # Label differences and unwind data describe this copy of the code, whichever copy is called.
    is_defined, in_eh_frame = relocs.target != UNDEF, sections.is_eh_frame[relocs.section]
    is_local_use = is_defined & (IS_DIFFERENCE[relocs.type] | in_eh_frame & ~is_pointer)
    is_preemptible = preemptible[ids] & ~is_local_use
    if not options.shared:
        # In a program, a weak symbol that no library defines is 0, but for the GOT, PLT and a PIE's data.
        has_dynamic_data = options.pie or options.dynamic_undefined_weak
        is_preemptible &= imports.imported[ids] | ~(is_direct | is_pointer & (not has_dynamic_data))
        is_preemptible &= imports.imported[ids] | ~symbols.mask(ids[kinds == Target.TP])[ids]
    is_ifunc = is_defined & ~preemptible[ids] & ~is_local_use
    # A library exports an IFUNC as such if it can. A program may not: its libraries are relocated before it.
    needs_entry = symbols.mask(ids[is_direct | is_pointer & (relocs.addend != 0)])
    canonical_iplt = needs_entry | ~exported | (not options.shared)
    is_irelative = is_ifunc & ~is_call & ~canonical_iplt[ids]
    uses = Uses(rows, ids, is_call, is_direct, is_preemptible, is_ifunc & ~is_irelative, is_irelative)

    # The library would go on using its own address for a protected symbol.
    needs_address = symbols.mask(ids[is_direct & is_preemptible]) & ~imports.protected & (not options.shared)
    is_function = symbols.type == elf.STT_FUNC
    is_variable = ~is_function & (symbols.type != elf.STT_TLS) & options.copy_relocations
    return Needs(uses, needs_address & is_variable, needs_address & is_function, canonical_iplt)


def _is_pcala_call(relocs: Relocs) -> Mask:
    """`pcalau12i` and `jirl` may stand apart. They are a call unless the object also takes that address."""
    calls, addresses = (relocs.entry[relocs.type == row.number] for row in (JIRL_LO12, r.PCALA_LO12))
    return (
        np.isin(relocs.entry, calls) & ~np.isin(relocs.entry, addresses) if len(calls) else relocs.entry < 0
    )
