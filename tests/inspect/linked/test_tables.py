"""The linker's own tables: right under every linker, and caught when they are damaged."""

import random
import struct

import pytest
from elftools.elf.enums import ENUM_D_TAG

from larch_relax import check_linked, link
from tests.inspect.programs import GCC, LINKERS, drive, edited, flipped, link_with, parse, save, text
from tests.tools import run

LIBRARY = b"""
    #include <stdio.h>
    __thread int counter = 1;
    int old(void) { return puts("old"); }
    int new(void) { return printf("%d", counter++); }
    __asm__(".symver old, f@V1; .symver new, f@@V2");
    int (*const table[])(void) = {old, new};
    int data = 1;
    int one(void) { return data; }
"""
VERSIONS = b"V1 { global: one; data; table; }; V2 { global: counter; } V1;"


@pytest.fixture(scope="module", params=LINKERS)
def library(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    run(*GCC, "-O2", "-fPIC", "-c", save(folder / "a.c", LIBRARY), cwd=folder)
    options = f"-Wl,--hash-style=both,-z,relro,--version-script={save(folder / 'a.map', VERSIONS)}"
    return drive(
        request.param, folder / "a.so", "-shared", options, folder / "a.o"
    ).read_bytes(), folder / "a.o"


def kinds(program, *sources):
    return {finding.kind for finding in check_linked(program, sources).findings}


def extent(program, name):
    section = parse(program).get_section_by_name(name)
    return section["sh_offset"], section["sh_size"]


def segment_offset(program, kind):
    return 64 + 56 * [segment["p_type"] for segment in parse(program).iter_segments()].index(kind)


def added(program, offset, amount):
    return edited(program, offset, struct.pack("<q", struct.unpack_from("<q", program, offset)[0] + amount))


def test_sound_tables_are_all_checked(library):
    result = check_linked(*library)
    assert result.findings == []
    assert result.tables == ("segments", "dynamic", "dynsym", "hash", "versions", "relro", "eh_frame_hdr")


def test_any_word_of_eh_frame_hdr(library):
    program, source = library
    start, size = extent(program, ".eh_frame_hdr")
    for offset in range(start, start + size, 4):
        assert kinds(flipped(program, offset, 4), source) == {"bad-eh-frame-hdr"}, offset - start


def test_eh_frame_hdr_that_lacks_its_last_function(library):
    program, source = library
    count = extent(program, ".eh_frame_hdr")[0] + 8
    assert kinds(edited(program, count, bytes([program[count] - 1])), source) == {"bad-eh-frame-hdr"}


@pytest.mark.parametrize("body, is_finding", [("bl _start", True), ("ret", False)])
def test_an_empty_fde_that_hides_another(tmp_path, body, is_finding):
    """lld lists only the first FDE at an address. That matters only if an exception can pass through."""
    source = text(
        f".globl _start; _start: .cfi_startproc; .cfi_endproc; .cfi_startproc; {body}; .cfi_endproc"
    )
    result = check_linked(
        link_with("lld", tmp_path / "a", "--eh-frame-hdr", save(tmp_path / "a.o", source)), source
    )
    assert (len(result.findings), len(result.warnings)) == (is_finding, not is_finding)


@pytest.mark.parametrize("name", [".hash", ".gnu.hash"])
def test_hash_tables_agree_with_pyelftools(library, name):
    """Damage is a finding whenever it hides an export from an independent reader."""
    program, source = library
    start, size = extent(program, name)
    symbols = parse(program).get_section_by_name(".dynsym").iter_symbols()
    exports = [symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF" and symbol.name]
    rng, harmful = random.Random(name), 0
    for offset in range(start + 8, start + size, 4):
        damaged = (
            edited(program, offset, bytes(4)) if rng.random() < 0.7 else flipped(program, offset, 1 << 20)
        )
        try:
            table = parse(damaged).get_section_by_name(name)
            is_harmful = not all(map(table.get_symbol, exports))
        except Exception:  # noqa: BLE001 - pyelftools has no one error for a damaged table
            is_harmful = True
        if is_harmful:
            harmful += 1
            assert kinds(damaged, source) == {"bad-hash"}, offset - start
    assert harmful > 3


def test_every_dynamic_tag_that_describes_a_table(library):
    program, source = library
    start, _ = extent(program, ".dynamic")
    unchecked = {"DT_NULL", "DT_FLAGS", "DT_FLAGS_1"}
    for row, tag in enumerate(parse(program).get_section_by_name(".dynamic").iter_tags()):
        name = tag["d_tag"]
        if name not in unchecked:
            far = 1 << 24 if name in ("DT_NEEDED", "DT_INIT", "DT_FINI") else 24
            assert kinds(added(program, start + 16 * row + 8, far), source), name
        if name in ("DT_RELA", "DT_JMPREL", "DT_INIT_ARRAY", "DT_VERSYM", "DT_VERDEF", "DT_SYMTAB"):
            assert kinds(
                edited(program, start + 16 * row, struct.pack("<q", ENUM_D_TAG["DT_DEBUG"])), source
            ), name


def test_plt_relocations_out_of_order(library):
    program, source = library
    start, _ = extent(program, ".rela.plt")
    swapped = program[start + 24 : start + 48] + program[start : start + 24]
    assert kinds(edited(program, start, swapped), source) == {"bad-dynamic"}


def test_versions(library):
    program, source = library
    names = [symbol.name for symbol in parse(program).get_section_by_name(".dynsym").iter_symbols()]
    numbers, definitions, needs = (extent(program, f".gnu.version{end}")[0] for end in ("", "_d", "_r"))
    for offset, bits in (
        (numbers + 2 * names.index("one"), 0x40),
        (numbers + 2 * names.index("f"), 0x8000),
        (numbers + 2 * names.index("f"), 1),
        (definitions + 8, 1),
        (definitions + 16, 1 << 12),
        (needs + 4, 1),
        (needs + struct.unpack_from("<I", program, needs + 8)[0], 1),
    ):
        assert kinds(flipped(program, offset, bits), source) == {"bad-version"}, (offset, bits)


def test_a_version_that_the_library_lacks(tmp_path):
    code = save(tmp_path / "b.o", text(".globl f, g; f: g: ret"))
    for name, script in (("old", b"V1 { f; g; };"), ("new", b"V1 { g; }; V2 { f; };")):
        options = ["-shared", "-soname=b.so", "--version-script", save(tmp_path / "b.map", script)]
        link_with("lld", tmp_path / name, code, *options)
    source = save(tmp_path / "a.o", text(".globl _start; _start: bl f"))
    program = link_with("lld", tmp_path / "a", source, tmp_path / "old")
    assert kinds(program, source, tmp_path / "old") == set()
    assert kinds(program, source, tmp_path / "new") == {"bad-version"}


def test_exported_address(library):
    program, source = library
    names = [symbol.name for symbol in parse(program).get_section_by_name(".dynsym").iter_symbols()]
    at = extent(program, ".dynsym")[0] + 24 * names.index("one") + 8
    assert kinds(added(program, at, 4), source) == {"wrong-symbol"}


def test_relro(library):
    program, source = library
    header = segment_offset(program, "PT_GNU_RELRO")
    address, size = (struct.unpack_from("<q", program, header + at)[0] for at in (16, 40))
    dynamic = parse(program).get_section_by_name(".dynamic")["sh_addr"]
    assert kinds(added(program, header + 40, 0x20000), source) == {"bad-relro"}
    assert kinds(added(program, header + 40, dynamic + 12 - address - size), source) == {"lost-relro"}


def test_relro_that_large_pages_undo_is_a_warning(tmp_path):
    source = save(tmp_path / "a.o", text('.globl f; f: ret; .section .data.rel.ro, "aw"; .dword f'))
    for page, warnings in ((0x4000, ["lost-relro"]), (0x10000, [])):
        program = link_with("lld", tmp_path / "a.so", "-shared", f"-zcommon-page-size={page}", source)
        result = check_linked(program, source)
        assert (result.findings, [warning.kind for warning in result.warnings]) == ([], warnings)


@pytest.mark.parametrize("kind, member", [("PT_TLS", 16), ("PT_DYNAMIC", 16), ("PT_GNU_EH_FRAME", 16)])
def test_segments_that_point_elsewhere(library, kind, member):
    program, source = library
    assert kinds(added(program, segment_offset(program, kind) + member, 16), source)


@pytest.mark.parametrize(
    "use, is_taken",
    [
        ("ret", True),
        ("st.d $a0, $s0, 0", True),
        ("beq $a0, $a1, _start", True),
        ("bl _start", True),
        ("jirl $ra, $a0, 0", False),
        ("move $t0, $a0; jirl $ra, $t0, 0", False),
        ("st.d $a0, $sp, 0", False),
    ],
)
def test_a_function_with_two_addresses(tmp_path, use, is_taken):
    """mold gives code the PLT entry of an IFUNC, and data what the resolver returns."""
    source = text(
        f""".globl _start, f, pointer; _start: la.pcrel $a0, f; {use}
        .type f, @gnu_indirect_function; f: ret; .data; pointer: .dword f"""
    )
    save(tmp_path / "a.o", source)
    assert kinds(link_with("lld", tmp_path / "a", "-pie", tmp_path / "a.o"), source) == set()
    found = kinds(link_with("mold", tmp_path / "a", "-pie", tmp_path / "a.o"), source)
    assert found == ({"split-address"} if is_taken else set())


def test_start_and_stop_that_miss_their_section():
    source = text(
        """.globl _start, y; _start: la.pcrel $t0, __start_x; la.pcrel $t0, __stop_x
        .section x, "a"; y: .word 1"""
    )
    assert kinds(link([source]).image, source) == set()
    assert kinds(
        link([source], options=["--defsym=__start_x=_start", "--defsym=__stop_x=_start"]).image, source
    ) == {"wrong-symbol"}


def test_thread_local_variable_taken_for_data(tmp_path):
    user = save(tmp_path / "a.o", text(".globl _start; _start: la.got $t0, x"))
    owner = save(tmp_path / "b.o", text('.section .tdata, "awT"; .globl x; x: .word 1'))
    assert "wrong-binding" in kinds(link_with("mold", tmp_path / "a", user, owner), user, owner)


def test_unique_object_bound_to_one_copy(tmp_path):
    source = save(
        tmp_path / "a.o", text(".globl f; f: la.got $t0, x; .data; .type x, @gnu_unique_object; x: .word 1")
    )
    for linker, found in (("gnu", set()), ("mold", {"wrong-binding"})):
        assert kinds(link_with(linker, tmp_path / "a.so", "-shared", "-Bsymbolic", source), source) == found


def test_a_protected_function_with_a_canonical_plt_entry(tmp_path):
    for name, visibility in (("open", ""), ("protected", ".protected f")):
        code = save(tmp_path / "b.o", text(f".globl f; {visibility}; .type f, @function; f: ret"))
        link_with("lld", tmp_path / name, "-shared", code)
    source = save(tmp_path / "a.o", text(".globl _start; _start: la.pcrel $a0, f; ret"))
    program = link_with("lld", tmp_path / "a", source, tmp_path / "open")
    assert kinds(program, source, tmp_path / "open") == set()
    assert kinds(program, source, tmp_path / "protected") == {"split-address"}


def test_what_lld_leaves_in_notes_and_macros_is_a_warning(tmp_path):
    note = (
        '.section .note.probe, "", @note; .word 0, 8, 3; .dword .Lgone; .section .gone, "a"; .Lgone: .byte 0'
    )
    save(tmp_path / "note.o", text(note))
    for name in ("a", "b"):
        run(*GCC, "-g3", "-c", save(tmp_path / f"{name}.c", f"void {name}(void) {{}}".encode()), cwd=tmp_path)
    objects = [tmp_path / f"{name}.o" for name in ("a", "b", "note")]
    result = check_linked(link_with("lld", tmp_path / "a", "--gc-sections", "-ea", "-ub", *objects), objects)
    assert (result.findings, {warning.section for warning in result.warnings}) == (
        [],
        {".debug_macro", ".note.probe"},
    )
