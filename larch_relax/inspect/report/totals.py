"""Adding a report's sites up. Deleted NOPs count as a rule, so that every list has the same sum."""

import numpy as np

from larch_relax.columns import Column, column
from larch_relax.inspect.report.tables import InputSection, Outcome, PaddingTable, SiteTable
from larch_relax.tuples import NamedTuple

ALIGNMENT = "alignment"


class Total(NamedTuple):
    name: str
    sites: int
    bytes: int
    instructions: int
    loads: int


class Totals(NamedTuple):
    """The lists are biggest first."""

    deleted_bytes: int
    padding_reserved: int
    padding_kept: int
    by_rule: list[Total]
    by_object: list[Total]
    by_function: list[Total]
    left_long: dict[str, int]


def add_up(
    sites: SiteTable,
    paddings: PaddingTable,
    outcomes: list[Outcome],
    sections: list[InputSection],
    names: list[str],
) -> Totals:
    rules = [outcome.label for outcome in outcomes]
    per_outcome = np.array([(bool(item.label), *item.price) for item in outcomes], np.int64).reshape(-1, 4)
    cut = paddings.reserved - paddings.kept
    per_padding = np.column_stack([cut > 0, cut, cut // 4, np.zeros_like(cut)])
    amounts = np.concatenate([per_outcome[sites.outcome], per_padding])
    objects = [section.object for section in sections]

    left_long: dict[str, int] = {}
    for outcome, count in zip(outcomes, np.bincount(sites.outcome).tolist(), strict=True):
        if outcome.reason:
            left_long[outcome.reason] = left_long.get(outcome.reason, 0) + count
    return Totals(
        deleted_bytes=int(amounts[:, 1].sum()),
        padding_reserved=int(paddings.reserved.sum()),
        padding_kept=int(paddings.kept.sum()),
        by_rule=_sum_by(
            [*rules, ALIGNMENT], np.append(sites.outcome, np.full(len(cut), len(rules))), amounts
        ),
        by_object=_sum_by(objects, np.append(sites.section, paddings.section), amounts),
        by_function=_sum_by(names, np.append(sites.function, paddings.function), amounts),
        left_long=dict(sorted(left_long.items(), key=lambda pair: -pair[1])),
    )


def _sum_by(names: list[str], keys: Column, amounts: Column) -> list[Total]:
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    merged = column([numbers[name] for name in names])[keys]
    sums = column(np.column_stack([np.bincount(merged, part, len(numbers)) for part in amounts.T]))
    totals = [Total(name, *row) for name, row in zip(numbers, sums.tolist(), strict=True) if row[0]]
    return sorted(totals, key=lambda total: (-total.bytes, -total.sites, total.name))
