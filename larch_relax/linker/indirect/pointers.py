"""Words that hold an address or a thread-local offset: GOT slots, and whatever the loader must fill in."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.relocations import Target
from larch_relax.columns import Bytes, Column, Mask, join, number_distinct, running_total, take
from larch_relax.linker.indirect.independence import pointer_type
from larch_relax.linker.indirect.plt import RESERVED_PLT_SLOTS
from larch_relax.linker.indirect.stubs import Stubs
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.select.relocs import Relocs
from larch_relax.relax.types import WIDTH_OF_FIELD

NO_SYMBOL = -1
_TLS_TYPES = {
    32: (r.TLS_DTPMOD32, r.TLS_DTPREL32, r.TLS_TPREL32, r.TLS_DESC32),
    64: (r.TLS_DTPMOD64, r.TLS_DTPREL64, r.TLS_TPREL64, r.TLS_DESC64),
}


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

    def having(self, **members: Column | Mask | int) -> "Pointers":
        zeros = np.zeros_like(self.offset)
        return self._replace(**{name: zeros + values for name, values in members.items()})


def _words_at(section: Column | int, offsets: Column) -> Pointers:
    blank = Pointers._make([np.zeros_like(offsets)] * len(Pointers._fields))
    return blank.having(section=section, offset=offsets, symbol=NO_SYMBOL, target=Made.ABSOLUTE)


class Indirections(NamedTuple):
    relocs: Relocs
    """Those that name a GOT slot now lead to it."""
    got_size: int
    pointers: Pointers


class _Slots(NamedTuple):
    words: Pointers
    """The first word of each, leading to its symbol."""
    kind: Bytes
    preemptible: Mask
    constant: Mask


def plan_pointers(
    program: Program, stubs: Stubs, relocs: Relocs, kinds: Bytes, constant: Mask
) -> Indirections:
    """`constant` says for each row whether its target stays put when the program is loaded elsewhere."""
    users = np.flatnonzero(kinds >= Target.GOT)
    users = users[WIDTH_OF_FIELD[relocs.type[users]] > 0]
    firsts, numbers = number_distinct(relocs.symbol[users] * len(Target) + kinds[users])
    owners, header = users[firsts], int(b"_GLOBAL_OFFSET_TABLE_" in program.assigned)
    offsets = program.sections.layouts.word_size * (header + running_total(1 + (kinds[owners] >= Target.GD)))
    words = _leading_to(_words_at(Made.GOT, offsets[:-1]), take(relocs, owners), stubs.preemptible[owners])
    tables = [
        _words_at(Made.GOT, np.arange(header)).having(target=Made.DYNAMIC),
        *_slot_contents(program, _Slots(words, kinds[owners], stubs.preemptible[owners], constant[owners])),
        _data_pointers(program, stubs, relocs, constant),
        *_stub_pointers(program, stubs),
    ]
    target, value = relocs.target.copy(), relocs.value.copy()
    target[users], value[users] = Made.GOT, offsets[numbers]
    pointers = Pointers._make(map(join, zip(*tables, strict=True)))
    return Indirections(relocs._replace(target=target, value=value), int(offsets[-1]), pointers)


def _leading_to(words: Pointers, relocs: Relocs, preemptible: Mask) -> Pointers:
    symbols = np.where(preemptible, relocs.symbol, NO_SYMBOL)
    return words._replace(symbol=symbols, target=relocs.target, value=relocs.value, addend=relocs.addend)


def _address_types(program: Program, preemptible: Mask, constant: Mask) -> Column:
    moves = ~constant & program.options.position_independent
    return np.where(preemptible, pointer_type(program).number, r.RELATIVE.number * moves)


def _slot_contents(program: Program, slots: _Slots) -> list[Pointers]:
    layouts = program.sections.layouts
    module, module_offset, tp_offset, descriptor = (row.number for row in _TLS_TYPES[layouts.bits])
    by_loader, offsets = slots.preemptible | program.options.shared, slots.words.having(is_tls_offset=True)
    # The program itself is always module 1.
    modules = slots.words.having(type=module * by_loader, target=Made.ABSOLUTE, value=~by_loader)
    contents = [
        (Target.GOT, slots.words.having(type=_address_types(program, slots.preemptible, slots.constant))),
        (Target.IE, offsets.having(type=tp_offset * by_loader)),
        (Target.GD, modules),
        (
            Target.GD,
            offsets.having(type=module_offset * slots.preemptible, offset=offsets.offset + layouts.word_size),
        ),
        (Target.DESC, offsets.having(type=descriptor)),
    ]
    return [take(words, slots.kind == kind) for kind, words in contents]


def _data_pointers(program: Program, stubs: Stubs, relocs: Relocs, constant: Mask) -> Pointers:
    rows = np.flatnonzero((relocs.type == pointer_type(program).number) & program.is_dynamic)
    data, preemptible = take(relocs, rows), stubs.preemptible[rows]
    words = _leading_to(_words_at(data.section, data.offset), data, preemptible)
    types = _address_types(program, preemptible, constant[rows])
    return take(words._replace(type=types), types != 0)


def _stub_pointers(program: Program, stubs: Stubs) -> list[Pointers]:
    word, resolvers, copied = program.sections.layouts.word_size, stubs.resolvers, stubs.copies.symbols
    calls = _words_at(Made.GOT_PLT, word * (RESERVED_PLT_SLOTS + np.arange(len(stubs.plt))))
    copies = _words_at(stubs.copies.section[copied], stubs.copies.offset[copied])
    resolved = _words_at(Made.IGOT_PLT, word * np.arange(len(resolvers.type)))
    return [
        calls.having(type=r.JUMP_SLOT.number, symbol=stubs.plt),
        copies.having(type=r.COPY.number, symbol=copied),
        resolved.having(type=r.IRELATIVE.number, target=resolvers.target, value=resolvers.value),
    ]
