"""Linker scripts give the addresses, symbols and bytes that GNU ld gives."""

import io
import shutil

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tests.tools import FIXTURES, TRIPLE, larch, qemu, run

SCRIPTS = FIXTURES / "scripts"
GCC = f"{TRIPLE}-gcc"
GNU_LD = f"{TRIPLE}-ld"
OBJECTS = ("first.o", "second.o")
FREESTANDING = ("-O2", "-ffreestanding", "-fno-pic", "-mdirect-extern-access", "-mcmodel=medium")
# Where each system's flat image is loaded, and how much memory it may use from there.
SYSTEMS = {"firmware": (0x1C000000, 0x108000), "kernel": (0x200000, 0x20000)}

TEXT = ".text 0x10000 : { *(.text .text.*) }"
RODATA = ".rodata : { *(.rodata .table.* .order.*) }"
DATA = ".data : { *(.data) }"
BSS = ".bss : { *(.bss COMMON) }"
MEMORY = "MEMORY { rom (rx) : ORIGIN = 0x10000, LENGTH = 4K  ram (w!x) : org = 0x80000, len = 0x400 }"
ROM = ".text : { *(.text .text.*) } > rom  .rodata : { *(.rodata .table.* .order.*) } > rom"


def sections(*, before="", text=TEXT, rodata=RODATA, data=DATA, bss=BSS, end="", after=""):
    """A plain script, with the given parts changed."""
    return "\n".join([before, "SECTIONS {", text, rodata, data, bss, end, "}", after])


def picking(patterns):
    return sections(rodata=f".picked : {{ {patterns} }} {RODATA}")


def values(*expressions):
    return sections(end="".join(f"value{n} = {each};\n" for n, each in enumerate(expressions)))


def regions(rest):
    return sections(before=MEMORY, text=ROM, rodata="", data=rest, bss="")


