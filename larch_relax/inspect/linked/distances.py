"""Checking the fields that ADD and SUB relocations fill in."""

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Use
from larch_relax.columns import Bytes, Column, Mask, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.targets import Targets
from larch_relax.objects.model import Objects, sign_of, use_of
from larch_relax.relax.patching import read_uleb128, read_words
from larch_relax.tuples import NamedTuple

_MOST_TERMS_NAMED = 8


class Distances(NamedTuple):
    """`known`: every term has an address. `is_live`: each is in a live section."""

    stored: Mask
    known: Mask
    is_live: Mask
    wanted: Column
    found: Column


def measure_distances(targets: Targets, live: Mask, first_rows: Column) -> Distances:
    """For the fields whose first relocations are given."""
    objects, image, relocations = targets.objects, targets.image, targets.objects.relocations
    terms = np.flatnonzero(use_of(relocations.type) == Use.ACCUMULATE)
    symbol = relocations.symbol[terms]
    known, address = targets.addresses(terms)
    known &= ~(targets.is_ifunc | (objects.symbols.type == elf.STT_TLS))[symbol]
    is_live = (live[objects.symbols.section] | ~targets.is_local)[symbol]
    firsts = np.flatnonzero(np.diff(relocations.position[terms], prepend=-1))
    field = np.searchsorted(terms[firsts], first_rows)
    known, is_live = (np.logical_and.reduceat(column, firsts)[field] for column in (known, is_live))
    total = np.add.reduceat(address * sign_of(relocations.type[terms]), firsts)[field]

    types, position = relocations.type[first_rows], relocations.position[first_rows]
    place = targets.locations.of(position, relocations.width[first_rows])
    before, bits = _read_fields(objects.data, position, types, place.stored)
    after, _ = _read_fields(image.data, place.byte, types, place.stored)
    mask = (1 << np.minimum(bits, 8 * image.word_size)) - 1
    return Distances(place.stored, known, is_live, (before + total) & mask, after & mask)


def _read_fields(data: Bytes, positions: Column, types: Column, readable: Mask) -> tuple[Column, Column]:
    """The numbers, and how many bits each has."""
    numbers, bits = np.zeros((2, len(positions)), np.int64)
    for number in np.flatnonzero(np.bincount(types)).tolist():
        field, rows = r.BY_NUMBER[number].field, np.flatnonzero((types == number) & readable)
        if field is fields.ULEB128:
            numbers[rows], lengths = read_uleb128(data, positions[rows])
            bits[rows] = 7 * lengths
        else:
            numbers[rows] = read_words(data, positions[rows], field.size)
            bits[rows] = field.slices[0].width if field.slices else 8 * field.size
    return numbers, bits


def name_distance(objects: Objects, first_row: int) -> str:
    """As `end - start`."""
    relocations = objects.relocations
    terms = take(relocations, slice(first_row, first_row + _MOST_TERMS_NAMED))
    signs = sign_of(terms.type) * (terms.position == terms.position[0])
    words = (
        f"{'+' if sign > 0 else '-'} {objects.symbol_name(symbol, addend)}"
        for sign, symbol, addend in rows_of(signs, terms.symbol, terms.addend, where=signs != 0)
    )
    return " ".join(words).removeprefix("+ ")
