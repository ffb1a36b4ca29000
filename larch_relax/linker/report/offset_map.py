"""The offset map as stretches of kept bytes. One starts at a section, a cut's end or a merged piece."""

import numpy as np

from larch_relax.columns import Column, join_tables, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.report.tables import Stretches
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.packing import Addresses
from larch_relax.tuples import NamedTuple


class _Starts(NamedTuple):
    section: Column
    offset: Column
    cut_before: Column


def find_stretches(
    sections: InputSections, addresses: Addresses, members: Column, number_of: Column
) -> Stretches:
    """`number_of` gives each of the `members` its number in the report."""
    is_tbss = sections.flagged(elf.SHF_TLS) & (sections.type == elf.SHT_NOBITS)
    whole = members[~is_tbss[members]]
    at_sections = _Starts(whole, np.zeros_like(whole), np.zeros_like(whole))
    starts = join_tables(_Starts, [at_sections, _behind_cuts(addresses), _at_pieces(addresses)])
    starts = take(starts, sections.flagged(elf.SHF_ALLOC)[starts.section])
    section, offset, cut_before = take(starts, np.lexsort((starts.offset, number_of[starts.section])))
    is_last = np.diff(section, append=-1) != 0
    ends = np.where(is_last, sections.size[section], np.roll(offset - cut_before, -1))
    return take(
        Stretches(number_of[section], offset, addresses.of(section, offset), ends - offset), ends > offset
    )


def _behind_cuts(addresses: Addresses) -> _Starts:
    contents, cuts, stored = addresses.contents, addresses.cuts, np.flatnonzero(addresses.contents.size)
    owners = stored[np.searchsorted(contents.start[stored], cuts.starts, "right") - 1]
    return _Starts(owners, cuts.starts + cuts.lengths - contents.start[owners], cuts.lengths)


def _at_pieces(addresses: Addresses) -> _Starts:
    merged, pieced = addresses.merged, np.flatnonzero(addresses.merged.base >= 0)
    pieced = pieced[np.argsort(merged.base[pieced])]
    owners = pieced[np.searchsorted(merged.base[pieced], merged.piece_starts.numbers, "right") - 1]
    return _Starts(owners, merged.piece_starts.numbers - merged.base[owners], np.zeros_like(owners))
