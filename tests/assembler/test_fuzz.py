import random

import pytest

from tests.assembler.fuzzing import KINDS, is_accepted


@pytest.mark.parametrize("kind", KINDS)
def test_any_input_gives_an_object_or_a_message(kind):
    rng = random.Random(8)
    outcomes = [is_accepted(rng, KINDS[kind](rng)) for _ in range(500)]
    assert 25 < sum(outcomes) < 475
