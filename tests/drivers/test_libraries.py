"""Shared libraries, and how programs bind to them."""

import pytest

from tests.drivers.toolchains import EXECUTABLES, SOURCES, dynamic_tags, execute, exported, needed, readelf

COUNTER = SOURCES / "counter.c"
COUNTER_MAIN = SOURCES / "counter_main.c"
VERSIONS_MAIN = SOURCES / "versions_main.c"
PAIRS = {
    "counter": (COUNTER, [COUNTER_MAIN]),
    "thrower": (SOURCES / "thrower.cc", [SOURCES / "thrower_main.cc", "-lstdc++"]),
    "tls": (SOURCES / "tls.c", [SOURCES / "tls_main.c", "-pthread"]),
    "ifunc": (SOURCES / "ifunc.c", [SOURCES / "ifunc_main.c"]),
}


def run_pair(name, builds_library, builds_program, *program_options):
    library, program = PAIRS[name]
    readelf(builds_library.library(name, library), "--all")
    execute(builds_program.program(*program, f"-l{name}", *program_options))


def release(cc, number):
    script = f"-Wl,--version-script={SOURCES}/versions{number}.map"
    return cc.library("versions", SOURCES / "versions.c", f"-DRELEASE={number}", script)


@pytest.mark.parametrize("kind", ["pie", "no-pie"])
@pytest.mark.parametrize("name", ["counter", "thrower", "ifunc"])
def test_program_with_library(cc, name, kind):
    run_pair(name, cc, cc, *EXECUTABLES[kind])


@pytest.mark.parametrize("name", PAIRS)
def test_our_library_in_a_gnu_program(gcc, gnu, name):
    run_pair(name, gcc, gnu)


@pytest.mark.parametrize("name", PAIRS)
def test_gnu_library_in_our_program(gcc, gnu, name):
    run_pair(name, gnu, gcc)


@pytest.mark.parametrize("dialect", ["trad", "desc"])
def test_dlopen(cc, dialect):
    cc.library("plugin", SOURCES / "plugin.c", f"-mtls-dialect={dialect}")
    execute(cc.program(SOURCES / "plugin_host.c", "-rdynamic"))


def test_symbols_are_exported_only_on_request(gcc):
    assert "host_value" not in exported(gcc.program(SOURCES / "plugin_host.c"))
    assert "host_value" in exported(gcc.program(SOURCES / "plugin_host.c", "-Wl,--export-dynamic"))


@pytest.mark.parametrize("relax", ["-mrelax", "-mno-relax"])
def test_copy_relocations(clang, relax):
    clang.library("counter", COUNTER)
    direct = ("-fdirect-access-external-data", *EXECUTABLES["no-pie"])
    program = clang.program(COUNTER_MAIN, "-lcounter", relax, *direct)
    assert "R_LARCH_COPY" in readelf(program, "--relocs")
    execute(program)


@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_only_lazy_binding_survives_a_missing_function_that_is_never_called(cc, binding):
    present = "int used(void) { return 0; }"
    main = "int used(void), unused(void); int main(int n, char **v) { return n > 1 ? unused() : used(); }"
    cc.library("some", cc.source("some.c", present + "int unused(void) { return 1; }"))
    program = cc.program(cc.source("main.c", main), "-lsome", f"-Wl,-z,{binding}")
    execute(program)
    cc.library("some", cc.source("some.c", present))
    result = execute(program, check=False)
    assert (result.returncode == 0) == (binding == "lazy")
    assert ("undefined symbol: unused" in result.stderr) == (binding == "now")


@pytest.mark.parametrize(
    ("options", "seen"),
    [((), "PPLL"), (("-Wl,-Bsymbolic",), "LLLL"), (("-Wl,-Bsymbolic-functions",), "LPLL")],
)
def test_preemption_and_visibility(cc, options, seen):
    library = cc.library("preempt", SOURCES / "preempt.c", SOURCES / "preempt_definitions.c", *options)
    assert exported(library) == {"report", "data", "function", "protected_function"}
    assert execute(cc.program(SOURCES / "preempt_main.c", "-lpreempt")).stdout == seen


