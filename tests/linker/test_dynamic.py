"""The tables of dynamic outputs, read back. tests/drivers runs such programs."""

import random
from itertools import accumulate

import pytest
from elftools.elf.hash import ELFHashTable, GNUHashTable

from larch_relax.columns import column
from larch_relax.linker.synthetic.dynrel import pack_places
from larch_relax.linker.synthetic.hashes import gnu_hashes, sysv_hashes
from tests.linker.linking import START, failure, link, obj, script
from tests.tools import TRIPLE, run

LIBRARY = """
.globl function, variable, alias, guarded
.type function, @function
function: ret
.data
.p2align 4
.protected guarded
.irp name, variable, alias, guarded
.type \\name, @object
.size \\name, 8
.endr
variable: alias: .dword 1
guarded: .dword 2
"""


def library(source=LIBRARY, options=""):
    return link(source, options=f"-shared -soname libx.so {options}")


def with_library(source, options=""):
    return link(obj(START + source), library().image, options=options, verify=False)


def version_script(folder, text):
    (folder / "versions").write_text(text)
    return f"--version-script {folder / 'versions'}"


def test_hashes_are_pyelftools():
    names = [b"", b"a", b"printf", "\N{SNOWMAN}".encode(), b"_ZNSt6vectorIiSaIiEE17_M_realloc_insertEv" * 3]
    assert gnu_hashes(names).tolist() == [GNUHashTable.gnu_hash(name) for name in names]
    assert sysv_hashes(names).tolist() == [ELFHashTable.elf_hash(name) for name in names]


@pytest.mark.parametrize("table", [".hash", ".gnu.hash"])
def test_every_export_can_be_looked_up(table):
    names = [f"symbol{number}" for number in range(200)]
    section = library("bl other\n" + "".join(f".globl {name}\n{name}: ret\n" for name in names)).section(
        table
    )
    assert [section.get_symbol(name).name for name in names] == names
    assert section.get_symbol("absent") is None


