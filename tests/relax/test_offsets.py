import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from larch_relax.relax.offsets import OffsetMap


@given(
    stretches=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=6),
    unit=st.sampled_from([1, 4]),
)
def test_agrees_with_deleting_from_a_list(stretches, unit):
    is_kept, starts = [], []
    for kept, cut in stretches:
        is_kept += [True] * kept * unit
        starts.append(len(is_kept))
        is_kept += [False] * cut * unit
    is_kept += [True] * 9
    cuts = OffsetMap(np.array(starts, np.int64), np.array([cut * unit for _, cut in stretches], np.int64))
    offsets, survivors = np.arange(len(is_kept)), np.flatnonzero(is_kept).tolist()
    # The first questions are searched for, and the later ones looked up.
    assert [cuts.moved(np.array([at]))[0] for at in offsets[::-1]] == [
        sum(is_kept[:at]) for at in offsets[::-1]
    ]
    assert cuts.moved(np.array([-9, -1])).tolist() == [-9, -1]
    assert cuts.moved(offsets).tolist() == [sum(is_kept[:offset]) for offset in offsets]
    assert (~cuts.is_deleted(offsets)).tolist() == is_kept
    assert cuts.apply(offsets.astype(np.uint8)).tolist() == survivors
