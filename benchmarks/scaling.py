"""Ten times the input, in each dimension that has made other tools quadratic.

Each dimension writes its input into a folder, and gives the arguments of the commands to time.
"""

import subprocess

from benchmarks.bench import GNU_AS, OURS
from benchmarks.corpus import TRIPLE
from benchmarks.tables import print_table, ratio, show_cost, show_ratio
from benchmarks.targets import Target

START = ".text\n.globl _start\n_start: ret\n"
MACRO = """\
.macro slot name, offset, register=$t0
.if \\offset & 8
.L\\name\\@: ld.d \\register, $sp, \\offset
.else
.L\\name\\@: st.d \\register, $sp, \\offset
.endif
.endm
"""


def one_file(folder, lines):
    (folder / "input.s").write_text(START + "".join(lines))
    subprocess.run([*GNU_AS, "input.s", "-o", "input.o"], cwd=folder, check=True)
    return {"assemble": ["input.s"], "link": ["input.o"]}


def chain_of_objects(folder, count):
    """Each calls the one before it, so that a search in archive order finds just one at a time."""
    names = [f"{n}.o" for n in range(count)]
    for n, name in enumerate(names):
        calls = f"call36 f{max(n - 1, 0)}\nla.pcrel $a0, d{n}\n" * 20
        source = f".globl f{n}\n.p2align 4\nf{n}:\n{calls}ret\n.data\nd{n}: .dword f{n}\n"
        subprocess.run([*GNU_AS, "-o", name], input=source, text=True, cwd=folder, check=True)
    one_file(folder, [f"call36 f{count - 1}\n"])
    (folder / "objects.rsp").write_text("\n".join(names))


def alignments(folder, count):
    return one_file(folder, (f"addi.d $a0, $a0, {n % 2000}\n.p2align {3 + n % 3}\n" for n in range(count)))


def pairs(folder, count):
    return one_file(folder, (f".L{n}: la.pcrel $a0, .L{n * 7919 % count}\n" for n in range(count)))


def sections(folder, count):
    piece = '.section .text.f{0}, "ax"\n.p2align 4\nf{0}: call36 f{1}\nret\n'
    return one_file(folder, (piece.format(n, n // 2) for n in range(count)))


def symbols(folder, count):
    return one_file(folder, [".data\n", *(f".globl s{n}\ns{n}: .dword s{n // 2}\n" for n in range(count))])


def objects(folder, count):
    chain_of_objects(folder, count)
    return {"link": ["input.o", "@objects.rsp"]}


def archive_members(folder, count):
    chain_of_objects(folder, count)
    subprocess.run([f"{TRIPLE}-ar", "rcs", "chain.a", "@objects.rsp"], cwd=folder, check=True)
    return {"link": ["input.o", "chain.a"]}


def script_patterns(folder, count):
    """As many patterns as sections, half of them with a wildcard."""
    sections(folder, count)
    patterns = "".join(f"*(.text.f{n} .text.f{n}.*)\n" for n in reversed(range(count)))
    (folder / "script.ld").write_text(f"SECTIONS {{ .text 0x10000 : {{ *(.text)\n{patterns} }} }}\n")
    return {"link": ["-T", "script.ld", "input.o"]}


def macro_expansions(folder, count):
    (folder / "input.s").write_text(MACRO + "".join(f"slot s{n}_, {n % 250 * 8}\n" for n in range(count)))
    return {"assemble": ["input.s"]}


DIMENSIONS = {
    "ALIGNs in one section": (alignments, 50_000),
    "marked pairs in one section": (pairs, 70_000),
    "sections": (sections, 6_000),
    "objects": (objects, 400),
    "archive members": (archive_members, 400),
    "symbols": (symbols, 40_000),
    "script patterns": (script_patterns, 1_000),
    "macro expansions": (macro_expansions, 10_000),
}


def costs_by_command(bench, prepare, count):
    folder = bench.scratch / f"{prepare.__name__}-{count}"
    folder.mkdir()
    commands = {
        subcommand: bench.ours(subcommand, *arguments, "-o", bench.output)[OURS]
        for subcommand, arguments in prepare(folder, count).items()
    }
    return {name: bench.race({OURS: command}, folder).get(OURS) for name, command in commands.items()}


def scaling(bench):
    rows, targets = [], []
    for dimension, (prepare, count) in DIMENSIONS.items():
        small, large = (costs_by_command(bench, prepare, size) for size in (count, 10 * count))
        growth = []
        for command in small:
            ratios = [ratio(large[command], small[command], measure) for measure in ("seconds", "megabytes")]
            costs = [show_cost(small[command]), show_cost(large[command])]
            rows.append([dimension, command, f"{count:,}", *costs, *map(show_ratio, ratios)])
            growth += ratios
        worst = None if None in growth else max(growth)
        targets.append(Target(f"ten times the {dimension}", "our own time and memory", 11, 10, {OURS: worst}))
    print_table(
        "Scaling", ["Dimension", "Command", "N", "At N", "At 10 N", "Time ratio", "Memory ratio"], rows
    )
    return targets
