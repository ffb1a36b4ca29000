"""Program headers, and the file offset of each loaded section."""

import os
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.outputs import Plan
from larch_relax.linker.placement import Pass
from larch_relax.linker.script.syntax import SegmentDescription
from larch_relax.linker.script.values import MASK
from larch_relax.linker.synthetic import Made

_FOR_MADE_SECTIONS = {Made.DYNAMIC: elf.PT_DYNAMIC, Made.EH_FRAME_HDR: elf.PT_GNU_EH_FRAME}
_READERS_OF_HEADERS = (b"__ehdr_start", b"__libc_start_main")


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
    headers_address: int | None
    problems: list[Diagnostic]


class _Draft(NamedTuple):
    type: int
    members: list[int]
    holds_headers: bool = False
    flags: int | None = None
    load_address: int | None = None


def headers_size(run: Pass, count: int) -> int:
    layouts = run.program.sections.layouts
    return layouts.header.size + count * layouts.segment.size


def build_segments(run: Pass, plan: Plan) -> Segments:
    return _Builder(run, plan).build()


class _Builder:
    def __init__(self, run: Pass, plan: Plan) -> None:
        self.run, self.plan, self.options = run, plan, run.options
        self.outputs, self.placed = plan.outputs, run.placed
        self.loaded = [
            n for n, output in enumerate(self.outputs) if output.is_allocated and self.placed[n].size
        ]
        self.page = self.options.max_page_size if self.options.paged else 1
        self.offsets: dict[int, int] = {}
        self.problems: list[Diagnostic] = []
        self.headers_address: int | None = None

    def build(self) -> Segments:
        described = self.run.program.inputs.script.segments
        drafts = self._as_described(described) if described else self._by_default()
        self.header_bytes = self.end_of_file = headers_size(self.run, len(drafts))
        loads = {
            index: self._lay_in_file(draft) for index, draft in enumerate(drafts) if draft.type == elf.PT_LOAD
        }
        for number in self.loaded:
            if number not in self.offsets and not self._borrow_offset(number, list(loads.values())):
                self._lay_in_file(_Draft(elf.PT_LOAD, [number]))
        table = [loads.get(index) or self._spanning(draft) for index, draft in enumerate(drafts)]
        if not described:
            # Loaders want them by address.
            ordered = iter(sorted(loads.values(), key=lambda segment: segment.address))
            table = [next(ordered) if index in loads else segment for index, segment in enumerate(table)]
        return Segments(table, self.offsets, self.headers_address, self.problems)

    def _borrow_offset(self, number: int, loads: list[Segment]) -> bool:
        """.tbss is in no loaded segment, but tools expect the offset that it would have in its neighbour's."""
        address = self.placed[number].address
        if not self.outputs[number].takes_no_room or not loads:
            return False
        neighbour = next((load for load in loads if load.address + load.memory_size >= address), loads[-1])
        self.offsets[number] = max(neighbour.offset + address - neighbour.address, 0)
        return True

    def _as_described(self, described: list[SegmentDescription]) -> list[_Draft]:
        """A section that names no segment is in those of the section before it."""
        members: dict[bytes, list[int]] = {segment.name: [] for segment in described} | {b"NONE": []}
        named = (output.description.segments for output in self.outputs if output.description.segments)
        current, loaded = (
            next(named, tuple(s.name for s in described if s.type == elf.PT_LOAD)[:1]),
            set(self.loaded),
        )
        only_by_name = {segment.name for segment in described if segment.type == elf.PT_INTERP}
        for number, output in enumerate(self.outputs):
            current = output.description.segments or tuple(
                name for name in current if name not in only_by_name
            )
            for name in current:
                if name not in members:
                    self.run.place = output.description.place
                    raise self.run.error(f"PHDRS has no segment {os.fsdecode(name)}")
                members[name] += [number] if number in loaded else []
        drafts = []
        for segment in described:
            self.run.place = segment.place
            flags, load_address = (
                None if part is None else self.run.number(part)
                for part in (segment.flags, segment.load_address)
            )
            holds_headers = segment.file_header or segment.program_headers
            drafts.append(_Draft(segment.type, members[segment.name], holds_headers, flags, load_address))
        return drafts

    def _by_default(self) -> list[_Draft]:
        loads: list[_Draft] = []
        in_memory = [number for number in self.loaded if not self.outputs[number].takes_no_room]
        for number in sorted(in_memory, key=lambda number: self.placed[number].load_address):
            if not loads or self._needs_new_segment(loads[-1].members[-1], number):
                loads.append(_Draft(elf.PT_LOAD, []))
            loads[-1].members.append(number)
        interpreter = self._holding(Made.INTERP)
        leading = [_Draft(elf.PT_PHDR, []), _Draft(elf.PT_INTERP, interpreter[0])] if interpreter else []
        others = list(self._other_drafts())
        size = headers_size(self.run, len(leading) + len(loads) + len(others))
        if loads and (interpreter or self._can_hold_headers(self.placed[loads[0].members[0]].address, size)):
            loads[0] = loads[0]._replace(holds_headers=True)
        return [*leading, *loads, *others]

    def _holding(self, section: Made) -> list[list[int]]:
        output = int(self.plan.output_of[section])
        return [[output]] if output >= 0 and self.placed[output].size else []

    def _other_drafts(self) -> Iterator[_Draft]:
        for section, kind in _FOR_MADE_SECTIONS.items():
            yield from (_Draft(kind, members) for members in self._holding(section))
        yield from (_Draft(elf.PT_NOTE, [n]) for n in self.loaded if self.outputs[n].type == elf.SHT_NOTE)
        if thread_local := [number for number in self.loaded if self.outputs[number].flags & elf.SHF_TLS]:
            yield _Draft(elf.PT_TLS, thread_local, flags=elf.PF_R)
        yield _Draft(elf.PT_GNU_STACK, [])
        start, end = self.run.relro_start or 0, self.run.relro_end or 0
        if protected := [
            n
            for n in self.loaded
            if start <= self.placed[n].address < end and not self.outputs[n].takes_no_room
        ]:
            yield _Draft(elf.PT_GNU_RELRO, protected, flags=elf.PF_R)

    def _can_hold_headers(self, address: int, size: int) -> bool:
        """Where they fit in the first page, or where the program is sure to read them."""
        program = self.run.program
        reads_them = program.is_dynamic or any(name in program.symbols.ids for name in _READERS_OF_HEADERS)
        reads_them |= any(self.outputs[number].flags & elf.SHF_TLS for number in self.loaded)
        made_room = any(question.kind == "SIZEOF_HEADERS" for question in self.run.asked)
        return (
            self.options.paged
            and address >= size
            and (address % self.page >= size or reads_them or made_room)
        )

    def _needs_new_segment(self, last: int, number: int) -> bool:
        before, placed = self.placed[last], self.placed[number]
        end = before.address + before.size
        if (
            placed.load_address - placed.address - before.load_address + before.address
        ) & MASK or placed.address < end:
            return True
        if self.options.paged and (end - 1) // self.page == placed.address // self.page:
            return False
        gap_is_wide = placed.address - end >= max(self.page, placed.align)
        bytes_behind_zeros = (
            self.outputs[last].type == elf.SHT_NOBITS and self.outputs[number].type != elf.SHT_NOBITS
        )
        rights_differ = self.options.paged and self._rights([last]) != self._rights([number])
        return gap_is_wide or bytes_behind_zeros or rights_differ

    def _rights(self, members: list[int]) -> int:
        flags = 0
        for number in members:
            flags |= self.outputs[number].flags
        return elf.PF_R | elf.PF_W * bool(flags & elf.SHF_WRITE) | elf.PF_X * bool(flags & elf.SHF_EXECINSTR)

    def _lay_in_file(self, draft: _Draft) -> Segment:
        if not draft.members:
            return self._spanning(draft)
        address = self.placed[draft.members[0]].address
        align = max(self.page, *(self.placed[number].align for number in draft.members))
        if not self.run.program.options.position_independent:
            align = self.page if self.options.paged else min(align, self.options.max_page_size)
        offset = self.end_of_file + (address - self.end_of_file) % align
        if draft.holds_headers:
            if self.offsets or offset > address:
                self.problems.append(
                    Diagnostic("", "there is no room for the ELF headers before the first section")
                )
            self.headers_address = (address - offset) & MASK
        for earlier, later in pairwise(draft.members):
            if (
                self.placed[later].address < self.placed[earlier].address
                and not self.outputs[earlier].takes_no_room
            ):
                description = self.outputs[later].description
                self.problems.append(
                    Diagnostic(
                        description.place,
                        f"{os.fsdecode(description.name)} lies below the section before it in its segment",
                    )
                )
        for number in draft.members:
            self.offsets.setdefault(number, offset + max(self.placed[number].address - address, 0))
        segment = self._spanning(draft)._replace(align=align)
        self.end_of_file = offset + segment.file_size if segment.file_size else self.end_of_file
        lead = offset * draft.holds_headers
        return segment._replace(
            offset=segment.offset - lead,
            address=segment.address - lead,
            load_address=segment.load_address - lead * (draft.load_address is None),
            file_size=segment.file_size + lead,
            memory_size=segment.memory_size + lead,
        )

    def _spanning(self, draft: _Draft) -> Segment:
        flags = self._rights(draft.members) if draft.flags is None else draft.flags
        if not draft.members:
            return self._without_sections(draft, flags)
        first = self.placed[draft.members[0]]
        ends = {
            number: self.placed[number].address + self.placed[number].size - first.address
            for number in draft.members
        }
        file_size = max((end for n, end in ends.items() if self.outputs[n].type != elf.SHT_NOBITS), default=0)
        in_memory = (
            end for n, end in ends.items() if draft.type == elf.PT_TLS or not self.outputs[n].takes_no_room
        )
        memory_size, align = (
            max(in_memory, default=0),
            max(self.placed[number].align for number in draft.members),
        )
        if draft.type == elf.PT_GNU_RELRO and self.run.relro_end:
            # The loader protects whole pages, and fails on one that is not mapped.
            mapped = max(self.placed[number].address + self.placed[number].size for number in self.loaded)
            memory_size, align = min(self.run.relro_end, mapped) - first.address, 1
        load_address = first.load_address if draft.load_address is None else draft.load_address
        return Segment(
            draft.type,
            flags,
            self.offsets[draft.members[0]],
            first.address,
            load_address,
            file_size,
            memory_size,
            align,
        )

    def _without_sections(self, draft: _Draft, flags: int) -> Segment:
        layouts = self.run.program.sections.layouts
        if draft.type == elf.PT_PHDR:
            address, size = (
                (self.headers_address or 0) + layouts.header.size,
                self.header_bytes - layouts.header.size,
            )
            return Segment(
                draft.type, flags, layouts.header.size, address, address, size, size, layouts.word_size
            )
        if draft.type == elf.PT_GNU_STACK and draft.flags is None:
            flags = elf.PF_R | elf.PF_W | elf.PF_X * self.run.program.executable_stack
            return Segment(draft.type, flags, memory_size=self.options.stack_size, align=16)
        return Segment(draft.type, flags)
