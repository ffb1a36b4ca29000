"""Finding sections of the objects in the image by their symbols."""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Mask
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import each_row
from larch_relax.inspect.linked.matching import Matches
from larch_relax.inspect.linked.walk import Anchor, Walk, Walker
from larch_relax.inspect.objects import Objects

MAX_TRIES = 8


class Strength(IntEnum):
    GLOBAL = 0  # a strong definition
    HIDDEN = 1  # a strong definition, but like a static in the image
    LOCAL = 2
    WEAK = 3  # or in a COMDAT group


class Clue(NamedTuple):
    """Sorts the most telling first. `candidates` are symbols of the image."""

    strength: Strength
    candidate_count: int
    position: int
    candidates: list[int]


class Find(NamedTuple):
    """A section, walked from where the image's `symbol` says that it is."""

    walk: Walk
    strength: Strength
    symbol: int


def find_by_symbols(walker: Walker, matches: Matches, placeable: Mask) -> dict[int, Find]:
    finds = {}
    for section, clues in sorted(_gather_clues(walker, matches, placeable).items()):
        if find := _follow_clues(walker, matches, section, sorted(clues)):
            finds[section] = find
    is_absent = _absent_members(walker.objects, finds)[walker.objects.file_of_section]
    return {section: find for section, find in finds.items() if not is_absent[section]}


def _absent_members(objects: Objects, finds: dict[int, Find]) -> Mask:
    """Archive members that have strong definitions, none of which is in the image."""
    symbols = objects.symbols
    is_strong = (symbols.binding == elf.STB_GLOBAL) & (symbols.section > 0)
    is_strong &= objects.groups[np.maximum(symbols.section, 0)] == 0
    is_absent = np.zeros(len(objects.files), bool)
    is_absent[objects.file_of_symbol[is_strong]] = True
    present = [section for section, find in finds.items() if find.strength <= Strength.HIDDEN]
    is_absent[objects.file_of_section[present]] = False
    return is_absent & objects.in_archive


def _gather_clues(walker: Walker, matches: Matches, placeable: Mask) -> dict[int, list[Clue]]:
    objects, symbols = walker.objects, walker.objects.symbols
    rows = np.fromiter(matches.candidates, np.int64)
    section = np.maximum(symbols.section[rows], 0)
    is_inside = (symbols.value[rows] >= 0) & (symbols.value[rows] <= objects.sections.size[section])
    usable = placeable[section] & is_inside & objects.sections.flagged(elf.SHF_ALLOC)[section]
    position, in_group = objects.bases[section] + symbols.value[rows], objects.groups[section] > 0
    is_ifunc = symbols.type[rows] == elf.STT_GNU_IFUNC
    linked = matches.symbols
    # A linker may move the symbol of an IFUNC to its stub, and then calls it a function.
    can_match = [
        ((linked.section > 0) & ((linked.type == elf.STT_GNU_IFUNC) == flag)).tolist()
        for flag in (False, True)
    ]
    clues = defaultdict(list)
    details = each_row(rows, section, position, symbols.binding[rows], in_group, is_ifunc, where=usable)
    for row, index, at, binding, is_shared, ifunc in details:
        candidates = [
            symbol for symbol in matches.candidates[row][: MAX_TRIES + 1] if can_match[ifunc][symbol]
        ]
        if candidates:
            strength = _strength(binding, is_shared, row in matches.unmistakable)
            clues[index].append(Clue(strength, len(candidates), at, candidates))
    return clues


def _strength(binding: int, in_group: bool, is_unmistakable: bool) -> Strength:
    if binding == elf.STB_LOCAL:
        return Strength.LOCAL
    if binding != elf.STB_GLOBAL or in_group:
        return Strength.WEAK
    return Strength.GLOBAL if is_unmistakable else Strength.HIDDEN


def _follow_clues(walker: Walker, matches: Matches, section: int, clues: list[Clue]) -> Find | None:
    """The first clue that fits one place exactly, or else the one that fits best."""

    def anchor(clue: Clue, symbol: int) -> Anchor:
        return Anchor(clue.position, int(matches.addresses[symbol]), int(matches.symbols.section[symbol]))

    def landmarks() -> Iterator[Anchor]:
        weakest = max(clues[0].strength, Strength.LOCAL)
        sure = [clue for clue in clues if clue.candidate_count == 1 and clue.strength <= weakest]
        yield from sorted(anchor(clue, clue.candidates[0]) for clue in sure)

    misfits: list[Find] = []
    for clue in clues[:MAX_TRIES]:
        if clue.candidate_count > MAX_TRIES or (misfits and clue.strength > misfits[0].strength):
            continue
        finds = [
            Find(walker.walk(section, anchor(clue, s), landmarks()), clue.strength, s)
            for s in clue.candidates
        ]
        fits = {find.walk.spans[0]: find for find in finds if not find.walk.mismatches}
        if len(fits) == 1:
            return fits.popitem()[1]
        misfits += finds if clue.candidate_count == 1 else []
    return max(misfits, key=lambda find: find.walk.matched, default=None)
