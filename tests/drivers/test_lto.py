"""Link-time optimisation with the real plugins of GCC and LLVM. Every program is run."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest

import larch_relax
from larch_relax.elf.archive_writer import NewMember, write_archive
from tests.drivers.toolchains import GCC, SOURCES, Toolchain, elf, execute, exported, needed, readelf
from tests.resident.sites import Site
from tests.tools import LARCH_RELAX, TRIPLE, larch, need, run

MODES = {"gcc": ("gcc", "-flto"), "clang": ("clang", "-flto"), "thin": ("clang", "-flto=thin")}
MAIN = "int twice(int); int main(int count, char **words) { return twice(count) - 2; }"
TWICE = "int twice(int x) { return 2 * x; } int unused(void) { return 7; }"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """No link, however it ends, may leave a file here."""
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def with_lto(request, mode):
    name, option = MODES[mode]
    plain = request.getfixturevalue(name)
    return Toolchain((*plain.driver, option), plain.folder)


@pytest.fixture(params=MODES)
def lto(request):
    return with_lto(request, request.param)


@pytest.fixture(params=["gcc", "clang"])
def full(request):
    return with_lto(request, request.param)


@pytest.fixture
def gcc_lto(request):
    return with_lto(request, "gcc")


def compiled(cc, name, text, *options):
    """The name of the object."""
    output = name.partition(".")[0] + ".o"
    cc.build(output, "-c", "-fPIC", cc.source(name, text), *options)
    return output


def plain(cc, name, text, *options):
    return compiled(cc, name, text, "-fno-lto", *options)


def archive(cc, name, *members, flags="rc"):
    ar = f"{TRIPLE}-gcc-ar" if cc.driver[0] == GCC[0] else "llvm-ar-22"
    run(ar, flags, name, *members, cwd=cc.folder)
    return name


def symbols(path):
    table = elf(path).get_section_by_name(".symtab")
    return {each.name: each for each in table.iter_symbols() if each["st_shndx"] != "SHN_UNDEF"}


def link_arguments(cc, *arguments):
    """What the driver would pass to its linker, and the environment that GCC's plugin needs."""
    lines = cc("-###", "-O2", *arguments).stderr.splitlines()
    environment = dict(line.split("=", 1) for line in lines if re.match("COLLECT_|COMPILER_PATH", line))
    words = shlex.split(next(line for line in reversed(lines) if "-plugin" in line and line[0] == " "))[1:]
    return [re.sub("-fresolution=.*", "-fresolution=resolutions", word) for word in words], environment


def test_calls_are_inlined_across_files_and_unused_code_goes(lto):
    program = lto.program(compiled(lto, "main.c", MAIN), compiled(lto, "twice.c", TWICE), "-Wl,-Map,map")
    execute(program)
    assert "unused" not in symbols(program)
    assert "twice" not in run(f"{TRIPLE}-objdump", "--disassemble=main", program).stdout
    assert "larch-lto-" not in (lto.folder / "map").read_text()


def test_fat_objects_are_optimised_too(full):
    objects = [compiled(full, *file, "-ffat-lto-objects") for file in (("m.c", MAIN), ("t.c", TWICE))]
    execute(program := full.program(*objects))
    assert "unused" not in symbols(program)


@pytest.mark.parametrize("index", ["own", "thin", "none", "without bytecode"])
def test_bytecode_in_an_archive(full, index):
    idle = "int missing(void); __attribute__((constructor)) void start(void) { missing(); }"
    members = compiled(full, "idle.c", idle), compiled(full, "twice.c", TWICE)
    if index == "without bytecode":
        names = [b"__gnu_lto_slim"] * (full.driver[0] == GCC[0])
        entries = [NewMember(name.encode(), (full.folder / name).read_bytes(), names) for name in members]
        (full.folder / "libt.a").write_bytes(write_archive(entries))
    else:
        archive(full, "libt.a", *members, flags={"own": "rc", "thin": "rcT", "none": "rcS"}[index])
    execute(full.program(plain(full, "main.c", MAIN), "-lt"))


