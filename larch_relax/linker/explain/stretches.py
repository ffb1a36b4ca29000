"""The offset map as stretches of kept bytes. One starts at a section, a cut's end or a merged piece."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, join, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.report.tables import Stretches
from larch_relax.linker.place.packing import Addresses
from larch_relax.linker.resolve.sections import Sections


class _Starts(NamedTuple):
    section: Column
    offset: Column
    cut_before: Column


def find_stretches(sections: Sections, addresses: Addresses, members: Column, number_of: Column) -> Stretches:
    """`number_of` gives each of the `members` its number in the report."""
    takes_no_room = sections.flagged(elf.SHF_TLS) & (sections.type == elf.SHT_NOBITS)
    whole = members[~takes_no_room[members]]
    at_sections = _Starts(whole, np.zeros_like(whole), np.zeros_like(whole))
    starts = _Starts._make(
        map(join, zip(at_sections, _behind_cuts(addresses), _at_pieces(addresses), strict=True))
    )
    starts = take(starts, sections.flagged(elf.SHF_ALLOC)[starts.section])
    section, offset, cut_before = take(starts, np.lexsort((starts.offset, number_of[starts.section])))
    is_last = np.diff(section, append=-1) != 0
    ends = np.where(is_last, sections.size[section], np.roll(offset - cut_before, -1))
    return take(
        Stretches(number_of[section], offset, addresses.of(section, offset), ends - offset), ends > offset
    )


def _behind_cuts(addresses: Addresses) -> _Starts:
    stage, cuts, staged = addresses.stage, addresses.cuts, np.flatnonzero(addresses.stage.size)
    owners = staged[np.searchsorted(stage.start[staged], cuts.starts, "right") - 1]
    return _Starts(owners, cuts.starts + cuts.lengths - stage.start[owners], cuts.lengths)


def _at_pieces(addresses: Addresses) -> _Starts:
    merged, pieced = addresses.merged, np.flatnonzero(addresses.merged.base >= 0)
    pieced = pieced[np.argsort(merged.base[pieced])]
    owners = pieced[np.searchsorted(merged.base[pieced], merged.piece_starts, "right") - 1]
    return _Starts(owners, merged.piece_starts - merged.base[owners], np.zeros_like(owners))
