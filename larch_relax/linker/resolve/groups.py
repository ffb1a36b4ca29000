"""Section groups: of the COMDAT groups with one signature, the first is kept."""

from itertools import count
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, Runs, column, mask_of, rows_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.linker.resolve.entries import entry_names, read_entries
from larch_relax.linker.resolve.sections import Sections


class Groups(NamedTuple):
    headers: Column
    """The SHT_GROUP sections."""
    flags: Column
    group_of: Column
    """For each section, a row of `headers`, or -1."""
    discarded: Mask
    """For each section."""

    def covering(self, section_count: int) -> "Groups":
        """For a section table that has grown."""
        added = section_count - len(self.group_of)
        group_of = np.append(self.group_of, np.full(added, -1))
        return self._replace(group_of=group_of, discarded=np.append(self.discarded, np.zeros(added, bool)))


def choose_groups(sections: Sections) -> Groups:
    headers = np.flatnonzero(sections.type == elf.SHT_GROUP)
    sizes = sections.size[headers]
    sections.refuse(headers[(sizes % 4 != 0) | (sizes == 0)], "it is not a list of sections")
    words = column(np.frombuffer(b"".join(sections.contents(headers)), "<u4"))
    starts = running_total(sizes // 4)[:-1]
    is_member = ~mask_of(len(words), starts)
    owners = np.repeat(np.arange(len(headers)), sizes // 4)[is_member]
    members = sections.in_same_file(headers[owners], words[is_member])
    group_of = np.full(len(sections), -1)
    group_of[members] = owners

    comdat = np.flatnonzero(words[starts] & elf.GRP_COMDAT)
    first_seen: dict[bytes, int] = {}
    firsts = column(list(map(first_seen.setdefault, _signatures(sections, headers[comdat]), count())))
    lost = mask_of(len(headers), comdat[firsts != np.arange(len(comdat))])
    discarded = mask_of(len(sections), members[lost[owners]])
    for name, copies in sections.by_name.items():
        if len(copies) > 1 and name.startswith(b".gnu.linkonce."):
            discarded[copies[1:]] = True
    return Groups(headers, words[starts], group_of, discarded)


def _signatures(sections: Sections, headers: Column) -> list[bytes]:
    entries = read_entries(sections, Runs.of(sections.file[headers]), sections.info[headers])
    first_globals = column([file.first_global for file in sections.objects])
    positions = entries.index - first_globals[entries.file]
    local_names = iter(entry_names(sections, take(entries, positions < 0)))
    return [
        sections.objects[file].global_names[position] if position >= 0 else next(local_names)
        for file, position in rows_of(entries.file, positions)
    ]
