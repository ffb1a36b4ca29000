import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from larch_relax.arch import relocations as r
from larch_relax.relax.patching import patch, read_uleb128


@given(length=st.integers(1, 8), plus=st.integers(0, 1 << 62), minus=st.integers(0, 1 << 62))
def test_uleb128_keeps_its_length_and_wraps(length, plus, minus):
    data = np.array([0x80] * (length - 1) + [0, 0x5A], np.uint8)
    at = np.array([0])
    patch(data, r.ADD_ULEB128, at, np.array([plus]))
    patch(data, r.SUB_ULEB128, at, np.array([-minus]))
    values, lengths = read_uleb128(data, at)
    assert (values[0], lengths[0], data[-1]) == ((plus - minus) % (1 << 7 * length), length, 0x5A)


def test_six_bit_field_leaves_the_opcode():
    data = np.array([0x7F], np.uint8)
    patch(data, r.ADD6, np.array([0, 0]), np.array([1, 2]))
    assert data.tolist() == [0x42]
