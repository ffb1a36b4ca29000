""".dynamic, which leads the loader to all else, with .dynstr and .interp."""

import os
from collections.abc import Callable, Iterator

import numpy as np
from elftools.elf.enums import ENUM_D_TAG_COMMON, ENUM_DT_FLAGS, ENUM_DT_FLAGS_1

from larch_relax.arch import relocations as r
from larch_relax.arch.abi import abi_name
from larch_relax.arch.fields import sign_extend
from larch_relax.columns import is_any
from larch_relax.elf import constants as elf
from larch_relax.elf.writer import StringTable
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.section_ids import Synthetic
from larch_relax.linker.symbols.imports import Imports
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.linker.synthetic.dynrel import DynamicRelocs, RelocTables
from larch_relax.linker.synthetic.section import SyntheticSection, SyntheticSections, fixed, pack_words

Entry = tuple[str, int | Callable[[Layout], int]]
"""A tag without its DT_, and its value."""
_TAGS = {**ENUM_D_TAG_COMMON, "DT_GNU_FLAGS_1": 0x6FFFFDF4}
_DF_GNU_1_UNIQUE = 1
_ARRAYS = {"PREINIT_ARRAY": b".preinit_array", "INIT_ARRAY": b".init_array", "FINI_ARRAY": b".fini_array"}
_LOOKUP_TABLES = (Synthetic.HASH, Synthetic.GNU_HASH, Synthetic.VERSYM, Synthetic.VERDEF, Synthetic.VERNEED)


def interp_section(options: Options, e_flags: int) -> SyntheticSections:
    if options.no_interpreter or options.shared:
        return {}
    bits = options.layouts.bits
    default = f"/lib{bits}/ld-linux-loongarch-{abi_name(bits, e_flags)}.so.1"
    return {Synthetic.INTERP: fixed(os.fsencode(options.interpreter or default) + b"\0")}


def dynamic_sections(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    imports: Imports,
    relocs: RelocTables,
    tables: SyntheticSections,
    has_output: Callable[[bytes], bool],
    dynstr: StringTable,
) -> SyntheticSections:
    """`tables` are the other synthetic sections, and `has_output` tells if an output section has inputs."""
    tables = {section: table for section, table in tables.items() if sections.live[section]}
    entries = [
        *_name_entries(options, imports, dynstr),
        *_initialiser_entries(options, symbols, has_output),
        *_table_entries(options, tables, relocs[Synthetic.RELA_DYN]),
        *_flag_entries(options, sections, list(relocs.values())),
        # The loader writes to this one.
        *([] if options.shared or options.read_only_dynamic else [("DEBUG", 0)]),
        *[("NULL", 0)] * (1 + options.spare_dynamic_tags),
    ]

    def write(layout: Layout) -> bytes:
        pairs = [(_TAGS[f"DT_{tag}"], value(layout) if callable(value) else value) for tag, value in entries]
        return pack_words(sections.layouts, np.array(pairs, np.int64))

    dynamic = SyntheticSection(2 * sections.layouts.word_size * len(entries), write)
    return {
        Synthetic.DYNAMIC: dynamic,
        Synthetic.DYNSTR: SyntheticSection(dynstr.size, lambda _: dynstr.data),
    }


def _name_entries(options: Options, imports: Imports, dynstr: StringTable) -> Iterator[Entry]:
    yield from (("NEEDED", dynstr.add(imports.libraries[index].soname)) for index in imports.needed)
    singles = {
        "SONAME": filter(None, [options.soname]),
        "FILTER": options.filtees,
        "AUXILIARY": options.auxiliaries,
    }
    for tag, names in singles.items():
        yield from ((tag, dynstr.add(os.fsencode(name))) for name in names)
    run_path = "RUNPATH" if options.new_dtags else "RPATH"
    lists = {run_path: options.run_paths, "AUDIT": options.auditors, "DEPAUDIT": options.dependency_auditors}
    for tag, paths in lists.items():
        if paths:
            yield tag, dynstr.add(os.fsencode(":".join(dict.fromkeys(paths))))