FEATURES = {
    "plain": sections(),
    "comments and quotes": sections(data='/* a\n comment */ ".data" : { *(".data") "odd name" = .; }'),
    "location counter": sections(data=f". = 0x20003; odd = .; . += 0x100; . = ALIGN(0x40); {DATA}"),
    "dot inside a section": sections(data=".data : { . = 0x20; *(.data) . += 3; . = ALIGN(16); last = .; }"),
    # Apart, since GNU ld 2.44 forgets ALIGN when SUBALIGN is there too.
    "section ALIGN": sections(data=".data : ALIGN(0x100) { *(.data) }"),
    "SUBALIGN": sections(data=".data : SUBALIGN(32) { *(.data) }"),
    "address by expression": sections(data=".data ADDR(.text) + 0x10000 : { *(.data) }"),
    "empty sections": sections(data=f".none : {{ *(.none) }} .gap : {{ . += 16; }} {DATA}"),
    "data commands": picking("BYTE(1) SHORT(0x203) LONG(helper) QUAD(SIZEOF(.text)) SQUAD(-2) LONG(.)"),
    "fill": sections(data=".data : { BYTE(1) *(.data) . += 7; FILL(0xaabb) . += 9; } = 0x11223344"),
    "NOLOAD": sections(data=".data (NOLOAD) : { *(.data) }"),
    "patterns in one list keep input order": picking("*(.table.b .table.c .table.a)"),
    "patterns in turn": picking("*(.table.b) *(.table.c) *(.table.a)"),
    "wildcards": picking("*(.table.[a-b]) *(.order.??) *(.t*c)"),
    "file names": "ENTRY(_start)" + picking("second.o(.table.*) *rst.o(.order.*)"),
    "EXCLUDE_FILE": picking("*(EXCLUDE_FILE(first.o) .table.a .table.c) EXCLUDE_FILE(*cond.o) *(.order.*)"),
    "ONLY_IF": sections(data=".ro : ONLY_IF_RO { *(.data) } .rw : ONLY_IF_RW { *(.data) }"),
    "SORT": picking("*(SORT(.table.*)) *(SORT_BY_NAME(.order.*))"),
    "SORT_BY_ALIGNMENT": picking("*(SORT_BY_ALIGNMENT(.table.*))"),
    "SORT_BY_INIT_PRIORITY": picking("*(SORT_BY_INIT_PRIORITY(.order.*))"),
    "SORT_NONE": picking("*(SORT_NONE(.table.*))"),
    "nested SORT": picking("*(SORT_BY_NAME(SORT_BY_ALIGNMENT(.table.*)))"),
    "DISCARD": sections(rodata=f"/DISCARD/ : {{ *(.table.*) first.o(.order.*) }} {RODATA}"),
    "ENTRY": sections(before="ENTRY(other_entry)"),
    "PROVIDE": sections(end="PROVIDE(optional = .); PROVIDE(unwanted = 1); PROVIDE(helper = 2);"),
    "PROVIDE for the script itself": sections(end="PROVIDE(base = 0x40); top = base + 1;"),
    "assignment overrides an object": sections(end="helper = _start + 4;"),
    "assignment operators": sections(end="a = 7; a += 3; a *= 5; a -= 2; a /= 4; a <<= 4; a |= 3; a &= ~1;"),
    "forward references": sections(
        before="size = last - _start;", end="last = .;", after="twice = size * 2;"
    ),
    "numbers": values("4K", "2M", "010", "0x1F", "0XaB", "10h", "0xffffffffffffffff"),
    "arithmetic": values("1 + 2 * 3", "(1 + 2) * 3", "7 / 2", "7 % 4", "-7 / 2", "1 - 2", "10 - 3 - 2"),
    "bits": values("1 << 4 + 1", "0x9000000000000000 >> 60", "6 & 3 | 8", "~0xfff", "1 | 2 == 2", "6 ^ 3"),
    "logic": values("!0", "1 < 2", "2 <= 1", "-1 > 0", "1 != 1 || 2 >= 2 && 3", "0 ? 1 : 0 ? 2 : 3"),
    "functions of sections": values("ADDR(.data)", "SIZEOF(.text)", "LOADADDR(.bss)", "ALIGNOF(.text)"),
    "functions of numbers": values("MAX(3, 9)", "MIN(3, 9)", "ALIGN(0x101, 16)", "LOG2CEIL(33)", "NEXT(64)"),
    "functions of symbols": values("DEFINED(helper)", "DEFINED(absent) ? absent : 5", "ABSOLUTE(number)"),
    "page sizes": values("CONSTANT(MAXPAGESIZE)", "CONSTANT(COMMONPAGESIZE)", 'SEGMENT_START("data", 8)'),
    "numbers in a section are offsets": sections(
        data=".data : { *(.data) a = 4; b = ABSOLUTE(4); c = . - 1; }"
    ),
    "ASSERT": sections(end='ASSERT(SIZEOF(.data) > 0, "no data")', after='ASSERT(helper > _start, "order");'),
    "AT": sections(data=".data 0x80000 : AT(ADDR(.rodata) + SIZEOF(.rodata)) { *(.data) }"),
    "later sections follow AT": sections(
        data=".data 0x80000 : AT(0x11000) { first.o(.data) } .more : { *(.data) } at = LOADADDR(.more);"
    ),
    "MEMORY": regions(f"{DATA} > ram {BSS} > ram top = ORIGIN(ram) + LENGTH(ram);"),
    "MEMORY by attributes": sections(before=MEMORY, text=".text : { *(.text .text.*) }"),
    "AT region": regions(f"{DATA} > ram AT > rom {BSS} > ram .tail : {{ LONG(1) }} > rom"),
    "OVERLAY": sections(
        rodata=f"OVERLAY 0x40000 : AT(0x11000) {{ .a {{ *(.table.*) }} .b {{ *(.order.*) }} }} {RODATA}"
    ),
    "INCLUDE": sections(before="INCLUDE symbols.ld", data="INCLUDE data.ld"),
}

SEGMENTS = {
    "flags and notes": sections(
        before="PHDRS { code PT_LOAD FLAGS(5); data PT_LOAD; extra PT_NOTE; stack PT_GNU_STACK FLAGS(6); }",
        text=f"{TEXT} :code",
        rodata=f"{RODATA} :code :extra",
        data=f". = 0x20000; {DATA} :data",
    ),
    "headers and AT": sections(
        before="PHDRS { headers PT_PHDR PHDRS; code PT_LOAD FILEHDR PHDRS; data PT_LOAD AT(0x50000); }",
        text=". = 0x10000 + SIZEOF_HEADERS; .text : { *(.text .text.*) } :code",
        # Under AT, GNU ld leaves the padding before .bss out of the segment's size.
        data=". = 0x20000; .data : { *(.data) . = ALIGN(16); } :data",
    ),
}

