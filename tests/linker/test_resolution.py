"""Symbol resolution against shared libraries, archives and scripts: the table in symbols/resolve.py."""

import pytest

from tests.linker.linking import START, failure, link, obj
from tests.tools import TRIPLE, run

USE = START + "la.got $a0, x\n"
INITIALISED = ".data\n.globl x\n.type x, @object\nx: .word 5\n.size x, 4"
ZEROED = ".bss\n.globl x\n.type x, @object\nx: .space 64\n.size x, 64"
FUNCTION = ".globl x\n.type x, @function\nx: ret\n.size x, 4"
THREAD_LOCAL = '.section .tdata,"awT"\n.globl x\n.type x, @tls_object\nx: .word 7\n.size x, 4'
IFUNC = ".globl x\n.type x, @gnu_indirect_function\nx: ret"


def library(source, *others, name="libx.so", options=""):
    return link(source, *others, options=f"-shared -soname {name} {options}", verify=False).image


def archive(folder, source, name="lib.a"):
    (folder / "member.o").write_bytes(obj(source + "\n.globl member\nmember:"))
    run(f"{TRIPLE}-ar", "rcs", folder / name, folder / "member.o")
    return (folder / name).read_bytes()


def program(*inputs, options=""):
    return link(*inputs, options=options, verify=False)


def refusal(*inputs, options=""):
    return failure(*inputs, options=options, verify=False)


def needed(output):
    return [tag.needed for tag in output.section(".dynamic").iter_tags("DT_NEEDED")]


def is_defined(output, name="x", table=".symtab"):
    return output.symbols(table)[name]["st_shndx"] != "SHN_UNDEF"


@pytest.mark.parametrize("output", ["", "-pie", "-shared"])
@pytest.mark.parametrize("library_first", [False, True])
def test_common_gives_way_to_initialised_data(output, library_first):
    inputs = [obj(USE + ".comm x, 4"), library(INITIALISED)]
    assert not is_defined(program(*inputs[:: -1 if library_first else 1], options=output), table=".dynsym")


def test_common_keeps_an_as_needed_library():
    linked = program(USE + ".comm x, 4", library(INITIALISED), options="--as-needed")
    assert needed(linked) == ["libx.so"]


@pytest.mark.parametrize(
    "theirs, size",
    [
        (ZEROED, 64),
        (ZEROED.replace(".globl", ".weak"), 64),
        (INITIALISED.replace(".globl", ".weak"), 8),
        (FUNCTION, 8),
    ],
)
def test_common_stays_and_is_large_enough(theirs, size):
    linked = program(USE + ".comm x, 8", library(theirs))
    assert is_defined(linked, table=".dynsym")
    assert linked.symbols(".dynsym")["x"]["st_size"] == size


def test_common_takes_no_member_of_an_earlier_archive(tmp_path):
    assert "member" not in program(archive(tmp_path, INITIALISED), USE + ".comm x, 4").symbols()
    assert "member" in program(USE + ".comm x, 4", archive(tmp_path, INITIALISED)).symbols()


@pytest.mark.parametrize("visibility", ["hidden", "protected", "internal"])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_restricted_reference_passes_over_a_library(visibility, order, tmp_path):
    inputs = [obj(f"{START}.{visibility} x\nbl x"), library(FUNCTION), archive(tmp_path, FUNCTION)]
    assert is_defined(program(*(inputs[index] for index in order)))


def test_visibility_from_a_later_object_passes_over_a_library(tmp_path):
    later = ".weak x\n.hidden x\n.dword x"
    assert is_defined(program(START + "bl x", library(FUNCTION), later, archive(tmp_path, FUNCTION)))


def test_excluded_definition_counts_as_none():
    excluded = '.section .draft,"axe"\n' + FUNCTION
    assert program(USE, excluded, INITIALISED).number("x", 4) == 5
    assert program(USE, excluded, INITIALISED.replace(".globl", ".weak")).number("x", 4) == 5
    assert "undefined symbol `x`" in refusal(USE, excluded)


def test_unique_symbol_is_defined_once_and_never_bound_early():
    unique = INITIALISED.replace("@object", "@gnu_unique_object")
    assert "duplicate symbol `x`" in refusal(USE, unique, unique)
    for option in ("-Bsymbolic", "-Bsymbolic-functions"):
        relocations = program(USE, unique, options=f"-shared {option}").relocations(".rela.dyn")
        assert [row[1:3] for row in relocations] == [("64", "x")]