def test_old_program_keeps_its_version_of_a_symbol(cc):
    release(cc, 1)
    program = cc.program(VERSIONS_MAIN, "-lversions")
    library = release(cc, 2)
    assert execute(program).stdout == "1"
    assert exported(library) - {"V1", "V2"} == {"answer", "added_later"}
    listing = readelf(library, "--dyn-syms", "--version-info")
    for expected in ("answer@V1", "answer@@V2", "added_later@@V2", "Parent 1: V1"):
        assert expected in listing


def test_new_program_needs_the_default_version(cc):
    release(cc, 2)
    program = cc.program(VERSIONS_MAIN, "-lversions")
    assert execute(program).stdout == "2"
    release(cc, 1)
    assert "version `V2' not found" in execute(program, check=False).stderr


def test_program_may_ask_for_an_older_version(cc):
    release(cc, 2)
    assert execute(cc.program(VERSIONS_MAIN, "-DPINNED", "-lversions")).stdout == "1"


def test_versions_agree_with_gnu_both_ways(gcc, gnu):
    for builds_library, builds_program in ((gcc, gnu), (gnu, gcc)):
        release(builds_library, 2)
        assert execute(builds_program.program(VERSIONS_MAIN, "-lversions")).stdout == "2"


@pytest.mark.parametrize("style", ["gnu", "sysv", "both"])
def test_hash_styles(gcc, style):
    """Enough names that buckets have chains; the loader must find every one."""
    names = [f"f{number}" for number in range(300)]
    definitions = "".join(f"int {name} = 1;" for name in names)
    main = f"extern int {', '.join(names)}; int main(void) {{ return {' + '.join(names)} != 300; }}"
    library = gcc.library("many", gcc.source("many.c", definitions), f"-Wl,--hash-style={style}")
    assert bool(dynamic_tags(library, "DT_GNU_HASH")) == (style != "sysv")
    assert bool(dynamic_tags(library, "DT_HASH")) == (style != "gnu")
    execute(gcc.program(gcc.source("main.c", main), "-lmany", f"-Wl,--hash-style={style}"))


def test_soname_is_what_the_program_asks_for(gcc):
    library = gcc.library("counter", COUNTER, "-Wl,-soname,libcounter.so.1")
    program = gcc.program(COUNTER_MAIN, "-lcounter")
    assert needed(program)[0] == "libcounter.so.1"
    library.rename(library.with_name("libcounter.so.1"))
    execute(program)


@pytest.mark.parametrize(("option", "tag"), [("enable", "runpath"), ("disable", "rpath")])
def test_rpath(gcc, option, tag):
    (gcc.folder / "lib").mkdir()
    gcc.build("lib/libcounter.so", "-shared", "-fPIC", COUNTER)
    paths = "-Wl,-rpath,$ORIGIN/none,-rpath=$ORIGIN/lib"
    program = gcc.build("program", COUNTER_MAIN, "-Llib", "-lcounter", paths, f"-Wl,--{option}-new-dtags")
    (entry,) = dynamic_tags(program, f"DT_{tag.upper()}")
    assert getattr(entry, tag) == "$ORIGIN/none:$ORIGIN/lib"
    execute(program)


@pytest.mark.parametrize("option", ["-Wl,--no-undefined", "-Wl,-z,defs"])
def test_no_undefined(gcc, option):
    gcc("-c", "-fPIC", COUNTER)
    message = gcc.refusal("-shared", "counter.o", option)
    assert "step" in message
    assert "counter.o" in message


def test_program_that_lacks_what_its_library_needs_is_refused(gcc):
    gcc.library("counter", COUNTER)
    main = gcc.source("main.c", "int count(void); int main(void) { return count(); }")
    assert "step" in gcc.refusal(main, "-lcounter")
    assert "libcounter.so" in needed(gcc.program(main, "-lcounter", "-Wl,--allow-shlib-undefined"))
