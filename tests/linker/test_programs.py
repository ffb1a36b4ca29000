"""A few of the generated programs; tests/linker/programs.py says how to run thousands."""

import pytest

from tests.linker.programs import build, fault, generate
from tests.tools import qemu


@pytest.mark.parametrize("seed", range(60))
def test_generated_program_runs_right(seed, tmp_path):
    assert fault(seed, tmp_path) is None


@pytest.mark.parametrize("seed", range(60, 80))
def test_generated_program_runs_right_when_shrunk(seed, tmp_path):
    assert fault(seed, tmp_path, ["--icf=safe", "--drop-padding"]) is None


def test_a_seed_always_gives_the_same_program():
    assert generate(1) == generate(1) != generate(2)


def test_a_program_notices_a_wrong_value(tmp_path):
    program = generate(0)
    for unit in program.units:
        unit.lines = [
            line.replace(".4byte ", ".4byte 1 + ") if "datum" in line else line for line in unit.lines
        ]
    assert qemu(build(program, tmp_path), check=False, text=False).returncode == 1
