"""Seeded programs that check their own linking, to be run under QEMU.

Each check compares something that relaxation rewrites with something that it cannot: `pcaddi` of a
constant, `la.abs`, or a value that the generator knows. A failed check prints its number and exits 1.

    python -m tests.linker.programs --count 2000
    python -m tests.linker.programs --count 500 --machine la32r
    python -m tests.linker.programs --first 17 --count 1 --keep /tmp/failures
"""

import functools
import itertools
import random
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import click

import larch_relax
from tests.linker import la32
from tests.tools import FIXTURES, qemu

RUNTIMES = FIXTURES / "projects/generated"
PCADDI_REACH = 1 << 21
BRANCH_REACH = 1 << 27
TEXT_ADDRESS = 0x10000000
CODE_SECTIONS = (".text", ".text.hot", ".text.cold", "handlers")
CONSTANTS = (0, 4, 0x7FF, 0x800, 0xFFF, 0x1000, 0x12345000, 0x7FFFFFFF, -4, 0x123456789ABC)
TLS_EDGES = (0x20, 0x800, 0x1000, 0x2000, 0x8000)


@dataclass
class Unit:
    """One source file, and how to assemble it."""

    relax: bool
    packed: bool
    lines: list[str] = field(default_factory=list)

    @property
    def text(self):
        return "\n".join(self.lines) + "\n"


@dataclass(frozen=True)
class Program:
    units: list[Unit]
    merges: list[slice]
    """Runs of objects that `-r` joins into one, one run after another."""
    options: list[str]
    checks: int
    machine: str


@dataclass(frozen=True)
class Datum:
    name: str
    value: int
    alignment: int


def call(target):
    return f"call36 {target}"


def section(name, flags):
    return f'.pushsection {name}, "{flags}"'


def function(name, where, body, power=2):
    """A global function that may call others."""
    return [
        *(section(where, "ax"), f".p2align {power}", f".globl {name}"),
        *(f".type {name}, @function", f"{name}:"),
        *("addi.d $sp, $sp, -16", "st.d $ra, $sp, 0", *body, "ld.d $ra, $sp, 0", "addi.d $sp, $sp, 16"),
        *("ret", f".size {name}, . - {name}", ".popsection"),
    ]


def marked(instruction):
    return [instruction, ".reloc . - 4, R_LARCH_RELAX"]


