"""Whether a loader will put the image's sections in memory as they are in the file."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import is_any, row_count, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import ProgramHeaders, as_text
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.findings import Finding

_SMALLEST_PAGE = 0x1000


def segment_findings(image: Image) -> Iterator[Finding]:
    """Only for a program that an operating system maps. Firmware is copied into place, in its own ways."""
    file, segments = image.file, image.file.segments
    if not (is_any(segments.type, elf.PT_DYNAMIC, elf.PT_TLS).any() or image.section_named(b".note.ABI-tag")):
        return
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
        yield Finding("bad-segment", file.name, as_text(file.section_names[index]), None, message)
    yield from _covered_pages(image, loads)


def _covered_pages(image: Image, loads: ProgramHeaders) -> Iterator[Finding]:
    """A segment is mapped in whole pages, over the end of the one before it."""
    view, before, after = image.file.view, take(loads, slice(-1)), take(loads, slice(1, None))
    start = np.maximum(after.address & -_SMALLEST_PAGE, before.address)
    size = np.minimum(before.address + before.file_size, after.address) - start
    own, other = before.offset + (start - before.address), after.offset + (start - after.address)
    is_shared = (size > 0) & (after.file_size > 0) & (after.align >= _SMALLEST_PAGE)
    for address, count, wanted, found in rows_of(start, size, own, other, where=is_shared):
        if view[wanted : wanted + count] != view[found : found + count]:
            message = f"loading a segment replaces bytes of the one before it, from {hex_address(address)} on"
            yield Finding("bad-segment", image.file.name, None, None, message)
