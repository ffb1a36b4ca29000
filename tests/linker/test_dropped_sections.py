"""What points at a section that is empty, excluded, collected, discarded or a losing COMDAT copy."""

import struct

import pytest

from tests.linker.linking import EXIT, START, failure, link, script
from tests.tools import TRIPLE, run

MAIN = START + "li.w $a0, 0" + EXIT
ANCHOR = '.section .rodata.anchor,"a"\n.globl anchor\nanchor: .dword 1\n'
POINTER = MAIN + ".data\n.p2align 3\nword: .dword word\n"


def function(name, body):
    return f".globl {name}\n{name}: .cfi_startproc\n{body}\n.cfi_endproc\n"


def search_table(program):
    """Where the unwinder's search leads: the size of the code, by its start. The last of equals wins."""
    header = program.section(".eh_frame_hdr")
    return [
        (header["sh_addr"] + start, int.from_bytes(program.read(header["sh_addr"] + fde + 12, 4), "little"))
        for start, fde in struct.iter_unpack("<ii", header.data()[12:])
    ]


@pytest.mark.parametrize("relax", [True, False])
def test_empty_function_has_no_unwind_record(relax):
    empty = '.section .text.unlikely,"ax"\n' + function("never", "")
    program = link(function("_start", "call36 _start"), empty, options="--eh-frame-hdr", relax=relax)
    assert program.address("never") == program.address("_start")
    assert search_table(program) == [(program.address("_start"), 4 if relax else 8)]


def test_function_that_relaxation_empties_hides_no_other():
    padding = '.section .text.unlikely,"ax"\ncall36 _start\nnop\n' + function("never", ".p2align 3")
    program = link(function("_start", "nop"), padding, options="--eh-frame-hdr")
    assert program.address("never") == program.address("_start")
    assert dict(search_table(program))[program.address("_start")] == 4


@pytest.mark.parametrize(
    ("header", "keeps"),
    [
        ('.note.probes,"",@note', True),
        ('.probes,"R"', True),
        ('.probes,"o",@progbits,_start', True),
        ('.debug_info,""', False),
    ],
)
@pytest.mark.parametrize("partial", ["", "-r -e _start"])
def test_what_unloaded_sections_keep(header, keeps, partial):
    source = f"{MAIN}{ANCHOR}.section {header}\n.dword anchor"
    assert ("anchor" in link(source, options=f"--gc-sections {partial}").symbols()) == keeps


def test_unloaded_section_under_keep_keeps_its_target(tmp_path):
    options = script(tmp_path, "SECTIONS { .text : { *(.text) } .probes : { KEEP(*(.probes)) } }")
    source = f'{MAIN}{ANCHOR}.section .probes,""\n.dword anchor'
    assert "anchor" in link(source, options=[*options, "--gc-sections"]).symbols()


def macro_unit(name):
    group = '.section .debug_macro,"G",@progbits,wm4.header,comdat\n.Lshared: .ascii "HEAD"\n'
    return f'.section .debug_macro,""\n.ascii "{name}"\n.word .Lshared + 1\n{group}'


@pytest.mark.parametrize("partial", [False, True])
def test_debug_data_leads_to_the_kept_copy_of_a_group(partial):
    inputs = [MAIN + macro_unit("one."), macro_unit("two.")]
    inputs = [link(*inputs, options="-r").image] if partial else inputs
    data = link(*inputs, verify=False).section(".debug_macro").data()
    for unit in (b"one.", b"two."):
        assert struct.unpack_from("<I", data, data.index(unit) + 4) == (data.index(b"HEAD") + 1,)


def test_partial_link_leaves_no_trace_of_what_it_collects(tmp_path):
    source = f'{MAIN}{ANCHOR}.dword missing\n.comm unused, 8\n.section .debug_info,""\n.dword anchor'
    partial = link(source, options="-r --gc-sections -e _start")
    assert not {"anchor", "missing", "unused"} & set(partial.symbols())
    assert link(partial.image).exit_status(tmp_path) == 0


def test_debug_data_may_name_an_excluded_section():
    source = f'{MAIN}.section .gone,"ae"\n.globl gone\ngone: .byte 1\n.section .debug_info,""\n.dword gone'
    assert link(source, verify=False).section(".debug_info").data() == bytes(8)


def follower(leader='"ax"', flags="ao"):
    code = f".section .text.f,{leader}\n.Lf: nop\n"
    return f'{code}.section .entries,"{flags}",@progbits,.Lf\n.Lentry: .byte 7\n'


def test_follower_goes_with_its_leader(tmp_path):
    discard = script(tmp_path, "SECTIONS { /DISCARD/ : { *(.text.f) } } INSERT AFTER .text;")
    assert link(MAIN + follower()).section(".entries").data() == b"\7"
    assert link(MAIN + follower(), options=discard).section(".entries") is None
    assert link(MAIN + follower(), options="--gc-sections").section(".entries") is None
    assert link(MAIN + follower('"axe"')).section(".entries") is None
    grouped = follower('"axG",@progbits,f,comdat')
    assert link(MAIN + grouped, grouped).section(".entries").data() == b"\7"
    assert "is discarded" in failure(MAIN + follower() + ".data\n.dword .Lentry", options=discard)


