"""For the report: what became of each site, and why."""

from collections.abc import Iterator

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, Mask, join, join_tables, mask_of, rows_of, take
from larch_relax.inspect.report.tables import Outcome
from larch_relax.linker.options.model import Options
from larch_relax.linker.relaxation import Attempt
from larch_relax.linker.relocate import target_values
from larch_relax.relax.code import Code, price_of
from larch_relax.relax.patterns import Sites
from larch_relax.relax.reasons import DESCRIPTIONS, Reason
from larch_relax.relax.rules import Rule
from larch_relax.relax.solver import LONG
from larch_relax.relax.transitions import NO_TRANSITION, TRANSITIONS
from larch_relax.tuples import NamedTuple


class SiteResults(NamedTuple):
    row: Column
    length: Column
    rule: Column
    """An index in the rules of all patterns, or LONG."""
    reason: Column
    excess: Column


class Outcomes(NamedTuple):
    results: SiteResults
    """By position."""
    outcome: Column
    """For each site, an index in `outcomes`."""
    outcomes: list[Outcome]
    descriptions: dict[str, str]


def find_outcomes(options: Options, input_code: Code, attempt: Attempt) -> Outcomes:
    rules = [rule for sites in attempt.relaxed.sites for rule in sites.rules]
    results = join_tables(SiteResults, list(_site_results(options, attempt)))
    results = take(results, np.argsort(results.row))
    loads = _loads(input_code, attempt)
    saved_loads = loads[results.row] + loads[results.row + 1] * (results.length > 1)
    kinds: dict[tuple[int, ...], int] = {}
    each = rows_of(attempt.transitions[results.row], results.rule, results.reason, saved_loads)
    outcome = np.fromiter((kinds.setdefault(kind, len(kinds)) for kind in each), np.int64)
    outcomes = [
        Outcome(
            transition=None if transition == NO_TRANSITION else TRANSITIONS[transition].name,
            rule=None if rule == LONG else rules[rule].name,
            reason=Reason(reason).label if reason else None,
            price=price_of(0 if rule == LONG else rules[rule].deletions, fewer_loads),
        )
        for transition, rule, reason, fewer_loads in kinds
    ]
    descriptions = {item.name: item.description for item in TRANSITIONS}
    descriptions |= {rule.name: rule.description for rule in rules}
    descriptions |= {reason.label: text for reason, text in DESCRIPTIONS.items()}
    return Outcomes(results, outcome, outcomes, descriptions)


def _loads(input_code: Code, attempt: Attempt) -> Column:
    """For each row of the code, and one more: whether its instruction stopped loading."""
    loads = np.zeros(len(attempt.transitions) + 1, np.int64)
    for index, transition in enumerate(TRANSITIONS):
        for old in transition.loads:
            loads[:-1] += (attempt.transitions == index) & (input_code.type == old.number)
    return loads


def _site_results(options: Options, attempt: Attempt) -> Iterator[SiteResults]:
    count = len(attempt.transitions)
    choice, covered, first_rule = np.full(count, LONG), [], 0
    for sites, chosen in attempt.relaxed.decisions:
        choice[sites.rows] = chosen
    for sites in attempt.relaxed.sites:
        rows, is_long = sites.rows, choice[sites.rows] == LONG
        reason, excess = _why_long(options, attempt, sites)
        # The halves of an unmarked pair may stand apart.
        has_second_row = _is_followed_by_its_half(attempt.code, rows) & (sites.relocations > 1)
        length = sites.length - sites.relocations + 1 + has_second_row
        yield SiteResults(
            rows,
            length,
            np.where(is_long, LONG, first_rule + choice[rows]),
            reason * is_long,
            excess * is_long,
        )
        covered += [rows, rows[has_second_row] + 1]
        first_rule += len(sites.rules)
    rest = np.flatnonzero((attempt.transitions != NO_TRANSITION) & ~mask_of(count, join(covered)))
    zeros = np.zeros_like(rest)
    yield SiteResults(rest, length=zeros + 1, rule=zeros + LONG, reason=zeros, excess=zeros)


def _is_followed_by_its_half(code: Code, rows: Column) -> Mask:
    following = np.minimum(rows + 1, len(code.type) - 1)
    is_adjacent = code.position[following] == code.position[rows] + 4
    is_half: Mask = (
        is_adjacent & (code.group[following] == code.group[rows]) & (code.type[following] != code.type[rows])
    )
    return is_half


def _why_long(options: Options, attempt: Attempt, sites: Sites) -> tuple[Column, Column]:
    reason, excess = sites.obstacle.copy(), np.zeros(len(sites.rows), np.int64)
    if len(free := np.flatnonzero(reason == Reason.NONE)):
        reason[free], excess[free] = _reason_in_layout(options, attempt, sites.rows[free], sites.rules[0])
    withheld = attempt.code.marked[sites.rows] & ~attempt.permitted.deletions[sites.rows]
    because = Reason.HELD_BACK if options.relax else Reason.RELAXATION_OFF
    reason[withheld & (reason != Reason.PREEMPTIBLE)] = because
    return reason, excess


def _reason_in_layout(options: Options, attempt: Attempt, rows: Column, rule: Rule) -> tuple[Column, Column]:
    if rule.reach is None:
        return np.full(len(rows), Reason.VALUE_TOO_LARGE), np.zeros_like(rows)
    relocs = take(attempt.relaxed.relocs, rows)
    distance = target_values(attempt.relaxed.layout, relocs) - attempt.relaxed.layout.addresses.of(
        relocs.section, relocs.offset
    )
    distance = sign_extend(distance, 32) if options.layouts.bits == 32 else distance
    excess = np.maximum(np.maximum(rule.reach.low - distance, distance - rule.reach.high), 0)
    tests = [excess > 0, distance % rule.reach.multiple != 0]
    return np.select(tests, [Reason.OUT_OF_RANGE, Reason.ODD_TARGET], Reason.NO_STABLE_LAYOUT), excess
