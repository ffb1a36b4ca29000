"""Choosing a rule for each site, so that every choice is valid in the layout that the choices make.

Shrinking can lengthen a distance, since an alignment or a fixed address holds the far end in place.
So no choice is final until a layout confirms them all:

1. Start with every site short, which is usually right.
2. For a few rounds, take the best rule that applies. A rule that fails a site is never offered to it again.
3. After that, only give up. Each round demands a wider margin, so that one site after another cannot
   fall for long; at the widest, nothing is short.
"""

from collections.abc import Callable
from itertools import count, pairwise
from typing import Generic, TypeVar

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Bytes, Column, Mask, column, flatnonzero, join, running_total
from larch_relax.relax.code import DELETE, Code
from larch_relax.relax.patterns import Sites
from larch_relax.relax.reasons import Reason
from larch_relax.relax.rules import Facts
from larch_relax.tuples import NamedTuple

FREE_ROUNDS = 10
WIDEST_MARGIN = 1 << 28
LONG = -1
Layout = TypeVar("Layout")


class Decisions(NamedTuple):
    """For the sites of one pattern that have no obstacle: an index in its rules, or LONG."""

    sites: Sites
    choice: Column


class Solution(NamedTuple, Generic[Layout]):
    layout: Layout
    decisions: list[Decisions]


def solve(
    code: Code,
    found: list[Sites],
    bits: int,
    lay_out: Callable[[Column], Layout],
    measure: Callable[[Column], Callable[[Layout], tuple[Column, Column]]],
) -> Solution[Layout]:
    """`lay_out` takes the positions of the deleted instructions.

    `measure` takes rows, and gives the function that finds their targets and places in a layout.
    """
    free = [_without_obstacles(sites) for sites in found]
    searches = [_Search(sites) for sites in free if len(sites.rows)]
    measure_sites = measure(join(search.sites.rows for search in searches))
    bounds = running_total(column([len(search.choice) for search in searches])).tolist()

    def confirmed(round_number: int) -> Solution[Layout] | None:
        """One round. Its layout is freed before the next is made."""
        decisions = [Decisions(search.sites, search.choice) for search in searches]
        layout = lay_out(deleted_positions(code, decisions))
        targets, places = measure_sites(layout)
        distances = targets - places
        if bits == 32:
            targets, distances = sign_extend(targets, 32), sign_extend(distances, 32)
        facts = {
            search: Facts(targets[start:end], distances[start:end], search.sites.flexible, margin=0)
            for search, (start, end) in zip(searches, pairwise(bounds), strict=True)
        }
        return None if _revise(facts, round_number) else Solution(layout, decisions)

    return next(filter(None, map(confirmed, count())))


def _revise(facts: dict["_Search", Facts], round_number: int) -> bool:
    """Says whether a choice changed."""
    if round_number < FREE_ROUNDS:
        changes = [search.choose_best(known, is_guess=round_number == 0) for search, known in facts.items()]
        return any(changes)
    if not any(search.failing(known).any() for search, known in facts.items()):
        return False
    margin = 4 ** (round_number - FREE_ROUNDS + 1)
    for search, known in facts.items():
        gives_up = search.failing(known._replace(margin=margin)) | (margin > WIDEST_MARGIN)
        search.choice = np.where(gives_up, LONG, search.choice)
    return True


class _Search:
    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        self.choice = np.zeros(len(sites.rows), np.int64)
        self.offered = np.ones((len(sites.rules), len(sites.rows)), bool)

    def choose_best(self, facts: Facts, *, is_guess: bool) -> bool:
        """Says whether anything changed. A guess that fails is not held against its rule."""
        best = np.full(len(self.choice), LONG)
        for index, rule in reversed(list(enumerate(self.sites.rules))):
            applies = rule.applies(facts)
            if not is_guess:
                self.offered[index] &= applies | (self.choice != index)
            best[applies & self.offered[index]] = index
        changed = not np.array_equal(best, self.choice)
        self.choice = best
        return changed

    def failing(self, facts: Facts) -> Mask:
        failing = np.zeros(len(self.choice), bool)
        for index, rule in enumerate(self.sites.rules):
            failing |= (self.choice == index) & ~rule.applies(facts)
        return failing


def _without_obstacles(sites: Sites) -> Sites:
    free = flatnonzero(sites.obstacle == Reason.NONE)
    return sites._replace(rows=sites.rows[free], obstacle=sites.obstacle[free], flexible=sites.flexible[free])


def deleted_positions(code: Code, decisions: list[Decisions]) -> Column:
    positions = [
        code.position[sites.rows[choice == index]] + 4 * offset
        for sites, choice in decisions
        for index, rule in enumerate(sites.rules)
        for offset, step in enumerate(rule.steps)
        if step is DELETE
    ]
    return np.sort(join(positions))


def rewrite(code: Code, decisions: list[Decisions]) -> tuple[Bytes, Column]:
    """The type and the word of each row once the decisions are carried out. A deleted row has type 0."""
    types, words = code.type.copy(), code.word.copy()
    for sites, choice in decisions:
        for index, rule in enumerate(sites.rules):
            for offset, step in enumerate(rule.steps[: sites.relocations]):
                rows = sites.rows[choice == index] + offset
                types[rows] = step.type.number if step.type else 0
                words[rows] = step.word(code.word[rows], code.next_word[rows])
    return types, words
