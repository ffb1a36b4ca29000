"""The steps of a partial link."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch.align import NOP_BYTES
from larch_relax.columns import NO_ROWS, rows_of, take
from larch_relax.errors import Diagnostic, raise_any, warnings_or_raise
from larch_relax.files import Buffer
from larch_relax.linker.partial.drift import Drift, find_drift, lost_moves
from larch_relax.linker.partial.writer import write_object
from larch_relax.linker.place.layout import Layout, Layouter
from larch_relax.linker.place.orphans import adopt_orphans
from larch_relax.linker.place.outputs import Plan, plan_outputs
from larch_relax.linker.place.packing import Extents, Material, Packer
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.select.merging import Wishes, merge_sections
from larch_relax.linker.select.paddings import Paddings, read_paddings
from larch_relax.linker.select.relocs import read_relocs
from larch_relax.linker.select.selection import Selection, gone_sections, select
from larch_relax.linker.select.unresolved import dangling_references, missing_roots
from larch_relax.linker.select.unwind import link_to_cies
from larch_relax.linker.write.body import build_body
from larch_relax.linker.write.kept_relocs import concatenated
from larch_relax.linker.write.unloaded import unloaded_tables


class Joined(NamedTuple):
    chunks: list[Buffer]
    layout: Layout
    selection: Selection
    warnings: list[Diagnostic]


def join_objects(program: Program) -> Joined:
    # Unless options name the roots, --gc-sections must keep whatever a later link could use.
    selection = select(program, exported=program.symbols.defined & (not program.inputs.roots))
    gone, loaded = gone_sections(program, selection.live), take(selection.relocs, selection.live_relocs)
    diagnostics = program.diagnostics + missing_roots(program) + dangling_references(program, loaded, gone)
    warnings = warnings_or_raise(diagnostics)
    read_paddings(program, selection.stage, selection.relocs, selection.live_relocs)

    statements = adopt_orphans(program, selection.matching, selection.live)
    plan = plan_outputs(program, statements, program.sections.align)
    drift = find_drift(program.sections, plan, loaded)
    layout = _lay_out(program, selection, plan, drift)
    raise_any(layout.problems + lost_moves(plan, drift))

    link_to_cies(selection.frames, selection.stage, layout.addresses.of)
    body = build_body(program, layout, {})
    realigned = np.flatnonzero((drift.lead > 0) & (body.position > 0))
    for position, lead in rows_of(body.position[realigned], drift.lead[realigned]):
        body.view[position - lead : position] = NOP_BYTES * (lead // 4)
    relocs = concatenated(loaded, read_relocs(program, unloaded_tables(program, body)))
    return Joined(write_object(program, layout, body, relocs, gone, drift), layout, selection, warnings)


def _lay_out(program: Program, selection: Selection, plan: Plan, drift: Drift) -> Layout:
    """Nothing is merged, and every NOP stays."""
    sections = program.sections
    material = Material(
        extents=Extents(sections.size, sections.align - drift.lead, drift.lead),
        stage=selection.stage,
        merged=merge_sections(sections, [], Wishes(NO_ROWS, NO_ROWS)),
        paddings=Paddings(NO_ROWS, NO_ROWS, NO_ROWS, NO_ROWS),
        dropped=selection.dropped_frames,
    )
    return Layouter(program, plan, Packer(plan.runs, material)).lay_out(NO_ROWS)
