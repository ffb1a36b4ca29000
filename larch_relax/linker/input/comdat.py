"""Section groups. Of the COMDAT groups or .gnu.linkonce sections with one name, the first is kept."""

from collections.abc import Collection

import numpy as np

from larch_relax.columns import (
    NO_ROWS,
    Column,
    Runs,
    column,
    first_rows,
    mask_of,
    number_distinct,
    running_total,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.linker.input.name_table import NameTable
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import entry_names, read_entries


def eliminate_comdats(
    sections: InputSections, names: NameTable, preempted: Collection[tuple[ObjectFile, int]] = ()
) -> InputSections:
    """Fills in `group`, and takes the duplicates out of `live`.

    `preempted` are the groups, by file and section index, that lost to LTO bytecode.
    """
    groups = np.flatnonzero(sections.type == elf.SHT_GROUP)
    sizes = sections.size[groups]
    sections.refuse(groups[(sizes % 4 != 0) | (sizes == 0)], "it is not a list of sections")
    # A group is a word of flags, and then the indices of its members.
    words = column(np.frombuffer(sections.joined_contents(groups), "<u4"))
    starts = running_total(sizes // 4)[:-1]
    is_member = ~mask_of(len(words), starts)
    owners, group = np.repeat(groups, sizes // 4)[is_member], np.zeros(len(sections), np.int64)
    group[sections.in_same_file(owners, words[is_member])] = owners

    comdats = groups[words[starts] & elf.GRP_COMDAT != 0]
    firsts = first_rows(group_signatures(sections, names, comdats), len(names))
    is_lost = mask_of(len(sections), comdats[firsts != np.arange(len(comdats))])
    if preempted:
        first_ids = dict(zip(sections.objects, sections.first_of_file.tolist(), strict=False))
        is_lost[[first_ids[file] + index for file, index in preempted]] = True
    is_duplicate = is_lost[group]
    if len(once := np.sort(sections.name_index.starting_with(b".gnu.linkonce."))):
        is_duplicate[once[once[sections.names.take(once).first_equal()] != once]] = True
    winner = np.arange(len(sections))
    winner[comdats] = comdats[firsts]
    return sections.updated(
        group=group, live=sections.live & ~is_duplicate, kept_copies=_kept_copies(sections, group, winner)
    )


def _kept_copies(sections: InputSections, group: Column, winner: Column) -> Column:
    """Debug data may lead into a group, as DW_MACRO_import does, and any copy of that will serve."""
    members = np.flatnonzero((group > 0) & sections.has_contents & ~sections.flagged(elf.SHF_ALLOC))
    won = winner[group[members]]
    is_lost = won != group[members]
    if not is_lost.any():
        return NO_ROWS
    # With the winners' members in front, the first of each kind is one of them if there is any.
    order = is_lost.argsort(kind="stable")
    members, kind, is_lost = members[order], won[order], is_lost[order]
    for trait in (sections.names.take(members).first_equal(), number_distinct(sections.size[members])[1]):
        firsts, kind = number_distinct(kind * len(members) + trait)
    twins, copies = firsts[kind], np.zeros(len(sections) + 1, np.int64)
    copies[members] = members[twins] * (is_lost & ~is_lost[twins])
    return copies


def group_signatures(sections: InputSections, names: NameTable, groups: Column) -> Column:
    """The number of each one's name. Most are named after a global symbol, which has its number already."""
    if not len(groups):
        return groups
    objects = sections.objects
    entries = read_entries(sections, Runs.of(sections.file[groups]), sections.info[groups])
    positions = entries.index - column([file.first_global for file in objects])[entries.file]
    is_known = (positions >= 0) & (entries.record["st_shndx"] != elf.SHN_UNDEF)
    positions += starts_of(column([file.global_count for file in objects]))[entries.file]
    numbers = np.empty(len(groups), np.int64)
    numbers[is_known] = names.of_files(objects)[positions[is_known]]
    numbers[~is_known] = names.add(entry_names(sections, take(entries, ~is_known)))
    return numbers
