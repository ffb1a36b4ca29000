"""--icf: identical code folding. Of each class of identical sections, one is kept: the *leader*."""

import re

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Lists, Mask, column, join, mask_of, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.control_flow import known_outside
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.contents import Contents
from larch_relax.linker.passes.eh_frame import EhRecords
from larch_relax.linker.relocs import InputRelocs
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.shrink.addrsig import read_addrsig
from larch_relax.linker.shrink.code import CodeScan, is_code, is_dead_end, scan_code
from larch_relax.linker.shrink.equivalence import find_classes
from larch_relax.linker.shrink.uses import (
    CodeUses,
    constant_data,
    exception_tables,
    find_uses,
    in_files_of,
    is_computed_with,
)
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.patching import read_words
from larch_relax.relax.types import is_one_of
from larch_relax.tuples import NamedTuple

_C_IDENTIFIER = re.compile(rb"[A-Za-z_]\w*")
"""A section of such a name is found through __start_NAME and __stop_NAME."""


class Folding(NamedTuple):
    """The symbols and relocations lead to the leaders."""

    sections: InputSections
    symbols: GlobalSymbols
    relocs: InputRelocs
    warnings: list[Diagnostic]


def fold_identical_code(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    contents: Contents,
    relocs: InputRelocs,
    records: EhRecords,
    runs: Lists,
    kept: Mask,
    exported: Mask,
    preemptible: Mask,
) -> Folding:
    """`kept` are the sections under KEEP."""
    code, uses = scan_code(sections, contents, relocs), find_uses(sections, contents, relocs)
    visible = symbols.section[known_outside(options, symbols, exported)]
    falls_out = _falls_out(sections, contents, code, uses) | _empty_entries(sections, relocs, visible)
    unique = (
        kept | falls_out | _is_special(sections, symbols) | _depends_on_place(sections, contents, code, uses)
    )
    unique |= mask_of(len(sections), symbols.section[symbols.find(options.keep_unique)])
    if options.icf == "safe":
        unique |= mask_of(len(sections), visible) | _is_address_significant(sections, symbols, uses)
    if options.has_layout_script:
        # Code that nothing refers to may be a slot of a table that the script lays out.
        unique |= ~mask_of(len(sections), uses.target[~uses.is_unwind & (uses.target != uses.section)])
    foldable = is_code(sections, contents) & ~unique
    tables = _private_exception_tables(sections, contents, relocs) & ~kept
    classes = find_classes(sections, symbols, contents, relocs, records, runs, foldable | tables, preemptible)

    order = runs.items
    order = order[(sections.size[order] > 0) | falls_out[order]]
    # A copy elsewhere is no use to code that runs on into a section, or refers to it with a short reach.
    is_near = is_one_of(uses.type, r.B16, r.B21, r.PCREL20_S2) & (uses.section != uses.target)
    must_stay = mask_of(len(sections), join([order[1:][falls_out[order[:-1]]], uses.target[is_near]]))
    leader = _leaders(classes, order[foldable[order]], must_stay)
    is_folded = leader != np.arange(len(sections))
    align = sections.align.copy()
    np.maximum.at(align, leader, sections.align)
    live = sections.live & ~is_folded & ~_unused_tables(sections, relocs, records, tables, is_folded)
    warnings = [
        Diagnostic(
            "",
            f"--keep-unique: `{decode_name(name)}` is not a global symbol that an object defines",
            severity="warning",
        )
        for name in options.keep_unique
        if not symbols.is_defined(name)
    ]
    return Folding(
        sections.updated(live=live, align=align, folded_into=leader * is_folded),
        symbols._replace(section=leader[symbols.section]),
        InputRelocs(relocs._replace(target=leader[relocs.target])),
        warnings,
    )


def _leaders(classes: Column, members: Column, must_stay: Mask) -> Column:
    """For each section, the one that takes its place; mostly itself. `members` are in the output's order."""
    leader, first_of_class = np.arange(len(classes)), np.zeros(len(classes), np.int64)
    members = members[np.argsort(~must_stay[members], kind="stable")]
    numbers, firsts = np.unique(classes[members], return_index=True)
    first_of_class[numbers] = members[firsts]
    members = members[~must_stay[members]]
    leader[members] = first_of_class[classes[members]]
    return leader


