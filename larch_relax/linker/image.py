"""Writing a relaxed link as an ELF file."""

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, take
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import FileHeader, Section, write_elf
from larch_relax.errors import Diagnostic
from larch_relax.files import Buffer
from larch_relax.linker import build_id
from larch_relax.linker.body import Body, build_body, refuse_huge
from larch_relax.linker.headers import Order, order_outputs, os_abi, output_sections
from larch_relax.linker.layout import Layout
from larch_relax.linker.linkage import LOCAL_VERSION
from larch_relax.linker.prepare import Prepared
from larch_relax.linker.relaxation import Relaxed
from larch_relax.linker.relocate import patch_all
from larch_relax.linker.relocs import Relocs, fold_places, read_relocs
from larch_relax.linker.script.values import MASK
from larch_relax.linker.selection import gone_sections
from larch_relax.linker.symbols import display_name
from larch_relax.linker.symtab import Encoder, Extras, build_symbol_table, described, global_symbols
from larch_relax.linker.synthetic import Made
from larch_relax.linker.tables import table_contents
from larch_relax.linker.unloaded import unloaded_tables
from larch_relax.linker.unwind import link_to_cies
from larch_relax.relax.patching import write_words
from larch_relax.relax.types import JIRL_LO12, TARGET


def patched_body(prepared: Prepared, relaxed: Relaxed) -> Body:
    """With everything that is loaded in its final form, but for the dynamic symbols and the build id."""
    stage, layout = prepared.selection.stage, relaxed.layout
    changed = np.flatnonzero(relaxed.words != prepared.code.word)
    write_words(stage.data, prepared.code.position[changed], relaxed.words[changed])
    patch_all(stage.data, prepared.references.position, relaxed.groups, relaxed.values)
    link_to_cies(prepared.selection.frames, layout.addresses)
    made = table_contents(prepared, relaxed.tables, layout)
    return build_body(prepared.program, layout, {int(section): data for section, data in made.items()})


def entry_point(prepared: Prepared, layout: Layout) -> tuple[int, list[Diagnostic]]:
    program, name = prepared.program, prepared.program.inputs.entry
    symbols, rows = program.symbols, program.symbols.find([name])
    if symbols.defined[rows].any():
        return int(layout.addresses.of(symbols.section[rows], symbols.value[rows])[0]) & MASK, []
    try:
        return int(name, 0) & MASK, []
    except ValueError:
        if program.options.shared and not program.options.entry:
            return 0, []
    start = layout.placed_as(b".text").address if b".text" in prepared.filled_outputs else 0
    return start, [
        Diagnostic(
            "",
            f"the entry symbol {display_name(name)} is not defined; starting at {start:#x}",
            severity="warning",
        )
    ]


def write_image(prepared: Prepared, relaxed: Relaxed, body: Body, entry: int) -> list[Buffer]:
    program, layout = prepared.program, relaxed.layout
    options, layouts = program.options, program.sections.layouts
    order = order_outputs(layout, first_number=1)
    encoder = Encoder(program, layout, order.numbers)
    infos = {}
    if dynamic := relaxed.tables.dynamic:
        body.put(
            Made.DYNSYM,
            _dynamic_symbols(prepared, encoder, dynamic.symbols.rows, dynamic.symbols.name_offsets),
        )
        infos = {
            Made.DYNSYM: 1,
            Made.VERDEF: dynamic.symbols.definition_count,
            Made.VERNEED: dynamic.symbols.need_count,
        }
    sections = output_sections(program, layout, body, order, infos)
    sections += [] if options.strip_all else _symbol_sections(prepared, relaxed, body, order, encoder)

    offsets = _file_offsets(layout, order)
    refuse_huge(program, max(offsets, default=0))
    table = b"".join(
        layouts.segment.pack(
            p_type=segment.type, p_flags=segment.flags, p_offset=segment.offset, p_vaddr=segment.address,
            p_paddr=segment.load_address, p_filesz=segment.file_size, p_memsz=segment.memory_size, p_align=segment.align,
        )
        for segment in layout.segments.table
    )  # fmt: skip
    kind = elf.ET_DYN if options.position_independent else elf.ET_EXEC
    header = FileHeader(program.flags, kind, os_abi(program), entry, len(layout.segments.table))
    chunks = write_elf(layouts, header, sections, offsets, table)
    if options.build_id:
        body.put(Made.BUILD_ID, build_id.note(options.build_id, chunks))
    return chunks


