"""Program headers, and the file offset of each loaded section."""

from functools import cached_property
from typing import Any

import numpy as np

from larch_relax.columns import Column, Lists, NDArray, is_any, join, mask_of, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import Segment, file_end
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.layout.placements import Placements
from larch_relax.linker.layout.script_pass import ScriptPass
from larch_relax.linker.layout.segment_map import (
    AllocSections,
    SegmentMap,
    headers_size,
    map_by_default,
    map_by_phdrs,
)
from larch_relax.linker.script.values import MASK, align_up
from larch_relax.tuples import NamedTuple

_NO_HOME = 1 << 62
_NO_ROOM = Diagnostic("", "there is no room for the ELF headers before the first section")


class Segments(NamedTuple):
    table: list[Segment]
    offsets: Column
    """By output section, for those that take memory."""
    base_address: int
    """The address of the ELF header if it is loaded, or else of the first segment."""
    errors: list[Diagnostic]


class _Extent(NamedTuple):
    """What the sections of one segment come to. "Last" addresses are those of a last byte."""

    first: int
    """A row of `AllocSections`."""
    address: int
    load_address: int
    permissions: int
    is_only_code: bool
    align: int
    has_stored: bool
    last_stored: int
    last_row_in_memory: int
    """-1 if there is none."""
    last_in_memory: int
    last_of_last_section: int


class SegmentPlan:
    """Which sections each segment holds. Most passes need only their number, so the rest waits."""

    def __init__(self, run: ScriptPass, placed: Placements) -> None:
        self._run, self._table, described = run, AllocSections(run, placed), run.script.segments
        maps = map_by_phdrs(run, self._table, described) if described else map_by_default(run, self._table)
        self.maps = maps + [SegmentMap(elf.PT_NULL, flags=0)] * run.options.spare_segments

    @cached_property
    def segments(self) -> Segments:
        return _build_segments(self._run, self._table, self.maps)


def _build_segments(run: ScriptPass, table: AllocSections, maps: list[SegmentMap]) -> Segments:
    loaded = join(mapped.members for mapped in maps if mapped.type == elf.PT_LOAD)
    unmapped = (~mask_of(len(table), loaded)).nonzero()[0]
    strays = [SegmentMap(elf.PT_LOAD, own) for own in unmapped[:, None]]
    extents = _extents(table, maps + strays)

    file = _File(run, table, headers_size(run, len(maps)))
    loads = {
        index: file.load(mapped, extents.get(index))
        for index, mapped in enumerate(maps)
        if mapped.type == elf.PT_LOAD
    }
    for index, stray in enumerate(strays, len(maps)):
        file.add_unmapped(stray, extents[index], [load for load in loads.values() if load.type])
    if not run.script.segments:
        # Loaders want them by address.
        loads = dict(zip(loads, sorted(loads.values(), key=lambda load: load.address), strict=True))
    segments = [
        loads.get(index) or file.segment_of(mapped, extents.get(index)) for index, mapped in enumerate(maps)
    ]
    first_address = next((load.address for load in loads.values() if load.type), 0)
    base_address = first_address if file.headers_address is None else file.headers_address
    offsets = np.zeros(len(run.plan), np.int64)
    offsets[table.number] = file.offsets()
    return Segments(segments, offsets, base_address, file.errors)


def _extents(table: AllocSections, maps: list[SegmentMap]) -> dict[int, _Extent]:
    """By the index of each map that has sections."""
    members = Lists.of([mapped.members for mapped in maps])
    rows, firsts, starts = members.items, members.firsts, members.bounds[members.filled]

    def highest(values: NDArray[Any]) -> NDArray[Any]:
        return np.maximum.reduceat(values, starts)

    last, is_stored, permissions = table.last[rows], table.is_stored[rows], table.permissions[rows]
    in_tls_segment = np.repeat([mapped.type == elf.PT_TLS for mapped in maps], members.counts)
    in_memory = table.in_memory[rows] | in_tls_segment
    last_position = highest(np.where(in_memory, np.arange(len(rows)), -1))
    columns = {
        "first": firsts,
        "address": table.address[firsts],
        "load_address": table.load_address[firsts],
        "permissions": np.bitwise_or.reduceat(permissions, starts),
        "is_only_code": ~highest(permissions != elf.PF_R | elf.PF_X),
        "align": highest(table.align[rows]),
        "has_stored": highest(is_stored),
        "last_stored": highest(last * is_stored),
        "last_row_in_memory": np.where(last_position < 0, -1, rows[last_position]),
        "last_in_memory": highest(last * in_memory),
        "last_of_last_section": last[members.bounds[members.filled + 1] - 1],
    }
    extents = rows_of(*map(columns.__getitem__, _Extent._fields))
    return dict(zip(members.filled.tolist(), map(_Extent._make, extents), strict=True))


