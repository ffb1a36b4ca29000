"""The solver against a layout that is as hostile as any can be."""

import numpy as np
import pytest

from larch_relax.relax.code import Code
from larch_relax.relax.patterns import Sites
from larch_relax.relax.reasons import Reason
from larch_relax.relax.rules import PAIR_TO_PCADDI
from larch_relax.relax.solver import LONG, solve

FARTHEST = PAIR_TO_PCADDI.reach.high & -4


def solve_with(count, distances_of):
    """`distances_of` takes the mask of the sites that are short. Gives it, and the number of layouts."""
    rows, layouts = np.arange(count), []
    code = Code._make([8 * rows] * len(Code._fields))
    sites = Sites((PAIR_TO_PCADDI,), rows, np.full(count, Reason.NONE), np.ones(count, bool), 2, 2)

    def lay_out(deleted):
        layouts.append(np.isin(8 * rows + 4, deleted))
        return layouts[-1]

    solution = solve(code, [sites], 64, lay_out, lambda _: lambda short: (distances_of(short), 0 * rows))
    assert (solution.layout == (solution.decisions[0].choice != LONG)).all()
    assert (distances_of(solution.layout)[solution.layout] <= FARTHEST).all()
    return solution.layout, len(layouts)


@pytest.mark.parametrize("count", [5, 100, 100_000])
def test_a_chain_of_dominoes_falls_in_few_rounds(count):
    """Each site that grows long pushes just one more out of range. The last is never near the edge."""

    def distances(short):
        return np.append(FARTHEST + 4 * (1 + (~short).sum() - np.arange(count)), 64)

    short, layouts = solve_with(count + 1, distances)
    assert short.tolist() == [False] * count + [True]
    assert layouts < 30


def test_a_site_that_is_in_range_only_while_long_stays_long():
    short, layouts = solve_with(1, lambda short: FARTHEST + 4 * short)
    assert not short.any() and layouts < 10
