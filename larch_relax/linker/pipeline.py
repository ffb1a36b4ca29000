"""The whole link: every pass, in order. Each returns a value that later ones only read.

What few links need is imported where it is used, since a small link spends most of its time importing.
"""

from functools import cache, partial

import numpy as np

from larch_relax.columns import NO_ROWS, Mask, join_tables, take
from larch_relax.elf.writer import StringTable
from larch_relax.errors import Diagnostic, raise_any, warnings_or_raise
from larch_relax.files import Buffer
from larch_relax.linker.hardening import check_inputs, check_segments, check_text_relocations
from larch_relax.linker.input.abi import check_elf_classes, merge_abi
from larch_relax.linker.input.comdat import eliminate_comdats
from larch_relax.linker.input.configure import complete_options
from larch_relax.linker.input.dependencies import load_dependencies
from larch_relax.linker.input.files import InputFiles
from larch_relax.linker.input.filter import align_code, filter_sections, inflate_sections
from larch_relax.linker.input.loader import Inputs, load_inputs
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import read_global_entries
from larch_relax.linker.layout.addresses import Layout, Layouter, find_absolute_sections
from larch_relax.linker.layout.checks import check_layout, check_placements, warn_of_moved_sections
from larch_relax.linker.layout.cross_references import check_cross_references
from larch_relax.linker.layout.leaves import find_leaves
from larch_relax.linker.layout.packing import Packer
from larch_relax.linker.layout.symbol_values import SymbolEncoder
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.alloc import relocate_alloc, with_cie_pointers
from larch_relax.linker.output.buffer import copy_sections, loaded_part
from larch_relax.linker.output.elf_file import section_count
from larch_relax.linker.output.executable import find_entry, write_build_id, write_executable
from larch_relax.linker.output.non_alloc import relocate_non_alloc
from larch_relax.linker.output.section_headers import describe_sections
from larch_relax.linker.output.spool import open_spool
from larch_relax.linker.output.symtab import ExtraSymbols, build_symtab, list_globals
from larch_relax.linker.output.windows import copy_from_files
from larch_relax.linker.passes.alignments import read_align_relocs
from larch_relax.linker.passes.check_pic import check_pic
from larch_relax.linker.passes.check_relocs import (
    check_discarded,
    check_discarded_in_script,
    check_symbol_kinds,
    check_undefined,
)
from larch_relax.linker.passes.contents import read_contents
from larch_relax.linker.passes.eh_frame import live_rows, prune_eh_frames, split_eh_frames
from larch_relax.linker.passes.live_relocs import gather_references
from larch_relax.linker.passes.match import match_sections, output_section_names
from larch_relax.linker.passes.merge import alignment_hints, merge_sections
from larch_relax.linker.passes.orphans import check_orphans
from larch_relax.linker.passes.output_sections import create_output_sections
from larch_relax.linker.passes.scan_relocs import scan_relocations
from larch_relax.linker.relaxation import (
    Attempt,
    Permitted,
    Relaxation,
    describe_code,
    first_success,
    relax_and_lay_out,
    transition_setting,
)
from larch_relax.linker.relocate import compute_fixups
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.stats import PassTimer
from larch_relax.linker.symbols.checks import check_symbols
from larch_relax.linker.symbols.commons import allocate_commons, resolve_commons_with_libraries
from larch_relax.linker.symbols.exports import check_shlib_undefined, compute_exports, visible_symbols
from larch_relax.linker.symbols.imports import resolve_imports
from larch_relax.linker.symbols.resolve import resolve_symbols
from larch_relax.linker.symbols.script_symbols import define_script_symbols, provide_linker_symbols
from larch_relax.linker.symbols.symver import unify_versioned_names
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.symbols.versions import assign_versions
from larch_relax.linker.synthetic.copyrel import define_copied_symbols, plan_copy_relocs
from larch_relax.linker.synthetic.discarded import check_discarded_tables
from larch_relax.linker.synthetic.dynrel import (
    DynamicRelocs,
    encode_relr,
    reloc_sections,
    relocs_for_data,
    sort_dynamic_relocs,
)
from larch_relax.linker.synthetic.dynsym import choose_dynamic_symbols, dynsym_sections
from larch_relax.linker.synthetic.eh_frame_hdr import eh_frame_hdr_section
from larch_relax.linker.synthetic.got import plan_got
from larch_relax.linker.synthetic.notes import note_sections
from larch_relax.linker.synthetic.plt import plan_plt
from larch_relax.linker.synthetic.redirect import redirect_relocs
from larch_relax.linker.synthetic.sizes import size_sections
from larch_relax.relax.transitions import NO_TRANSITION, apply_transitions
from larch_relax.tuples import NamedTuple


