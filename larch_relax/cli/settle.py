"""`larch-relax settle`."""

import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from larch_relax.cli.output import counted, emit_lines
from larch_relax.elf.archive import THIN_MAGIC
from larch_relax.errors import error, printable
from larch_relax.files import Output, peek, write_file, write_files

if TYPE_CHECKING:
    from larch_relax.settler.api import Settled

JSON_VERSION = 1


@click.command("settle")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("-o", "--output", type=click.Path(readable=False), help="The file to write.")
@click.option("-i", "--in-place", is_flag=True, help="Replace each FILE instead.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def command(files: tuple[str, ...], output: str | None, in_place: bool, quiet: bool, as_json: bool) -> None:
    """Resolve alignment inside an object or archive, for loaders and linkers that cannot relax."""
    if in_place == (output is not None):
        raise click.UsageError("give either -o FILE or --in-place")
    if len(files) > 1 and (as_json or not in_place):
        raise click.UsageError(f"{'--json' if in_place else '-o'} takes only one input")
    for file in files:
        settled = _settle_in_place(file) if output is None else _settle_into(file, output)
        if as_json:
            summary = {key: value for key, value in settled._asdict().items() if key != "data"}
            emit_lines([json.dumps({"version": JSON_VERSION} | summary, indent=2)])
        elif not quiet:
            emit_lines(_summary(printable(output or file), settled))


def _settle_into(file: str, output: str) -> "Settled":
    from larch_relax.settler.api import settle

    settled = settle(file)
    write_file(output, [settled.data])
    return settled


def _settle_in_place(file: str) -> "Settled":
    from larch_relax.settler.api import settle

    if os.path.exists(file) and not os.path.isfile(file):
        raise error(file, "--in-place needs a regular file")
    if peek(file, 8) == THIN_MAGIC:
        raise error(file, "a thin archive holds no objects to replace; settle its members, or use -o")
    settled = settle(file)
    if settled.removed:
        write_files([Output(file, [settled.data], in_place=True)])
    return settled


def _summary(output: str, settled: "Settled") -> Iterator[str]:
    if settled.removed:
        deleted = f"deleted {counted(settled.deleted_bytes, 'byte')} of padding"
        raised = f", raised the alignment of {counted(settled.raised_alignments, 'section')}"
        yield f"{output}: {deleted}{raised if settled.raised_alignments else ''}"
        yield from _table("Removed", settled.removed)
    else:
        yield f"{output}: nothing to settle"
    if settled.for_loader:
        yield from _table("Remaining for a loader", settled.for_loader)
    else:
        yield "No relocations remain" + " for a loader" * bool(settled.in_debug)
    if settled.in_debug:
        yield from _table("Remaining in debug sections", settled.in_debug)


def _table(title: str, counts: dict[str, int]) -> Iterator[str]:
    yield f"{title}: {counted(sum(counts.values()), 'relocation')}"
    yield from (f"{count:>11,}  {name}" for name, count in counts.items())