def test_bytecode_between_start_lib_and_end_lib(full):
    idle = "int missing(void); __attribute__((constructor)) void start(void) { missing(); }"
    members = compiled(full, "idle.c", idle), compiled(full, "twice.c", TWICE)
    execute(full.program(plain(full, "main.c", MAIN), "-Wl,--start-lib", *members, "-Wl,--end-lib"))


def test_shared_library_exports_what_its_version_script_says(lto):
    script = lto.source("t.map", "V1 { global: twice; local: *; };")
    library = lto.library("t", compiled(lto, "twice.c", TWICE), f"-Wl,--version-script={script}")
    assert exported(library) - {"V1"} == {"twice"}
    assert "unused" not in symbols(library)
    execute(lto.program(compiled(lto, "main.c", MAIN), "-lt"))


@pytest.mark.parametrize("options", [("-g",), ("-static", "-Wl,--gc-sections")], ids=["debug", "static"])
def test_exceptions(lto, options):
    program = lto.program(SOURCES / "thrower.cc", SOURCES / "thrower_main.cc", "-lstdc++", "-lm", *options)
    execute(program)
    if "-g" in options:
        assert "thrower_main.cc" in readelf(program, "--debug-dump=info")


def test_what_anything_outside_the_bytecode_uses_is_kept(full):
    names = [
        f"by_{user}"
        for user in ("object", "library", "option", "list", "script", "defsym", "test", "nothing")
    ]
    text = "".join(f"int {name}(void) {{ return {number}; }}\n" for number, name in enumerate(names))
    main = """int outer(void), inner(void), alias(void);
        int main(void) { return outer() + inner() + alias() != 0 + 1 + 5; }"""
    full.library("user", plain(full, "l.c", "int by_library(void); int outer(void) { return by_library(); }"))
    program = full.program(
        compiled(full, "all.c", text + main),
        plain(full, "o.c", "int by_object(void); int inner(void) { return by_object(); }"),
        full.source("extra.ld", 'copy = by_script; ASSERT(DEFINED(by_test), "it was dropped");'),
        f"-Wl,-u,by_option,--dynamic-list={full.source('list', '{ by_list; };')},--defsym=alias=by_defsym",
        "-luser",
    )
    execute(program)
    assert set(names) - set(symbols(program)) == {"by_nothing"}
    assert {"by_library", "by_list"} <= exported(program)


def test_export_dynamic_and_excluded_libraries(full):
    library = archive(full, "libt.a", compiled(full, "twice.c", TWICE))
    objects = plain(full, "main.c", MAIN), compiled(full, "offer.c", "int offer(void) { return 1; }")
    execute(program := full.program(*objects, library, "-Wl,-E,--exclude-libs,ALL"))
    assert exported(program) & {"offer", "twice", "unused"} == {"offer"}


def test_a_hidden_reference_hides_even_if_it_is_optimised_away(gcc_lto):
    user = """#pragma GCC visibility push(hidden)
        int twice(int); int never(void) { return twice(1); }"""
    library = gcc_lto.library("t", compiled(gcc_lto, "user.c", user), plain(gcc_lto, "twice.c", TWICE))
    assert exported(library) == {"unused"}


def test_entry_point(full):
    start = 'void begin(void) { __asm__("li.w $a0, 0; li.w $a7, 93; syscall 0"); }'
    execute(full.program("-nostdlib", "-static", "-Wl,-e,begin", compiled(full, "start.c", start)))


def test_wrap_applies_between_files_of_bytecode(lto):
    wrapper = "int __real_twice(int); int __wrap_twice(int x) { return __real_twice(x) + 40; }"
    objects = [compiled(lto, *file) for file in (("m.c", MAIN), ("t.c", TWICE), ("w.c", wrapper))]
    assert execute(lto.program(*objects, "-Wl,--wrap=twice"), check=False).returncode == 40


def test_defsym_replaces_a_definition(full):
    objects = compiled(full, "m.c", MAIN), compiled(full, "t.c", TWICE)
    assert execute(full.program(*objects, "-Wl,--defsym=twice=unused"), check=False).returncode == 5