# Each script that both linkers refuse, and what the message must hold.
MISTAKES = {
    "ASSERT": (sections(end='ASSERT(SIZEOF(.text) < 8, "too much code")'), "too much code"),
    "full region": (regions(".big : { . += 2K; *(.data .bss COMMON) } > ram"), "ram"),
    "overlap": (sections(data=".data 0x10004 : { *(.data) }"), ".data"),
    "dot moves back": (sections(data=".data : { *(.data) . = 4; }"), "back"),
    "undefined symbol": (values("absent + 1"), "absent"),
    "unknown segment": (sections(before="PHDRS { code PT_LOAD; }", text=f"{TEXT} :absent"), "absent"),
    "division by zero": (values("1 / 0"), "zero"),
    "missing INCLUDE": (sections(before="INCLUDE absent.ld"), "absent.ld"),
    "syntax": (sections(data=".data : { *(.data }"), "script.ld:5"),
    "use of a discarded section": (sections(data="/DISCARD/ : { *(.data) }"), "number"),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for source in SCRIPTS.glob("*.s"):
        run(f"{TRIPLE}-as", source, "-o", folder / f"{source.stem}.o")
    run(f"{TRIPLE}-ar", "rcs", "libsecond.a", "second.o", cwd=folder)
    (folder / "symbols.ld").write_text("included = 0x1234;\n")
    (folder / "data.ld").write_text(f". = ALIGN(0x100); {DATA}\n")
    return folder


@pytest.fixture
def folder(inputs, tmp_path):
    return shutil.copytree(inputs, tmp_path / "work")


def link_both(folder, script, *arguments):
    """Our output and GNU ld's. Relaxation is off, since the two differ there by design."""
    (folder / "script.ld").write_text(script)
    arguments = ("--no-relax", "-T", "script.ld", *arguments)
    run(GNU_LD, *arguments, "-o", "gnu", cwd=folder)
    larch("link", *arguments, "-o", "ours", cwd=folder)
    return (folder / "ours").read_bytes(), (folder / "gnu").read_bytes()


def load_address(elf, section):
    for segment in elf.iter_segments("PT_LOAD"):
        if segment.section_in_segment(section):
            return section["sh_addr"] - segment["p_vaddr"] + segment["p_paddr"]
    return None


def loaded_sections(image):
    elf = ELFFile(io.BytesIO(image))
    return {
        section.name: (
            hex(section["sh_addr"]),
            section["sh_size"],
            None
            if section["sh_type"] == "SHT_NOBITS"
            else (load_address(elf, section), section.data().hex()),
        )
        for section in elf.iter_sections()
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
    }


def symbols(image):
    """The defined symbols that are not local, and the entry point."""
    elf = ELFFile(io.BytesIO(image))
    return {"(entry)": hex(elf["e_entry"])} | {
        symbol.name: hex(symbol["st_value"])
        for symbol in elf.get_section_by_name(".symtab").iter_symbols()
        if symbol["st_info"]["bind"] != "STB_LOCAL"
        and symbol["st_shndx"] != "SHN_UNDEF"
        and symbol["st_other"]["visibility"] != "STV_HIDDEN"
    }


def segments(image):
    fields = ("p_type", "p_flags", "p_vaddr", "p_paddr", "p_filesz", "p_memsz")
    return [[segment[field] for field in fields] for segment in ELFFile(io.BytesIO(image)).iter_segments()]


def assert_same(ours, gnu):
    assert loaded_sections(ours) == loaded_sections(gnu)
    assert symbols(ours) == symbols(gnu)


@pytest.mark.parametrize("feature", FEATURES)
def test_feature(folder, feature):
    assert_same(*link_both(folder, FEATURES[feature], *OBJECTS))


@pytest.mark.parametrize("case", SEGMENTS)
def test_program_headers(folder, case):
    ours, gnu = link_both(folder, SEGMENTS[case], *OBJECTS)
    assert_same(ours, gnu)
    assert segments(ours) == segments(gnu)


@pytest.mark.parametrize("script", [sections(), FEATURES["MEMORY"]], ids=["plain", "MEMORY"])
def test_orphans_go_behind_sections_of_their_kind(folder, script):
    assert_same(*link_both(folder, script, *OBJECTS, "orphans.o"))


def test_keep_holds_sections_against_garbage_collection(folder):
    script = sections(before="ENTRY(_start)", rodata=f".kept : {{ KEEP(*(.table.a)) *(.table.b) }} {RODATA}")
    ours, gnu = link_both(folder, script, *OBJECTS, "--gc-sections")
    assert loaded_sections(ours) == loaded_sections(gnu)
    assert "cold" not in symbols(ours)


@pytest.mark.parametrize(
    "script",
    [
        sections(before="INPUT(first.o second.o)"),
        sections(before="SEARCH_DIR(.) GROUP(-lsecond first.o)"),
        sections(before="INPUT(first.o libsecond.a)", rodata=f".a : {{ *libsecond.a:(.table.*) }} {RODATA}"),
    ],
    ids=["INPUT", "GROUP", "archive pattern"],
)
def test_script_names_the_inputs(folder, script):
    assert_same(*link_both(folder, script))


@pytest.mark.parametrize("where", ["AFTER .text", "BEFORE .data"])
def test_insert(folder, where):
    (folder / "base.ld").write_text(sections())
    script = f"SECTIONS {{ .tables : {{ tables = .; *(.table.*) }} }} INSERT {where};"
    assert_same(*link_both(folder, script, "-T", "base.ld", *OBJECTS))


def test_insert_alone_adds_to_the_default_layout(folder):
    (folder / "script.ld").write_text("SECTIONS { .tables : { *(.table.*) } } INSERT AFTER .text;")
    larch("link", "-T", "script.ld", *OBJECTS, "-o", "ours", cwd=folder)
    names = list(loaded_sections((folder / "ours").read_bytes()))
    assert names[names.index(".text") + 1] == ".tables"


@pytest.mark.parametrize(
    "option", ["-Ttext=0x40000", "--section-start=.data=0x60000", "--defsym=optional=cold+4"]
)
def test_options_combine_with_a_script(folder, option):
    assert_same(*link_both(folder, sections(), *OBJECTS, option))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_is_refused(folder, mistake):
    script, clue = MISTAKES[mistake]
    (folder / "script.ld").write_text(script)
    arguments = ("-T", "script.ld", *OBJECTS, "-o", "out")
    for result in (
        run(GNU_LD, *arguments, cwd=folder, check=False),
        larch("link", *arguments, cwd=folder, check=False),
    ):
        assert result.returncode == 1
        assert clue in result.stderr
        assert "Traceback" not in result.stderr


def test_script_sees_the_code_as_it_is_after_shrinking(folder):
    text = ".text 0x10000 : { first.o(.text) size = ABSOLUTE(.) - 0x10000; *(.text .text.*) }"
    (folder / "script.ld").write_text(sections(text=text, after='ASSERT(size == 20, "not relaxed");'))
    larch("link", "-T", "script.ld", *OBJECTS, "-o", "ours", cwd=folder)
    assert symbols((folder / "ours").read_bytes())["size"] == hex(20)


@pytest.mark.parametrize("output", ["-static", "-no-pie", "-pie"])
def test_c_program_runs_under_gnu_default_script(tmp_path, output):
    listing = run(GNU_LD, "--verbose", *(["-pie"] if output == "-pie" else [])).stdout
    (tmp_path / "default.ld").write_text(listing.split("=" * 50)[1])
    larch("shims", tmp_path)
    source = FIXTURES / "dynamic/hello.c"
    run(GCC, f"-B{tmp_path}", "-O2", source, output, "-T", "default.ld", "-o", "hello", cwd=tmp_path)
    assert qemu(tmp_path / "hello").stdout == "hello world\n"


@pytest.fixture(params=SYSTEMS)
def system(request, tmp_path):
    """The name, script and objects of a program for bare metal, compiled into the test's folder."""
    name = request.param
    sources = sorted((SCRIPTS / name).glob("*.[sc]"))
    run(GCC, *FREESTANDING, "-c", *sources, cwd=tmp_path)
    return name, SCRIPTS / name / f"{name}.ld", [f"{source.stem}.o" for source in sources]


def test_system_image_is_gnus(system, tmp_path):
    """GNU ld cannot write a flat image for LoongArch itself, so objcopy makes the reference."""
    _, script, objects = system
    assert_same(*link_both(tmp_path, script.read_text(), *objects))
    run(f"{TRIPLE}-objcopy", "-O", "binary", "gnu", "gnu.bin", cwd=tmp_path)
    run(f"{TRIPLE}-objcopy", "-O", "binary", "ours", "ours.bin", cwd=tmp_path)
    larch("link", "--no-relax", "-T", script, *objects, "--oformat=binary", "-o", "direct.bin", cwd=tmp_path)
    for name in ("ours.bin", "direct.bin"):
        assert (tmp_path / name).read_bytes() == (tmp_path / "gnu.bin").read_bytes()


def test_relaxed_system_boots(system, tmp_path):
    """QEMU runs the flat image inside a program that is nothing but the machine's memory."""
    name, script, objects = system
    address, size = SYSTEMS[name]
    larch("link", "-T", script, *objects, "-o", "ours", cwd=tmp_path)
    run(f"{TRIPLE}-objcopy", "-O", "binary", "ours", "image", cwd=tmp_path)
    memory = f'.section memory, "awx"\n.incbin "image"\n.org {size}\n'
    run(f"{TRIPLE}-as", "-o", "memory.o", input=memory, cwd=tmp_path)
    placed = (f"--section-start=memory={address:#x}", "-e", hex(address))
    run(GNU_LD, "memory.o", *placed, "-o", "machine", cwd=tmp_path)
    assert qemu(tmp_path / "machine", check=False).returncode == 0
