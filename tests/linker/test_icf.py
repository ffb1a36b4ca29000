"""--icf folds what is identical in every way that a program can tell, and nothing else."""

import random

import numpy as np
import pytest

import larch_relax
from larch_relax.linker.shrink.partition import Edges, refine
from tests.linker.linking import EXIT, START, Output, failure, link, obj, script
from tests.tools import FIXTURES, TRIPLE, run

SEVEN = "ori $a0, $zero, 7\nret"


def function(name, body=SEVEN, section=None, kind="function", flags="ax"):
    head = f'.section {section or ".text." + name},"{flags}"\n.globl {name}\n.type {name}, @{kind}\n'
    return f"{head}{name}:\n{body.replace('SELF', name)}\n.size {name}, . - {name}\n"


def main(body="bl f\nbl g"):
    return f"{START}{body}{EXIT}break 0\n"


def folds(*sources, use="", options="--icf=all"):
    program = link(main(f"bl f\nbl g\n{use}"), *sources, options=options)
    return program.address("f") == program.address("g")


@pytest.mark.parametrize("mode", ["safe", "all"])
@pytest.mark.parametrize("options", ["", "-pie", "-q", "--gc-sections --drop-padding", "--no-relax"])
def test_folded_program_runs(mode, options, tmp_path):
    body = """.cfi_startproc\nla.pcrel $a0, .LtextSELF\nld.bu $a0, $a0, 0\nb 1f\n.p2align 4\n1: ret
        .cfi_endproc
        .pushsection .rodata.str1.1,"aMS",@progbits,1\n.string "SELF"\n.LtextSELF: .string "*"\n.popsection"""
    sources = [
        main("bl f\nmove $s0, $a0\ncall36 g\nadd.d $a0, $a0, $s0"),
        function("f", body),
        function("g", body),
    ]
    program = link(*sources, options=f"--icf={mode} --eh-frame-hdr --no-dynamic-linker {options}")
    f, g = program.symbols()["f"], program.symbols()["g"]
    assert (f["st_value"], f["st_size"]) == (g["st_value"], g["st_size"])
    assert program.exit_status(tmp_path) == 2 * ord("*")
    assert len(program.elf.get_dwarf_info(relocate_dwarf_sections=False).EH_CFI_entries()) == 2
    [text] = program.result.report.outputs
    assert text.size == text.input_bytes - text.deleted_bytes + text.other_bytes


def test_nothing_folds_by_default():
    assert not folds(function("f"), function("g"), options="")
    assert not folds(function("f"), function("g"), options="--icf=all --icf=none")


@pytest.mark.parametrize(
    "use",
    [
        "la.pcrel $a0, g",
        "la.got $a0, g",
        "la.abs $a0, g",
        "pcaddi $a0, %pcrel_20(g)",
        ".pushsection .data\n.dword g\n.popsection",
        ".pushsection .rodata\n.word g - .\n.popsection",
    ],
)
def test_only_all_folds_a_function_whose_address_is_taken(use):
    assert not folds(function("f"), function("g"), use=use, options="--icf=safe")
    assert folds(function("f"), function("g"), use=use)


@pytest.mark.parametrize("options", ["-shared", "-pie -E", "-e g", "--defsym alias=g"])
def test_only_all_folds_a_function_whose_address_others_can_see(options):
    assert not folds(function("f"), function("g"), options=f"--icf=safe {options}")
    assert folds(function("f"), function("g"), options=f"--icf=all {options}")


