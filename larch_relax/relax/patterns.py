"""Finding the sites that rules may shorten, with their instructions and registers checked."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.opcodes import RA, TP, ZERO, Opcode, rd, rj, rk
from larch_relax.arch.relocations import Reloc
from larch_relax.columns import Column, Mask, any_in_group, flatnonzero, select
from larch_relax.relax import rules
from larch_relax.relax.code import Code
from larch_relax.relax.reasons import Reason
from larch_relax.relax.rules import Rule
from larch_relax.relax.types import NULL_CALL, SPARE, is_one_of
from larch_relax.tuples import NamedTuple

_PAIRS = {
    r.PCALA_HI20: (r.PCALA_LO12, (rules.PAIR_TO_PCADDI, rules.PAIR_TO_PAGE)),
    r.TLS_GD_PC_HI20: (r.GOT_PC_LO12, (rules.to_pcaddi("tls-gd-to-pcaddi", r.TLS_GD_PCREL20_S2),)),
    r.TLS_LD_PC_HI20: (r.GOT_PC_LO12, (rules.to_pcaddi("tls-ld-to-pcaddi", r.TLS_LD_PCREL20_S2),)),
    r.TLS_DESC_PC_HI20: (r.TLS_DESC_PC_LO12, (rules.to_pcaddi("tls-desc-to-pcaddi", r.TLS_DESC_PCREL20_S2),)),
}
_CALLS = {
    r.CALL36: (op.PCADDU18I, rules.CALL_TO_BRANCH),
    r.CALL30: (op.PCADDU12I, rules.CALL_TO_BRANCH),
    NULL_CALL: (op.LU12I_W, rules.SHORT_NULL_CALL),
}


class Sites(NamedTuple):
    """The sites of one pattern. Each takes the first of the rules that applies to it."""

    rules: tuple[Rule, ...]
    rows: Column
    """The row of each one's first instruction."""
    obstacle: Column
    """The Reason why no layout could shorten it, if there is one."""
    flexible: Mask
    length: int = 1
    """In instructions."""
    relocations: int = 1


def paired_with(code: Code, firsts: Column, low: Reloc, opcode: Opcode, first: Opcode = op.PCALAU12I) -> Mask:
    """Whether each is a `first` instruction whose result only the next instruction sees."""
    seconds = np.minimum(firsts + 1, len(code.type) - 1)
    high_word, low_word = code.word[firsts], code.word[seconds]
    same_target = (code.group[firsts] == code.group[seconds]) & (code.addend[firsts] == code.addend[seconds])
    adjacent = (code.position[seconds] == code.position[firsts] + 4) & (code.type[seconds] == low.number)
    one_register = (rd(high_word) == rj(low_word)) & (rd(high_word) == rd(low_word))
    paired: Mask = adjacent & same_target & one_register & first.matches(high_word) & opcode.matches(low_word)
    return paired


def _first_obstacle(*tests: tuple[Mask, Reason]) -> Column:
    return select([failed for failed, _ in tests], [obstacle for _, obstacle in tests], Reason.NONE)


def _pairs(code: Code, high: Reloc, addi: Opcode, low: Reloc, pair_rules: tuple[Rule, ...]) -> Sites:
    rows = flatnonzero(code.type == high.number)
    paired = paired_with(code, rows, low, addi)
    obstacle = _first_obstacle(
        (~code.marked[rows], Reason.UNMARKED),
        (~paired, Reason.OTHER_INSTRUCTIONS),
        (~code.marked[rows + paired], Reason.UNMARKED),
        (code.entered[rows], Reason.ENTERED),
    )
    return Sites(pair_rules, rows, obstacle, paired, length=2, relocations=2)


def _calls(code: Code, call: Reloc, first: Opcode, rule: Rule) -> Sites:
    rows = flatnonzero(code.type == call.number)
    high, jirl = code.word[rows], code.next_word[rows]
    jirl_is_relocated = np.append(code.position, -1)[rows + 1] == code.position[rows] + 4
    is_call = first.matches(high) & op.JIRL.matches(jirl) & (rj(jirl) == rd(high)) & ~jirl_is_relocated
    obstacle = _first_obstacle(
        (~code.marked[rows], Reason.UNMARKED),
        (~is_call, Reason.OTHER_INSTRUCTIONS),
        # bl cannot link through another register.
        ((rd(jirl) != RA) & (rd(jirl) != ZERO), Reason.LINK_REGISTER),
        (code.entered[rows], Reason.ENTERED),
    )
    return Sites((rule,), rows, obstacle, is_call, length=2)