def test_retained_follower_keeps_its_leader():
    program = link(MAIN + follower(flags="aoR"), options="--gc-sections")
    assert program.section(".entries")["sh_link"] == program.elf.get_section_index(".text")


def test_followers_come_behind_other_sections():
    assert link(MAIN + follower(), '.section .entries,"a"\n.byte 1').section(".entries").data() == b"\1\7"


def bounds(binding):
    table = '.section drivers,"a"\n.dword 1\n'
    return f"{MAIN}.{binding} __start_drivers\nla.got $a0, __start_drivers\n{table}"


@pytest.mark.parametrize("rule", [".rodata : { *(drivers) }", "/DISCARD/ : { *(drivers) }"])
def test_section_that_a_script_moves_has_no_bounds(tmp_path, rule):
    options = script(tmp_path, f"SECTIONS {{ . = 0x10000; .text : {{ *(.text) }} {rule} }}")
    assert "undefined symbol `__start_drivers`" in failure(bounds("globl"), options=options)
    assert link(bounds("weak"), options=options).address("__start_drivers") == 0


def test_bounds_keep_their_section_unless_told_otherwise():
    assert link(bounds("globl"), options="--gc-sections").section("drivers")
    assert not link(bounds("globl"), options="--gc-sections -z start-stop-gc").section("drivers")


def only(tmp_path, kept, discarded="*"):
    rules = " ".join(f"{name} : {{ *({name}) }}" for name in f".text {kept} .data".split())
    return script(tmp_path, f"SECTIONS {{ . = 0x1000; {rules} /DISCARD/ : {{ *({discarded}) }} }}")


TABLES = ".dynsym .dynstr .hash .dynamic"


@pytest.mark.parametrize("name", [".rela.data", ".rela.got", ".rela.dyn"])
def test_script_receives_dynamic_relocations_by_gnus_names(tmp_path, name):
    library = link(POINTER, options=["-shared", *only(tmp_path, f".rela.text {name} {TABLES}")])
    tags = {tag["d_tag"]: tag["d_val"] for tag in library.section(".dynamic").iter_tags()}
    assert (tags["DT_RELA"], tags["DT_RELASZ"]) == (library.section(name)["sh_addr"], 24)
    assert "DT_GNU_HASH" not in tags


@pytest.mark.parametrize(
    ("options", "kept", "lost"),
    [
        ("-shared", TABLES, ".rela.dyn"),
        ("-pie --no-dynamic-linker", "", ".rela.dyn"),
        ("-pie -z pack-relative-relocs", TABLES, ".relr.dyn"),
        ("-pie", ".interp .rela.dyn", ".dynamic"),
        ("-pie", ".interp .rela.dyn .dynamic .dynstr", ".dynsym"),
    ],
)
def test_needed_table_is_not_discarded(tmp_path, options, kept, lost):
    assert f"error: the script discards {lost}" in failure(
        POINTER, options=[*options.split(), *only(tmp_path, kept)]
    )


def test_kernel_discards_what_only_a_dynamic_loader_reads(tmp_path):
    options = ["-pie", "--no-dynamic-linker", "--no-warn-rwx-segments"]
    assert link(POINTER, options=[*options, *only(tmp_path, ".rela.dyn")], verify=False).result.warnings == []
    unrelocated = link(POINTER, options=[*options, *only(tmp_path, "", ".rela* .dyn*")], verify=False)
    assert "discards .rela.dyn" in str(*unrelocated.result.warnings)


def test_library_has_no_interpreter():
    assert not link(MAIN, options="-shared --dynamic-linker=/lib/ld.so").segments("PT_INTERP")


@pytest.mark.parametrize(
    "rule", [None, ".text : { *(.rodata) *(.text) }", ".text : SUBALIGN(1) { *(.rodata) *(.text) }"]
)
def test_code_lands_on_a_multiple_of_4(tmp_path, rule):
    run(f"{TRIPLE}-as", "-o", tmp_path / "a.o", input=MAIN + '.section .rodata\n.ascii "odd"\n')
    options = script(tmp_path, f"SECTIONS {{ . = 0x10000; {rule} }}") if rule else []
    assert link((tmp_path / "a.o").read_bytes(), options=options).address("_start") % 4 == 0


@pytest.mark.parametrize("options", ["", "--gc-sections", "--emit-relocs", "-r"])
def test_call_graph_profile_is_no_obstacle(tmp_path, options):
    (tmp_path / "a.s").write_text(MAIN + "leaf: ret\n.cg_profile _start, leaf, 100\n")
    run("llvm-mc-22", "-triple=loongarch64", "-filetype=obj", tmp_path / "a.s", "-o", tmp_path / "a.o")
    linked = link((tmp_path / "a.o").read_bytes(), options=options)
    assert (link(linked.image) if options == "-r" else linked).exit_status(tmp_path) == 0