DATA = (
    '.data\n.globl x, y\nx: .word 1\ny: .word 1\n.section .tdata,"awT"\n.globl s, t\ns: .word 1\nt: .word 1\n'
)
STRING = 'la.pcrel $a0, 1f\nret\n.pushsection .rodata.str1.1,"aMS",@progbits,1\n{}\n.popsection'
FRAME = ".cfi_startproc\n{}\nret\n.cfi_endproc"
TABLE = '.cfi_lsda 0x1b, 1f\n.pushsection .gcc_except_table.SELF,"a"\n1: {}\n.popsection'


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ("ori $a0, $zero, {}\nret", 1, 2),
        ("la.pcrel $a0, {}\nret", "x", "y"),
        ("la.pcrel $a0, x + {}\nret", 0, 4),
        ("la.{} $a0, x\nret", "pcrel", "got"),
        ("la.tls.le $a0, {}\nret", "s", "t"),
        (".weak u, v\nla.got $a0, {}\nret", "u", "v"),
        (".option {}\nla.pcrel $a0, x\nret\n.option relax", "relax", "norelax"),
        ("beqz $a0, {}f\n1: ret\n2: ret", 1, 2),
        ("ret\n{}\nret", ".p2align 3", "nop"),
        ("ret\n.p2align 4, , {}\nret", 4, 8),
        (STRING, '1: .string "a"', '1: .string "b"'),
        (STRING, '.ascii "a"\n1: .string "c"', '.ascii "b"\n1: .string "c"'),
        (FRAME, ".cfi_def_cfa_offset 16", ".cfi_def_cfa_offset 32"),
        (FRAME, ".cfi_signal_frame", ""),
        (FRAME, ".cfi_personality 0x1b, x", ".cfi_personality 0x1b, y"),
        (FRAME.format(TABLE), ".byte 1", ".byte 2"),
        (FRAME.format(TABLE), ".word x - .", ".word y - ."),
        ("{}", FRAME.format(""), "ret"),
    ],
)
def test_one_difference_keeps_functions_apart(template, first, second):
    f = function("f", template.format(first))
    assert folds(f, function("g", template.format(first)), DATA)
    assert not folds(f, function("g", template.format(second)), DATA)


def test_section_symbols_with_addends_name_different_bytes():
    def source(name, addend):
        return function(name, f".reloc ., R_LARCH_PCREL20_S2, .data + {addend}\npcaddi $a0, 0\nret")

    assert folds(DATA + source("f", 4) + source("g", 4))
    assert not folds(DATA + source("f", 0) + source("g", 4))
    assert not folds(".data\n.word 1\n" + source("f", 0), ".data\n.word 1\n" + source("g", 0))


def test_padding_of_the_last_unwind_record_is_no_difference():
    body = FRAME.format("")
    assert folds(function("f", body) + function("g", body))


def test_exception_table_goes_with_its_function():
    body = FRAME.format(TABLE.format(".dword 1"))
    program = link(main(), function("f", body), function("g", body), options="--icf=safe")
    assert program.section(".gcc_except_table")["sh_size"] == 8


@pytest.mark.parametrize(("last", "expected"), [(1, True), (2, False)])
def test_mutual_recursion(last, expected):
    def ring(names, constant):
        bodies = [f"b {names[1]}", f"b {names[2]}", f"ori $a0, $zero, {constant}\nb {names[0]}"]
        return "".join(map(function, names, bodies))

    assert folds(ring("fab", 1), ring("gcd", last), options="--icf=safe") == expected


def test_recursion_matches_a_call_of_the_equal_function():
    assert folds(function("f", "call36 f\nret"), function("g", "call36 f\nret"), options="--icf=safe")


@pytest.mark.parametrize(("options", "expected"), [("-shared", False), ("-shared -Bsymbolic", True)])
def test_callees_that_can_be_preempted_differ(options, expected):
    sources = [function("f", "b a"), function("g", "b b"), function("a"), function("b")]
    assert folds(*sources, options=f"--icf=all {options}") == expected


def test_ifuncs_differ_and_their_resolvers_stay():
    resolvers = [function(name, kind="gnu_indirect_function") for name in "ab"]
    assert not folds(function("f", "b a"), function("g", "b b"), *resolvers)


