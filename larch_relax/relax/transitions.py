"""Transitions: a cheaper way to the same value, in as many instructions.

They do not depend on the layout, so they come first, and settle which GOT slots remain. The rules
then shorten what they leave: a GOT load becomes an address pair here, and a `pcaddi` there.
"""

from collections.abc import Callable

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import Number
from larch_relax.arch.opcodes import A0, ZERO, rd, rj
from larch_relax.arch.relocations import Reloc, Target
from larch_relax.columns import Column, Mask, NDArray, any_in_group, find_sorted, flatnonzero, mask_of
from larch_relax.relax.code import Code, Step
from larch_relax.relax.patterns import paired_with
from larch_relax.relax.types import (
    CONSTANT_PAGE,
    FAR_CONSTANT_HI12,
    FAR_CONSTANT_LO20,
    FAR_CONSTANT_PAGE,
    NULL_CALL,
    SMALL_CONSTANT,
    SPARE,
    TARGET,
    is_one_of,
)
from larch_relax.tuples import NamedTuple


class Setting(NamedTuple):
    bits: int
    shared: bool
    position_independent: bool
    optional: Mask
    """The rows that may take a transition which the link could do without."""
    unmarked: bool
    """Whether such a transition needs no R_LARCH_RELAX."""
    undefined: Mask
    file: Column
    """The object of each row."""
    small_tls: bool
    """Whether every thread-local offset is known to be below 4096."""


class Transition(NamedTuple):
    name: str
    description: str
    applies: Callable[[Code, Setting], Mask]
    steps: Callable[[op.WordOpcodes], dict[Reloc, Step]]
    loads: tuple[Reloc, ...] = ()
    """The types whose instruction stops loading from memory."""
    is_optional: bool = False


_GOT_FORMS = ((r.GOT_PC_HI20, r.GOT_PC_LO12), (r.GOT_PCADD_HI20, r.GOT_PCADD_LO12))
_IE_FORMS = ((r.TLS_IE_PC_HI20, r.TLS_IE_PC_LO12), (r.TLS_IE_PCADD_HI20, r.TLS_IE_PCADD_LO12))
_SLOT_PAGES = (r.GOT_PC_HI20, r.TLS_IE_PC_HI20, r.TLS_GD_PC_HI20, r.TLS_LD_PC_HI20)
_DESCRIPTOR_ADDRESS = [row for row in r.BY_NUMBER.values() if row.target is Target.DESC and row.field.size]
_DESCRIPTOR_ADDRESS.append(r.TLS_DESC_PCADD_LO12)
_FROM_THE_PC = {r.PCALA_HI20: op.PCALAU12I, r.PCADD_HI20: op.PCADDU12I, r.PCREL20_S2: op.PCADDI}
Forms = tuple[tuple[Reloc, Reloc], tuple[Reloc, Reloc]]


def _slot_loads(code: Code, setting: Setting, forms: Forms) -> Mask:
    (page_high, page_low), (offset_high, offset_low) = forms
    load = op.FOR_BITS[setting.bits].ld
    chosen = _offset_pairs(code, setting, offset_high, offset_low, load)
    highs = flatnonzero(code.type == page_high.number)
    is_pair = paired_with(code, highs, page_low, load) & (code.addend[highs] == 0)
    firsts = highs[is_pair & ~code.entered[highs]]
    # A `pcalau12i` outside a pair can serve any slot of its page, and a branch that has no relocation can
    # carry its result into a pair. Only a mark says that neither happens.
    has_loose_page = find_sorted(np.sort(code.section[highs[~is_pair]]), code.section[firsts]) >= 0
    firsts = firsts[code.marked[firsts] & code.marked[firsts + 1] | ~has_loose_page & setting.unmarked]
    chosen[firsts] = chosen[firsts + 1] = True
    allowed: Mask = chosen & code.fixed & setting.optional
    return allowed


def _offset_pairs(code: Code, setting: Setting, high: Reloc, low: Reloc, load: op.Opcode) -> Mask:
    """Each low half names its `pcaddu12i`, and so is in its group. All of a group change, or none."""
    is_high, is_low = is_one_of(code.type, high), is_one_of(code.type, low)
    if not is_low.any():
        return is_low
    usual = (is_high & op.PCADDU12I.matches(code.word) | is_low & load.matches(code.word)) & (
        code.addend == 0
    )
    usual &= code.marked | setting.unmarked
    chosen: Mask = (
        usual & any_in_group(code.group, is_low) & ~any_in_group(code.group, (is_high | is_low) & ~usual)
    )
    return chosen


