"""Where DATA_SEGMENT_ALIGN starts the writable data. That depends on what follows it, so it takes trials.

RELRO must end on a page boundary. GNU ld gets there by moving the segment up, which pads the file. A script
with a .relro_padding section, as the default one has, pads memory instead.
"""

from larch_relax.linker.layout.expressions import DataSegment
from larch_relax.linker.layout.script_pass import ScriptPass
from larch_relax.linker.script.values import align_up


def settle_data_segment(trial: ScriptPass) -> ScriptPass:
    """A pass also places the input sections, so the one that is given back is always the last that ran."""
    if (segment := trial.data_segment) is None or not trial.can_move_data:
        return trial
    next_page = align_up(segment.previous_end, segment.page)
    if trial.relro:
        lowest = trial.with_data_at(next_page)
        moved = trial.with_data_at(_highest_start(lowest))
        # An ALIGN among the sections may have taken the end past the boundary.
        return moved if moved.relro.stop <= lowest.relro.stop else trial.with_data_at(next_page)
    if trial.options.relro and segment.protected_behind_end is None:
        return trial.with_data_at(next_page)
    if _saves_a_page(segment):
        return trial.with_data_at(
            next_page + align_up(segment.previous_end, segment.common_page) % segment.page
        )
    return trial


def _highest_start(run: ScriptPass) -> int:
    """Packs the protected sections against the end of RELRO."""
    assert run.data_segment
    start = run.relro.stop - (run.data_segment.protected_behind_end or 0)
    for block, first, parts, _ in reversed(run.blocks[run.relro_blocks.start : run.relro_blocks.stop]):
        output = block.first
        if output.is_allocated and first.is_kept:
            aligns = [first.align, *run.plan.align[output.number + 1 :][: block.length - 1].tolist()]
            for size, align in zip(reversed(parts.sizes), reversed(aligns), strict=True):
                start = (start - size * (not output.is_tbss)) & -align
    return max(start, run.data_segment.start)


def _saves_a_page(segment: DataSegment) -> bool:
    """Whether the parts in its first and last pages would fit in one."""
    if segment.end is None:
        return False
    page = segment.common_page
    first, last = -segment.start % page, segment.end % page
    return bool(first and last) and segment.start // page != segment.end // page and first + last <= page
