"""Layouts that an ELF file can only just describe, or not at all."""

import pytest

from tests.linker.linking import EXIT, START, failure, link, script

READS_DATA = f"""{START} la.pcrel $a0, value; ld.w $a0, $a0, 0 {EXIT}
    .section .rodata; .word 5
    .data; value: .word 42"""


def in_segments(tmp_path, text, rodata, data):
    return script(
        tmp_path,
        f"""PHDRS {{ a PT_LOAD; b PT_LOAD; c PT_LOAD; }}
        SECTIONS {{ .text 0x120010000 : {{ *(.text) }} {text}
                    .rodata : {{ *(.rodata) }} {rodata}
                    .data : {{ *(.data) }} {data} }}""",
    )


@pytest.mark.parametrize(
    "segments",
    [
        (":a :b", ":b", ":b"),
        (":a :b", ":a :b", ":a :b"),
        (":a :b :c", ":b :c", ":c"),
        (":a :c", ":a :b :c", ":b :c"),
        (":a :b :c", ":a :c", ":a :c"),
    ],
)
def test_loaded_segments_share_the_bytes_of_a_section(segments, tmp_path):
    output = link(READS_DATA, options=in_segments(tmp_path, *segments), verify=False)
    assert len({load["p_vaddr"] - load["p_offset"] for load in output.segments()}) == 1
    assert output.exit_status(tmp_path) == 42


@pytest.mark.parametrize("segments", [(":b", ":b", ":a :b"), (":a :c", ":b", ":c"), (":a :c", ":b :c", ":c")])
def test_loaded_segments_that_cannot_share_are_refused(segments, tmp_path):
    message = failure(READS_DATA, options=in_segments(tmp_path, *segments))
    assert "is in two PT_LOAD segments that cannot share its bytes" in message


def test_zeros_may_continue_any_segment(tmp_path):
    text = """PHDRS { a PT_LOAD; b PT_LOAD; c PT_LOAD; }
        SECTIONS { .data 0x120010000 : { *(.data) } :a :c  .bss : { *(.bss) } :c
                   .text 0x120020000 : { *(.text .rodata) } :b }"""
    output = link(f"{READS_DATA}; .bss; .zero 8", options=script(tmp_path, text), verify=False)
    assert output.exit_status(tmp_path) == 42


@pytest.mark.parametrize(("flags", "options"), [("aw", "-r"), ("", "-r"), ("", "")])
def test_a_size_that_elf32_cannot_hold_is_refused(flags, options):
    half = f'.section big,"{flags}",@nobits; .zero 0x80000000'
    assert "big has 2^32 bytes or more" in failure(
        f"{START} nop; {half}", half, options=options, abi="ilp32d"
    )
