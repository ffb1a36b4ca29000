"""The speed of `shims --resident`, once its server is warm."""

import os
import shlex
import subprocess
import time
from dataclasses import replace
from functools import partial

from benchmarks import sources
from benchmarks.bench import ASSEMBLERS, LINKERS, OURS
from benchmarks.corpus import ROOT, TRIPLE, Link
from benchmarks.tables import print_table, ratio, show_ratio
from benchmarks.targets import LINKS, SOURCES, Target, mean_ratios
from benchmarks.timing import race, succeeds

EVERYDAY_LINKS = [
    *(Link(f"gcc/{program}", kind) for program in ("lua", "zstd") for kind in ("pie", "static")),
    Link("gcc/cxx", "pie"),
]
ONE_LINERS = {
    "return.c": "int main(void) { return 0; }",
    "puts.c": 'int puts(const char *); int main(void) { return puts("hello") < 0; }',
    "sin.c": "char sin(void); int main(void) { return sin(); }",
}
GNU = "GNU's tools"
MAX_BUILD_RUNS = 3
SECONDS_TO_WARM_UP = 1


def resident(bench):
    bench, shims = _with_shims(bench)
    row = partial(_row, bench)
    large, everyday = (_links(bench, shims, links) for links in (LINKS, EVERYDAY_LINKS))
    assembled = {
        source: _race(bench, bench.assemblers(ROOT / source), [shims / "as", ROOT / source], bench.scratch)
        for source in SOURCES
    }
    return [
        row("large links", "lld", (0.5, 0.5), large),
        *([row("large links", "mold", (None, 1.0), large)] if "mold" in LINKERS else []),
        row("everyday links", "lld", (0.8, 0.5), everyday),
        row("assemble the large files", "the faster peer", (0.5, 0.4), assembled, ASSEMBLERS),
        row("one-line programs with GCC", GNU, (1.5, 1.0), _one_liners(bench, shims)),
    ]


def resident_build(bench):
    bench, shims = _with_shims(bench)
    steps = _autoconf(bench, shims)
    return [_row(bench, step, GNU, (1.2, 1.0), {step: costs}) for step, costs in steps.items()]


def _with_shims(bench):
    shims = bench.scratch / "resident"
    subprocess.run([bench.installs[OURS], "shims", "--resident", shims], check=True)
    return replace(bench, installs={OURS: bench.installs[OURS]}), shims


def _row(bench, job, against, limits, jobs, peers=None):
    if against != "mold":
        _print_times(f"Resident: {job}", jobs)
    return Target(f"resident: {job}", against, *limits, mean_ratios(bench, jobs, peers or [against]))


def _warm_up(command, folder):
    """Leaves time for a server to start, in case there is none. It keeps a library from its second use."""
    succeeds(command, folder)
    time.sleep(SECONDS_TO_WARM_UP)
    succeeds(command, folder)


def _race(bench, commands, shim_command, folder):
    commands = commands | {OURS: [*shim_command, "-o", bench.output]}
    _warm_up(commands[OURS], folder)
    return race(commands, folder, bench.runs)


def _links(bench, shims, links):
    def costs(link):
        arguments = f"@{link.response_file}"
        peers = {name: each for name, each in bench.linkers(arguments).items() if name in LINKERS}
        del peers["GNU ld"]
        return _race(bench, peers, [shims / "ld", arguments], link.folder)

    return {f"{link.program}, {link.kind}": costs(link) for link in links}


def _one_liners(bench, shims):
    jobs = {}
    for name, text in ONE_LINERS.items():
        (bench.scratch / name).write_text(text + "\n")
        command = [f"{TRIPLE}-gcc", "-O2", "-fno-builtin", name, "-lm"]
        peer = {GNU: [*command, "-o", bench.output]}
        jobs[name] = _race(bench, peer, [*command, f"-B{shims}"], bench.scratch)
    return jobs


def _autoconf(bench, shims):
    """Each run starts afresh, in a folder of that toolchain's own."""
    script = shlex.quote(str(sources.autoconf_project() / "configure"))
    configure, make = {}, {}
    for name, folder, option in ((OURS, "ours", f" -B{shims}"), (GNU, "gnu", "")):
        compiler = shlex.quote(f"CC={TRIPLE}-gcc{option}")
        fresh = f"rm -rf {folder} && mkdir {folder} && cd {folder}"
        configure[name] = ["sh", "-c", f"{fresh} && {script} --host={TRIPLE} {compiler}"]
        make[name] = ["sh", "-c", f"cd {folder} && make clean && make -j{os.cpu_count()}"]
    runs = min(bench.runs, MAX_BUILD_RUNS)
    return {"configure": race(configure, bench.scratch, runs), "make": race(make, bench.scratch, runs)}


def _print_times(title, jobs):
    """Memory is left out: what is counted is the shim's, not the worker's."""
    contenders = [OURS, *dict.fromkeys(name for costs in jobs.values() for name in costs if name != OURS)]

    def cell(costs, name):
        if name not in costs:
            return "fails"
        relative = "" if name == OURS else f" ({show_ratio(ratio(costs.get(OURS), costs[name]))})"
        return f"{costs[name].seconds:.3f} s{relative}"

    rows = [[job, *(cell(costs, name) for name in contenders)] for job, costs in jobs.items()]
    print_table(f"{title} (in brackets: our time over theirs)", ["Job", *contenders], rows)
