"""Which output sections each segment holds: as PHDRS says, or by GNU ld's defaults."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from larch_relax.columns import NO_ROWS, Column, Mask, NDArray, column, rows_of, spans, unsigned
from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.files import decode_name
from larch_relax.linker.layout.expressions import Query
from larch_relax.linker.layout.placements import Placements
from larch_relax.linker.layout.script_pass import ScriptPass
from larch_relax.linker.script.syntax import SegmentDescription
from larch_relax.linker.section_ids import Synthetic
from larch_relax.tuples import NamedTuple

_SEGMENTS_OF_SYNTHETIC = {Synthetic.DYNAMIC: elf.PT_DYNAMIC, Synthetic.EH_FRAME_HDR: elf.PT_GNU_EH_FRAME}
_READERS_OF_HEADERS = (b"__ehdr_start", b"__libc_start_main")
_PERMISSIONS = column(
    [
        elf.PF_R | elf.PF_W * bool(flags & elf.SHF_WRITE) | elf.PF_X * bool(flags & elf.SHF_EXECINSTR)
        for flags in range(8)
    ]
)
"""By the low bits of a section's flags."""


class AllocSections:
    """The output sections that take memory. Addresses are unsigned here, since they are mostly compared."""

    def __init__(self, run: ScriptPass, placed: Placements) -> None:
        plan = run.plan
        self.number = numbers = (plan.is_allocated & (placed.size != 0)).nonzero()[0]
        self.address = unsigned(placed.address[numbers])
        self.load_address = unsigned(placed.load_address[numbers])
        self.last = self.address + np.minimum(unsigned(placed.size[numbers] - 1), ~self.address)
        """The address of the last byte. An end might not fit in 64 bits."""
        self.load_offset, self.align = self.load_address - self.address, unsigned(placed.align[numbers])
        self.flags = plan.flags[numbers]
        self.is_note: Mask = plan.type[numbers] == elf.SHT_NOTE
        self.is_stored, self.in_memory = plan.is_stored[numbers], ~plan.is_tbss[numbers]
        self.is_thread_local: Mask = plan.is_thread_local[numbers]
        self.permissions = _PERMISSIONS.take(self.flags & 7)
        self.in_relro = (self.address >= run.relro.start) & (self.address < run.relro.stop)

    def __len__(self) -> int:
        return len(self.number)


class SegmentMap(NamedTuple):
    type: int
    members: Column = NO_ROWS
    """Rows of `AllocSections`."""
    holds_headers: bool = False
    flags: int | None = None
    load_address: int | None = None


def headers_size(run: ScriptPass, segment_count: int) -> int:
    layouts = run.options.layouts
    return layouts.header.size + segment_count * layouts.segment.size


def map_by_phdrs(
    run: ScriptPass, table: AllocSections, described: list[SegmentDescription]
) -> list[SegmentMap]:
    """A section that names no segment is in those of the section before it, but for PT_INTERP."""
    outputs = run.plan.outputs
    held: dict[bytes, list[int]] = {name: [] for name in (b"NONE", *(item.name for item in described))}
    types = {item.name: item.type for item in described}
    not_inherited = {name for name in types if types[name] == elf.PT_INTERP}
    first_load = tuple(item.name for item in described if item.type == elf.PT_LOAD)[:1]
    current = next(filter(None, (item.description.segments for item in outputs)), first_load)
    for index, (description, numbers) in enumerate(outputs):
        current = description.segments or tuple(name for name in current if name not in not_inherited)
        for name in current:
            if name not in held:
                raise error(run.plan.place_of(numbers.start), f"PHDRS has no segment {decode_name(name)}")
            held[name].append(index)

    statement_of = run.plan.statement_of[table.number]
    is_orphan = np.array([item.description.is_orphan for item in outputs], bool)[statement_of]
    bounds, maps = statement_of.searchsorted(np.arange(len(outputs) + 1)), []
    for item in described:
        statements = column(held[item.name])
        rows = np.sort(spans(bounds[statements], bounds[statements + 1] - bounds[statements]))
        suits = ~is_orphan | _suits(table, types[item.name])
        maps += _split(table, _described_map(run, item, rows[suits[rows]]))
    return maps


