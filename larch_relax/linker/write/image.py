"""Writing a relaxed link as an ELF file."""

from contextlib import suppress

import numpy as np

from larch_relax.columns import Column, take
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import FileHeader, Section, write_elf
from larch_relax.errors import Diagnostic
from larch_relax.files import Buffer
from larch_relax.linker.indirect.notes import build_id_note
from larch_relax.linker.indirect.tables import table_contents
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.place.segments import Segment
from larch_relax.linker.resolve.symbols import display_name
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.resolve.versioning import LOCAL_VERSION
from larch_relax.linker.script.values import MASK
from larch_relax.linker.select.selection import gone_sections
from larch_relax.linker.select.unwind import link_to_cies
from larch_relax.linker.shrink.attempt import Relaxed
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.linker.shrink.relocate import patch_all
from larch_relax.linker.write.body import Body, build_body, refuse_huge
from larch_relax.linker.write.headers import Order, order_outputs, os_abi, output_sections
from larch_relax.linker.write.symbol_records import Described, Encoder, global_symbols
from larch_relax.linker.write.symtab import Globals, build_symbol_table
from larch_relax.relax.patching import write_words


def patched_body(prepared: Prepared, relaxed: Relaxed) -> Body:
    """With everything that is loaded in its final form, but for the dynamic symbols and the build id."""
    stage, layout = prepared.selection.stage, relaxed.layout
    changed = np.flatnonzero(relaxed.words != prepared.code.word)
    write_words(stage.data, prepared.code.position[changed], relaxed.words[changed])
    patch_all(stage.data, prepared.references.position, relaxed.groups, relaxed.values)
    link_to_cies(prepared.selection.frames, layout.addresses.stage, layout.addresses.of)
    made = table_contents(prepared, relaxed.tables, layout)
    return build_body(prepared.program, layout, {int(section): data for section, data in made.items()})


def entry_point(prepared: Prepared, layout: Layout) -> tuple[int, list[Diagnostic]]:
    program, name = prepared.program, prepared.program.inputs.entry
    symbols, options, script = program.symbols, program.options, program.inputs.script
    address_mask = MASK >> (64 - program.sections.layouts.bits)
    if symbols.is_defined(name):
        rows = symbols.find([name])
        return int(layout.addresses.of(symbols.section[rows], symbols.value[rows])[0]) & address_mask, []
    with suppress(ValueError):
        return int(name, 0) & address_mask, []
    has_code = b".text" in prepared.filled_outputs and not options.shared
    start = layout.placed_as(b".text").address if has_code else 0
    if not (options.entry or script.entry) and (options.shared or script.replaces_default):
        return start, []
    message = f"the entry symbol {display_name(name)} is not defined; starting at {start:#x}"
    return start, [Diagnostic("", message, severity="warning")]


def write_image(prepared: Prepared, relaxed: Relaxed, body: Body, entry: int) -> list[Buffer]:
    program, layout = prepared.program, relaxed.layout
    options, layouts = program.options, program.sections.layouts
    order = order_outputs(layout, first_number=1)
    encoder, described = Encoder(program, layout, order.numbers), _globals_and_copies(prepared)
    infos = {}
    if dynamic := relaxed.tables.dynamic:
        table = dynamic.symbols
        body.put(Made.DYNSYM, _dynamic_symbols(prepared, encoder, described, table.rows, table.name_offsets))
        infos = {Made.DYNSYM: 1, Made.VERDEF: table.definition_count, Made.VERNEED: table.need_count}
    sections = output_sections(program, layout, body, order, infos)
    if not options.strip_all:
        sections += _symbol_sections(prepared, relaxed, body, order, encoder, described)

    offsets, segments = _file_offsets(layout, order), layout.segments.table
    refuse_huge(program, max(offsets, default=0))
    kind = elf.ET_DYN if options.position_independent else elf.ET_EXEC
    header = FileHeader(program.flags, kind, os_abi(program), entry, len(segments))
    chunks = write_elf(
        layouts, header, sections, offsets, b"".join(_packed(layouts, item) for item in segments)
    )
    if options.build_id:
        body.put(Made.BUILD_ID, build_id_note(options.build_id, chunks))
    return chunks


def _packed(layouts: Layouts, segment: Segment) -> bytes:
    return layouts.segment.pack(
        p_type=segment.type,
        p_flags=segment.flags,
        p_offset=segment.offset,
        p_vaddr=segment.address,
        p_paddr=segment.load_address,
        p_filesz=segment.file_size,
        p_memsz=segment.memory_size,
        p_align=segment.align,
    )


def _file_offsets(layout: Layout, order: Order) -> list[int]:
    """A section without bytes stands about where the one before it ends."""
    offsets, end = [], 0
    for number in order.outputs:
        output, placed = layout.plan.outputs[number], layout.placed[number]
        if output.is_allocated:
            offset = layout.segments.offsets.get(number, end)
            offsets.append(
                offset if output.is_stored or output.takes_no_room else min(offset, end + placed.align)
            )
            end = offset + placed.size if output.is_stored else end
    return offsets


def _dynamic_symbols(
    prepared: Prepared, encoder: Encoder, described: Described, rows: Column, name_offsets: Column
) -> bytes:
    stubs = prepared.stubs
    symbols = take(described, rows)
    moved = np.flatnonzero(stubs.stand_in[rows])
    symbols.section[moved] = stubs.stand_in[rows[moved]]
    symbols.value[moved] = stubs.stand_in_offset[rows[moved]]
    symbols.type[symbols.section == Made.IPLT] = elf.STT_FUNC
    records, _ = encoder.records(symbols, name_offsets)
    # Undefined, yet with a value: the address that every module must use for the function.
    records["st_shndx"][symbols.section == Made.PLT] = elf.SHN_UNDEF
    return bytes(records.itemsize) + records.tobytes()


def _globals_and_copies(prepared: Prepared) -> Described:
    """A library's variable that the program copies is defined by the program."""
    program, linkage, copies = prepared.program, prepared.linkage, prepared.stubs.copies
    symbols = global_symbols(program)
    for row in np.flatnonzero(copies.section).tolist():
        originals = program.inputs.libraries[linkage.library[row]].symbols
        original = linkage.library_symbol[row]
        symbols.section[row], symbols.value[row] = copies.section[row], copies.offset[row]
        symbols.size[row], symbols.binding[row] = originals.size[original], originals.binding[original]
    return symbols


def _symbol_sections(
    prepared: Prepared, relaxed: Relaxed, body: Body, order: Order, encoder: Encoder, described: Described
) -> list[Section]:
    program, symbols = prepared.program, prepared.program.symbols
    gone = gone_sections(program, prepared.selection.live)
    # An undefined symbol is worth listing only if something still uses it.
    listed = symbols.defined & ~gone[symbols.section]
    listed[symbols.rows(prepared.references.relocs.symbol)] = True
    made_local = symbols.defined & (symbols.hidden | (prepared.linkage.version == LOCAL_VERSION))
    globals_ = Globals(described, listed, made_local)
    if program.options.emit_relocs:
        from larch_relax.linker.write.emitted import relocations_and_symbols

        return relocations_and_symbols(prepared, relaxed, body, encoder, globals_)
    table = build_symbol_table(encoder, gone, globals_)
    return table.as_sections(program.sections.layouts, len(order.outputs) + 1)
