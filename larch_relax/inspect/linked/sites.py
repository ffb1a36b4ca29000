"""What a linker may change in an object: the bits that relocations fill in, and the sites that may shrink."""

from dataclasses import dataclass

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target, Use
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import Bytes, Column, Mask, Table, run_positions
from larch_relax.inspect import instructions as op
from larch_relax.inspect.objects import Objects, per_type
from larch_relax.inspect.sequences import Part, part_of, same_sequence, target_of
from larch_relax.relax.patching import read_words, write_words

is_branch = per_type(lambda row: row.field in (fields.OFFS16, fields.OFFS21, fields.OFFS26))


@dataclass(frozen=True)
class Sites(Table):
    """Padding (which has a `boundary`) or adjacent marked instructions for one target. Sorted and disjoint.

    `registers` has a bit for each that the instructions name as their result. `opens` and `calls` are flags:
    the first instruction starts a sequence; the site is a call.
    """

    start: Column
    end: Column
    boundary: Column
    max_bytes: Column
    registers: Column
    opens: Column
    calls: Column


def find_sites(objects: Objects) -> Sites:
    sites = Sites.joined([_paddings(objects), _marked_sequences(objects)])
    sites = sites.take(np.argsort(sites.start, kind="stable"))
    # Sites overlap only in a malformed object, which `check` reports by itself.
    return sites.take(sites.start >= np.maximum.accumulate(np.append(0, sites.end))[:-1])


def _paddings(objects: Objects) -> Sites:
    rows, (boundary, max_bytes) = objects.aligns
    start, zeros = objects.relocations.position[rows], np.zeros(len(rows), np.int64)
    sites = Sites(start, start + boundary - 4, boundary, max_bytes, zeros, zeros, zeros)
    return sites.take((boundary > 4) & _ends_inside(objects, rows, sites.end))


def _marked_sequences(objects: Objects) -> Sites:
    relocations = objects.relocations
    rows = np.flatnonzero(part_of(relocations.type))
    rows = rows[objects.marked(rows)]
    position, part = relocations.position[rows], part_of(relocations.type[rows])
    calls = part == Part.CALL
    registers = 1 << op.rd(objects.words(position)) | calls << op.rd(objects.words(position + 4))
    registers |= (target_of(relocations.type[rows]) == Target.DESC) << op.A0
    starts_site = ~same_sequence(objects, rows)
    firsts, lasts = np.flatnonzero(starts_site), np.flatnonzero(np.roll(starts_site, -1))
    zeros = np.zeros(len(firsts), np.int64)
    registers = np.bitwise_or.reduceat(registers, firsts) if len(rows) else zeros
    opens = (part == Part.HIGH) | (part >= Part.PCADDI)
    end = (position + 4 + 4 * calls)[lasts]
    sites = Sites(position[firsts], end, zeros, zeros, registers, opens[firsts] * 1, calls[firsts] * 1)
    return sites.take(_ends_inside(objects, rows[firsts], end))


def _ends_inside(objects: Objects, rows: Column, ends: Column) -> Mask:
    section = objects.relocations.section[rows]
    is_inside: Mask = ends <= objects.bases[section] + objects.sections.size[section]
    return is_inside


def calls_nothing(objects: Objects, rows: Column) -> Mask:
    """Which rows may be for a weak symbol that nothing defines. A linker may rewrite such a branch."""
    symbol = objects.relocations.symbol[rows]
    return (objects.symbols.binding[symbol] == elf.STB_WEAK) & (objects.symbols.section[symbol] == 0)


def fixed_bits(objects: Objects) -> Bytes:
    """A mask over the objects' data, of the bits that must come through a link unchanged."""
    relocations = objects.relocations
    mask = np.full(len(objects.data), 0xFF, np.uint8)
    present = np.flatnonzero(np.bincount(np.minimum(relocations.type, max(r.BY_NUMBER) + 1)))
    for row in filter(None, map(r.BY_NUMBER.get, present.tolist())):
        rows = np.flatnonzero(relocations.type == row.number)
        positions, field = relocations.position[rows], row.field
        if part_of(np.array([row.number]))[0] or row.use is Use.STACK:
            # These instructions are run instead, since a linker may put others in their place.
            write_words(mask, positions, 0 * positions, max(field.size, 4))
        elif field is fields.ULEB128:
            mask[run_positions(positions, relocations.width[rows])] &= 0x80
        elif field.size:
            kept = field.insert(read_words(mask, positions, field.size), 0 * positions)
            write_words(mask, positions, kept * ~calls_nothing(objects, rows), field.size)
    return mask
