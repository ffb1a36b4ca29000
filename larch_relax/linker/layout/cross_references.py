"""NOCROSSREFS and NOCROSSREFS_TO: references that a script forbids between output sections."""

import numpy as np

from larch_relax.columns import Mask, take
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.relocs import diagnose, read_relocs, rela_tables
from larch_relax.linker.script.syntax import CrossReferenceBan, Script
from larch_relax.linker.section_ids import ABS
from larch_relax.linker.symbols.table import GlobalSymbols
from larch_relax.relax.types import IS_MARKER


def check_cross_references(
    script: Script, sections: InputSections, symbols: GlobalSymbols, layout: Layout
) -> list[Diagnostic]:
    return [fault for ban in script.bans for fault in _violations(ban, sections, symbols, layout)]


def _violations(
    ban: CrossReferenceBan, sections: InputSections, symbols: GlobalSymbols, layout: Layout
) -> list[Diagnostic]:
    """It needs the layout, because only that says in which section a script's symbol lies."""
    output_of = layout.plan.output_of[layout.addresses.merged.leader]
    for name, value in layout.script_values.items():
        output_of[symbols.script_sections[name]] = max(value.section, -1)
    names = [*layout.plan.names, b""]

    def placed_in(listed: tuple[bytes, ...]) -> Mask:
        placed: Mask = np.array([name in listed for name in names])[output_of]
        return placed

    tables = rela_tables(sections, placed_in(ban.users) & sections.live)
    relocs = read_relocs(sections, symbols, tables, np.zeros(len(sections), np.int64))
    relocs = take(relocs, (relocs.target > ABS) & ~IS_MARKER[relocs.type])
    targets = sections.after_folding(relocs.target)
    user, target = output_of[relocs.section], output_of[targets]

    def explain(row: int) -> str:
        source, goal = decode_name(names[user[row]]), decode_name(names[target[row]])
        return f"is a cross reference from {source} to {goal}, which {ban.place} prohibits"

    same_name = np.unique(names, return_inverse=True)[1]
    crosses = placed_in(ban.targets)[targets] & (same_name[user] != same_name[target])
    return diagnose(sections, symbols, relocs, np.flatnonzero(crosses), explain)
