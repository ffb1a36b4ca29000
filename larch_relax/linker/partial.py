"""-r: joining objects into one that any linker can still relax rightly.

Joining loses two things that the final link needs, and both are put back:

- A section's alignment is no longer on record once it stands behind code that may shrink, so it gets
  NOPs and an R_LARCH_ALIGN.
- No other linker moves `section + addend` with its byte, so such references get a local symbol.
"""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP_BYTES
from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    column,
    join,
    mask_of,
    number_distinct,
    rows_of,
    split_by,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import FileHeader, Section, write_elf
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.files import Buffer
from larch_relax.linker.body import Body, build_body
from larch_relax.linker.entries import read_entries
from larch_relax.linker.headers import order_outputs, os_abi, output_sections
from larch_relax.linker.kept_relocs import Kept, carry_over, concatenated, relocation_sections
from larch_relax.linker.layout import Layout, Layouter
from larch_relax.linker.merging import Wishes, merge_sections
from larch_relax.linker.outputs import Plan, adopt_orphans, plan_outputs
from larch_relax.linker.packing import Extents, Packer
from larch_relax.linker.prepare import warnings_or_raise
from larch_relax.linker.references import dangling_references, missing_roots
from larch_relax.linker.relocs import Relocs, names_a_place, read_relocs
from larch_relax.linker.resolve import Program
from larch_relax.linker.script.syntax import DOT, Assignment, InputRule
from larch_relax.linker.selection import Selection, gone_sections, select
from larch_relax.linker.stage import Paddings, read_paddings
from larch_relax.linker.symtab import Encoder, Extras, SymbolTable, build_symbol_table, described
from larch_relax.linker.unloaded import unloaded_tables
from larch_relax.linker.unwind import link_to_cies
from larch_relax.relax.types import is_one_of


class Joined(NamedTuple):
    chunks: list[Buffer]
    layout: Layout
    selection: Selection
    warnings: list[Diagnostic]


