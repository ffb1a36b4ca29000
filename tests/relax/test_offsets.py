import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from larch_relax.relax.offsets import IndexedOffsetMap, OffsetMap


@pytest.mark.parametrize("kind", [OffsetMap, IndexedOffsetMap])
@given(
    stretches=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=6),
    unit=st.sampled_from([1, 4]),
)
def test_agrees_with_deleting_from_a_list(kind, stretches, unit):
    is_kept, starts = [], []
    for kept, cut in stretches:
        is_kept += [True] * kept * unit
        starts.append(len(is_kept))
        is_kept += [False] * cut * unit
    is_kept += [True] * 9
    cuts = kind(np.array(starts, np.int64), np.array([cut * unit for _, cut in stretches], np.int64))
    offsets, survivors = np.arange(len(is_kept)), np.flatnonzero(is_kept).tolist()
    assert cuts.moved(offsets).tolist() == [sum(is_kept[:offset]) for offset in offsets]
    assert (~cuts.is_deleted(offsets)).tolist() == is_kept
    assert cuts.apply(offsets.astype(np.uint8)).tolist() == survivors
