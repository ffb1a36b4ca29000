"""Choosing the sections of an ELF file that go into an image, and finding their load addresses."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from larch_relax.columns import Column, row_count, take
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.errors import error, printable
from larch_relax.files import decode_name


def loaded_sections(file: ElfFile) -> list[int]:
    """Those that have bytes to load. `.bss` has none."""
    sections = file.sections
    if not row_count(sections):
        raise error(file.name, "this file has no section table, so there are no sections to choose from")
    indices: list[int] = np.flatnonzero(
        sections.flagged(elf.SHF_ALLOC) & sections.stored & (sections.size > 0)
    ).tolist()
    return indices


def matches(name: bytes, patterns: Sequence[str]) -> bool:
    """As in objcopy, a pattern that starts with `!` takes back what the others match."""
    text = decode_name(name)
    found = [
        pattern for pattern in patterns if text == pattern or fnmatchcase(text, pattern.removeprefix("!"))
    ]
    return bool(found) and not any(pattern.startswith("!") for pattern in found)


def refuse_unrelocated(file: ElfFile, chosen: list[int]) -> None:
    """An object will do if its bytes are final, as those of a few plain instructions are."""
    if file.is_object:
        tables = take(file.sections, file.relocation_tables)
        for index in tables.info[np.isin(tables.info, chosen) & (tables.size > 0)].tolist():
            name = printable(file.section_names[index])
            raise error(file.name, f"this is an object, and {name} has yet to be relocated; link it first")


def load_addresses(file: ElfFile) -> Column:
    """A section is loaded where its bytes lie in their segment, which AT in a script may have moved."""
    sections, loads = file.sections, take(file.segments, file.segments.type == elf.PT_LOAD)
    # Some tools leave all physical addresses at zero.
    if not row_count(loads) or (row_count(loads) > 1 and not file.segments.load_address.any()):
        return sections.address
    loads = take(loads, np.lexsort((loads.file_size, loads.offset, loads.file_size > 0)))
    starts = np.where(loads.file_size > 0, loads.offset, -1)
    home = take(loads, np.maximum(np.searchsorted(starts, sections.offset, "right") - 1, 0))
    inside = sections.offset - home.offset
    is_in_segment = (inside >= 0) & (inside + sections.size <= home.file_size)
    return np.where(is_in_segment, home.load_address + inside, sections.address)