class _File:
    """Lays the loaded segments one behind the other, each at its address's offset in a page."""

    def __init__(self, run: ScriptPass, table: AllocSections, header_bytes: int) -> None:
        self.run, self.table, self.options = run, table, run.options
        self.header_bytes = self.end = header_bytes
        self.headers_address: int | None = None
        self.errors: list[Diagnostic] = []
        protected = (table.in_relro & table.in_memory).nonzero()[0]
        self.last_protected = int(protected[table.address[protected].argmax()]) if len(protected) else None
        self.ends_in_code, self.last_page = False, -1
        self._starts: list[tuple[int, int]] = []
        """The offset and the address of each segment that has sections."""
        self._home = np.full(len(table), _NO_HOME)
        """For each section, the index in `_starts` of the first segment that holds it."""

    def offsets(self) -> Column:
        """By row of the table. What is over 2^64 stays just below it."""
        starts = [(min(offset, MASK), address) for offset, address in self._starts]
        offsets, addresses = np.array(starts, np.uint64).reshape(-1, 2)[self._home].T
        distances = np.maximum(self.table.address, addresses) - addresses
        return np.asarray(offsets + np.minimum(distances, ~offsets)).view(np.int64)

    def _offset_of(self, extent: _Extent) -> int:
        offset, address = self._starts[int(self._home[extent.first])]
        return offset + max(extent.address - address, 0)

    def _add(self, rows: Column, offset: int, address: int) -> None:
        self._home[rows] = np.minimum(self._home[rows], len(self._starts))
        self._starts.append((offset, address))

    def load(self, mapped: SegmentMap, extent: _Extent | None) -> Segment:
        if not extent:
            return self._load_without_sections(mapped)
        address, align, is_first = extent.address, self._alignment(extent.align), not self._starts
        is_code = bool(extent.permissions & elf.PF_X)
        page = self.options.page_size
        starts_apart = not mapped.holds_headers and address // page != self.last_page
        if self.options.separate_code and is_code != self.ends_in_code and starts_apart:
            self.end = align_up(self.end, page)
        self.ends_in_code, self.last_page = is_code, extent.last_of_last_section // page
        if not self._shares_bytes(mapped.members, align):
            self._add(mapped.members, self.end + (address - self.end) % align, address)
        segment = self.segment_of(mapped, extent)._replace(align=align)
        self.end = max(file_end(segment), self.end) if segment.file_size else self.end
        if not mapped.holds_headers:
            is_unreadable = self.options.execute_only and extent.is_only_code and mapped.flags is None
            return segment._replace(flags=elf.PF_X) if is_unreadable else segment
        offset = segment.offset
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

    def _shares_bytes(self, rows: Column, align: int) -> bool:
        """PHDRS may put a section in two loaded segments. The second must be in the first, or continue it."""
        # Only the first section and those with bytes tie a segment to the file.
        tied = join([rows[:1], rows[self.table.is_stored[rows]]])
        homes = self._home[tied]
        if (home := int(homes.min())) == _NO_HOME:
            return False
        (offset, address), added = self._starts[home], tied[homes == _NO_HOME]
        fits = homes[0] == home and is_any(homes, home, _NO_HOME).all() and (offset - address) % align == 0
        if fits and len(added):
            is_behind = offset + int(self.table.address[added[0]]) - address >= self.end
            fits = is_behind and home == len(self._starts) - 1
        if fits:
            self._home[rows[self._home[rows] == _NO_HOME]] = home
        else:
            plan, number = self.run.plan, self.table.number[tied[homes.argmin()]]
            name = decode_name(plan.names[number])
            message = f"{name} is in two PT_LOAD segments that cannot share its bytes"
            self.errors.append(Diagnostic(plan.place_of(number), message))
        return bool(fits)

    def _load_without_sections(self, mapped: SegmentMap) -> Segment:
        segment, page = self._without_sections(mapped), self.options.page_size
        if not mapped.holds_headers:
            # A loader would try to map it at address 0.
            return Segment(elf.PT_NULL, 0)
        address = load_address = self.header_bytes
        if len(self.table):
            first = self.table.address.argmin()
            address, load_address = int(self.table.address[first]), int(self.table.load_address[first])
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

    def add_unmapped(self, stray: SegmentMap, extent: _Extent, loads: list[Segment]) -> None:
        """.tbss is in no loaded segment, but tools expect the offset that it would have in the nearest."""
        if loads and not self.table.in_memory[extent.first]:
            address = extent.address
            home = next((load for load in loads if load.address + load.memory_size >= address), loads[-1])
            self._add(stray.members, max(home.offset + address - home.address, 0), address)
        else:
            self.load(stray, extent)

    def segment_of(self, mapped: SegmentMap, extent: _Extent | None) -> Segment:
        if not extent:
            return self._without_sections(mapped)
        address = extent.address
        segment = Segment(
            type=mapped.type,
            flags=extent.permissions if mapped.flags is None else mapped.flags,
            offset=self._offset_of(extent),
            address=address,
            load_address=extent.load_address if mapped.load_address is None else mapped.load_address,
            file_size=extent.last_stored + 1 - address if extent.has_stored else 0,
            memory_size=extent.last_in_memory + 1 - address if extent.last_row_in_memory >= 0 else 0,
            align=1 if mapped.type == elf.PT_GNU_RELRO else extent.align,
        )
        if extent.last_row_in_memory != self.last_protected:
            return segment
        # The loader protects whole pages, and fails on one that is not mapped.
        size = self.run.relro.stop - address
        if mapped.type == elf.PT_GNU_RELRO:
            return segment._replace(memory_size=size, file_size=min(segment.file_size, size))
        if mapped.type == elf.PT_LOAD:
            return segment._replace(memory_size=max(segment.memory_size, size))
        return segment

    def _alignment(self, strictest: int) -> int:
        """Only a program that is loaded anywhere needs its segments as aligned as their sections."""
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
