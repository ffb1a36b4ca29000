"""What `shims --verify` adds to a link by GNU ld."""

import statistics
import subprocess

from benchmarks.bench import LINKERS, OURS
from benchmarks.tables import print_table, show_ratio
from benchmarks.targets import LINKS, Target
from benchmarks.timing import race


def verifying(bench):
    linker, shims = LINKERS["GNU ld"][0], bench.scratch / "verifying"
    subprocess.run([bench.installs[OURS], "shims", "--verify", linker, shims], check=True)
    rows, shares = [], []
    for link in LINKS:
        arguments = [f"@{link.response_file}", "-o", bench.output]
        costs = race(
            {"alone": [linker, *arguments], OURS: [shims / "ld", *arguments]}, link.folder, bench.runs
        )
        if len(costs) == 2:
            alone, verified = costs["alone"].seconds, costs[OURS].seconds
            # Noise must not make a share negative.
            shares.append(max(verified / alone - 1, 0.01))
            rows.append([link.program, f"{alone:.2f} s", f"{verified:.2f} s", show_ratio(shares[-1])])
    print_table("Verifying shim", ["Link", "GNU ld", "With the shim", "Added"], rows)
    mean = statistics.geometric_mean(shares) if len(shares) == len(LINKS) else None
    return [Target("time that the verifying shim adds", "GNU ld", 0.5, 0.5, {OURS: mean})]
