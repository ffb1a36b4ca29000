"""From files to a program: which sections count, and where each global symbol is defined."""

from typing import NamedTuple

import numpy as np

from larch_relax.columns import Mask
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.command.options import Options
from larch_relax.linker.load.inputs import Inputs
from larch_relax.linker.resolve.abi import check_classes, output_flags
from larch_relax.linker.resolve.assigned import active_assignments, define_assigned, provided_by_linker
from larch_relax.linker.resolve.commons import allocate_commons
from larch_relax.linker.resolve.groups import Groups, choose_groups
from larch_relax.linker.resolve.sections import (
    NO_FILE,
    Sections,
)
from larch_relax.linker.resolve.symbols import Symbols
from larch_relax.linker.script.names import assignments_in
from larch_relax.linker.script.syntax import Statement

_DEBUG_PREFIXES = (b".debug", b".zdebug", b".stab", b".line", b".gnu.debuglto_")
_ONLY_FOR_THE_LINKER = (
    b".note.GNU-",
    b".note.gnu.property",
    b".gnu_debuglink",
    b".gnu.warning",
    b".gnu.lto_",
    b".gnu.debuglto_",
    b".llvm.lto",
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
        """A flat format, or just `elf`."""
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
        sections = allocate_commons(sections, symbols, options.sort_common)
    statements = list(inputs.script.statements)
    statements += () if options.relocatable else provided_by_linker(symbols, sections, inputs, options)
    active = active_assignments(symbols, statements, inputs)
    sections, assigned = define_assigned(sections, symbols, active)
    return Program(
        options=options,
        inputs=inputs,
        flags=output_flags(inputs, sections),
        sections=sections,
        groups=groups.covering(len(sections)),
        symbols=symbols,
        wanted=np.append(wanted, sections.has_contents[len(wanted) :]),
        statements=statements,
        assigned=assigned,
        provided=frozenset(assignment.name for assignment in active if assignment.provide),
        diagnostics=diagnostics,
    )


def _wanted_sections(sections: Sections, groups: Groups, options: Options) -> Mask:
    wanted, from_files = sections.has_contents & ~groups.discarded, sections.file != NO_FILE
    if options.strip_debug:
        wanted &= ~sections.named_like(*_DEBUG_PREFIXES) | sections.flagged(elf.SHF_ALLOC)
    if options.relocatable:
        wanted &= from_files & ~sections.named(b".note.GNU-stack")
        return wanted
    own_notes = {b".note.gnu.build-id": options.build_id, b".note.package": options.package_metadata}
    wanted &= ~(from_files & sections.named(*(name for name, asked_for in own_notes.items() if asked_for)))
    wanted &= ~sections.flagged(elf.SHF_EXCLUDE) & ~sections.named_like(*_ONLY_FOR_THE_LINKER)
    advice = "the old .zdebug compression is not supported; rebuild with -gz=zlib"
    sections.refuse(np.flatnonzero(wanted & sections.named_like(b".zdebug")), advice)
    return wanted
