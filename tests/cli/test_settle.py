import json

import pytest
from click.testing import CliRunner

import larch_relax
from larch_relax.cli.main import main
from tests.inspect.programs import save, text, with_header
from tests.tools import run

SOURCE = with_header(text("break 1; break 2; .p2align 4; bl f"), ".text", sh_addralign=4)


@pytest.fixture
def settle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.o", SOURCE)
    return lambda *arguments: CliRunner().invoke(main, ["settle", *arguments], catch_exceptions=False)


def test_summary(settle, tmp_path):
    assert settle("a.o", "-o", "b.o").stdout == (
        "b.o: deleted 4 bytes of padding, raised the alignment of 1 section\n"
        "Removed: 1 relocation\n"
        "          1  R_LARCH_ALIGN\n"
        "Remaining for a loader: 1 relocation\n"
        "          1  R_LARCH_B26\n"
    )
    assert settle("b.o", "-o", "c.o").stdout.startswith("c.o: nothing to settle\n")
    assert (
        (tmp_path / "c.o").read_bytes() == (tmp_path / "b.o").read_bytes() == larch_relax.settle(SOURCE).data
    )


def test_quiet_and_json(settle):
    assert settle("a.o", "-o", "b.o", "-q").stdout == ""
    assert json.loads(settle("a.o", "-o", "b.o", "--json").stdout) == {
        "version": 1,
        "deleted_bytes": 4,
        "raised_alignments": 1,
        "removed": {"R_LARCH_ALIGN": 1},
        "remaining": {"R_LARCH_B26": 1},
        "for_loader": {"R_LARCH_B26": 1},
        "in_debug": {},
    }


def test_debug_sections_are_listed_apart(settle, tmp_path):
    save(tmp_path / "g.o", text("bl f; .section .debug_info; .word x"))
    assert settle("g.o", "-o", "b.o").stdout.endswith(
        "Remaining for a loader: 1 relocation\n"
        "          1  R_LARCH_B26\n"
        "Remaining in debug sections: 1 relocation\n"
        "          1  R_LARCH_32\n"
    )


def test_in_place_keeps_the_mode_and_leaves_settled_files_alone(settle, tmp_path):
    first, second = tmp_path / "a.o", save(tmp_path / "b.o", larch_relax.settle(SOURCE).data)
    first.chmod(0o750)
    before = second.stat()
    assert settle("--in-place", "-q", "a.o", "b.o").exit_code == 0
    assert (first.read_bytes(), first.stat().st_mode & 0o777) == (second.read_bytes(), 0o750)
    assert (second.stat().st_ino, second.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_in_place_refuses_a_thin_archive(settle, tmp_path):
    run("llvm-ar-22", "rcT", "thin.a", "a.o", cwd=tmp_path)
    assert "settle its members" in settle("-i", "thin.a").stderr


@pytest.mark.parametrize("arguments", ["a.o", "a.o -i -o b.o", "a.o a.o -o b.o", "a.o a.o -i --json"])
def test_wrong_usage(settle, arguments):
    assert settle(*arguments.split()).exit_code == 2


def test_empty_archive(settle, tmp_path):
    save(tmp_path / "lib.a", b"!<arch>\n")
    assert settle("lib.a", "-o", "out.a").stdout == "out.a: nothing to settle\nNo relocations remain\n"


def test_never_overwrites_an_input(settle, tmp_path):
    assert "would overwrite the input" in settle("a.o", "-o", "./a.o").stderr
    run("llvm-ar-22", "rcT", "thin.a", "a.o", cwd=tmp_path)
    assert "would overwrite the input" in settle("thin.a", "-o", "a.o").stderr
    assert (tmp_path / "a.o").read_bytes() == SOURCE


def test_failure_leaves_the_old_output(settle, tmp_path):
    save(tmp_path / "bad.o", text(".reloc ., R_LARCH_ALIGN, 4; ret"))
    output = save(tmp_path / "out.o", b"old")
    result = settle("bad.o", "-o", "out.o")
    assert (result.exit_code, output.read_bytes()) == (1, b"old")
    assert result.stderr.startswith("bad.o:(.text+0x0): error: its 4 bytes of padding")
