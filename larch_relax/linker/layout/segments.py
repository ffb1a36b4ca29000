"""Program headers, and the file offset of each loaded section."""

from larch_relax.elf import constants as elf
from larch_relax.elf.writer import Segment, file_end
from larch_relax.errors import Diagnostic
from larch_relax.linker.layout.script_pass import ScriptPass
from larch_relax.linker.layout.segment_map import (
    AllocSection,
    SegmentMap,
    alloc_sections,
    headers_size,
    map_by_default,
    map_by_phdrs,
)
from larch_relax.linker.script.values import MASK, align_up
from larch_relax.tuples import NamedTuple

_NO_ROOM = Diagnostic("", "there is no room for the ELF headers before the first section")


class Segments(NamedTuple):
    table: list[Segment]
    offsets: dict[int, int]
    """By output section."""
    base_address: int
    """The address of the ELF header if it is loaded, or else of the first segment."""
    errors: list[Diagnostic]


def build_segments(run: ScriptPass) -> Segments:
    members, described = alloc_sections(run), run.script.segments
    maps = map_by_phdrs(run, members, described) if described else map_by_default(run, members)
    maps += [SegmentMap(elf.PT_NULL, [], flags=0)] * run.options.spare_segments
    file = _File(run, members, headers_size(run, len(maps)))
    loads = {index: file.load(mapped) for index, mapped in enumerate(maps) if mapped.type == elf.PT_LOAD}
    for member in members:
        if member.number not in file.offsets:
            file.add_unmapped(member, [load for load in loads.values() if load.type])
    if not described:
        # Loaders want them by address.
        loads = dict(zip(loads, sorted(loads.values(), key=lambda load: load.address), strict=True))
    table = [loads.get(index) or file.segment_of(mapped) for index, mapped in enumerate(maps)]
    first_address = next((load.address for load in loads.values() if load.type), 0)
    base_address = first_address if file.headers_address is None else file.headers_address
    return Segments(table, file.offsets, base_address, file.errors)


