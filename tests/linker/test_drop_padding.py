"""--drop-padding takes the NOPs of compiled code, and leaves those that a program could depend on."""

import json

import pytest

import larch_relax
from tests.linker.linking import EXIT, START, failure, link, obj, script
from tests.linker.test_hazards import NAMES, object_for, with_llvm, with_ours
from tests.tools import FIXTURES, TRIPLE, run

OPTION = "--drop-padding"
ALIGNED = sorted((FIXTURES / "aligned").glob("*.s"))
LOOP = "ori $t0, $zero, 3\n.p2align 4\n1: addi.d $t0, $t0, -1\nbnez $t0, 1b\n"


def function(name, body="", power=5, section=".text"):
    head = f'.section {section},"ax"\n.p2align {power}\n.globl {name}\n.type {name}, @function\n'
    return f"{head}{name}:\n{body}\nret\n.size {name}, . - {name}\n"


def main(body):
    return f"{START}{body}\nmove $a0, $zero{EXIT}"


def nops(program):
    return program.mnemonics().count("nop")


def assembled(path, assembler, folder):
    if assembler != "gnu":
        return {"ours": with_ours, "llvm": with_llvm}[assembler](path, relax=True)
    run(f"{TRIPLE}-as", "-mrelax", path, "-o", folder / "gnu.o")
    return (folder / "gnu.o").read_bytes()


@pytest.mark.parametrize("assembler", ["ours", "llvm", "gnu"])
@pytest.mark.parametrize("path", ALIGNED, ids=lambda path: path.stem)
def test_program_that_depends_on_its_padding_runs_right(path, assembler, tmp_path):
    source = assembled(path, assembler, tmp_path)
    # A boundary must not hold just by luck.
    for shift in (1, 4):
        before = function("before", "addi.d $a0, $a0, 1\n" * shift, power=2)
        assert link(before, source, options=f"{OPTION} --icf=safe").exit_status(tmp_path) == 0


def through_memory(pointer, use, section=".data"):
    """The linker cannot follow an address that is loaded."""
    return f"""la.pcrel $t0, base\nld.d $t0, $t0, 0\n{use}
        .pushsection {section}\nbase: .dword {pointer}\n.popsection\n"""


