"""The sections that the linker makes: which a link needs, how large they are, and then their bytes."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, column, take
from larch_relax.linker.indirect.loader_tables import LoaderTables, packed_words, rela_table, sort_into_tables
from larch_relax.linker.indirect.notes import build_id_note, package_note
from larch_relax.linker.indirect.plt import (
    PLT_ENTRY_SIZE,
    PLT_HEADER_SIZE,
    RESERVED_PLT_SLOTS,
    entries_code,
    plt_code,
)
from larch_relax.linker.indirect.pointers import NO_SYMBOL, Indirections, Pointers
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.unwind import search_table
from larch_relax.linker.shrink.prepare import Prepared

if TYPE_CHECKING:
    from larch_relax.linker.indirect.dynamic import Dynamic


class Tables(NamedTuple):
    pointers: Pointers
    loader: LoaderTables
    dynamic: "Dynamic | None"
    sizes: dict[Made, int]


def plan_tables(prepared: Prepared, indirections: Indirections, packed_size: int) -> Tables:
    """`packed_size` is the room for DT_RELR, which only a layout can tell."""
    program, stubs, pointers = prepared.program, prepared.stubs, indirections.pointers
    options, layouts = program.options, program.sections.layouts
    loader = sort_into_tables(program, pointers)
    calls, resolvers = len(stubs.plt), len(stubs.resolvers.type)
    sizes = {
        Made.BUILD_ID: len(build_id_note(options.build_id)),
        Made.PACKAGE_NOTE: len(package_note(options.package_metadata)),
        Made.EH_FRAME_HDR: prepared.selection.frames.search_table_size * options.eh_frame_hdr,
        Made.GOT: indirections.got_size,
        Made.PLT: (PLT_HEADER_SIZE + PLT_ENTRY_SIZE * calls) * bool(calls),
        Made.GOT_PLT: layouts.word_size * (RESERVED_PLT_SLOTS + calls) * bool(calls),
        Made.IPLT: PLT_ENTRY_SIZE * resolvers,
        Made.IGOT_PLT: layouts.word_size * resolvers,
        Made.RELR: max(packed_size, layouts.word_size * bool(len(loader.packed))),
    }
    sizes |= {section: layouts.rela.size * len(rows) for section, rows in loader.rows.items()}
    sizes |= {section: extent.size for section, extent in stubs.copies.extents.items()}
    if not program.is_dynamic:
        return Tables(pointers, loader, None, sizes)
    from larch_relax.linker.indirect.dynamic import plan_dynamic

    dynamic = plan_dynamic(prepared, pointers, loader)
    sizes |= dynamic.sizes(program) | {section: len(data) for section, data in dynamic.contents.items()}
    return Tables(pointers, loader, dynamic, sizes)


def packed_relocations(tables: Tables, layout: Layout, word: int) -> list[int]:
    packed = take(tables.pointers, tables.loader.packed)
    return packed_words(layout.addresses.of(packed.section, packed.offset), word)


def table_contents(prepared: Prepared, tables: Tables, layout: Layout) -> dict[Made, bytes]:
    """All but the dynamic symbols and the build id."""
    program, pointers, sizes = prepared.program, tables.pointers, tables.sizes
    layouts, start = program.sections.layouts, layout.addresses.start[: len(Made)].tolist()
    values = _pointer_values(layout, pointers)
    calls, resolvers = len(prepared.stubs.plt), len(prepared.stubs.resolvers.type)

    def words(numbers: Column) -> bytes:
        return numbers.astype(f"<u{layouts.word_size}").tobytes()

    got = np.zeros(sizes[Made.GOT] // layouts.word_size, np.int64)
    in_got = pointers.section == Made.GOT
    got[pointers.offset[in_got] // layouts.word_size] = values[in_got]
    packed = packed_relocations(tables, layout, layouts.word_size)
    # An empty bitmap says nothing, and so fills any room that is left.
    packed += [1] * (sizes[Made.RELR] // layouts.word_size - len(packed))
    contents = {
        Made.PACKAGE_NOTE: package_note(program.options.package_metadata),
        Made.GOT: words(got),
        Made.IPLT: entries_code(layouts.bits, start[Made.IPLT], start[Made.IGOT_PLT], resolvers),
        Made.RELR: words(column([sign_extend(word, 64) for word in packed])),
    }
    if calls:
        contents[Made.PLT] = plt_code(layouts.bits, start[Made.PLT], start[Made.GOT_PLT], calls)
        contents[Made.GOT_PLT] = words(column([-1, 0] + [start[Made.PLT]] * calls))
    if layout.plan.output_of[Made.EH_FRAME_HDR] >= 0:
        contents[Made.EH_FRAME_HDR] = _search_table(prepared, layout)
    index_of = np.zeros(len(program.symbols) + 1, np.int64)
    if tables.dynamic:
        contents |= tables.dynamic.contents | {Made.DYNAMIC: words(tables.dynamic.section(layout))}
        index_of[tables.dynamic.symbols.rows] = 1 + np.arange(len(tables.dynamic.symbols.rows))
    for section, rows in tables.loader.rows.items():
        chosen = take(pointers, rows)
        places = layout.addresses.of(chosen.section, chosen.offset)
        contents[section] = rela_table(layouts, places, chosen.type, index_of[chosen.symbol], values[rows])
    return contents


def _pointer_values(layout: Layout, pointers: Pointers) -> Column:
    known = layout.addresses.of(pointers.target, pointers.value)
    known -= layout.tls_start * pointers.is_tls_offset * (pointers.target != Made.UNDEFINED)
    return np.where(pointers.symbol == NO_SYMBOL, known, 0) + pointers.addend


def _search_table(prepared: Prepared, layout: Layout) -> bytes:
    frames, stage = prepared.selection.frames, prepared.selection.stage
    kept = take(frames.records, frames.functions)
    functions = layout.addresses.of(kept.function, kept.function_value) + kept.function_addend
    descriptions = layout.addresses.of(kept.section, kept.position - stage.start[kept.section])
    first_record = layout.addresses.start[frames.records.section[frames.kept]].min()
    return search_table(layout.addresses.start[Made.EH_FRAME_HDR], first_record, functions, descriptions)