def join_objects(program: Program) -> Joined:
    sections, symbols = program.sections, program.symbols
    has_roots = bool(program.inputs.roots)
    selection = select(program, np.full(len(symbols), not has_roots) & symbols.defined)
    gone, loaded = gone_sections(program, selection.live), take(selection.relocs, selection.live_relocs)
    warnings = warnings_or_raise(
        program.diagnostics + missing_roots(program) + dangling_references(program, loaded, gone)
    )
    read_paddings(program, selection.stage, selection.relocs, selection.live_relocs)

    plan = plan_outputs(program, adopt_orphans(program, selection.matching, selection.live), sections.align)
    shrinks = mask_of(len(sections), loaded.section[is_one_of(loaded.type, r.RELAX, r.ALIGN)])
    behind = _behind_shrinking_code(plan, shrinks)
    realigned = behind & (sections.align > 4)
    layout = _lay_out(program, selection, plan, realigned)
    raise_any(layout.problems + _script_moves(plan, shrinks))
    link_to_cies(selection.frames, layout.addresses)
    body = build_body(program, layout, {})
    for position, align in rows_of(body.position[realigned], sections.align[realigned]):
        memoryview(body.data)[position - align + 4 : position] = NOP_BYTES * (align // 4 - 1)
    relocs = concatenated(loaded, read_relocs(program, unloaded_tables(program, body)))
    return Joined(
        _write(program, layout, body, relocs, gone, _Drift(shrinks, behind, realigned)),
        layout,
        selection,
        warnings,
    )


class _Drift(NamedTuple):
    """For each section."""

    shrinks: Mask
    behind: Mask
    realigned: Mask


def _behind_shrinking_code(plan: Plan, shrinks: Mask) -> Mask:
    members = join(plan.runs)
    first = np.full(len(plan.outputs), len(members))
    rows = np.flatnonzero(shrinks[members])
    np.minimum.at(first, plan.output_of[members[rows]], rows)
    return mask_of(len(shrinks), members[np.arange(len(members)) > first[plan.output_of[members]]])


def _script_moves(plan: Plan, shrinks: Mask) -> list[Diagnostic]:
    """Nothing in an object can hold a section at the place that a script moved it to."""
    diagnostics = []
    for output in plan.outputs:
        runs, has_shrunk, move = iter(output.runs), False, None
        for item in output.description.body:
            if isinstance(item, Assignment) and item.name == DOT and has_shrunk:
                move = item
            elif isinstance(item, InputRule) and len(run := plan.runs[next(runs)]):
                has_shrunk |= shrinks[run].any()
                if move:
                    message = "under -r, this move of the location counter would be lost when the code before it shrinks"
                    diagnostics.append(Diagnostic(move.place, message))
                    move = None
    return diagnostics


def _lay_out(program: Program, selection: Selection, plan: Plan, realigned: Mask) -> Layout:
    sections = program.sections
    extents = Extents(sections.size, np.where(realigned, 4, sections.align), (sections.align - 4) * realigned)
    unmerged = merge_sections(sections, [], Wishes(NO_ROWS, NO_ROWS))
    packer = Packer(
        plan.runs, extents, selection.stage, unmerged, Paddings(*[NO_ROWS] * 4), selection.dropped_frames
    )
    return Layouter(program, plan, packer).lay_out(NO_ROWS)


def _write(
    program: Program, layout: Layout, body: Body, relocs: Relocs, gone: Mask, drift: _Drift
) -> list[Buffer]:
    sections, symbols = program.sections, program.symbols
    groups = _surviving_groups(program, layout)
    order = order_outputs(layout, first_number=1 + len(groups))
    headers = program.groups.headers[column(list(groups))]
    signatures = symbols.keys_of(sections.file[headers], sections.info[headers])[1]
    labels = _Labels(program, relocs, drift)
    extras = Extras(
        join([relocs.symbol, signatures]), len(groups) + len(order.outputs), labels.symbols, labels.names
    )
    listed = np.flatnonzero(
        (symbols.referenced | symbols.defined | mask_of(len(symbols), symbols.find(program.inputs.roots)))[
            :-1
        ]
    )
    table = build_symbol_table(
        Encoder(program, layout, order.numbers), gone, listed, np.zeros(len(symbols), bool), extras
    )

    kept = carry_over(program, layout, order.numbers, table, relocs, gone)
    kept.symbol[labels.rows], kept.addend[labels.rows] = table.first_label + labels.numbers, labels.addends
    is_align = relocs.type == r.ALIGN.number
    kept.addend[is_align] = relocs.addend[is_align]
    kept = Kept(*map(join, zip(_realignments(program, layout, drift.realigned), kept, strict=True)))

    outputs = output_sections(program, layout, body, order, {})
    first_table = 1 + len(groups) + len(outputs)
    tables = relocation_sections(program, layout, order.numbers, kept, first_table)
    table_numbers = {output: first_table + position for position, output in enumerate(tables)}
    symtab_number = first_table + len(tables)
    indices = _signature_indices(program, layout, order.numbers, table, headers, signatures)
    group_sections = [
        Section(
            b".group", elf.SHT_GROUP,
            np.array([program.groups.flags[group], *order.numbers[members], *(table_numbers[m] for m in members if m in tables)], "<u4").tobytes(),
            align=4, link=symtab_number, info=index, entry_size=4,
        )
        for (group, members), index in zip(groups.items(), indices.tolist(), strict=True)
    ]  # fmt: skip
    everything = [
        *group_sections,
        *outputs,
        *tables.values(),
        *table.as_sections(sections.layouts, symtab_number),
        *_stack_note(program),
    ]
    return write_elf(sections.layouts, FileHeader(program.flags, os_abi=os_abi(program)), everything)


class _Labels:
    """The local symbols that replace section symbols in code that moves."""

    def __init__(self, program: Program, relocs: Relocs, drift: _Drift) -> None:
        moves = (drift.shrinks | drift.behind)[relocs.target]
        self.rows = np.flatnonzero(
            (relocs.symbol_type == elf.STT_SECTION) & moves & (relocs.type != r.ALIGN.number)
        )
        chosen = take(relocs, self.rows)
        is_place = mask_of(len(self.rows), names_a_place(chosen, program.sections.named(b".eh_frame")))
        is_inside = (chosen.addend >= 0) & (chosen.addend <= program.sections.size[chosen.target])
        offsets = chosen.addend * (is_place & is_inside & drift.shrinks[chosen.target])
        firsts, self.numbers = number_distinct(chosen.target * (offsets.max(initial=0) + 1) + offsets)
        self.addends = chosen.addend - offsets
        self.symbols = described(
            len(firsts), section=chosen.target[firsts], value=(chosen.value + offsets)[firsts]
        )
        self.names = [b".Lplace%d" % number for number in range(len(firsts))]


def _realignments(program: Program, layout: Layout, realigned: Mask) -> Kept:
    members = np.flatnonzero(realigned)
    reserved = program.sections.align[members] - 4
    types = np.full(len(members), r.ALIGN.number)
    return Kept(
        layout.plan.output_of[members], layout.addresses.start[members] - reserved, types, 0 * types, reserved
    )


def _surviving_groups(program: Program, layout: Layout) -> dict[int, list[int]]:
    """The outputs of each."""
    group_of, output_of = program.groups.group_of, layout.plan.output_of
    members = np.flatnonzero((group_of >= 0) & (output_of >= 0))
    outputs = split_by(group_of[members], output_of[members], len(program.groups.headers))
    return {group: found.tolist() for group, found in enumerate(outputs) if len(found)}


def _signature_indices(
    program: Program, layout: Layout, numbers: Column, table: SymbolTable, headers: Column, keys: Column
) -> Column:
    sections = program.sections
    entries = read_entries(sections, sections.file[headers], sections.info[headers])
    by_section = entries.record["st_info"] & 0xF == elf.STT_SECTION
    return np.where(
        by_section, np.append(numbers, 0)[layout.plan.output_of[entries.section]], table.index_of(keys)
    )


def _stack_note(program: Program) -> list[Section]:
    if b".note.GNU-stack" not in program.sections.by_name and program.options.executable_stack is None:
        return []
    return [Section(b".note.GNU-stack", elf.SHT_PROGBITS, flags=elf.SHF_EXECINSTR * program.executable_stack)]