class Generator:
    """Methods named check_* give the lines of one check. Every check runs exactly once."""

    def __init__(self, seed, machine):
        self.machine = machine
        self.text_address = TEXT_ADDRESS if machine == "la64" else la32.BASES[seed % 2]
        self.random = random.Random(seed)
        self.serial = itertools.count()
        self.checks = 0
        self.units = [
            Unit(relax=index == 0 or self.random.random() < 0.75, packed=self.random.random() < 0.4)
            for index in range(self.random.randint(1, 5))
        ]
        self.unit = self.units[0]
        # In a file of their own, so that only the linker knows their values.
        self.constants = Unit(relax=True, packed=False)

    def program(self):
        pick = self.random.choice
        self.data = [self.define_datum() for _ in range(8)]
        self.threads = [self.define_thread_variable(index) for index in range(5)]
        self.leaves = [self.define_leaf(pick(CODE_SECTIONS)) for _ in range(5)]
        options = pick([[], [], [], ["--gc-sections"], ["--emit-relocs"], ["--no-relax"]])
        routines = [self.define_routine(pick(CODE_SECTIONS)) for _ in range(self.random.randint(2, 8))]
        if self.random.random() < 0.4:
            routines += self.define_distant_code(options)
        elif self.random.random() < 0.3:
            self.define_ballast()
        if self.machine != "la64" and not any(option.startswith("-Ttext") for option in options):
            options.append(f"-Ttext-segment={self.text_address:#x}")
        runtime = RUNTIMES / ("runtime.s" if self.machine == "la64" else "runtime32.s")
        self.units[0].lines += [*function("main", ".text", map(call, routines)), runtime.read_text()]
        self.units.append(self.constants)
        return Program(self.units, self.plan_merges(), options, self.checks, self.machine)

    def plan_merges(self):
        merges, count = [], len(self.units)
        while self.random.random() < 0.45:
            start = self.random.randrange(count)
            stop = self.random.randint(start + 1, count)
            merges.append(slice(start, stop))
            count -= stop - start - 1
        return merges

    def name(self, stem):
        return f"{stem}{next(self.serial)}"

    def define(self, *lines):
        self.random.choice(self.units).lines += lines

    def define_datum(self):
        datum = Datum(self.name("datum"), self.random.getrandbits(31), self.random.choice([1, 1, 4, 8, 4096]))
        where = self.random.choice([section(".data", "aw"), section(".rodata", "a"), section("table", "aw")])
        gap = f".space {self.random.randint(1, 9)}"
        self.define(where, gap, f".balign {datum.alignment}", *self.storage(datum), ".popsection")
        return datum

    def define_thread_variable(self, index):
        """The first ones lie just below an offset at which a shorter sequence stops reaching."""
        zeroed = index == 4
        alignment = self.random.choice([1, 4, 4, 64])
        datum = Datum(self.name("thread"), 0 if zeroed else self.random.getrandbits(31), alignment)
        gap = self.random.choice(TLS_EDGES) - self.random.randint(1, 16) if index == 0 else 1
        where = section(".tbss" if zeroed else ".tdata", "awT")
        unit = self.random.choice(self.units) if index > 2 else self.units[0]
        unit.lines += [where, f".space {gap}", f".balign {alignment}", *self.storage(datum), ".popsection"]
        return datum

    def storage(self, datum):
        return [f".globl {datum.name}", f"{datum.name}: .4byte {datum.value}"]

    def define_leaf(self, where, unit=None):
        """A function that returns the address at which it runs."""
        leaf = Datum(self.name("leaf"), 0, 1 << self.random.randint(2, 7))
        head = [section(where, "ax"), f".balign {leaf.alignment}", f".globl {leaf.name}", f"{leaf.name}:"]
        (unit or self.random.choice(self.units)).lines += [*head, "pcaddi $a0, 0", "ret", ".popsection"]
        return leaf

    def define_routine(self, where):
        name, self.unit = self.name("routine"), self.random.choice(self.units)
        body = self.block(self.random.randint(1, 14), depth=2)
        self.unit.lines += function(name, where, body, self.random.randint(2, 6))
        return name

    def define_ballast(self):
        """Enough code that some of the data falls out of pcaddi range."""
        size = PCADDI_REACH - 4 * self.random.randrange(2000)
        self.define(section(self.random.choice(CODE_SECTIONS), "ax"), f".space {size}", ".popsection")

    def define_distant_code(self, options):
        """A fixed section, with the edge of a range in the midst of the references to it and from it."""
        first, count = self.units[0], 12
        rest, first.lines = first.lines, []
        home, away = self.define_leaf(".text", first), self.define_leaf("distant", first)
        names = [self.name("outward"), self.name("homeward")]
        for name, where, leaf in zip(names, (".text", "distant"), (away, home), strict=True):
            ladder = [line for _ in range(count) for line in self.check_call(leaf)]
            first.lines += function(name, where, ladder)
        first.lines += rest
        span = 40 * count
        distance = self.random.choice([PCADDI_REACH, BRANCH_REACH]) + self.random.randint(-span, span) & -128
        options += [
            f"-Ttext={self.text_address:#x}",
            f"--section-start=distant={self.text_address + distance:#x}",
        ]
        return [*names, self.define_routine("distant")]

    def block(self, length, depth):
        simple = [
            *(self.check_alignment, self.check_address, self.check_call, self.check_thread_variable) * 2,
            *(self.check_edge, self.check_constant, self.check_string, self.check_false_pair),
            self.check_twins,
        ]
        nesting = [self.check_distance, self.check_branch, self.check_jump_table] if depth else []
        lines = []
        for check in self.random.choices(simple + nesting, k=length):
            lines += check(self.block(self.random.randint(0, 4), depth - 1)) if check in nesting else check()
        return lines

    def same(self, left="$t0", right="$t1"):
        self.checks += 1
        passed = self.name(".Lpassed")
        failure = [f"li.w $a0, {self.checks}", call("fail")]
        return [f"beq {left}, {right}, {passed}", *failure, f"{passed}: addi.d $s8, $s8, 1"]

    def holds(self, value, register="$t0"):
        return [f"li.d $t1, {value}", *self.same(register)]

    def aligned(self, alignment):
        return [f"andi $t2, $t0, {alignment - 1}", *self.same("$t2", "$zero")]

    def address_of(self, name):
        """One of the ways to put an address in $t0."""
        ways = ["la.pcrel $t0,"] * 3 + ["la.got $t0,"] * 3 + ["la.pcrel $t0, $t3,", "la.got $t0, $t3,"]
        return f"{self.random.choice(ways)} {name}"

    def in_rodata(self, *lines):
        """Lays down data, and points $t2 at it."""
        label = self.name(".Ldata")
        return [
            section(".rodata", "a"),
            ".p2align 3",
            f"{label}:",
            *lines,
            ".popsection",
            f"la.pcrel $t2, {label}",
        ]

    def check_alignment(self):
        power = self.random.choice([3, 4, 4, 5, 5, 6, 7, 9])
        limit = self.random.choice([None, self.random.randint(1, (1 << power) - 1)])
        lines = ["pcaddi $t2, 1", f".p2align {power}" + (f", , {limit}" if limit else ""), "pcaddi $t0, 0"]
        lines += ["sub.d $t1, $zero, $t2", f"andi $t1, $t1, {(1 << power) - 1}"]
        if limit:
            lines += [f"sltui $t3, $t1, {limit + 1}", "maskeqz $t1, $t1, $t3"]
        return [*lines, "add.d $t1, $t1, $t2", *self.same()]

    def check_address(self):
        datum = self.random.choice(self.data)
        lines = [self.address_of(datum.name), f"la.abs $t1, {datum.name}", *self.same()]
        return [*lines, *self.aligned(datum.alignment), "ld.w $t0, $t0, 0", *self.holds(datum.value)]

    def check_false_pair(self):
        """Marked sequences that look like a pair or a plain call, and are not."""
        datum, label = self.random.choice(self.data), self.name(".Lcallee")
        high = marked(f"pcalau12i $t2, %pc_hi20({datum.name})")
        low = f"%pc_lo12({datum.name})"
        match self.random.randrange(3):
            case 0:
                return [*high, *marked(f"ld.w $t2, $t2, {low}"), *self.holds(datum.value, "$t2")]
            case 1:
                reused = [*marked(f"addi.d $t3, $t2, {low}"), f"ld.w $t0, $t2, {low}"]
                return [*high, *reused, *self.holds(datum.value)]
            case _:
                jump = [f"pcaddu18i $t0, %call36({label})", "jirl $t0, $t0, 0"]
                return [*jump, f"{label}: pcaddi $t1, 0", *self.same()]

    def check_edge(self):
        """A pair whose target is at the end of pcaddi range, give or take what shrinks in between."""
        label = self.name(".Lanchor")
        addend = self.random.choice([PCADDI_REACH, -PCADDI_REACH]) + 4 * self.random.randint(-6, 6)
        between = [f"la.pcrel $t3, {label}", ".p2align 4", f"la.pcrel $t3, {label}{-addend:+}"]
        parts = [[f"{label}: pcaddi $t2, 0"], [f"la.pcrel $t0, {label}{addend:+}"]]
        self.random.shuffle(parts)
        lines = [*parts[0], *self.random.sample(between, self.random.randint(0, 3)), *parts[1]]
        return [*lines, "sub.d $t0, $t0, $t2", *self.holds(addend)]

    def check_constant(self):
        name, value = self.name("constant"), self.random.choice(CONSTANTS)
        if self.random.random() < 0.2:
            return [f".weak {name}", f"la.got $t0, {name}", *self.holds(0)]
        self.constants.lines += [f".globl {name}", f".set {name}, {value}"]
        return [f"la.got $t0, {name}", *self.holds(value)]

    def check_string(self):
        """Strings that repeat and end each other, in a section that the linker merges."""
        text, label = "relaxation"[self.random.randrange(0, 9, 2) :], self.name(".Lstring")
        index = self.random.randrange(len(text))
        lines = [
            '.pushsection .rodata.str1.1, "aMS", @progbits, 1',
            f'{label}: .asciz "{text}"',
            ".popsection",
        ]
        return [*lines, f"la.pcrel $t0, {label}", f"ld.bu $t0, $t0, {index}", *self.holds(ord(text[index]))]

    def check_call(self, leaf=None):
        leaf, back = leaf or self.random.choice(self.leaves), self.name(".Lback")
        tail = [f"la.pcrel $ra, {back}", f"tail36 $t3, {leaf.name}", "break 0", f"{back}:"]
        lines = self.random.choice([[call(leaf.name)], [call(leaf.name)], tail])
        return [*lines, self.address_of(leaf.name), *self.same("$t0", "$a0"), *self.aligned(leaf.alignment)]

    def check_twins(self):
        """Functions like a compiler's, which are often identical: work for --icf and --drop-padding."""
        names, lines = [self.name("twin") for _ in range(3)], []
        powers = [self.random.choice([3, 5, 5]) for _ in names]
        for name, power in zip(names, powers, strict=True):
            step, datum = self.random.randint(1, 2), self.random.choice(self.data[:2])
            loop = ["ori $t0, $zero, 3", ".p2align 4", f"1: addi.d $a0, $a0, {step}", "addi.d $t0, $t0, -1"]
            body = [f"la.pcrel $a0, {datum.name}", "ld.w $a0, $a0, 0", *loop, "bnez $t0, 1b"]
            self.define(*function(name, self.random.choice([".text", *[f".text.{name}"] * 3]), body, power))
            lines += [call(name), *self.holds(datum.value + 3 * step, "$a0")]
        if self.random.random() < 0.4:
            lines += [self.address_of(names[0]), *self.aligned(1 << powers[0]), f"la.abs $t1, {names[1]}"]
            lines += ["xor $t0, $t0, $t1", "sltui $t0, $t0, 1", *self.same("$t0", "$zero")]
        return lines

    def check_thread_variable(self):
        datum = self.random.choice(self.threads)
        name, add = datum.name, "add.d $t0, $a0, $tp"
        base = [f"lu12i.w $t0, %le_hi20_r({name})", f"add.d $t0, $t0, $tp, %le_add_r({name})"]
        if self.random.random() < 0.15:
            return [*base, f"ld.w $t0, $t0, %le_lo12_r({name})", *self.holds(datum.value)]
        models = [
            [*base, f"addi.d $t0, $t0, %le_lo12_r({name})"],
            [f"la.tls.le $a0, {name}", add],
            [f"la.tls.ie $a0, {name}", add],
            [f"la.tls.ie $a0, $t3, {name}", add],
            [f"la.tls.desc $a0, {name}", add],
            [f"la.tls.gd $a0, {name}", call("__tls_get_addr"), "move $t0, $a0"],
            [f"la.tls.ld $a0, {name}", call("__tls_get_addr"), "move $t0, $a0"],
        ]
        lines = [*self.random.choice(models), *self.aligned(datum.alignment)]
        return [*lines, "ld.w $t0, $t0, 0", *self.holds(datum.value)]

    def check_distance(self, inner):
        start, end = self.name(".Lstart"), self.name(".Lend")
        loads = {".half": "ld.hu $t1, $t2, 0", ".word": "ld.wu $t1, $t2, 0", ".dword": "ld.d $t1, $t2, 0"}
        directive, load = self.random.choice([*loads.items(), (".uleb128", call("read_uleb128"))])
        return [
            *(f"{start}: pcaddi $t0, 0", "addi.d $sp, $sp, -16", "st.d $t0, $sp, 0", *inner),
            *(f"{end}: pcaddi $t0, 0", "ld.d $t1, $sp, 0", "addi.d $sp, $sp, 16", "sub.d $t0, $t0, $t1"),
            *self.in_rodata(f"{directive} {end} - {start}"),
            *(load, *self.same()),
        ]

    def check_branch(self, inner):
        """Jumps forward over the inner checks, back to run them, and out."""
        top, bottom, done = (self.name(".Lbranch") for _ in range(3))
        jumps = ["b", "beqz $zero,", "beq $sp, $sp,", "bgeu $sp, $zero,"]
        over, back, out = (f"{self.random.choice(jumps)} {label}" for label in (bottom, top, done))
        return [over, "break 0", f"{top}:", *inner, out, "break 0", f"{bottom}:", back, "break 0", f"{done}:"]

    def check_jump_table(self, inner):
        """The entry is relative to the table's start, which LLVM writes as a biased addend."""
        table, case = self.name(".Ltable"), self.name(".Lcase")
        index = self.random.randrange(4)
        entry = self.random.choice(
            [[f".word {case} - {table}"], [f".reloc ., R_LARCH_32_PCREL, {case} + {4 * index}", ".word 0"]]
        )
        lines = self.in_rodata(f"{table}:", *[".word 0"] * index, *entry)
        lines += [f"ld.w $t0, $t2, {4 * index}", "add.d $t0, $t0, $t2", "jr $t0", "break 0"]
        return [*lines, f"{case}: pcaddi $t1, 0", *self.same(), *inner]


