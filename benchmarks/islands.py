"""300 MiB of normal-model code: the cost of its far calls, and whether the program runs."""

import random
import shlex
import subprocess
from pathlib import Path

from benchmarks.bench import GNU_AS, OURS
from benchmarks.corpus import TRIPLE
from benchmarks.tables import print_table, ratio, show_cost, show_ratio
from benchmarks.targets import Target

SOURCES = Path(__file__).resolve().parent.parent / "fixtures" / "islands"
CXX = [f"{TRIPLE}-g++", "-O2", "-mcmodel=normal", "-fPIC"]
KINDS = {"static": ["-static"], "PIE": ["-pie"], "shared": ["-shared"]}
OBJECTS, FUNCTIONS, CALLS = 75, 1024, 16
"""Each object has that many functions of 4 KiB, and each function that many calls."""


def filler(number, spread):
    """Its calls go to any function of the objects within `spread` of it."""
    rng, lines = random.Random(number), []
    for function in range(FUNCTIONS):
        name = f"f{number}_{function}"
        lines += [f".globl {name}\n.hidden {name}\n.type {name}, @function\n.p2align 4\n{name}:"]
        lines += [f"la.pcrel $a0, f{number}_{rng.randrange(FUNCTIONS)}"]
        for _ in range(CALLS):
            home = rng.randrange(max(number - spread, 0), min(number + spread + 1, OBJECTS))
            lines += [f"bl f{home}_{rng.randrange(FUNCTIONS)}\n.fill 62, 4, 0x02c00484"]
        lines += [f".fill 12, 4, 0x02c00484\nret\n.size {name}, . - {name}"]
    return "\n".join([*lines, '.section .note.GNU-stack, "", @progbits\n'])


def write_objects(folder, name, spread):
    names = [f"{name}{number}.o" for number in range(OBJECTS)]
    for number, path in enumerate(names):
        subprocess.run([*GNU_AS, "-o", path], input=filler(number, spread), text=True, cwd=folder, check=True)
    return names


def link_line(folder, *arguments):
    """What the compiler would give its linker."""
    command = [*CXX, "-###", "-fno-use-linker-plugin", *arguments]
    lines = subprocess.run(
        command, cwd=folder, check=True, capture_output=True, text=True
    ).stderr.splitlines()
    return shlex.split(next(line for line in lines if "collect2" in line))[1:]


def runs_right(folder, kind):
    program = folder / "libfar.so"
    if kind == "shared":
        program = folder / "program"
        subprocess.run([*CXX, "-L.", "-lfar", "-Wl,-rpath,$ORIGIN", "-o", program], cwd=folder, check=True)
    result = subprocess.run(["qemu-loongarch64", "-L", f"/usr/{TRIPLE}", program], capture_output=True)
    return result.stdout == (SOURCES / "expected.txt").read_bytes()


def islands(bench):
    folder = bench.scratch / "islands"
    folder.mkdir()
    sources = [SOURCES / name for name in ("main.cc", "far.cc", "registers.s")]
    subprocess.run([*CXX, "-c", *sources], cwd=folder, check=True)
    ends = ["main.o", "far.o", "registers.o"]
    # `.far` follows all of `.text`. Without far calls, it is renamed to stay beside its callers.
    for name in ends:
        command = [f"{TRIPLE}-objcopy", "--rename-section", ".far=.text.near", name, f"near-{name}"]
        subprocess.run(command, cwd=folder, check=True)
    far, near = write_objects(folder, "far", OBJECTS), write_objects(folder, "near", 25)
    rows, targets = [], []
    for kind, options in KINDS.items():
        lines = {
            "far": link_line(folder, *options, *ends, *far, "-o", "libfar.so"),
            "near": link_line(folder, *options, *(f"near-{name}" for name in ends), "-o", "near"),
        }
        # Behind the libraries and their start-up code, so that it parts nothing.
        lines["near"] += near
        costs = bench.race({name: bench.ours("link", *line)[OURS] for name, line in lines.items()}, folder)
        # Where a virtual machine must get 1.5 GB back from its host, either link takes twice as long.
        median, measured = (
            ratio(costs.get("far"), costs.get("near"), of) for of in ("seconds", "least_seconds")
        )
        is_right = "far" in costs and runs_right(folder, kind)
        shown = [*(show_cost(costs.get(name)) for name in lines), show_ratio(median), show_ratio(measured)]
        rows.append([kind, *shown, is_right])
        job = f"link 300 MiB with far calls, {kind}"
        targets.append(
            Target(job, "our own time with none", 1.5, 1.5, {OURS: measured if is_right else None})
        )
    heading = ["Output", "Far calls", "No far call", "Ratio of medians", "Ratio of least times", "Runs right"]
    print_table("Branch islands", heading, rows)
    return targets
