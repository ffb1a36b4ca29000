"""Mutates the linker's inputs. Any outcome but an output or a LarchError, in good time, is a fault.

python -m tests.linker.fuzzing objects --seconds 600
"""

import os
import random
import re
import tempfile
import time
import traceback
import warnings
from functools import cache
from pathlib import Path

import click

import larch_relax
from larch_relax.elf.reader import ElfFile
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.default import default_script
from tests.linker import test_dynamic, test_rules, test_symbols
from tests.linker.linking import START, obj
from tests.linker.test_scripts_against_gnu import FEATURES, SEGMENTS
from tests.tools import FIXTURES

PATIENCE = 10
EDGES = [
    0,
    1,
    2,
    3,
    4,
    8,
    0x18,
    0x40,
    0x66,
    0x7F,
    0x80,
    0xFF,
    0xFFF1,
    0xFFF2,
    0xFFFF,
    1 << 31,
    1 << 32,
    1 << 40,
    1 << 62,
]
MODES = [
    [],
    ["--gc-sections", "--eh-frame-hdr", "--build-id"],
    ["-r"],
    ["-shared"],
    ["-pie", "-z", "pack-relative-relocs"],
]
MODES += [
    ["--emit-relocs", "--no-relax"],
    ["--oformat=binary"],
    ["--icf=safe", "--drop-padding", "--print-icf-sections"],
    ["-M", "--report", "-"],
    ["-r", "--gc-sections"],
]
TOKEN = re.compile(rb"\s+|[\w.$]+|.", re.DOTALL)
VERSIONS = b'V1 { global: function; var*; extern "C++" { "f(int)"; n::*; }; local: *; };\nV2 { alias; } V1;'
ARGUMENTS = b"""-e _start -z now
    -z max-page-size=0x1000 --defsym=k=_start+4 --wrap=f -u 'g' -( -) -Ttext=0x1000 -X
    --section-start=.data=0x9000 --push-state --pop-state
    -soname "x y" --oformat ihex --build-id=0x12 -N @more"""


@cache
def objects():
    code = "\n".join(source for source, _, _ in test_rules.CASES.values() if "elsewhere" not in source)
    rules = START + code.replace(".option norelax\n", "") + test_rules.DATA + test_rules.FAR + test_rules.TLS
    sources = [rules + test_rules.WEAK + "k = 5\n.globl k", test_symbols.GARBAGE + "nowhere: .comm c, 8"]
    debug = 'call36 f\n1:\n.section .debug_info,""\n.uleb128 1b - .Lf\n.dword .Lf'
    strings = '.section .rodata.str,"aMS",@progbits,1\n1: .asciz "a", "a"'
    sources += [
        START + test_symbols.in_group(1) + debug,
        START + "la.pcrel $a0, 1f\n.p2align 4,,8\n" + strings,
    ]
    built = [obj(source) for source in sources] + [
        obj((FIXTURES / "hazards/eh-frame.s").read_text(), debug=True)
    ]
    return [*built, obj(START + "la.got $a0, _start\ncall _start\n.p2align 4", abi="ilp32s")]


@cache
def library():
    Path("versions").write_bytes(VERSIONS)
    return larch_relax.link(
        [obj(test_dynamic.LIBRARY)], options=["-shared", "--version-script=versions"]
    ).image


@cache
def archive():
    def member(name, data):
        return f"{name:<48}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)

    index = b"\0\0\0\1" + (8 + 60 + 16 + 60 + 12).to_bytes(4, "big") + b"_start\0\0"
    return b"!<arch>\n" + member("/", index) + member("//", b"long_name/\n\n") + member("/0", objects()[3])


@cache
def scripts():
    texts = [*FEATURES.values(), *SEGMENTS.values(), default_script(Options(), 64)]
    return [text.encode() for text in texts] + [path.read_bytes() for path in FIXTURES.glob("scripts/*/*.ld")]


