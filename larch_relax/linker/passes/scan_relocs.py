"""Finding the references that cannot go straight to their symbol, and what each such symbol needs."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, take
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.check_pic import writable_by_loader
from larch_relax.linker.passes.live_relocs import References
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import IS_DIFFERENCE, JIRL_LO12


class Uses(NamedTuple):
    """The relocations against preemptible symbols and IFUNCs."""

    rows: Column
    symbol: Column
    is_call: Mask
    is_direct: Mask
    """It needs the address at link time: neither the GOT nor a dynamic relocation can serve it."""
    is_preemptible: Mask
    is_ifunc: Mask


class Needs(NamedTuple):
    uses: Uses
    copy_reloc: Mask
    canonical_plt: Mask
    """For each symbol. Either one gives an imported symbol a fixed address in a program."""


def scan_relocations(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    references: References,
    imported: Mask,
    preemptible: Mask,
) -> Needs:
    every, ids = references.relocs, symbols.rows(references.relocs.symbol)
    rows = np.flatnonzero(preemptible.take(ids) | (every.symbol_type == elf.STT_GNU_IFUNC))
    relocs, ids = take(every, rows), ids[rows]
    kinds = references.target_kinds(relocs.type, rows)
    is_old_call = (relocs.type == r.PCALA_HI20.number) & (
        every.type.take(rows + 1, mode="clip") == JIRL_LO12.number
    )
    is_call = (kinds == Target.CALL) | is_old_call
    is_pointer = relocs.type == r.POINTER[sections.layouts.bits].number
    is_pointer &= writable_by_loader(options, sections)[relocs.section]
    is_direct = (kinds == Target.SYMBOL) & ~is_call & ~is_pointer

    # Label differences and unwind data describe this copy of the code, whichever copy is called.
    is_defined, in_eh_frame = relocs.target != UNDEF, sections.is_eh_frame[relocs.section]
    is_local_use = is_defined & (IS_DIFFERENCE[relocs.type] | in_eh_frame & ~is_pointer)
    is_preemptible = preemptible[ids] & ~is_local_use
    if not options.shared:
        # In a program, a weak symbol that no library defines is 0 wherever the loader cannot help.
        is_preemptible &= ~is_direct | imported[ids]
    is_ifunc = is_defined & ~preemptible[ids] & ~is_local_use
    uses = Uses(rows, ids, is_call, is_direct | (kinds == Target.TP), is_preemptible, is_ifunc)

    needs_address = symbols.mask(ids[uses.is_direct & is_preemptible]) & (not options.shared)
    is_function = symbols.type == elf.STT_FUNC
    return Needs(uses, needs_address & ~is_function & options.copy_relocations, needs_address & is_function)
