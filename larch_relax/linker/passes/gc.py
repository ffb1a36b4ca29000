"""--gc-sections: keeping only the sections that can be reached from the roots."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, distinct, flatnonzero, is_any, join, mask_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.eh_frame import EhRecords
from larch_relax.linker.relocs import InputRelocs, read_relocs, rela_tables
from larch_relax.linker.script.names import assignments_in, names_in, names_used_by
from larch_relax.linker.script.syntax import Script
from larch_relax.linker.symbols.script_symbols import START_STOP_SYMBOL
from larch_relax.linker.symbols.table import GlobalSymbols

Edges = tuple[Column, Column]


def gc_roots(
    options: Options, sections: InputSections, symbols: GlobalSymbols, kept: Mask, exported: Mask
) -> Column:
    """`kept` are the sections under KEEP."""
    allocated, grouped = sections.flagged(elf.SHF_ALLOC), sections.group > 0
    always = kept | sections.flagged(elf.SHF_GNU_RETAIN) | sections.is_synthetic
    always |= sections.named(b".init", b".fini", b".eh_frame") | sections.named_like(b".ctors", b".dtors")
    always |= is_any(sections.type, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)
    follows = mask_of(len(sections), sections.followers)
    always |= (sections.type == elf.SHT_NOTE) & ~grouped & ~follows
    # Debug data is kept, but keeps nothing. In a group with code, it goes the way of the code.
    always |= ~allocated & ~_is_grouped_with_code(sections) & ~follows
    # Unless it is told the roots, -r must keep whatever a later link could use.
    exported = symbols.defined if options.relocatable and not (symbols.is_root | exported).any() else exported
    # What must be kept is of no use without the section that it describes.
    retained = flatnonzero(follows & (kept | sections.flagged(elf.SHF_GNU_RETAIN)) & sections.live)
    always[sections.in_same_file(retained, sections.link[retained])] = True
    named = symbols.find([options.entry_symbol, options.init, options.fini])
    roots = join(
        [
            flatnonzero(always & sections.live),
            symbols.section[named],
            symbols.section[exported | symbols.is_root],
        ]
    )
    return roots[roots >= 0]


def _is_grouped_with_code(sections: InputSections) -> Mask:
    with_code = sections.group[sections.flagged(elf.SHF_ALLOC) & (sections.group > 0)]
    is_grouped: Mask = mask_of(len(sections), with_code)[sections.group]
    return is_grouped


def gc_sections(
    options: Options,
    script: Script,
    sections: InputSections,
    symbols: GlobalSymbols,
    relocs: InputRelocs,
    records: EhRecords,
    roots: Column,
    kept: Mask,
) -> InputSections:
    """The graph's nodes are the sections, and then the .eh_frame records."""
    node_count = len(sections) + len(records.position)
    edges = [
        *_references(sections, relocs, records),
        _non_alloc_references(sections, symbols, kept),
        *_dependents(sections),
        *_script_edges(options, script, sections, symbols),
    ]
    keys = distinct(join(sources * node_count + targets for sources, targets in edges))
    targets = (keys % node_count).data
    bounds = running_total(np.bincount(keys // node_count, minlength=node_count)).data
    # What the script reads must have an address, as the handlers in a table of LONG(handler) must.
    read = symbols.section[symbols.find(names_used_by(script.statements, script.regions.values()))]
    pending, reached = join([roots, read[read >= 0]]).tolist(), bytearray(node_count)
    while pending:
        node = pending.pop()
        if not reached[node]:
            reached[node] = True
            pending += targets[bounds[node] : bounds[node + 1]]
    live = sections.live & np.frombuffer(reached, bool)[: len(sections)]
    return sections.updated(live=live).without_stranded_followers()


def _references(sections: InputSections, relocs: InputRelocs, records: EhRecords) -> Iterator[Edges]:
    real = (relocs.type != r.ALIGN.number) & (relocs.target != relocs.section) & (relocs.target >= 0)
    in_eh_frame, first_record = sections.is_eh_frame[relocs.section], len(sections)
    yield relocs.section[real & ~in_eh_frame], relocs.target[real & ~in_eh_frame]
    # A function keeps its FDE, which keeps its LSDA and its CIE's personality routine.
    rows = flatnonzero(real & in_eh_frame & (sections.stored_size[relocs.section] > 0))
    yield first_record + records.containing(relocs.position[rows]), relocs.target[rows]
    fdes = flatnonzero(records.function > 0)
    yield records.function[fdes], first_record + fdes
    yield first_record + fdes, first_record + records.cie[fdes]


def _non_alloc_references(sections: InputSections, symbols: GlobalSymbols, kept: Mask) -> Edges:
    """Unlike debug data, a section that is kept for its own sake keeps what it points at, as probes need."""
    chosen = kept | (sections.type == elf.SHT_NOTE) & (sections.group == 0) | _is_grouped_with_code(sections)
    chosen |= sections.flagged(elf.SHF_GNU_RETAIN) | sections.flagged(elf.SHF_LINK_ORDER)
    chosen &= sections.live & ~sections.flagged(elf.SHF_ALLOC)
    relocs = read_relocs(sections, symbols, rela_tables(sections, chosen), np.zeros(len(sections), np.int64))
    return relocs.section[relocs.target >= 0], relocs.target[relocs.target >= 0]


def _dependents(sections: InputSections) -> Iterator[Edges]:
    """A group is kept whole, and a SHF_LINK_ORDER section with the section that it describes."""
    members = flatnonzero(sections.group)
    yield members, sections.group[members]
    yield sections.group[members], members
    followers = sections.followers[sections.live[sections.followers]]
    yield sections.in_same_file(followers, sections.link[followers]), followers


def _script_edges(
    options: Options, script: Script, sections: InputSections, symbols: GlobalSymbols
) -> Iterator[Edges]:
    for assignment in assignments_in(script.statements):
        if assignment.name in symbols.script_sections:
            used = symbols.section[symbols.find(names_in(assignment.value))]
            if assignment.name in symbols.overridden:
                used = np.append(used, symbols.overridden[assignment.name][0])
            if not options.start_stop_gc and (boundary := START_STOP_SYMBOL.fullmatch(assignment.name)):
                used = join([used, sections.ids_named(boundary[2])])
            yield np.full(len(used), symbols.script_sections[assignment.name]), np.maximum(used, 0)
