"""Leaving out the sections that are stripped, excluded or meant for the linker, and inflating the rest."""

from itertools import chain, pairwise

import numpy as np

from larch_relax.columns import Column, Mask, stretch_bounds
from larch_relax.elf import constants as elf
from larch_relax.elf.header import LLVM_LTO_SECTION, LTO_SECTIONS
from larch_relax.linker.input.sections import MAX_ALIGNMENT, InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.parallel import map_on_all_cores
from larch_relax.linker.section_ids import Synthetic

_DEBUG_PREFIXES = (b".debug", b".zdebug", b".stab", b".line", b".gnu.debuglto_")
_NOT_FOR_PROGRAMS = (
    *(b".note.GNU-", b".note.gnu.property", b".gnu_debuglink"),
    *(*LTO_SECTIONS, b".gnu.debuglto_"),
)


def filter_sections(options: Options, sections: InputSections) -> InputSections:
    # LoongArch defines no attributes, and two such sections end to end are not valid.
    live = sections.live & (sections.type != elf.SHT_GNU_ATTRIBUTES)
    if options.strip_debug:
        live &= ~sections.named_like(*_DEBUG_PREFIXES) | sections.flagged(elf.SHF_ALLOC)
    if options.relocatable:
        if options.dissolve_groups:
            sections = sections.updated(group=0 * sections.group, flags=sections.flags & ~elf.SHF_GROUP)
        live &= ~_incomplete_bytecode(sections)
        return sections.updated(live=live & ~sections.is_synthetic & ~sections.named(b".note.GNU-stack"))
    own_notes = {b".note.gnu.build-id": options.build_id, b".note.package": options.package_metadata}
    live &= sections.is_synthetic | ~sections.named(*filter(own_notes.get, own_notes))
    live &= ~sections.flagged(elf.SHF_EXCLUDE) & ~sections.named_like(*_NOT_FOR_PROGRAMS)
    if options.read_only_dynamic:
        sections = sections.updated(flags=sections.flags.copy())
        sections.flags[Synthetic.DYNAMIC] &= ~elf.SHF_WRITE
    # A library passes its warnings about symbols on to the links that use it.
    live &= ~(sections.named(b".gnu.warning") if options.shared else sections.named_like(b".gnu.warning"))
    return sections.updated(live=live)


def _incomplete_bytecode(sections: InputSections) -> Mask:
    """LTO sections that would not cover the whole output of -r. A later link would take them for all of it.

    GCC's sections can be joined, and LLVM's cannot. An object of debug data alone, as GCC adds, is no loss.
    """
    is_bytecode = sections.named_like(*LTO_SECTIONS)
    if not is_bytecode.any() or len(sections.ids_named(LLVM_LTO_SECTION)) > 1:
        return is_bytecode
    files = set(sections.file[sections.flagged(elf.SHF_ALLOC) & (sections.size > 0)].tolist())
    for number, file in enumerate(sections.objects):
        if any(shndx in (elf.SHN_ABS, elf.SHN_COMMON) for _, _, shndx in file.globals):
            files.add(number)
    return is_bytecode & bool(files - set(sections.file[is_bytecode].tolist()))


def align_code(sections: InputSections) -> InputSections:
    """Code runs only on a multiple of 4, but GNU as gives it the alignment 1 by default."""
    is_code = sections.flagged(elf.SHF_ALLOC | elf.SHF_EXECINSTR) & (sections.size >= 4)
    return sections.updated(align=np.maximum(sections.align, 4 * is_code))


def inflate_sections(sections: InputSections) -> InputSections:
    is_zdebug = sections.named_like(b".zdebug_")
    compressed = np.flatnonzero(sections.live & (sections.flagged(elf.SHF_COMPRESSED) | is_zdebug))
    if not len(compressed):
        return sections
    if is_zdebug.any():
        plain_names = [b"." + name[2:] for name in sections.names.take(is_zdebug)]
        sections = sections.renamed(np.flatnonzero(is_zdebug), plain_names)
    is_misused = (sections.flagged(elf.SHF_ALLOC) | (sections.type == elf.SHT_NOBITS))[compressed]
    sections.refuse(compressed[is_misused], "only sections that are not loaded can be compressed")
    size, align, flags, inflated = sections.size.copy(), sections.align.copy(), sections.flags.copy(), {}

    def inflate(ids: Column) -> list[tuple[bytes, int]]:
        file = sections.objects[int(sections.file[ids[0]])]
        return [file.inflated(sections.index_in_file(section)) for section in ids.tolist()]

    # The sections of a file share one limit, so one thread takes them all, in order.
    by_file = [compressed[first:end] for first, end in pairwise(stretch_bounds(sections.file[compressed]))]
    results = chain.from_iterable(map_on_all_cores(inflate, by_file))
    for section, (data, boundary) in zip(compressed.tolist(), results, strict=True):
        inflated[section], size[section], align[section] = data, len(data), min(boundary, MAX_ALIGNMENT)
    flags[compressed] &= ~elf.SHF_COMPRESSED
    return sections.updated(size=size, align=align, flags=flags, inflated=inflated)
