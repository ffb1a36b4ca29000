from hypothesis import given
from hypothesis import strategies as st

from larch_relax.columns import column
from larch_relax.relax.padding import Alignments, plan_padding

BOUNDARIES = st.sampled_from([1, 2, 4, 8, 16, 32, 64, 4096, 1 << 32])
STOPS = st.lists(st.tuples(st.integers(0, 99), BOUNDARIES, st.sampled_from([0, 0, 0, 1, 8, 15, 100])))


@given(st.integers(0, (1 << 64) - 1), STOPS)
def test_padding_agrees_with_taking_one_alignment_after_another(start, stops):
    address, expected = start, []
    for gap, boundary, max_bytes in stops:
        needed = -(address + gap) % boundary
        expected.append(0 if 0 < max_bytes < needed else needed)
        address += gap + expected[-1]
    gaps, boundaries, limits = column(stops).reshape(-1, 3).T
    assert plan_padding(start, gaps, Alignments(boundaries, limits)).tolist() == expected
