"""Damages the sample sources at random. For a long run: python -m tests.assembler.fuzzing KIND SECONDS"""

import random
import re
import sys
import time

from larch_relax import LarchError, assemble
from tests.assembler.objects import Elf
from tests.assembler.test_dwarf import LINES, UNWINDING
from tests.assembler.test_errors import MISTAKES
from tests.assembler.test_language import SNIPPETS, VERSIONS

_TOKEN = re.compile(r"[\w.$]+|\s+|.")
_VALID = [
    text for text in (*SNIPPETS.values(), VERSIONS, LINES, UNWINDING) if not re.search("space 0x.0000", text)
]
_INVALID = [
    line.split(" => ")[0] for line in MISTAKES.splitlines() if not re.search(r"9999|<< 3|\\a\\a", line)
]
_SAMPLES = 20 * _VALID + _INVALID
_STATEMENTS = [statement for text in _SAMPLES for statement in re.split("[;\n]", text)]
_TOKENS = [
    *sorted({token for text in _SAMPLES for token in _TOKEN.findall(text)}),
    *20 * ["a", "b", ".", "-", ",", '"', "\\", "\n", "0", "-1", "(1<<63)", "0xffffffffffffffffff"],
    *("\0", "\r", "\udcff", "²", "٣", "İ", "\u2028", "9" * 5000),
]
_ATOMS = [
    "0",
    "1",
    "4",
    "-1",
    "63",
    "(1<<63)",
    "0xffffffffffffffff",
    "'x'",
    ".",
    "a",
    "b",
    "c",
    "d",
    "k",
    "u",
    "1b",
    "1f",
]
_OPERATORS = ["+", "-", "+", "-", "-", "*", "/", "%", "<<", ">>", "&", "|", "^", "!", "<", "==", "&&", "?1:"]
_USES = [
    *(
        f"{name} {{}}"
        for name in (".byte", ".word", ".dword", ".octa", ".uleb128", ".sleb128", ".dtprelword", "b")
    ),
    *(f"{name} ({{}}) & 63" for name in (".space", ".fill", ".subsection")),
    *(
        f"{name} $a0, {{}}"
        for name in ("li.w", "li.d", "la.abs", "la", "la.pcrel", "beqz", "pcaddi", "lu12i.w")
    ),
    *(
        "k = {}",
        ".globl k; k = {}",
        ".eqv u, {}",
        ".if {}; .endif",
        ".size a, {}",
        ".org ({}) & 255",
        ".org c + ({}) % 99",
    ),
    *(".reloc {}, R_LARCH_32", ".reloc a, R_LARCH_B26, {}", "ori $a0, $a0, %abs_lo12({})", ".comm u, {}"),
]
_SWITCHES = (
    *("alternate", "thin_add_sub", "ignore_start_align", "section_name_substitution", "data_in_text"),
    *("strip_local_absolute", "stt_common", "build_notes"),
)


def damaged_source(rng):
    statements = re.findall(r'(?:"[^"\n]*"|[^;\n])+', rng.choice(_SAMPLES)) or [""]
    for _ in range(rng.randint(0, 2)):
        at = rng.randrange(len(statements))
        statements[at : at + rng.randint(0, 1)] = [rng.choice(_STATEMENTS)]
    tokens = _TOKEN.findall("\n".join(statements))
    for _ in range(rng.randint(0, 2)):
        at = rng.randint(0, len(tokens))
        tokens[at : at + rng.randint(0, 2)] = rng.choices(_TOKENS, k=rng.randint(0, 2))
    return "".join(tokens)


def _expression(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(_ATOMS) if rng.random() < 0.99 else rng.choice(_TOKENS)
    left, right = _expression(rng, depth - 1), _expression(rng, depth - 1)
    return rng.choice(["{}", "({})", "({})", "-({})", "~({})"]).format(left + rng.choice(_OPERATORS) + right)


def random_expressions(rng):
    uses = [rng.choice(_USES).format(_expression(rng, rng.randint(0, 3))) for _ in range(rng.randint(1, 2))]
    lines = ["1: a: la $a0, x", ".p2align 4", "b: call36 f", "c: nop", ".data", "d: .word 0", "1:"]
    for use in uses:
        lines.insert(rng.randint(1, len(lines)), use)
    return "\n".join(lines)


def is_accepted(rng, source):
    """Any outcome but a readable object or a LarchError raises."""
    options = {
        "abi": rng.choice(["lp64d", "lp64d", "ilp32s"]),
        "relax": rng.random() < 0.8,
        "debug": rng.random() < 0.2,
        **{name: rng.random() < 0.1 for name in _SWITCHES},
    }
    try:
        contents = assemble(source.encode("utf-8", "surrogateescape"), on_message=str, **options)
    except LarchError as failure:
        first = failure.diagnostics[0]
        assert re.search(r":\d+", first.place) or "not assembly source" in str(first) or "UTF-" in str(first)
        return False
    assert Elf(contents).table
    return True


KINDS = {"source": damaged_source, "expressions": random_expressions}

if __name__ == "__main__":
    first = seed = time.time_ns()
    deadline, accepted = time.monotonic() + float(sys.argv[2]), 0
    try:
        while time.monotonic() < deadline:
            seed += 1
            rng = random.Random(seed)
            source = KINDS[sys.argv[1]](rng)
            accepted += is_accepted(rng, source)
    finally:
        print(f"{seed - first} inputs, {accepted} accepted; the last had the seed {seed}: {source!r}")
