"""Links that are right give no finding, and nearly all of them is verified."""

import pytest

from larch_relax import check_linked, link
from tests.inspect.programs import (
    CLANG,
    GCC,
    LINKERS,
    SAMPLES,
    drive,
    link_with,
    linked_sample,
    llvm_mc,
    sample,
    save,
    text,
)
from tests.tools import FIXTURES, qemu, run


def unverified_references(result):
    return sum(row.references for row in result.unverified)


def verified(program, *objects):
    result = check_linked(program, objects)
    assert [str(finding) for finding in result.findings] == []
    return result


@pytest.mark.parametrize("options", [[], ["--no-relax"], ["-pie"], ["-x", "--gc-sections"]], ids=" ".join)
@pytest.mark.parametrize("linker", LINKERS)
def test_every_kind_of_sequence(tmp_path, linker, options):
    source = save(tmp_path / "a.o", sample())
    result = verified(link_with(linker, tmp_path / "a", source, "-static", *options), source)
    assert (result.verified.boundaries, unverified_references(result)) == (2, 0)
    assert (result.verified.shortened > 0) == ("--no-relax" not in options)


def test_debug_information_is_verified_too():
    plain, debug = verified(link([sample()]).image, sample()), verified(linked_sample(), sample(debug=True))
    assert debug.verified.references > plain.verified.references + 30


@pytest.mark.parametrize("linker", ["lld", "ours"])
@pytest.mark.parametrize("features", ["", ",+32s"])
def test_la32(tmp_path, linker, features):
    source = llvm_mc(
        SAMPLES / "la32.s", tmp_path / "a.o", f"-mattr=+relax{features}", "-g", triple="loongarch32"
    )
    result = verified(link_with(linker, tmp_path / "a", "-m", "elf32loongarch", source), source)
    assert (result.verified.boundaries, unverified_references(result)) == (2, 0)


@pytest.mark.parametrize("linker", ["lld", "ours"])
def test_kernel_addresses(tmp_path, linker):
    script = "SECTIONS { . = 0x9000000000200000; .text : { *(.text.local) *(.text*) } }"
    source = save(tmp_path / "a.o", sample())
    program = link_with(linker, tmp_path / "a", "-T", save(tmp_path / "a.ld", script.encode()), source)
    assert unverified_references(verified(program, source)) == 0


BUILDS = [
    ([*GCC, "-O2", "-g", "-gz"], ["-static", "-Wl,--gc-sections"]),
    (
        [*GCC, "-O2", "-fPIC", "-mcmodel=extreme", "-mexplicit-relocs=always"],
        ["-pie", "-Wl,-z,pack-relative-relocs"],
    ),
    ([*GCC, "-O0", "-fPIC", "-mtls-dialect=desc", "-mcmodel=medium"], ["-no-pie", "-Wl,--no-relax"]),
    (
        [*CLANG, "-O2", "-g", "-fPIC", "-mtls-dialect=desc", "-ffunction-sections", "-fdata-sections"],
        ["-shared"],
    ),
    ([*CLANG, "-Os", "-fPIC", "-fno-plt"], ["-pie", "-Wl,--emit-relocs"]),
]


@pytest.mark.parametrize(
    "compile_command, link_options", BUILDS, ids=lambda words: " ".join(words[1:]) or words[0]
)
def test_compiled_programs(tmp_path, compile_command, link_options):
    run(*compile_command, "-c", SAMPLES / "features.c", SAMPLES / "library.c", cwd=tmp_path)
    objects = [tmp_path / "features.o", tmp_path / "library.o"]
    for linker in LINKERS:
        program = drive(linker, tmp_path / linker, *link_options, *objects)
        result = verified(program, *objects)
        assert result.verified.references > 10 * unverified_references(result)
        verified(program, objects[0])


def test_imports_from_a_shared_library(tmp_path):
    run(*GCC, "-O2", "-c", SAMPLES / "features.c", cwd=tmp_path)
    run(*GCC, "-O2", "-fPIC", "-shared", SAMPLES / "library.c", "-o", tmp_path / "library.so")
    for linker in LINKERS:
        program = drive(
            linker, tmp_path / linker, "-no-pie", tmp_path / "features.o", tmp_path / "library.so"
        )
        assert verified(program, tmp_path / "features.o").verified.references > 60