@pytest.mark.parametrize("partial", [False, True], ids=["program", "-r"])
def test_weak_definition_gives_way_to_machine_code(full, partial):
    """Told that `pick` is preempted, GCC would still inline it."""
    weak = "__attribute__((weak)) int pick(void) { return 1; }"
    objects = [
        compiled(full, "other.c", "int pick(void); int other(void) { return pick(); }"),
        plain(full, "first.c", weak.replace("1", "20")),
        compiled(full, "main.c", weak + "int other(void); int main(void) { return pick() + other(); }", "-g"),
    ]
    if partial:
        objects = [full.build("all.o", "-r", "-nostdlib", *objects)]
    assert execute(full.program(*objects), check=False).returncode == 40


def test_weak_and_common_symbols(full):
    first = """__attribute__((weak)) int pick(void) { return 1; } __attribute__((weak)) int absent(void);
        char table[8], buffer[8]; int preset;
        int main(void) { return !(pick() == 2 && !absent && preset == 9); }"""
    third = "int pick(void) { return 2; } char table[16], buffer[400]; char *p = table;"
    program = full.program(
        compiled(full, "first.c", first, "-fcommon"),
        compiled(full, "second.c", "char table[100], buffer[16];", "-fcommon"),
        plain(full, "third.c", third, "-fcommon"),
        archive(full, "libdata.a", compiled(full, "data.c", "int preset = 9;")),
        "-w",
    )
    execute(program)
    assert [symbols(program)[name]["st_size"] for name in ("table", "buffer")] == [100, 400]


@pytest.mark.parametrize("order", [1, -1], ids=["bytecode first", "object first"])
def test_comdat_that_bytecode_shares_with_an_object(lto, order):
    inline = """struct Base { Base() {} virtual ~Base() {} };
        __attribute__((noinline)) inline int next() { static Base base; static int count; return ++count; }"""
    main = inline + "int other(); int main() { next(); other(); return next() - 3; }"
    objects = compiled(lto, "main.cc", main), plain(lto, "o.cc", inline + "int other() { return next(); }")
    execute(lto.program(*objects[::order], "-lstdc++"))


def test_comdat_that_lost_to_bytecode_is_dropped(full):
    """Only the object's copy calls `missing`. GCC generates the other outside any group."""
    inline = "int missing(); __attribute__((noinline)) inline int get() {{ return {}; }} "
    main = compiled(
        full, "main.cc", inline.format(0) + "int other(); int main() { return get() + other(); }", "-O0"
    )
    other = plain(full, "other.cc", inline.format("missing()") + "int other() { return get(); }")
    execute(full.program(main, other))


def test_resident_worker_serves_one_link_after_another(gnu, tmp_path_factory):
    lto = Toolchain((*gnu.driver, "-flto"), gnu.folder)
    objects = compiled(lto, "main.c", MAIN), compiled(lto, "twice.c", TWICE)
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.warm_up()
        for output in ("first", "second"):
            assert site.is_served(*lto.driver, f"-B{site.ld.parent}", *objects, "-o", output, cwd=gnu.folder)
    assert (gnu.folder / "first").read_bytes() == (gnu.folder / "second").read_bytes()
    execute(gnu.folder / "second")


def test_thread_local_variables_that_machine_code_shares(full):
    """A plugin does not say which symbols are thread-local."""
    main = """extern __thread int theirs; __thread int ours = 2; int get(void);
        int main(void) { return theirs + get() - 42; }"""
    full.library("t", plain(full, "t.c", "__thread int theirs = 40;"))
    other = plain(full, "get.c", "extern __thread int ours; int get(void) { return ours; }")
    execute(full.program(compiled(full, "main.c", main), other, "-lt"))


def test_symbol_versions(full):
    form = '__asm__(".symver {0}, {1}"); int {0}(void) {{ return {2}; }}'
    if full.driver[0] == GCC[0]:
        form = '__attribute__((symver("{1}"))) int {0}(void) {{ return {2}; }}'
    text = form.format("old", "f@V1", 1) + form.format("new", "f@@V2", 2)
    script = full.source("f.map", "V1 { global: f; local: *; }; V2 { global: f; } V1;")
    library = full.library("f", compiled(full, "f.c", text), f"-Wl,--version-script={script}")
    assert set(re.findall(r" f@\S+", readelf(library, "--dyn-syms"))) == {" f@V1", " f@@V2"}
    execute(full.program(compiled(full, "main.c", "int f(void); int main(void) { return f() - 2; }"), "-lf"))


