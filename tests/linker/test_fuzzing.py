import pytest

from tests.linker.fuzzing import KINDS, fault


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_input_is_linked_or_refused(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [found for seed in range(150) if (found := fault(kind, seed))] == []
