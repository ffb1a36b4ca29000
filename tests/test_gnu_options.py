"""The option parser and response files that `assemble` and `link` share."""

import re
import shlex

import pytest

from larch_relax.errors import LarchError
from larch_relax.gnu_options import Option, OptionError, OptionTable, suggestion
from larch_relax.response_files import expand


def row(names, value="", text=""):
    return Option(names, value, lambda seen, given: seen.append(f"{names.split()[0]}:{given}"), text)


ROWS = [
    row("o output", "FILE", "Write FILE"),
    row("omagic"),
    row("orphan-handling", "MODE"),
    row("l library", "NAME"),
    row("e entry", "SYMBOL"),
    row("h soname", "NAME"),
    row("hash-style", "STYLE"),
    row("eh-frame-hdr"),
    row("gc-sections"),
    row("gc-keep-exported"),
    row("build-id", "[STYLE]", "Add an id"),
    row("a", "[LETTERS]", "List"),
    row("s"),
    row("x"),
    row("shared"),
    row("static"),
    row("pie pic-executable"),
    row("rpath", "DIR"),
    row("rpath-link", "DIR"),
    Option("jobs", "N", lambda seen, given: int(given)),
]


def parse(line, **options):
    seen = []
    table = OptionTable(ROWS, refused={"hash-size c": "no such thing"}, **options)
    table.parse(seen, line.split() if isinstance(line, str) else line, seen.append)
    return seen


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-e a -ea --entry a --entry=a -entry=a -entry a --ent a -en=a", "e:a " * 8),
        ("--gc-section -gc-s", "gc-sections: gc-sections:"),
        ("-s -sh -static", "s: shared: static:"),
        ("--rpath a --rpath- b", "rpath:a rpath-link:b"),
        ("--pi", "pie:"),
        ("-omagic --omagic -ou -orphan-handling=warn", "o:magic omagic: o:u orphan-handling:warn"),
        ("-li -library --library m -l=x", "l:i l:ibrary l:m l:=x"),
        ("-hlibx.so -hash-style=gnu", "h:libx.so hash-style:gnu"),
        ("--build-id x --build-id=md5 -a y -alh=z", "build-id: x build-id:md5 a: y a:lh=z"),
        ("-o -s - -- -s --", "o:-s - -s --"),
        ("--entry=", "e:"),
    ],
)
def test_spellings(line, expected):
    assert parse(line) == expected.split()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--gc", "--gc is ambiguous; it could be --gc-keep-exported, --gc-sections"),
        ("-hash-s=1", "could be --hash-size, --hash-style"),
        ("-hash-size=4093", "--hash-size is not supported: no such thing"),
        ("-cfile", "-c is not supported"),
        ("--gc-sectoins", "unknown option --gc-sectoins; did you mean '--gc-sections'?"),
        ("-sx", "unknown option -sx"),
        ("--x", "unknown option --x"),
        ("--=", "unknown option --="),
        ("--shared=1", "--shared=1: this option takes no value"),
        ("-e", "-e needs a value: SYMBOL"),
        (["-e", b"\x7fELF"], "-e needs a value"),
        ("--jobs many", "--jobs many: invalid literal"),
    ],
)
def test_wrong_usage(line, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        parse(line)


def test_clusters():
    assert parse("-xs -xofile -xo file", clusters=True) == ["x:", "s:", "x:", "o:file", "x:", "o:file"]


def test_contents_are_operands():
    assert parse([b"-s", "-s"]) == [b"-s", "s:"]


def test_help_and_completion():
    table = OptionTable(ROWS, one_dash=lambda name: name == "shared")
    assert table.help_rows() == [
        ("-o, --output FILE", "Write FILE"),
        ("--build-id[=STYLE]", "Add an id"),
        ("-a[LETTERS]", "List"),
    ]
    assert {"-shared", "--static", "-s"} <= set(table.spellings())


def test_no_hint_for_a_distant_word():
    assert suggestion("--zz", ["--ab", "-q"]) == ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r'"x\$y" "a\qb" "i\"j" "q\\r" "\`"', ["x$y", r"a\qb", 'i"j', r"q\r", "`"]),
        (r"""'c\d' g\ h o\\p '' a"b c"'"'""", [r"c\d", "g h", r"o\p", "", 'ab c"']),
        ('m\\\nn "k\\\nl" \\\n  a \\\r\n b\r\n', ["mn", "kl", "a", "b"]),
        ("#a\tb\fc\N{NO-BREAK SPACE}d", ["#a", "b", "c\N{NO-BREAK SPACE}d"]),
        (shlex.join(["it's", "$x y", "\\"]), ["it's", "$x y", "\\"]),
    ],
)
def test_response_file_quoting(tmp_path, text, words):
    (tmp_path / "file").write_bytes(text.encode())
    assert expand([f"@{tmp_path / 'file'}"]) == words


def test_an_open_quote_has_a_line(tmp_path):
    (tmp_path / "file").write_text('a\nb"c d')
    with pytest.raises(LarchError, match=r"file:2: .*no closing quotation"):
        expand([f"@{tmp_path / 'file'}"])
