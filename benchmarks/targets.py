"""The speed that larch-relax is held to, and the parts of the benchmark that measure it."""

import statistics
from dataclasses import dataclass

from benchmarks.bench import ASSEMBLERS, GNU_AS, LINKERS, OURS, UNCOMPILED
from benchmarks.corpus import ROOT, TRIPLE, WITH_ASSEMBLY, Link
from benchmarks.tables import print_costs, print_table, ratio, show_ratio
from benchmarks.timing import succeeds

SOURCES = [
    f"{flavour}/{source}" for flavour in WITH_ASSEMBLY for source in ("sqlite/sqlite3.s", "zstd/zstd.s")
]
LINKS = [Link("large"), Link("gcc-g/cxx"), Link("gcc-g/sqlite")]
DUMPED = "gcc-g/sqlite/sqlite3.o"
IMPORTS = "import click, elftools.elf.structs"
TEN_LINES = """\
.text
.globl _start
_start: la.pcrel $a0, status
.p2align 4
ld.w $a0, $a0, 0
li.w $a7, 93
syscall 0
.data
.p2align 2
status: .word 0
"""


@dataclass(frozen=True)
class Target:
    job: str
    against: str
    must: float | None
    goal: float
    ratios: dict[str, float | None]
    """By install; None where a run failed."""

    @property
    def verdict(self):
        measured = self.ratios[OURS]
        if measured is None:
            return "FAILED"
        if measured <= self.goal:
            return "goal met"
        if self.must is None:
            return "short of goal"
        return "holds" if measured <= self.must else "MISSED"


def print_targets(targets):
    installs = [name for name in (OURS, UNCOMPILED) if any(name in each.ratios for each in targets)]
    rows = [
        [
            *(each.job, each.against, each.must or "-", each.goal),
            *(show_ratio(each.ratios.get(name)) for name in installs),
            each.verdict,
        ]
        for each in targets
    ]
    print_table("Targets", ["Job", "Against", "Must reach", "Goal", *installs, "Verdict"], rows)


def mean_ratios(bench, jobs, peers, measure="seconds"):
    """For each install, the geometric mean over the jobs, each against the fastest peer that did it."""

    def fastest(costs):
        return min(
            (costs[name] for name in peers if name in costs), key=lambda cost: cost.seconds, default=None
        )

    def mean(install):
        ratios = [ratio(costs.get(install), fastest(costs), measure) for costs in jobs.values()]
        return None if None in ratios else statistics.geometric_mean(ratios)

    return {install: mean(install) for install in bench.installs}


def assemble(bench):
    jobs = {source: bench.race(bench.assemblers(ROOT / source)) for source in SOURCES}
    print_costs("Assemble", jobs, [*bench.installs, *ASSEMBLERS])
    against = "the faster of GNU as and llvm-mc"
    return [
        Target(
            "assemble: sqlite and zstd, four flavours",
            against,
            1.0,
            0.5,
            mean_ratios(bench, jobs, ASSEMBLERS),
        ),
        Target(
            "peak memory of those jobs", against, 1.0, 0.5, mean_ratios(bench, jobs, ASSEMBLERS, "megabytes")
        ),
    ]


def link(bench):
    jobs = {each.program: bench.race(bench.linkers(f"@{each.response_file}"), each.folder) for each in LINKS}
    print_costs("Link, static", jobs, [*bench.installs, *LINKERS])
    limits = {"lld": (0.85, 0.5), "GNU ld": (0.2, 0.1), "mold": (None, 1.0)}
    job = f"cold: link, static: {', '.join(jobs)}"
    return [
        *(
            Target(job, peer, *limits[peer], mean_ratios(bench, jobs, [peer]))
            for peer in limits
            if peer in LINKERS
        ),
        Target("peak memory of those links", "lld", 1.0, 0.5, mean_ratios(bench, jobs, ["lld"], "megabytes")),
    ]


def dump(bench):
    peers = {
        "GNU readelf": [f"{TRIPLE}-readelf", "-rW", DUMPED],
        "llvm-readelf": ["llvm-readelf-22", "-r", DUMPED],
    }
    jobs = {DUMPED: bench.race(bench.ours("dump", DUMPED) | peers, ROOT)}
    print_costs("Dump", jobs, [*bench.installs, *peers])
    return [Target(f"dump {DUMPED}", "GNU readelf -rW", 1.0, 0.5, mean_ratios(bench, jobs, ["GNU readelf"]))]


def start_up(bench):
    (bench.scratch / "ten.s").write_text(TEN_LINES)
    succeeds([*GNU_AS, "ten.s", "-o", "ten.o"], bench.scratch)
    targets = []
    for job, commands, imports in (
        ("assemble a ten-line file", bench.assemblers("ten.s"), IMPORTS),
        ("link that file", bench.linkers("ten.o"), f"{IMPORTS}, numpy"),
    ):
        commands["imports alone"] = [bench.python, "-c", imports]
        jobs = {job: bench.race(commands)}
        print_costs("Start-up", jobs, list(commands))
        targets.append(
            Target(job, f'python -c "{imports}"', 1.3, 1.1, mean_ratios(bench, jobs, ["imports alone"]))
        )
    return targets