@pytest.mark.parametrize("helper", ["libgcc", "bytecode member", "bytecode file"])
def test_calls_that_only_code_generation_makes(lto, helper):
    main = "volatile __int128 a = 84, b = 2; int main(void) { return a / b; }"
    inputs = [compiled(lto, "main.c", main)]
    if helper != "libgcc":
        own = compiled(lto, "own.c", "__int128 __divti3(__int128 a, __int128 b) { return 17; }")
        inputs.append(archive(lto, "libown.a", own) if helper == "bytecode member" else own)
    program = lto.program(*inputs)
    assert execute(program, check=False).returncode == (42 if helper == "libgcc" else 17)
    assert needed(program)[0] == "libc.so.6"


def test_generated_code_and_late_members_come_before_crtend(gcc_lto):
    main = compiled(gcc_lto, "main.c", "volatile __int128 a = 1; int main(void) { return a / a - 1; }")
    trace = gcc_lto(main, "-static", "-Wl,-t").stdout
    places = [trace.index(name) for name in ("crtbegin", "ltrans.o", "_divdi3.o", "crtend")]
    assert places == sorted(places)


@pytest.mark.parametrize("mixed", [False, True], ids=["bytecode", "mixed"])
def test_partial_link(full, mixed):
    twice = (plain if mixed else compiled)(full, "twice.c", TWICE, "-g")
    full.build("both.o", "-r", "-g", compiled(full, "main.c", MAIN, "-g"), twice)
    execute(program := full.program("both.o", "-g"))
    assert "main.c" in readelf(program, "--debug-dump=info")


def test_partial_link_of_fat_and_plain_objects_without_a_plugin(full):
    objects = compiled(full, "main.c", MAIN, "-ffat-lto-objects"), plain(full, "twice.c", TWICE)
    larch("link", "-r", *objects, "-o", "both.o", cwd=full.folder)
    execute(full.program("both.o"))


def test_mixed_object_from_gnu_ld(gcc_lto):
    objects = compiled(gcc_lto, "main.c", MAIN), plain(gcc_lto, "twice.c", TWICE)
    run(f"{TRIPLE}-ld", "-r", *objects, "-o", "both.o", cwd=gcc_lto.folder)
    execute(gcc_lto.program("both.o"))


def test_partitions_under_the_jobserver_of_make(gcc_lto):
    text = "static __attribute__((noipa)) int helper(int x) { return x; } "
    main = compiled(gcc_lto, "main.c", text + "int twice(int); int main(void) { return twice(helper(0)); }")
    twice = compiled(gcc_lto, "twice.c", text + "int twice(int x) { return 2 * helper(x); }")
    command = shlex.join([*gcc_lto.driver, "-flto=jobserver", "-flto-partition=max", main, twice, "-Wl,-t"])
    gcc_lto.source("Makefile", f"all:\n\t+{command}")
    result = run("make", "-s", "-j2", cwd=gcc_lto.folder)
    assert result.stderr == ""
    assert result.stdout.count("ltrans.o") > 2
    execute(gcc_lto.folder / "a.out")


def test_duplicate_and_undefined_symbols(full):
    main, first = compiled(full, "main.c", MAIN), compiled(full, "first.c", TWICE)
    message = full.refusal(main, first, compiled(full, "second.c", TWICE))
    assert all(text in message for text in ("duplicate symbol `twice`", "first.o", "second.o"))
    assert "undefined symbol `twice`" in full.refusal(main)


def test_another_compilers_bytecode(gcc_lto, clang):
    bitcode = compiled(clang, "twice.c", TWICE, "-flto")
    assert "twice.o: error: the LTO plugin is another compiler's" in gcc_lto.refusal(bitcode)
    fat = compiled(gcc_lto, "main.c", MAIN, "-ffat-lto-objects")
    execute(clang.program("-flto", fat, bitcode))


