"""Words that hold an address or a thread-local offset: GOT slots, and whatever the loader must fill in."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Bytes, Column, Mask, join, number_distinct, running_total, take
from larch_relax.errors import Diagnostic
from larch_relax.linker.indirect.stubs import (
    RESERVED_PLT_SLOTS,
    Stubs,
    loader_may_write,
    pointer_type,
    rebuild_advice,
)
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.relocs import Relocs
from larch_relax.relax.types import JIRL_LO12, is_one_of, where

NO_SYMBOL = -1
_IS_ABSOLUTE_ADDRESS = where(
    lambda row: (
        row.value is r.absolute
        and row.field.size > 0
        and row.number < 250
        and row.target not in (Target.TP, Target.PARTNER)
        and not row.name.endswith("LO12")
    )
)
_IS_PC_RELATIVE = where(
    lambda row: row.value in (r.pc_relative, r.page_delta, r.far_delta_third, r.far_delta_fourth)
)


class Pointers(NamedTuple):
    """A word at `section + offset`. It holds `target + value + addend` or, with a symbol, the addend."""

    section: Column
    offset: Column
    type: Column
    """The dynamic relocation, or 0 if the linker's value is final."""
    symbol: Column
    target: Column
    value: Column
    addend: Column
    is_tls_offset: Column


def pointers(count: int, **members: Column | Mask | int) -> Pointers:
    defaults = {"symbol": NO_SYMBOL, "target": Made.ABSOLUTE}
    return Pointers(
        *(np.zeros(count, np.int64) + members.get(name, defaults.get(name, 0)) for name in Pointers._fields)
    )


def joined(tables: list[Pointers]) -> Pointers:
    return Pointers(*map(join, zip(*tables, strict=True)))


class Indirections(NamedTuple):
    relocs: Relocs
    """Those that name a GOT slot now lead to it."""
    got_size: int
    pointers: Pointers
    diagnostics: list[Diagnostic]


def plan_pointers(
    program: Program, stubs: Stubs, relocs: Relocs, kinds: Bytes, constant: Mask
) -> Indirections:
    """`constant` says for each row whether its target stays put when the program is loaded elsewhere."""
    word = program.sections.layouts.word_size
    users = np.flatnonzero((kinds >= Target.GOT) & ~is_one_of(relocs.type, r.TLS_DESC_LD, r.TLS_DESC_CALL))
    firsts, numbers = number_distinct(relocs.symbol[users] * len(Target) + kinds[users])
    owners = users[firsts]
    header = int(b"_GLOBAL_OFFSET_TABLE_" in program.assigned)
    offsets = word * (header + running_total(1 + (kinds[owners] >= Target.GD)))
    tables = [pointers(header, section=Made.GOT, target=Made.DYNAMIC)]
    tables += _slot_contents(
        program,
        take(relocs, owners),
        kinds[owners],
        offsets[:-1],
        stubs.preemptible[owners],
        constant[owners],
    )
    tables += [_data_pointers(program, stubs, relocs, constant), *_stub_pointers(program, stubs)]

    target, value = relocs.target.copy(), relocs.value.copy()
    target[users], value[users] = Made.GOT, offsets[numbers]
    constant = constant.copy()
    constant[users] = False
    diagnostics = _check_position_independence(program, stubs, relocs, kinds, constant)
    return Indirections(
        relocs._replace(target=target, value=value), int(offsets[-1]), joined(tables), diagnostics
    )


