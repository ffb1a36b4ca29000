"""How the relocated instructions that build one address between them belong together.

A compiler may move the parts of a sequence apart, and let several low parts share one high part.
"""

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Column, Mask, is_any, rows_of, take
from larch_relax.objects import decode
from larch_relax.objects.model import Objects, per_type
from larch_relax.tuples import NamedTuple


class Part(IntEnum):
    """The role of an instruction in a sequence, in the order in which they run."""

    NONE = 0
    HIGH = 1
    ADD_TP = 2
    LOW = 3
    THIRD = 4  # lu32i.d
    FOURTH = 5  # lu52i.d
    LOAD_RESOLVER = 6
    CALL_RESOLVER = 7
    PCADDI = 8  # a whole address by itself
    CALL = 9  # two instructions under one relocation


class Style(IntEnum):
    ABSOLUTE = 0
    PC_RELATIVE = 1
    FROM_TP = 2


_PARTS_BY_FIELD = {
    fields.HI20: Part.HIGH,
    fields.HI20_ROUNDED: Part.HIGH,
    fields.LO12: Part.LOW,
    fields.LO20_OF_64: Part.THIRD,
    fields.HI12_OF_64: Part.FOURTH,
    fields.OFFS20: Part.PCADDI,
    fields.CALL36: Part.CALL,
    fields.CALL30: Part.CALL,
}
_PREDECESSORS = {
    Part.ADD_TP: Part.HIGH,
    Part.LOW: Part.HIGH,
    Part.THIRD: Part.LOW,
    Part.FOURTH: Part.THIRD,
    Part.LOAD_RESOLVER: Part.LOW,
    Part.CALL_RESOLVER: Part.LOAD_RESOLVER,
}
_MARKERS = {
    r.TLS_LE_ADD_R: Part.ADD_TP,
    r.TLS_DESC_LD: Part.LOAD_RESOLVER,
    r.TLS_DESC_CALL: Part.CALL_RESOLVER,
}


def _style(row: r.Reloc) -> Style:
    if row in (r.TLS_LE_HI20_R, r.TLS_LE_ADD_R, r.TLS_LE_LO12_R):
        return Style.FROM_TP
    return (
        Style.ABSOLUTE if row.value is r.absolute and row.target is not Target.PARTNER else Style.PC_RELATIVE
    )


def _family(row: r.Reloc) -> int:
    # The low parts of a general-dynamic sequence are GOT relocations. A descriptor's markers have no style.
    target = Target.GOT if row.target is Target.GD else row.target
    return target * len(Style) + (0 if target is Target.DESC else _style(row))


def _part(row: r.Reloc) -> Part:
    return _MARKERS.get(row) or _PARTS_BY_FIELD.get(row.field, Part.NONE)


def _predecessor(row: r.Reloc) -> Part:
    return Part.ADD_TP if row is r.TLS_LE_LO12_R else _PREDECESSORS.get(_part(row), Part.NONE)


part_of = per_type(_part)
_predecessor_of = per_type(_predecessor)
target_of = per_type(lambda row: row.target)
style_of = per_type(_style)
family_of = per_type(_family)


def same_sequence(objects: Objects, rows: Column) -> Mask:
    """Which rows come right after the row before them, as a later part for the same target."""
    relocs = take(objects.relocations, rows)
    part = part_of(relocs.type)
    follows = np.zeros(len(rows), bool)
    follows[1:] = (np.diff(relocs.position) == 4) & (np.diff(part) > 0) & (part[1:] < Part.PCADDI)
    for column in (relocs.symbol, relocs.addend, family_of(relocs.type)):
        follows[1:] &= np.diff(column) == 0
    return follows


def closed_pairs(objects: Objects, rows: Column) -> Mask:
    """Which rows are the low part of a pair in one register, whose high part nothing else can use."""
    word, part = objects.words(objects.relocations.position[rows]), part_of(objects.relocations.type[rows])
    one_register = (op.rd(word) == op.rj(word)) & (op.rd(word) == np.roll(op.rd(word), 1))
    overwrites = decode.is_addi(word) | decode.is_word_load(word) | op.ORI.matches(word)
    is_pair = same_sequence(objects, rows) & (part == Part.LOW) & (np.roll(part, 1) == Part.HIGH)
    closed: Mask = is_pair & one_register & overwrites
    return closed


def source_register(part: int, word: int) -> int:
    """The register from which an instruction takes the result of the part before it."""
    if part == Part.THIRD:
        return int(op.rd(word))
    return int(op.rk(word) if part == Part.ADD_TP and op.rj(word) == op.TP else op.rj(word))


