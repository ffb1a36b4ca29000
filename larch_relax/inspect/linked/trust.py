"""Which sections of the objects are known to be in the link. Only a fault in one of those is a finding."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from larch_relax.columns import Column, Mask, distinct, is_any, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.unwind import LinkedFrame
from larch_relax.inspect.objects import Objects

ARRAY_TYPES = (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)


def find_needs(objects: Objects, owners: Column, own_symbols: Mask) -> dict[int, list[int]]:
    """For each section, the sections of its own object that must be in any link that it is in.

    `own_symbols` says which symbols can only mean their definition in the same object.
    """
    sections, count = objects.sections, len(objects.sections)
    targets = (np.maximum(objects.symbols.section, 0) * own_symbols)[objects.relocations.symbol]
    is_loaded = sections.flagged(elf.SHF_ALLOC)
    # Debug information and exception tables also refer to code that was discarded.
    needed = (targets > 0) & (targets != owners) & (is_loaded[owners] == is_loaded[targets])
    source, target = np.divmod(distinct(owners[needed] * count + targets[needed]), count)
    needed = (objects.groups[target] == 0) | (objects.groups[target] == objects.groups[source])
    needs = defaultdict(list)
    for section, other in rows_of(source[needed], target[needed]):
        needs[section].append(other)
    return needs


def trusted_sections(
    objects: Objects, certain: list[int], needs: dict[int, list[int]], frames: Iterable[LinkedFrame]
) -> Mask:
    """`frames` are in the order of the objects."""
    sections = objects.sections
    trusted = np.zeros(len(sections), bool)

    def trust(roots: Iterable[int]) -> None:
        pending = list(roots)
        while pending:
            if not trusted[section := pending.pop()]:
                trusted[section] = True
                pending += needs.get(section, ())

    is_linked = ~objects.in_archive
    is_linked[objects.file_of_section[certain]] = True
    always_kept = is_any(sections.type, *ARRAY_TYPES) | ~sections.flagged(elf.SHF_ALLOC)
    trust(certain)
    trust(np.flatnonzero(always_kept & is_linked[objects.file_of_section] & (objects.groups == 0)).tolist())

    # Linkers keep the first copy of a COMDAT group, and FDEs in the order of their inputs however they sort
    # the code. So a function whose FDE comes right behind one of this file is this file's copy.
    own_ends = set()
    for section, start, end in frames:
        file = objects.file_of_section[section]
        if objects.groups[section] and (file, start) in own_ends:
            trust([section])
        if trusted[section]:
            own_ends.add((file, end))
    return trusted
