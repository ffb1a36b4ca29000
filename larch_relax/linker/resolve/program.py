"""From files to a program: which sections count, and where each global symbol is defined."""

import re
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Mask, column, rows_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic, error
from larch_relax.linker.command.options import Options
from larch_relax.linker.load.inputs import Inputs
from larch_relax.linker.resolve.abi import check_classes, output_flags
from larch_relax.linker.resolve.entries import COMMON
from larch_relax.linker.resolve.groups import Groups, choose_groups
from larch_relax.linker.resolve.sections import (
    COMMON_NAME,
    MAX_ALIGNMENT,
    MAX_SECTION_SIZE,
    NO_FILE,
    THREAD_COMMON_NAME,
    Sections,
)
from larch_relax.linker.resolve.symbols import Symbols, display_name
from larch_relax.linker.resolve.synthetic import Made, Template
from larch_relax.linker.script.names import assignments_in, names_in, names_used_by
from larch_relax.linker.script.syntax import Assignment, Operation, SectionDescription, Statement

BOUNDARY_SYMBOL = re.compile(rb"__(start|stop)_([A-Za-z_]\w*)")
DEBUG_PREFIXES = (b".debug", b".zdebug", b".stab", b".line", b".gnu.debuglto_")
_ONLY_FOR_THE_LINKER = (
    b".note.GNU-stack",
    b".note.GNU-split-stack",
    b".gnu_debuglink",
    b".note.gnu.property",
)


class Program(NamedTuple):
    options: Options
    inputs: Inputs
    flags: int
    sections: Sections
    groups: Groups
    symbols: Symbols
    wanted: Mask
    """The sections to link, unless a script or garbage collection drops them."""
    statements: list[Statement]
    """The script's, and then the symbols that the linker provides."""
    assigned: dict[bytes, int]
    """The symbols that those statements define. Each has a section of its own, which is at its address."""
    provided: frozenset[bytes]
    """Those of them that a PROVIDE defines."""
    diagnostics: list[Diagnostic]

    @property
    def is_dynamic(self) -> bool:
        return self.options.position_independent or bool(self.inputs.libraries)

    @property
    def output_format(self) -> str:
        """ "elf", or a flat format."""
        name = self.options.output_format or self.inputs.script.output_format or "elf"
        return "elf" if name.startswith("elf") else name

    @property
    def executable_stack(self) -> bool:
        if self.options.executable_stack is not None:
            return self.options.executable_stack
        notes = self.sections.by_name.get(b".note.GNU-stack", [])
        return bool((self.sections.flags[notes] & elf.SHF_EXECINSTR).any())


def resolve(inputs: Inputs, options: Options) -> Program:
    check_classes(inputs, options)
    sections = Sections(inputs.objects, inputs.layouts)
    groups = choose_groups(sections)
    wanted = _wanted_sections(sections, groups, options)
    sections.inflate(wanted)
    scripted = [assignment.name for assignment in assignments_in(inputs.script.statements)]
    aliases = [name for library in inputs.libraries for name in library.aliased_variables()]
    symbols = Symbols(sections, groups.discarded, [*inputs.roots, *scripted, *aliases])
    diagnostics = [] if options.multiple_definitions else symbols.duplicates(sections)
    diagnostics += symbols.merged_commons(sections) if options.warn_common else []

    if options.define_common or not options.relocatable:
        sections = _allocate_commons(sections, symbols, options)
    statements = list(inputs.script.statements)
    statements += [] if options.relocatable else _provided_by_linker(symbols, sections, inputs, options)
    sections, assigned = _define_assigned(sections, symbols, statements, inputs)

    provided = frozenset(assigned) - {item.name for item in assignments_in(statements) if not item.provide}
    added = len(sections) - len(wanted)
    wanted = np.append(wanted, sections.has_contents[len(wanted) :])
    groups = groups._replace(
        group_of=np.pad(groups.group_of, (0, added), constant_values=-1),
        discarded=np.pad(groups.discarded, (0, added)),
    )
    flags = output_flags(inputs, sections)
    return Program(
        options, inputs, flags, sections, groups, symbols, wanted, statements, assigned, provided, diagnostics
    )


def _wanted_sections(sections: Sections, groups: Groups, options: Options) -> Mask:
    wanted = sections.has_contents & ~groups.discarded
    if options.strip_debug:
        wanted &= ~sections.named_like(*DEBUG_PREFIXES) | sections.flagged(elf.SHF_ALLOC)
    if options.relocatable:
        wanted &= (sections.file != NO_FILE) & ~sections.named(b".note.GNU-stack")
        return wanted
    wanted &= ~sections.flagged(elf.SHF_EXCLUDE) & ~sections.named(*_ONLY_FOR_THE_LINKER)
    wanted &= ~sections.named_like(b".gnu.warning", b".gnu.lto_", b".gnu.debuglto_", b".llvm.lto")
    for name, own in (
        (b".note.gnu.build-id", options.build_id),
        (b".note.package", options.package_metadata),
    ):
        if own:
            wanted &= ~sections.named(name) | (sections.file == NO_FILE)
    sections.refuse(
        np.flatnonzero(wanted & sections.named_like(b".zdebug")),
        "the old .zdebug compression is not supported; rebuild with -gz=zlib",
    )
    return wanted


