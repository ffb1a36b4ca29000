"""Which bits of an object a linker may change."""

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Use
from larch_relax.columns import Bytes, spans
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import part_of
from larch_relax.relax.patching import read_words, write_words


def fixed_bits(objects: Objects) -> Bytes:
    """A mask over the objects' data, of the bits that must come through a link unchanged."""
    relocations = objects.relocations
    mask = np.full(len(objects.data), 0xFF, np.uint8)
    present = np.flatnonzero(np.bincount(np.minimum(relocations.type, max(r.BY_NUMBER) + 1)))
    for row in filter(None, map(r.BY_NUMBER.get, present.tolist())):
        rows = np.flatnonzero(relocations.type == row.number)
        positions, field = relocations.position[rows], row.field
        if part_of(np.array([row.number]))[0] or row.use is Use.STACK:
            # These instructions are emulated instead, since a linker may put others in their place.
            write_words(mask, positions, 0 * positions, max(field.size, 4))
        elif field is fields.ULEB128:
            mask[spans(positions, relocations.width[rows])] &= 0x80
        elif field.size:
            kept = field.insert(read_words(mask, positions, field.size), 0 * positions)
            write_words(mask, positions, kept * ~objects.is_undefined_weak(rows), field.size)
    return mask
