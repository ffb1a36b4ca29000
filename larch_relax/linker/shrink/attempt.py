"""One try at a link: transitions, then the tables that remain, then the solver."""

from typing import NamedTuple

from larch_relax.columns import Column, Mask, take
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.indirect.independence import check_independence
from larch_relax.linker.indirect.pointers import plan_pointers
from larch_relax.linker.indirect.tables import Tables, packed_relocations, plan_tables
from larch_relax.linker.place.faults import faults_of
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.references import References, kinds_of
from larch_relax.linker.select.relocs import Relocs
from larch_relax.linker.shrink.arrangement import arrange
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.linker.shrink.relocate import Groups, group_by_type, out_of_reach, targets_of, values_of
from larch_relax.relax.code import Code
from larch_relax.relax.patterns import Sites, find_sites
from larch_relax.relax.solver import Decisions, rewrite, solve
from larch_relax.relax.transitions import Setting, apply_transitions


class Allowance(NamedTuple):
    """For each row of the code."""

    transitions: Mask
    deletions: Mask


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


def attempt(prepared: Prepared, allowance: Allowance) -> Relaxed:
    """Only a layout tells how much room DT_RELR needs. That only grows, so this ends."""
    word, room = prepared.program.sections.layouts.word_size, 0
    while True:
        relaxed = _attempt(prepared, allowance, room)
        room = word * len(packed_relocations(relaxed.tables, relaxed.layout, word))
        if room <= relaxed.tables.sizes[Made.RELR]:
            return relaxed


def _attempt(prepared: Prepared, allowance: Allowance, packed_size: int) -> Relaxed:
    program, stubs, rows = prepared.program, prepared.stubs, prepared.code_rows
    bits = program.sections.layouts.bits
    code, transitions = apply_transitions(prepared.code, _setting(prepared, allowance))
    relocs = stubs.relocs._replace(type=stubs.relocs.type.copy())
    relocs.type[rows] = code.type

    kinds = kinds_of(relocs, prepared.references.thread_local)
    indirections = plan_pointers(program, stubs, relocs, kinds, prepared.constant)
    relocs = indirections.relocs
    raise_any(stubs.diagnostics + check_independence(program, relocs, prepared.constant, stubs.preemptible))
    tables = plan_tables(prepared, indirections, packed_size)
    layouter, warnings = arrange(prepared, tables)

    def measure(layout: Layout, code_rows: Column) -> tuple[Column, Column]:
        chosen = take(relocs, rows[code_rows])
        return targets_of(layout, chosen), layout.addresses.of(chosen.section, chosen.offset)

    sites = find_sites(code._replace(marked=code.marked & allowance.deletions), bits)
    layout, decisions = solve(code, sites, bits, layouter.lay_out, measure)
    relocs.type[rows], words = rewrite(code, decisions)
    groups = group_by_type(relocs.type)
    values = values_of(layout, relocs, groups, bits)
    _copy_to_partners(prepared.references, relocs, values)
    return Relaxed(
        allowance=allowance,
        code=code,
        transitions=transitions,
        sites=sites,
        decisions=decisions,
        words=words,
        tables=tables,
        layout=layout,
        relocs=relocs,
        groups=groups,
        values=values,
        unreached=out_of_reach(relocs, groups, values),
        problems=faults_of(program, layout, prepared.paddings),
        warnings=warnings,
    )


def _copy_to_partners(references: References, relocs: Relocs, values: Column) -> None:
    """A PCADD_LO12 takes the low bits of its HI20's distance."""
    still_paired = relocs.type[references.lows] == relocs.type[references.highs] + 1
    values[references.lows[still_paired]] = values[references.highs[still_paired]]


def _setting(prepared: Prepared, allowance: Allowance) -> Setting:
    program, options = prepared.program, prepared.program.options
    # An image that is placed by hand may start at another address than it is linked for, and load
    # the linked one from the GOT on purpose. Only a mark says that it does not.
    is_placed_by_hand = program.inputs.script.replaces_default or bool(options.section_starts)
    return Setting(
        bits=program.sections.layouts.bits,
        shared=options.shared,
        position_independent=options.position_independent,
        optional=allowance.transitions,
        unmarked=program.is_dynamic or not is_placed_by_hand,
        undefined=prepared.stubs.relocs.target[prepared.code_rows] == Made.UNDEFINED,
    )
