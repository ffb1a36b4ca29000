"""Which input sections are known to be live, by marking from the prevailing ones as `--gc-sections` does.

Only a fault in a live section is a finding. Any other may have been discarded, or replaced by another copy.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from larch_relax.columns import Column, Mask, distinct, is_any, mask_of, row_count, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.locate.eh_frame import LinkedFrame
from larch_relax.objects.model import Objects

ARRAY_TYPES = (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)


def reference_graph(objects: Objects, owners: Column, locally_bound: Mask) -> dict[int, list[int]]:
    """For each section, the sections of its own object that must be in any link that it is in.

    `locally_bound` says which symbols can only mean their definition in the same object.
    """
    sections, count = objects.sections, row_count(objects.sections)
    targets = (np.maximum(objects.symbols.section, 0) * locally_bound)[objects.relocations.symbol]
    is_alloc = sections.flagged(elf.SHF_ALLOC)
    # Debug information and exception tables also refer to code that was discarded.
    needed = (targets > 0) & (targets != owners) & (is_alloc[owners] == is_alloc[targets])
    source, target = np.divmod(distinct(owners[needed] * count + targets[needed]), count)
    needed = (objects.groups[target] == 0) | (objects.groups[target] == objects.groups[source])
    graph = defaultdict(list)
    for section, other in rows_of(source[needed], target[needed]):
        graph[section].append(other)
    return graph


def contested_sections(objects: Objects) -> Mask:
    """COMDAT sections that define a name which is also defined outside the copies of their group.

    GCC and clang name the group of a destructor differently. Both groups are then kept, and the name
    leads to only one of them.
    """
    symbols, groups = objects.symbols, objects.groups
    rows = np.flatnonzero((symbols.binding != elf.STB_LOCAL) & (symbols.section > 0))
    section = symbols.section[rows]
    signature = (
        objects.first_symbol[objects.file_of_section[section]] + objects.sections.info[groups[section]]
    )
    signatures = symbols.names(np.clip(signature, 0, len(symbols) - 1) * (groups[section] > 0))
    names = symbols.names(rows)
    counts = Counter(name for name, _ in set(zip(names, signatures, strict=True)))
    is_contested = np.array([counts[name] > 1 for name in names], bool) & (groups[section] > 0)
    contested: Mask = mask_of(len(groups), groups[section[is_contested]])[groups]
    return contested


def live_sections(
    objects: Objects,
    prevailing: list[int],
    graph: dict[int, list[int]],
    frames: Iterable[LinkedFrame],
    contested: Mask,
) -> Mask:
    """`frames` are in the order of the objects. No `contested` section counts as live."""
    sections = objects.sections
    live = np.zeros(row_count(sections), bool)

    def mark(roots: Iterable[int]) -> None:
        pending = list(roots)
        while pending:
            if not live[section := pending.pop()] and not contested[section]:
                live[section] = True
                pending += graph.get(section, ())

    is_linked = ~objects.in_archive
    is_linked[objects.file_of_section[prevailing]] = True
    always_kept = is_any(sections.type, *ARRAY_TYPES) | ~sections.flagged(elf.SHF_ALLOC)
    mark(prevailing)
    mark(np.flatnonzero(always_kept & is_linked[objects.file_of_section] & (objects.groups == 0)).tolist())

    # Linkers keep the first copy of a COMDAT group, and FDEs in the order of their inputs however they sort
    # the code. So a function whose FDE comes right behind one of this file is this file's copy.
    own_ends = set()
    for section, start, end in frames:
        file = objects.file_of_section[section]
        if objects.groups[section] and (file, start) in own_ends:
            mark([section])
        if live[section]:
            own_ends.add((file, end))
    return live