def _scheduled_offset_loads(code: Code, setting: Setting) -> Mask:
    """Marked initial-exec loads whose halves the compiler has moved apart.

    Hand-written code may let one `pcalau12i` serve the slots of several symbols. So all such halves of an
    object change or none does, and only if they name one symbol or all offsets have the same upper part.
    """
    machine = op.FOR_BITS[setting.bits]
    is_high, is_low = code.type == r.TLS_IE_PC_HI20.number, code.type == r.TLS_IE_PC_LO12.number
    is_loose = is_one_of(code.type, *_SLOT_PAGES, r.GOT_PC_LO12, r.TLS_IE_PC_LO12)
    highs = flatnonzero(is_one_of(code.type, *_SLOT_PAGES) & ~code.entered)
    for low, opcode in (
        (r.GOT_PC_LO12, machine.ld),
        (r.GOT_PC_LO12, machine.addi),
        (r.TLS_IE_PC_LO12, machine.ld),
    ):
        firsts = highs[paired_with(code, highs, low, opcode)]
        is_loose[firsts] = is_loose[firsts + 1] = False
    rows = flatnonzero(is_loose)
    word, file, group = code.word[rows], setting.file[rows], code.group[rows]
    may_change = is_high[rows] & op.PCALAU12I.matches(word) | is_low[rows] & machine.ld.matches(word)
    may_change &= code.marked[rows] & code.fixed[rows] & setting.optional[rows] & (code.addend[rows] == 0)
    if not setting.small_tls:
        some_group = np.zeros(file.max(initial=0) + 1, np.int64)
        some_group[file] = group
        may_change &= group == some_group[file]
    return mask_of(len(code.type), rows[~any_in_group(file, ~may_change)])


def _offset_loads(code: Code, setting: Setting) -> Mask:
    if setting.shared:
        return np.zeros(len(code.type), bool)
    chosen: Mask = _slot_loads(code, setting, _IE_FORMS) | _scheduled_offset_loads(code, setting)
    return chosen


def _got_loads(code: Code, setting: Setting) -> Mask:
    return _slot_loads(code, setting, _GOT_FORMS) & ~code.thread_local


def _to_address(machine: op.WordOpcodes) -> dict[Reloc, Step]:
    def add(word: Number, _: Number) -> Number:
        return machine.addi(rd(word), rj(word))

    return {
        r.GOT_PC_HI20: Step(r.PCALA_HI20),
        r.GOT_PC_LO12: Step(r.PCALA_LO12, add),
        r.GOT_PCADD_HI20: Step(r.PCADD_HI20),
        r.GOT_PCADD_LO12: Step(r.PCADD_LO12, add),
    }


def _to_lu12i(word: Number, _: Number) -> Number:
    return op.LU12I_W(rd(word))


def _to_immediates(forms: Forms, high: Reloc, low: Reloc) -> dict[Reloc, Step]:
    steps = (
        Step(high, _to_lu12i),
        Step(low, lambda word, _: op.ORI(rd(word), rj(word))),
    )
    return {old: step for form in forms for old, step in zip(form, steps, strict=True)}


def _descriptors_to_initial_exec(code: Code, setting: Setting) -> Mask:
    is_descriptor = TARGET[code.type] == Target.DESC
    near = is_one_of(code.type, r.TLS_DESC_PC_HI20, r.TLS_DESC_PC_LO12, r.TLS_DESC_LD, r.TLS_DESC_CALL)
    # A library that already uses the symbol as initial-exec loses nothing more.
    allowed = any_in_group(code.group, TARGET[code.type] == Target.IE) if setting.shared else ~code.fixed
    # In a library the other descriptors stay, and an unmarked `pcalau12i` might serve one of them too.
    unsuited = is_descriptor & (~near | ~code.marked & setting.shared)
    chosen: Mask = is_descriptor & allowed & setting.optional & ~any_in_group(code.group, unsuited)
    return chosen


def _descriptor_call_to(load: Step, call: Step) -> dict[Reloc, Step]:
    # Only the last two instructions are sure to be in order. They keep the register that links them, since
    # $a0 may be written between the two.
    spare = Step(SPARE, lambda word, _: np.full_like(word, NOP))
    return dict.fromkeys(_DESCRIPTOR_ADDRESS, spare) | {r.TLS_DESC_LD: load, r.TLS_DESC_CALL: call}


def _null_calls(code: Code, setting: Setting) -> Mask:
    branches = (code.type == r.B26.number) & (op.B.matches(code.word) | op.BL.matches(code.word))
    calls = is_one_of(code.type, r.CALL36, r.CALL30) & op.JIRL.matches(code.next_word)
    chosen: Mask = (branches | calls | is_one_of(code.type, r.B16, r.B21)) & setting.undefined & code.fixed
    return chosen


def _to_null_call(machine: op.WordOpcodes) -> dict[Reloc, Step]:
    def to_itself(row: Reloc) -> Step:
        """A conditional branch has no form that reaches 0. As in GNU ld, it hangs if it is ever taken."""
        return Step(r.NONE, lambda word, _: row.field.insert(word, 0))

    long_call = Step(NULL_CALL, _to_lu12i)
    branch = Step(r.NONE, lambda word, _: op.JIRL(op.BL.matches(word) * op.RA, ZERO))
    return {
        r.B26: branch,
        r.CALL36: long_call,
        r.CALL30: long_call,
        r.B16: to_itself(r.B16),
        r.B21: to_itself(r.B21),
    }


