"""What GNU ld 2.44, lld 22 and mold 2.40 refuse or get wrong in objects that are otherwise sound."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Use
from larch_relax.columns import is_any, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import closed_pairs, part_of

REFUSES, MISLINKS = "peer-refuses", "peer-mislinks"
_ONLY_IN_GNU = [
    r.ADD24.number,
    r.SUB24.number,
    *(row.number for row in r.BY_NUMBER.values() if row.use is Use.STACK),
]
_FOR_LA32 = [row.number for row in r.BY_NUMBER.values() if row is r.CALL30 or row.is_pcadd]
"""Newer than GNU ld 2.44 and mold 2.40."""
_TLS_PCADDI = [r.TLS_LD_PCREL20_S2.number, r.TLS_GD_PCREL20_S2.number]
_DESCRIPTORS_NOT_IN_MOLD = [
    row.number
    for row in (
        r.TLS_DESC64_PC_LO20, r.TLS_DESC64_PC_HI12, r.TLS_DESC_HI20, r.TLS_DESC_LO12,
        r.TLS_DESC64_LO20, r.TLS_DESC64_HI12, r.TLS_DESC_PCREL20_S2,
    )
]  # fmt: skip


def _gnu(objects: Objects) -> Iterator[Finding]:
    yield from _refused_types(objects, "GNU ld 2.44", _FOR_LA32)
    yield from _refused_types(objects, "GNU ld", _TLS_PCADDI)
    calls = np.flatnonzero(objects.relocations.type == r.CALL36.number)
    link_register = op.rd(objects.words(objects.relocations.position[calls] + 4))
    for row in calls[objects.marked(calls) & (link_register > op.RA)].tolist():
        yield objects.finding_at(
            MISLINKS, row, "GNU ld turns this call into bl, which links through $ra instead"
        )


def _lld(objects: Objects) -> Iterator[Finding]:
    yield from _refused_types(objects, "lld", _ONLY_IN_GNU)
    rows, _ = objects.aligns
    aligns = take(objects.relocations, rows)
    for row in rows[(aligns.symbol == 0) & (aligns.addend == 0)].tolist():
        yield objects.finding_at(REFUSES, row, "lld refuses an R_LARCH_ALIGN that reserves no bytes")


def _mold(objects: Objects) -> Iterator[Finding]:
    refused = [*_ONLY_IN_GNU, r.PCREL20_S2.number, *_DESCRIPTORS_NOT_IN_MOLD, *_TLS_PCADDI, *_FOR_LA32]
    yield from _refused_types(objects, "mold", refused)
    rows, alignments = objects.aligns
    for row in rows[alignments.max_bytes > 0].tolist():
        yield objects.finding_at(REFUSES, row, "mold refuses an R_LARCH_ALIGN with a maximum")
    is_too_wide = alignments.boundary > np.maximum(
        objects.sections.align[objects.relocations.section[rows]], 4
    )
    for row, boundary in rows_of(rows, alignments.boundary, where=is_too_wide):
        message = f"mold misses this boundary of {boundary} bytes, since the section's own alignment is less"
        yield objects.finding_at(MISLINKS, row, message)
    yield from _odd_got_loads(objects)


def _odd_got_loads(objects: Objects) -> Iterator[Finding]:
    """mold turns a marked GOT load into pcaddi, which can only reach multiples of 4."""
    relocations, symbols = objects.relocations, objects.symbols
    is_odd = (symbols.section > 0) & (symbols.type != elf.STT_TLS)
    is_odd &= (symbols.value % 4 != 0) | (objects.sections.align[np.maximum(symbols.section, 0)] < 4)
    is_odd &= ~objects.sections.flagged(elf.SHF_EXECINSTR)[np.maximum(symbols.section, 0)] | (
        symbols.value % 4 != 0
    )
    odd_names = set(symbols.names(is_odd & (symbols.binding != elf.STB_LOCAL)))
    rows = np.flatnonzero(part_of(relocations.type))
    rows = rows[objects.marked(rows)]
    loads = rows[closed_pairs(objects, rows) & (relocations.type[rows] == r.GOT_PC_LO12.number)]
    for row in loads[np.unique(relocations.symbol[loads], return_index=True)[1]].tolist():
        symbol = relocations.symbol[row]
        if is_odd[symbol] or (symbols.section[symbol] == 0 and symbols.name_of(symbol) in odd_names):
            message = f"mold may round the address of {objects.symbol_name(symbol)} down to a multiple of 4"
            yield objects.finding_at(MISLINKS, row, message)


def _refused_types(objects: Objects, linker: str, types: Iterable[int]) -> Iterator[Finding]:
    for row in np.flatnonzero(is_any(objects.relocations.type, *types)).tolist():
        yield objects.finding_at(
            REFUSES, row, f"{linker} does not support {r.type_name(objects.relocations.type[row])}"
        )


PEERS: dict[str, Callable[[Objects], Iterator[Finding]]] = {"gnu": _gnu, "lld": _lld, "mold": _mold}
