"""Each kind of executable, in each code model, runs on real glibc."""

import pytest

from tests.drivers.toolchains import EXECUTABLES, SOURCES, elf, execute, readelf

HELLO = SOURCES / "hello.c"
THROWER = [SOURCES / "thrower_main.cc", SOURCES / "thrower.cc", "-lstdc++"]


@pytest.mark.parametrize("kind", EXECUTABLES)
def test_executable_runs_and_is_of_its_kind(cc, kind):
    program = cc.build("hello", HELLO, *EXECUTABLES[kind])
    assert execute(program).stdout == "hello world\n"
    assert elf(program)["e_type"] == ("ET_DYN" if kind in ("pie", "static-pie") else "ET_EXEC")
    listing = readelf(program, "--all")
    assert ("program interpreter" in listing) == (kind in ("pie", "no-pie"))
    assert "RWE" not in listing
    assert "TEXTREL" not in listing


@pytest.mark.parametrize("output", [("-fPIE", "-pie"), ("-fno-pie", "-no-pie"), ("-fPIC", "-shared")])
def test_dynamic_outputs_are_relaxed(cc, output):
    cc.build("hello.o", "-c", HELLO, "-mcmodel=medium", output[0])
    relaxed, plain = (
        elf(cc.build("out", "hello.o", output[1], option)).get_section_by_name(".text")["sh_size"]
        for option in ("-Wl,--relax", "-Wl,--no-relax")
    )
    assert relaxed < plain


@pytest.mark.parametrize("kind", ["pie", "static"])
@pytest.mark.parametrize("model", ["normal", "medium", "extreme"])
def test_code_models(cc, model, kind):
    program = cc.build("hello", HELLO, f"-mcmodel={model}", *EXECUTABLES[kind])
    assert execute(program).stdout == "hello world\n"


def test_extreme_model_reaches_data_beyond_four_gibibytes(cc):
    source = '__attribute__((section(".far"))) int far = 7; int main(void) { return far - 7; }'
    placed = "-Wl,--section-start=.far=0x380000800"
    program = cc.build("far", cc.source("far.c", source), "-mcmodel=extreme", placed, *EXECUTABLES["no-pie"])
    assert elf(program).get_section_by_name(".far")["sh_addr"] == 0x380000800
    execute(program)


@pytest.mark.parametrize("kind", ["static", "static-pie"])
def test_exception_in_a_static_program(cc, kind):
    execute(cc.build("thrower", *THROWER, *EXECUTABLES[kind]))


@pytest.mark.parametrize("kind", EXECUTABLES)
def test_ifunc_in_an_executable(cc, kind):
    execute(cc.build("ifunc", SOURCES / "ifunc_main.c", SOURCES / "ifunc.c", *EXECUTABLES[kind]))


@pytest.mark.parametrize(("option", "state"), [("relro", "protected"), ("norelro", "writable")])
@pytest.mark.parametrize("kind", ["pie", "static-pie"])
def test_relro(gcc, kind, option, state):
    program = gcc.build("relro", SOURCES / "relro.c", f"-Wl,-z,{option}", *EXECUTABLES[kind])
    assert execute(program).stdout == state


@pytest.mark.parametrize("kind", ["pie", "static-pie"])
def test_packed_relative_relocations(cc, kind):
    program = cc.build("pointers", SOURCES / "pointers.c", "-Wl,-z,pack-relative-relocs", *EXECUTABLES[kind])
    execute(program)
    listing = readelf(program, "--dynamic", "--relocs")
    assert "(RELR)" in listing
    assert listing.count("R_LARCH_RELATIVE") < 10


@pytest.mark.parametrize("output", ["-pie", "-shared"])
def test_absolute_code_in_position_independent_output_names_the_object_to_rebuild(gcc, output):
    source = ".globl main\nmain: la.abs $a0, value\nret\n.data\n.globl value\nvalue: .word 0"
    gcc("-c", gcc.source("absolute.s", source))
    message = gcc.refusal("absolute.o", output)
    assert "absolute.o" in message
    assert "value" in message
    assert "-fPI" in message
