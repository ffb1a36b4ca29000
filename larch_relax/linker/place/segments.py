"""Program headers, and the file offset of each loaded section."""

import os
from itertools import pairwise
from typing import NamedTuple

from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.place.grouping import (
    Group,
    Member,
    default_groups,
    groups_as_described,
    headers_size,
    members_of,
)
from larch_relax.linker.place.placement import Pass
from larch_relax.linker.script.values import MASK


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int = 0
    address: int = 0
    load_address: int = 0
    file_size: int = 0
    memory_size: int = 0
    align: int = 1


class Segments(NamedTuple):
    table: list[Segment]
    offsets: dict[int, int]
    """By output."""
    base_address: int
    """That of the ELF header if it is loaded, else that of the first segment."""
    problems: list[Diagnostic]


def build_segments(run: Pass) -> Segments:
    members, described = members_of(run), run.program.inputs.script.segments
    groups = groups_as_described(run, members, described) if described else default_groups(run, members)
    file = _File(run, members, headers_size(run, len(groups)))
    loads = {index: file.load(group) for index, group in enumerate(groups) if group.type == elf.PT_LOAD}
    for member in members:
        if member.number not in file.offsets:
            file.add_stray(member, list(loads.values()))
    if not described:
        # Loaders want them by address.
        loads = dict(zip(loads, sorted(loads.values(), key=lambda load: load.address), strict=True))
    table = [loads.get(index) or file.segment_of(group) for index, group in enumerate(groups)]
    first_address = next((load.address for load in loads.values()), 0)
    base_address = first_address if file.headers_address is None else file.headers_address
    return Segments(table, file.offsets, base_address, file.problems)


class _File:
    """Lays the loaded segments one behind the other, each at its address's offset in a page."""

    def __init__(self, run: Pass, members: list[Member], header_bytes: int) -> None:
        self.run, self.members, self.options = run, members, run.options
        self.header_bytes = self.end = header_bytes
        self.offsets: dict[int, int] = {}
        self.headers_address: int | None = None
        self.problems: list[Diagnostic] = []

    def load(self, group: Group) -> Segment:
        if not group.members:
            return self.segment_of(group)
        address, align, is_first = group.members[0].address, self._alignment(group), not self.offsets
        offset = self.end + (address - self.end) % align
        self._check_order(group.members)
        for member in group.members:
            self.offsets.setdefault(member.number, offset + max(member.address - address, 0))
        segment = self.segment_of(group)._replace(align=align)
        self.end = offset + segment.file_size if segment.file_size else self.end
        if not group.holds_headers:
            return segment
        if not is_first or offset > address:
            self.problems.append(
                Diagnostic("", "there is no room for the ELF headers before the first section")
            )
        self.headers_address = (address - offset) & MASK
        return segment._replace(
            offset=0,
            address=self.headers_address,
            load_address=segment.load_address - offset * (group.load_address is None),
            file_size=segment.file_size + offset,
            memory_size=segment.memory_size + offset,
        )

    def add_stray(self, member: Member, loads: list[Segment]) -> None:
        """.tbss is in no loaded segment, but tools expect the offset that it would have in the nearest."""
        if member.output.takes_no_room and loads:
            home = next(
                (load for load in loads if load.address + load.memory_size >= member.address), loads[-1]
            )
            self.offsets[member.number] = max(home.offset + member.address - home.address, 0)
        else:
            self.load(Group(elf.PT_LOAD, [member]))

    def segment_of(self, group: Group) -> Segment:
        if not group.members:
            return self._without_sections(group)
        first, rights = group.members[0], 0
        for member in group.members:
            rights |= member.rights
        stored = [member for member in group.members if member.output.is_stored]
        in_memory = [
            item for item in group.members if group.type == elf.PT_TLS or not item.output.takes_no_room
        ]
        segment = Segment(
            type=group.type,
            flags=rights if group.flags is None else group.flags,
            offset=self.offsets[first.number],
            address=first.address,
            load_address=first.load_address if group.load_address is None else group.load_address,
            file_size=_end_of(stored, first.address) - first.address,
            memory_size=_end_of(in_memory, first.address) - first.address,
            align=max(member.align for member in group.members),
        )
        if group.type != elf.PT_GNU_RELRO or not self.run.relro_end:
            return segment
        # The loader protects whole pages, and fails on one that is not mapped.
        end = min(self.run.relro_end, _end_of(self.members, 0))
        return segment._replace(memory_size=end - first.address, align=1)

    def _alignment(self, group: Group) -> int:
        """Only a program that is loaded anywhere needs its segments as aligned as their sections."""
        strictest = max(member.align for member in group.members)
        if self.options.position_independent:
            return max(self.options.page_size, strictest)
        return self.options.page_size if self.options.paged else min(strictest, self.options.max_page_size)

    def _check_order(self, members: list[Member]) -> None:
        for earlier, later in pairwise(members):
            if later.address < earlier.address and not earlier.output.takes_no_room:
                message = f"{os.fsdecode(later.output.name)} lies below the section before it in its segment"
                self.problems.append(Diagnostic(later.output.description.place, message))

    def _without_sections(self, group: Group) -> Segment:
        layouts = self.run.program.sections.layouts
        segment = Segment(group.type, elf.PF_R if group.flags is None else group.flags)
        if group.type == elf.PT_PHDR:
            offset, size = layouts.header.size, self.header_bytes - layouts.header.size
            address = (self.headers_address or 0) + offset
            segment = segment._replace(offset=offset, address=address, load_address=address)
            return segment._replace(file_size=size, memory_size=size, align=layouts.word_size)
        if group.type == elf.PT_GNU_STACK and group.flags is None:
            flags = elf.PF_R | elf.PF_W | elf.PF_X * self.run.program.executable_stack
            return segment._replace(flags=flags, memory_size=self.options.stack_size, align=16)
        return segment


def _end_of(members: list[Member], otherwise: int) -> int:
    return max((member.end for member in members), default=otherwise)
