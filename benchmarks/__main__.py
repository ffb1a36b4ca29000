"""The benchmark's command line."""

import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import click

from benchmarks import targets
from benchmarks.bench import ASSEMBLERS, LINKERS, OURS, UNCOMPILED, Bench
from benchmarks.build_corpus import MARKER, build_corpus
from benchmarks.correctness import corpus
from benchmarks.dump_many import dump_many
from benchmarks.islands import islands
from benchmarks.resident import resident, resident_build
from benchmarks.scaling import scaling
from benchmarks.shapes import more_shapes, shapes
from benchmarks.shrinking import shrinking
from benchmarks.sizes import sizes
from benchmarks.verifying import verifying
from benchmarks.wide import wide

# The first kind of part gives rows for the table of targets, the second a list of faults.
TIMED = {
    "assemble": targets.assemble,
    "link": targets.link,
    "dump": targets.dump,
    "dump-many": dump_many,
    "start-up": targets.start_up,
    "resident": resident,
    "resident-build": resident_build,
    "verify": verifying,
    "scaling": scaling,
    "shapes": shapes,
    "more-shapes": more_shapes,
    "islands": islands,
}
CHECKED = {"size": sizes, "shrink": shrinking, "corpus": corpus, "wide": wide}
EXECUTABLE = click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path)


def require_tools():
    tools = [command[0] for command in (ASSEMBLERS | LINKERS).values()]
    if missing := [tool for tool in (*tools, "qemu-loongarch64", "time") if not shutil.which(tool)]:
        raise click.ClickException(f"not installed: {', '.join(missing)}; see tools/install-peers")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*TIMED, *CHECKED]))
@click.option(
    "--runs", default=5, type=click.IntRange(1), show_default=True, help="Timed runs of each command."
)
@click.option(
    "--larch-relax",
    "ours",
    type=EXECUTABLE,
    default=Path(sys.executable).with_name("larch-relax"),
    help="The executable to measure, beside its own python.  [default: this environment's]",
)
@click.option("--uncompiled", type=EXECUTABLE, help="An uncompiled install to measure as well.")
def main(parts, runs, ours, uncompiled):
    """Measure larch-relax beside GNU, LLVM and mold; all parts unless some are named.

    Exits 1 if a job fails, a program is wrong or too large, or a "must" is missed.
    """
    require_tools()
    if not MARKER.exists():
        click.echo(f"Building the corpus in {MARKER.parent}, which takes some minutes.", err=True)
        build_corpus()
    # The command sets this for itself; the imports that it is compared with get the same advantage.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    click.echo(f"Medians of {runs} runs on {os.cpu_count()} {platform.machine()} cores.")
    click.echo(
        "Our peak memory is counted from the interpreter's start-up. Ratios below 1 are in our favour."
    )
    installs = {OURS: ours} | ({UNCOMPILED: uncompiled} if uncompiled else {})
    parts = dict.fromkeys(parts or [*TIMED, *CHECKED])
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(installs, runs, Path(scratch))
        measured = [target for part in parts if part in TIMED for target in TIMED[part](bench)]
        if measured:
            targets.print_targets(measured)
        faults = [fault for part in parts if part in CHECKED for fault in CHECKED[part](bench)]
    faults += [
        f"{each.job}, against {each.against}" for each in measured if each.verdict in ("FAILED", "MISSED")
    ]
    if faults:
        raise click.ClickException("\n  ".join(["these fall short:", *faults]))


main(prog_name="python -m benchmarks")
