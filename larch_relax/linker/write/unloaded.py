"""Relocating debug data and other sections that are not loaded.

They hold most of a link's relocations, so they go in batches that stay in the processor's cache.
"""

from threading import Lock

from larch_relax.arch.relocations import Target, Use
from larch_relax.columns import Column, column
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.select.relocs import (
    Batch,
    diagnose,
    fold_places,
    read_relocs,
    split_batch,
    tables_for,
)
from larch_relax.linker.select.selection import gone_sections
from larch_relax.linker.select.unresolved import undefined_symbols
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.linker.shrink.relocate import (
    group_by_type,
    out_of_reach,
    patch_all,
    reach_diagnostics,
    values_of,
)
from larch_relax.linker.workers import map_on_all_cores
from larch_relax.linker.write.body import NOWHERE, Body

BATCH_SIZE = 1 << 16


def unloaded_tables(program: Program, body: Body) -> Batch:
    return tables_for(program.sections, (body.position != NOWHERE) & ~program.sections.flagged(elf.SHF_ALLOC))


def tombstones(program: Program) -> Column:
    """What each section says of a dropped address. In these two, a pair of zeros would end a list."""
    return column(program.sections.named(b".debug_loc", b".debug_ranges"))


def relocate_unloaded(prepared: Prepared, layout: Layout, body: Body) -> list[Diagnostic]:
    program, lock = prepared.program, Lock()
    gone, dead_values = gone_sections(program, prepared.selection.live), tombstones(program)

    def relocate(batch: Batch) -> list[Diagnostic]:
        relocs = read_relocs(program, batch)
        fold_places(program.sections, relocs)
        groups = group_by_type(relocs.type)
        values = values_of(layout, relocs, groups, program.sections.layouts.bits)
        diagnostics = undefined_symbols(program, prepared.linkage, relocs)
        for row, rows in groups:
            if row.target > Target.TP:
                diagnostics += diagnose(
                    program, relocs, rows, "cannot be used in a section that is not loaded"
                )
            elif row.use is Use.REPLACE:
                dead = rows[gone[relocs.target[rows]]]
                values[dead] = dead_values[relocs.section[dead]]
        diagnostics += reach_diagnostics(program, relocs, out_of_reach(relocs, groups, values), values)
        positions = body.position.take(relocs.section) + relocs.offset
        # The two halves of a difference may be in different batches.
        with lock:
            patch_all(body.data, positions, groups, values)
        return diagnostics

    batches = list(split_batch(unloaded_tables(program, body), BATCH_SIZE))
    return [diagnostic for found in map_on_all_cores(relocate, batches) for diagnostic in found]
