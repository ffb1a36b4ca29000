"""The whole link."""

from typing import NamedTuple

from larch_relax.errors import Diagnostic, raise_any
from larch_relax.files import Buffer
from larch_relax.linker.image import entry_point, patched_body, write_image
from larch_relax.linker.layout import Layout
from larch_relax.linker.load import load
from larch_relax.linker.options import Options
from larch_relax.linker.prepare import Prepared, prepare, warnings_or_raise
from larch_relax.linker.relaxation import Relaxed, relax
from larch_relax.linker.resolve import Program, resolve
from larch_relax.linker.selection import Selection
from larch_relax.linker.unloaded import relocate_unloaded


class Linked(NamedTuple):
    chunks: list[Buffer]
    layout: Layout
    selection: Selection
    warnings: list[Diagnostic]
    program: Program
    relaxation: tuple[Prepared, Relaxed] | None = None


def run_link(options: Options) -> Linked:
    program = resolve(load(options), options)
    if options.relocatable:
        from larch_relax.linker.partial import join_objects

        linked = Linked(*join_objects(program), program)
    else:
        linked = _link_program(program)
    if options.fatal_warnings:
        raise_any([warning._replace(severity="error") for warning in linked.warnings])
    return linked


def _link_program(program: Program) -> Linked:
    prepared = prepare(program)
    relaxed = relax(prepared)
    # No address moves after this line.
    layout = relaxed.layout
    body = patched_body(prepared, relaxed)
    entry, warnings = entry_point(prepared, layout)
    output_format = program.options.output_format or program.inputs.script.output_format or "elf"
    if output_format.startswith("elf"):
        warnings += relocate_unloaded(prepared, layout, body)
        chunks = write_image(prepared, relaxed, body, entry)
    else:
        from larch_relax.linker.flat import write_flat

        chunks, warnings = write_flat(program, layout, body, output_format, entry), []
    warnings = warnings_or_raise(prepared.warnings + relaxed.warnings + warnings)
    return Linked(chunks, layout, prepared.selection, warnings, program, (prepared, relaxed))