def generate(seed, machine="la64"):
    return Generator(seed, machine).program()


def assemble(unit, machine):
    options = {"relax": unit.relax, "align_encoding": "packed" if unit.packed else "plain"}
    if machine == "la64":
        return larch_relax.assemble(unit.text.encode(), **options)
    return la32.assemble(unit.text, machine, **options)


def link(objects, options):
    return larch_relax.link(objects, options=options).image


def build(program, folder):
    """Leaves the sources, the objects and the executable in the folder."""
    objects = []
    for index, unit in enumerate(program.units):
        (folder / f"{index}.s").write_text(unit.text)
        objects.append(assemble(unit, program.machine))
        (folder / f"{index}.o").write_bytes(objects[-1])
    for run in program.merges:
        objects[run] = [link(objects[run], ["-r"])]
    executable = folder / "program"
    executable.write_bytes(link(objects, program.options))
    executable.chmod(0o755)
    return executable


def run_under_linux(executable):
    """The exit status, and the number of checks that ran or of the one that failed."""
    result = qemu(executable, check=False, text=False, timeout=20)
    return result.returncode, int.from_bytes(result.stdout, "little")


def run_on_board(executable):
    """The same, where the status may also be a trap."""
    ending = la32.run_on_board(executable)
    if ending.cause != la32.SYSCALL:
        return f"trap {ending.cause:#x} at {ending.address:#x}", 0
    return (1, ending.a0) if ending.a0 else (0, ending.s8)


