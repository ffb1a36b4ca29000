"""Which output sections each segment holds: as PHDRS says, or by GNU ld's defaults."""

from collections.abc import Iterator
from functools import cache, reduce
from operator import or_

from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.files import decode_name
from larch_relax.linker.layout.script_pass import ScriptPass
from larch_relax.linker.passes.output_sections import OutputSection
from larch_relax.linker.script.syntax import SegmentDescription
from larch_relax.linker.script.values import MASK
from larch_relax.linker.section_ids import Synthetic
from larch_relax.tuples import NamedTuple

_SEGMENTS_OF_SYNTHETIC = {Synthetic.DYNAMIC: elf.PT_DYNAMIC, Synthetic.EH_FRAME_HDR: elf.PT_GNU_EH_FRAME}
_READERS_OF_HEADERS = (b"__ehdr_start", b"__libc_start_main")


class AllocSection(NamedTuple):
    """An output section that takes memory, with its place."""

    number: int
    output: OutputSection
    address: int
    load_address: int
    size: int
    align: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def load_offset(self) -> int:
        return (self.load_address - self.address) & MASK

    @property
    def permissions(self) -> int:
        return _permissions(self.output.flags)


@cache
def _permissions(flags: int) -> int:
    return int(elf.PF_R | elf.PF_W * bool(flags & elf.SHF_WRITE) | elf.PF_X * bool(flags & elf.SHF_EXECINSTR))


class SegmentMap(NamedTuple):
    type: int
    members: list[AllocSection]
    holds_headers: bool = False
    flags: int | None = None
    load_address: int | None = None

    @property
    def permissions(self) -> int:
        return reduce(or_, map(_permissions, {member.output.flags for member in self.members}), 0)


def headers_size(run: ScriptPass, segment_count: int) -> int:
    layouts = run.options.layouts
    return layouts.header.size + segment_count * layouts.segment.size


def alloc_sections(run: ScriptPass) -> list[AllocSection]:
    return [
        AllocSection(number, output, placed.address, placed.load_address, placed.size, placed.align)
        for number, (output, placed) in enumerate(zip(run.plan.outputs, run.placements, strict=True))
        if output.is_allocated and placed.size
    ]


def map_by_phdrs(
    run: ScriptPass, members: list[AllocSection], described: list[SegmentDescription]
) -> list[SegmentMap]:
    """A section that names no segment is in those of the section before it, but for PT_INTERP."""
    held: dict[bytes, list[AllocSection]] = {
        name: [] for name in (b"NONE", *(item.name for item in described))
    }
    by_number = {member.number: member for member in members}
    types = {item.name: item.type for item in described}
    not_inherited = {name for name in types if types[name] == elf.PT_INTERP}
    first_load = tuple(item.name for item in described if item.type == elf.PT_LOAD)[:1]
    current = next(filter(None, (output.description.segments for output in run.plan.outputs)), first_load)
    for number, output in enumerate(run.plan.outputs):
        current = output.description.segments or tuple(name for name in current if name not in not_inherited)
        for name in current:
            if name not in held:
                raise error(output.description.place, f"PHDRS has no segment {decode_name(name)}")
            if number in by_number and (not output.description.is_orphan or _suits(output, types.get(name))):
                held[name].append(by_number[number])
    return [part for item in described for part in _split(_described_map(run, item, held[item.name]))]


def _split(mapped: SegmentMap) -> list[SegmentMap]:
    """Gives more headers where one cannot describe all the sections."""
    if mapped.type not in (elf.PT_LOAD, elf.PT_NOTE):
        return [mapped]
    parts = [mapped._replace(members=[])]
    for member in (member for member in mapped.members if not member.output.is_tbss):
        if parts[-1].members and not _can_describe(parts[-1], member):
            parts.append(SegmentMap(mapped.type, [], flags=mapped.flags))
        parts[-1].members.append(member)
    return sorted(
        parts, key=lambda part: (not part.holds_headers, [item.address for item in part.members[:1]])
    )


def _can_describe(mapped: SegmentMap, member: AllocSection) -> bool:
    first, last = mapped.members[0], mapped.members[-1]
    if mapped.type == elf.PT_NOTE:
        # A reader takes the padding between notes from the segment's alignment.
        return max(member.align, 4) == max(first.align, 4)
    is_loaded_apart = member.load_offset != first.load_offset and member.output.is_stored
    return member.address >= last.end and not (is_loaded_apart and mapped.load_address is None)


def _suits(orphan: OutputSection, segment_type: int | None) -> bool:
    """Most types of segment say what their bytes are, and another section in one would be misread."""
    if segment_type == elf.PT_NOTE:
        return bool(orphan.type == elf.SHT_NOTE)
    if segment_type == elf.PT_TLS:
        return orphan.is_thread_local
    return segment_type in (elf.PT_LOAD, elf.PT_GNU_RELRO)


def _described_map(run: ScriptPass, segment: SegmentDescription, members: list[AllocSection]) -> SegmentMap:
    run.place = segment.place
    return SegmentMap(
        segment.type,
        members,
        holds_headers=segment.file_header or segment.program_headers,
        flags=None if segment.flags is None else run.number(segment.flags),
        load_address=None if segment.load_address is None else run.number(segment.load_address),
    )


