"""--gc-sections: keeping the sections that can be reached."""

import os
from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, column, distinct, join, running_total
from larch_relax.elf import constants as elf
from larch_relax.linker.resolve.assigned import BOUNDARY_SYMBOL
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import NO_FILE
from larch_relax.linker.script.names import assignments_in, names_in
from larch_relax.linker.select.relocs import Relocs
from larch_relax.linker.select.stage import Stage
from larch_relax.linker.select.unwind import Records

_RUN_BY_THE_LOADER = (elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)
Edges = tuple[Column, Column]


def reachable(
    program: Program, kept: Mask, exported: Mask, stage: Stage, relocs: Relocs, frames: Records
) -> Mask:
    """Groups and unwind records are nodes too, behind the sections."""
    sections = program.sections
    first_record = len(sections) + len(program.groups.headers)
    node_count = first_record + len(frames.position)
    edges = [
        *_references(program, stage, relocs, frames, first_record),
        *_companions(program),
        *_script_edges(program),
    ]
    keys = distinct(join(sources * node_count + targets for sources, targets in edges))
    targets = (keys % node_count).tolist()
    bounds = running_total(np.bincount(keys // node_count, minlength=node_count)).tolist()

    pending = _roots(program, kept, exported).tolist()
    reached = bytearray(node_count)
    while pending:
        node = pending.pop()
        if not reached[node]:
            reached[node] = True
            pending += targets[bounds[node] : bounds[node + 1]]
    return np.frombuffer(reached, bool)[: len(sections)]


def _roots(program: Program, kept: Mask, exported: Mask) -> Column:
    sections, symbols, options = program.sections, program.symbols, program.options
    loaded, grouped = sections.flagged(elf.SHF_ALLOC), program.groups.group_of >= 0
    always = kept | sections.flagged(elf.SHF_GNU_RETAIN) | (sections.file == NO_FILE)
    always |= sections.named(b".init", b".fini", b".eh_frame") | sections.named_like(b".ctors", b".dtors")
    always |= (sections.type == elf.SHT_NOTE) & ~grouped
    for kind in _RUN_BY_THE_LOADER:
        always |= sections.type == kind
    # Debug data is kept, but keeps nothing. In a group with code, it goes the way of the code.
    groups_with_code = np.zeros(len(program.groups.headers) + 1, bool)
    groups_with_code[program.groups.group_of[loaded & grouped]] = True
    always |= ~loaded & ~groups_with_code[program.groups.group_of] & ~sections.flagged(elf.SHF_LINK_ORDER)
    always &= sections.has_contents
    named = symbols.find(
        [program.inputs.entry, *program.inputs.roots, *map(os.fsencode, (options.init, options.fini))]
    )
    roots = join([np.flatnonzero(always & program.wanted), symbols.section[named], symbols.section[exported]])
    return roots[roots >= 0]


def _references(
    program: Program, stage: Stage, relocs: Relocs, frames: Records, first_record: int
) -> Iterator[Edges]:
    real = (relocs.type != r.ALIGN.number) & (relocs.target != relocs.section) & (relocs.target >= 0)
    in_frames = program.sections.is_frame[relocs.section]
    yield relocs.section[real & ~in_frames], relocs.target[real & ~in_frames]
    # A function keeps its FDE, which keeps its exception table and its CIE's personality routine.
    rows = np.flatnonzero(real & in_frames & (stage.size[relocs.section] > 0))
    yield first_record + frames.owners(stage.relocated[rows]), relocs.target[rows]
    descriptions = np.flatnonzero(frames.function > 0)
    yield frames.function[descriptions], first_record + descriptions
    yield first_record + descriptions, first_record + frames.cie[descriptions]


def _companions(program: Program) -> Iterator[Edges]:
    sections = program.sections
    members = np.flatnonzero(program.groups.group_of >= 0)
    groups = len(sections) + program.groups.group_of[members]
    yield members, groups
    yield groups, members
    followers = np.flatnonzero(sections.flagged(elf.SHF_LINK_ORDER) & program.wanted)
    yield sections.in_same_file(followers, sections.link[followers]), followers


def _script_edges(program: Program) -> Iterator[Edges]:
    symbols = program.symbols
    for assignment in assignments_in(program.statements):
        if assignment.name in program.assigned:
            used = symbols.section[symbols.find(list(names_in(assignment.value)))]
            if assignment.name in symbols.shadowed:
                used = np.append(used, symbols.shadowed[assignment.name][0])
            if boundary := BOUNDARY_SYMBOL.fullmatch(assignment.name):
                used = join([used, column(program.sections.by_name.get(boundary[2], []))])
            yield np.full(len(used), program.assigned[assignment.name]), np.maximum(used, 0)
