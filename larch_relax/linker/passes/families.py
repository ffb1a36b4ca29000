"""Which orphans share an output section, and what it is called."""

from itertools import compress

import numpy as np

from larch_relax.columns import Column, Lists, Mask
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.match import stands_apart
from larch_relax.tuples import NamedTuple

_OUTPUT_NAMES = {b"COMMON": b".bss", b".dynbss": b".bss", b".tcommon": b".tbss", b".rela.iplt": b".rela.dyn"}
_STANDARD_NAMES = (b".text", b".rodata", b".data", b".bss", b".tdata", b".tbss", b".eh_frame", b".comment")
_KEPT_APART_BY_PARTIAL_LINKS = elf.SHF_MERGE | elf.SHF_EXCLUDE


class Families(NamedTuple):
    """The orphans that share an output section, in the order of their first members."""

    members: Lists
    names: list[bytes]
    by_name: dict[bytes, int]
    """The first member of each family that nothing sets apart from its namesakes."""
    number_of: Column
    """By the section id of a first member."""


def find_families(options: Options, sections: InputSections, orphans: Column) -> Families:
    """Under -r, whatever the final link must treat apart stays apart."""
    flags = sections.flags[orphans]
    is_alone = (stands_apart(options, sections) | _is_unique_orphan(options, sections))[orphans]
    is_bound, is_marked = flags & elf.SHF_GNU_MBIND != 0, np.zeros(len(orphans), bool)
    if options.relocatable:
        is_alone |= (flags & elf.SHF_LINK_ORDER != 0) & ~is_bound
        is_marked = (flags & _KEPT_APART_BY_PARTIAL_LINKS != 0) & ~is_bound
    is_plain = ~(is_alone | is_bound | is_marked)

    # Each family is known by its first member.
    leaders, by_name, names = orphans.copy(), dict[bytes, int](), list(sections.names.take(orphans))
    plain = list(compress(names, is_plain.data))
    output_names = map(_OUTPUT_NAMES.get, plain, plain)
    leaders[is_plain] = list(map(by_name.setdefault, output_names, orphans[is_plain].data))
    for is_apart, facts in (
        (is_bound & ~is_alone, [sections.info]),
        (is_marked & ~is_alone, [sections.flags, sections.entry_size, sections.align]),
    ):
        if len(ids := orphans[is_apart]):
            keys = zip(compress(names, is_apart.data), *(fact[ids].data for fact in facts), strict=True)
            leaders[is_apart] = list(map(dict[object, int]().setdefault, keys, ids.data))

    is_first, number_of = leaders == orphans, np.empty(len(sections), np.int64)
    number_of[orphans[is_first]] = np.arange(is_first.sum())
    numbers, names = number_of[leaders], list(compress(names, is_first.data))
    for name in by_name.keys() & _OUTPUT_NAMES.values():
        names[number_of[by_name[name]]] = name
    members = Lists(orphans[numbers.argsort(kind="stable")], np.bincount(numbers))
    return Families(members, names, by_name, number_of)


def _is_unique_orphan(options: Options, sections: InputSections) -> Mask:
    """For a bare --unique. What GNU ld's default script names does not count as an orphan."""
    is_unique: Mask = ~sections.is_synthetic & options.unique_orphans
    if options.unique_orphans and not options.has_layout_script:
        is_unique &= ~sections.named(*_STANDARD_NAMES, *_OUTPUT_NAMES) & ~sections.named_like(b".debug_")
    return is_unique
