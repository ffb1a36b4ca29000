"""Each fault has its file and line, and no short source runs away."""

import random
from pathlib import Path

import pytest

from larch_relax import LarchError
from larch_relax.preprocessor.directives import Preprocessor


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def messages(source, prelude=()):
    preprocessor = Preprocessor([], lambda path: Path(path).read_text(), True)
    try:
        preprocessor.run("a.S", source, list(prelude))
    except LarchError as failure:
        return failure.diagnostics
    return preprocessor.messages


def doubling(body, count):
    return "".join(f"#define M{n + 1}(x) {body.replace('M', f'M{n}')}\n" for n in range(count))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("\n#error stop  here", "a.S:2: error: #error stop  here"),
        ("#if 1\n#if 0\n#endif", "a.S:1: error: this #if has no #endif"),
        ("#endif", "a.S:1: error: #endif has no #if before it"),
        ("#if 1\n#else\n#elif 1\n#endif", "a.S:3: error: #elif cannot follow #else"),
        ("#if\n#endif", "a.S:1: error: expected a number in the condition, found nothing"),
        ("# if it is zero, stop\n#endif", "If this line is a comment, start it with // or ##."),
        ("#if (1\n#endif", "expected ')'"),
        ("#if 1 % 0\n#endif", "divides by zero"),
        ("#if 1.5\n#endif", "'1.5' is not a whole number"),
        ("#if 0x10000000000000000\n#endif", "more than 64 bits"),
        ('#if "a"\n#endif', "expected a number"),
        ("#if defined\n#endif", "expected the name of a macro"),
        ("#ifdef\n#endif", "#ifdef needs the name of a macro"),
        ("#define 1", "#define needs the name of a macro"),
        ("#define F(a", "no closing parenthesis"),
        ("#define F(a, 1)", "expected the name of a parameter"),
        ("#define F(a, a)", "two parameters of one name"),
        ("#define F(a) a ##", "a.S:1: error: ## needs a token on each side"),
        ("#define F(...) __VA_OPT__ x", "needs its text in parentheses"),
        ("#define F(a)\n\nF(1,\n2)", "a.S:3: error: the macro 'F' takes 1 argument, not 2"),
        ("#define F(a, b, ...)\nF(1)", "takes at least 2 arguments, not 1"),
        ("#define F(a)\nF(1\n\n", "a.S:2: error: the arguments of the macro 'F' have no closing"),
        ('#define F(a)\nF(\n#include "a.S"\n)', "a.S:2: error: an #include cannot be among"),
        ("nop\n/* open\n\n", "a.S:2: error: this comment has no closing */"),
        ("#include <none.h>", "a.S:1: error: cannot find the header <none.h>"),
        ("#include none.h", 'expected "FILE" or <FILE>'),
        ("#line x", "#line takes a number"),
        ('#line 7 "b.c"\n#error', "b.c:7: error: #error"),
        ('_Pragma("GCC error \\"no\\"")', "a.S:1: error: no"),
        ("#define A 1\n#define A  1\n#define A 2", "a.S:3: warning: the macro 'A' is redefined\na.S:2: note"),
        ("#if 1\n#endif A", "a.S:2: warning: the text behind #endif is ignored"),
        ('#include "a.S"', "includes nest over 200 deep"),
        pytest.param("#if " + "(" * 5000 + "\n#endif", "nests over 200 deep", id="parentheses"),
        pytest.param("#define F(x) x\n" + "F(" * 300 + ")" * 300, "nest over 100 deep", id="calls"),
        pytest.param(
            doubling("M(x x x x)", 40) + "M40(1)", "a.S:41: error: this line expands to", id="tokens"
        ),
        pytest.param(doubling("M(x ## x)", 40) + "M40(a)", "this line expands to", id="pasting"),
        pytest.param(doubling("M(#x #x)", 40) + "M40(a)", "this line expands to", id="strings"),
    ],
)
def test_messages(source, expected):
    Path("a.S").write_text(source)
    [message] = messages(source)
    assert expected in str(message)


def test_a_fault_in_a_header_names_the_includes():
    Path("outer.h").write_text('\n#include "inner.h"\n')
    Path("inner.h").write_text("\n\n#error no\n#error again")
    first, second = messages('#include "outer.h"')
    assert (first.place, second.place) == ("inner.h:3", "inner.h:4")
    assert first.details == ("outer.h:2: note: included here", "a.S:1: note: included here")


def test_a_fault_on_the_command_line():
    assert messages("", ["#define 1 2"])[0].place == "<command-line>"


def test_noise_gives_only_messages():
    chance = random.Random(3)
    directives = "define if elif else endif undef line pragma ifdef include"
    tokens = r"""A B A( B( ( ) , ... # ## " ' \ /* */ // < > ? : 1 defined __VA_OPT__ __VA_ARGS__"""
    words = [
        *["\n#" + word + " " for word in directives.split()],
        *tokens.split(),
        *("\n", " ", "\0", "é", "__has_include", "__LINE__", "_Pragma", "\n#define A(...) ", "\n#define B "),
    ]
    for _ in range(3000):
        for message in messages("".join(chance.choices(words, k=chance.randrange(25)))):
            assert message.place.startswith("a.S:")
