"""`dump` of many small objects, where the cost of each file counts for more than its contents."""

import subprocess

from benchmarks.bench import GNU_AS
from benchmarks.corpus import TRIPLE
from benchmarks.tables import print_costs
from benchmarks.targets import Target, mean_ratios

FILES = 20_000
SOURCE = ".globl f00000\nf00000: la.pcrel $a0, datum\ncall36 g00000\nret\n.data\ndatum: .dword f00000\n"


def write_objects(folder):
    """Copies of one object, each with its own names."""
    folder.mkdir()
    subprocess.run([*GNU_AS, "-o", "0.o"], input=SOURCE, text=True, cwd=folder, check=True)
    first = (folder / "0.o").read_bytes()
    for number in range(FILES):
        (folder / f"{number}.o").write_bytes(first.replace(b"00000\0", b"%05d\0" % number))
    return [f"{number}.o" for number in range(FILES)]


def dump_many(bench):
    folder = bench.scratch / "small-objects"
    libc = subprocess.check_output([f"{TRIPLE}-gcc", "-print-file-name=libc.a"], text=True).strip()
    jobs = {
        job: bench.race(
            bench.ours("dump", *files) | {"GNU readelf": [f"{TRIPLE}-readelf", "-rW", *files]}, folder
        )
        for job, files in (("libc.a", [libc]), (f"{FILES:,} files", write_objects(folder)))
    }
    print_costs("Dump of many objects", jobs, [*bench.installs, "GNU readelf"])
    return [
        Target(f"dump {job}", "GNU readelf -rW", 3.0, 1.0, mean_ratios(bench, {job: costs}, ["GNU readelf"]))
        for job, costs in jobs.items()
    ]