def _split(table: AllocSections, mapped: SegmentMap) -> list[SegmentMap]:
    """Gives more headers where one cannot describe all the sections."""
    if mapped.type not in (elf.PT_LOAD, elf.PT_NOTE):
        return [mapped]
    rows = mapped.members[table.in_memory[mapped.members]]
    if mapped.type == elf.PT_NOTE:
        starts = (1 + _changes(_note_alignments(table, rows)).nonzero()[0]).tolist()
    else:
        starts = list(_starts_of_described_loads(table, rows, mapped.load_address is not None))
    first, *others = _divided(rows, starts)
    parts = [
        mapped._replace(members=first),
        *(SegmentMap(mapped.type, own, flags=mapped.flags) for own in others),
    ]
    return sorted(parts, key=lambda part: (not part.holds_headers, table.address[part.members[:1]].tolist()))


def _starts_of_described_loads(table: AllocSections, rows: Column, has_load_address: bool) -> Iterator[int]:
    offsets, is_stored = table.load_offset[rows], table.is_stored[rows]
    goes_back = table.address[rows[1:]] <= table.last[rows[:-1]]
    first = 0
    for at in (1 + (goes_back | _changes(offsets) | _changes(is_stored)).nonzero()[0]).tolist():
        is_loaded_apart = offsets[at] != offsets[first] and is_stored[at]
        if goes_back[at - 1] or (is_loaded_apart and (first or not has_load_address)):
            yield (first := at)


def _changes(values: NDArray[Any]) -> Mask:
    """From each to the next."""
    changes: Mask = values[1:] != values[:-1]
    return changes


def _divided(rows: Column, starts: list[int]) -> list[Column]:
    """`starts` are those of all parts but the first."""
    return [rows[start:end] for start, end in pairwise([0, *starts, len(rows)])]


def _note_alignments(table: AllocSections, rows: Column) -> NDArray[np.uint64]:
    """A reader takes the padding between notes from the segment's alignment."""
    return np.maximum(table.align[rows], 4)


def _suits(table: AllocSections, segment_type: int) -> Mask | bool:
    """For orphans. Most types of segment say what their bytes are, and another section would be misread."""
    if segment_type == elf.PT_NOTE:
        return table.is_note
    if segment_type == elf.PT_TLS:
        return table.is_thread_local
    return segment_type in (elf.PT_LOAD, elf.PT_GNU_RELRO)


def _described_map(run: ScriptPass, segment: SegmentDescription, members: Column) -> SegmentMap:
    run.place = segment.place
    return SegmentMap(
        segment.type,
        members,
        holds_headers=segment.file_header or segment.program_headers,
        flags=None if segment.flags is None else run.number(segment.flags),
        load_address=None if segment.load_address is None else run.number(segment.load_address),
    )


def map_by_default(run: ScriptPass, table: AllocSections) -> list[SegmentMap]:
    rows = table.in_memory.nonzero()[0]
    rows = rows[table.load_address[rows].argsort(kind="stable")]
    starts = list(_starts_of_loads(run, table, rows))
    loads = [SegmentMap(elf.PT_LOAD, own) for own in _divided(rows, starts) if len(own)]
    interpreter = _holding(run, table, Synthetic.INTERP)
    leading = [SegmentMap(elf.PT_PHDR), SegmentMap(elf.PT_INTERP, interpreter)] if len(interpreter) else []
    others = [mapped for mapped in _other_maps(run, table, rows, starts) if len(mapped.members)]
    others.append(SegmentMap(elf.PT_GNU_STACK))
    size = headers_size(run, len(leading) + len(loads) + len(others) + run.options.spare_segments)
    if leading:
        loads.sort(key=lambda load: int(table.address[load.members[0]]))
    if loads and (leading or _should_load_headers(run, table, loads[0].members[0], size)):
        first = loads[0].members[0]
        if (
            run.options.separate_code
            and (table.permissions[loads[0].members] & elf.PF_X).any()
            and min(table.address[first], table.load_address[first]) >= run.options.page_size > 1
        ):
            loads.insert(0, SegmentMap(elf.PT_LOAD))
        loads[0] = loads[0]._replace(holds_headers=True)
    return [*leading, *loads, *others]