def fault(seed, folder, options=(), machine="la64"):
    """What is wrong with the seed's program, or None."""
    program = generate(seed, machine)
    program.options.extend(options)
    try:
        executable = build(program, folder)
        status, number = (run_under_linux if machine == "la64" else run_on_board)(executable)
    except (larch_relax.LarchError, subprocess.TimeoutExpired) as failure:
        problem = str(failure)
    else:
        if machine == "la32r" and (strangers := la32.beyond_la32r(executable)):
            problem = f"LA32R has no {', '.join(strangers)}"
        elif (status, number) == (0, program.checks):
            return None
        else:
            problems = {0: f"{number} of {program.checks} checks ran", 1: f"check {number} failed"}
            problem = problems.get(status, f"exit status {status}")
    return f"seed {seed}: {problem} (options {program.options}, -r of {program.merges})"


def try_seed(seed, keep, options, machine):
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep / str(seed) if keep else Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        return fault(seed, folder, options.split(), machine)


@click.command()
@click.option("--count", default=100, show_default=True, help="How many programs to try.")
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--jobs", type=int, help="Processes to use.  [default: one per core]")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep each program's files in this folder.")
@click.option("--options", default="", help="More options for the final link.")
@click.option("--machine", type=click.Choice(["la64", *la32.MACHINES]), default="la64", show_default=True)
def main(count, first, jobs, keep, options, machine):
    """Generate self-checking programs, link them and run them under QEMU."""
    wrong = 0
    with ProcessPoolExecutor(jobs) as pool:
        attempt = functools.partial(try_seed, keep=keep, options=options, machine=machine)
        for problem in filter(None, pool.map(attempt, range(first, first + count))):
            click.echo(problem)
            wrong += 1
    click.echo(f"{count - wrong} of {count} programs ran right")
    raise SystemExit(wrong != 0)


if __name__ == "__main__":
    main()
