"""The symbols that scripts and the linker define. Each gets a section of its own, to carry its address."""

import re
from collections.abc import Iterator

import numpy as np

from larch_relax.columns import column
from larch_relax.elf import constants as elf
from larch_relax.linker.command.options import Options
from larch_relax.linker.load.inputs import Inputs
from larch_relax.linker.resolve.sections import NO_FILE, Sections
from larch_relax.linker.resolve.symbols import Symbols
from larch_relax.linker.resolve.synthetic import Made, Template
from larch_relax.linker.script.names import assignments_in, names_in, names_used_by
from larch_relax.linker.script.syntax import Assignment, Operation, SectionDescription, Statement

BOUNDARY_SYMBOL = re.compile(rb"__(start|stop)_([A-Za-z_]\w*)")
_PLACE = "the linker"
_STAND_IN = Template(b"*assigned*", elf.SHT_NULL, flags=0)


def provided_by_linker(
    symbols: Symbols, sections: Sections, inputs: Inputs, options: Options
) -> Iterator[Statement]:
    for name, value in _standard_symbols(inputs, options).items():
        if name in symbols.ids:
            yield Assignment(_PLACE, name, value, provide=True, hidden=True)
    outputs = {item.name for item in inputs.script.statements if isinstance(item, SectionDescription)}
    for symbol in np.flatnonzero(~symbols.defined).tolist():
        match = BOUNDARY_SYMBOL.fullmatch(symbols.names[symbol])
        if match and (sections.by_name.get(match[2]) or match[2] in outputs):
            symbols.visibility[symbol] = symbols.visibility[symbol] or elf.STV_PROTECTED
            edge = Operation("START" if match[1] == b"start" else "END", subject=match[2])
            yield Assignment(_PLACE, match[0], edge, provide=True)


def _standard_symbols(inputs: Inputs, options: Options) -> dict[bytes, Operation]:
    def start_of(section: Made) -> Operation:
        return Operation("START OF MADE", (int(section),))

    values = dict.fromkeys((b"__ehdr_start", b"__executable_start", b"__dso_handle"), Operation("HEADERS"))
    values[b"_GLOBAL_OFFSET_TABLE_"] = start_of(Made.GOT)
    values[b"__rela_iplt_start"] = start_of(Made.RELA_IPLT)
    values[b"__rela_iplt_end"] = start_of(Made.RELA_IPLT)._replace(name="END OF MADE")
    if options.position_independent or inputs.libraries:
        values[b"_DYNAMIC"] = start_of(Made.DYNAMIC)
    if options.eh_frame_hdr:
        values[b"__GNU_EH_FRAME_HDR"] = start_of(Made.EH_FRAME_HDR)
    for array in (b"preinit_array", b"init_array", b"fini_array"):
        values[b"__%s_start" % array] = Operation("START", subject=b"." + array)
        values[b"__%s_end" % array] = Operation("END", subject=b"." + array)
    return values


def active_assignments(symbols: Symbols, statements: list[Statement], inputs: Inputs) -> list[Assignment]:
    """A PROVIDE counts only if something uses its symbol and nothing else defines it."""
    assignments = list(assignments_in(statements))
    active = [assignment for assignment in assignments if not assignment.provide]
    taken = {assignment.name for assignment in active}
    offers: dict[bytes, Assignment] = {}
    for assignment in assignments:
        if assignment.name not in taken and not symbols.is_defined(assignment.name):
            offers.setdefault(assignment.name, assignment)
    used = [name for name in offers if symbols.referenced[symbols.ids[name]]]
    used += [name for library in inputs.libraries for name in library.imports]
    used += [*inputs.roots, *names_used_by(statements, inputs.script.regions.values())]
    while used:
        if offer := offers.pop(used.pop(), None):
            active.append(offer)
            used += names_in(offer.value)
    return active


def define_assigned(
    sections: Sections, symbols: Symbols, active: list[Assignment]
) -> tuple[Sections, dict[bytes, int]]:
    """Also gives each name's section."""
    names = list(dict.fromkeys(assignment.name for assignment in active))
    assigned = {name: len(sections) + position for position, name in enumerate(names)}
    for name in filter(symbols.is_defined, names):
        symbols.shadowed[name] = (
            int(symbols.section[symbols.ids[name]]),
            int(symbols.value[symbols.ids[name]]),
        )
    rows = symbols.find(names)
    symbols.section[rows], symbols.value[rows] = column(list(assigned.values())), 0
    symbols.binding[rows], symbols.file[rows] = elf.STB_GLOBAL, NO_FILE
    symbols.visibility[symbols.find([item.name for item in active if item.hidden])] = elf.STV_HIDDEN
    for alias in active:
        if isinstance(alias.value, bytes) and alias.value in symbols.ids:
            symbols.type[symbols.ids[alias.name]] = symbols.type[symbols.ids[alias.value]]
    return sections.extended([_STAND_IN] * len(names), [NO_FILE] * len(names), [0] * len(names)), assigned
