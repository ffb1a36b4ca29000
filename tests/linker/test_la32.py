"""The hazard programs and generated ones, run on a 32-bit CPU."""

import pytest

from tests.linker import la32
from tests.linker.linking import START, link
from tests.linker.programs import fault
from tests.linker.test_hazards import NAMES, object_for

machines = pytest.mark.parametrize("machine", la32.MACHINES)


def ending_of(source, options, folder):
    (folder / "program").write_bytes(link(source, options=options).image)
    return la32.run_on_board(folder / "program")


@machines
@pytest.mark.parametrize(
    ("options", "base"), [("", la32.BASES[0]), ("", la32.BASES[1]), ("--no-relax", la32.BASES[1])]
)
@pytest.mark.parametrize("name", NAMES)
def test_hazard_runs_right(name, options, base, machine, tmp_path):
    source = object_for(name, lambda path, relax: la32.assemble(path.read_text(), machine, relax=relax))
    ending = ending_of(source, f"--eh-frame-hdr -Ttext-segment={base:#x} {options}", tmp_path)
    assert (ending.cause, ending.a0) == (la32.SYSCALL, 0)


@machines
@pytest.mark.parametrize("seed", range(24))
def test_generated_program_runs_right(seed, machine, tmp_path):
    assert fault(seed, tmp_path, machine=machine) is None


def test_the_board_has_32_bits_and_reports_what_a_program_did(tmp_path):
    source = la32.assemble(f"{START} li.w $a0, 7; li.w $s8, 9; .word 0x108000  # add.d\nsyscall 0\n", "la32")
    no_such_instruction = 0xD
    assert ending_of(source, "-Ttext=0x400000", tmp_path) == (no_such_instruction, 0x400008, 7, 9)


def test_an_instruction_beyond_la32r_is_noticed(tmp_path):
    (tmp_path / "a.o").write_bytes(la32.assemble("pcaddi $a0, 0; nop\n", "la32"))
    assert la32.beyond_la32r(tmp_path / "a.o") == ["pcaddi"]