def _distances_to_constants(code: Code, setting: Setting) -> Mask:
    """Address 0 may be far from the code, and no distance to a constant survives loading elsewhere."""
    chosen: Mask = code.fixed & (code.constant if setting.position_independent else setting.undefined)
    rows = flatnonzero(chosen)
    for row, opcode in _FROM_THE_PC.items():
        chosen[rows[(code.type[rows] == row.number) & ~opcode.matches(code.word[rows])]] = False
    return chosen


def _far_distances_to_constants(code: Code, setting: Setting) -> Mask:
    has_upper_half = np.append(code.type[2:] == r.PCALA64_LO20.number, [False, False])[: len(code.type)]
    chosen: Mask = _distances_to_constants(code, setting) & (
        has_upper_half | (code.type != r.PCALA_HI20.number)
    )
    return chosen


TRANSITIONS = (
    Transition(
        name="got-to-address",
        description="compute an address instead of loading it from the GOT",
        applies=lambda code, setting: _got_loads(code, setting) & ~code.constant,
        steps=_to_address,
        loads=(r.GOT_PC_LO12, r.GOT_PCADD_LO12),
        is_optional=True,
    ),
    Transition(
        name="got-to-constant",
        description="build a constant instead of loading it from the GOT",
        applies=lambda code, setting: _got_loads(code, setting) & code.constant,
        steps=lambda _: _to_immediates(_GOT_FORMS, r.ABS_HI20, r.ABS_LO12),
        loads=(r.GOT_PC_LO12, r.GOT_PCADD_LO12),
        is_optional=True,
    ),
    Transition(
        name="tls-ie-to-le",
        description="build a thread-local offset instead of loading it",
        applies=_offset_loads,
        steps=lambda _: _to_immediates(_IE_FORMS, r.TLS_LE_HI20, r.TLS_LE_LO12),
        loads=(r.TLS_IE_PC_LO12, r.TLS_IE_PCADD_LO12),
        is_optional=True,
    ),
    Transition(
        name="tls-desc-to-le",
        description="build a thread-local offset instead of calling a descriptor",
        applies=lambda code, setting: code.fixed & (not setting.shared),
        steps=lambda _: _descriptor_call_to(
            Step(r.TLS_LE_HI20, _to_lu12i), Step(r.TLS_LE_LO12, lambda word, _: op.ORI(A0, rj(word)))
        ),
        loads=(r.TLS_DESC_LD,),
    ),
    Transition(
        name="tls-desc-to-ie",
        description="load a thread-local offset instead of calling a descriptor",
        applies=_descriptors_to_initial_exec,
        steps=lambda machine: _descriptor_call_to(
            Step(r.TLS_IE_PC_HI20, lambda word, _: op.PCALAU12I(rd(word))),
            Step(r.TLS_IE_PC_LO12, lambda word, _: machine.ld(A0, rj(word))),
        ),
        is_optional=True,
    ),
    Transition("null-call", "call an undefined weak symbol at address 0", _null_calls, _to_null_call),
    Transition(
        name="far-constant",
        description="build a 64-bit constant address without the PC",
        applies=_far_distances_to_constants,
        steps=lambda _: {
            r.PCALA_HI20: Step(FAR_CONSTANT_PAGE, _to_lu12i),
            r.PCALA64_LO20: Step(FAR_CONSTANT_LO20),
            r.PCALA64_HI12: Step(FAR_CONSTANT_HI12),
        },
    ),
    Transition(
        name="constant-page",
        description="build a constant address, or its page, without the PC",
        applies=_distances_to_constants,
        steps=lambda _: {
            r.PCALA_HI20: Step(CONSTANT_PAGE, _to_lu12i),
            r.PCADD_HI20: Step(CONSTANT_PAGE, _to_lu12i),
            r.PCADD_LO12: Step(r.PCALA_LO12),
            r.PCREL20_S2: Step(SMALL_CONSTANT, lambda word, _: op.ADDI_W(rd(word), ZERO)),
        },
    ),
)
NO_TRANSITION = -1


def apply_transitions(code: Code, setting: Setting) -> tuple[Code, NDArray[np.int8]]:
    """Gives the new code, and for each row its index in TRANSITIONS."""
    types, words = code.type.copy(), code.word.copy()
    taken = np.full(len(types), NO_TRANSITION, np.int8)
    counts = np.bincount(code.type, minlength=256).tolist()
    for index, transition in enumerate(TRANSITIONS):
        steps = {
            old: step
            for old, step in transition.steps(op.FOR_BITS[setting.bits]).items()
            if counts[old.number]
        }
        if not steps:
            continue
        applies = transition.applies(code, setting) & (taken == NO_TRANSITION)
        for old, step in steps.items():
            assert step.type is not None
            rows = flatnonzero(applies & (code.type == old.number))
            types[rows], words[rows] = step.type.number, step.word(code.word[rows], code.next_word[rows])
            taken[rows] = index
    return code._replace(type=types, word=words), taken
