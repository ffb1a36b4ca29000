"""Transitions: a cheaper way to the same value, in as many instructions.

They do not depend on the layout, so they come first, and settle which GOT slots remain. The rules
then shorten what they leave: a GOT load becomes an address pair here, and a `pcaddi` there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import Number
from larch_relax.arch.opcodes import A0, ZERO, rd, rj
from larch_relax.arch.relocations import Reloc, Target
from larch_relax.columns import Column, Mask, any_in_group
from larch_relax.relax.code import Code, Step
from larch_relax.relax.patterns import paired_with
from larch_relax.relax.types import CONSTANT_PAGE, NULL_CALL, SPARE, TARGET, is_one_of


class Setting(NamedTuple):
    bits: int
    shared: bool
    position_independent: bool
    optional: Mask
    """The rows that may take a transition which the link could do without."""
    unmarked: bool
    """Whether such a transition needs no R_LARCH_RELAX."""
    undefined: Mask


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
_DESCRIPTOR_ADDRESS = [row for row in r.BY_NUMBER.values() if row.target is Target.DESC and row.field.size]
_DESCRIPTOR_ADDRESS.append(r.TLS_DESC_PCADD_LO12)
Forms = tuple[tuple[Reloc, Reloc], tuple[Reloc, Reloc]]


def _slot_loads(code: Code, setting: Setting, slot: Target, forms: Forms) -> Mask:
    """Marked pairs stand alone. Other halves may share a register, so all of a group change or none."""
    (page_high, page_low), (offset_high, offset_low) = forms
    load = op.FOR_BITS[setting.bits].ld
    is_low = is_one_of(code.type, page_low, offset_low)
    usual = is_low & load.matches(code.word)
    usual |= (code.type == page_high.number) & op.PCALAU12I.matches(code.word)
    usual |= (code.type == offset_high.number) & op.PCADDU12I.matches(code.word)
    usual &= code.addend == 0
    firsts = np.flatnonzero((code.type == page_high.number) & usual & code.marked)
    firsts = firsts[paired_with(code, firsts, page_low, load)]
    firsts = firsts[code.marked[firsts + 1] & ~code.entered[firsts]]

    odd = any_in_group(code.group, ((TARGET[code.type] == slot) | is_low) & ~usual)
    chosen = usual & ~odd & any_in_group(code.group, is_low)
    if not setting.unmarked:
        chosen &= ~any_in_group(code.group, usual & ~code.marked)
    chosen[firsts] = chosen[firsts + 1] = True
    allowed: Mask = chosen & code.fixed & setting.optional
    return allowed


def _got_loads(code: Code, setting: Setting) -> Mask:
    return _slot_loads(code, setting, Target.GOT, _GOT_FORMS) & ~code.thread_local


def _to_address(machine: op.WordOpcodes) -> dict[Reloc, Step]:
    def add(word: Number, _: Number) -> Number:
        return machine.addi(rd(word), rj(word))

    return {
        r.GOT_PC_HI20: Step(r.PCALA_HI20),
        r.GOT_PC_LO12: Step(r.PCALA_LO12, add),
        r.GOT_PCADD_HI20: Step(r.PCADD_HI20),
        r.GOT_PCADD_LO12: Step(r.PCADD_LO12, add),
    }


def _to_immediates(forms: Forms, high: Reloc, low: Reloc) -> dict[Reloc, Step]:
    steps = (
        Step(high, lambda word, _: op.LU12I_W(rd(word))),
        Step(low, lambda word, _: op.ORI(rd(word), rj(word))),
    )
    return {old: step for form in forms for old, step in zip(form, steps, strict=True)}


def _descriptors_to_initial_exec(code: Code, setting: Setting) -> Mask:
    is_descriptor = TARGET[code.type] == Target.DESC
    near = is_one_of(code.type, r.TLS_DESC_PC_HI20, r.TLS_DESC_PC_LO12, r.TLS_DESC_LD, r.TLS_DESC_CALL)
    # A library that already uses the symbol as initial-exec loses nothing more.
    allowed = any_in_group(code.group, TARGET[code.type] == Target.IE) if setting.shared else ~code.fixed
    chosen: Mask = (
        is_descriptor & allowed & setting.optional & ~any_in_group(code.group, is_descriptor & ~near)
    )
    return chosen


def _descriptor_call_to(load: Step, call: Step) -> dict[Reloc, Step]:
    # Only the last two instructions are sure to be in order and to own $a0, in every code model.
    spare = Step(SPARE, lambda word, _: np.full_like(word, NOP))
    return dict.fromkeys(_DESCRIPTOR_ADDRESS, spare) | {r.TLS_DESC_LD: load, r.TLS_DESC_CALL: call}


def _always(word: int) -> Callable[[Number, Number], Number]:
    return lambda old, _: np.full_like(old, word)


def _null_calls(code: Code, setting: Setting) -> Mask:
    branches = (code.type == r.B26.number) & (op.B.matches(code.word) | op.BL.matches(code.word))
    calls = is_one_of(code.type, r.CALL36, r.CALL30) & op.JIRL.matches(code.next_word)
    chosen: Mask = (branches | calls) & setting.undefined & code.fixed
    return chosen


def _to_null_call(machine: op.WordOpcodes) -> dict[Reloc, Step]:
    long_call = Step(NULL_CALL, lambda word, _: op.LU12I_W(rd(word)))
    branch = Step(r.NONE, lambda word, _: op.JIRL(op.BL.matches(word) * op.RA, ZERO))
    return {r.B26: branch, r.CALL36: long_call, r.CALL30: long_call}


def _constant_pages(code: Code, setting: Setting) -> Mask:
    """Address 0 may be far from the code, and no distance to a constant survives loading elsewhere."""
    is_extreme = np.append(code.type[2:] == r.PCALA64_LO20.number, [False, False])[: len(code.type)]
    is_page = (code.type == r.PCALA_HI20.number) & op.PCALAU12I.matches(code.word) & ~is_extreme
    chosen: Mask = (
        is_page & code.fixed & (code.constant if setting.position_independent else setting.undefined)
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
        applies=lambda code, setting: _slot_loads(code, setting, Target.IE, _IE_FORMS) & (not setting.shared),
        steps=lambda _: _to_immediates(_IE_FORMS, r.TLS_LE_HI20, r.TLS_LE_LO12),
        loads=(r.TLS_IE_PC_LO12, r.TLS_IE_PCADD_LO12),
        is_optional=True,
    ),
    Transition(
        name="tls-desc-to-le",
        description="build a thread-local offset instead of calling a descriptor",
        applies=lambda code, setting: code.fixed & (not setting.shared),
        steps=lambda _: _descriptor_call_to(
            Step(r.TLS_LE_HI20, _always(op.LU12I_W(A0))), Step(r.TLS_LE_LO12, _always(op.ORI(A0, A0)))
        ),
        loads=(r.TLS_DESC_LD,),
    ),
    Transition(
        name="tls-desc-to-ie",
        description="load a thread-local offset instead of calling a descriptor",
        applies=_descriptors_to_initial_exec,
        steps=lambda machine: _descriptor_call_to(
            Step(r.TLS_IE_PC_HI20, _always(op.PCALAU12I(A0))),
            Step(r.TLS_IE_PC_LO12, _always(machine.ld(A0, A0))),
        ),
        is_optional=True,
    ),
    Transition("null-call", "call an undefined weak symbol at address 0", _null_calls, _to_null_call),
    Transition(
        name="constant-page",
        description="build the page of a constant address without the PC",
        applies=_constant_pages,
        steps=lambda _: {r.PCALA_HI20: Step(CONSTANT_PAGE, lambda word, _: op.LU12I_W(rd(word)))},
    ),
)
NO_TRANSITION = -1


def apply_transitions(code: Code, setting: Setting) -> tuple[Code, Column]:
    """Gives the new code, and for each row its index in TRANSITIONS."""
    types, words = code.type.copy(), code.word.copy()
    taken = np.full(len(types), NO_TRANSITION)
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
            rows = np.flatnonzero(applies & (code.type == old.number))
            types[rows], words[rows] = step.type.number, step.word(code.word[rows], code.next_word[rows])
            taken[rows] = index
    return code._replace(type=types, word=words), taken
