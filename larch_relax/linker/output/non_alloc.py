"""Relocating debug data and the other sections without SHF_ALLOC, on their way into the output.

They hold most of a link's relocations, so they go in batches that stay in the processor's cache.
Loaded data without relocations takes the same way from its files.
"""

from functools import cache

import numpy as np

from larch_relax.arch.relocations import GOT_TARGETS, Target
from larch_relax.columns import Column, Mask, column, flatnonzero, take
from larch_relax.elf import constants as elf
from larch_relax.elf.rela import RelaRanges
from larch_relax.errors import Diagnostic
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.buffer import NOWHERE, OutputBuffer
from larch_relax.linker.output.spool import Spool
from larch_relax.linker.output.windows import Window, plan_windows
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.linker.passes.check_relocs import check_undefined
from larch_relax.linker.relocate import compute_fixups, overflow_errors
from larch_relax.linker.relocs import Relocs, diagnose, fold_section_offsets, read_relocs, rela_tables
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import IS_DIFFERENCE


def non_alloc_tables(sections: InputSections, buffer: OutputBuffer) -> RelaRanges:
    return rela_tables(sections, (buffer.position != NOWHERE) & ~sections.flagged(elf.SHF_ALLOC))


def read_non_alloc_relocs(
    sections: InputSections, symbols: GlobalSymbols, tables: RelaRanges, buffer: OutputBuffer
) -> Relocs:
    """What leads into a dropped copy of debug data leads to the same offset in the copy that was kept."""
    relocs = read_relocs(sections, symbols, tables, buffer.position)
    if len(sections.kept_copies):
        kept = sections.kept_copies.take(relocs.target, mode="clip")
        rows = np.flatnonzero(kept)
        relocs.target[rows], relocs.symbol_type[rows] = kept[rows], elf.STT_SECTION
    return relocs


def tombstones(sections: InputSections) -> Column:
    """What each section holds for an address of dead code: 0, but 1 in lists that two zeros would end."""
    return column(sections.named(b".debug_loc", b".debug_ranges"))


def follow_folding(sections: InputSections, relocs: Relocs, describes_code: Mask) -> Relocs:
    """Leads what names folded code to the copy that is kept, except in `describes_code`."""
    stays_dead = describes_code.take(relocs.section)
    return relocs._replace(target=np.where(stays_dead, relocs.target, sections.after_folding(relocs.target)))


def code_descriptions(sections: InputSections) -> Mask:
    """Debug data in which one address must not belong to two functions. Line tables serve breakpoints."""
    return sections.named_like(b".debug_") & ~sections.named(b".debug_line")


def _distances_in_dead_code(relocs: Relocs, to_dead: Column, tombstone: Column) -> Column:
    """The label differences within dead code. With its old length, it would seem to cover address 0 on."""
    rows = to_dead[IS_DIFFERENCE[relocs.type[to_dead]] & (tombstone[relocs.section[to_dead]] == 0)]
    neighbours = np.clip(rows + column([-1, 0, 1])[:, None], 0, len(relocs.type) - 1)
    is_half = (relocs.position[neighbours] == relocs.position[rows]) & IS_DIFFERENCE[relocs.type[neighbours]]
    halves: Column = neighbours[is_half]
    return halves


def relocate_non_alloc(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    imports: Imports,
    layout: Layout,
    buffer: OutputBuffer,
    spool: Spool | None = None,
) -> list[Diagnostic]:
    """It fills in all that is `uncopied` in the buffer."""
    dead, tombstone = sections.dead, tombstones(sections)
    descriptions = code_descriptions(sections) if options.icf else None

    @cache
    def were_defined() -> Mask:
        """Debug data may name a symbol whose section is excluded, just as it may name dead code."""
        indices = column([index for file in sections.objects for _, _, index in file.globals])
        return symbols.mask(symbols.of_entry[flatnonzero(indices != elf.SHN_UNDEF)])

    def relocate(job: tuple[Window, RelaRanges | None]) -> list[Diagnostic]:
        window, batch = job
        if batch is None:
            window.finish_batch()
            return []
        relocs = fold_section_offsets(sections, read_non_alloc_relocs(sections, symbols, batch, buffer))
        relocs = relocs if descriptions is None else follow_folding(sections, relocs, descriptions)
        fixups = compute_fixups(layout, relocs, sections.layouts.bits)
        undefined = take(relocs, flatnonzero(relocs.target == UNDEF))
        if len(undefined.symbol):
            undefined = take(undefined, ~were_defined()[undefined.symbol])
        diagnostics = check_undefined(options, sections, symbols, imports, {}, undefined)
        for row, rows in fixups.by_type:
            if row.target in (*GOT_TARGETS, Target.PARTNER):
                diagnostics += diagnose(
                    sections, symbols, relocs, rows, "cannot be used in a section that is not loaded"
                )
        if len(to_dead := flatnonzero(dead.take(relocs.target))):
            addresses = to_dead[~IS_DIFFERENCE[relocs.type[to_dead]]]
            fixups.values[addresses] = tombstone[relocs.section[addresses]]
            fixups.values[_distances_in_dead_code(relocs, to_dead, tombstone)] = 0
        diagnostics += overflow_errors(sections, symbols, fixups)
        window.finish_batch(fixups.patches())
        return diagnostics

    windows = plan_windows(sections, buffer, non_alloc_tables(sections, buffer), spool)
    jobs = [(window, batch) for window in windows for batch in window.batches]
    return [diagnostic for found in map_on_all_cores(relocate, jobs) for diagnostic in found]
