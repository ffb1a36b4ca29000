"""Each option changes the output as it does in the linker that it comes from."""

import pytest

import larch_relax
from tests.linker.linking import EXIT, START, Output, failure, link, obj
from tests.tools import TRIPLE, larch, run

GNU, LLD, MOLD = f"{TRIPLE}-ld", "ld.lld-22", "mold"
LIBRARY = """
.globl f, _Znwm, _ZTI1A, data, shy, hidden
.weak weak_f, weak_data, missing
.hidden hidden
.type f, @function; .type weak_f, @function; .type _Znwm, @function
.type data, @object; .type weak_data, @object; .type _ZTI1A, @object
f: ret
weak_f: ret
_Znwm: ret
local: ret
.section .text.shy, "ax"; shy: ret
.section .text.hidden, "ax"; hidden: ret
.data
data: .quad f, weak_f, _Znwm
weak_data: .quad data, weak_data
_ZTI1A: .quad _ZTI1A, missing
.comm common, 8, 8
.section own, "aw"; .quad __start_own, common
"""
GROUPED = """
.section .text.g, "axG", @progbits, g, comdat; .weak g; g: ret
.section own, "aw"; local: .quad 1
.section .rodata; .quad 2
"""
FILES = {
    "a.o": START + EXIT + LIBRARY,
    "b.o": GROUPED,
    "c.o": ".globl c1\nc1: ret",
    "d.o": ".globl d1\nd1: ret",
    "hot.o": '.section .text.hot.h, "ax"; ret',
    "list": "{ f; weak_data; };",
    "names": "f\nlocal\n",
    "remap": "# A comment.\nb.* c.o\n",
    "versions": "V1 { global: f; };",
    "one.ld": "SECTIONS { .one 0x10000 : { *(.text*) } .data 0x20000 : { *(.data) } }",
    "two.ld": "SECTIONS { .two 0x10000 : { *(.text*) } .data 0x20000 : { *(.data) } }",
}
OURS = {"f", "weak_f", "_Znwm", "_ZTI1A", "data", "weak_data", "shy", "hidden", "common", "c1", "d1", "g"}


def exported(output):
    symbols = output.symbols(".dynsym") if output.section(".dynsym") else {}
    return {name for name, symbol in symbols.items() if symbol["st_shndx"] != "SHN_UNDEF"} & OURS


def left_to_the_loader(output):
    return {symbol for _, _, symbol, _ in output.relocations(".rela.dyn")} - {""}


def listed(output):
    return {name for name in output.symbols() if name in OURS or name.startswith("local")}


def versions(output):
    (definitions, table) = output.section(".gnu.version_d"), output.section(".gnu.version")
    names = {version["vd_ndx"]: next(names).name for version, names in definitions.iter_versions()}
    return {symbol.name: names.get(symbol["ndx"]) for symbol in table.iter_symbols() if symbol.name in OURS}


def tags(*wanted):
    def observe(output):
        found = ((tag.entry.d_tag, tag.entry.d_val) for tag in output.section(".dynamic").iter_tags())
        return sorted(pair for pair in found if pair[0] in wanted)

    return observe


def sections(*wanted):
    return lambda output: sorted(each.name for each in output.elf.iter_sections() if each.name in wanted)


def symbol(name, member):
    return lambda output: str(output.symbols()[name][member])


def address_of(section):
    return lambda output: output.section(section)["sh_addr"]


def permissions(output):
    return {segment["p_flags"] for segment in output.segments()}


def shares_pages(output):
    return any(segment["p_offset"] % 0x10000 for segment in output.segments())


