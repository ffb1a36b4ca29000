"""Links a generated case with larch-relax, GNU ld and lld, and lets the peers judge.

A generator gives each linker's output a `Verdict`. We must accept or refuse as some peer does, and each of
our facts must be that of some peer that has one. A defect is wrong in itself, so it passes only if both
peers have it too.
"""

import argparse
import contextlib
import functools
import hashlib
import pickle
import random
import re
import resource
import shlex
import shutil
import sqlite3
import subprocess
import tempfile
import time
import traceback
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

import larch_relax
from tests.differential.tolerated import TOLERATED
from tests.tools import SYSROOT, TRIPLE

LOADER = f"{SYSROOT}/lib/ld-linux-loongarch-lp64d.so.1"
COMMANDS = {"larch": ["larch-relax", "link"], "gnu": [f"{TRIPLE}-ld"], "lld": ["ld.lld-22", "--threads=1"]}
PEERS = ["gnu", "lld"]
TOOLS = [f"{TRIPLE}-{name}" for name in ("as", "ar", "gcc", "ld")] + ["ld.lld-22", "qemu-loongarch64"]

# A file that a peer's tool makes: `command` reads `files` (each a text or a recipe) and writes `made`.
Recipe = namedtuple("Recipe", "command files")
Ran = namedtuple("Ran", "status output errors")
# `kind` is "acceptance", "defect" or "fact"; the last three are what each linker did.
Difference = namedtuple("Difference", "kind name larch gnu lld")


@dataclass
class Case:
    plan: object  # The generator's own description.
    files: dict
    steps: list  # The arguments of each link. "{}" is the linker's own folder; the last step writes {}/out.
    program: str | None  # What to run.

    @property
    def size(self):
        return len(str(self.plan))


@dataclass
class Verdict:
    error: str | None = None
    # A name may end in a detail behind a colon, which does not count when differences are grouped.
    # What a fact depends on follows "given", so that it is compared only between like layouts.
    facts: dict = field(default_factory=dict)
    defects: dict = field(default_factory=dict)


def pick(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def assembled(source, relax=False):
    command = [f"{TRIPLE}-as", "-mrelax" if relax else "-mno-relax", "source.s", "-o", "made"]
    return Recipe(command, {"source.s": source + '\n.section .note.GNU-stack,"",@progbits\n'})


def linked(files, *options):
    """Links `files` with GNU ld, but for a version script, which `options` must name."""
    inputs = [name for name in files if not name.endswith(".map")]
    return Recipe([f"{TRIPLE}-ld", *inputs, *options, "-o", "made"], files)


class Cache:
    """What the outside tools gave, by their input. Delete the folder when those tools change."""

    def __init__(self, folder=None):
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        self.db = sqlite3.connect(
            folder / "cache.db" if folder else ":memory:", timeout=60, isolation_level=None
        )
        self.db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF;"
            "CREATE TABLE IF NOT EXISTS results (key PRIMARY KEY, value)"
        )

    def get(self, key, compute):
        digest = hashlib.sha256(repr(key).encode()).digest()
        for (value,) in self.db.execute("SELECT value FROM results WHERE key = ?", [digest]).fetchall():
            return pickle.loads(zstandard.decompress(value))
        result = compute()
        value = zstandard.compress(pickle.dumps(result), 1)
        self.db.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", [digest, value])
        return result


def write_files(files, folder, cache):
    for name, recipe in files.items():
        if isinstance(recipe, str):
            (folder / name).write_text(recipe)
        else:
            (folder / name).write_bytes(cache.get(recipe, functools.partial(make, recipe, cache)))
            (folder / name).chmod(0o755)


