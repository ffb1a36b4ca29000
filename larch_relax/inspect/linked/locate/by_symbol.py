"""Finding sections of the objects in the image by their symbols."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from itertools import chain

import numpy as np

from larch_relax.columns import Mask, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.locate.walk import Anchor, Walk, Walker
from larch_relax.inspect.linked.symbol_map import SymbolMap
from larch_relax.objects.model import Objects
from larch_relax.tuples import NamedTuple

MAX_TRIES = 8
_TYPES_OF_A_LABEL = (elf.STT_NOTYPE, elf.STT_OBJECT, elf.STT_FUNC, elf.STT_TLS)


class Rank(IntEnum):
    """How well a symbol's name identifies its section in the image, the best first."""

    GLOBAL = 0  # a strong definition
    HIDDEN = 1  # a strong definition that the linker made local, so a static may have the same name
    LOCAL = 2  # listed under the same source file
    UNSCOPED = 3  # a local that may be any file's
    WEAK = 4  # or in a COMDAT group


class Lead(NamedTuple):
    """A symbol of the section, and the image's symbols of that name. The most reliable sorts first."""

    rank: Rank
    candidate_count: int
    position: int
    candidates: list[int]


class Hit(NamedTuple):
    """A section, walked from where the image's `symbol` says that it is."""

    walk: Walk
    rank: Rank
    symbol: int


def find_by_symbols(walker: Walker, symbol_map: SymbolMap, placeable: Mask) -> dict[int, Hit]:
    hits = {}
    for section, leads in sorted(_gather_leads(walker, symbol_map, placeable).items()):
        if hit := _follow_leads(walker, symbol_map, section, sorted(leads)):
            hits[section] = hit
    hits = _without_aliases(symbol_map, hits)
    is_absent = _absent_members(walker.objects, hits)[walker.objects.file_of_section]
    return {section: hit for section, hit in hits.items() if not is_absent[section]}


def _without_aliases(symbol_map: SymbolMap, hits: dict[int, Hit]) -> dict[int, Hit]:
    """A script or `--defsym` can give a name to something else, whose own section then fits there."""
    misfits = [section for section, hit in hits.items() if hit.walk.mismatches]
    if not misfits:
        return hits
    fits = [hit for hit in hits.values() if hit.walk.matched and not hit.walk.mismatches]
    extents = sorted((hit.walk.spans[0].address, _end_of(hit.walk), hit.symbol) for hit in fits)
    aliases = set()
    for section in misfits:
        address = int(symbol_map.addresses[hits[section].symbol])
        if before := bisect_left(extents, (address + 1,)):
            _, end, symbol = extents[before - 1]
            if address < end and symbol != hits[section].symbol and hits[section].rank <= Rank.HIDDEN:
                aliases.add(section)
    return {section: hit for section, hit in hits.items() if section not in aliases}


def _end_of(walk: Walk) -> int:
    return walk.spans[-1].address + walk.spans[-1].end - walk.spans[-1].start


def _absent_members(objects: Objects, hits: dict[int, Hit]) -> Mask:
    """Archive members that have strong definitions, none of which is in the image."""
    symbols = objects.symbols
    is_strong = (symbols.binding == elf.STB_GLOBAL) & (symbols.section > 0)
    is_strong &= objects.groups[np.maximum(symbols.section, 0)] == 0
    is_absent = np.zeros(len(objects.files), bool)
    is_absent[objects.file_of_symbol[is_strong]] = True
    present = [section for section, hit in hits.items() if hit.rank <= Rank.HIDDEN]
    is_absent[objects.file_of_section[present]] = False
    return is_absent & objects.in_archive


def _gather_leads(walker: Walker, symbol_map: SymbolMap, placeable: Mask) -> dict[int, list[Lead]]:
    objects, symbols = walker.objects, walker.objects.symbols
    rows = np.fromiter(symbol_map.candidates, np.int64)
    section = np.maximum(symbols.section[rows], 0)
    is_inside = (symbols.value[rows] >= 0) & (symbols.value[rows] <= objects.sections.size[section])
    usable = placeable[section] & is_inside & objects.sections.flagged(elf.SHF_ALLOC)[section]
    position, in_group = objects.bases[section] + symbols.value[rows], objects.groups[section] > 0
    # The type must agree too. A linker may move the symbol of an IFUNC to its PLT entry, as an STT_FUNC.
    linked = symbol_map.symbols
    matched = np.fromiter(chain.from_iterable(symbol_map.candidates.values()), np.int64)
    type_of = dict(rows_of(matched, linked.type[matched], where=linked.section[matched] > 0))
    leads = defaultdict(list)
    details = rows_of(
        rows, section, position, symbols.binding[rows], in_group, symbols.type[rows], where=usable
    )
    for row, index, at, binding, is_shared, kind in details:
        kinds = _TYPES_OF_A_LABEL if kind == elf.STT_NOTYPE else (kind,)
        candidates = [
            symbol for symbol in symbol_map.candidates[row][: MAX_TRIES + 1] if type_of.get(symbol) in kinds
        ]
        if candidates:
            rank = _rank(binding, is_shared, row in symbol_map.unambiguous or row in symbol_map.scoped)
            leads[index].append(Lead(rank, len(candidates), at, candidates))
    return leads


def _rank(binding: int, in_group: bool, is_unambiguous: bool) -> Rank:
    if binding == elf.STB_LOCAL:
        return Rank.LOCAL if is_unambiguous else Rank.UNSCOPED
    if binding != elf.STB_GLOBAL or in_group:
        return Rank.WEAK
    return Rank.GLOBAL if is_unambiguous else Rank.HIDDEN


def _follow_leads(walker: Walker, symbol_map: SymbolMap, section: int, leads: list[Lead]) -> Hit | None:
    """The first lead that fits one place exactly, or else the one that fits best."""

    def anchor(lead: Lead, symbol: int) -> Anchor:
        return Anchor(
            lead.position, int(symbol_map.addresses[symbol]), int(symbol_map.symbols.section[symbol])
        )

    def resync_points() -> Iterator[Anchor]:
        weakest = max(leads[0].rank, Rank.UNSCOPED)
        is_live = [lead for lead in leads if lead.candidate_count == 1 and lead.rank <= weakest]
        yield from sorted(anchor(lead, lead.candidates[0]) for lead in is_live)

    misfits: list[Hit] = []
    for lead in leads[:MAX_TRIES]:
        if lead.candidate_count > MAX_TRIES or (misfits and lead.rank > misfits[0].rank):
            continue
        hits = [
            Hit(walker.walk(section, anchor(lead, s), resync_points()), lead.rank, s) for s in lead.candidates
        ]
        fits = {hit.walk.spans[0]: hit for hit in hits if not hit.walk.mismatches}
        if len(fits) == 1:
            return fits.popitem()[1]
        misfits += hits if lead.candidate_count == 1 else []
    return max(misfits, key=lambda hit: hit.walk.matched, default=None)
