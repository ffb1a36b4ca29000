"""Whether a loader will put the image's sections in memory as they are in the file."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import row_count, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import ProgramHeaders
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.findings import Finding

SMALLEST_PAGE = 0x1000
DATA_NAMES = (b".data", b".sdata", b".bss", b".sbss")
"""What a program writes to as it runs. Of any other section, a script may know better."""


def segment_findings(image: Image) -> Iterator[Finding]:
    file, segments = image.file, image.file.segments
    loads = take(segments, (segments.type == elf.PT_LOAD) & (segments.memory_size > 0))
    loads = take(loads, np.argsort(loads.address, kind="stable"))
    if not row_count(loads):
        return
    sections = image.sections
    load = take(loads, np.maximum(np.searchsorted(loads.address, sections.address, "right") - 1, 0))
    offset = sections.address - load.address
    is_mapped = (
        (offset >= 0) & (offset + sections.size <= load.file_size) & (load.offset + offset == sections.offset)
    )
    can_run = (load.flags & elf.PF_X > 0) | ~sections.flagged(elf.SHF_EXECINSTR)
    needs_loading = sections.flagged(elf.SHF_ALLOC) & sections.stored & (sections.size > 0)
    for index in np.flatnonzero(needs_loading & ~(is_mapped & can_run)).tolist():
        message = (
            "its segment is not executable" if is_mapped[index] else "no segment loads it at its address"
        )
        yield image.finding("bad-segment", index, message)
    can_write = (load.flags & elf.PF_W > 0) | ~np.array([name in DATA_NAMES for name in file.section_names])
    is_bss = sections.flagged(elf.SHF_ALLOC) & ~sections.stored & ~sections.flagged(elf.SHF_TLS)
    is_in_memory = (offset >= 0) & (offset + sections.size <= load.memory_size)
    for index in np.flatnonzero(is_bss & ~is_in_memory & (sections.size > 0)).tolist():
        yield image.finding("bad-segment", index, "no segment has room for it at its address")
    is_data = sections.flagged(elf.SHF_ALLOC | elf.SHF_WRITE) & (sections.size > 0)
    for index in np.flatnonzero(is_data & is_in_memory & ~can_write).tolist():
        yield image.finding("bad-segment", index, "its segment is not writable")
    yield from _covered_pages(image, loads)
    yield from _tls_segment(image)


def _covered_pages(image: Image, loads: ProgramHeaders) -> Iterator[Finding]:
    """A segment is mapped in whole pages, over the end of the one before it."""
    view, before, after = image.file.view, take(loads, slice(-1)), take(loads, slice(1, None))
    start = np.maximum(after.address & -SMALLEST_PAGE, before.address)
    size = np.minimum(before.address + before.file_size, after.address) - start
    own, other = before.offset + (start - before.address), after.offset + (start - after.address)
    is_shared = (size > 0) & (after.file_size > 0) & (after.align >= SMALLEST_PAGE)
    for address, count, wanted, found in rows_of(start, size, own, other, where=is_shared):
        if view[wanted : wanted + count] != view[found : found + count]:
            message = f"loading a segment replaces bytes of the one before it, from {hex_address(address)} on"
            yield image.finding("bad-segment", 0, message)


def _tls_segment(image: Image) -> Iterator[Finding]:
    sections, segments = image.sections, take(image.file.segments, image.file.segments.type == elf.PT_TLS)
    is_tls = sections.flagged(elf.SHF_ALLOC | elf.SHF_TLS) & (sections.size > 0)
    for index in np.flatnonzero(is_tls).tolist():
        offset = sections.address[index] - segments.address
        room = segments.file_size if sections.stored[index] else segments.memory_size
        if not ((offset >= 0) & (offset + sections.size[index] <= room)).any():
            yield image.finding("bad-segment", index, "PT_TLS does not cover it")
        elif segments.align.max() < sections.align[index] > 1:
            yield image.finding("bad-segment", index, "PT_TLS has a smaller alignment")