def make(recipe, cache):
    with tempfile.TemporaryDirectory() as folder:
        write_files(recipe.files, Path(folder), cache)
        done = subprocess.run(recipe.command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, f"the generator made a bad input: {done.stderr}\n{recipe}"
        return Path(folder, "made").read_bytes()


def steps_of(case, linker):
    return [[word.replace("{}", linker) for word in step] for step in case.steps]


def link(case, linker, folder):
    """Gives the error, or None and the output of each step."""
    images = []
    for step in steps_of(case, linker):
        if linker == "larch":
            try:
                with contextlib.chdir(folder):
                    larch_relax.link([], options=step)
            except larch_relax.LarchError as failure:
                return str(failure), []
        else:
            done = subprocess.run(COMMANDS[linker] + step, cwd=folder, capture_output=True, timeout=60)
            if done.returncode:
                lines = done.stderr.decode("latin-1").splitlines()
                causes = [line for line in lines if not re.search("warning|in function|NOTE", line)]
                return causes[0] if causes else f"status {done.returncode}", []
        images.append((folder / step[step.index("-o") + 1]).read_bytes())
    return None, images


def run_command(case, linker):
    return ["qemu-loongarch64", "-E", f"LD_LIBRARY_PATH={linker}:.", case.program.replace("{}", linker)]


def execute(case, linker, folder, image):
    (folder / linker / "out").write_bytes(image)
    (folder / linker / "out").chmod(0o755)
    try:
        done = subprocess.run(run_command(case, linker), cwd=folder, capture_output=True, timeout=10)
    except subprocess.TimeoutExpired:
        return -9, b"", "timed out"
    return done.returncode, done.stdout, done.stderr.decode("latin-1")


def verdict_of(generator, case, linker, folder, cache):
    (folder / linker).mkdir(exist_ok=True)
    key = hashlib.sha256(repr((case.files, case.steps, case.program, linker)).encode()).digest()
    if linker in PEERS:
        error, images = cache.get(key, lambda: link(case, linker, folder))
    else:
        try:
            error, images = link(case, linker, folder)
        except Exception as failure:  # noqa: BLE001 (a traceback is one more finding)
            place = traceback.extract_tb(failure.__traceback__)[-1].name
            return Verdict(defects={f"{type(failure).__name__} in {place}": str(failure)})
    if error is not None:
        return Verdict(error)
    ran = None
    if case.program:
        digest = hashlib.sha256(images[-1]).digest()
        ran = Ran(*cache.get((key, digest), lambda: execute(case, linker, folder, images[-1])))
    return generator.observe(case.plan, images, ran)


def topic(name):
    return name.partition(":")[0]


def differences(verdicts):
    ours, peers = verdicts["larch"], [verdicts[name] for name in PEERS]
    everyone = [ours, *peers]

    def row(kind, name, value):
        return Difference(kind, name, *(value(v) if v.error is None else "refuses" for v in everyone))

    if all((peer.error is None) != (ours.error is None) for peer in peers):
        yield Difference("acceptance", "", *(verdict.error or "links" for verdict in everyone))
    for name in ours.defects:
        if not all(name in peer.defects for peer in peers):
            yield row("defect", name, lambda verdict, name=name: verdict.defects.get(name, "sound"))
    for name, value in ours.facts.items():
        opinions = [peer.facts[name] for peer in peers if name in peer.facts]
        # Layouts follow GNU ld, so lld alone cannot judge one.
        if " given " in name and name not in verdicts["gnu"].facts:
            continue
        if opinions and value not in opinions:
            yield row("fact", name, lambda verdict, name=name: verdict.facts.get(name, "-"))


def signature(difference):
    """What the cases of one fault are likely to share."""
    kind, name, *values = difference
    if kind == "defect":
        values = [value if value in ("sound", "refuses") else "has it" for value in values]
    if kind == "acceptance":
        values = [re.sub(r"^(\S+:\s+)+", "", value.splitlines()[0]) for value in values]
        values = [re.sub(r"R_LARCH_\w+|[`'].*?[`']|(?<!\w)\.[\w.]+", "_", value) for value in values]
        values = [" ".join(value.split()[:9]) for value in values]
    text = " | ".join(f"{linker}: {value}" for linker, value in zip(COMMANDS, values, strict=True))
    return f"{kind} {topic(name)}".strip() + " | " + re.sub(r"0x[0-9a-fA-F]+|\d[0-9a-f]*", "N", text)


def judge(generator, case, folder, cache):
    """Gives the verdicts, the differences that stand, and the names of the exceptions that were used."""
    write_files(case.files, folder, cache)
    verdicts = {linker: verdict_of(generator, case, linker, folder, cache) for linker in COMMANDS}
    standing, excused = [], set()
    for difference in differences(verdicts):
        rules = (rule for rule in TOLERATED[generator.NAME] if rule(case.plan, difference, verdicts))
        if rule := next(rules, None):
            excused.add(rule.__name__)
        else:
            standing.append(difference)
    return verdicts, standing, excused


def case_of(generator, seed, number):
    return generator.generate(random.Random(f"{generator.NAME} {seed} {number}"))


def survey(generator, seed, numbers, cache, ignore=None):
    """Gives the failing cases, grouped by their first difference, and a tally of the rest."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    groups, tally = defaultdict(list), Counter()
    for number in numbers:
        case = case_of(generator, seed, number)
        with tempfile.TemporaryDirectory() as folder:
            verdicts, standing, excused = judge(generator, case, Path(folder), cache)
        tally[f"linked by {sum(verdicts[peer].error is None for peer in PEERS)} peers"] += 1
        tally.update(f"tolerated as {name}" for name in excused)
        standing = [found for found in standing if not (ignore and re.search(ignore, signature(found)))]
        if standing:
            groups[signature(standing[0])].append((case.size, number, case.plan, standing[0]))
    return groups, tally


def show(difference):
    kind, name, *values = difference
    values = [str(value).partition("\n")[0] for value in values]
    return f"{kind} {name}: " + " | ".join(f"{who}: {it}" for who, it in zip(COMMANDS, values, strict=True))


def summary(groups):
    lines = []
    for name, found in sorted(groups.items(), key=lambda item: -len(item[1])):
        (_, number, plan, difference), *others = sorted(found)
        also = " ".join(str(other[1]) for other in others[:5])
        lines += [f"{len(found):5} {name}", f"      case {number}{also and f' (also {also})'}: {plan}"]
        lines.append(f"      {show(difference)}")
    return "\n".join(lines)


def explain(generator, case, folder):
    """Shows one case in full, and leaves its files, their sources and its commands in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for linker in COMMANDS:
        shutil.rmtree(folder / linker, ignore_errors=True)
    verdicts, standing, excused = judge(generator, case, folder, Cache())
    commands = []
    for linker, verdict in verdicts.items():
        commands += [shlex.join(COMMANDS[linker] + step) for step in steps_of(case, linker)]
        if case.program and verdict.error is None:
            commands.append(shlex.join(run_command(case, linker)))
    (folder / "commands.sh").write_text("\n".join(commands) + "\n")
    for name, recipe in case.files.items():
        if not isinstance(recipe, str):
            (folder / f"{name}.txt").write_text(sources(recipe))
    print(case.plan, *commands, sep="\n")
    for linker, verdict in verdicts.items():
        print(f"{linker}: {verdict.error or verdict.facts}", verdict.defects or "")
    for name in sorted(excused):
        print("tolerated as", name)
    for difference in standing:
        print("DIFFERS in", show(difference))
    return bool(standing)


def sources(recipe):
    if isinstance(recipe, str):
        return recipe
    parts = [f"# {name}\n{sources(part)}\n" for name, part in recipe.files.items()]
    return f"# {shlex.join(recipe.command)}\n" + "".join(parts)


def main(generator):
    parser = argparse.ArgumentParser(description=generator.__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many cases to try")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--case", type=int, help="show this one case in full")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the files of --case here")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the peers' results here")
    parser.add_argument("--ignore", metavar="REGEX", help="look past the signatures that match")
    options = parser.parse_args()
    if options.case is not None:
        with tempfile.TemporaryDirectory() as folder:
            case = case_of(generator, options.seed, options.case)
            return explain(generator, case, (options.keep or Path(folder)).resolve())
    if options.keep:
        parser.error("--keep needs --case")
    numbers = range(options.first, options.first + options.count)
    groups, tally = survey(generator, options.seed, numbers, Cache(options.cache), options.ignore)
    print(summary(groups))
    for name, count in sorted(tally.items()):
        print(f"{count:5} {name}")
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() + children.ru_utime + children.ru_stime
    failed = sum(map(len, groups.values()))
    print(f"{failed} of {options.count} cases differ, in {len(groups)} ways; {seconds:.0f} s of CPU")
    return bool(groups)
