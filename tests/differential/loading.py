"""Checks an output's program headers as a kernel and a loader would use them.

Each check yields the name of a defect and a detail. A name ends in the page size that shows the defect.
"""

import itertools
import struct

from tests.differential import elf

PAGE_SIZES = [0x1000, 0x4000, 0x10000]
RELRO_SECTIONS = {".data.rel.ro", ".init_array", ".dynamic", ".got", ".tdata"}


def end(part):
    return part.address + part.size


def covers(outer, inner):
    return outer.address <= inner.address and end(inner) <= end(outer)


def in_memory(output):
    """The sections that take room in the loaded program."""
    return [
        section
        for section in output.sections
        if section.flags & elf.SHF_ALLOC
        and section.size
        and not (section.type == elf.SHT_NOBITS and section.flags & elf.SHF_TLS)
    ]


def permissions(section):
    writes, runs = section.flags & elf.SHF_WRITE, section.flags & elf.SHF_EXECINSTR
    return elf.PF_R | elf.PF_W * bool(writes) | elf.PF_X * bool(runs)


def segment_of(output, section):
    for segment in output.segments_of(elf.PT_LOAD):
        same_bytes = section.offset - segment.offset == section.address - segment.address
        if covers(segment, section) and (same_bytes or section.type == elf.SHT_NOBITS):
            return segment
    return None


def load_address(output, section):
    segment = segment_of(output, section)
    return segment and segment.load_address + section.address - segment.address


class Memory:
    """What Linux maps: whole pages, with later segments replacing earlier ones."""

    def __init__(self, output, page):
        self.output, self.page = output, page
        self.loads = [segment for segment in output.segments_of(elf.PT_LOAD) if segment.size]

    def pages(self, part):
        return range(part.address & -self.page, end(part), self.page)

    def owner(self, page):
        return next((segment for segment in reversed(self.loads) if page in self.pages(segment)), None)

    def read(self, page):
        segment = self.owner(page)
        filled = segment.address + segment.file_size - page
        if filled <= 0 or not segment.file_size:
            return bytes(self.page)
        start = segment.offset + page - segment.address
        data = self.output.image[start : start + self.page]
        # The kernel cannot clear the rest of a page that is not writable.
        if segment.size > segment.file_size and segment.flags & elf.PF_W:
            data = data[:filled]
        return data.ljust(self.page, b"\0")


def check_mapping(output, page):
    memory, suffix = Memory(output, page), f":{page >> 10}K"
    for segment in memory.loads:
        if segment.file_size and (segment.address - segment.offset) % page:
            yield "offset and address are not congruent" + suffix, hex(segment.address)
            return
    for section in in_memory(output):
        pages = memory.pages(section)
        owners = [memory.owner(page) for page in pages]
        if None in owners:
            yield "section is not mapped", section.name
            continue
        if any(permissions(section) & ~owner.flags for owner in owners):
            yield "section lacks a permission" + suffix, section.name
        data = b"".join(map(memory.read, pages))[section.address - pages[0] :][: section.size]
        if data != output.contents(section):
            fault = "bss is not zero" if section.type == elf.SHT_NOBITS else "section has other bytes"
            yield fault + suffix, section.name


def check_relro(output, page, wanted):
    """`wanted` says that the layout is the default one, with -z relro."""
    memory, suffix, protected = Memory(output, page), f":{page >> 10}K", range(0)
    for relro in output.segments_of(elf.PT_GNU_RELRO):
        # glibc rounds both ends down.
        protected = range(relro.address & -page, end(relro) & -page)
        if any(memory.owner(at) is None for at in protected[::page]):
            yield "RELRO has unmapped pages" + suffix, hex(relro.address)
    for section in in_memory(output):
        if section.name in RELRO_SECTIONS and section.flags & elf.SHF_WRITE:
            if wanted and end(section) - 1 not in protected:
                yield "RELRO leaves constants writable" + suffix, section.name
        elif section.flags & elf.SHF_EXECINSTR or section.name in (".data", ".bss"):
            shared = range(max(section.address, protected.start), min(end(section), protected.stop))
            if shared:
                yield "RELRO covers code or variables" + suffix, section.name


def check_separate_code(output, page):
    memory = Memory(output, page)
    for section in in_memory(output):
        owners = filter(None, map(memory.owner, memory.pages(section)))
        if not section.flags & elf.SHF_EXECINSTR and any(owner.flags & elf.PF_X for owner in owners):
            yield "data is executable despite -z separate-code", section.name


