"""`larch-relax settle`."""

import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from larch_relax.cli.output import counted, emit_lines
from larch_relax.elf.archive import THIN_MAGIC, Archive
from larch_relax.errors import printable
from larch_relax.files import map_file, refuse_overwrite, write_file

if TYPE_CHECKING:
    from larch_relax.settler.api import Settled

JSON_VERSION = 1


@click.command("settle")
@click.argument("file", type=click.Path(readable=False))
@click.option("-o", "--output", required=True, type=click.Path(readable=False), help="The file to write.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def command(file: str, output: str, quiet: bool, as_json: bool) -> None:
    """Resolve alignment inside an object or archive, for loaders and linkers that cannot relax."""
    from larch_relax.settler.api import settle

    refuse_overwrite(output, _files_behind(file))
    settled = settle(file)
    write_file(output, [settled.data])
    if as_json:
        summary = {key: value for key, value in settled._asdict().items() if key != "data"}
        emit_lines([json.dumps({"version": JSON_VERSION} | summary, indent=2)])
    elif not quiet:
        emit_lines(_summary(printable(output), settled))


def _files_behind(path: str) -> Iterator[str]:
    """The members of a thin archive are inputs too."""
    yield path
    if os.path.isfile(path) and (data := map_file(path))[:8] == THIN_MAGIC:
        yield from (
            os.path.join(os.path.dirname(path), member.name) for member in Archive(path, data).members()
        )


def _summary(output: str, settled: "Settled") -> Iterator[str]:
    if settled.removed:
        deleted = f"deleted {counted(settled.deleted_bytes, 'byte')} of padding"
        raised = f", raised the alignment of {counted(settled.raised_alignments, 'section')}"
        yield f"{output}: {deleted}{raised if settled.raised_alignments else ''}"
        yield from _table("Removed", settled.removed)
    else:
        yield f"{output}: nothing to settle"
    yield from _table("Remaining", settled.remaining) if settled.remaining else ["No relocations remain"]


def _table(title: str, counts: dict[str, int]) -> Iterator[str]:
    yield f"{title}: {counted(sum(counts.values()), 'relocation')}"
    yield from (f"{count:>11,}  {name}" for name, count in counts.items())
