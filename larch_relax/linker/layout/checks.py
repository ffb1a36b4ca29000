"""What makes a finished layout unusable."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, Mask, flatnonzero, rows_of, unsigned
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.alignments import AlignRelocs


def check_layout(
    options: Options, sections: InputSections, layout: Layout, aligns: AlignRelocs
) -> list[Diagnostic]:
    overlaps = _overlaps(layout) if options.check_sections else []
    return [*check_placements(options, layout), *_short_paddings(sections, layout, aligns), *overlaps]


def check_placements(options: Options, layout: Layout) -> list[Diagnostic]:
    """All that applies under -r too. A section that has no address can still be too large for its header."""
    plan, bits = layout.plan, options.layouts.bits
    return layout.errors or [
        Diagnostic(plan.place_of(number), f"{decode_name(plan.names[number])} has 2^{bits} bytes or more")
        for number in flatnonzero(unsigned(layout.placements.size) >= 1 << bits).tolist()
    ]


def warn_of_moved_sections(layout: Layout) -> Iterator[Diagnostic]:
    plan, skipped = layout.plan, layout.placements.skipped
    for number in np.flatnonzero(skipped * layout.placements.is_kept).tolist():
        message = f"alignment moves the start of {decode_name(plan.names[number])} by {skipped[number]} bytes"
        yield Diagnostic(plan.place_of(number), message, (), "warning")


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
    plan, placed, takes_room = layout.plan, layout.placements, layout.takes_room
    verb, starts = "is loaded at", placed.load_address
    clashes = list(rows_of(*overlapping(starts, placed.size, takes_room & plan.is_stored)))
    if not clashes:
        verb, starts = "runs at", placed.address
        pairs = rows_of(*overlapping(starts, placed.size, takes_room))
        clashes = [pair for pair in pairs if not _are_overlays(layout, *pair)]

    def extent(number: int) -> str:
        start = int(unsigned(starts)[number])
        return f"{start:#x}..{start + placed.of(number).size:#x}"

    return [
        Diagnostic(
            plan.place_of(later),
            f"{decode_name(plan.names[later])} {verb} {extent(later)}, "
            f"which overlaps {decode_name(plan.names[earlier])} at {extent(earlier)}",
        )
        for earlier, later in clashes
    ]


def overlapping(starts: Column, sizes: Column, chosen: Mask) -> tuple[Column, Column]:
    """Each of the chosen sections that reaches into the next by address, and that next one."""
    numbers = chosen.nonzero()[0]
    numbers = numbers[unsigned(starts[numbers]).argsort(kind="stable")]
    earlier, later = numbers[:-1], numbers[1:]
    overlaps = unsigned(starts[later] - starts[earlier]) < unsigned(sizes[earlier])
    return earlier[overlaps], later[overlaps]


def _are_overlays(layout: Layout, earlier: int, later: int) -> bool:
    """Sections that are loaded apart may take turns at one address."""
    plan, addresses = layout.plan, layout.placements.address
    both_stored = plan.is_stored[earlier] and plan.is_stored[later]
    return bool(
        addresses[earlier] == addresses[later] and (both_stored or plan.description_of(later).overlay)
    )
