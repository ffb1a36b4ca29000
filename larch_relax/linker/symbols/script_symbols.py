"""The symbols that scripts define, and those that the linker provides as if a script did."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import compress

import numpy as np

from larch_relax.columns import is_any
from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.shared import Library
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.names import assignments_in, names_in, names_used_by
from larch_relax.linker.script.syntax import Assignment, Operation, Script
from larch_relax.linker.section_ids import NO_FILE, NewSection, Synthetic
from larch_relax.linker.symbols.demangle import display_name
from larch_relax.linker.symbols.table import GlobalSymbols

START_STOP_SYMBOL = re.compile(rb"__(start|stop)_([A-Za-z_]\w*)")
_EXTENT_SYMBOL = re.compile(rb"\.(start|size)of\.(.+)")
_ALWAYS_PROVIDED = [b"_edata", b"__bss_start", b"_end"]
_PLACE = "the linker"
_SECTION = NewSection(b"*assigned*", elf.SHT_NULL, flags=0)


def provide_linker_symbols(
    options: Options, script: Script, symbols: GlobalSymbols, output_names: Callable[..., set[bytes]]
) -> Script:
    """Gives the script with a PROVIDE for each of them that something mentions."""
    if options.relocatable:
        return script
    added = [
        Assignment(_PLACE, name, value, provide=True, visibility=elf.STV_HIDDEN)
        for name, value in _standard_symbols(options).items()
        if name in symbols.ids
    ]
    # Between sections, `.` may lie before padding or orphans. So these bounds win over a PROVIDE there.
    outer = {item.name: item for item in script.statements if isinstance(item, Assignment) and item.provide}
    replaced = set()
    undefined = np.flatnonzero(~symbols.defined[:-1])
    for symbol, name in zip(undefined.tolist(), symbols.names_at(undefined), strict=True):
        if not name.startswith((b"__st", b".")):
            continue
        match = START_STOP_SYMBOL.fullmatch(name)
        if match and match[2] in output_names():
            edge = Operation("START" if match[1] == b"start" else "END", subject=match[2])
            visibility = int(symbols.visibility[symbol]) or options.start_stop_visibility
            if match[0] in outer:
                replaced.add(match[0])
                visibility = outer[match[0]].visibility or visibility
            added.append(Assignment(_PLACE, match[0], edge, provide=True, visibility=visibility))
        elif (match := _EXTENT_SYMBOL.fullmatch(name)) and match[2] in output_names(dotted=True):
            extent = Operation("START" if match[1] == b"start" else "SIZEOF", subject=match[2])
            added.append(Assignment(_PLACE, match[0], extent, provide=True, visibility=elf.STV_HIDDEN))
    return script.without_provides(replaced).followed_by(added)


def _standard_symbols(options: Options) -> dict[bytes, Operation]:
    def edge(side: str, section: Synthetic) -> Operation:
        return Operation(f"SYNTHETIC {side}", (int(section),))

    values = dict.fromkeys((b"__ehdr_start", b"__executable_start", b"__dso_handle"), Operation("HEADERS"))
    values[b"_GLOBAL_OFFSET_TABLE_"] = edge("START", Synthetic.GOT)
    values[b"__rela_iplt_start"] = edge("START", Synthetic.RELA_IPLT)
    values[b"__rela_iplt_end"] = edge("END", Synthetic.RELA_IPLT)
    if options.is_dynamic:
        values[b"_DYNAMIC"] = edge("START", Synthetic.DYNAMIC)
    if options.eh_frame_hdr:
        values[b"__GNU_EH_FRAME_HDR"] = edge("START", Synthetic.EH_FRAME_HDR)
    for array in (b"preinit_array", b"init_array", b"fini_array"):
        values[b"__%s_start" % array] = Operation("START", subject=b"." + array)
        values[b"__%s_end" % array] = Operation("END", subject=b"." + array)
    return values


def define_script_symbols(
    options: Options,
    script: Script,
    sections: InputSections,
    symbols: GlobalSymbols,
    libraries: list[Library],
) -> tuple[InputSections, GlobalSymbols]:
    used = [name for library in libraries for name in library.file.imports]
    # A library that defines these too must still find the program's.
    used += [] if options.shared or options.relocatable else _ALWAYS_PROVIDED
    active = _active_assignments(script, symbols, used)
    names = list(dict.fromkeys(assignment.name for assignment in active))
    rows, ids = symbols.find(names), len(sections) + np.arange(len(names))
    defined = symbols.updated(rows, section=ids, value=0, binding=elf.STB_GLOBAL, file=NO_FILE)
    types, visibility = symbols.type.copy(), symbols.visibility.copy()
    # What a script assigns is an address, whatever it replaces.
    types[rows[is_any(types[rows], elf.STT_TLS, elf.STT_GNU_IFUNC)]] = elf.STT_NOTYPE
    # As in GNU ld, PROVIDE_HIDDEN hides even an object's definition, unless a program's library needs that.
    hiding = (item for item in assignments_in(script.statements) if item.visibility and item.place != _PLACE)
    hidden = symbols.find(
        {assignment.name for assignment in hiding}.difference(() if options.shared else used)
    )
    visibility[hidden[defined.defined[hidden]]] = elf.STV_HIDDEN
    for assignment in active:
        if assignment.visibility:
            visibility[symbols.ids[assignment.name]] = assignment.visibility
    for alias, original in _originals(active, symbols).items():
        if original in symbols.ids:
            types[symbols.ids[alias]] = types[symbols.ids[original]]
    return sections.appended([_SECTION], np.zeros_like(ids)), defined._replace(
        type=types,
        visibility=visibility,
        script_sections=dict(zip(names, ids.tolist(), strict=True)),
        provided=frozenset(assignment.name for assignment in active if assignment.provide),
        overridden={
            symbols.names[row]: (int(symbols.section[row]), int(symbols.value[row]))
            for row in rows[symbols.defined[rows]].tolist()
        },
    )


def _originals(active: list[Assignment], symbols: GlobalSymbols) -> dict[bytes, bytes]:
    """Follows each `alias = name` to the end of its chain, whatever the order of the assignments."""
    last = {assignment.name: assignment for assignment in active}
    counts = Counter(assignment.name for assignment in active)
    # In `x = x` the value is the object's symbol, if there is one.
    aliases = {
        name: item.value
        for name, item in last.items()
        if isinstance(item.value, bytes) and not (item.value == name and symbols.is_defined(name))
    }
    originals: dict[bytes, bytes] = {}
    for name in aliases:
        chain, end = dict[bytes, None](), name
        while end in aliases and end not in originals and end not in chain:
            chain[end], end = None, aliases[end]
        # Any value would satisfy such a circle, unless an earlier assignment gives it one.
        if end in chain and all(counts[link] == 1 for link in chain):
            raise error(last[end].place, f"{display_name(end)} is assigned nothing but itself")
        originals |= dict.fromkeys(chain, originals.get(end, end))
    return originals


def _active_assignments(
    script: Script, symbols: GlobalSymbols, used_elsewhere: list[bytes]
) -> list[Assignment]:
    """A PROVIDE counts only if something uses its symbol and nothing else defines it."""
    assignments = list(assignments_in(script.statements))
    active = [assignment for assignment in assignments if not assignment.provide]
    taken = {assignment.name for assignment in active}
    offers: dict[bytes, Assignment] = {}
    for assignment in assignments:
        if assignment.name not in taken:
            offers.setdefault(assignment.name, assignment)
    offers = dict(compress(offers.items(), (~symbols.defined[symbols.find(offers)]).data))
    used = list(compress(offers, (symbols.referenced | symbols.is_root)[symbols.find(offers)].data))
    used += [
        *used_elsewhere,
        *names_used_by(script.statements, script.regions.values()),
    ]
    while used:
        if offer := offers.pop(used.pop(), None):
            active.append(offer)
            used += names_in(offer.value)
    return active
