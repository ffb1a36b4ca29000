"""Branches that have no relocation, although a linker may delete bytes between them and their target."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, distinct, is_any, row_count, rows_of, spans, take
from larch_relax.elf import constants as elf
from larch_relax.objects import decode
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import part_of
from larch_relax.objects.sites import Sites
from larch_relax.tuples import NamedTuple

BRANCHES = (r.B16, r.B21, r.B26)


class Branches(NamedTuple):
    section: Column
    position: Column
    target: Column


def is_branch(types: Column) -> Mask:
    return is_any(types, *(row.number for row in BRANCHES))


def fixed_branches(objects: Objects, sites: Sites) -> Branches:
    """Those with no relocation and one of the sites between them and their target."""
    sections = distinct(objects.sections_at(sites.start))
    sections = sections[objects.sections.flagged(elf.SHF_EXECINSTR)[sections]]
    counts = objects.sections.size[sections] // 4
    position = 4 * spans(objects.bases[sections] // 4, counts)
    word = objects.words(position)
    is_relocated = np.zeros(len(objects.data) // 4, bool)
    # An R_LARCH_NONE may be in a section that has no bytes.
    is_relocated[objects.relocations.position[objects.has_bytes[objects.relocations.section]] >> 2] = True
    rows = np.flatnonzero(decode.is_branch_or_jump(word) & ~is_relocated[position >> 2])
    rows = rows[decode.branch_offset_bits(word[rows]) > 0]
    branches = Branches(
        objects.sections_at(position[rows]),
        position[rows],
        position[rows] + decode.branch_distance(word[rows]),
    )
    offset = branches.target - objects.bases[branches.section]
    is_inside = (offset >= 0) & (offset <= objects.sections.size[branches.section])
    branches = take(branches, is_inside & sites.between(branches.position, branches.target))
    if not row_count(branches):
        return branches
    is_last = op.B.matches(word) | (op.JIRL.matches(word) & (op.rd(word) == op.ZERO))
    return take(branches, _is_code(objects, branches, position[is_last]))


def unrelocated_branches(objects: Objects, sites: Sites) -> Iterator[Finding]:
    branches = fixed_branches(objects, sites)
    base = objects.bases[branches.section]
    for section, offset, target in rows_of(
        branches.section, branches.position - base, branches.target - base
    ):
        message = f"this branch to {target:#x} has no relocation, but bytes on the way may be deleted"
        yield objects.finding("fixed-branch", section, offset, message)


def _is_code(objects: Objects, branches: Branches, dead_ends: Column) -> Mask:
    """Data in a code section can look like a branch. Code is in a function, or code falls through to it."""
    symbols, relocations = objects.symbols, objects.relocations
    position = objects.bases[np.maximum(symbols.section, 0)] + symbols.value
    is_function = (symbols.type == elf.STT_FUNC) & (symbols.section > 0)
    order = np.argsort(position[is_function])
    reach = np.maximum.accumulate(np.append(0, (position + symbols.size)[is_function][order]))
    in_function = (
        branches.position < reach[np.searchsorted(position[is_function][order], branches.position, "right")]
    )

    is_entry = is_function | (
        (symbols.binding != elf.STB_LOCAL) & (symbols.type == elf.STT_NOTYPE) & (symbols.section > 0)
    )
    is_entry[relocations.symbol[is_branch(relocations.type)]] = True
    is_instruction = is_branch(relocations.type) | (part_of(relocations.type) > 0)
    known = np.sort(
        np.concatenate(
            ([-1], position[is_entry & (symbols.section > 0)], relocations.position[is_instruction])
        )
    )
    last_known = known[np.maximum(np.searchsorted(known, branches.position, "right") - 1, 0)]
    runs_on = np.searchsorted(dead_ends, last_known) == np.searchsorted(dead_ends, branches.position)
    is_code: Mask = in_function | (runs_on & (last_known >= objects.bases[branches.section]))
    return is_code