def test_plugin_that_cannot_be_loaded(gcc_lto):
    def link(*options):
        file = compiled(gcc_lto, "twice.c", TWICE, *options)
        return larch("link", "-shared", "-plugin", "./missing.so", file, cwd=gcc_lto.folder, check=False)

    slim, fat, ordinary = link(), link("-ffat-lto-objects"), link("-fno-lto")
    assert (slim.returncode, fat.returncode, ordinary.returncode, ordinary.stderr) == (1, 0, 0, "")
    assert "twice.o: error: the LTO plugin cannot be loaded" in slim.stderr
    assert "warning: the LTO plugin cannot be loaded" in fat.stderr
    assert "missing.so" in slim.stderr
    assert "missing.so" in fat.stderr


def test_an_ordinary_link_does_not_import_lto():
    program = """import sys, larch_relax
larch_relax.link([larch_relax.assemble(b".globl _start; _start: ret")], options=["-plugin", "missing.so"])
print(*sys.modules)"""
    assert "linker.lto" not in run(sys.executable, "-c", program).stdout


def test_failing_compiler_gives_its_message(full):
    file = compiled(full, "bad.c", 'int main(void) { __asm__("no_such_instruction"); }', "-fno-builtin")
    assert "no_such_instruction" in full.refusal(file)


def test_api_takes_bytes_and_keeps_what_the_compiler_prints(full, monkeypatch, capfd):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # As in Pythons built for an old C library.
    monkeypatch.chdir(full.folder)
    warns = 'void f(void) __attribute__((warning("mind this"))); void g(void) { f(); }'
    good, bad = compiled(full, "w.c", warns), compiled(full, "bad.c", 'void h(void) { __asm__("wrong"); }')
    words, environment = link_arguments(full, "-shared", "-nostdlib", good)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    options = [word for word in words if word != good]
    result = larch_relax.link([(full.folder / good).read_bytes()], options=options, output="out.so")
    assert exported(full.folder / "out.so") == {"g"}
    assert "mind this" in "".join(map(str, result.warnings))
    with pytest.raises(larch_relax.LarchError, match="wrong"):
        larch_relax.link([bad], options=options)
    assert capfd.readouterr() == ("", "")


def start_with_wrapper(cc, script):
    """Starts a link in which `script` takes the place of lto-wrapper, which GCC's plugin runs."""
    wrapper = cc.folder / cc.source("wrapper", f'#!/bin/sh\ntouch "$TMPDIR/litter"\n{script}')
    wrapper.chmod(0o755)
    words, environment = link_arguments(cc, "-shared", compiled(cc, "twice.c", TWICE))
    words = [re.sub("=.*/lto-wrapper$", f"={wrapper}", word) for word in words]
    command = [need(LARCH_RELAX[0]), *LARCH_RELAX[1:], "link", *words]
    return subprocess.Popen(
        command, cwd=cc.folder, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(
    "script, message",
    [
        ("echo out of luck >&2; exit 3", "out of luck\nliblto_plugin.so: error: lto-wrapper failed\n"),
        ("kill -SEGV $PPID; exec sleep 60", "liblto_plugin.so: error: the plugin died: Segmentation fault\n"),
        ("echo missing.o", "missing.o"),
    ],
    ids=["fails", "dies", "lies"],
)
def test_plugin_that_fails_or_dies(gcc_lto, script, message):
    with start_with_wrapper(gcc_lto, script) as link:
        printed = link.communicate(timeout=30)[1]
    assert link.returncode == 1
    assert message in printed
    assert "Traceback" not in printed
    assert not (gcc_lto.folder / "a.out").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_killed_linker_leaves_no_compiler_and_no_file(gcc_lto, number):
    with start_with_wrapper(gcc_lto, "touch started; exec sleep 60") as link:
        while link.poll() is None and not (gcc_lto.folder / "started").exists():
            time.sleep(0.01)
        link.send_signal(number)
        # The pipe ends only when every process of the link has.
        assert link.communicate(timeout=30)[1] == ""
    assert link.returncode == -number