def _singles(chosen: Mask, marked: Mask, sound: Mask, flexible: Mask, *single_rules: Rule) -> Sites:
    rows = flatnonzero(chosen)
    obstacle = _first_obstacle((~marked[rows], Reason.UNMARKED), (~sound[rows], Reason.OTHER_INSTRUCTIONS))
    return Sites(single_rules, rows, obstacle, flexible[rows])


def _thread_pointer_accesses(code: Code, machine: op.WordOpcodes) -> Iterator[Sites]:
    high, add, low = (code.type == row.number for row in (r.TLS_LE_HI20_R, r.TLS_LE_ADD_R, r.TLS_LE_LO12_R))
    word, group = code.word, code.group
    usual = high & op.LU12I_W.matches(word)
    usual |= add & machine.add.matches(word) & ((rk(word) == TP) | (rj(word) == TP))
    usual |= low & (
        machine.addi.matches(word) | op.SCALAR_ACCESSES.matches(word) | op.VECTOR_ACCESSES.matches(word)
    )
    sound = (
        any_in_group(group, add)
        & any_in_group(group, low)
        & ~any_in_group(group, (high | add | low) & ~usual)
    )
    unscalable = low & ~rules.has_scaled_form(word) | (high | add | low) & (code.addend & 3 != 0)
    scalable = ~any_in_group(group, unscalable) & (machine.add is op.ADD_D)
    # The parts may stand apart, so nothing says which access uses which `add`. All change, or none.
    marked = ~any_in_group(group, (high | add | low) & ~code.marked)
    yield _singles(high | add, marked, sound, scalable, *rules.TP_SETUP_RULES)
    yield _singles(low, marked, sound, scalable, *rules.TP_ACCESS_RULES)


def _constants(code: Code, types: tuple[Reloc, ...]) -> Iterator[Sites]:
    """`lu12i.w` and `ori`, then perhaps `lu32i.d` and `lu52i.d`."""
    high, low, third, fourth = (code.type == row.number for row in types)
    word, group, any_part = code.word, code.group, high | low | third | fourth
    usual = high & op.LU12I_W.matches(word) | low & op.ORI.matches(word)
    usual |= third & op.LU32I_D.matches(word) | fourth & op.LU52I_D.matches(word)
    sound = any_in_group(group, low) & ~any_in_group(group, any_part & ~usual)
    # An unmarked constant is no missed chance: nothing marks them but a transition and GNU as.
    involved = any_in_group(group, any_part & code.marked)
    # An unmarked `ori` may use the result of any `lu12i.w` of its group, unless that is in a pair of its own.
    firsts = flatnonzero(high & code.marked & ~code.entered)
    firsts = firsts[paired_with(code, firsts, types[1], op.ORI, op.LU12I_W)]
    firsts = firsts[code.marked[firsts + 1]]
    marked = ~any_in_group(group, any_part & ~code.marked)
    marked[firsts] = marked[firsts + 1] = True
    droppable = code.marked & rules.keeps_its_register(word)
    low_rules = rules.constant_low_rules(types[1])
    yield _singles(high & involved, marked, sound, sound, *rules.CONSTANT_HIGH_RULES)
    yield _singles(low & involved, marked, sound, droppable, *low_rules)
    yield _singles(
        (third | fourth) & involved, code.marked, sound & (third | droppable), sound, rules.DROP_IF_SMALL
    )


def _slot_loads(code: Code) -> Sites:
    """Those that took no transition."""
    rows = flatnonzero(is_one_of(code.type, r.GOT_PC_HI20, r.TLS_IE_PC_HI20))
    obstacle = select(
        [~code.fixed[rows], ~code.marked[rows]],
        [Reason.PREEMPTIBLE, Reason.UNMARKED],
        Reason.NEEDS_ITS_SLOT,
    )
    return Sites((), rows, obstacle, np.zeros(len(rows), bool), length=2, relocations=2)


def find_sites(code: Code, bits: int) -> list[Sites]:
    machine = op.FOR_BITS[bits]
    counts = np.bincount(code.type, minlength=256).tolist()
    found = [_slot_loads(code)]
    found += [_pairs(code, high, machine.addi, *_PAIRS[high]) for high in _PAIRS if counts[high.number]]
    found += [_calls(code, call, *details) for call, details in _CALLS.items() if counts[call.number]]
    if counts[SPARE.number]:
        spare = code.type == SPARE.number
        found.append(_singles(spare, code.marked, spare, spare, rules.DROP_SPARE))
    if counts[r.TLS_LE_HI20_R.number]:
        found += _thread_pointer_accesses(code, machine)
    for types in r.CONSTANT_SEQUENCES:
        found += _constants(code, types) if counts[types[0].number] else []
    return [sites for sites in found if len(sites.rows)]
