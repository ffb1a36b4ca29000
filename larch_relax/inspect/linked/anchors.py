"""Finding sections of the objects in the image by their symbols, and how far each find can be believed.

A name alone proves little. The image's symbol may be another file's copy of a COMDAT or weak definition, a
static of the same name, or a replacement for an archive member that was never linked.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from larch_relax.elf import constants as elf
from larch_relax.elf.tables import Mask
from larch_relax.inspect import instructions as op
from larch_relax.inspect.linked.matching import Matches
from larch_relax.inspect.linked.walk import Anchor, Walk, Walker
from larch_relax.inspect.objects import Objects

MAX_TRIES = 8
_LEAST_EVIDENCE = 16
_LEAST_EVIDENCE_WITH_FAULTS = 64


class Strength(IntEnum):
    GLOBAL = 0  # a strong definition, and global in the image
    HIDDEN = 1  # a strong definition, but local in the image
    LOCAL = 2
    WEAK = 3  # or in a COMDAT group
    OVERRIDDEN = 4  # weak, but strong in the image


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
    # A linker may move the symbol of an IFUNC to its stub.
    usable = placeable[section] & is_inside & (symbols.type[rows] != elf.STT_GNU_IFUNC)
    usable &= objects.sections.flagged(elf.SHF_ALLOC)[section]
    rows, section = rows[usable], section[usable]
    position, in_group = objects.bases[section] + symbols.value[rows], objects.groups[section] > 0
    is_defined, bindings = (matches.symbols.section > 0).tolist(), matches.symbols.binding.tolist()
    clues = defaultdict(list)
    for row, index, at, binding, shared in np.array(
        (rows, section, position, symbols.binding[rows], in_group)
    ).T.tolist():
        if candidates := [
            symbol for symbol in matches.candidates[row][: MAX_TRIES + 1] if is_defined[symbol]
        ]:
            strength = _strength(binding, bindings[candidates[0]], shared)
            clues[index].append(Clue(strength, len(candidates), at, candidates))
    return clues


def _strength(binding: int, linked_binding: int, in_group: bool) -> Strength:
    if binding == elf.STB_LOCAL:
        return Strength.LOCAL
    if binding == elf.STB_WEAK and linked_binding == elf.STB_GLOBAL and not in_group:
        return Strength.OVERRIDDEN
    if binding != elf.STB_GLOBAL or in_group:
        return Strength.WEAK
    return Strength.HIDDEN if linked_binding == elf.STB_LOCAL else Strength.GLOBAL


def _follow_clues(walker: Walker, matches: Matches, section: int, clues: list[Clue]) -> Find | None:
    """The first clue that fits one place exactly, or else the one that fits best."""

    def anchor(clue: Clue, symbol: int) -> Anchor:
        return Anchor(clue.position, int(matches.addresses[symbol]), int(matches.symbols.section[symbol]))

    def landmarks() -> Iterator[Anchor]:
        sure = (
            clue
            for clue in clues
            if clue.candidate_count == 1 and clue.strength <= max(clues[0].strength, Strength.LOCAL)
        )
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


def certain_sections(walker: Walker, finds: dict[int, Find]) -> list[int]:
    """Those whose symbols can only be theirs, or whose bytes are too alike for chance."""
    objects = walker.objects
    strong = {section: find for section, find in finds.items() if find.strength <= Strength.HIDDEN}
    file_of = objects.file_of_section.tolist()
    is_named = (~objects.in_archive).tolist()
    named_claims = Counter(find.symbol for section, find in strong.items() if is_named[file_of[section]])
    fitting_claims = Counter(find.symbol for find in strong.values() if not find.walk.mismatches)

    def is_certain(section: int, find: Find) -> bool:
        named_rivals = named_claims[find.symbol] - is_named[file_of[section]]
        if is_named[file_of[section]] and find.strength is Strength.GLOBAL and not named_rivals:
            return True
        if named_rivals and not is_named[file_of[section]]:
            return False
        return fitting_claims[find.symbol] == (not find.walk.mismatches) and _resembles(
            walker, section, find.walk
        )

    linked_files = {file_of[section] for section, find in strong.items() if is_certain(section, find)}
    return _damaged_copies(walker, finds) + [
        section
        for section, find in strong.items()
        if file_of[section] in linked_files
        and (
            is_certain(section, find) or (find.strength is Strength.GLOBAL and not named_claims[find.symbol])
        )
    ]


def _damaged_copies(walker: Walker, finds: dict[int, Find]) -> list[int]:
    """COMDAT sections that are off by one word. Two compilations differ by more, or in how they call."""
    objects = walker.objects
    explained = {find.symbol for find in finds.values() if not find.walk.mismatches}

    def is_damaged(section: int, walk: Walk) -> bool:
        if walk.matched < objects.sections.size[section] - 4 or not _resembles(walker, section, walk):
            return False
        position = walk.mismatches[0].position
        is_call = op.is_jump(objects.words(np.array([position]))[0])
        return bool(walker.mask[position] and not is_call)

    return [
        section
        for section, find in finds.items()
        if objects.groups[section] and find.symbol not in explained and is_damaged(section, find.walk)
    ]


def _resembles(walker: Walker, section: int, walk: Walk) -> bool:
    objects = walker.objects
    start, size = objects.bases[section], objects.sections.size[section] * objects.has_bytes[section]
    evidence = np.count_nonzero(objects.data[start : start + size] & walker.mask[start : start + size])
    if not walk.mismatches:
        return bool(evidence >= _LEAST_EVIDENCE)
    return bool(evidence >= _LEAST_EVIDENCE_WITH_FAULTS and 4 * walk.matched >= 3 * size)