def test_copied_variable(tmp_path):
    library = link_with(
        "lld",
        tmp_path / "b.so",
        "-shared",
        save(tmp_path / "b.o", text(".data; .globl x; .type x, @object; x: .word 1; .size x, 4")),
    )
    source = save(tmp_path / "a.o", text(".globl _start; _start: la.pcrel $t0, x"))
    for linker in ("lld", "ours"):
        assert verified(link_with(linker, tmp_path / "a", source, library), source).verified.references == 1


def test_archives_as_inputs(tmp_path):
    """The program has its own `rand`, so the library's is not in the link."""
    source = save(tmp_path / "a.c", b"int rand(void) { return 4; } int main(void) { return rand() - 4; }")
    run(*GCC, "-c", source, cwd=tmp_path)
    program = drive("lld", tmp_path / "a", "-static", tmp_path / "a.o")
    qemu(program)
    result = verified(program, run(*GCC, "-print-file-name=libc.a").stdout.strip())
    assert result.verified.references > 20_000 > 100 * unverified_references(result)
    assert result.unused_members > result.objects > 100


@pytest.mark.parametrize("second_options", [["-O0"], ["-O2", "-fno-plt"], ["-O2"]], ids=" ".join)
def test_a_comdat_copy_that_lost_is_no_fault(tmp_path, second_options):
    first, second = tmp_path / "a.o", tmp_path / "b.o"
    common = [*GCC, "-g", "-fPIC", "-c", SAMPLES / "copies.cc"]
    run(*common, "-O2", '-DNAME="a"', "-DENTRY=first", "-o", first)
    run(*common, *second_options, '-DNAME="b"', "-DENTRY=second", "-DMAIN", "-o", second)
    for linker, options in (("gnu", ["-Wl,--sort-section=name"]), ("lld", [])):
        program = drive(linker, tmp_path / linker, first, second, *options)
        verified(program, first, second)
        verified(program, second, first)
        assert any("different from" in row.reason for row in verified(program, second).unverified)


def test_names_that_options_gave_to_something_else(tmp_path):
    caller = text(".globl _start, __wrap_f, twice; _start: bl f; bl twice; __wrap_f: b __real_f; twice: ret")
    objects = (
        save(tmp_path / "a.o", caller),
        save(tmp_path / "b.o", text(".globl f, twice; f: nop; twice: break 1")),
    )
    for linker in ("gnu", "lld"):
        program = link_with(linker, tmp_path / "a", *objects, "--wrap=f", "--allow-multiple-definition")
        assert verified(program, *objects).verified.references == 3


@pytest.mark.parametrize("linker", ["gnu", "lld", "ours"])
def test_jump_between_the_halves_of_a_thread_offset(tmp_path, linker):
    """GCC's tail merging does this in glibc."""
    mark = ".reloc ., R_LARCH_RELAX"
    high = f".reloc ., R_LARCH_TLS_IE_PC_HI20, x; {mark}; pcalau12i $t0, 0"
    low = f".reloc ., R_LARCH_TLS_IE_PC_LO12, x; {mark}; ld.d $t0, $t0, 0"
    variable = '.section .tbss, "awT", @nobits; .globl x; x: .zero 4'
    source = save(
        tmp_path / "a.o",
        text(f".globl _start; _start: {high}; .Lhalf: {low}; ret; {high}; b .Lhalf; {variable}"),
    )
    assert verified(link_with(linker, tmp_path / "a", source), source).verified.references == 2


@pytest.mark.parametrize("linker", ["gnu", "ours"])
def test_labels_between_interleaved_sequences(tmp_path, linker):
    mark = ".reloc ., R_LARCH_RELAX"
    high, other = (
        f".reloc ., R_LARCH_TLS_LE_HI20, {name}; {mark}; lu12i.w $t{n}, 0" for n, name in enumerate("xy")
    )
    low, last = (
        f".reloc ., R_LARCH_TLS_LE_LO12, {name}; {mark}; ori $t{n}, $t{n}, 0" for n, name in enumerate("xy")
    )
    data = '.data; .dword .Lhere; .section .tbss, "awT", @nobits; .globl x, y; x: .zero 4; y: .zero 4'
    code = f".globl _start; _start: {high}; .Lhere: {other}; {low}; {last}; ret"
    source = save(tmp_path / "a.o", text(f"{code}; {data}"))
    assert verified(link_with(linker, tmp_path / "a", source), source).verified.references == 3


def test_what_cannot_be_verified_is_not_counted():
    source = text(
        ".globl _start; _start: pcalau12i $t0, %pc_hi20(_start); la.pcrel $t0, .Lonce; .bss; .Lonce: .zero 8"
    )
    result = verified(link([source]).image, source)
    assert (result.verified.references, unverified_references(result)) == (0, 2)


