"""--symbol-ordering-file and --section-ordering-file."""

import pytest

from tests.linker.linking import Output, failure, link, obj, script
from tests.tools import TRIPLE, run

SECTIONS = {"a": ".text.a", "b": ".text.b", "c": ".text.startup.c", "d": ".text.d", "_start": ".text"}
SOURCE = ".globl _start, a, b, c\n" + "".join(
    f'.section {section},"ax"\n{name}: ori $a0, $zero, {number}\nret\n'
    for number, (name, section) in enumerate(SECTIONS.items())
)


def order(program, names=SECTIONS):
    return " ".join(sorted(names, key=program.address))


def option(folder, kind, text):
    (folder / "order").write_bytes(text)
    return [f"--{kind}-ordering-file={folder / 'order'}"]


@pytest.mark.parametrize("text", [b"d\nb\nc\n", b"\xef\xbb\xbfd\r\n\r\n# hot\r\n  b  # next\r\nd\r\nc"])
def test_listed_symbols_come_first(text, tmp_path):
    program = link(SOURCE, options=option(tmp_path, "symbol", text))
    assert (order(program), program.result.warnings) == ("d b c _start a", [])


def test_lld_gives_the_same_order(tmp_path):
    options = option(tmp_path, "symbol", b"b\nd\nc\na\n")
    (tmp_path / "a.o").write_bytes(obj(SOURCE))
    run("ld.lld-22", "a.o", *options, cwd=tmp_path)
    assert order(link(SOURCE, options=options)) == order(Output((tmp_path / "a.out").read_bytes()))


def test_missing_symbol_is_a_warning(tmp_path):
    options = option(tmp_path, "symbol", b"nowhere\n")
    [warning] = link(SOURCE, options=options).result.warnings
    assert warning.message == "no section defines `nowhere`"
    assert link(SOURCE, options=[*options, "--no-warn-symbol-ordering"]).result.warnings == []


def test_rules_of_a_script_keep_their_sections(tmp_path):
    layout = script(tmp_path, "SECTIONS { . = 0x10000; .text : { *(.text .text.a) *(.text.*) } }")
    assert order(link(SOURCE, options=layout + option(tmp_path, "symbol", b"d\na\n"))) == "a _start d b c"


def test_data_and_orphans_are_ordered_but_not_constructors(tmp_path):
    def unit(n):
        homes = {"v": ".data", "o": "own", "i": ".init_array"}
        return "".join(f'.section {home},"aw"\n{kind}{n}: .dword 0\n' for kind, home in homes.items())

    program = link(SOURCE, unit(1), unit(2), options=option(tmp_path, "symbol", b"v2\no2\ni2\n"))
    assert [order(program, [f"{kind}1", f"{kind}2"]) for kind in "voi"] == ["v2 v1", "o2 o1", "i1 i2"]


def test_section_names_and_globs(tmp_path):
    assert (
        order(link(SOURCE, options=option(tmp_path, "section", b".text.d\n.text.[ab]\n"))) == "d a b c _start"
    )


def test_gnu_format_gives_gnu_s_order(tmp_path):
    options = option(tmp_path, "section", b".text : {\n *(.text.d)\n *(.text.b .text.a)\n}\n")
    (tmp_path / "a.o").write_bytes(obj(SOURCE))
    run(f"{TRIPLE}-ld", "a.o", *options, cwd=tmp_path)
    assert (
        order(link(SOURCE, options=options))
        == order(Output((tmp_path / "a.out").read_bytes()))
        == "d a b c _start"
    )


@pytest.mark.parametrize(
    ("text", "clue"),
    [
        (b".nowhere : { *(.text.a) }", "no output section .nowhere"),
        (b".text : { . += 4; }", "may only list input sections"),
        (b".text 0x100 : { *(.text.a) }", "may only list input sections"),
        (".text.a".encode("utf-16"), "UTF-16"),
    ],
)
def test_bad_file_is_refused(text, clue, tmp_path):
    assert clue in failure(SOURCE, options=option(tmp_path, "section", text))
