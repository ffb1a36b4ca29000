"""Which finds can be believed by themselves.

A name alone proves little. The image's symbol may be another file's copy of a COMDAT or weak definition, a
static of the same name, or a replacement for an archive member that was never linked.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from larch_relax.inspect.linked.anchors import Find, Strength
from larch_relax.inspect.linked.matching import Matches
from larch_relax.inspect.linked.walk import Walk, Walker
from larch_relax.inspect.objects import Objects

_LEAST_EVIDENCE = 16
_LEAST_EVIDENCE_WITH_FAULTS = 64
"""In bytes that are not zero and that no relocation fills in."""


def certain_sections(walker: Walker, matches: Matches, finds: dict[int, Find]) -> list[int]:
    strong = {section: find for section, find in finds.items() if find.strength <= Strength.HIDDEN}
    copies = _certain_copies(walker.objects, finds) if matches.has_all_cxx_sources(walker.objects) else ()
    return [*_certain_definitions(walker, strong), *copies]


def _certain_definitions(walker: Walker, finds: dict[int, Find]) -> Iterator[int]:
    """An object that was named is in the link. For a member of an archive, its bytes must show that."""
    objects = walker.objects
    file_of, is_member = (
        objects.file_of_section.tolist(),
        objects.in_archive[objects.file_of_section].tolist(),
    )
    named_claims = Counter(find.symbol for section, find in finds.items() if not is_member[section])
    fitting_claims = Counter(find.symbol for find in finds.values() if not find.walk.mismatches)

    def is_certain(section: int, find: Find) -> bool:
        if is_member[section] and named_claims[find.symbol]:
            return False
        if not is_member[section] and named_claims[find.symbol] == 1 and find.strength is Strength.GLOBAL:
            return True
        fitting_rivals = fitting_claims[find.symbol] - (not find.walk.mismatches)
        return not fitting_rivals and _resembles(walker, section, find.walk)

    certain = {section for section, find in finds.items() if is_certain(section, find)}
    linked_files = {file_of[section] for section in certain}
    for section, find in finds.items():
        is_unrivalled = find.strength is Strength.GLOBAL and not named_claims[find.symbol]
        if section in certain or (is_unrivalled and file_of[section] in linked_files):
            yield section


def _certain_copies(objects: Objects, finds: dict[int, Find]) -> Iterator[int]:
    """Of all the copies of each COMDAT section, the one that fits best, unless several fit."""
    claims = defaultdict(list)
    for section, find in finds.items():
        if objects.groups[section] and find.strength is Strength.WEAK:
            claims[find.symbol].append(section)

    def misfit(section: int) -> int:
        return int(objects.sections.size[section]) - finds[section].walk.matched

    for sections in claims.values():
        fitting = [section for section in sections if not finds[section].walk.mismatches]
        best = min(fitting or sections, key=misfit)
        if len(fitting) <= 1 and not objects.in_archive[objects.file_of_section[best]]:
            yield best


def _resembles(walker: Walker, section: int, walk: Walk) -> bool:
    objects = walker.objects
    start, size = objects.bases[section], objects.sections.size[section] * objects.has_bytes[section]
    evidence = np.count_nonzero(objects.data[start : start + size] & walker.mask[start : start + size])
    if not walk.mismatches:
        return bool(evidence >= _LEAST_EVIDENCE)
    return bool(evidence >= _LEAST_EVIDENCE_WITH_FAULTS and 4 * walk.matched >= 3 * size)
