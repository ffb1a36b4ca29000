"""The symbols that a script or --defsym reads: under --wrap and --gc-sections, and through aliases."""

import pytest

from tests.linker.linking import EXIT, START, failure, link, script

FUNCTIONS = "".join(
    f'.section .text.{name},"ax"\n.globl {name}\n{name}: li.w $a0, {status}\nret\n'
    for status, name in enumerate(["f", "__wrap_f"], 1)
)
IFUNC = ".globl f\n.type f, @gnu_indirect_function\nf: pcaddi $a0, 2\nret\nli.w $a0, 7\nret"


def calling(name):
    return f"{START}bl {name}{EXIT}"


def with_table(folder, table, rest=""):
    sections = f". = 0x10000; .text : {{ *(.text*) }} .table : {{ table = .; {table} }}"
    return script(folder, f"ENTRY(_start) SECTIONS {{ {sections} }} {rest}")


@pytest.mark.parametrize(
    ("value", "status"), [("f", 2), ("__real_f", 1), ("DEFINED(__real_f)?__real_f:0", 1)]
)
def test_wrap_applies_to_defsym(tmp_path, value, status):
    linked = link(calling("g"), FUNCTIONS, options=f"--defsym g={value} --wrap f", verify=False)
    assert linked.exit_status(tmp_path) == status


def test_wrap_applies_to_an_included_script(tmp_path):
    (tmp_path / "table.ld").write_text("LONG(f) LONG(__real_f)")
    options = ["--wrap=f", *with_table(tmp_path, f"INCLUDE {tmp_path}/table.ld")]
    linked = link(START + "nop", FUNCTIONS, options=options)
    assert linked.number("table", 4) == linked.address("__wrap_f")
    assert linked.number("table", 4, offset=4) == linked.address("f")


@pytest.mark.parametrize(
    ("table", "rest"),
    [("LONG(f)", ""), ("LONG(alias)", "PROVIDE(alias = f);"), ("LONG(0x10004)", 'ASSERT(f != 0, "lost")')],
)
def test_collection_keeps_what_a_script_reads(tmp_path, table, rest):
    linked = link(START + "nop", FUNCTIONS, options=["--gc-sections", *with_table(tmp_path, table, rest)])
    assert linked.number("table", 4) == linked.address("f") == 0x10004
    assert "__wrap_f" not in linked.symbols()


@pytest.mark.parametrize("text", ["a = b; b = f;", "b = f; a = b;", "a = b; PROVIDE(b = f);"])
def test_alias_of_an_alias_of_an_ifunc_is_resolved(tmp_path, text):
    (tmp_path / "aliases.ld").write_text(text)
    options = ["-pie", tmp_path / "aliases.ld"]
    assert link(calling("a"), IFUNC, options=options, verify=False).exit_status(tmp_path) == 7


@pytest.mark.parametrize(
    "options",
    [
        "--defsym g=h --defsym h=g",
        "--defsym g=g",
        "--defsym g=f --defsym f=g",
        "--wrap g --defsym __wrap_g=g",
    ],
)
def test_circle_of_aliases_is_refused(options):
    assert "nothing but itself" in failure(calling("g"), FUNCTIONS, options=options)


@pytest.mark.parametrize("options", ["--defsym f=f", "--defsym g=__wrap_f-8 --defsym f=g --defsym g=f"])
def test_circle_with_a_value_is_not_refused(tmp_path, options):
    assert link(calling("f"), FUNCTIONS, options=options, verify=False).exit_status(tmp_path) == 1


def test_discarded_symbol_is_refused_only_where_its_value_counts(tmp_path):
    discard = "SECTIONS { /DISCARD/ : { *(.text.f) } . = 0x10000; .text : { *(.text*) %s } } alias = f;"
    cause = "`f` is in a section that is discarded"
    assert cause in failure(START + "nop", FUNCTIONS, options=script(tmp_path, discard % "LONG(f)"))
    assert cause in failure(calling("alias"), FUNCTIONS, options=script(tmp_path, discard % ""))
    assert link(START + "nop", FUNCTIONS, options=script(tmp_path, discard % "")).address("alias") == 0


def test_symbol_without_a_section_is_not_discarded(tmp_path):
    options = with_table(tmp_path, "LONG(constant) LONG(assigned) LONG(common)", "assigned = 6;")
    linked = link(START + "nop\n.globl constant\nconstant = 5\n.comm common, 4", options=options)
    assert [linked.number("table", 4, offset) for offset in (0, 4, 8)] == [5, 6, linked.address("common")]