@pytest.mark.parametrize("repeats, is_whole", [(3, True), (300, False)])
def test_code_before_the_first_symbol(repeats, is_whole):
    source = text(
        "la.pcrel $t0, _start; ori $a0, $a0, 1;" * repeats
        + ".globl _start; _start: ret; .data; .globl x; x: .word 1"
    )
    result = verified(link([source]).image, source)
    assert (result.verified.references == repeats) == is_whole == (result.unverified == [])


@pytest.mark.parametrize(
    "name",
    [
        "align-max-bytes",
        "biased-addend",
        "eh-frame",
        "label-diff",
        "oscillate",
        "range-grows",
        "section-symbol-addend",
    ],
)
def test_hazards_that_we_link_rightly(name):
    source = text((FIXTURES / f"hazards/{name}.s").read_text())
    assert unverified_references(verified(link([source]).image, source)) == 0


@pytest.mark.parametrize(
    "name", ["spilled-page", "starts-with-descriptor", "move-in-descriptor-call", "pair-into-zero"]
)
def test_unusual_sequences_that_compilers_write(tmp_path, name):
    source = sample(f"{name}.s")
    link([source], output=tmp_path / "a")
    qemu(tmp_path / "a")
    verified(tmp_path / "a", source)


@pytest.mark.parametrize("options, is_replaced", [([], True), (["-Wl,-x"], True), (["-fno-lto"], False)])
def test_fat_lto_objects(tmp_path, options, is_replaced):
    main = save(tmp_path / "a.c", b"int shared_function(int); int main(int n) { return shared_function(n); }")
    run(*GCC, "-O2", "-flto", "-ffat-lto-objects", "-c", main, SAMPLES / "library.c", cwd=tmp_path)
    objects = [tmp_path / "a.o", tmp_path / "library.o"]
    run(*GCC, *objects, *options, "-o", tmp_path / "a")
    result = verified(tmp_path / "a", *objects)
    assert any("link-time" in row.reason for row in result.unverified) == is_replaced
    assert (result.verified.references == 0) == is_replaced


def test_destructors_that_gcc_and_clang_group_differently(tmp_path):
    first, second = tmp_path / "a.o", tmp_path / "b.o"
    common = ["-g", "-fPIC", "-c", SAMPLES / "copies.cc"]
    run(*GCC, *common, "-O1", '-DNAME="a"', "-DENTRY=first", "-o", first)
    run(*CLANG, *common, "-O0", '-DNAME="b"', "-DENTRY=second", "-DMAIN", "-o", second)
    for objects in ((first, second), (second, first)):
        verified(drive("gnu", tmp_path / "a", *objects), *objects)


def test_a_static_whose_name_survives_only_from_another_file(tmp_path):
    code = ".globl {0}; {0}: la.pcrel $t0, count; la.pcrel $t1, count; .bss; count: .zero 8"
    first, second = (save(tmp_path / f"{name}.o", text(code.format(name))) for name in ("_start", "f"))
    run("llvm-objcopy-22", "--redefine-sym=count=other", second, tmp_path / "renamed.o")
    verified(link_with("lld", tmp_path / "a", first, tmp_path / "renamed.o"), first, second)


@pytest.mark.parametrize("linker", ["gnu", "lld", "mold"])
@pytest.mark.parametrize(
    "definition", ['.section .text.x, "ax"; x: break 1', ".bss; .type x, @object; x: .zero 8; .size x, 8"]
)
def test_a_definition_that_an_option_overrides(tmp_path, linker, definition):
    first = save(
        tmp_path / "a.o", text(".globl _start, y; _start: la.pcrel $t0, x; .type y, @function; y: ret")
    )
    second = save(tmp_path / "b.o", text(f".globl x; {definition}"))
    verified(link_with(linker, tmp_path / "a", first, second, "--defsym=x=y"), first, second)


def test_overlays_in_firmware_with_thread_local_data(tmp_path):
    script = (
        b"SECTIONS { .text : { *(.text) } .tdata : { *(.tdata) } OVERLAY : { .a { *(.a) } .b { *(.b) } } }"
    )
    source = text(""".globl _start; _start: ret; .section .tdata, "awT"; .word 1
        .section .a, "aw"; .word 2; .section .b, "aw"; .word 3""")
    verified(
        link_with(
            "gnu", tmp_path / "a", "-T", save(tmp_path / "a.ld", script), save(tmp_path / "a.o", source)
        ),
        source,
    )