def _initialiser_entries(
    options: Options, symbols: GlobalSymbols, has_output: Callable[[bytes], bool]
) -> Iterator[Entry]:
    def address_of(name: bytes) -> Callable[[Layout], int]:
        return lambda layout: layout.address_of(symbols, name)

    def extent_of(name: bytes, member: str) -> Callable[[Layout], int]:
        return lambda layout: int(sign_extend(getattr(layout.placement_of(name), member), 64))

    for tag, name in (("INIT", options.init), ("FINI", options.fini)):
        if symbols.is_defined(name):
            yield tag, address_of(name)
    for tag, name in _ARRAYS.items():
        if has_output(name):
            yield from ((tag, extent_of(name, "address")), (f"{tag}SZ", extent_of(name, "size")))


def _table_entries(options: Options, tables: SyntheticSections, relocs: DynamicRelocs) -> Iterator[Entry]:
    def address(section: Synthetic) -> Callable[[Layout], int]:
        return lambda layout: layout.start_of(section)

    def size(section: Synthetic) -> Callable[[Layout], int]:
        return lambda layout: int(layout.addresses.size[section])

    layouts = options.layouts
    filled = {section for section, table in tables.items() if table.size}
    yield from ((section.name, address(section)) for section in _LOOKUP_TABLES if section in tables)
    for section in (Synthetic.VERDEF, Synthetic.VERNEED):
        if section in tables:
            yield f"{section.name}NUM", tables[section].info
    yield from (("STRTAB", address(Synthetic.DYNSTR)), ("STRSZ", size(Synthetic.DYNSTR)))
    yield from (("SYMTAB", address(Synthetic.DYNSYM)), ("SYMENT", layouts.symbol.size))
    if Synthetic.RELA_DYN in filled:
        yield from (("RELA", address(Synthetic.RELA_DYN)), ("RELASZ", size(Synthetic.RELA_DYN)))
        yield "RELAENT", layouts.rela.size
        if options.combine_relocs:
            yield "RELACOUNT", int((relocs.type == r.RELATIVE.number).sum())
    if Synthetic.RELA_PLT in filled:
        yield from (("PLTGOT", address(Synthetic.GOT_PLT)), ("PLTRELSZ", size(Synthetic.RELA_PLT)))
        yield from (("PLTREL", ENUM_D_TAG_COMMON["DT_RELA"]), ("JMPREL", address(Synthetic.RELA_PLT)))
    if Synthetic.RELR in filled:
        yield from (("RELR", address(Synthetic.RELR)), ("RELRSZ", size(Synthetic.RELR)))
        yield "RELRENT", layouts.word_size


def _flag_entries(options: Options, sections: InputSections, tables: list[DynamicRelocs]) -> Iterator[Entry]:
    is_writable = sections.flagged(elf.SHF_WRITE)
    has_textrel = not all(is_writable.take(relocs.section).all() for relocs in tables)
    conditions = {
        "DF_ORIGIN": "ORIGIN" in options.dynamic_flags,
        # The loader would bind the listed symbols too.
        "DF_SYMBOLIC": options.shared and options.symbolic == "all" and not options.has_export_lists,
        "DF_TEXTREL": has_textrel,
        "DF_BIND_NOW": options.bind_now,
        "DF_STATIC_TLS": options.shared
        and any(is_any(relocs.type, r.TLS_TPREL32.number, r.TLS_TPREL64.number).any() for relocs in tables),
    }
    flags = sum(ENUM_DT_FLAGS[name] for name, holds in conditions.items() if holds)
    # All but these two have tags of their own.
    if flags and (options.new_dtags or conditions["DF_STATIC_TLS"] or conditions["DF_ORIGIN"]):
        yield "FLAGS", flags
    if options.bind_now and not options.new_dtags:
        yield "BIND_NOW", 0
    if names := {*options.dynamic_flags, *["NOW"] * options.bind_now, *["PIE"] * options.pie}:
        yield "FLAGS_1", sum(ENUM_DT_FLAGS_1[f"DF_1_{name}"] for name in names)
    if options.unique_library:
        yield "GNU_FLAGS_1", _DF_GNU_1_UNIQUE
    if conditions["DF_SYMBOLIC"]:
        yield "SYMBOLIC", 0
    if has_textrel:
        yield "TEXTREL", 0
