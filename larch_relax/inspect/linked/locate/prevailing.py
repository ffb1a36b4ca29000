"""Which sections found by name hold the prevailing definition: the one that the linker chose.

A name alone proves little. The image's symbol may be another file's copy of a COMDAT or weak definition, a
static of the same name, or a replacement for an archive member that was never linked.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np

from larch_relax.inspect.linked.locate.by_symbol import Hit, Rank
from larch_relax.inspect.linked.locate.walk import Walk, Walker
from larch_relax.inspect.linked.symbol_map import SymbolMap
from larch_relax.objects.model import Objects

_LEAST_EVIDENCE = 16
_LEAST_EVIDENCE_WITH_FAULTS = 64
"""How many bytes must match, not counting zeros and those that a relocation fills in."""


def prevailing_sections(walker: Walker, symbol_map: SymbolMap, hits: dict[int, Hit]) -> list[int]:
    strong = {section: hit for section, hit in hits.items() if hit.rank <= Rank.HIDDEN}
    copies = (
        _prevailing_comdats(walker.objects, hits) if symbol_map.has_all_cxx_sources(walker.objects) else ()
    )
    statics = _sole_statics(walker.objects, symbol_map, hits) if symbol_map.has_all_objects else ()
    return [*_prevailing_definitions(walker, strong), *copies, *statics]


def _prevailing_definitions(walker: Walker, hits: dict[int, Hit]) -> Iterator[int]:
    """An object that was given directly is in the link. An archive member is only if its bytes match."""
    objects = walker.objects
    file_of, is_member = (
        objects.file_of_section.tolist(),
        objects.in_archive[objects.file_of_section].tolist(),
    )
    named_claims = Counter(hit.symbol for section, hit in hits.items() if not is_member[section])
    fitting_claims = Counter(hit.symbol for hit in hits.values() if not hit.walk.mismatches)

    def prevails(section: int, hit: Hit) -> bool:
        if is_member[section] and named_claims[hit.symbol]:
            return False
        if not is_member[section] and named_claims[hit.symbol] == 1 and hit.rank is Rank.GLOBAL:
            return True
        fitting_others = fitting_claims[hit.symbol] - (not hit.walk.mismatches)
        return not fitting_others and _resembles(walker, section, hit.walk)

    prevailing = {section for section, hit in hits.items() if prevails(section, hit)}
    linked_files = {file_of[section] for section in prevailing}
    for section, hit in hits.items():
        is_unique = hit.rank is Rank.GLOBAL and not named_claims[hit.symbol]
        if section in prevailing or (is_unique and file_of[section] in linked_files):
            yield section


def _prevailing_comdats(objects: Objects, hits: dict[int, Hit]) -> Iterator[int]:
    """Of all the copies of each COMDAT section, the one that fits best, unless several fit."""
    claims = defaultdict(list)
    for section, hit in hits.items():
        if objects.groups[section] and hit.rank is Rank.WEAK:
            claims[hit.symbol].append(section)

    def misfit(section: int) -> int:
        return int(objects.sections.size[section]) - hits[section].walk.matched

    for sections in claims.values():
        fitting = [section for section in sections if not hits[section].walk.mismatches]
        best = min(fitting or sections, key=misfit)
        if len(fitting) <= 1 and not objects.in_archive[objects.file_of_section[best]]:
            yield best


def _sole_statics(objects: Objects, symbol_map: SymbolMap, hits: dict[int, Hit]) -> Iterator[int]:
    """With all objects at hand, a local symbol of the image that only one of them has is that object's."""
    claims = Counter(chain.from_iterable(symbol_map.candidates.values()))
    is_known = ~objects.in_archive[objects.file_of_section] & (objects.groups == 0)
    for section, hit in hits.items():
        is_static = hit.rank in (Rank.LOCAL, Rank.UNSCOPED) and not hit.walk.mismatches
        if is_static and claims[hit.symbol] == 1 and is_known[section]:
            yield section


def _resembles(walker: Walker, section: int, walk: Walk) -> bool:
    objects = walker.objects
    start, size = objects.bases[section], objects.sections.size[section] * objects.has_bytes[section]
    evidence = np.count_nonzero(objects.data[start : start + size] & walker.mask[start : start + size])
    if not walk.mismatches:
        return bool(evidence >= _LEAST_EVIDENCE)
    return bool(evidence >= _LEAST_EVIDENCE_WITH_FAULTS and 4 * walk.matched >= 3 * size)