class _Step(NamedTuple):
    """One instruction. It follows the part `needs`, and a later one can use it as the part `gives`."""

    row: int
    position: int
    section: int
    key: tuple[int, int, int]
    gives: int
    needs: int
    source: int
    result: int


def find_chains(objects: Objects) -> list[list[int]]:
    """Lists of rows, each from the start of a sequence to one of its ends. Every part is in at least one."""
    relocations = objects.relocations
    rows = np.flatnonzero(part_of(relocations.type))
    closed = closed_pairs(objects, rows)
    earlier = dict(rows_of(rows[closed], rows[np.roll(closed, -1)]))
    earlier |= _labelled_high_parts(objects, rows)
    steps = _steps(objects, rows[~np.roll(closed, -1)])
    earlier = dict(_shared_pages(steps)) | earlier
    followers = {(step.key, step.needs): step for step in steps if step.needs and step.row not in earlier}
    _link(steps, earlier)

    continued = set(earlier.values())
    chains = []
    for step in steps:
        if step.row in continued:
            continue
        chain = [step.row]
        while chain[-1] in earlier:
            chain.append(earlier[chain[-1]])
        chain.reverse()
        # Where control flow merges, two high parts feed one low part. Each gets a chain that ends in it.
        while step.gives in (Part.HIGH, Part.ADD_TP) and (step.key, step.gives) in followers:
            step = followers[step.key, step.gives]
            chain.append(step.row)
        chains.append(chain)
    return chains


def _steps(objects: Objects, rows: Column) -> list[_Step]:
    relocs = take(objects.relocations, rows)
    part = part_of(relocs.type)
    needs = _predecessor_of(relocs.type)
    gives = np.where(is_any(part, Part.FOURTH, Part.PCADDI), Part.LOW, part)
    keys = rows_of(relocs.symbol, relocs.addend, family_of(relocs.type))
    words = objects.words(relocs.position)
    sources = map(source_register, part.tolist(), words.tolist())
    members = (
        rows.tolist(),
        relocs.position.tolist(),
        relocs.section.tolist(),
        keys,
        gives.tolist(),
        needs.tolist(),
        sources,
    )
    return list(map(_Step._make, zip(*members, op.rd(words).tolist(), strict=True)))


def _shared_pages(steps: list[_Step]) -> Iterator[tuple[int, int]]:
    """Low parts that use the page of another target, where nothing else can have set the register."""
    pages: dict[int, _Step] = {}
    for before, step in pairwise(steps):
        if step.position != before.position + 4 or before.gives not in (Part.HIGH, Part.LOW):
            pages.clear()
            continue
        pages[before.result] = before
        high = pages.get(step.source)
        is_pair = high and high.gives == step.needs == Part.HIGH and step.gives == Part.LOW
        if high and is_pair and high.key != step.key and high.key[-1] == step.key[-1]:
            yield step.row, high.row


def _link(steps: list[_Step], earlier: dict[int, int]) -> None:
    """Gives each step the nearest one before it that it can follow, in the same register if there is one."""
    latest: dict[tuple[object, ...], int] = {}
    waiting = []
    for step in steps:
        if step.needs and step.row not in earlier:
            wanted = (step.key, step.needs, step.section)
            found = latest.get((*wanted, step.source), latest.get(wanted))
            if found is not None:
                earlier[step.row] = found
            elif step.needs in (Part.HIGH, Part.ADD_TP):
                waiting.append(step)
        offered = (step.key, step.gives, step.section)
        latest[*offered, step.result] = latest[offered] = latest[offered[:2]] = step.row
    # A loop or a cold path can put the low part first, or in another section.
    for step in waiting:
        found = latest.get((step.key, step.needs, step.section), latest.get((step.key, step.needs)))
        if found is not None:
            earlier[step.row] = found


def _labelled_high_parts(objects: Objects, rows: Column) -> dict[int, int]:
    """The symbol of a `%pcadd_lo12` is a label on its `pcaddu12i`."""
    relocations, symbols = objects.relocations, objects.symbols
    lows = rows[target_of(relocations.type[rows]) == Target.PARTNER]
    if not len(lows):
        return {}
    highs = rows[part_of(relocations.type[rows]) == Part.HIGH]
    high_at = dict(rows_of(relocations.position[highs], highs))
    label = relocations.symbol[lows]
    positions = objects.bases[np.maximum(symbols.section[label], 0)] + symbols.value[label]
    pairs = rows_of(lows, positions)
    return {low: high_at[position] for low, position in pairs if position in high_at}