# The peer, the arguments of both links, the option under test, and what it changes.
CASES = [
    (GNU, "-pie a.o", "--export-dynamic-symbol-list list", exported),
    (GNU, "-shared --dynamic-list-cpp-new a.o", "--export-dynamic-symbol-list list", left_to_the_loader),
    (GNU, "-pie a.o", "--dynamic-list-data", exported),
    (GNU, "-shared a.o", "--dynamic-list-data", left_to_the_loader),
    (GNU, "-pie a.o", "--dynamic-list-cpp-new", exported),
    (GNU, "-shared a.o", "--dynamic-list-cpp-typeinfo", left_to_the_loader),
    (LLD, "-shared a.o", "-Bsymbolic-non-weak", left_to_the_loader),
    (LLD, "-shared a.o", "-Bsymbolic-non-weak-functions", left_to_the_loader),
    (GNU, "-shared -soname x.so a.o --version-script versions", "--default-symver", versions),
    (GNU, "-shared a.o", "--no-define-common", exported),
    (GNU, "a.o", "--retain-symbols-file names", listed),
    (GNU, "a.o --gc-sections", "--gc-keep-exported", listed),
    (GNU, "a.o b.o", "-z unique-symbol", listed),
    (GNU, "a.o b.o", "--remap-inputs=b*=c.o", listed),
    (GNU, "a.o b.o", "--remap-inputs=b.o=/dev/null", listed),
    (GNU, "a.o b.o", "--remap-inputs-file remap", listed),
    (LLD, "a.o lib.a", "--undefined-glob c?", listed),
    (GNU, "-shared a.o", "-Bgroup --ignore-unresolved-symbol x", tags("DT_FLAGS_1")),
    (GNU, "-shared a.o", "-z unique", tags(0x6FFFFDF4, "DT_GNU_FLAGS_1")),
    (GNU, "-shared a.o", "-Bsymbolic", tags("DT_SYMBOLIC", "DT_FLAGS")),
    (
        LLD,
        "-pie a.o",
        "-z rodynamic",
        lambda out: (tags("DT_DEBUG")(out), out.section(".dynamic")["sh_flags"]),
    ),
    (LLD, "a.o b.o", "-z separate-loadable-segments", shares_pages),
    (LLD, "a.o b.o", "--no-rosegment", lambda out: out.segments()[0]["p_flags"]),
    (GNU, "-shared a.o", "-z start-stop-visibility=default", symbol("__start_own", "st_other")),
    (GNU, "-r a.o", "-z common", symbol("common", "st_info")),
    (GNU, "a.o", "-z nosectionheader", lambda out: (out.elf["e_shnum"] > 0, out.elf["e_shoff"] > 0)),
    (GNU, "-r b.o", "--force-group-allocation", sections(".group")),
    (GNU, "a.o b.o", "--unique", sections("own", ".text", ".data")),
    (GNU, "-r a.o b.o", "--unique=own", sections("own", ".text", ".data")),
    (GNU, "a.o b.o", "--unique=.text.s*", sections(".text.shy", ".text.hidden")),
    (GNU, "-shared a.o -Bsymbolic", "--export-dynamic-symbol f", tags("DT_SYMBOLIC", "DT_FLAGS")),
    (GNU, "-shared a.o -Bsymbolic", "--export-dynamic-symbol-list list", tags("DT_SYMBOLIC", "DT_FLAGS")),
    (MOLD, "a.o b.o", "--execute-only", lambda out: 1 in permissions(out)),
    (MOLD, "a.o", "--spare-program-headers=3", lambda out: len(out.segments("PT_NULL"))),
    (MOLD, "-shared a.o", "--hash-style=none", sections(".hash", ".gnu.hash")),
    (LLD, "a.o hot.o", "-z keep-text-section-prefix", sections(".text", ".text.hot", ".text.hot.h")),
    (GNU, "a.o", "-dT one.ld", sections(".one", ".two")),
    (GNU, "a.o -dT one.ld", "-T two.ld", sections(".one", ".two")),
    (GNU, "a.o b.o -z separate-code", "-Trodata-segment=0x130000000", address_of(".rodata")),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(obj(text) if name.endswith(".o") else text.encode())
    run(f"{TRIPLE}-ar", "rcs", "lib.a", "c.o", "d.o")
    return tmp_path


def ours(arguments):
    return Output(larch_relax.link([], options=arguments.split()).image)


@pytest.mark.parametrize("peer, arguments, option, observe", CASES, ids=[case[2] for case in CASES])
def test_an_option_does_what_it_does_in_its_own_linker(peer, arguments, option, observe, folder):
    run(peer, *option.split(), *arguments.split(), "-o", "theirs")
    result = ours(f"{option} {arguments}")
    assert observe(result) == observe(Output((folder / "theirs").read_bytes()))
    assert observe(result) != observe(ours(arguments))
    if not {"-r", "-shared", "-pie"} & set(arguments.split()):
        assert result.exit_status(folder) == 0


@pytest.mark.parametrize(
    "options",
    ["-G 0", "-G0", "-Qy", "-A loongarch64", "--hash-size=9", "-fuse-ld=bfd", "--rosegment", "--no-fork"],
)
def test_an_inert_option_changes_nothing(options):
    assert link(START + EXIT, options=options).image == link(START + EXIT).image


def test_an_unknown_keyword_is_a_warning_unless_warnings_are_off():
    [warning] = link(START + EXIT, options="-z relor").result.warnings
    assert str(warning) == "-z relor: warning: unknown keyword, ignored; did you mean 'relro'?"
    assert "unknown keyword" in failure(START, options="-z ibt --fatal-warnings")
    assert link(START + EXIT, options="-z ibt --fatal-warnings -w").result.warnings == []


def test_an_undefined_weak_symbol_can_be_kept_from_the_loader_or_left_to_it(folder):
    assert "missing" in left_to_the_loader(ours("-pie a.o"))
    assert "missing" not in left_to_the_loader(ours("-pie a.o -z nodynamic-undefined-weak"))
    larch_relax.link(["c.o"], options=["-shared"], output="c.so")
    assert "missing" not in left_to_the_loader(ours("a.o c.so"))
    assert "missing" in left_to_the_loader(ours("a.o c.so -z dynamic-undefined-weak"))


def test_a_glob_keeps_its_symbols_as_u_does(folder):
    assert listed(ours("a.o --gc-sections --undefined-glob sh*")) - listed(ours("a.o --gc-sections")) == {
        "shy"
    }


def test_the_last_keyword_about_separation_holds(folder):
    for last in ("separate-code", "noseparate-code"):
        assert ours(f"a.o -z separate-loadable-segments -z {last}").image == ours(f"a.o -z {last}").image


def test_an_image_base_inside_a_page_is_a_warning(folder):
    [warning] = link(START + EXIT, options="--image-base=2097152").result.warnings
    assert "0x2097152, is no multiple of the maximum page size" in warning.message


def test_colour_is_only_given_on_request(folder):
    for option, is_colored in (("=always", True), ("=auto", False), ("=never", False)):
        said = larch("link", "a.o", "a.o", f"--color-diagnostics{option}", check=False).stderr
        assert "duplicate symbol" in said and ("\x1b[" in said) == is_colored


def test_capital_v_lists_the_emulations():
    assert larch("link", "-V").stdout.splitlines()[1:3] == run(GNU, "-V").stdout.splitlines()[1:3]


def test_errors_can_be_made_warnings():
    sources = (START + "bl gone", START)
    warnings = link(*sources, options="--noinhibit-exec -Ttext=0x1000", verify=False).result.warnings
    assert [each.message for each in warnings] == ["duplicate symbol `_start`", "undefined symbol `gone`"]
    assert not link(
        START + EXIT + ".data\n.quad gone", options="--ignore-unresolved-symbol gone"
    ).result.warnings


def test_a_library_that_is_needed_indirectly_is_named_or_taken(folder):
    larch_relax.link(["c.o"], options=["-shared", "-soname", "c.so"], output="c.so")
    larch_relax.link(["d.o", "c.so"], options=["-shared"], output="d.so")
    assert "it is in c.so, which only another library needs" in failure(START + "bl c1", options="-L. d.so")
    output = link(START + "bl c1", options="-L. --copy-dt-needed-entries d.so", verify=False)
    assert [tag.needed for tag in output.section(".dynamic").iter_tags("DT_NEEDED")] == ["d.so", "c.so"]


def test_ld_run_path_stands_in_for_rpath(folder, monkeypatch):
    monkeypatch.setenv("LD_RUN_PATH", "/a:/b")
    for option, expected in (("", "/a:/b"), ("-rpath /c", "/c")):
        [tag] = ours(f"-shared a.o {option}").section(".dynamic").iter_tags("DT_RUNPATH")
        assert tag.runpath == expected


def test_spare_dynamic_tags(folder):
    sizes = [ours(f"-shared a.o --spare-dynamic-tags={n}").section(".dynamic")["sh_size"] for n in (0, 3)]
    assert sizes[1] - sizes[0] == 3 * 16


def test_the_comment_names_the_linker_unless_it_would_be_loaded(folder):
    name = f"Linker: larch-relax {larch_relax.__version__}\0".encode()
    assert name in link(START + EXIT + '.ident "compiler"').section(".comment").data()
    (folder / "all.ld").write_text("SECTIONS { .all : { *(*) } }")
    for options in ("-r", "--disable-linker-version", "-T all.ld"):
        assert name not in link(START + EXIT, options=options).image


def test_the_output_can_go_to_a_pipe_and_the_map_can_take_its_name(folder):
    assert larch("link", "a.o", "-o", "-", text=False).stdout == ours("a.o").image
    (folder / "maps").mkdir()
    for argument, name in (("maps", "maps/out.map"), ("%", "out.map"), ("%.txt", "out.txt")):
        larch_relax.link(["a.o"], options=["-Map", argument], output="out")
        assert "Linker script and memory map" in (folder / name).read_text()


@pytest.mark.parametrize(
    "name, spelled",
    [
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("_ZN4core3ptr13drop$LT$T$GT$17h0123456789abcdefE", "core::ptr::drop<T>"),
        ("_ZN29_$LT$a..B$u20$as$u20$c..D$GT$1f17h0123456789abcdefE", "<a::B as c::D>::f"),
    ],
)
def test_messages_spell_rust_names(name, spelled):
    assert f"({spelled})" in failure(START + f'bl "{name}"')
