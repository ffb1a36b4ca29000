"""Whether PT_GNU_RELRO protects what it should, and nothing else. A loader protects only whole pages."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Mask, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.tables.dynamic import binds_lazily, loaded_relocations
from larch_relax.inspect.linked.tables.segments import DATA_NAMES, SMALLEST_PAGE
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.findings import Finding

KIND, LOST_RELRO = "bad-relro", "lost-relro"
_PAGE_SIZES = (SMALLEST_PAGE, 0x4000, 0x10000)
_RELRO_NAMES = (b".data.rel.ro", b".init_array", b".fini_array", b".preinit_array", b".dynamic", b".got")


def relro_findings(image: Image) -> Iterator[Finding]:
    if np.count_nonzero(image.file.segments.type == elf.PT_GNU_RELRO) > 1:
        yield image.finding(KIND, 0, "there are several PT_GNU_RELRO, but a loader uses only one")
    for page in _page_sizes(image):
        if finding := next(_overreach(image, page), None):
            yield finding
            break
    yield from _unprotected(image, SMALLEST_PAGE)


def relro_warnings(image: Image) -> list[Finding]:
    """lld ends RELRO on a page of 16 KiB, although its programs load on larger pages too."""
    exposed = (list(_unprotected(image, page)) for page in _page_sizes(image))
    return next(filter(None, exposed), [])[:1] if not any(_unprotected(image, SMALLEST_PAGE)) else []


def _page_sizes(image: Image) -> list[int]:
    """Those of the kernels that can load the file."""
    segments = image.file.segments
    largest = segments.align[segments.type == elf.PT_LOAD].min(initial=_PAGE_SIZES[-1])
    return [page for page in _PAGE_SIZES if page <= largest]


def _protected_range(image: Image, page: int) -> tuple[int, int]:
    relro = take(image.file.segments, image.file.segments.type == elf.PT_GNU_RELRO)
    start = int(relro.address[-1])
    return start & -page, image.wrap(start + int(relro.memory_size[-1])) & -page


def _writable_sections(image: Image, names: tuple[bytes, ...]) -> Mask:
    is_named = np.array([name in names for name in image.file.section_names])
    chosen: Mask = (
        is_named & image.sections.flagged(elf.SHF_ALLOC | elf.SHF_WRITE) & (image.sections.size > 0)
    )
    return chosen


def _overreach(image: Image, page: int) -> Iterator[Finding]:
    (start, end), sections, segments = _protected_range(image, page), image.sections, image.file.segments
    if start >= end:
        return
    where = f"with pages of {page >> 10} KiB, PT_GNU_RELRO"
    overlaps = (sections.address < end) & (sections.address + sections.size > start)
    for index in np.flatnonzero(_writable_sections(image, DATA_NAMES) & overlaps).tolist():
        yield image.finding(KIND, index, f"{where} makes some of it read-only")
    rows, _ = loaded_relocations(image)
    slots = rows.offset[rows.type == r.JUMP_SLOT.number]
    if binds_lazily(image) and ((slots >= start) & (slots < end)).any():
        yield image.finding(KIND, 0, f"{where} covers slots that lazy binding writes to")
    mapped_to = start
    for address, size in sorted(
        rows_of(segments.address, segments.memory_size, where=segments.type == elf.PT_LOAD)
    ):
        if address & -page <= mapped_to:
            mapped_to = max(mapped_to, (address + size + page - 1) & -page)
    if mapped_to < end:
        yield image.finding(KIND, 0, f"{where} covers {hex_address(mapped_to)}, which no segment maps")


def _unprotected(image: Image, page: int) -> Iterator[Finding]:
    """A script may leave a section out, but one that starts in PT_GNU_RELRO is meant to be protected."""
    (_, end), sections = _protected_range(image, page), image.sections
    first, last = _protected_range(image, 1)
    is_meant = _writable_sections(image, _RELRO_NAMES)
    is_meant &= (sections.address >= first) & (sections.address < last)
    ends = np.minimum(sections.address + sections.size, last)
    for index in np.flatnonzero(is_meant & (ends > end)).tolist():
        message = f"it stays writable with pages of {page >> 10} KiB, since PT_GNU_RELRO ends inside a page"
        yield image.finding(LOST_RELRO, index, message)
