"""--icf=safe and --drop-padding, beside the smallest program that any peer gives with its best options."""

from statistics import geometric_mean

from benchmarks.bench import LINKERS, OURS
from benchmarks.corpus import PROGRAMS, Link
from benchmarks.correctness import fault
from benchmarks.sizes import size_if_right
from benchmarks.tables import print_table

OPTIONS = ("--gc-sections", "--icf=safe", "--drop-padding")
FOLDINGS = {
    "GNU ld": [()],
    "lld": [("--icf=safe",), ("--icf=all",)],
    "mold": [("--icf=safe",), ("--icf=all",)],
}
MUST_SAVE = 0.07


def smallest_peer(bench, program):
    """Its size, and its name with its options."""
    tries = ((name, ("--gc-sections", *folding)) for name in LINKERS for folding in FOLDINGS[name])
    sizes = {
        " ".join([name, *options[1:]]): size_if_right(bench, name, Link(program, options=options))
        for name, options in tries
    }
    return min((size.text, name) for name, size in sizes.items() if size)


def shrunk_fault(bench, program, kind):
    if not size_if_right(bench, OURS, Link(program, kind, OPTIONS)):
        return "does not link and run"
    # Folded functions are at address 0 in debug data, which llvm-dwarfdump complains of, with lld too.
    unfolded = Link(program, kind, ("--gc-sections", "--drop-padding"))
    return fault(bench, unfolded) if "-g/" in program else ""


def shrinking(bench):
    """Gives what went wrong."""
    faults = [
        f"{program}, {kind}, shrunk: {found}"
        for program in PROGRAMS
        for kind in ("static", "pie")
        if (found := shrunk_fault(bench, program, kind))
    ]
    if faults:
        return faults
    rows, ratios = [], []
    for program in PROGRAMS:
        ours = [
            size_if_right(bench, OURS, Link(program, options=OPTIONS[:count])).text for count in (1, 2, 3)
        ]
        best, name = smallest_peer(bench, program)
        ratios += [ours[-1] / best] * program.startswith("gcc/")
        rows.append(
            [program, *(f"{size:,}" for size in ours), f"{best:,} ({name})", f"{1 - ours[-1] / best:.1%}"]
        )
    saved = 1 - geometric_mean(ratios)
    rows.append(["gcc/, geometric mean", "", "", "", "", f"{saved:.1%}"])
    header = ["Program", OPTIONS[0], *(f"and {option}" for option in OPTIONS[1:]), "Smallest peer", "Saved"]
    print_table("Bytes of .text", header, rows)
    return [] if saved >= MUST_SAVE else [f"{' '.join(OPTIONS)} saves {saved:.1%}, not {MUST_SAVE:.0%}"]
