"""Setting the final sections out for the layout, with what the code addresses most within pcaddi's reach."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, error
from larch_relax.linker.indirect.tables import Tables
from larch_relax.linker.place.layout import Layouter
from larch_relax.linker.place.orphans import adopt_orphans, orphan_diagnostics
from larch_relax.linker.place.outputs import plan_outputs
from larch_relax.linker.place.packing import Extents, Material, Packer
from larch_relax.linker.resolve.synthetic import INDISPENSABLE, Made
from larch_relax.linker.script.syntax import Statement
from larch_relax.linker.select.matching import Matched
from larch_relax.linker.shrink.prepare import PCADDI_REACH, Prepared
from larch_relax.relax.code import Code

_SEGMENT_GAPS = 3 << 16
_LARGEST_KEPT_IN_ORDER = 0x1000
"""Programs do make tables out of small sections."""
_MOVABLE = (b".rodata", b".data", b".bss")


def arrange(prepared: Prepared, tables: Tables, code: Code) -> tuple[Layouter, list[Diagnostic]]:
    program, selection = prepared.program, prepared.selection
    extents = _extents(prepared, tables)
    live = _in_the_output(prepared, extents.size)
    statements = adopt_orphans(program, selection.matching, live)
    if _is_crowded(prepared, extents.size * live):
        statements = _draw_near(statements, _bytes_per_use(prepared, code, extents.size))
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


def _is_crowded(prepared: Prepared, sizes: Column) -> bool:
    """Input order is kept wherever everything is in reach anyway, and under a script."""
    program = prepared.program
    total = int(sizes[program.sections.flagged(elf.SHF_ALLOC)].sum())
    is_ours_to_order = program.options.relax and not program.inputs.script.replaces_default
    return is_ours_to_order and total + _SEGMENT_GAPS > PCADDI_REACH


def _bytes_per_use(prepared: Prepared, code: Code, sizes: Column) -> Column:
    pairs = prepared.code_rows[(code.type == r.PCALA_HI20.number) & code.marked]
    uses = np.bincount(prepared.merged.holder[prepared.stubs.relocs.target[pairs]], minlength=len(sizes))
    return np.where(sizes > _LARGEST_KEPT_IN_ORDER, sizes // (2 * uses + 1), 0)


def _draw_near(statements: list[Statement | Matched], cost: Column) -> list[Statement | Matched]:
    """The cheapest sections go on the side of their output that faces the code."""
    arranged: list[Statement | Matched] = []
    direction = -1
    for item in statements:
        if isinstance(item, Matched) and item.description.name == b".text":
            direction = 1
        elif isinstance(item, Matched) and item.description.name in _MOVABLE:
            item = item._replace(
                runs=[run[np.argsort(direction * cost[run], kind="stable")] for run in item.runs]
            )
        arranged.append(item)
    return arranged
