"""Everything about a link that holds however much is relaxed."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, column, mask_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, raise_any
from larch_relax.linker.layout import constant_symbols
from larch_relax.linker.linkage import Linkage, bind
from larch_relax.linker.merging import Merged, Wishes, merge_sections
from larch_relax.linker.outputs import adopt_orphans, plan_outputs
from larch_relax.linker.references import References, check_references, gather_references, missing_roots
from larch_relax.linker.resolve import Program
from larch_relax.linker.selection import Selection, gone_sections, select
from larch_relax.linker.stage import Paddings, read_paddings
from larch_relax.linker.stubs import Stubs, plan_stubs
from larch_relax.linker.synthetic import Made
from larch_relax.relax.code import Code
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import IS_ON_INSTRUCTION, TARGET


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


def warnings_or_raise(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    if any(diagnostic.severity == "error" for diagnostic in diagnostics):
        raise_any(diagnostics)
    return diagnostics


def prepare(program: Program) -> Prepared:
    linkage = bind(program)
    selection = select(program, linkage.exported)
    references = gather_references(program, selection)
    diagnostics = program.diagnostics + missing_roots(program) + linkage.diagnostics
    warnings = warnings_or_raise(diagnostics + check_references(program, linkage, selection, references))
    paddings = read_paddings(program, selection.stage, selection.relocs, selection.live_relocs)
    stubs = plan_stubs(program, linkage, references)

    sketch = plan_outputs(
        program, adopt_orphans(program, selection.matching, selection.live), program.sections.align
    )
    merged = merge_sections(program.sections, sketch.runs, _wishes(program, references))
    stays_put = ~program.sections.flagged(elf.SHF_ALLOC) | gone_sections(program, selection.live)
    stays_put[column(list(program.assigned.values()))] = False
    stays_put[column([program.assigned[name] for name in constant_symbols(program, sketch)])] = True
    constant = stays_put[stubs.relocs.target] & ~stubs.preemptible
    rows = np.flatnonzero(IS_ON_INSTRUCTION[stubs.relocs.type])
    code = _code(selection, references, stubs, constant, rows)
    filled = {output.name for output in sketch.outputs if any(len(sketch.runs[run]) for run in output.runs)}
    return Prepared(
        program,
        linkage,
        selection,
        references,
        stubs,
        paddings,
        merged,
        constant,
        code,
        rows,
        filled,
        warnings,
    )


def _wishes(program: Program, references: References) -> Wishes:
    relocs = references.relocs
    rows = np.flatnonzero((relocs.type == r.PCALA_HI20.number) & references.marked & program.options.relax)
    rows = rows[program.sections.flagged(elf.SHF_MERGE)[relocs.target[rows]]]
    return Wishes(relocs.target[rows], relocs.value[rows] + relocs.addend[rows])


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
