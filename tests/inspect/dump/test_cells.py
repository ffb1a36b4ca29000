import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from larch_relax.inspect.dump.cells import decimal, hexadecimal, join, right_aligned, texts


@given(st.lists(st.tuples(st.integers(-(1 << 63), (1 << 63) - 1), st.text(max_size=300))))
def test_columns_are_formatted_as_python_formats_rows(rows):
    numbers, words = np.array([number for number, _ in rows], np.int64), texts(word for _, word in rows)
    cells = join(
        hexadecimal(numbers), "é", words, right_aligned(decimal(numbers), 5), hexadecimal(numbers, 16)
    )
    unsigned = [(number % (1 << 64), word) for number, word in rows]
    assert cells.pool.tobytes().decode() == "".join(f"{n:x}é{word}{n:5}{n:016x}" for n, word in unsigned)
