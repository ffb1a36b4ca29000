"""RELRO, -z separate-code, and the warnings that GNU ld gives."""

import pytest

from tests.differential import elf, loading
from tests.linker.linking import EXIT, START, failure, link, obj, script
from tests.tools import TRIPLE, run

MAIN = START + "li.w $a0, 0" + EXIT
CONSTANT = '.section .data.rel.ro,"aw"\n.p2align 3\ntable: .dword table\n'
FOLLOWERS = {
    "nothing": "",
    "data": ".data\n.word 1",
    "bss": ".bss\n.space 8",
    "tbss": '.section .tbss,"awT",@nobits\n.space 8',
    "distant bss": ".bss\n.p2align 18\n.space 8",
    "aligned constants": '.p2align 18\n.byte 1\n.section .init_array,"aw"\n.dword 0',
}


def relro_defects(image):
    output = elf.Elf(image)
    return [
        defect
        for page in loading.PAGE_SIZES
        for defect in (*loading.check_relro(output, page, True), *loading.check_mapping(output, page))
    ]


@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("options", ["", "-shared -z now", "-Ttext=0x400000", "-shared -h ld-linux.so.1"])
def test_relro_protects_whole_mapped_pages(follower, options):
    assert relro_defects(link(MAIN + CONSTANT + FOLLOWERS[follower], options=options).image) == []


def test_relro_pads_no_file_and_survives_strip(tmp_path):
    image = link(MAIN + CONSTANT + FOLLOWERS["data"], options="-pie").image
    assert len(image) < 0x1000
    (tmp_path / "program").write_bytes(image)
    run(f"{TRIPLE}-strip", tmp_path / "program")
    assert relro_defects((tmp_path / "program").read_bytes()) == []


def test_large_program_keeps_its_data_near():
    program = link(f"{MAIN}.space 0x1d0000\n{CONSTANT}{FOLLOWERS['data']}")
    assert program.section(".data")["sh_addr"] == program.address("table") + 8
    assert relro_defects(program.image) == []


@pytest.mark.parametrize(
    "options", ["", "-pie", "-Ttext=0x120000000", "-Ttext=0x400100", "-pie -Ttext=0x10000"]
)
@pytest.mark.parametrize("sections", [".rodata", ".data", '.note.a,"a",@note', ".rodata\n.byte 1\n.data"])
def test_separate_code_maps_only_code_as_executable(tmp_path, options, sections):
    program = link(f'{MAIN}.section {sections}\n.ascii "MARKER"', options=f"-z separate-code {options}")
    [code] = [load for load in program.segments() if load["p_flags"] & 1]
    start, end = code["p_offset"] & -0x10000, code["p_offset"] + code["p_filesz"] + 0xFFFF & -0x10000
    assert start > 0
    assert b"MARKER" not in program.image[start:end]
    if "-pie" not in options:
        assert program.exit_status(tmp_path) == 0


STACK = '.section .note.GNU-stack,"x"'
RWX = '.section .patched,"awx"\nnop'
TEXTREL = ".dword _start"
OLD = '.globl old\nold: ret\n.section .gnu.warning.old\n.string "old is unsafe"'
USER = "bl old"


@pytest.mark.parametrize(
    ("sources", "options", "clue"),
    [
        ([STACK], "", "executable stack"),
        ([STACK], "-r", "executable stack"),
        ([STACK], "--no-warn-execstack", None),
        ([STACK], "-z execstack", None),
        ([STACK], "-z noexecstack", None),
        ([], "-z execstack --warn-execstack", "execstack"),
        ([], "-z execstack --warn-execstack-objects", None),
        ([], "--warn-execstack --warn-rwx-segments --error-execstack --error-rwx-segments", None),
        ([RWX], "", "RWX permissions"),
        ([], "-N", "RWX permissions"),
        ([RWX], "--no-warn-rwx-segments --error-rwx-segments", None),
        ([TEXTREL], "-shared -z notext", None),
        ([TEXTREL], "-shared -z notext --warn-textrel", "DT_TEXTREL"),
        ([USER, OLD], "", "old is unsafe"),
        ([OLD, USER], "-r", "old is unsafe"),
        ([OLD], "", None),
        (['.section .gnu.warning\n.string "beware"'], "", "beware"),
    ],
)
def test_warns_when_gnu_ld_does(tmp_path, sources, options, clue):
    objects = [obj(source) for source in (MAIN, *sources)]
    for number, data in enumerate(objects):
        (tmp_path / f"{number}.o").write_bytes(data)
    theirs = run(f"{TRIPLE}-ld", *options.split(), *sorted(tmp_path.iterdir()), cwd=tmp_path).stderr
    ours = "".join(map(str, link(*objects, options=options).result.warnings))
    assert (clue in ours and clue in theirs) if clue else ours == theirs == ""
    if clue:
        assert clue in failure(*objects, options=f"{options} --fatal-warnings")


@pytest.mark.parametrize(("source", "option"), [(STACK, "--error-execstack"), (RWX, "--error-rwx-segments")])
def test_warning_becomes_an_error(source, option):
    assert "error" in failure(MAIN, source, options=option)


def test_flags_that_a_script_gives_are_meant(tmp_path):
    options = script(tmp_path, "PHDRS { all PT_LOAD FLAGS(7); } SECTIONS { .text : { *(.text) } :all }")
    assert not link(MAIN, options=options).result.warnings
    assert link(MAIN, options=[*options, "--warn-rwx-segments"]).result.warnings


def test_library_passes_its_warning_on():
    library = link(OLD, options="-shared").image
    assert "old is unsafe" in str(*link(MAIN + USER, library, verify=False).result.warnings)
    assert not link(MAIN + USER, ".globl old\nold: ret", library, verify=False).result.warnings
    assert link(MAIN + USER, OLD).section(".gnu.warning.old") is None


def test_library_for_another_machine_is_skipped_with_a_warning(tmp_path):
    library = link(".globl old\nold: ret", options="-shared").image
    for folder, data in {"x86": library[:18] + b"\x3e\0" + library[20:], "ours": library}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "libold.so").write_bytes(data)
    options = ["-L", tmp_path / "x86", "-L", tmp_path / "ours", "-lold"]
    assert "x86/libold.so" in str(*link(MAIN, options=options).result.warnings)
    assert not link(MAIN, options=[*options, "--no-warn-search-mismatch"]).result.warnings


def test_no_demangle():
    assert "f(int)" in failure(MAIN + "bl _Z1fi")
    assert "f(int)" not in failure(MAIN + "bl _Z1fi", options="--no-demangle")


def test_no_warn_mismatch_links_other_float_abis():
    soft = bytearray(obj("nop"))
    soft[48] = 0x41
    assert "its ABI is lp64s" in failure(MAIN, bytes(soft))
    assert link(MAIN, bytes(soft), options="--no-warn-mismatch", verify=False).elf["e_flags"] == 0x43


@pytest.mark.parametrize(("keyword", "counts"), [("combreloc", True), ("nocombreloc", False)])
def test_relative_relocations_are_counted(keyword, counts):
    tags = link(MAIN + CONSTANT, options=f"-pie -z {keyword}").section(".dynamic").iter_tags()
    assert ("DT_RELACOUNT" in [tag["d_tag"] for tag in tags]) == counts