def test_undefined_option_is_a_strong_reference():
    assert "undefined symbol `x`" in refusal(USE + ".weak x", options="-u x")


@pytest.mark.parametrize(
    "reference",
    [
        "la.got $a0, x",
        "la.got $a0, $t0, x",
        "lu12i.w $a0, %got_hi20(x)",
        "la.pcrel $a0, x",
        "bl x",
        ".data\n.dword x",
    ],
)
@pytest.mark.parametrize("in_library", [False, True])
def test_plain_reference_to_a_thread_local_symbol(reference, in_library):
    assert "thread-local" in refusal(START + reference, library(THREAD_LOCAL) if in_library else THREAD_LOCAL)


@pytest.mark.parametrize("plain", [INITIALISED.replace(".globl", ".weak"), ".comm x, 4"])
def test_definitions_that_disagree_on_being_thread_local(plain):
    assert "`x` is thread-local in <input 2>" in refusal(START + plain, THREAD_LOCAL)


def test_library_that_disagrees_on_being_thread_local():
    assert "thread-local" in refusal(START + INITIALISED, library("la.tls.gd $a0, x"))
    assert "thread-local" in refusal(START + THREAD_LOCAL, library("la.got $a0, x"))


@pytest.mark.parametrize("replaced", [IFUNC, THREAD_LOCAL])
def test_assignment_gives_a_plain_address(replaced):
    linked = program(START + ".data\nword: .dword x", replaced, options="--defsym=x=0x1234")
    assert linked.number("word") == 0x1234


def test_provide_hidden_hides_a_definition(tmp_path):
    (tmp_path / "extra.ld").write_text("PROVIDE_HIDDEN(x = 1);")
    linked = program(INITIALISED, options=["-shared", tmp_path / "extra.ld"])
    assert "x" not in linked.symbols(".dynsym")
    assert linked.number("x", 4) == 5


@pytest.mark.parametrize("name", ["_end", "_edata", "__bss_start"])
def test_library_finds_the_programs_bounds(name):
    assert is_defined(program(START + ".bss\n.space 8", library(f"la.got $a0, {name}")), name, ".dynsym")


def test_protected_function_gets_no_second_address():
    protected = library(FUNCTION + "\n.protected x")
    assert "rebuild" in refusal(START + "la.pcrel $a0, x", protected)
    assert program(START + "bl x\nla.got $a0, x", protected).symbols(".dynsym")["x"]["st_value"] == 0


@pytest.mark.parametrize(
    "use, kind, relocations",
    [
        ("bl x", "STT_LOOS", ["IRELATIVE"]),
        ("la.got $a0, x\n.data\n.dword x", "STT_LOOS", ["IRELATIVE", "IRELATIVE"]),
        ("la.got $a0, x\nla.pcrel $a0, x", "STT_FUNC", ["IRELATIVE"]),
    ],
)
def test_library_exports_an_ifunc_unless_its_address_is_fixed(use, kind, relocations):
    linked = program(IFUNC + "\n" + use, options="-shared -Bsymbolic")
    assert linked.symbols(".dynsym")["x"]["st_info"]["type"] == kind
    assert [row[1] for row in linked.relocations(".rela.dyn")] == relocations


@pytest.mark.parametrize(
    "between", ["", "la.pcrel $a0, 1f\n1:", "pcalau12i $t1, %pc_hi20(y)\njirl $ra, $t1, %pc_lo12(y)"]
)
def test_pcala_call_goes_through_the_plt(between):
    call = f"{START}pcalau12i $t0, %pc_hi20(x)\n{between}\njirl $zero, $t0, %pc_lo12(x)"
    assert "x" in [row[2] for row in link(call, options="-shared", relax=False).relocations(".rela.plt")]


def test_undefined_symbols_of_libraries(tmp_path):
    inner = library(FUNCTION, name="libinner.so")
    outer = library("bl x\nbl nowhere", inner)
    assert program(START, outer).result.warnings == []
    (tmp_path / "libinner.so").write_bytes(inner)
    message = refusal(START, outer, options=f"-rpath-link {tmp_path}")
    assert ("`nowhere`" in message, "`x`" in message) == (True, False)
    assert "`nowhere`" in refusal(outer, options=f"-shared --no-allow-shlib-undefined -rpath-link {tmp_path}")


