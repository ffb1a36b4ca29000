"""Relaxing a prepared link into a layout in which every reference reaches.

The solver vouches for the sites that it shortens. A transition or a deletion can also put some
*other* reference out of reach, or break a script's ASSERT. Then the link is tried again with less,
and at last with nothing, so that relaxation never makes a link fail.
"""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, column, mask_of, take
from larch_relax.errors import Diagnostic, error, raise_any
from larch_relax.linker.layout import Layout, Layouter, faults_of
from larch_relax.linker.nearness import draw_near
from larch_relax.linker.outputs import Plan, adopt_orphans, orphan_diagnostics, plan_outputs
from larch_relax.linker.packing import Extents, Packer
from larch_relax.linker.pointers import plan_pointers
from larch_relax.linker.prepare import Prepared
from larch_relax.linker.references import kinds_of
from larch_relax.linker.relocate import (
    Groups,
    group_by_type,
    out_of_reach,
    reach_diagnostics,
    targets_of,
    values_of,
)
from larch_relax.linker.relocs import Relocs
from larch_relax.linker.synthetic import Made
from larch_relax.linker.tables import Tables, packed_relocations, plan_tables
from larch_relax.relax.code import Code
from larch_relax.relax.patterns import Sites, find_sites
from larch_relax.relax.solver import Decisions, rewrite, solve
from larch_relax.relax.transitions import TRANSITIONS, Setting, apply_transitions

MAX_RETREATS = 4
_IS_OPTIONAL = np.array([*(transition.is_optional for transition in TRANSITIONS), False])
_INDISPENSABLE = (
    Made.GOT,
    Made.PLT,
    Made.GOT_PLT,
    Made.IPLT,
    Made.IGOT_PLT,
    Made.COPIED_CONSTANTS,
    Made.COPIED_VARIABLES,
)


class Allowance(NamedTuple):
    """For each row of the code."""

    transitions: Mask
    deletions: Mask
    packed_size: int = 0


class Relaxed(NamedTuple):
    allowance: Allowance
    code: Code
    """After its transitions."""
    transitions: Column
    sites: list[Sites]
    decisions: list[Decisions]
    words: Column
    """The final instruction at each row of the code, less its relocated field."""
    tables: Tables
    layout: Layout
    relocs: Relocs
    """With their final types and targets."""
    groups: Groups
    values: Column
    unreached: Column
    problems: list[Diagnostic]
    warnings: list[Diagnostic]

    @property
    def holds(self) -> bool:
        return not (self.problems or len(self.unreached))


def relax(prepared: Prepared) -> Relaxed:
    everything = np.full(len(prepared.code_rows), prepared.program.options.relax)
    nothing = np.zeros_like(everything)
    relocs = take(prepared.stubs.relocs, prepared.code_rows[prepared.code.constant])
    fits = everything.copy()
    fits[prepared.code.constant] &= r.SIGNED_32.holds(relocs.value) | (
        prepared.program.sections.layouts.bits == 32
    )
    attempt = to_blame = _settled_attempt(prepared, Allowance(fits, everything))
    for retreat in range(MAX_RETREATS + 1):
        if attempt.holds or not (attempt.allowance.deletions.any() or attempt.allowance.transitions.any()):
            break
        allowance = _less(prepared, attempt) if retreat < MAX_RETREATS else None
        attempt = _settled_attempt(prepared, allowance or Allowance(nothing, nothing))
        to_blame = attempt if attempt.allowance.deletions.all() else to_blame
    if not attempt.holds:
        raise_any(
            to_blame.problems
            + reach_diagnostics(prepared.program, to_blame.relocs, to_blame.unreached, to_blame.values)
        )
    return attempt


def _less(prepared: Prepared, attempt: Relaxed) -> Allowance | None:
    """Gives up the transitions that did not reach, else the deletions in the sections at fault."""
    relocs, rows, allowance = attempt.relocs, prepared.code_rows, attempt.allowance
    at_fault = mask_of(len(relocs.type), attempt.unreached)[rows] & _IS_OPTIONAL[attempt.transitions]
    if at_fault.any():
        symbols = relocs.symbol[rows]
        return allowance._replace(transitions=allowance.transitions & ~np.isin(symbols, symbols[at_fault]))
    ends = np.concatenate([relocs.section[attempt.unreached], relocs.target[attempt.unreached]])
    involved = mask_of(len(prepared.program.sections), ends)[relocs.section[rows]] & allowance.deletions
    return (
        allowance._replace(deletions=allowance.deletions & ~involved)
        if (involved & prepared.code.marked).any()
        else None
    )