@pytest.mark.parametrize(
    "facts",
    [
        {"section": ".init"},
        {"section": ".fini"},
        {"section": "handlers"},
        {"flags": "awx"},
        {"flags": "axR"},
        {"body": "pcaddi $a0, 0\nret"},
        {"body": "addi.d $a0, $a0, 1"},
        {"body": 'nop\n1: ret\n.pushsection __ex_table,"a"\n.word 1b - .\n.popsection'},
        {"body": '1: ret\n.pushsection __mcount_loc,"a"\n.dword 1b\n.popsection'},
        {"body": 'ret\n.pushsection .meta,"ao",@progbits,SELF\n.byte 1\n.popsection'},
    ],
    ids=str,
)
def test_code_that_depends_on_its_place_stays(facts):
    assert not folds(function("f", **facts), function("g", **facts))


def test_section_that_is_fallen_into_stays(tmp_path):
    lead_in = function("lead_in", "ori $a0, $zero, 1")
    body = "addi.d $a0, $a0, 2\nret"
    sources = [
        main("bl lead_in\nbl f"),
        function("f", body),
        lead_in,
        function("g", body),
        function("h", "break 1"),
    ]
    program = link(*sources, options="--icf=safe")
    assert program.address("f") == program.address("g") == program.address("lead_in") + 4
    assert program.exit_status(tmp_path) == 5


@pytest.mark.parametrize(
    "body",
    [
        "beqz $zero, 1f\nret\n1:",
        ".word 0x40000800\nret",  # beqz $zero, . + 8
        "la.pcrel $t0, 1f\njr $t0\n1:",
    ],
)
def test_code_may_jump_to_its_end_and_run_on(body, tmp_path):
    def adds(name, number):
        return function(name, f"addi.d $a0, $a0, {number}\nret")

    pairs = function("f", body) + adds("after_f", 1) + function("g", body) + adds("after_g", 2)
    program = link(main("move $a0, $zero\nbl f\nbl g"), adds("twin", 2), pairs, options="--icf=all")
    assert program.exit_status(tmp_path) == 3


def test_label_in_an_empty_section_stays_with_the_next(tmp_path):
    alias = '.section .text.alias,"ax"\nalias:\n'
    source = main("bl alias") + function("f") + alias + function("g") + function("h", "break 1")
    assert link(source, options="--icf=safe").exit_status(tmp_path) == 7


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (".text : { *(.text*) }", True),
        (".text : { *(.text) KEEP(*(.text.*)) }", False),
        (".text : { *(.text .text.f) } .fast : { *(.text.g) }", False),
        (".text : { *(.text .text.f) begin = .; *(.text.g) }", False),
    ],
)
def test_sections_fold_within_one_rule(rules, expected, tmp_path):
    layout = script(tmp_path, f"SECTIONS {{ . = 0x10000; {rules} }}")
    assert folds(function("f"), function("g"), options=["--icf=all", *layout]) == expected


@pytest.mark.parametrize("use", ["beq $a0, $a1, g", "bnez $a0, g", "pcaddi $a0, %pcrel_20(g)"])
def test_target_of_a_short_reference_stays_in_reach(use):
    far = '.section .text.far,"ax"\n.space 0x400000\nret\n'
    assert folds(function("f"), far, function("h", f"{use}\nret"), function("g"))


def test_leader_takes_the_strictest_alignment():
    strict = obj(function("g").replace("g:", ".p2align 6\ng:"), relax=False)
    program = link(main(), obj(function("f"), relax=False), strict, options="--icf=all")
    assert program.address("f") == program.address("g") == program.address("g") & -64


def test_keep_unique_and_the_listing():
    sources = [main(), *map(function, "fgh")]
    program = link(*sources, options="--icf=all --keep-unique g --keep-unique missing --print-icf-sections")
    assert program.address("f") == program.address("h") != program.address("g")
    assert program.result.listing.splitlines() == [
        "selected section <input 2>:(.text.f)",
        "  removing identical section <input 4>:(.text.h)",
    ]
    assert ["missing" in warning.message for warning in program.result.warnings] == [True]
    assert "<input 4>, folded into <input 2>:(.text.f)" in program.result.link_map


