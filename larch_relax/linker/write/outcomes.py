"""For the report: what became of each site, and why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, join, mask_of, number_distinct, rows_of, take
from larch_relax.inspect.report.model import Outcome
from larch_relax.linker.shrink.attempt import Relaxed
from larch_relax.linker.shrink.prepare import Prepared
from larch_relax.linker.shrink.relocate import targets_of
from larch_relax.relax.code import price_of
from larch_relax.relax.patterns import Obstacle, Sites
from larch_relax.relax.rules import Rule
from larch_relax.relax.solver import LONG
from larch_relax.relax.transitions import NO_TRANSITION, TRANSITIONS

REASONS = {
    "unmarked": "the assembler did not mark it with R_LARCH_RELAX",
    "other instructions": "the instructions or registers are not those that a rule needs",
    "entered": "a branch leads to its second instruction",
    "link register": "the call links through a register that bl cannot use",
    "preemptible": "another module may define the symbol at run time",
    "needs its slot": "the value cannot be built in place of the load",
    "out of range": "the target is too far away for the short form",
    "odd target": "the distance to the target is not a multiple of 4",
    "no stable layout": "shortening it would move its target, or another site's, out of range",
    "value too large": "the offset or constant does not fit the short form",
    "held back": "shortening it would put another reference out of reach, or break the script",
    "relaxation off": "--no-relax was given",
}
_NAMES = list(REASONS)
_OUT_OF_RANGE, _ODD, _UNSTABLE, _TOO_LARGE, _HELD_BACK, _OFF = range(len(Obstacle), len(REASONS) + 1)
"""Reasons are numbered from 1, and the obstacles come first."""


class Verdicts(NamedTuple):
    row: Column
    length: Column
    rule: Column
    """An index in the list of rules, or -1."""
    reason: Column
    excess: Column


def judge(prepared: Prepared, relaxed: Relaxed) -> tuple[Verdicts, Column, list[Outcome], dict[str, str]]:
    """The sites by position, each one's outcome, the outcomes, and a description of each name in them."""
    rules = [rule for sites in relaxed.sites for rule in sites.rules]
    verdicts = Verdicts(*map(join, zip(*_verdicts(prepared, relaxed), strict=True)))
    verdicts = take(verdicts, np.argsort(verdicts.row))
    transition = relaxed.transitions[verdicts.row]
    loads = _loads(prepared, relaxed)
    saved_loads = loads[verdicts.row] + loads[verdicts.row + 1] * (verdicts.length > 1)
    parts = (transition + 1, verdicts.rule + 1, verdicts.reason, saved_loads)
    firsts, numbers = number_distinct(
        sum(part << 8 * place for place, part in enumerate(parts)) + 0 * transition
    )
    outcomes = [
        Outcome(
            transition=TRANSITIONS[taken - 1].name if taken else None,
            rule=rules[rule - 1].name if rule else None,
            reason=_NAMES[reason - 1] if reason else None,
            price=price_of(rules[rule - 1].price.instructions if rule else 0, fewer_loads),
        )
        for taken, rule, reason, fewer_loads in rows_of(*(part[firsts] for part in parts))
    ]
    descriptions = {item.name: item.description for item in TRANSITIONS} | {
        rule.name: rule.description for rule in rules
    }
    return (
        verdicts,
        numbers,
        outcomes,
        descriptions | REASONS | {"alignment": "delete the NOPs that a boundary does not need"},
    )


def _loads(prepared: Prepared, relaxed: Relaxed) -> Column:
    """For each row of the code, and one more: whether its instruction stopped loading."""
    loads = np.zeros(len(relaxed.transitions) + 1, np.int64)
    for index, transition in enumerate(TRANSITIONS):
        for old in transition.loads:
            loads[:-1] += (relaxed.transitions == index) & (prepared.code.type == old.number)
    return loads


def _verdicts(prepared: Prepared, relaxed: Relaxed) -> Iterator[Verdicts]:
    code, count = relaxed.code, len(relaxed.transitions)
    choice, covered, first_rule = np.full(count, LONG), [], 0
    for sites, chosen in relaxed.decisions:
        choice[sites.rows] = chosen
    for sites in relaxed.sites:
        rows, is_long = sites.rows, choice[sites.rows] == LONG
        reason, excess = _why_long(prepared, relaxed, sites)
        # The halves of an unmarked pair may stand apart.
        has_second = np.append(code.position, -1)[rows + 1] == code.position[rows] + 4
        is_pair = (
            has_second
            & (np.append(code.group, -1)[rows + 1] == code.group[rows])
            & (np.append(code.type, 0)[rows + 1] != code.type[rows])
        )
        length = np.where(is_pair | (sites.relocations < sites.length and bool(sites.rules)), sites.length, 1)
        yield Verdicts(
            rows, length, np.where(is_long, -1, first_rule + choice[rows]), reason * is_long, excess * is_long
        )
        covered += [rows, rows[is_pair & (length > 1)] + 1]
        first_rule += len(sites.rules)
    rest = np.flatnonzero((relaxed.transitions != NO_TRANSITION) & ~mask_of(count, join(covered)))
    yield Verdicts(rest, 1 + 0 * rest, -1 + 0 * rest, 0 * rest, 0 * rest)


def _why_long(prepared: Prepared, relaxed: Relaxed, sites: Sites) -> tuple[Column, Column]:
    reason, excess = sites.obstacle.copy(), np.zeros(len(sites.rows), np.int64)
    if sites.rules:
        by_layout, excess = _judged_by_layout(prepared, relaxed, sites.rows, sites.rules[0])
        excess *= reason == Obstacle.NONE
        reason = np.where(reason == Obstacle.NONE, by_layout, reason)
    withheld = prepared.code.marked[sites.rows] & ~relaxed.allowance.deletions[sites.rows]
    reason[withheld & (reason != Obstacle.PREEMPTIBLE)] = (
        _HELD_BACK if prepared.program.options.relax else _OFF
    )
    return reason, excess


def _judged_by_layout(
    prepared: Prepared, relaxed: Relaxed, rows: Column, rule: Rule
) -> tuple[Column, Column]:
    if rule.reach is None:
        return np.full(len(rows), _TOO_LARGE), np.zeros(len(rows), np.int64)
    relocs = take(relaxed.relocs, prepared.code_rows[rows])
    distance = targets_of(relaxed.layout, relocs) - relaxed.layout.addresses.of(relocs.section, relocs.offset)
    distance = sign_extend(distance, 32) if prepared.program.sections.layouts.bits == 32 else distance
    excess = np.maximum(np.maximum(rule.reach.low - distance, distance - rule.reach.high), 0)
    return np.select(
        [excess > 0, distance % rule.reach.multiple != 0], [_OUT_OF_RANGE, _ODD], _UNSTABLE
    ), excess
