"""GCC's preprocessor judges: the same text, with the same spaces, said to come from the same lines."""

import os
import random
import re
from pathlib import Path

import pytest

from larch_relax.preprocessor.directives import Preprocessor
from tests.tools import FIXTURES, run

PROGRAMS = dict(
    re.findall(
        r"(?ms)^=== (.*?)\n(.*?)(?=^=== |\Z)", (FIXTURES / "assembler/preprocessor.txt").read_text("utf-8")
    )
)
ATOMS = r"""A B F(1) G((x),) F H H() H(1,2,3) . .L 1 1f + - < = $ "s\n" 'c' \z ; @ : %"""
NUMBERS = "0 1 2 63 64 1u 0x7fffffffffffffff 0xffffffffffffffff 017 0b11 5LL 'a' NONE"
OPERATORS = "+ - * & | ^ << >> < <= > >= == != && ||"
HEADERS = {
    "guarded.h": "#ifndef GUARD\n#define GUARD\nguarded __FILE__ __INCLUDE_LEVEL__\n#endif\n",
    "once.h": "#pragma once\nonce\n",
    "sub/outer.h": '#include "inner.h"\n#include <next.h>\n',
    "sub/inner.h": "inner __FILE_NAME__ __BASE_FILE__ __LINE__",
    "one/next.h": "first\n#if __has_include_next(<next.h>)\n#include_next <next.h>\n#endif\n",
    "two/next.h": "second\n#if __has_include_next(<next.h>)\nwrong\n#endif\n",
}


@pytest.fixture(autouse=True)
def headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in HEADERS.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def placed_lines(text):
    lines, name, number = [], "", 0
    for line in text.split("\n"):
        if marker := re.match(r'# (\d+) "(.*)"', line):
            name, number = os.path.normpath(marker[2]), int(marker[1]) - 1
        elif line.strip():
            lines.append((name, number, line.strip()))
        number += 1
    return lines


def compare(source):
    Path("a.S").write_text(source, "utf-8")
    theirs = run("cpp", "-undef", "-nostdinc", "-w", "-Ione", "-Itwo", "-Isub", "a.S").stdout
    ours = Preprocessor(["one", "two", "sub"], lambda path: Path(path).read_text(), True).run(
        "a.S", source, []
    )
    assert placed_lines(ours) == placed_lines(theirs) != []


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    compare(PROGRAMS[name])


def random_text(chance, words, most, pastes):
    atoms = [*words * 3, *ATOMS.split()]
    text = ""
    for _ in range(chance.randrange(most)):
        word = chance.choice(atoms)
        if word == "__VA_OPT__":
            word += f"({random_text(chance, ['x', '__VA_ARGS__'], 3, False)})"
        is_pasted = pastes and text and chance.random() < 0.25 and not word.startswith("#")
        text += chance.choice(["##", " ## "] if is_pasted else ["", " "]) + word
    return text


def test_random_macros():
    chance, source = random.Random(1), ""
    bodies = {
        "A": [],
        "B": [],
        "F(x)": ["x", " #x"],
        "G(x,y)": ["x", "y", " #y"],
        "H(x,...)": ["x", " __VA_ARGS__ ", "__VA_OPT__", ", ## __VA_ARGS__ ;"],
    }
    for _ in range(400):
        for head, words in bodies.items():
            source += f"#undef {head[0]}\n#define {head} {random_text(chance, words, 5, True)}\n"
        for call in ("F(A)", "F(F(B))", "G(A, B)", "G( ,a b)", "H(A,B)", "H(,)"):
            source += f"[{random_text(chance, [], 3, False)} {call}{random_text(chance, [], 3, False)}]\n"
    compare(source)


def random_expression(chance, depth):
    if not depth:
        return chance.choice(NUMBERS.split())
    a, b, c = (random_expression(chance, chance.randrange(depth)) for _ in range(3))
    operator = chance.choice(OPERATORS.split())
    division = f"{a} {chance.choice('/%')} (({b}) | 1)"
    forms = [f"{chance.choice('-~!+')} {a}", f"({a})", f"{a} ? {b} : {c}", division]
    return chance.choice([*forms, *[f"{a} {operator} {b}"] * 4])


def test_random_conditions():
    chance, source = random.Random(2), ""
    for _ in range(1500):
        value = random_expression(chance, 4)
        source += f"#if ({value}) < 0\nnegative\n#elif ({value}) & 1\nodd\n#elif {value}\neven\n#endif\n"
    compare(source)
