"""Orphans that are placed in one step, and assignments that run once, end up as they would one by one."""

import random

import pytest

from tests.linker.linking import START, failure, link, script

MEMORY = "MEMORY { rom : ORIGIN = 0x1000, LENGTH = 64K  ram : ORIGIN = 0x40004, LENGTH = 64K }"
# Before SECTIONS, the section that the orphans follow, and what a statement for one of them would end with.
HOMES = {
    "plain": ("", ".text 0x1004 : { *(.text) }", ""),
    "loaded apart": ("", ".text 0x40000 : AT(0x1004) { *(.text) }", ""),
    "in a region": (MEMORY, ".text : { *(.text) } > ram", "> ram"),
    "loaded in a region": (MEMORY, ".text : { *(.text) } > ram AT > rom", "> ram AT > rom"),
    "at the top": ("", ".text 0xffffffffffff0000 : { *(.text) }", ""),
}
# The last one is deleted by relaxation.
BODIES = [
    "nop",
    "nop; nop; nop",
    "call36 _start",
    "nop; .p2align 4; ret",
    "",
    "lu12i.w $a0, %le_hi20_r(local)",
]
TLS = '.section .tbss,"awT",@nobits; local: .zero 4\n'


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("home", HOMES)
def test_orphans_lie_where_statements_would_put_them(home, seed, tmp_path):
    rng, (before, first, ending), names = random.Random(seed), HOMES[home], [f"s{n}" for n in range(40)]
    source = f"{START} nop\n{TLS}" + "".join(
        f'.section {name},"ax"; .p2align {rng.choice([2, 2, 3, 4, 6])}; {rng.choice(BODIES)}\n'
        for name in names
    )
    probes = "".join(f"{name}_at = LOADADDR({name}); {name}_size = SIZEOF({name});" for name in names)

    def linked(statements):
        text = f"{before} SECTIONS {{ {first} {statements} .tbss : {{ *(.tbss) }} {ending} }} {probes}"
        return link(source, options=script(tmp_path, text), verify=False).image

    assert linked("") == linked(" ".join(f"{name} : {{ *({name}) }} {ending}" for name in names))


@pytest.mark.parametrize("regions", ["> rom", "> ram AT > rom"])
def test_an_overflow_names_the_first_orphan_that_does_not_fit(regions, tmp_path):
    source = f"{START} nop\n" + "".join(f'.section s{n},"ax"; .zero 0x4000\n' for n in range(6))
    memory = MEMORY.replace("0x40004, LENGTH = 64K", "0x40000, LENGTH = 1M")
    text = f"{memory} SECTIONS {{ .text : {{ *(.text) }} {regions} }}"
    message = failure(source, options=script(tmp_path, text))
    assert "(s3): error: s3 does not fit in region rom, which overflows by 32772 bytes" in message


def test_a_segment_that_spans_the_address_space_is_refused(tmp_path):
    text = """PHDRS { all PT_LOAD; other PT_NOTE; }
        SECTIONS { .text 0x4000 : { *(.text) } :all :other
                   .data 0xffffffffffff0000 : { *(.data) } :NONE
                   .rodata 0xffffffffffff8000 : { *(.rodata) } :other }"""
    source = f"{START} nop; .data; .word 1; .section .rodata; .word 2"
    assert "most of them padding" in failure(source, options=script(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("SECTIONS { .text : { *(.text) . += 4; } =mark + 0 }", lambda out: out.section(".text").data()[7]),
        ("SECTIONS { .text : { *(.text) BYTE(mark) } }", lambda out: out.section(".text").data()[4]),
        ("PHDRS { all PT_LOAD FLAGS(mark); }  SECTIONS { }", lambda out: out.segments()[0]["p_flags"]),
        ("PHDRS { all PT_LOAD AT(mark); }  SECTIONS { }", lambda out: out.segments()[0]["p_paddr"]),
        ("seen = DEFINED(mark) ? 5 : 0;", lambda out: out.address("seen")),
        ("seen = mark; mark = 6;", lambda out: out.address("seen")),
    ],
)
def test_a_constant_has_its_value_wherever_it_is_read(text, read, tmp_path):
    assert read(link(f"{START} nop", options=script(tmp_path, f"mark = 5; {text}"), verify=False)) == 5


def test_an_alias_follows_relaxation(tmp_path):
    source = f"{START} call36 alias; call36 _start; .globl target; target: nop; ret"
    output = link(source, options=script(tmp_path, "alias = target + 4; SECTIONS { }"))
    assert output.address("alias") == output.address("_start") + 12
    assert output.code(count=1) == ["bl 12"]


@pytest.mark.parametrize("wrapper", ["PROVIDE", "PROVIDE_HIDDEN"])
def test_providing_the_location_counter_moves_it(wrapper, tmp_path):
    text = f"PROVIDE(base = 0x5000); SECTIONS {{ {wrapper}(. = base); .text : {{ *(.text) }} }}"
    assert link(f"{START} nop", options=script(tmp_path, text)).address("_start") == 0x5000


def test_errors_come_once_and_in_the_order_of_the_script(tmp_path):
    text = """ratio = 1 / 0;
        SECTIONS { .text : { *(.text) }
                   . = ASSERT(0, "second") + DATA_SEGMENT_ALIGN(0x4000, 0x4000); .data : { *(.data) } }"""
    message = failure(f"{START} nop; .data; .word 1", options=[*script(tmp_path, text), "-z", "relro"])
    assert [line.partition("error: ")[2] for line in message.splitlines()] == ["division by zero", "second"]


@pytest.mark.parametrize("option", ["-r", "-q", "--compress-debug-sections=zlib"])
def test_a_script_may_leave_no_output_section(option, tmp_path):
    options = [*script(tmp_path, "SECTIONS { /DISCARD/ : { *(*) } }"), option]
    output = link(f"{START} nop", options=options, verify=False)
    assert [section.name for section in output.elf.iter_sections()] == ["", ".symtab", ".strtab", ".shstrtab"]