class _File:
    """Lays the loaded segments one behind the other, each at its address's offset in a page."""

    def __init__(self, run: ScriptPass, members: list[AllocSection], header_bytes: int) -> None:
        self.run, self.members, self.options = run, members, run.options
        self.header_bytes = self.end = header_bytes
        self.offsets: dict[int, int] = {}
        self.headers_address: int | None = None
        self.errors: list[Diagnostic] = []
        protected = [item for item in members if item.address in run.relro and not item.output.is_tbss]
        self.last_protected = max(protected, key=lambda member: member.address, default=None)
        self.ends_in_code, self.last_page = False, -1

    def load(self, mapped: SegmentMap) -> Segment:
        if not mapped.members:
            return self._load_without_sections(mapped)
        address, align, is_first = mapped.members[0].address, self._alignment(mapped), not self.offsets
        is_code = bool(mapped.permissions & elf.PF_X)
        page = self.options.page_size
        starts_apart = not mapped.holds_headers and address // page != self.last_page
        if self.options.separate_code and is_code != self.ends_in_code and starts_apart:
            self.end = align_up(self.end, page)
        self.ends_in_code, self.last_page = is_code, (mapped.members[-1].end - 1) // page
        offset = self.end + (address - self.end) % align
        for member in mapped.members:
            self.offsets.setdefault(member.number, offset + max(member.address - address, 0))
        segment = self.segment_of(mapped)._replace(align=align)
        self.end = file_end(segment) if segment.file_size else self.end
        if not mapped.holds_headers:
            only_code = all(member.permissions == elf.PF_R | elf.PF_X for member in mapped.members)
            is_unreadable = self.options.execute_only and only_code and mapped.flags is None
            return segment._replace(flags=elf.PF_X) if is_unreadable else segment
        if not is_first or offset > address:
            self.errors.append(_NO_ROOM)
        self.headers_address = (address - offset) & MASK
        return segment._replace(
            offset=0,
            address=self.headers_address,
            load_address=segment.load_address - offset * (mapped.load_address is None),
            file_size=segment.file_size + offset,
            memory_size=segment.memory_size + offset,
        )

    def _load_without_sections(self, mapped: SegmentMap) -> Segment:
        segment, page = self.segment_of(mapped), self.options.page_size
        if not mapped.holds_headers:
            # A loader would try to map it at address 0.
            return Segment(elf.PT_NULL, 0)
        first = min(self.members, key=lambda member: member.address, default=None)
        address, load_address = (first.address, first.load_address) if first else (self.header_bytes,) * 2
        has_own_page = self.options.separate_code and address >= page
        below = address - ((address & -page if has_own_page else address) - self.header_bytes & -page)
        if below > address:
            self.errors.append(_NO_ROOM)
        self.headers_address = (address - below) & MASK
        return segment._replace(
            address=self.headers_address,
            load_address=(load_address - below) & MASK
            if mapped.load_address is None
            else mapped.load_address,
            file_size=self.header_bytes,
            memory_size=self.header_bytes,
            align=page,
        )

    def add_unmapped(self, member: AllocSection, loads: list[Segment]) -> None:
        """.tbss is in no loaded segment, but tools expect the offset that it would have in the nearest."""
        if member.output.is_tbss and loads:
            home = next(
                (load for load in loads if load.address + load.memory_size >= member.address), loads[-1]
            )
            self.offsets[member.number] = max(home.offset + member.address - home.address, 0)
        else:
            self.load(SegmentMap(elf.PT_LOAD, [member]))

    def segment_of(self, mapped: SegmentMap) -> Segment:
        if not mapped.members:
            return self._without_sections(mapped)
        first = mapped.members[0]
        stored = [member for member in mapped.members if member.output.is_stored]
        in_memory = [item for item in mapped.members if mapped.type == elf.PT_TLS or not item.output.is_tbss]
        segment = Segment(
            type=mapped.type,
            flags=mapped.permissions if mapped.flags is None else mapped.flags,
            offset=self.offsets[first.number],
            address=first.address,
            load_address=first.load_address if mapped.load_address is None else mapped.load_address,
            file_size=_end_of(stored, first.address) - first.address,
            memory_size=_end_of(in_memory, first.address) - first.address,
            align=max(member.align for member in mapped.members),
        )
        # The loader protects whole pages, and fails on one that is not mapped.
        relro = self.run.relro
        is_last = self.last_protected is not None and in_memory[-1:] == [self.last_protected]
        if mapped.type == elf.PT_GNU_RELRO and is_last:
            size = relro.stop - first.address
            segment = segment._replace(memory_size=size, file_size=min(segment.file_size, size))
        elif mapped.type == elf.PT_LOAD and is_last:
            segment = segment._replace(memory_size=max(segment.memory_size, relro.stop - first.address))
        return segment._replace(align=1) if mapped.type == elf.PT_GNU_RELRO else segment

    def _alignment(self, mapped: SegmentMap) -> int:
        """Only a program that is loaded anywhere needs its segments as aligned as their sections."""
        strictest = max(member.align for member in mapped.members)
        if self.options.position_independent:
            return max(self.options.page_size, strictest)
        return self.options.page_size if self.options.paged else min(strictest, self.options.max_page_size)

    def _without_sections(self, mapped: SegmentMap) -> Segment:
        layouts = self.options.layouts
        segment = Segment(mapped.type, elf.PF_R if mapped.flags is None else mapped.flags)
        if mapped.type == elf.PT_PHDR:
            offset, size = layouts.header.size, self.header_bytes - layouts.header.size
            address = (self.headers_address or 0) + offset
            segment = segment._replace(offset=offset, address=address, load_address=address)
            return segment._replace(file_size=size, memory_size=size, align=layouts.word_size)
        if mapped.type == elf.PT_GNU_STACK and mapped.flags is None:
            flags = elf.PF_R | elf.PF_W | elf.PF_X * bool(self.options.executable_stack)
            return segment._replace(flags=flags, memory_size=self.options.stack_size, align=16)
        return segment


def _end_of(members: list[AllocSection], otherwise: int) -> int:
    return max((member.end for member in members), default=otherwise)