def map_by_default(run: ScriptPass, members: list[AllocSection]) -> list[SegmentMap]:
    loads: list[SegmentMap] = []
    permissions = 0
    in_memory = [member for member in members if not member.output.is_tbss]
    for member in sorted(in_memory, key=lambda member: member.load_address):
        if not loads or _needs_new_segment(run, loads[-1].members[-1], permissions, member):
            loads.append(SegmentMap(elf.PT_LOAD, []))
            permissions = 0
        loads[-1].members.append(member)
        permissions |= member.permissions
    interpreter = _holding(run, members, Synthetic.INTERP)
    leading = [SegmentMap(elf.PT_PHDR, []), SegmentMap(elf.PT_INTERP, interpreter)] if interpreter else []
    others = [mapped for mapped in _other_maps(run, members, loads) if mapped.members] + [
        SegmentMap(elf.PT_GNU_STACK, [])
    ]
    size = headers_size(run, len(leading) + len(loads) + len(others) + run.options.spare_segments)
    if interpreter:
        loads.sort(key=lambda load: load.members[0].address)
    if loads and (interpreter or _should_load_headers(run, members, loads[0].members[0], size)):
        first = loads[0].members[0]
        if (
            run.options.separate_code
            and loads[0].permissions & elf.PF_X
            and min(first.address, first.load_address) >= run.options.page_size > 1
        ):
            loads.insert(0, SegmentMap(elf.PT_LOAD, []))
        loads[0] = loads[0]._replace(holds_headers=True)
    return [*leading, *loads, *others]


def _needs_new_segment(run: ScriptPass, last: AllocSection, permissions: int, member: AllocSection) -> bool:
    """`permissions` are those of the segment that ends with `last`."""
    page = run.options.page_size
    if member.load_offset != last.load_offset or member.address < last.end:
        return True
    if (last.end - 1) // page == member.address // page:
        return False
    gap_is_wide = member.address - last.end >= (page if run.options.paged else member.align)
    # The loader protects RELRO as one range, so alignment must leave no hole in it.
    gap_is_wide &= not (
        last.address in run.relro and member.address - last.end < member.align and member.address in run.relro
    )
    has_bytes_behind_zeros = member.output.is_stored and not last.output.is_stored
    differences = permissions ^ member.permissions
    if not (run.options.read_only_segment or run.options.separate_code):
        differences &= ~elf.PF_X
    return gap_is_wide or has_bytes_behind_zeros or (run.options.paged and bool(differences))


def _holding(run: ScriptPass, members: list[AllocSection], section: Synthetic) -> list[AllocSection]:
    number = int(run.plan.output_of[section])
    return [member for member in members if member.number == number]


def _other_maps(
    run: ScriptPass, members: list[AllocSection], loads: list[SegmentMap]
) -> Iterator[SegmentMap]:
    for section, kind in _SEGMENTS_OF_SYNTHETIC.items():
        yield SegmentMap(kind, _holding(run, members, section))
    yield from _note_maps(members)
    for member in members:
        if member.output.flags & elf.SHF_GNU_MBIND:
            if member.output.memory_kind >= elf.PT_GNU_MBIND_NUM:
                limit = f"an SHF_GNU_MBIND section's sh_info must be below {elf.PT_GNU_MBIND_NUM}"
                raise error(member.output.description.place, limit)
            yield SegmentMap(elf.PT_GNU_MBIND_LO + member.output.memory_kind, [member])
    yield SegmentMap(
        elf.PT_TLS, [member for member in members if member.output.is_thread_local], flags=elf.PF_R
    )
    # Of several segments, only the last ends on the page boundary.
    protected = [[item for item in load.members if item.address in run.relro] for load in loads]
    yield SegmentMap(elf.PT_GNU_RELRO, next(filter(None, reversed(protected)), []), flags=elf.PF_R)


def _note_maps(members: list[AllocSection]) -> list[SegmentMap]:
    """Notes of one alignment that lie end to end share a segment."""
    maps: list[SegmentMap] = []
    for member in (member for member in members if member.output.type == elf.SHT_NOTE):
        last = maps[-1].members[-1] if maps else None
        if not (last and _continues(last, member) and _can_describe(maps[-1], member)):
            maps.append(SegmentMap(elf.PT_NOTE, []))
        maps[-1].members.append(member)
    return maps


def _continues(last: AllocSection, member: AllocSection) -> bool:
    is_alike = (last.load_offset, last.permissions) == (member.load_offset, member.permissions)
    return is_alike and last.end == member.address and last.size % 4 == 0


def _should_load_headers(
    run: ScriptPass, members: list[AllocSection], first: AllocSection, size: int
) -> bool:
    """Whether the ELF headers go in a PT_LOAD: if they fit in its page, or the program may read them."""
    in_page = first.address % run.options.page_size
    is_lowest = all(member.address >= first.address or member.output.is_tbss for member in members)
    if not (run.options.paged and is_lowest) or min(first.address, first.load_address) < max(size, in_page):
        return False
    return (
        in_page >= size
        or run.options.is_dynamic
        or any(query.kind == "SIZEOF_HEADERS" for query in run.assumed)
        or any(name in run.symbols.ids for name in _READERS_OF_HEADERS)
        or any(member.output.is_thread_local for member in members)
    )
