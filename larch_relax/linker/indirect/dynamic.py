"""The dynamic section, which leads the loader to all else."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from elftools.elf.enums import ENUM_D_TAG_COMMON, ENUM_DT_FLAGS, ENUM_DT_FLAGS_1

from larch_relax.arch import relocations as r
from larch_relax.arch.abi import abi_name
from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, column
from larch_relax.elf import constants as elf
from larch_relax.linker.indirect.dynamic_symbols import DynamicSymbols, plan_dynamic_symbols
from larch_relax.linker.indirect.loader_tables import LoaderTables
from larch_relax.linker.indirect.pointers import NO_SYMBOL, Pointers
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.linkage import Linkage
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.relax.types import is_one_of

Entry = tuple[str, int | Callable[[Layout], int]]
"""A tag without its DT_, and its value."""
_ARRAYS = {"PREINIT_ARRAY": b".preinit_array", "INIT_ARRAY": b".init_array", "FINI_ARRAY": b".fini_array"}
_TABLE_TAGS = {
    Made.HASH: "HASH",
    Made.GNU_HASH: "GNU_HASH",
    Made.VERSYM: "VERSYM",
    Made.VERDEF: "VERDEF",
    Made.VERNEED: "VERNEED",
}


class Dynamic(NamedTuple):
    symbols: DynamicSymbols
    entries: list[Entry]
    contents: dict[Made, bytes]
    """Those that do not depend on addresses."""

    def sizes(self, program: Program) -> dict[Made, int]:
        layouts = program.sections.layouts
        return {
            Made.DYNSYM: layouts.symbol.size * (1 + len(self.symbols.rows)),
            Made.DYNAMIC: 2 * layouts.word_size * len(self.entries),
        }

    def section(self, layout: Layout) -> Column:
        """The words of .dynamic."""
        pairs = (
            (ENUM_D_TAG_COMMON[f"DT_{tag}"], value if isinstance(value, int) else value(layout))
            for tag, value in self.entries
        )
        return column([word for pair in pairs for word in pair])


def plan_dynamic(prepared: Prepared, pointers: Pointers, tables: LoaderTables) -> Dynamic:
    program, linkage, options = prepared.program, prepared.linkage, prepared.program.options
    used = pointers.symbol[pointers.symbol != NO_SYMBOL]
    symbols = plan_dynamic_symbols(program, linkage, prepared.stubs, used, has_relr=len(tables.packed) > 0)
    entries = _name_entries(program, linkage, symbols)
    entries += _start_up_entries(program, prepared.filled_outputs)
    entries += _symbol_entries(program, symbols) + _relocation_entries(program, pointers, tables)
    entries += [*_flag_entries(program, pointers), *([] if options.shared else [("DEBUG", 0)]), ("NULL", 0)]
    contents = symbols.contents | {Made.DYNSTR: bytes(symbols.strings.data)}
    if not options.no_interpreter and (options.interpreter or not options.shared):
        bits = program.sections.layouts.bits
        default = f"/lib{bits}/ld-linux-loongarch-{abi_name(bits, program.flags)}.so.1"
        contents[Made.INTERP] = os.fsencode(options.interpreter or default) + b"\0"
    return Dynamic(symbols, entries, contents)


def _address(section: Made) -> Callable[[Layout], int]:
    return lambda layout: int(layout.addresses.start[section])


def _size(section: Made) -> Callable[[Layout], int]:
    return lambda layout: int(layout.addresses.size[section])


def _name_entries(program: Program, linkage: Linkage, symbols: DynamicSymbols) -> list[Entry]:
    options, add = program.options, symbols.strings.add
    entries: list[Entry] = [
        ("NEEDED", add(program.inputs.libraries[index].soname)) for index in linkage.needed
    ]
    if options.soname:
        entries.append(("SONAME", add(os.fsencode(options.soname))))
    for tag, names in (("FILTER", options.filtees), ("AUXILIARY", options.auxiliaries)):
        entries += [(tag, add(os.fsencode(name))) for name in names]
    lists = {
        "RUNPATH" if options.new_dtags else "RPATH": options.run_paths,
        "AUDIT": options.auditors,
        "DEPAUDIT": options.dependency_auditors,
    }
    for tag, names in lists.items():
        entries += [(tag, add(os.fsencode(":".join(dict.fromkeys(names)))))] if names else []
    return entries


def _start_up_entries(program: Program, filled_outputs: set[bytes]) -> list[Entry]:
    symbols, entries = program.symbols, list[Entry]()

    def address_of(rows: Column) -> Callable[[Layout], int]:
        return lambda layout: int(layout.addresses.of(symbols.section[rows], symbols.value[rows])[0])

    def extent_of(name: bytes, member: str) -> Callable[[Layout], int]:
        return lambda layout: int(sign_extend(getattr(layout.placed_as(name), member), 64))

    for tag, name in (("INIT", program.options.init), ("FINI", program.options.fini)):
        rows = symbols.find([os.fsencode(name)])
        entries += [(tag, address_of(rows))] if symbols.defined[rows].any() else []
    for tag, output in _ARRAYS.items():
        if output in filled_outputs:
            entries += [(tag, extent_of(output, "address")), (f"{tag}SZ", extent_of(output, "size"))]
    return entries


def _symbol_entries(program: Program, symbols: DynamicSymbols) -> list[Entry]:
    entries: list[Entry] = [
        (tag, _address(section)) for section, tag in _TABLE_TAGS.items() if section in symbols.contents
    ]
    entries += [("VERDEFNUM", symbols.definition_count)] if Made.VERDEF in symbols.contents else []
    entries += [("VERNEEDNUM", symbols.need_count)] if symbols.need_count else []
    entries += [("STRTAB", _address(Made.DYNSTR)), ("STRSZ", _size(Made.DYNSTR))]
    return [*entries, ("SYMTAB", _address(Made.DYNSYM)), ("SYMENT", program.sections.layouts.symbol.size)]


def _relocation_entries(program: Program, pointers: Pointers, tables: LoaderTables) -> list[Entry]:
    layouts, entries = program.sections.layouts, list[Entry]()
    if len(rows := tables.rows[Made.RELA_DYN]):
        entries += [
            ("RELA", _address(Made.RELA_DYN)),
            ("RELASZ", _size(Made.RELA_DYN)),
            ("RELAENT", layouts.rela.size),
        ]
        entries.append(("RELACOUNT", int(np.count_nonzero(pointers.type[rows] == r.RELATIVE.number))))
    if len(tables.rows[Made.RELA_PLT]):
        entries += [("PLTGOT", _address(Made.GOT_PLT)), ("PLTRELSZ", _size(Made.RELA_PLT))]
        entries += [("PLTREL", ENUM_D_TAG_COMMON["DT_RELA"]), ("JMPREL", _address(Made.RELA_PLT))]
    if len(tables.packed):
        entries += [
            ("RELR", _address(Made.RELR)),
            ("RELRSZ", _size(Made.RELR)),
            ("RELRENT", layouts.word_size),
        ]
    return entries


def _flag_entries(program: Program, pointers: Pointers) -> list[Entry]:
    options = program.options
    writes_to_text = not program.sections.flagged(elf.SHF_WRITE)[pointers.section[pointers.type != 0]].all()
    uses_initial_exec = is_one_of(pointers.type.astype(np.uint8), r.TLS_TPREL32, r.TLS_TPREL64).any()
    conditions = {
        "DF_ORIGIN": "ORIGIN" in options.dynamic_flags,
        "DF_SYMBOLIC": options.shared and options.symbolic == "all" and not options.dynamic_lists,
        "DF_TEXTREL": writes_to_text,
        "DF_BIND_NOW": options.bind_now,
        "DF_STATIC_TLS": options.shared and uses_initial_exec,
    }
    flags = sum(ENUM_DT_FLAGS[name] for name, holds in conditions.items() if holds)
    more = {*options.dynamic_flags, *["NOW"] * options.bind_now, *["PIE"] * options.pie}
    entries: list[Entry] = [
        ("FLAGS", flags),
        ("FLAGS_1", sum(ENUM_DT_FLAGS_1[f"DF_1_{name}"] for name in more)),
    ]
    return [entry for entry in entries if entry[1]] + ([("TEXTREL", 0)] if writes_to_text else [])
