"""The share of each function, input section and object in the code's size, savings and padding."""

import numpy as np

from larch_relax.columns import Column, column
from larch_relax.inspect.report.tables import FunctionTable, Outcome, PaddingTable, SiteTable
from larch_relax.tuples import NamedTuple


class Shares(NamedTuple):
    size: Column
    """In the output, with the NOPs that were kept but without the gaps."""
    saved_bytes: Column
    saved_loads: Column
    padding_reserved: Column
    padding_kept: Column
    gap_bytes: Column
    folded_bytes: Column
    sites: Column
    left_long: Column

    def summed_by(self, groups: Column, count: int) -> "Shares":
        return Shares(*(_sums(groups, amounts, count) for amounts in self))


def share_out(
    functions: FunctionTable, sites: SiteTable, paddings: PaddingTable, outcomes: list[Outcome]
) -> Shares:
    """By function."""
    count, is_folded = len(functions.section), functions.folded_into >= 0

    def over_sites(of_each_outcome: list[int]) -> Column:
        return _sums(sites.function, column(of_each_outcome)[sites.outcome], count)

    reserved, kept = (_sums(paddings.function, part, count) for part in (paddings.reserved, paddings.kept))
    saved = over_sites([outcome.price.bytes for outcome in outcomes]) + reserved - kept
    return Shares(
        size=np.where(is_folded, 0, functions.input_bytes - saved),
        saved_bytes=saved,
        saved_loads=over_sites([outcome.price.loads for outcome in outcomes]),
        padding_reserved=reserved,
        padding_kept=kept,
        gap_bytes=functions.gap_bytes,
        folded_bytes=functions.input_bytes * is_folded,
        sites=over_sites([1] * len(outcomes)),
        left_long=over_sites([bool(outcome.reason) for outcome in outcomes]),
    )


def _sums(groups: Column, amounts: Column, count: int) -> Column:
    return column(np.bincount(groups, amounts, count))
