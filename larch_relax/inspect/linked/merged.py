"""Strings and constants in SHF_MERGE sections, which are known only by their contents."""

import numpy as np

from larch_relax.columns import Column, Mask, distinct, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.image import Image
from larch_relax.objects.model import Objects


def compare_pieces(objects: Objects, image: Image, rows: Column, addresses: Column) -> tuple[Mask, Mask]:
    """Whether each relocation's piece could be compared, and whether the address holds the same bytes."""
    sections, section = objects.sections, objects.symbols.section[objects.relocations.symbol[rows]]
    start, beyond = objects.target_places(rows)
    address, size = image.wrap(addresses - beyond), _piece_ends(objects, section, start) - start

    by_name = np.zeros(len(sections.type), np.int64)
    for index in distinct(section).tolist():
        by_name[index] = image.section_named(objects.section_names[index])
    is_alloc = sections.flagged(elf.SHF_ALLOC)[section]
    output = np.where(is_alloc, image.sections.containing(address), by_name[section])
    known = (start + size <= (objects.bases + sections.size)[section]) & (is_alloc | (output > 0))

    offset = address - image.addresses[output]
    is_same = known & image.is_stored[output] & (offset >= 0) & (offset <= image.sizes[output] - size)
    wanted, found = objects.data.data, image.bytes
    pieces = rows_of(start, image.starts[output] + offset, size, where=is_same)
    is_same[is_same.copy()] = [
        found.startswith(wanted[at : at + count], there) for at, there, count in pieces
    ]
    return known, is_same


def _piece_ends(objects: Objects, section: Column, start: Column) -> Column:
    """A constant ends with its entry, and a string with its first entry of zeros."""
    sections, unit = objects.sections, objects.sections.entry_size[section]
    unit = np.minimum(unit, sections.size[section] + 1)
    end: Column = start + unit - (start - objects.bases[section]) % unit
    is_string = sections.flagged(elf.SHF_STRINGS)[section]
    for width in distinct(unit[is_string]).tolist():
        chosen = is_string & (unit == width)
        terminators = []
        for base, size in rows_of(
            *(member[distinct(section[chosen])] for member in (objects.bases, sections.size))
        ):
            entries = objects.data[base : base + size - size % width].reshape(-1, width)
            terminators.append(base + width + width * np.flatnonzero(~entries.any(axis=1)))
        ends = np.concatenate([*terminators, [len(objects.data) + width + 1]])
        end[chosen] = ends[np.searchsorted(ends[:-1], end[chosen])]
    return end