def test_local_symbols_and_debug_data_of_a_folded_function():
    body = "la.pcrel $a0, _start\nret\n.LendSELF:"
    debug = ".section .debug_{}\n.dword g, .Lendg - g\n"
    source = main() + function("f", body) + function("g", body).replace(".globl g", "")
    program = link(
        source + debug.format("line") + debug.format("info") + debug.format("ranges"), options="--icf=all"
    )

    def words(name):
        return np.frombuffer(program.section(f".debug_{name}").data(), "<u8").tolist()

    assert program.address("g") == program.address("f")
    assert [words("line"), words("info"), words("ranges")] == [[program.address("f"), 8], [0, 0], [1, 8 + 4]]


@pytest.mark.parametrize(("listed", "expected"), [("", True), (".addrsig_sym g", False)])
def test_addrsig_speaks_for_its_own_file(listed, expected):
    def with_table(text):
        command = ["llvm-mc-22", "-triple=loongarch64", "-mattr=+d", "-filetype=obj"]
        return run(*command, input=f"{text}\n.addrsig\n{listed}\n".encode(), text=False).stdout

    user = with_table('.section .data.rel.ro,"aw"\n.dword g')
    assert folds(function("f"), function("g"), user, options="--icf=safe") == expected
    for inline_assembly in ("la.pcrel $a0, g\nret", ".data\n.dword g"):
        assert not folds(function("f"), function("g"), with_table(inline_assembly), options="--icf=safe")
    assert not folds(function("f"), function("g"), user, use="la.got $a0, g", options="--icf=safe")


def test_dropped_code_has_no_length_in_debug_data():
    debug = ".section .debug_info\n.dword g, .Lend - g"
    source = main("") + function("g", "la.pcrel $a0, _start\nret\n.Lend:") + debug
    assert link(source, options="--gc-sections").section(".debug_info").data() == bytes(16)


def test_partial_link_and_unknown_mode_are_refused():
    assert "must see the whole program" in failure(START, options="-r --icf=all")
    assert "none, safe, all" in failure(START, options="--icf=some")


@pytest.mark.parametrize("seed", range(100))
def test_refinement_agrees_with_the_definition(seed):
    pick = random.Random(seed).randrange
    count = 1 + pick(40)
    initial = [pick(3) for _ in range(count)]
    targets = [[pick(count) for _ in range(kind)] for kind in initial]
    expected = initial
    for _ in range(count):
        keys = [(expected[node], *(expected[target] for target in targets[node])) for node in range(count)]
        expected = list(map(keys.index, keys))
    rows = [(node, *edge) for node in range(count) for edge in enumerate(targets[node])]
    found = refine(np.array(initial), Edges(*np.array(rows, np.int64).reshape(-1, 3).T)).tolist()
    assert list(map(found.index, found)) == expected


@pytest.mark.parametrize(
    "compiler",
    [[f"{TRIPLE}-g++"], ["clang++-22", f"--target={TRIPLE}", "-mrelax"]],
    ids=lambda words: words[0],
)
def test_compiled_program_keeps_its_pointers_and_exceptions(compiler, tmp_path):
    flags = ["-O2", "-g", "-ffunction-sections", *["-fno-ipa-icf"] * (len(compiler) == 1)]
    run(*compiler, *flags, "-c", FIXTURES / "projects/twins.cc", "-o", "twins.o", cwd=tmp_path)
    *_, line = (
        text
        for text in run(
            f"{TRIPLE}-g++", "-###", "-static", "-fno-use-linker-plugin", tmp_path / "twins.o"
        ).stderr.splitlines()
        if "collect2" in text
    )
    arguments = [word.strip('"') for word in line.split()[1:] if "-fno-" not in word]
    image = larch_relax.link([], options=[*arguments, "--gc-sections", "--icf=safe", "--drop-padding"]).image
    program = Output(image)
    assert program.exit_status(tmp_path) == 0
    assert program.address("catch_int") == program.address("catch_int_too") != program.address("catch_long")
    assert program.address("ping") == program.address("tick")
    assert larch_relax.check_linked(image, tmp_path / "twins.o", drop_padding=True).findings == []