def _slot_contents(
    program: Program, owners: Relocs, kinds: Bytes, offsets: Column, preemptible: Mask, constant: Mask
) -> list[Pointers]:
    options, word = program.options, program.sections.layouts.word_size
    wide = int(word == 8)
    module, module_offset, tp_offset, descriptor = (
        row.number + wide for row in (r.TLS_DTPMOD32, r.TLS_DTPREL32, r.TLS_TPREL32, r.TLS_DESC32)
    )
    slots = pointers(
        len(offsets),
        section=Made.GOT,
        offset=offsets,
        symbol=np.where(preemptible, owners.symbol, NO_SYMBOL),
        target=owners.target,
        value=owners.value,
        is_tls_offset=kinds != Target.GOT,
    )
    by_loader = preemptible | options.shared
    relative = r.RELATIVE.number * (options.position_independent & ~constant)
    # The program itself is always module 1.
    modules = slots._replace(
        type=module * by_loader,
        target=np.full_like(offsets, Made.ABSOLUTE),
        value=1 - by_loader,
        is_tls_offset=0 * offsets,
    )
    return [
        take(
            slots._replace(type=np.where(preemptible, pointer_type(program).number, relative)),
            kinds == Target.GOT,
        ),
        take(slots._replace(type=tp_offset * by_loader), kinds == Target.IE),
        take(modules, kinds == Target.GD),
        take(slots._replace(type=module_offset * preemptible, offset=offsets + word), kinds == Target.GD),
        take(slots._replace(type=np.full_like(offsets, descriptor)), kinds == Target.DESC),
    ]


def _data_pointers(program: Program, stubs: Stubs, relocs: Relocs, constant: Mask) -> Pointers:
    moves = stubs.preemptible | (program.options.position_independent & ~constant)
    rows = np.flatnonzero((relocs.type == pointer_type(program).number) & moves)
    data, preemptible = take(relocs, rows), stubs.preemptible[rows]
    return pointers(
        len(rows),
        section=data.section,
        offset=data.offset,
        symbol=np.where(preemptible, data.symbol, NO_SYMBOL),
        type=np.where(preemptible, pointer_type(program).number, r.RELATIVE.number),
        target=data.target,
        value=data.value,
        addend=data.addend,
    )


def _stub_pointers(program: Program, stubs: Stubs) -> list[Pointers]:
    word = program.sections.layouts.word_size
    plt = stubs.plt
    resolvers = stubs.resolvers
    copies = stubs.copies
    slots, resolved = word * (RESERVED_PLT_SLOTS + np.arange(len(plt))), word * np.arange(len(resolvers.type))
    return [
        pointers(len(plt), section=Made.GOT_PLT, offset=slots, type=r.JUMP_SLOT.number, symbol=plt),
        pointers(
            len(copies),
            section=stubs.stand_in[copies],
            offset=stubs.stand_in_offset[copies],
            type=r.COPY.number,
            symbol=copies,
        ),
        pointers(
            len(resolved),
            section=Made.IGOT_PLT,
            offset=resolved,
            type=r.IRELATIVE.number,
            target=resolvers.target,
            value=resolvers.value,
        ),
    ]


def _check_position_independence(
    program: Program, stubs: Stubs, relocs: Relocs, kinds: Bytes, constant: Mask
) -> list[Diagnostic]:
    options = program.options
    if not options.position_independent:
        return []
    output = "a shared library" if options.shared else "a position-independent program"
    is_pointer = relocs.type == pointer_type(program).number
    absolute = _IS_ABSOLUTE_ADDRESS[relocs.type] & ~constant & ~(stubs.preemptible & (kinds == Target.SYMBOL))
    # No branch to an undefined weak symbol is taken, and no constant has unwind data.
    is_branch = (relocs.target == Made.UNDEFINED) & (
        (kinds == Target.CALL) | (relocs.type == JIRL_LO12.number)
    )
    faults = {
        f"needs a fixed address, which {output} does not have": absolute & ~is_pointer,
        "would have the loader write to a read-only section (-z notext allows that)": absolute
        & is_pointer
        & ~loader_may_write(program)[relocs.section],
        f"measures the distance to a fixed address, which changes in {output}": _IS_PC_RELATIVE[relocs.type]
        & constant
        & ~is_branch
        & ~stubs.preemptible,
        "uses the local-exec model, which only a program can": (kinds == Target.TP)
        & options.shared
        & ~stubs.preemptible
        & ~is_one_of(relocs.type, r.TLS_DTPREL32, r.TLS_DTPREL64),
    }
    return [
        item
        for cause, faulty in faults.items()
        for item in rebuild_advice(program, relocs, np.flatnonzero(faulty), cause)
    ]
