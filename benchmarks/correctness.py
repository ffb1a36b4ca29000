"""Every program of the corpus, linked by us, runs right and keeps sound debug information."""

import re
import subprocess
from collections import Counter
from dataclasses import replace

from benchmarks.bench import OURS
from benchmarks.corpus import PROGRAMS, Link
from benchmarks.tables import print_table

LINKS = [*(Link(program, kind) for program in PROGRAMS for kind in ("static", "pie")), Link("large")]
# llvm-dwarfdump 22 never finishes verifying the call sites in GCC's .debug_info, even in GNU as's objects.
PARTLY_VERIFIED = ("gcc-g/", "large")


def verified_parts(link):
    return ["--debug-abbrev", "--debug-line"] if link.program.startswith(PARTLY_VERIFIED) else ["--all"]


def debug_complaints(executable, link):
    """Counts each kind of complaint; the addresses and offsets in them differ between linkers."""
    verify = ["llvm-dwarfdump-22", "--verify", *verified_parts(link), executable]
    result = subprocess.run(verify, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120)
    messages = re.findall(r"^(?:error|warning): .*", result.stdout, re.MULTILINE)
    return Counter(re.sub(r"0x[0-9a-f]+|\d+", "N", message) for message in messages)


def fault(bench, link):
    if not bench.links(OURS, link):
        return "does not link"
    if not link.runs_right(bench.output):
        return "runs wrong"
    complaints = debug_complaints(bench.output, link)
    shared_options = tuple(option for option in link.options if option != "--drop-padding")
    if complaints and bench.links("lld", replace(link, options=shared_options)):
        complaints -= debug_complaints(bench.output, link)
    return "; ".join(f"{count} more than lld of '{message}'" for message, count in complaints.items())


def corpus(bench):
    """Gives what went wrong."""
    results = {link: fault(bench, link) for link in LINKS}
    rows = [
        [link.program, link.kind, " ".join(verified_parts(link)), result or "right"]
        for link, result in results.items()
    ]
    print_table("Runs under QEMU", ["Program", "Link", "llvm-dwarfdump --verify", "Result"], rows)
    return [f"{link.program}, {link.kind}: {result}" for link, result in results.items() if result]