def test_a_library_serves_another_when_the_programs_definition_is_hidden(tmp_path):
    user, provider = tmp_path / "user.so", tmp_path / "provider.so"
    user.write_bytes(link(".data\n.quad x", options="-shared -soname user.so", verify=False).image)
    provider.write_bytes(link(".globl x\nx: ret", options="-shared -soname provider.so").image)
    program = link(START + ".globl x\n.hidden x\nx: ret", options=[user, "--as-needed", provider])
    needed = [tag.needed for tag in program.section(".dynamic").iter_tags("DT_NEEDED")]
    assert needed == ["user.so", "provider.so"]


def test_a_program_exports_a_hidden_version_that_a_library_mentions(tmp_path):
    (tmp_path / "user.so").write_bytes(link(".data\n.quad x", options="-shared", verify=False).image)
    program = link(START + ".globl x\nx: ret\n.symver x, x@V1", options=[tmp_path / "user.so"], verify=False)
    assert "x" in program.symbols(".dynsym")


def test_copy_has_the_room_of_the_common_that_it_replaces():
    code = START + "la.pcrel $a0, x\nla.pcrel $a1, y\n.comm x, 40, 32"
    linked = program(code, library(INITIALISED + "\n.globl y\ny: .word 6\n.size y, 4"))
    x, y = linked.address("x"), linked.address("y")
    assert x % 32 == 0
    assert not x <= y < x + 40


@pytest.mark.parametrize("binding", ["globl", "weak"])
@pytest.mark.parametrize("options", ["", "-pie --gc-sections", "-shared"])
def test_library_finds_the_bounds_of_a_section(binding, options):
    user = library(f".{binding} __start_table, __stop_table\n.data\n.dword __start_table, __stop_table")
    linked = program(START + 'nop\n.section table,"a"\n.word 1', user, options=options)
    exported = linked.symbols(".dynsym")
    assert exported["__start_table"]["st_value"] == linked.section("table")["sh_addr"]
    assert exported["__stop_table"]["st_value"] == linked.section("table")["sh_addr"] + 4


@pytest.mark.parametrize("use", ["la.got $a0, x", ".symver wanted, x@V1\nla.got $a0, wanted"])
@pytest.mark.parametrize("use_first", [False, True])
def test_a_name_that_a_library_has_takes_no_member(use, use_first, tmp_path):
    (tmp_path / "versions").write_text("V1 { x; };")
    inputs = [START + use, library(FUNCTION, options=f"--version-script={tmp_path / 'versions'}")]
    offer = archive(tmp_path, ".globl own\nown: ret\n.symver own, x@@V1")
    assert "member" not in program(*inputs[:: 1 if use_first else -1], offer).symbols()


@pytest.mark.parametrize(
    ("use", "earlier", "is_used"),
    [
        ("la.got $a0, x", False, True),
        (".symver wanted, x@V1\nla.got $a0, wanted", False, True),
        ("la.got $a0, x", True, False),
        (".weak x\nla.got $a0, x", False, False),
        (".hidden x\nla.got $a0, x", False, False),
    ],
    ids=["plain", "versioned", "met by an earlier library", "weak", "hidden"],
)
def test_an_as_needed_library_takes_members_only_if_it_is_used(use, earlier, is_used, tmp_path):
    (tmp_path / "versions").write_text("V1 { x; };")
    user = library(FUNCTION + "\nbl y", options=f"--version-script={tmp_path / 'versions'}")
    others = [library(FUNCTION, name="libearlier.so")] * earlier
    late = [".globl x\nx: ret"] * ("hidden" in use)
    offer = archive(tmp_path, ".globl y\ny: ret")
    linked = program(START + use, *others, user, offer, *late, options="--as-needed")
    assert ("member" in linked.symbols(), "libx.so" in needed(linked)) == (is_used, is_used)


def test_an_archive_is_asked_again_for_a_name_that_turns_out_to_be_hidden(tmp_path):
    offer = archive(tmp_path, FUNCTION)
    assert is_defined(program(USE, library(FUNCTION), offer, ".hidden x\n.weak x\n.dword x"))