def damaged(rng, data):
    """Most damage goes to the tables, where it means most."""
    result, regions = bytearray(data), [(0, len(data))]
    if data.startswith(b"\x7fELF"):
        file = ElfFile("seed", data)
        regions += [(file.header.section_offset, len(data) - file.header.section_offset)] * 4
        regions += [
            (int(at), int(size)) for at, size in zip(file.sections.offset, file.sections.size, strict=True)
        ]
    else:
        regions += [(0, 220)] * 3
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, size = rng.choice([region for region in regions if 0 < region[1] <= len(data)])
        width = rng.choice([1, 1, 2, 4, 8])
        at = start + rng.randrange(size) // width * width
        old = int.from_bytes(result[at : at + width], "little")
        new = rng.choice(
            [
                rng.choice(EDGES),
                -rng.choice(EDGES),
                old + rng.randint(-8, 8),
                old ^ 1 << rng.randrange(8 * width),
                rng.randrange(140),
            ]
        )
        result[at : at + width] = (new % (1 << 8 * width)).to_bytes(width, "little")
    return bytes(result[: rng.randrange(len(result))] if rng.random() < 0.02 else result)


def reworded(rng, text, donors):
    tokens, spare = TOKEN.findall(text), TOKEN.findall(rng.choice(donors))
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(tokens) + 1), rng.randrange(len(spare))
        numbers = [index for index, token in enumerate(tokens) if token[:1].isdigit()]
        if numbers and rng.random() < 0.4:
            tokens[rng.choice(numbers)] = rng.choice([b"", b"", b"-"]) + b"%#x" % rng.choice(EDGES)
        else:
            tokens[at : at + rng.choice([0, 1, 1, 3])] = rng.choice(
                [spare[other : other + rng.choice([0, 1, 6, 12])], [rng.randbytes(1)]]
            )
    return b"".join(tokens)


def with_file(name, text):
    Path(name).write_bytes(text)
    return name


@cache
def script_inputs():
    return [obj((FIXTURES / f"scripts/{name}.s").read_text()) for name in ("first", "second", "orphans")]


def link_for(kind, rng):
    """The inputs and the options."""
    if kind == "objects":
        return [damaged(rng, rng.choice(objects()))], rng.choice(MODES)
    if kind == "libraries":
        return [obj(START + "la.pcrel $a0, variable\nbl function"), damaged(rng, library())], []
    if kind == "archives":
        return [damaged(rng, archive())], rng.choice([[], ["--whole-archive"]])
    if kind == "scripts":
        return script_inputs(), [
            "-T",
            with_file("script", reworded(rng, rng.choice(scripts()), scripts())),
            *rng.choice(MODES),
        ]
    if kind == "versions":
        option = rng.choice(["--version-script", "--dynamic-list"])
        return [obj(test_dynamic.LIBRARY)], [
            "-shared",
            option,
            with_file("map", reworded(rng, VERSIONS, [VERSIONS])),
        ]
    with_file("more", b"-s")
    return objects()[3:4], ["@" + with_file("arguments", reworded(rng, ARGUMENTS, [ARGUMENTS]))]


KINDS = ("objects", "libraries", "archives", "scripts", "versions", "arguments")


def fault(kind, seed):
    """Works in the current folder."""
    started = time.process_time()
    try:
        with warnings.catch_warnings(action="error"):
            inputs, options = link_for(kind, random.Random(seed))
            assert isinstance(larch_relax.link(inputs, options=options).listing, str)
    except larch_relax.LarchError as refusal:
        assert str(refusal)
    except Exception:  # noqa: BLE001 - any other is what this looks for
        return traceback.format_exc(limit=-2)
    return "too slow" if time.process_time() - started > PATIENCE else None


@click.command()
@click.argument("kind", type=click.Choice(KINDS))
@click.option("--seconds", default=600)
@click.option("--first", default=0, help="The first seed.")
def main(kind, seconds, first):
    faults, seed, deadline = {}, first, time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        while time.monotonic() < deadline:
            if found := fault(kind, seed):
                place = tuple(re.findall(r'File "(.*)", line (\d+)', found))
                if faults.setdefault(place, seed) == seed:
                    click.echo(f"seed {seed}: {found}")
            seed += 1
    click.echo(f"{kind}: {seed - first} inputs, {len(faults)} faults")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
