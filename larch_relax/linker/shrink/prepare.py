"""Everything about a link that holds however much is relaxed."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, column, join, mask_of, running_total, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, warnings_or_raise
from larch_relax.linker.indirect.stubs import Stubs, plan_stubs
from larch_relax.linker.place.layout import constant_symbols
from larch_relax.linker.place.orphans import adopt_orphans
from larch_relax.linker.place.outputs import Plan, plan_outputs
from larch_relax.linker.resolve.linkage import Linkage, bind
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.merging import Merged, Wishes, merge_sections
from larch_relax.linker.select.paddings import Paddings, read_paddings
from larch_relax.linker.select.references import References, gather_references
from larch_relax.linker.select.selection import Selection, gone_sections, select
from larch_relax.linker.select.unresolved import (
    dangling_references,
    mismatched_references,
    missing_roots,
    undefined_symbols,
)
from larch_relax.relax.code import Code
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_ON_INSTRUCTION, TARGET

PCADDI_REACH = 2 << 20


class Prepared(NamedTuple):
    program: Program
    linkage: Linkage
    selection: Selection
    references: References
    stubs: Stubs
    paddings: Paddings
    merged: Merged
    constant: Mask
    """For each reference: whether its target stays put when the program is loaded elsewhere."""
    code: Code
    code_rows: Column
    """The reference that each row of the code is."""
    filled_outputs: set[bytes]
    warnings: list[Diagnostic]


def prepare(program: Program) -> Prepared:
    linkage = bind(program)
    selection = select(program, linkage.exported)
    references = gather_references(program, selection)
    diagnostics = program.diagnostics + missing_roots(program) + linkage.diagnostics
    diagnostics += undefined_symbols(program, linkage, references.relocs)
    diagnostics += mismatched_references(program, linkage, references)
    diagnostics += dangling_references(program, references.relocs, gone_sections(program, selection.live))
    warnings = warnings_or_raise(diagnostics)
    paddings = read_paddings(program, selection.stage, selection.relocs, selection.live_relocs)
    stubs = plan_stubs(program, linkage, references)

    # The outputs as they would be before the linker's own sections have their sizes.
    statements = adopt_orphans(program, selection.matching, selection.live)
    sketch = plan_outputs(program, statements, program.sections.align)
    constant = _stays_put(program, selection, sketch)[stubs.relocs.target] & ~stubs.preemptible
    rows = np.flatnonzero(IS_ON_INSTRUCTION[stubs.relocs.type])
    return Prepared(
        program=program,
        linkage=linkage,
        selection=selection,
        references=references,
        stubs=stubs,
        paddings=paddings,
        merged=merge_sections(program.sections, sketch.runs, _wishes(program, references, sketch)),
        constant=constant,
        code=_code(selection, references, stubs, constant, rows),
        code_rows=rows,
        filled_outputs={output.name for output in sketch.outputs if output.has_inputs},
        warnings=warnings,
    )


def _stays_put(program: Program, selection: Selection, sketch: Plan) -> Mask:
    """For each section."""
    stays = ~program.sections.flagged(elf.SHF_ALLOC) | gone_sections(program, selection.live)
    stays[column(list(program.assigned.values()))] = False
    stays[column([program.assigned[name] for name in constant_symbols(program, sketch)])] = True
    return stays


def _wishes(program: Program, references: References, sketch: Plan) -> Wishes:
    """Padding a string pays only if a pair can then reach it. Unrelaxed sizes tell that well enough."""
    sections, relocs = program.sections, references.relocs
    rows = np.flatnonzero((relocs.type == r.PCALA_HI20.number) & references.marked & program.options.relax)
    pairs = take(relocs, rows[sections.flagged(elf.SHF_MERGE)[relocs.target[rows]]])
    order, starts = join(sketch.runs), np.zeros(len(sections), np.int64)
    starts[order] = running_total(sections.size[order])[:-1]
    distances = np.abs(starts[pairs.section] + pairs.offset - starts[pairs.target])
    near = take(pairs, distances < PCADDI_REACH + PCADDI_REACH // 8)
    return Wishes(near.target, near.value + near.addend)


def _code(selection: Selection, references: References, stubs: Stubs, constant: Mask, rows: Column) -> Code:
    stage, relocs = selection.stage, stubs.relocs
    position = references.position[rows]
    branches = np.flatnonzero((TARGET[relocs.type] == r.Target.CALL) & (relocs.target >= len(Made)))
    landings = stage.positions(relocs.target[branches], relocs.value[branches] + relocs.addend[branches])
    words = read_words(stage.data, position, 8)
    return Code(
        position=position,
        type=relocs.type[rows],
        word=words & 0xFFFFFFFF,
        next_word=words >> 32 & 0xFFFFFFFF,
        marked=references.marked[rows],
        entered=mask_of(len(stage.data), landings)[position + 4],
        group=relocs.entry[rows],
        addend=relocs.addend[rows],
        fixed=~stubs.preemptible[rows],
        constant=constant[rows],
        thread_local=references.thread_local[rows],
    )