def _settled_attempt(prepared: Prepared, allowance: Allowance) -> Relaxed:
    """The room for DT_RELR only grows, so this ends."""
    word = prepared.program.sections.layouts.word_size
    while True:
        attempt = _attempt(prepared, allowance)
        needed = word * len(packed_relocations(attempt.tables, attempt.layout, word))
        if needed <= attempt.tables.sizes[Made.RELR]:
            return attempt
        allowance = allowance._replace(packed_size=needed)


def _attempt(prepared: Prepared, allowance: Allowance) -> Relaxed:
    program, rows, references = prepared.program, prepared.code_rows, prepared.references
    bits = program.sections.layouts.bits
    code, transitions = apply_transitions(prepared.code, _setting(prepared, allowance))
    types = prepared.stubs.relocs.type.copy()
    types[rows] = code.type
    relocs = prepared.stubs.relocs._replace(type=types)
    indirections = plan_pointers(
        program, prepared.stubs, relocs, kinds_of(relocs, references.thread_local), prepared.constant
    )
    raise_any(prepared.stubs.diagnostics + indirections.diagnostics)
    relocs, tables = indirections.relocs, plan_tables(prepared, indirections, allowance.packed_size)
    plan, packer, warnings = _arrange(prepared, tables, code)

    def measure(layout: Layout, code_rows: Column) -> tuple[Column, Column]:
        chosen = take(relocs, rows[code_rows])
        return targets_of(layout, chosen), layout.addresses.of(chosen.section, chosen.offset)

    sites = find_sites(code._replace(marked=code.marked & allowance.deletions), bits)
    layout, decisions = solve(code, sites, bits, Layouter(program, plan, packer).lay_out, measure)
    types[rows], words = rewrite(code, decisions)
    groups = group_by_type(types)
    values = values_of(layout, relocs, groups, bits)
    still_paired = types[references.lows] == types[references.highs] + 1
    values[references.lows[still_paired]] = values[references.highs[still_paired]]
    unreached, problems = out_of_reach(relocs, groups, values), faults_of(program, layout, packer)
    return Relaxed(
        allowance,
        code,
        transitions,
        sites,
        decisions,
        words,
        tables,
        layout,
        relocs,
        groups,
        values,
        unreached,
        problems,
        warnings,
    )


def _setting(prepared: Prepared, allowance: Allowance) -> Setting:
    program, options = prepared.program, prepared.program.options
    # An image that is placed by hand may start at another address than it is linked for, and load
    # the linked one from the GOT on purpose. Only a mark says that it does not.
    by_hand = (
        program.inputs.script.replaces_default or bool(options.section_starts)
    ) and not program.is_dynamic
    return Setting(
        bits=program.sections.layouts.bits,
        shared=options.shared,
        position_independent=options.position_independent,
        optional=allowance.transitions,
        unmarked=not by_hand,
        undefined=prepared.stubs.relocs.target[prepared.code_rows] == Made.UNDEFINED,
    )


def _arrange(prepared: Prepared, tables: Tables, code: Code) -> tuple[Plan, Packer, list[Diagnostic]]:
    program, selection, merged = prepared.program, prepared.selection, prepared.merged
    size, align = program.sections.size.copy(), program.sections.align.copy()
    size[column(list(tables.sizes))] = list(tables.sizes.values())
    align[column(list(prepared.stubs.copy_extents))] = [
        extent[1] for extent in prepared.stubs.copy_extents.values()
    ]
    holders = column(list(merged.contents))
    size[holders], align[holders] = (
        [len(data) for data in merged.contents.values()],
        list(merged.align.values()),
    )
    live = selection.live & (merged.holder == np.arange(len(size)))
    live[: len(Made)] &= size[: len(Made)] > 0
    for section in _INDISPENSABLE:
        if size[section] and not live[section]:
            raise error(
                "", f"the script discards {program.sections.names[section].decode()}, which the program needs"
            )

    statements = adopt_orphans(program, selection.matching, live)
    plan = plan_outputs(program, draw_near(prepared, statements, code, size * live), align)
    extents = Extents(size, align, lead=np.zeros_like(size))
    packer = Packer(plan.runs, extents, selection.stage, merged, prepared.paddings, selection.dropped_frames)
    return plan, packer, orphan_diagnostics(program, selection.matching, live & (size > 0))
