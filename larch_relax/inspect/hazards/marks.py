"""R_LARCH_RELAX on what a linker cannot safely shorten. Linkers take the mark on trust."""

from collections.abc import Callable, Iterator

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.fields import Number
from larch_relax.columns import Column, is_any, rows_of
from larch_relax.inspect.disassembly import spell_word
from larch_relax.objects import decode
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.objects.sequences import part_of
from larch_relax.tuples import NamedTuple


class Fit(NamedTuple):
    """The instruction that linkers expect under these types when they are marked."""

    types: tuple[r.Reloc, ...]
    expected: str
    holds: Callable[[Number], Number]


def _adds_tp(word: Number) -> Number:
    return (op.ADD_D.matches(word) | op.ADD_W.matches(word)) & (
        (op.rj(word) == op.TP) | (op.rk(word) == op.TP)
    )


_PAGES = (
    r.PCALA_HI20,
    r.GOT_PC_HI20,
    r.TLS_IE_PC_HI20,
    r.TLS_LD_PC_HI20,
    r.TLS_GD_PC_HI20,
    r.TLS_DESC_PC_HI20,
)
_FITS = (
    Fit(_PAGES, "pcalau12i", op.PCALAU12I.matches),
    Fit((r.PCALA_LO12, r.TLS_DESC_PC_LO12), "addi", decode.is_addi),
    Fit((r.GOT_PC_LO12,), "ld or addi", lambda word: decode.is_word_load(word) | decode.is_addi(word)),
    Fit((r.TLS_IE_PC_LO12, r.TLS_DESC_LD), "ld", decode.is_word_load),
    Fit((r.TLS_DESC_CALL,), "jirl", op.JIRL.matches),
    Fit((r.TLS_LE_HI20, r.TLS_LE_HI20_R), "lu12i.w", op.LU12I_W.matches),
    Fit((r.TLS_LE_LO12,), "ori", op.ORI.matches),
    Fit((r.TLS_LE_ADD_R,), "an add of $tp", _adds_tp),
    Fit(
        (r.TLS_LE_LO12_R,),
        "addi, a load or a store",
        lambda word: decode.is_addi(word) | decode.is_memory_access(word),
    ),
    Fit((r.CALL36,), "pcaddu18i", op.PCADDU18I.matches),
    Fit((r.CALL30,), "pcaddu12i", op.PCADDU12I.matches),
)


def misfit_marks(objects: Objects) -> Iterator[Finding]:
    relocations = objects.relocations
    rows = np.flatnonzero(part_of(relocations.type))
    marks = np.flatnonzero(relocations.type == r.RELAX.number)
    for row in marks[~np.isin(relocations.position[marks], relocations.position[rows])].tolist():
        yield objects.finding_at(
            "relax-misfit", row, "this R_LARCH_RELAX marks no relocation that can be relaxed"
        )
    is_marked = objects.marked(rows)
    yield from _wrong_instructions(objects, rows[is_marked])
    yield from _broken_calls(objects, rows[is_marked])
    yield from _half_marked_thread_offsets(objects, rows[is_marked], rows[~is_marked])


def _wrong_instructions(objects: Objects, marked: Column) -> Iterator[Finding]:
    types, words = objects.relocations.type[marked], objects.words(objects.relocations.position[marked])
    for fit in _FITS:
        misfits = is_any(types, *(row.number for row in fit.types)) & ~fit.holds(words)
        for row, number, word in rows_of(marked, types, words, where=misfits):
            message = (
                f"a marked {r.type_name(number)} lets a linker take {spell_word(word)} for {fit.expected}"
            )
            yield objects.finding_at("relax-misfit", row, message)


def _broken_calls(objects: Objects, marked: Column) -> Iterator[Finding]:
    calls = marked[is_any(objects.relocations.type[marked], r.CALL36.number, r.CALL30.number)]
    first, second = (objects.words(objects.relocations.position[calls] + skip) for skip in (0, 4))
    is_pair = op.JIRL.matches(second) & (op.rj(second) == op.rd(first))
    for row, word in rows_of(calls, second, where=~is_pair):
        message = (
            f"this marked call goes on with {spell_word(word)}, not with a jirl through the same register"
        )
        yield objects.finding_at("relax-misfit", row, message)


def _half_marked_thread_offsets(objects: Objects, marked: Column, unmarked: Column) -> Iterator[Finding]:
    """Linkers delete the first two parts one by one, and rely on the third being rewritten to use $tp."""
    relocations = objects.relocations

    def keys(rows: Column) -> Column:
        return relocations.section[rows] * len(objects.symbols) + relocations.symbol[rows]

    deletable = marked[is_any(relocations.type[marked], r.TLS_LE_HI20_R.number, r.TLS_LE_ADD_R.number)]
    kept = unmarked[relocations.type[unmarked] == r.TLS_LE_LO12_R.number]
    for row in kept[np.isin(keys(kept), keys(deletable))].tolist():
        name = objects.symbol_name(relocations.symbol[row])
        message = f"this %le_lo12_r({name}) is not marked, but builds on a marked part, which may be deleted"
        yield objects.finding_at("relax-partial", row, message)
