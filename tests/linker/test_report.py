"""--report: its totals, its reasons, and its offset map."""

import json

import pytest

from larch_relax import LarchError
from tests.linker.linking import START, link
from tests.linker.test_rules import CASES, DATA, FAR, TLS, WEAK

NAME = "<script>document.title='run'</script>"
SOURCE = f"""{START}.type _start, @function
    la.got $a0, near
    la.pcrel $a0, odd
    .p2align 4
    .type "{NAME}", @function
    "{NAME}": call36 _start
    call36 "{NAME}"
    la.pcrel $a0, .Ltext
    .section .rodata.str1.1,"aMS",@progbits,1
    .asciz "same", "same"
    .Ltext: .asciz "text"{DATA}"""


@pytest.mark.parametrize("case", CASES)
def test_totals_equal_the_change_in_size(case):
    source, options, _ = CASES[case]
    parts = START + source + "\n.option relax\n.p2align 4\nret" + DATA + FAR + TLS + WEAK
    program = link(parts, options=options, verify=False)
    report, before = program.result.report, link(parts, options="-r").section(".text")["sh_size"]
    change = before - program.section(".text")["sh_size"]
    assert report.totals.deleted_bytes == change
    for totals in (report.totals.by_rule, report.totals.by_object, report.totals.by_function):
        assert sum(total.bytes for total in totals) == change
    assert all(4 * (len(site.before) - len(site.after)) == site.saved.bytes for site in report.sites())


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("pair, no relaxation", "relaxation off"),
        ("pair, odd target", "odd target"),
        ("pair, far", "out of range"),
        ("pair, unmarked", "unmarked"),
        ("pair, two registers", "other instructions"),
        ("pair, entered", "entered"),
        ("GOT, preemptible", "preemptible"),
        ("GOT, wide constant", "needs its slot"),
        ("call, other link register", "link register"),
        ("far from $tp", "value too large"),
    ],
)
def test_reasons(case, reason):
    source, options, _ = CASES[case]
    report = link(START + source + DATA + FAR + TLS, options=options).result.report
    assert {site.reason for site in report.sites()} == {reason}
    assert f"{reason}: {report.descriptions[reason]}" in report.summary()


def test_out_of_range_says_by_how_much():
    program = link(
        START + "la.pcrel $a0, distant" + FAR, options="-Ttext=0x10000 --section-start=far=0x210000"
    )
    assert [site.out_of_range_by for site in program.result.report.sites()] == [12]


def test_site():
    program = link(SOURCE)
    site = next(program.result.report.sites())
    assert (site.function, site.symbol, site.address) == ("_start", "near", program.address("_start"))
    assert (site.transition, site.rule, site.saved) == ("got-to-address", "pair-to-pcaddi", (4, 1, 1))
    assert site.after == program.code(count=1)
    assert [text.split()[0] for text in site.before] == ["pcalau12i", "ld.d"]


def test_offset_map_works_both_ways():
    program = link(SOURCE, options="-Ttext=0x9000000000200000")
    report, start = program.result.report, program.address("_start")
    offsets = [report.input_at(start + at).offset for at in range(0, program.section(".text")["sh_size"], 4)]
    assert offsets == [0, 8, 12, 16, 28, 36, 44]
    assert [report.address_of("<input 1>", ".text", offset) for offset in offsets] == [
        start + 4 * n for n in range(7)
    ]
    assert report.address_of("<input 1>", ".text", 4) is None
    assert report.input_at(start - 1) is report.input_at(start + (1 << 30)) is None
    first, second, third = (report.address_of("<input 1>", ".rodata.str1.1", offset) for offset in (1, 6, 11))
    assert (first, program.read(third, 4)) == (second, b"ext\0")
    with pytest.raises(KeyError):
        report.address_of("<input 1>", ".absent", 0)


def test_json():
    report = link(SOURCE).result.report
    document = json.loads(report.to_json())
    assert (document["version"], document["totals"]["deleted_bytes"]) == (1, report.totals.deleted_bytes)
    assert document["sites"][1]["reason"] == "odd target"
    assert [(item["boundary"], item["kept"], item["function"]) for item in document["alignments"]] == [
        (16, 4, NAME)
    ]
    [text] = [section for section in document["sections"] if section["name"] == ".text"]
    assert sum(length for _, _, length in text["map"]) == text["size_after"]


def test_partial_link_has_no_report():
    with pytest.raises(LarchError, match="nothing to report"):
        _ = link(SOURCE, options="-r").result.report
