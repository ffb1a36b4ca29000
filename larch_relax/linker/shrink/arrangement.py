"""Setting the final sections out for the layout."""

import numpy as np

from larch_relax.columns import Column, Mask
from larch_relax.errors import Diagnostic, error
from larch_relax.linker.indirect.tables import Tables
from larch_relax.linker.place.layout import Layouter
from larch_relax.linker.place.orphans import adopt_orphans, orphan_diagnostics
from larch_relax.linker.place.outputs import plan_outputs
from larch_relax.linker.place.packing import Extents, Material, Packer
from larch_relax.linker.resolve.synthetic import INDISPENSABLE, Made
from larch_relax.linker.shrink.prepare import Prepared


def arrange(prepared: Prepared, tables: Tables) -> tuple[Layouter, list[Diagnostic]]:
    program, selection = prepared.program, prepared.selection
    extents = _extents(prepared, tables)
    live = _in_the_output(prepared, extents.size)
    statements = adopt_orphans(program, selection.matching, live)
    plan = plan_outputs(program, statements, extents.align)
    material = Material(
        extents, selection.stage, prepared.merged, prepared.paddings, selection.dropped_frames
    )
    warnings = orphan_diagnostics(program, selection.matching, live & (extents.size > 0))
    return Layouter(program, plan, Packer(plan.runs, material)), warnings


def _extents(prepared: Prepared, tables: Tables) -> Extents:
    sections, merged = prepared.program.sections, prepared.merged
    size, align = sections.size.copy(), sections.align.copy()
    for section, length in tables.sizes.items():
        size[section] = length
    for section, extent in prepared.stubs.copies.extents.items():
        align[section] = extent.align
    for holder, contents in merged.contents.items():
        size[holder], align[holder] = len(contents), merged.align[holder]
    return Extents(size, align, lead=np.zeros_like(size))


def _in_the_output(prepared: Prepared, sizes: Column) -> Mask:
    live: Mask = prepared.selection.live & (prepared.merged.holder == np.arange(len(sizes)))
    live[: len(Made)] &= sizes[: len(Made)] > 0
    for section in INDISPENSABLE:
        if sizes[section] and not live[section]:
            name = prepared.program.sections.names[section].decode()
            raise error("", f"the script discards {name}, which the program needs")
    return live
