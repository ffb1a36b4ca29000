"""R_LARCH_ALIGN in places where linkers disagree on what to do."""

from collections.abc import Iterator

from larch_relax.columns import rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import ABSOLUTE, as_text
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects


def misplaced_padding(objects: Objects) -> Iterator[Finding]:
    rows, _ = objects.aligns
    aligns = take(objects.relocations, rows)
    for row in rows[aligns.offset % 4 != 0].tolist():
        message = "its padding does not start on a multiple of 4, so NOPs cannot reach the boundary"
        yield objects.finding_at("align-misplaced", row, message)
    for row in rows[~objects.sections.flagged(elf.SHF_EXECINSTR)[aligns.section]].tolist():
        yield objects.finding_at(
            "align-misplaced", row, "the section is not executable, so lld and mold ignore this ALIGN"
        )
    homes = objects.symbols.section[aligns.symbol]
    for row, symbol, home in rows_of(
        rows, aligns.symbol, homes, where=(aligns.symbol > 0) & (homes != aligns.section)
    ):
        if home > 0:
            fault = f"is in {as_text(objects.section_names[home])}, which a linker may discard"
        else:
            fault = (
                "is absolute, so GNU ld skips it" if home == ABSOLUTE else "is undefined, which lld refuses"
            )
        yield objects.finding_at(
            "align-symbol", row, f"this ALIGN's symbol, {objects.symbol_name(symbol)}, {fault}"
        )