def check_headers(output, overlays):
    loads, sections = output.segments_of(elf.PT_LOAD), in_memory(output)
    for segment in loads:
        if segment.file_size > segment.size:
            yield "segment is larger in the file than in memory", hex(segment.address)
        if segment.file_size and segment.offset + segment.file_size > len(output.image):
            yield "segment passes the end of the file", hex(segment.address)
        if segment.file_size and (segment.address - segment.offset) % max(segment.align, 1):
            yield "segment breaks its own alignment", hex(segment.address)
    if not overlays:
        if any(a.address > b.address for a, b in itertools.pairwise(s for s in loads if s.size)):
            yield "segments are not in order", ""
        for a, b in itertools.pairwise(sorted(sections, key=lambda section: section.address)):
            if end(a) > b.address:
                yield "sections overlap", f"{a.name} and {b.name}"
    stored = []
    for section in sections:
        if not (segment := segment_of(output, section)):
            yield "section is in no segment", section.name
        elif permissions(section) & ~segment.flags:
            yield "segment lacks a permission", section.name
        elif section.type != elf.SHT_NOBITS:
            stored.append(section._replace(address=load_address(output, section)))
    for a, b in itertools.pairwise(sorted(stored, key=lambda section: section.address)):
        if end(a) > b.address:
            yield "load addresses overlap", f"{a.name} and {b.name}"
    for kind in (elf.PT_PHDR, elf.PT_DYNAMIC, elf.PT_GNU_EH_FRAME):
        for segment in output.segments_of(kind):
            if segment.size and not any(covers(load, segment) for load in loads):
                yield "a table of the loader's is not loaded", hex(kind)


def check_tables(output):
    """Each table that the loader seeks must lie where its program header or tag says."""
    for section in in_memory(output):
        kind = {".dynamic": elf.PT_DYNAMIC, ".interp": elf.PT_INTERP, ".eh_frame_hdr": elf.PT_GNU_EH_FRAME}
        kind = elf.PT_NOTE if section.type == elf.SHT_NOTE else kind.get(section.name)
        holders = [segment for segment in output.segments_of(kind) if covers(segment, section)]
        if kind and not holders:
            yield f"table lacks its program header:{section.name}", section.name
        elif kind == elf.PT_NOTE and all(max(note.align, 4) != max(section.align, 4) for note in holders):
            yield "PT_NOTE has another alignment than its notes", section.name
    rows = [row for row in output.dynamic_relocations if row.type]
    if rows and output.tags and not output.tags.get(elf.DT_RELASZ):
        yield "DT_RELA misses the relocations", ""
    if output.packed_relocations and not output.tags.get(elf.DT_RELRSZ):
        yield "DT_RELR misses the relocations", ""


def check_tls(output):
    sections = [s for s in output.sections if s.flags & elf.SHF_TLS and s.flags & elf.SHF_ALLOC and s.size]
    for section in sections:
        tls = next((segment for segment in output.segments_of(elf.PT_TLS) if covers(segment, section)), None)
        if not tls:
            yield "PT_TLS misses a section", section.name
            continue
        offset = section.address - tls.address
        template = output.image[tls.offset : tls.offset + tls.file_size].ljust(tls.size, b"\0")
        if template[offset : offset + section.size] != output.contents(section):
            yield "PT_TLS has other bytes", section.name
        if tls.align < section.align:
            yield "PT_TLS is less aligned than a section", section.name


def unwind_records(output):
    """The address of each FDE, with the start and length of its code."""
    records = {}
    for section in output.sections:
        data, at = output.contents(section) if section.name == ".eh_frame" else b"", 0
        while at + 16 <= len(data):
            length, cie, start, size = struct.unpack_from("<IIiI", data, at)
            if not length:
                break
            if cie:
                records[section.address + at] = section.address + at + 8 + start, size
            at += 4 + length
    return records


def check_search_table(output):
    header = output.section(".eh_frame_hdr")
    if not header or header.size < 12:
        return
    data = output.contents(header)
    (count,) = struct.unpack_from("<I", data, 8)
    table = [(header.address + a, header.address + b) for a, b in struct.iter_unpack("<ii", data[12:])][
        :count
    ]
    if [start for start, _ in table] != sorted(start for start, _ in table):
        yield "unwind table is not sorted", ""
    for record, (start, size) in unwind_records(output).items():
        if size and [found for first, found in table if first <= start][-1:] != [record]:
            yield "unwind table hides a function", hex(start)
