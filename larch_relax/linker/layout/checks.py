"""What makes a finished layout unusable."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.alignments import AlignRelocs
from larch_relax.linker.passes.output_sections import OutputSection
from larch_relax.tuples import NamedTuple


class _Extent(NamedTuple):
    start: int
    end: int
    output: OutputSection

    def __str__(self) -> str:
        return f"{self.start:#x}..{self.end:#x}"


def check_layout(
    options: Options, sections: InputSections, layout: Layout, aligns: AlignRelocs
) -> list[Diagnostic]:
    overlaps = _overlaps(layout) if options.check_sections else []
    return [*layout.errors, *_short_paddings(sections, layout, aligns), *overlaps]


def warn_of_moved_sections(layout: Layout) -> Iterator[Diagnostic]:
    for output, placed in layout.outputs:
        if placed.is_kept and placed.skipped:
            message = f"alignment moves the start of {decode_name(output.name)} by {placed.skipped} bytes"
            yield Diagnostic(output.description.place, message, (), "warning")


def _short_paddings(sections: InputSections, layout: Layout, aligns: AlignRelocs) -> Iterator[Diagnostic]:
    needed, starts = layout.addresses.kept_padding, layout.addresses.contents.start
    for row in np.flatnonzero(needed > aligns.reserved).tolist():
        section = aligns.section[row]
        yield Diagnostic(
            sections.place(section, int(aligns.position[row] - starts[section])),
            f"R_LARCH_ALIGN needs {needed[row]} bytes to reach a boundary of {aligns.boundary[row]}, "
            f"but has {aligns.boundary[row] - 4}; what comes before it is not a multiple of 4 bytes",
        )


def _overlaps(layout: Layout) -> list[Diagnostic]:
    in_memory, in_image = [], []
    for output, placed in layout.outputs:
        if output.is_allocated and placed.size and not output.is_tbss:
            in_memory.append(_Extent(placed.address, placed.address + placed.size, output))
            if output.is_stored:
                in_image.append(_Extent(placed.load_address, placed.load_address + placed.size, output))
    clashes = [("is loaded at", *pair) for pair in _overlapping(in_image)]
    clashes = clashes or [("runs at", *pair) for pair in _overlapping(in_memory) if not _are_overlays(*pair)]
    return [
        Diagnostic(
            later.output.description.place,
            f"{decode_name(later.output.name)} {verb} {later}, "
            f"which overlaps {decode_name(earlier.output.name)} at {earlier}",
        )
        for verb, earlier, later in clashes
    ]


def _overlapping(extents: list[_Extent]) -> list[tuple[_Extent, _Extent]]:
    ordered = sorted(extents, key=lambda extent: extent.start)
    return [(earlier, later) for earlier, later in pairwise(ordered) if earlier.end > later.start]


def _are_overlays(earlier: _Extent, later: _Extent) -> bool:
    """Sections that are loaded apart may take turns at one address."""
    both_stored = earlier.output.is_stored and later.output.is_stored
    return earlier.start == later.start and (both_stored or bool(later.output.description.overlay))