def _falls_out(sections: InputSections, contents: Contents, code: CodeScan, uses: CodeUses) -> Mask:
    """The sections whose code may run on into the next. A function's last call does not return."""
    ends = code.extents.end
    last = read_words(contents.data, ends - 4)
    is_last_call = (op.BL.matches(last) | op.JIRL.matches(last)) & (code.functions.find(ends - 4) >= 0)
    runs_on = code.ids[~(is_dead_end(last) | is_last_call) | (ends % 4 != 0)]
    # A branch or a pointer may lead past the last instruction.
    home = code.extents.find(code.branches)
    is_past = ~uses.is_unwind & (uses.place >= contents.start[uses.target] + contents.size[uses.target])
    bypassed = join([code.ids[home[code.branch_targets >= ends[home]]], uses.target[is_past]])
    return mask_of(len(sections), join([runs_on, bypassed]))


def _empty_entries(sections: InputSections, relocs: InputRelocs, visible: Column) -> Mask:
    """Empty sections of code with a label in use. It is another name for the start of the next section."""
    is_empty = sections.live & sections.flagged(elf.SHF_EXECINSTR) & (sections.size == 0)
    used = relocs.target[is_empty.take(relocs.target)]
    entries: Mask = is_empty & mask_of(len(sections), join([used, visible]))
    return entries


def _is_special(sections: InputSections, symbols: GlobalSymbols) -> Mask:
    special = sections.named(
        b".init", b".fini", *filter(_C_IDENTIFIER.fullmatch, sections.undotted_names(sections.has_contents))
    )
    special |= sections.flags & (elf.SHF_WRITE | elf.SHF_TLS | elf.SHF_GNU_RETAIN | elf.SHF_LINK_ORDER) != 0
    followers = np.flatnonzero(sections.flagged(elf.SHF_LINK_ORDER) & sections.live)
    described = sections.in_same_file(followers, sections.link[followers])
    overridden = column([section for section, _ in symbols.overridden.values()])
    return special | mask_of(len(sections), join([described, overridden]))


def _depends_on_place(sections: InputSections, contents: Contents, code: CodeScan, uses: CodeUses) -> Mask:
    """The sections that act otherwise at another address, or about whose code some table has more to say."""
    leaves = code.extents.find(code.branches) != code.extents.find(code.branch_targets)
    own = code.section_at(join([code.pc_reads, code.data, code.resolvers, code.branches[leaves]]))
    uses = take(uses, (uses.section != uses.target) & uses.takes_address)
    bases = uses.target[is_computed_with(contents, uses)]
    # Such as a kernel's __ex_table, __bug_table and __mcount_loc.
    is_ordinary = sections.flagged(elf.SHF_EXECINSTR) | sections.named_like(
        b".data", b".rodata", b".sdata", b".tdata", b".init_array", b".fini_array", b".ctors", b".dtors"
    )
    is_function = (uses.place == contents.start[uses.target]) | (uses.symbol_type == elf.STT_FUNC)
    annotated = uses.target[~(is_function & is_ordinary[uses.section])]
    return mask_of(len(sections), join([own, annotated])) | in_files_of(sections, bases)


def _is_address_significant(sections: InputSections, symbols: GlobalSymbols, uses: CodeUses) -> Mask:
    addrsig = read_addrsig(sections, symbols)
    # The compiler's table knows neither labels nor what inline assembly refers to. So it is believed only
    # for functions named in constant data, where virtual tables are.
    is_vouched_for = addrsig.has_table[sections.file[uses.section]] & (uses.symbol_type == elf.STT_FUNC)
    is_vouched_for &= constant_data(sections)[uses.section]
    taken = uses.target[uses.takes_address & ~is_vouched_for]
    return mask_of(len(sections), join([taken, addrsig.significant]))


def _private_exception_tables(sections: InputSections, contents: Contents, relocs: InputRelocs) -> Mask:
    """Those that only FDEs refer to."""
    tables = exception_tables(sections) & sections.live & (contents.size > 0)
    uses = take(relocs, tables.take(relocs.target))
    is_foreign = (
        ~sections.is_eh_frame[uses.section] & (uses.section != uses.target) & sections.live[uses.section]
    )
    return tables & ~mask_of(len(sections), uses.target[is_foreign])


def _unused_tables(
    sections: InputSections, relocs: InputRelocs, records: EhRecords, tables: Mask, is_folded: Mask
) -> Mask:
    """The exception tables of folded functions alone."""
    uses = take(relocs, tables.take(relocs.target) & sections.is_eh_frame.take(relocs.section))
    function = records.function[records.containing(uses.position)]
    is_needed = ~is_folded[function] & (sections.live[function] | (function == UNDEF))
    return mask_of(len(sections), uses.target[is_folded[function]]) & ~mask_of(
        len(sections), uses.target[is_needed]
    )
