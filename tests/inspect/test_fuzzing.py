import pytest

from tests.inspect.fuzzing import TARGETS, attempt


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_is_handled_or_refused(target):
    accepted = [attempt(target, seed) for seed in range(400)]
    assert 40 < sum(accepted) < 390