@pytest.mark.parametrize(
    ("outer_options", "options"),
    [("-rpath $ORIGIN/deep", ""), ("", "-rpath-link /none:deep"), ("", "-L deep")],
)
def test_program_exports_for_a_library_that_it_does_not_name(outer_options, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/libx.so").write_bytes(library(".globl inner\ninner: bl callback").image)
    outer = link("nop", options=f"-shared deep/libx.so {outer_options}", verify=False)
    (tmp_path / "outer.so").write_bytes(outer.image)
    source = START + ".globl callback, private\ncallback: private: ret"
    exports = link(source, options=f"outer.so {options}", verify=False).symbols(".dynsym")
    assert ("callback" in exports, "private" in exports) == (True, False)


def test_filters_and_auditors_are_recorded(tmp_path):
    options = "--filter f.so --auxiliary x.so --audit a.so --audit b.so --depaudit d.so -z loadfltr"
    (tmp_path / "libx.so").write_bytes(library(options=options).image)
    listing = run(f"{TRIPLE}-readelf", "-d", tmp_path / "libx.so").stdout
    for line in ("Filter library: [f.so]", "Auxiliary library: [x.so]", "Audit library: [a.so:b.so]"):
        assert line in listing
    assert "Dependency audit library: [d.so]" in listing and "LOADFLTR" in listing


def test_variable_is_copied_with_its_aliases():
    program = with_library("la.pcrel $a0, variable")
    [(address, kind, name, _)] = program.relocations(".rela.dyn")
    assert (kind, name, address % 16) == ("COPY", "variable", 0)
    assert program.symbols(".dynsym")["alias"]["st_value"] == address == program.address("variable")
    assert program.mnemonics() == ["pcaddi"]


def test_function_address_is_its_plt_entry_for_everyone():
    program = with_library("la.pcrel $a0, function")
    symbol = program.symbols(".dynsym")["function"]
    assert (symbol["st_shndx"], symbol["st_value"]) == ("SHN_UNDEF", program.section(".plt")["sh_addr"] + 32)


@pytest.mark.parametrize(
    ("source", "options", "clue"),
    [
        ("la.pcrel $a0, guarded", "", "cannot copy; rebuild <input 1> with -fPIC"),
        ("la.pcrel $a0, variable", "-z nocopyreloc", "cannot copy"),
        (
            "la.pcrel $a0, _start",
            "-shared",
            "may be defined elsewhere at run time; rebuild <input 1> with -fPIC",
        ),
        ("la.abs $a0, _start", "-pie", "needs a fixed address"),
        (".data\n.word _start", "-pie", "rebuild <input 1> with -fPIE"),
        (".dword _start", "-pie", "read-only section"),
        (
            ".data\n.reloc ., R_LARCH_64_PCREL, k\n.dword 0",
            "-pie --defsym=k=1",
            "distance to a fixed address",
        ),
        ('la.tls.le $a0, t\n.section .tbss,"awT",@nobits\nt: .word 0', "-shared", "local-exec"),
        (".hidden function\nbl function", "", "definition in <input 2> cannot serve"),
        (".hidden h\nbl h", "-shared", "undefined symbol `h`"),
        ("nop", "-static", "cannot be part of a static link"),
    ],
)
def test_is_refused(source, options, clue):
    assert clue in failure(obj(START + source), library().image, options=options)


def tags(program):
    return {tag["d_tag"]: tag["d_val"] for tag in program.section(".dynamic").iter_tags()}


def test_text_relocations_on_request():
    program = link(START + ".dword _start", options="-pie -z notext")
    assert "DT_TEXTREL" in tags(program)
    assert [row[1] for row in program.relocations(".rela.dyn")] == ["RELATIVE"]


def test_flags():
    found = tags(library(options="-z now -z nodelete -z origin -Bsymbolic --disable-new-dtags -rpath /x"))
    assert (found["DT_FLAGS"], found["DT_FLAGS_1"], "DT_RPATH" in found) == (0xB, 0x89, True)


def test_packed_relative_relocations_name_the_same_words():
    gaps = [0, 0, 8, 488, 496, 504, 1000, 5000, 0, 1]
    source = START + "nop\n.data\n.p2align 3\n" + "".join(f".space {gap}\n.dword _start\n" for gap in gaps)
    packed = link(source, options="-pie -z pack-relative-relocs")
    places = [row["r_offset"] for row in packed.section(".relr.dyn").iter_relocations()]
    places += [row[0] for row in packed.relocations(".rela.dyn")]
    start = packed.section(".data")["sh_addr"]
    assert [place - start for place in places] == [sum(gaps[: n + 1]) + 8 * n for n in range(len(gaps))]


@pytest.mark.parametrize("word", [4, 8])
@pytest.mark.parametrize("widest_gap", [1, 3, 40, 70, 140, 400])
def test_packed_places_are_those_given_and_no_bitmap_is_empty(word, widest_gap):
    gaps = random.Random(widest_gap).choices(range(1, widest_gap + 1), k=500)
    addresses, found, base = [word * slot for slot in accumulate(gaps)], [], None
    for entry in pack_places(column(addresses), word).tolist():
        assert entry != 1
        if entry & 1:
            found += [base + word * bit for bit in range(8 * word - 1) if entry >> bit + 1 & 1]
            base += word * (8 * word - 1)
        else:
            assert base is None or entry >= base + word * (8 * word - 1)
            found.append(entry)
            base = entry + word
    assert found == addresses


def test_a_word_that_subalign_may_put_off_its_boundary_is_not_packed(tmp_path):
    source = START + '\n.data\n.byte 1\n.section .data.late, "aw"\n.p2align 3\n.dword _start'
    text = "SECTIONS { . = SIZEOF_HEADERS; .text : { *(.text) } .data 0x10000 : SUBALIGN(1) { *(.data*) } }"
    program = link(
        source, options=["-pie", "-z", "pack-relative-relocs", *script(tmp_path, text)], verify=False
    )
    assert [row["r_offset"] for row in program.section(".rela.dyn").iter_relocations()] == [0x10001]
    assert program.elf.get_section_by_name(".relr.dyn") is None


def test_readelf_knows_the_symbol_that_is_named_after_a_version(tmp_path):
    (tmp_path / "versions").write_text("V1 { function; };")
    library = link(LIBRARY, options=["-shared", "--version-script", tmp_path / "versions"])
    (tmp_path / "lib.so").write_bytes(library.image)
    words = run(f"{TRIPLE}-readelf", "--dyn-syms", "--wide", tmp_path / "lib.so").stdout.split()
    assert sorted(word for word in words if "V1" in word) == ["V1", "function@@V1"]


def test_version_script_precedence_and_cxx_names(tmp_path):
    source = "".join(
        f".globl {name}\n{name}: ret\n"
        for name in ("api_open", "api_secret", "other", "_ZN2ns1fEi", "_ZN2ns1gEv")
    )
    text = """
        V1 { global: api_*; extern "C++" { "ns::f(int)"; }; local: *; api_secret; };
        V2 { extern "C++" { ns::g* }; } V1;"""
    program = library(source, version_script(tmp_path, text))
    numbers = [entry["ndx"] for entry in program.section(".gnu.version").iter_symbols()][1:]
    assert dict(zip(program.symbols(".dynsym"), numbers, strict=True)) == {
        "V1": 2,
        "V2": 3,
        "api_open": 2,
        "_ZN2ns1fEi": 2,
        "_ZN2ns1gEv": 3,
    }


@pytest.mark.parametrize(
    ("text", "clue"),
    [
        ("V { a b };", "expected `;`"),
        ("V { a; } W;", "an earlier version"),
        ("V { }; V { };", "already defined"),
        ('V { extern "Ada" { a; }; };', "the languages are"),
        ("V { absent; };", "names `absent`, which is not defined"),
        ("W { };", "has the version V, which no version script defines"),
    ],
)
def test_version_script_is_refused(text, clue, tmp_path):
    options = f"-shared --no-undefined-version {version_script(tmp_path, text)}"
    assert clue in failure(".globl a\na: ret\n.symver a, b@V", options=options)


def test_dynamic_list_exports_from_a_program_and_binds_the_rest_of_a_library(tmp_path):
    (tmp_path / "list").write_text("{ open; };")
    source, option = (
        START + ".globl open, closed\nopen: bl closed\nclosed: bl open",
        f"--dynamic-list={tmp_path / 'list'}",
    )
    assert list(link(source, options=f"-pie {option}").symbols(".dynsym")) == ["open"]
    assert [row[2] for row in library(source, option).relocations(".rela.plt")] == ["open"]


def test_symbols_that_a_library_lacks():
    needy = library(".globl f\nf: bl callback").image
    assert "undefined symbol `callback`, which this library needs" in failure(START + "nop", needy)
    assert "callback" in link(START + ".globl callback\ncallback: ret", needy, verify=False).symbols(
        ".dynsym"
    )