def _file_offsets(layout: Layout, order: Order) -> list[int]:
    """A section without bytes stands where the one before it ends."""
    offsets, end = [], 0
    for number in order.outputs:
        output = layout.plan.outputs[number]
        if output.is_allocated:
            offset = layout.segments.offsets.get(number, end)
            in_file = output.type != elf.SHT_NOBITS
            offsets.append(
                offset if in_file or output.takes_no_room else min(offset, end + layout.placed[number].align)
            )
            end = offset + layout.placed[number].size if in_file else end
    return offsets


def _dynamic_symbols(prepared: Prepared, encoder: Encoder, rows: Column, name_offsets: Column) -> bytes:
    program, linkage, stubs = prepared.program, prepared.linkage, prepared.stubs
    symbols = global_symbols(program, rows)
    moved = np.flatnonzero(stubs.stand_in[rows])
    symbols.section[moved], symbols.value[moved] = (
        stubs.stand_in[rows[moved]],
        stubs.stand_in_offset[rows[moved]],
    )
    symbols.type[symbols.section == Made.IPLT] = elf.STT_FUNC
    for index in np.flatnonzero(
        (symbols.section == Made.COPIED_CONSTANTS) | (symbols.section == Made.COPIED_VARIABLES)
    ).tolist():
        library, original = (
            program.inputs.libraries[linkage.library[rows[index]]],
            linkage.library_symbol[rows[index]],
        )
        symbols.size[index], symbols.binding[index] = (
            library.symbols.size[original],
            library.symbols.binding[original],
        )
    records, _ = encoder.records(symbols, name_offsets)
    # Undefined, yet with a value: the address that every module must use for the function.
    records["st_shndx"][symbols.section == Made.PLT] = elf.SHN_UNDEF
    return bytes(records.itemsize) + records.tobytes()


def _symbol_sections(
    prepared: Prepared, relaxed: Relaxed, body: Body, order: Order, encoder: Encoder
) -> list[Section]:
    program, symbols = prepared.program, prepared.program.symbols
    layouts, next_number = program.sections.layouts, len(order.outputs) + 1
    gone = gone_sections(program, prepared.selection.live)
    demoted = symbols.defined & (symbols.hidden | (prepared.linkage.version == LOCAL_VERSION))
    # An undefined symbol is worth listing only if something still uses it.
    listed = symbols.defined & ~gone[symbols.section]
    listed[symbols.rows(prepared.references.relocs.symbol)] = True
    rows = np.flatnonzero(listed[:-1])
    if not program.options.emit_relocs:
        return build_symbol_table(encoder, gone, rows, demoted, None).as_sections(layouts, next_number)
    from larch_relax.linker.kept_relocs import carry_over, concatenated, relocation_sections

    unloaded = read_relocs(program, unloaded_tables(program, body))
    fold_places(unloaded, np.zeros(len(gone), bool))
    relocs = concatenated(_emitted(prepared, relaxed), unloaded)
    table = build_symbol_table(
        encoder, gone, rows, demoted, Extras(relocs.symbol, len(order.outputs), described(0), [])
    )
    kept = carry_over(program, relaxed.layout, order.numbers, table, relocs, gone)
    relocation_tables = list(
        relocation_sections(program, relaxed.layout, order.numbers, kept, next_number).values()
    )
    return relocation_tables + table.as_sections(layouts, next_number + len(relocation_tables))


def _emitted(prepared: Prepared, relaxed: Relaxed) -> Relocs:
    """Marks and alignments are spent. What no type can describe is a constant, and needs none."""
    references, types = prepared.references, relaxed.relocs.type.copy()
    types[types == JIRL_LO12.number] = r.PCALA_LO12.number
    relocs = references.relocs._replace(
        type=types,
        symbol=references.relocs.symbol.copy(),
        addend=references.relocs.addend.copy(),
        symbol_type=references.relocs.symbol_type.copy(),
    )
    paired: Mask = TARGET[types[references.lows]] == r.Target.PARTNER
    lows = references.lows[paired]
    relocs.symbol[lows], relocs.addend[lows], relocs.symbol_type[lows] = (
        references.labels[paired],
        0,
        elf.STT_NOTYPE,
    )
    return take(relocs, (types != r.NONE.number) & (types <= max(r.BY_NUMBER)))
