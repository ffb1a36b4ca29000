import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from larch_relax.columns import (
    Lists,
    SortedColumn,
    column,
    flatnonzero,
    number_distinct,
    select,
    steps_from,
    steps_to,
)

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


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), max_size=6))
def test_lists_end_to_end_behave_as_nested_ones(nested):
    lists = Lists.of(list(map(column, nested)))

    def plain(lists):
        return [own.tolist() for own in lists]

    assert plain(lists) == nested
    assert plain(lists.only(np.arange(10) < 5)) == [[item for item in own if item < 5] for own in nested]
    assert plain(lists.take(np.arange(len(nested))[::-1])) == nested[::-1]
    assert lists.firsts.tolist() == [own[0] for own in nested if own]
    assert lists.reduce(np.maximum, lists.items, -1).tolist() == [max(own, default=-1) for own in nested]


@pytest.mark.parametrize("size", [0, 1, 2, 50])
def test_the_quick_helpers_give_what_numpy_gives(size):
    values, others = np.random.default_rng(size).integers(-9, 9, (2, size))
    tests, choices = [values > 4, values > 0, others < 0], [others, 7, True]
    assert select(tests, choices, values).tolist() == np.select(tests, choices, values).tolist()
    assert flatnonzero(values > 0).tolist() == np.flatnonzero(values > 0).tolist()
    assert steps_from(3, values).tolist() == np.diff(values, prepend=3).tolist()
    assert steps_to(values, 3).tolist() == np.diff(values, append=3).tolist()