def _allocate_commons(sections: Sections, symbols: Symbols, options: Options) -> Sections:
    commons = np.flatnonzero(symbols.section == COMMON)
    if options.sort_common:
        direction = 1 if options.sort_common == "ascending" else -1
        commons = commons[np.argsort(direction * symbols.value[commons], kind="stable")]
    rows = []
    for symbol, align, size, kind in rows_of(
        commons, *(c[commons] for c in (symbols.value, symbols.size, symbols.type))
    ):
        if not (0 <= align <= MAX_ALIGNMENT and align.bit_count() <= 1 and 0 <= size <= MAX_SECTION_SIZE):
            label = sections.objects[symbols.file[symbol]].label
            raise error(
                label, f"common symbol {display_name(symbols.names[symbol])} has a bad size or alignment"
            )
        name, tls = (THREAD_COMMON_NAME, elf.SHF_TLS) if kind == elf.STT_TLS else (COMMON_NAME, 0)
        rows.append(Template(name, elf.SHT_NOBITS, elf.SHF_ALLOC | elf.SHF_WRITE | tls, align or 1))
    symbols.section[commons], symbols.value[commons] = len(sections) + np.arange(len(commons)), 0
    symbols.type[commons[symbols.type[commons] != elf.STT_TLS]] = elf.STT_OBJECT
    return (
        sections.extended(rows, symbols.file[commons].tolist(), symbols.size[commons].tolist())
        if rows
        else sections
    )


def _provided_by_linker(
    symbols: Symbols, sections: Sections, inputs: Inputs, options: Options
) -> list[Statement]:
    headers = Operation("HEADERS")
    values = {
        b"__ehdr_start": headers,
        b"__executable_start": headers,
        b"__dso_handle": headers,
        b"_GLOBAL_OFFSET_TABLE_": Operation("START OF MADE", (int(Made.GOT),)),
        b"__rela_iplt_start": Operation("START OF MADE", (int(Made.RELA_IPLT),)),
        b"__rela_iplt_end": Operation("END OF MADE", (int(Made.RELA_IPLT),)),
    }
    if options.position_independent or inputs.libraries:
        values[b"_DYNAMIC"] = Operation("START OF MADE", (int(Made.DYNAMIC),))
    if options.eh_frame_hdr:
        values[b"__GNU_EH_FRAME_HDR"] = Operation("START OF MADE", (int(Made.EH_FRAME_HDR),))
    for array in (b"preinit_array", b"init_array", b"fini_array"):
        values[b"__%s_start" % array] = Operation("START", subject=b"." + array)
        values[b"__%s_end" % array] = Operation("END", subject=b"." + array)
    statements: list[Statement] = [
        Assignment("the linker", name, value, provide=True, hidden=True)
        for name, value in values.items()
        if name in symbols.ids
    ]
    outputs = {item.name for item in inputs.script.statements if isinstance(item, SectionDescription)}
    for symbol in np.flatnonzero(~symbols.defined).tolist():
        match = BOUNDARY_SYMBOL.fullmatch(symbols.names[symbol])
        if match and (sections.by_name.get(match[2]) or match[2] in outputs):
            edge = Operation("START" if match[1] == b"start" else "END", subject=match[2])
            statements.append(Assignment("the linker", match[0], edge, provide=True))
            symbols.visibility[symbol] = symbols.visibility[symbol] or elf.STV_PROTECTED
    return statements


def _define_assigned(
    sections: Sections, symbols: Symbols, statements: list[Statement], inputs: Inputs
) -> tuple[Sections, dict[bytes, int]]:
    """A PROVIDE counts only if something uses its symbol and nothing else defines it."""
    assignments = list(assignments_in(statements))
    active = [assignment for assignment in assignments if not assignment.provide]
    taken, defined = {assignment.name for assignment in active}, symbols.defined
    offers: dict[bytes, Assignment] = {}
    for assignment in assignments:
        if assignment.name not in taken and not defined[symbols.ids[assignment.name]]:
            offers.setdefault(assignment.name, assignment)
    used = [name for name in offers if symbols.referenced[symbols.ids[name]]]
    used += [name for library in inputs.libraries for name in library.imports]
    used += [*inputs.roots, *names_used_by(statements, inputs.script.regions.values())]
    while used:
        if offer := offers.pop(used.pop(), None):
            active.append(offer)
            used += names_in(offer.value)

    names = list(dict.fromkeys(assignment.name for assignment in active))
    assigned = {name: len(sections) + position for position, name in enumerate(names)}
    rows = symbols.find(names)
    symbols.shadowed = {
        name: (int(symbols.section[row]), int(symbols.value[row]))
        for name, row in zip(names, rows, strict=True)
        if defined[row]
    }
    symbols.section[rows], symbols.value[rows] = column(list(assigned.values())), 0
    symbols.binding[rows], symbols.file[rows] = elf.STB_GLOBAL, NO_FILE
    symbols.visibility[symbols.find([item.name for item in active if item.hidden])] = elf.STV_HIDDEN
    for assignment in active:
        if isinstance(assignment.value, bytes) and assignment.value in symbols.ids:
            symbols.type[symbols.ids[assignment.name]] = symbols.type[symbols.ids[assignment.value]]
    stand_ins = [Template(b"*assigned*", elf.SHT_NULL, 0)] * len(names)
    return sections.extended(stand_ins, [NO_FILE] * len(names), [0] * len(names)), assigned
