import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from larch_relax.columns import SortedColumn, column, number_distinct

CROWDED_OR_SPARSE = st.one_of(st.integers(0, 40), st.integers(0, 1 << 40))


@given(st.lists(CROWDED_OR_SPARSE), st.lists(st.integers(-(1 << 63), (1 << 63) - 1)))
def test_a_sorted_column_agrees_with_binary_search(numbers, others):
    numbers = column(sorted(numbers))
    searched, limits = SortedColumn(numbers), np.concatenate([numbers - 1, numbers, column(others)])
    expected = np.searchsorted(numbers, limits, "right").tolist()
    assert [searched.count_up_to(column([limit]))[0] for limit in limits] == expected
    assert searched.count_up_to(limits).tolist() == expected


@given(st.lists(st.integers(-3, 3), max_size=300))
def test_distinct_keys_are_numbered_in_order(keys):
    firsts, numbers = number_distinct(column(keys))
    ordered = sorted(set(keys))
    assert firsts.tolist() == [keys.index(key) for key in ordered]
    assert numbers.tolist() == [ordered.index(key) for key in keys]
