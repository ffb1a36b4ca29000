"""Faults of R_LARCH_ALIGN."""

from collections.abc import Iterator

from larch_relax.arch.align import NOP_BYTES, decode_align
from larch_relax.columns import rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import ABSOLUTE, as_text, each_row
from larch_relax.inspect.findings import Finding
from larch_relax.inspect.objects import Objects


def faulty_padding(objects: Objects) -> Iterator[Finding]:
    """Where no linker could know what to delete."""
    relocations, data = objects.relocations, objects.data.data
    rows, alignments = objects.aligns
    room = objects.sections.size[relocations.section[rows]] - relocations.offset[rows]
    checked_to = 0
    for row, start, boundary, left in rows_of(rows, relocations.position[rows], alignments.boundary, room):
        reserved = boundary - 4
        if not boundary:
            yield objects.finding_at(
                "align-malformed", row, _cause(relocations.symbol[row], relocations.addend[row])
            )
        elif reserved > left:
            yield objects.finding_at(
                "align-not-nops", row, f"its {reserved} bytes of padding run past the end of the section"
            )
        elif start >= checked_to:
            # Padding that starts inside the one before is an overlap, and is not read again.
            checked_to = start + reserved
            if bytes(data[start:checked_to]) != NOP_BYTES * (reserved // 4):
                message = f"its {reserved} bytes of padding are not all NOPs, so a linker may delete code"
                yield objects.finding_at("align-not-nops", row, message)


def _cause(symbol: int, addend: int) -> str:
    try:
        decode_align(int(symbol), int(addend))
    except ValueError as cause:
        return f"R_LARCH_ALIGN's {cause}"
    raise AssertionError("only a malformed ALIGN has no boundary")


def misplaced_padding(objects: Objects) -> Iterator[Finding]:
    """Where linkers disagree on what to do."""
    rows, _ = objects.aligns
    aligns = objects.relocations.take(rows)
    for row in rows[aligns.offset % 4 != 0].tolist():
        message = "its padding does not start on a multiple of 4, so NOPs cannot reach the boundary"
        yield objects.finding_at("align-misplaced", row, message)
    for row in rows[~objects.sections.flagged(elf.SHF_EXECINSTR)[aligns.section]].tolist():
        yield objects.finding_at(
            "align-misplaced", row, "the section is not executable, so lld and mold ignore this ALIGN"
        )
    homes = objects.symbols.section[aligns.symbol]
    for row, symbol, home in each_row(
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
