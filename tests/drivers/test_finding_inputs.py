"""Libraries are found, and kept or dropped, as GNU ld would."""

import pytest

from tests.drivers.toolchains import execute, needed
from tests.tools import TRIPLE, run

SHARED, STATIC = 1, 2


@pytest.fixture
def main(gnu):
    """An object whose exit status tells whether it got libvalue.so or libvalue.a. Nothing needs libidle."""
    gnu.library("value", gnu.source("value.c", f"int value(void) {{ return {SHARED}; }}"))
    gnu.library("idle", gnu.source("idle.c", "int idle;"))
    gnu("-c", gnu.source("value.c", f"int value(void) {{ return {STATIC}; }}"))
    run(f"{TRIPLE}-ar", "rcs", "libvalue.a", "value.o", cwd=gnu.folder)
    return gnu.build("main.o", "-c", gnu.source("main.c", "int value(void); int main() { return value(); }"))


def status(program):
    return execute(program, check=False).returncode


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ("-lvalue", SHARED),
        ("-l:libvalue.a", STATIC),
        ("-Wl,--library=value", SHARED),
        ("-Wl,-Bstatic,-lvalue,-Bdynamic", STATIC),
        ("-Wl,--push-state,-Bstatic,-lvalue,--pop-state", STATIC),
        ("-Wl,--push-state,-Bstatic,--pop-state,-lvalue", SHARED),
    ],
)
def test_shared_or_static(gcc, main, options, found):
    assert status(gcc.program(main, options)) == found


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--as-needed,-lidle", False),
        ("--no-as-needed,-lidle", True),
        ("--as-needed,--push-state,--no-as-needed,-lidle,--pop-state", True),
        ("--as-needed,--push-state,--no-as-needed,--pop-state,-lidle", False),
    ],
)
def test_as_needed(gcc, main, options, kept):
    libraries = needed(gcc.program(main, f"-Wl,{options}", "-lvalue"))
    assert "libvalue.so" in libraries
    assert ("libidle.so" in libraries) == kept


def test_earlier_folder_wins_even_with_only_an_archive(gcc, main):
    (gcc.folder / "first").mkdir()
    (gcc.folder / "libvalue.a").rename(gcc.folder / "first/libvalue.a")
    gcc(main, "-Lfirst", "-L.", "-lvalue", "-o", "program")
    assert status(gcc.folder / "program") == STATIC


def test_text_script_stands_in_for_a_library(gcc, main):
    gcc.source("libboth.so", "/* As libc.so does. */\nGROUP ( libvalue.a AS_NEEDED ( -lidle ) )")
    program = gcc.program(main, "-Wl,--no-as-needed", "-lboth")
    assert status(program) == STATIC
    assert "libidle.so" not in needed(program)


def test_sysroot_prefixes_folders_and_the_paths_in_its_scripts(gcc, main):
    inside = gcc.folder / "root/opt/lib"
    inside.mkdir(parents=True)
    (gcc.folder / "libvalue.a").rename(inside / "real.a")
    (inside / "librooted.so").write_text("INPUT(/opt/lib/real.a)\n")
    options = f"-Wl,--sysroot={gcc.folder}/root,-L=/opt/lib,-lrooted"
    assert "value" in run(f"{TRIPLE}-nm", "-U", gcc.library("out", main, "-nostdlib", options)).stdout


def test_missing_library_is_named(gcc, main):
    assert "-labsent" in gcc.refusal(main, "-labsent")
