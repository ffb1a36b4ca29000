"""The whole link."""

from typing import NamedTuple

from larch_relax.errors import Diagnostic, raise_any, warnings_or_raise
from larch_relax.files import Buffer
from larch_relax.linker.command.options import Options
from larch_relax.linker.load.inputs import load
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.program import Program, resolve
from larch_relax.linker.select.selection import Selection
from larch_relax.linker.shrink.attempt import Relaxed
from larch_relax.linker.shrink.prepare import Prepared, prepare
from larch_relax.linker.shrink.relaxation import relax
from larch_relax.linker.write.image import entry_point, patched_body, write_image
from larch_relax.linker.write.unloaded import relocate_unloaded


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
        from larch_relax.linker.partial.join import join_objects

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
    if program.output_format == "elf":
        warnings += relocate_unloaded(prepared, layout, body)
        chunks = write_image(prepared, relaxed, body, entry)
    else:
        from larch_relax.linker.write.flat import write_flat

        chunks, warnings = write_flat(program, layout, body, program.output_format, entry), []
    warnings = warnings_or_raise(prepared.warnings + relaxed.warnings + warnings)
    return Linked(chunks, layout, prepared.selection, warnings, program, (prepared, relaxed))