def _starts_of_loads(run: ScriptPass, table: AllocSections, rows: Column) -> Iterator[int]:
    """Where in `rows` each segment but the first starts."""
    options, page = run.options, run.options.page_size
    last, address, align = table.last[rows[:-1]], table.address[rows[1:]], table.align[rows[1:]]
    in_relro, is_stored, permissions = table.in_relro[rows], table.is_stored[rows], table.permissions[rows]
    gap, is_new_page = address - last - 1, last // page != address // page
    gap_is_wide = gap >= (page if options.paged else align)
    # The loader protects RELRO as one range, so alignment must leave no hole in it.
    gap_is_wide &= ~(in_relro[:-1] & in_relro[1:] & (gap < align))
    has_bytes_behind_zeros = is_stored[1:] & ~is_stored[:-1]
    is_apart = _changes(table.load_offset[rows]) | (address <= last)
    is_apart |= is_new_page & (gap_is_wide | has_bytes_behind_zeros)

    # A segment has the permissions of all its sections so far, and only a new page can have others.
    separates_code = options.read_only_segment or options.separate_code
    separated = elf.PF_W | elf.PF_X * separates_code if options.paged else 0
    events = (is_apart | is_new_page | _changes(permissions)).nonzero()[0]
    so_far = int(permissions[0]) if len(rows) else 0
    for at, apart, new_page, own in rows_of(
        events + 1, is_apart[events], is_new_page[events], permissions[1:][events]
    ):
        if apart or (new_page and (so_far ^ own) & separated):
            so_far = 0
            yield at
        so_far |= own


def _holding(run: ScriptPass, table: AllocSections, section: Synthetic) -> Column:
    rows: Column = (table.number == run.plan.output_of[section]).nonzero()[0]
    return rows


def _other_maps(
    run: ScriptPass, table: AllocSections, loaded: Column, starts: list[int]
) -> Iterator[SegmentMap]:
    for section, kind in _SEGMENTS_OF_SYNTHETIC.items():
        yield SegmentMap(kind, _holding(run, table, section))
    yield from _note_maps(table)
    for row in (table.flags & elf.SHF_GNU_MBIND).nonzero()[0].tolist():
        if (kind := int(run.plan.memory_kind[table.number[row]])) >= elf.PT_GNU_MBIND_NUM:
            limit = f"an SHF_GNU_MBIND section's sh_info must be below {elf.PT_GNU_MBIND_NUM}"
            raise error(run.plan.place_of(table.number[row]), limit)
        yield SegmentMap(elf.PT_GNU_MBIND_LO + kind, column([row]))
    yield SegmentMap(elf.PT_TLS, table.is_thread_local.nonzero()[0], flags=elf.PF_R)
    if len(protected := table.in_relro[loaded].nonzero()[0]):
        # Of several segments, only the last ends on the page boundary.
        first = [0, *starts][bisect_right(starts, protected[-1])]
        yield SegmentMap(elf.PT_GNU_RELRO, loaded[protected[protected >= first]], flags=elf.PF_R)


def _note_maps(table: AllocSections) -> list[SegmentMap]:
    """Notes of one alignment that lie end to end share a segment."""
    rows = table.is_note.nonzero()[0]
    address, end = table.address[rows], table.last[rows] + 1
    is_apart = (end[:-1] != address[1:]) | ((end - address)[:-1] % 4 != 0)
    for fact in (table.load_offset[rows], table.permissions[rows], _note_alignments(table, rows)):
        is_apart |= _changes(fact)
    return [SegmentMap(elf.PT_NOTE, own) for own in _divided(rows, (1 + is_apart.nonzero()[0]).tolist())]


def _should_load_headers(run: ScriptPass, table: AllocSections, first: int, size: int) -> bool:
    """Whether the ELF headers go in a PT_LOAD: if they fit in its page, or the program may read them."""
    address, load_address = int(table.address[first]), int(table.load_address[first])
    in_page, is_lowest = address % run.options.page_size, table.address[table.in_memory].min() == address
    if not (run.options.paged and is_lowest) or min(address, load_address) < max(size, in_page):
        return False
    return (
        in_page >= size
        or run.options.is_dynamic
        or Query("SIZEOF_HEADERS") in run.assumed
        or any(name in run.symbols.ids for name in _READERS_OF_HEADERS)
        or bool(table.is_thread_local.any())
    )
