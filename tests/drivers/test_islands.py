"""Normal-model C++ calls and throws across 300 MiB, on real glibc. The benchmark fills that gap with code."""

import pytest

from tests.drivers.toolchains import EXECUTABLES, elf, execute
from tests.tools import FIXTURES

SOURCES = FIXTURES / "islands"
STEPS = '.section .step1, "axR"\nret\n.section .step2, "axR"\nret\n.section .note.GNU-stack'
SMALLEST = (
    "-ffunction-sections",
    "-Wl,--gc-sections,--icf=safe,--drop-padding,--print-icf-sections,-Map=map",
)


@pytest.mark.parametrize(
    ("kind", "options"), [("static", ()), ("pie", ()), ("shared", ()), ("static", SMALLEST)]
)
def test_calls_and_exceptions_cross_300_mib(gcc, kind, options):
    base = 0x120000000 if kind == "static" else 0
    starts = {".step1": 100, ".step2": 200, ".far": 300}
    arguments = [f"-Wl,--section-start={name}={base + (at << 20):#x}" for name, at in starts.items()]
    arguments += ["-mcmodel=normal", gcc.source("steps.s", STEPS), SOURCES / "main.cc", SOURCES / "far.cc"]
    arguments += [SOURCES / "registers.s", "-lstdc++", *options]
    if kind == "shared":
        linked = gcc.library("far", *arguments)
        program = gcc.program("-lfar")
    else:
        linked = program = gcc.program(*EXECUTABLES[kind], *arguments)
    assert execute(program).stdout == (SOURCES / "expected.txt").read_text()
    names = {symbol.name for symbol in elf(linked).get_section_by_name(".symtab").iter_symbols()}
    assert {"there.island", "back.island", "__cxa_throw.island", "strlen.island"} <= names
