"""Times every other feature, small and large, beside the nearest thing that the peers have."""

import shlex
import subprocess

from benchmarks.bench import GNU_AS, LINKERS, OURS
from benchmarks.corpus import ROOT, TRIPLE, Link
from benchmarks.scaling import macro_expansions
from benchmarks.tables import print_table, ratio, show_cost, show_ratio

SMALL, LARGE = "gcc/lua/lvm.o", "gcc-g/sqlite/sqlite3.o"


def link_jobs(bench):
    """Each job is a name, the contenders' commands and the folder to run them in."""
    listing = subprocess.run([*LINKERS["GNU ld"], "--verbose"], capture_output=True, text=True, check=True)
    script = bench.scratch / "default.ld"
    script.write_text(listing.stdout.split("=" * 50)[1])
    for program in ("gcc/lua", "clang-g/sqlite", "gcc-g/cxx"):
        folder = ROOT / program
        objects = sorted(folder.glob("*.o"))
        for feature, arguments in {
            "static": ["@static.rsp"],
            "PIE": ["@pie.rsp"],
            "-r": ["-r", *objects],
            "--gc-sections": ["@static.rsp", "--gc-sections"],
            "GNU ld's script": ["@static.rsp", "-T", script],
        }.items():
            yield f"link {program}, {feature}", bench.linkers(*arguments), folder
    # These objects are built for a PIE, so they can go into a library only if nothing may preempt them.
    for program in ("gcc/lua", "gcc-g/sqlite"):
        objects = sorted((ROOT / program).glob("*.o"))
        yield f"link {program}, shared", bench.linkers("-shared", "-Bsymbolic", *objects), ROOT


def assemble_jobs(bench):
    sources = sorted((ROOT / "gcc-g/lua").glob("*.s"))
    in_turn = " && ".join(shlex.join([*GNU_AS, str(source), "-o", str(bench.output)]) for source in sources)
    at_once = bench.ours("assemble", "--out-dir", bench.scratch, *sources)
    yield (
        f"assemble gcc-g/lua, {len(sources)} files at once",
        at_once | {"GNU as": ["sh", "-c", in_turn]},
        ROOT,
    )
    for source in ("gcc/lua/lvm.s", "gcc-g/cxx/cxx_main.s", "clang-g/cxx/cxx_main.s"):
        yield f"assemble {source}", bench.assemblers(source), ROOT
    macro_expansions(bench.scratch, 50_000)
    yield "assemble 50,000 macro calls", bench.assemblers("input.s"), bench.scratch


def object_jobs(bench):
    for path in (SMALL, LARGE):
        objdump = {"GNU objdump": [f"{TRIPLE}-objdump", "-dr", path]}
        readobj = {"llvm-readobj": ["llvm-readobj-22", "-r", "--elf-output-style=JSON", path]}
        yield f"dump -d {path}", bench.ours("dump", "-d", path) | objdump, ROOT
        yield f"dump --json {path}", bench.ours("dump", "--json", path) | readobj, ROOT
        yield f"settle {path}", bench.ours("settle", path, "-o", bench.output), ROOT
        yield f"check {path}", bench.ours("check", path), ROOT


def explaining_jobs(bench):
    for link in (Link("gcc/lua"), Link("gcc-g/sqlite")):
        for report in ("-", bench.scratch / "report.json", bench.scratch / "report.html"):
            command = bench.ours("link", "@static.rsp", "--report", report, "-o", bench.output)
            yield f"link {link.program} --report {getattr(report, 'name', report)}", command, link.folder
        bench.links("lld", link)
        command = bench.ours("check", "--linked", bench.output, *sorted(link.folder.glob("*.o")))
        yield f"check --linked {link.program}", command, link.folder


def wide(bench):
    """Gives what went wrong. Each job runs before the next is prepared, since they share an output."""
    rows, faults = [], []
    for jobs in (link_jobs, assemble_jobs, object_jobs, explaining_jobs):
        for job, commands, folder in jobs(bench):
            costs = bench.race(commands, folder)
            peers = [
                f"{name} {cost.seconds:.3f} s ({show_ratio(ratio(costs.get(OURS), cost))})"
                for name, cost in costs.items()
                if name not in bench.installs
            ]
            rows.append([job, *(show_cost(costs.get(name)) for name in bench.installs), ", ".join(peers)])
            if OURS not in costs:
                faults.append(f"{job} fails")
    print_table("Other features", ["Job", *bench.installs, "Peers (our time over theirs)"], rows)
    return faults
