"""Choosing what goes into the output: which sections, in which runs, and which of their relocations."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, join, mask_of, take
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.matching import Matched, Matching, match_sections
from larch_relax.linker.select.relocs import Relocs
from larch_relax.linker.select.stage import Cuts, Stage, build_stage
from larch_relax.linker.select.unwind import Frames, choose_records, read_records


class Selection(NamedTuple):
    matching: Matching
    live: Mask
    collected: Mask
    """What --gc-sections dropped."""
    stage: Stage
    relocs: Relocs
    """Of all that is on the stage."""
    live_relocs: Mask
    frames: Frames
    dropped_frames: Cuts


def select(program: Program, exported: Mask) -> Selection:
    sections = program.sections
    matching = match_sections(program)
    wanted = program.wanted & ~matching.discarded
    # .ctors and .dtors run in the opposite order to the arrays that they are moved into.
    in_arrays = mask_of(len(sections), matching.placed_in(b".init_array", b".fini_array"))
    stage, relocs = build_stage(program, wanted, in_arrays & sections.named_like(b".ctors", b".dtors"))
    is_frame = sections.is_frame & (stage.size > 0)
    records = read_records(sections, is_frame, stage, relocs)

    live = wanted
    if program.options.gc_sections:
        from larch_relax.linker.select.garbage import reachable

        live = wanted & reachable(program, matching.kept, exported, stage, relocs, records)
    frame_runs = _runs_of(matching, sections.is_frame & live)
    frames = choose_records(records, stage, relocs, live, frame_runs)
    # Padding between two records would read as a terminator.
    sections.align[join(run[1:] for run in frame_runs)] = 1

    live_relocs, rows = live[relocs.section], np.flatnonzero(is_frame[relocs.section])
    live_relocs[rows] &= frames.kept[records.owners(stage.relocated[rows])]
    dropped = take(records, ~frames.kept & live[records.section])
    return Selection(
        matching=matching,
        live=live,
        collected=wanted & ~live,
        stage=stage,
        relocs=relocs,
        live_relocs=live_relocs,
        frames=frames,
        dropped_frames=Cuts(dropped.position, dropped.size),
    )


def _runs_of(matching: Matching, chosen: Mask) -> list[Column]:
    runs = [run for item in matching.statements if isinstance(item, Matched) for run in item.runs]
    return [found for run in (*runs, matching.orphans) if len(found := run[chosen[run]])]


def gone_sections(program: Program, live: Mask) -> Mask:
    """Those that had contents, but are not in the output."""
    gone: Mask = program.sections.has_contents & ~live
    gone[: len(Made)] = False
    return gone
