"""Choosing what goes into the output: which sections, in which runs, and which of their relocations."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Mask, join, mask_of, take
from larch_relax.linker.matching import Matched, Matching, match_sections
from larch_relax.linker.packing import Cuts
from larch_relax.linker.relocs import Relocs
from larch_relax.linker.resolve import Program
from larch_relax.linker.stage import Stage, build_stage, reverse_constructor_lists
from larch_relax.linker.synthetic import Made
from larch_relax.linker.unwind import Frames, choose_records, read_records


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
    stage, relocs = build_stage(program, wanted)
    old_lists = sections.named_like(b".ctors", b".dtors")
    relocs = reverse_constructor_lists(
        program,
        stage,
        relocs,
        old_lists & mask_of(len(sections), matching.placed_in(b".init_array", b".fini_array")),
    )
    is_frame = sections.named(b".eh_frame")
    records = read_records(sections, is_frame, stage, relocs)

    live = wanted
    if program.options.gc_sections:
        from larch_relax.linker.garbage import reachable

        live = wanted & reachable(program, matching.kept, exported, stage, relocs, records)
    runs = [run for item in matching.statements if isinstance(item, Matched) for run in item.runs]
    frame_runs = [
        frames for run in (*runs, matching.orphans) if len(frames := run[is_frame[run] & live[run]])
    ]
    frames = choose_records(records, stage, relocs, live, frame_runs)
    # Padding between two records would read as a terminator.
    sections.align[join(run[1:] for run in frame_runs)] = 1

    live_relocs = live[relocs.section]
    in_frames = np.flatnonzero(is_frame[relocs.section] & (stage.size[relocs.section] > 0))
    live_relocs[in_frames] &= frames.kept[
        records.owners(stage.start[relocs.section[in_frames]] + relocs.offset[in_frames])
    ]
    dropped = take(records, ~frames.kept & live[records.section])
    return Selection(
        matching,
        live,
        wanted & ~live,
        stage,
        relocs,
        live_relocs,
        frames,
        Cuts(dropped.position, dropped.size),
    )


def gone_sections(program: Program, live: Mask) -> Mask:
    """Those that had contents, but are not in the output."""
    gone: Mask = program.sections.has_contents & ~live
    gone[: len(Made)] = False
    return gone