def slot(number, size):
    """With the `ret` that follows, it has that size."""
    return "move $a1, $a0\n" * (size // 4 - 2) + f"ori $a0, $zero, {number}"


@pytest.mark.parametrize(
    "sizes", [(8, 8), (8, 12, 100), (40, 60), (40, 52, 36, 8), (72, 68, 92, 200)], ids=str
)
@pytest.mark.parametrize("is_backwards", [False, True])
def test_table_of_functions_that_are_all_called_keeps_its_stride(sizes, is_backwards, tmp_path):
    slots = [function(f"slot{n}", slot(10 + n, size)) for n, size in enumerate(sizes)]
    base, wanted = (len(sizes) - 1, 0) if is_backwards else (0, len(sizes) - 1)
    offset = (wanted - base) * (sizes[0] + 31 & -32)
    calls = "".join(f"bl slot{n}\n" for n in range(len(sizes)))
    jump = through_memory(f"slot{base}", f"move $a0, $zero\njirl $ra, $t0, {offset}")
    program = link(START + calls + jump + EXIT, "".join(slots), options=OPTION)
    assert program.address(f"slot{wanted}") - program.address(f"slot{base}") == offset
    assert program.exit_status(tmp_path) == 10 + wanted


@pytest.mark.parametrize(
    ("pointer", "section", "size"),
    [("table", ".data", 40), ("first", ".rodata", 8), ("first", ".rodata", 40)],
)
def test_table_of_branch_targets_keeps_its_stride(pointer, section, size, tmp_path):
    stride = size + 31 & -32
    slots = "\njr $t1\n.p2align 5\n".join(f".L{n}: {slot(n, size)}" for n in range(3))
    jump = through_memory(pointer, f"la.pcrel $t1, 1f\njirl $zero, $t0, {2 * stride}\n1:", section)
    if pointer == "first":
        slots = f"b first\n.p2align 5\n.globl first\nfirst: {slots}"
    table = function("table", f"{slots}\njr $t1") + function("other", "b .L1\nb .L2")
    assert link(START + jump + EXIT, table, options=OPTION).exit_status(tmp_path) == 2


def test_data_behind_a_function_s_last_jump_keeps_its_offset(tmp_path):
    source = function("f", f"{LOOP}ret\n.word 0x1234562a")
    load = through_memory("f", "ld.bu $a0, $t0, 28")
    assert link(START + load + EXIT, source, options=OPTION).exit_status(tmp_path) == 42


@pytest.mark.parametrize("data", [".word 5", ".word -5"])
def test_padding_behind_a_call_s_inline_argument_stays(data, tmp_path):
    skip = function("skip", "addi.d $ra, $ra, 32\nbstrins.d $ra, $zero, 4, 0")
    resume = ".p2align 5\nresume: bltz $sp, resume\nli.w $a0, 42\njr $s0"
    caller = function("f", f"move $s0, $ra\nbl skip\n{data}\n{resume}")
    program = link(START + "bl f" + EXIT, caller + skip, options=OPTION)
    assert program.address("resume") % 32 == 0
    assert program.exit_status(tmp_path) == 42


@pytest.mark.parametrize("name", NAMES)
def test_hazard_of_relaxation_runs_right(name, tmp_path):
    options = f"--eh-frame-hdr {OPTION} --icf=all"
    assert link(object_for(name, with_ours), options=options).exit_status(tmp_path) == 0


def test_padding_of_loops_and_called_functions_goes(tmp_path):
    sources = [main("bl f\ncall36 g\nbl h"), function("f", LOOP) + function("g", LOOP), function("h", LOOP)]
    assert nops(link(*sources)) > 10
    assert nops(link(*sources, options=f"{OPTION} --no-drop-padding")) > 10
    program = link(*sources, options=OPTION)
    assert (nops(program), program.exit_status(tmp_path)) == (0, 0)


@pytest.mark.parametrize("entry", [".dword .Lcase - .Ltable", ".word .Lcase - .Ltable"])
def test_padding_of_a_jump_table_s_cases_goes(entry, tmp_path):
    body = f"""la.pcrel $t0, .Ltable\nld.w $t1, $t0, 0\nadd.d $t0, $t0, $t1\njr $t0
        .pushsection .rodata\n.Ltable: {entry}\n{entry}\n.popsection\n.p2align 5\n.Lcase:"""
    program = link(main("bl f"), function("f", body), options=OPTION)
    assert (nops(program), program.exit_status(tmp_path)) == (0, 0)


@pytest.mark.parametrize(
    ("use", "options"),
    [
        ("la.pcrel $a0, f", ""),
        ("la.got $a0, f", "-pie"),
        ("la.abs $a0, f", ""),
        (".pushsection .data\n.dword f + 1\n.popsection", ""),
        (".pushsection .rodata\n.word f - .\n.popsection", ""),
        ('.pushsection __patchable_function_entries,"aw"\n.dword f\n.popsection', ""),
        ("", "-shared"),
        ("", "-pie --export-dynamic-symbol=f"),
        ("", "-e f"),
        ("", "--defsym alias=f"),
    ],
)
def test_function_whose_address_is_seen_stays_aligned(use, options):
    functions = function("odd", "move $a0, $a1\n" * 10) + function("f", "move $a0, $a1")
    assert link(main("bl odd\nbl f"), functions, options=OPTION).address("f") % 32
    assert link(main(f"bl odd\nbl f\n{use}"), functions, options=f"{OPTION} {options}").address("f") % 32 == 0


def test_taken_function_still_loses_the_padding_of_its_loops():
    program = link(function("f", LOOP + "after:"), main("la.pcrel $a0, f"), options=OPTION)
    assert (program.address("f") % 32, program.address("after") - program.address("f")) == (0, 12)


def test_larger_boundary_stays():
    body = LOOP.replace("p2align 4", "p2align 6\nloop:")
    program = link(main("bl f\nbl g"), function("f", body) + function("g", power=7), options=OPTION)
    assert (program.address("loop") % 64, program.address("g") % 128) == (0, 0)


@pytest.mark.parametrize("rule", ["KEEP(*(.text.f))", "vectors = .; *(.text.f)"])
def test_what_a_script_may_find_by_place_stays_aligned(rule, tmp_path):
    layout = script(tmp_path, f"SECTIONS {{ . = 0x10000; .text : {{ *(.text) {rule} }} }}")
    assert (
        link(main("bl f"), function("f", section=".text.f"), options=[OPTION, *layout]).address("f") % 32 == 0
    )


def test_vectors_that_only_the_hardware_finds_stay_aligned():
    vectors = function("v0", power=12) + function("v1") + function("v2")
    program = link(main(""), vectors, options=OPTION)
    assert [program.address(f"v{n}") % 4096 for n in range(3)] == [0, 32, 64]


def test_padding_without_a_relocation_keeps_its_section_aligned():
    inline_data = "bl _start\n.p2align 4\ndata: .word 1"
    sources = [main("bl f\nbreak 0"), obj(function("f", inline_data), relax=False)]
    assert link(*sources, options=OPTION).address("data") % 16 == 0


def test_report_adds_up_and_says_what_was_dropped():
    program = link(main("bl f"), function("f", LOOP), options=OPTION)
    report = program.result.report
    [text] = report.outputs
    assert text.size == text.input_bytes - text.deleted_bytes == program.section(".text")["sh_size"]
    assert sum(total.bytes for total in report.totals.by_rule) == text.deleted_bytes == 28 + 12
    assert [item["dropped"] for item in json.loads(report.to_json())["alignments"]] == [True, True]
    assert "dropped 2 of 2 alignments" in report.summary()


def test_partial_link_is_refused():
    assert "must see the whole program" in failure(START, options=f"-r {OPTION}")


def findings(linked, checked, **options):
    """Links one source, and holds the result against another that has the same code."""
    image = link(linked, options=OPTION, verify=False).image
    return [finding.message for finding in larch_relax.check_linked(image, obj(checked), **options).findings]


def test_check_accepts_dropped_padding_only_when_told():
    source = main("bl f") + function("f", LOOP)
    assert findings(source, source, drop_padding=True) == []
    assert findings(source, source) != []


@pytest.mark.parametrize(
    ("before", "body", "power", "reason"),
    [
        ("la.pcrel $a0, f", "", 5, "the address of what follows is taken"),
        ("la.pcrel $a0, f + 1", "", 5, "the address of what follows is taken"),
        ("", "bl 1f\n1:", 5, "takes its own address"),
        ("", "pcaddi $a0, 0", 5, "takes its own address"),
        ("", "", 6, "boundary of 64 bytes"),
    ],
)
def test_check_finds_padding_that_had_to_stay(before, body, power, reason):
    def source(power):
        return ".p2align 6\n" + main(f"bl f\n{before}") + function("f", body, power)

    [message] = findings(source(2), source(power), drop_padding=True)
    assert reason in message


def test_check_finds_lost_padding_in_a_section_that_is_found_by_name():
    def source(power):
        calls = main("bl f\nbl g")
        return calls + function("f", section="handlers") + function("g", power=power, section="handlers")

    [message] = findings(source(2), source(5), drop_padding=True)
    assert "may be found by its place" in message


def test_check_finds_lost_padding_outside_functions():
    [message] = findings(main(LOOP.replace(".p2align 4", "")), main(LOOP), drop_padding=True)
    assert "not in a sized function" in message