class Link(NamedTuple):
    """The output, and what the map and the report are made from."""

    chunks: list[Buffer]
    warnings: list[Diagnostic]
    options: Options
    inputs: Inputs
    sections: InputSections
    symbols: GlobalSymbols
    collected: Mask
    """What --gc-sections dropped."""
    layout: Layout
    relaxation: Relaxation | None = None


# fmt: off
def link(given: Options, files: InputFiles, run: PassTimer) -> Link:
    # Input files and their sections.
    inputs = run(load_inputs, given, files)
    if inputs is None:
        from larch_relax.linker.lto.loader import load_and_compile

        inputs = run(load_and_compile, given, files)
    check_elf_classes(given, inputs)
    layouts, bits = inputs.layouts, inputs.layouts.bits
    sections = run(InputSections, inputs.objects, layouts)
    sections = run(eliminate_comdats, sections, inputs.names, inputs.preempted_groups)
    options = run(complete_options, given, inputs, sections)
    sections = run(filter_sections, options, sections)
    sections = run(inflate_sections, sections)
    sections = run(align_code, sections)
    header = run(merge_abi, given, sections, inputs.libraries)

    # Symbols. lto/resolutions.py runs some of these too, over bytecode.
    entries = run(read_global_entries, sections, inputs.names)
    entries = run(unify_versioned_names, options, inputs.script, entries)
    symbols = run(resolve_symbols, entries, inputs.roots, inputs.names_outside_objects())
    symbols = run(resolve_commons_with_libraries, symbols, inputs.libraries)
    sections, symbols = run(allocate_commons, options, sections, symbols)
    script = run(provide_linker_symbols, options, inputs.script, symbols,
                 cache(partial(output_section_names, options, inputs.script, sections)))
    sections, symbols = run(define_script_symbols, options, script, sections, symbols, inputs.libraries)
    symbols, imports = run(resolve_imports, symbols, inputs.libraries)
    loaded = run(load_dependencies, options, inputs.search, inputs.libraries, imports.needed)
    symbols, versions = run(assign_versions, options, script, inputs.objects, symbols)
    exported, preemptible = run(compute_exports, options, symbols, versions, imports, loaded)
    diagnostics = [*given.warnings, *inputs.warnings]
    diagnostics += run(check_symbols, options, sections, symbols, imports)
    diagnostics += run(check_inputs, given, inputs, sections, symbols)

    # Which sections are live.
    sections, matching = run(match_sections, options, script, sections)
    if options.symbol_ordering_file or options.section_ordering_file:
        from larch_relax.linker.passes.ordering_files import follow_ordering_files

        matching, unknown = run(follow_ordering_files, options, inputs.search, sections, symbols, matching)
        diagnostics = diagnostics + unknown
    contents, input_relocs = run(read_contents, sections, symbols, matching)
    eh_records, before_gc = run(split_eh_frames, sections, contents, input_relocs), sections.live
    if options.gc_sections:
        from larch_relax.linker.passes.gc import gc_roots, gc_sections

        wanted = visible_symbols(symbols, versions) if options.gc_keep_exported else exported
        roots = run(gc_roots, options, sections, symbols, matching.kept, wanted)
        sections = run(gc_sections, options, script, sections, symbols, input_relocs, eh_records, roots,
                       matching.kept)
    collected = before_gc & ~sections.live
    if options.icf:
        from larch_relax.linker.shrink.icf import fold_identical_code

        runs = create_output_sections(options, sections, matching, sections.live, sections.align).runs
        sections, symbols, input_relocs, unknown = run(
            fold_identical_code, options, sections, symbols, contents, input_relocs, eh_records, runs,
            matching.kept, exported, preemptible)
        diagnostics = diagnostics + unknown
    sections, eh_frame = run(prune_eh_frames, sections, matching, contents, input_relocs, eh_records)
    is_live = live_rows(sections, input_relocs, eh_frame)
    aligns = run(read_align_relocs, sections, symbols, contents, input_relocs, is_live)
    leaves = run(find_leaves, script, symbols)
    # The output sections as they would be without the synthetic ones' sizes.
    draft = run(create_output_sections, options, sections, matching, sections.live, sections.align)

    if options.relocatable:
        from larch_relax.linker.relocatable import realign, writer

        kept = take(input_relocs, is_live)
        del input_relocs
        warnings = warnings_or_raise(diagnostics + run(check_discarded, sections, symbols, kept))
        realignment = run(realign.plan_realignment, sections, draft, kept)
        packer = realign.unrelaxed_packer(sections, draft, contents, eh_frame.deletions, realignment)
        layout = run(Layouter(options, script, symbols, leaves, draft, packer).lay_out, NO_ROWS)
        raise_any(check_placements(options, layout) + realign.check_dot_moves(draft, realignment))
        raise_any(run(check_cross_references, script, sections, symbols, layout))
        buffer = run(copy_sections, sections, {}, layout, with_cie_pointers(contents, eh_frame, layout))
        run(copy_from_files, sections, buffer)
        relocs = run(writer.add_non_alloc_relocs, sections, symbols, buffer, kept)
        del kept
        chunks = run(writer.write_object, options, header, sections, symbols, layout, buffer, relocs,
                     realignment)
        return Link(chunks, warnings, options, inputs, sections, symbols, collected, layout)

    # Relocations, and what they need whatever is relaxed.
    references = run(gather_references, sections, symbols, contents, input_relocs, is_live)
    diagnostics += versions.diagnostics + run(check_shlib_undefined, options, symbols, loaded, exported)
    diagnostics += run(check_undefined, options, sections, symbols, imports, loaded, references.relocs)
    diagnostics += run(check_symbol_kinds, sections, symbols, imports.imported, references)
    diagnostics += run(check_discarded, sections, symbols, references.relocs)
    diagnostics += run(check_discarded_in_script, script, sections, symbols, references.relocs)
    warnings = warnings_or_raise(diagnostics)
    if options.drop_padding:
        from larch_relax.linker.shrink.padding import drop_padding

        sections, aligns = run(drop_padding, options, sections, symbols, contents, input_relocs, aligns,
                               draft.runs, matching.kept, exported)
    del input_relocs  # The largest table of most links.
    needs = run(scan_relocations, options, sections, symbols, references, imports, exported, preemptible)
    copies = run(plan_copy_relocs, symbols, imports, needs.copy_reloc)
    plt = run(plan_plt, layouts, references.relocs, needs, copies.section != 0)
    absolute = run(find_absolute_sections, options, script, sections, symbols, leaves, draft,
                   references.relocs.target)
    redirection = run(redirect_relocs, references.relocs, needs, copies, plt, absolute)
    output_symbols = define_copied_symbols(symbols, imports, copies)
    data_relocs = run(relocs_for_data, options, redirection.relocs, redirection.status)
    hints = alignment_hints(options, sections, references, draft.runs)
    merged = run(merge_sections, sections, draft.runs, hints)
    input_code = run(describe_code, contents, references, redirection)
    fixed_sections = copies.sections | plt.sections | note_sections(options, draft)
    fixed_sections |= eh_frame_hdr_section(options, eh_frame)

    # Relaxation and layout. They run once, unless a retreat or .relr.dyn calls for another try.
    def attempt(permitted: Permitted, relr_size: int, far: bool) -> Attempt:
        setting = transition_setting(options, sections, redirection, permitted)
        code, transitions = run(apply_transitions, input_code, setting)
        got = run(plan_got, options, symbols, references, redirection, code.type)
        run(check_pic, options, sections, symbols, got.relocs, redirection.status)
        words = join_tables(DynamicRelocs, [got.words, data_relocs, plt.slots, copies.relocs])
        tables = run(sort_dynamic_relocs, options, sections, matching, words)
        dynsym = run(choose_dynamic_symbols, symbols, exported, imports.imported, redirection, words)
        synthetic = fixed_sections | {Synthetic.GOT: got.section}
        synthetic |= reloc_sections(layouts, tables, dynsym.index_of(symbols), relr_size)
        if options.is_dynamic:
            from larch_relax.linker.synthetic.dynamic import dynamic_sections, interp_section
            from larch_relax.linker.synthetic.versym import version_sections

            synthetic |= interp_section(options, header.flags)
            dynstr, relr = StringTable(), synthetic[Synthetic.RELR].size > 0
            synthetic |= run(dynsym_sections, options, symbols, versions, output_symbols, redirection, dynsym,
                             dynstr)
            synthetic |= run(version_sections, options, symbols, imports, versions, dynsym.rows, relr, dynstr)
            synthetic |= run(dynamic_sections, options, sections, symbols, imports, tables, synthetic,
                             draft.has_inputs_in, dynstr)
        sizes, to_place = run(size_sections, sections, merged, synthetic)
        remarks = warnings_or_raise(check_discarded_tables(options, script, sections, sizes, words, imports))
        plan = run(create_output_sections, options, sections, matching, to_place, sizes.align)
        packer = run(Packer, plan.runs, sizes, contents, merged, aligns, eh_frame.deletions)
        layouter = Layouter(options, script, symbols, leaves, plan, packer)
        if far:
            from larch_relax.linker.islands.pools import relax_with_islands

            relaxed = run(relax_with_islands, sections, references.relocs, exported, code,
                          permitted.deletions, got.relocs, layouter)
        else:
            relaxed = run(relax_and_lay_out, bits, code, permitted.deletions, got.relocs, layouter.lay_out)
        rewritten = np.flatnonzero(transitions != NO_TRANSITION)
        fixups = run(compute_fixups, relaxed.layout, relaxed.relocs, bits, references.pairs, rewritten)
        errors = run(check_layout, options, sections, relaxed.layout, aligns)
        remarks += check_text_relocations(options, sections, words)
        remarks += check_orphans(options, sections, matching, to_place & (sizes.size > 0))
        relr_size = bits // 8 * len(encode_relr(tables[Synthetic.RELR], relaxed.layout, bits // 8))
        return Attempt(permitted, code, transitions, synthetic, relaxed, fixups, fixups.overflows(), errors,
                       remarks, relr_size)

    final = first_success(options, sections, symbols, input_code, redirection, attempt)
    layout, islands = final.relaxed.layout, final.relaxed.islands
    if islands:
        sections, final = islands.sections, final._replace(synthetic=final.synthetic | islands.pools)

    # No address moves after this line.
    raise_any(run(check_cross_references, script, sections, symbols, layout))
    warnings += warn_of_moved_sections(layout) if options.warn_section_align else ()
    patched = run(relocate_alloc, contents, eh_frame, layout, input_code, final.relaxed.words, final.fixups)
    final = final.without_fixups()
    buffer = run(copy_sections, sections, final.synthetic, layout, patched)
    entry, entry_warnings = find_entry(options, symbols, layout)
    warnings += final.warnings + entry_warnings
    if options.flat_format:
        from larch_relax.linker.output.flat import write_flat

        warnings += run(relocate_non_alloc, options, sections, symbols, imports, layout, loaded_part(buffer))
        chunks = run(write_flat, options.flat_format, options.max_gap, layout, buffer, entry)
    else:
        warnings += check_segments(options, script, layout)
        spool = run(open_spool, options, sections, layout, buffer)
        warnings += run(relocate_non_alloc, options, sections, symbols, imports, layout, buffer, spool)
        described = run(describe_sections, options, sections, final.synthetic, layout, buffer)
        described = spool.read_back(*described) if spool else described
        encoder = SymbolEncoder(options, symbols, layout)
        listed = list_globals(symbols, output_symbols, versions, sections.dead, references.relocs)
        labels = ExtraSymbols()
        if islands and not options.strip_all and options.discard != "all":
            labels = ExtraSymbols(NO_ROWS, 0, *islands.labels(symbols, references.relocs))
        if options.emit_relocs:
            from larch_relax.linker.output.emit_relocs import emit_relocs

            described += run(emit_relocs, sections, symbols, listed, references, final.relaxed, labels,
                             encoder, buffer)
        elif not options.strip_all:
            symtab = run(build_symtab, sections, symbols, listed, encoder, labels)
            described += symtab.as_sections(layouts, section_count(described) + 1)
        chunks = run(write_executable, options, sections, header._replace(entry=entry), layout, described)
        run(write_build_id, options, buffer, chunks)
    warnings = warnings_or_raise(warnings)
    relaxation = Relaxation(references, aligns, redirection, input_code, final, patched)
    return Link(chunks, warnings, options, inputs, sections, symbols, collected, layout, relaxation)
# fmt: on
