"""Redirecting references to PLT entries, IPLT entries and copies of variables."""

import numpy as np

from larch_relax.columns import Column, join, mask_of, take, with_rows
from larch_relax.linker.layout.addresses import AbsoluteSections
from larch_relax.linker.passes.scan_relocs import Needs
from larch_relax.linker.relocs import LiveRelocs, RedirectedRelocs, TargetStatus
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.synthetic.copyrel import CopyRelocs
from larch_relax.linker.synthetic.plt import Plt
from larch_relax.tuples import NamedTuple


class Redirection(NamedTuple):
    relocs: RedirectedRelocs
    status: TargetStatus
    canonical_section: Column
    canonical_offset: Column
    """For each symbol, the entry or copy that all modules must use as its address, or 0."""


def redirect_relocs(
    relocs: LiveRelocs, needs: Needs, copies: CopyRelocs, plt: Plt, absolute_sections: AbsoluteSections
) -> Redirection:
    uses = needs.uses
    section = np.where(needs.canonical_plt, Synthetic.PLT, copies.section)
    offset, is_copied = np.where(plt.offset, plt.offset, copies.offset), copies.section[uses.symbol] != 0
    is_moved = uses.is_preemptible & (uses.is_call | is_copied | uses.is_direct & (section[uses.symbol] != 0))
    moved = take(uses, is_moved)
    homes = np.where(is_copied[is_moved], section[moved.symbol], Synthetic.PLT)
    ifuncs = take(uses, uses.is_ifunc)
    rows = join([moved.rows, ifuncs.rows])
    target = with_rows(relocs.target, rows, join([homes, np.full(len(ifuncs.rows), Synthetic.IPLT)]))
    value = with_rows(relocs.value, rows, join([offset[moved.symbol], plt.iplt_offset]))

    canonical = needs.canonical_iplt[ifuncs.symbol]
    section[ifuncs.symbol[canonical]], offset[ifuncs.symbol[canonical]] = (
        Synthetic.IPLT,
        plt.iplt_offset[canonical],
    )

    left = take(uses, uses.is_preemptible & ~is_moved)
    preemptible, unreachable = (
        mask_of(len(target), left.rows),
        mask_of(len(target), left.rows[left.is_direct]),
    )
    irelative = mask_of(len(target), uses.rows[uses.is_irelative])
    status = TargetStatus(
        absolute_sections.of(target, relocs.type) & ~preemptible, preemptible, unreachable, irelative
    )
    return Redirection(RedirectedRelocs(relocs._replace(target=target, value=value)), status, section, offset)
