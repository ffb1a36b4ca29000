"""-Map: where each section and symbol went."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from larch_relax.columns import rows_of
from larch_relax.errors import printable
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.relaxation import Relaxation
from larch_relax.linker.report.listings import cross_references
from larch_relax.linker.script.values import MASK
from larch_relax.linker.symbols.table import GlobalSymbols


def _map_line(
    address: object, load_address: object, size: object, deleted: object, align: object, text: str
) -> str:
    cells = [
        f"{cell & MASK:x}" if isinstance(cell, int) else cell
        for cell in (address, load_address, size, deleted)
    ]
    return "{:>16} {:>16} {:>8} {:>8} {:>6}  {}".format(*cells, align, text)


def link_map(
    options: Options,
    sections: InputSections,
    symbols: GlobalSymbols,
    layout: Layout,
    relaxation: Relaxation | None,
) -> str:
    symbols_in = _symbols_by_section(symbols, layout)
    if relaxation and (islands := relaxation.attempt.relaxed.islands):
        _, names = islands.labels(symbols, relaxation.references.relocs)
        places = rows_of(islands.section, layout.addresses.of(islands.section, islands.offset))
        for (pool, address), name in zip(places, names, strict=True):
            symbols_in.setdefault(pool, []).append((address & MASK, printable(name)))
    references = cross_references(sections, symbols) if options.cross_references else ()
    return "".join(f"{line}\n" for line in chain(_map_lines(sections, symbols_in, layout), references))


def _map_lines(
    sections: InputSections, symbols_in: dict[int, list[tuple[int, str]]], layout: Layout
) -> Iterator[str]:
    addresses = layout.addresses
    deleted = np.maximum(addresses.contents.size - addresses.size, 0) * (addresses.merged.base < 0)
    yield _map_line("Address", "Load address", "Size", "Deleted", "Align", "Output / input / symbol")
    for output, placed in layout.outputs:
        if not placed.is_kept:
            continue
        members = layout.plan.members_of(output)
        total, shift = int(deleted[members].sum()), placed.load_address - placed.address
        yield _map_line(
            placed.address, placed.load_address, placed.size, total, placed.align, printable(output.name)
        )
        extents = (values[members] for values in (addresses.start, addresses.size, deleted, sections.align))
        for member, start, size, lost, align in rows_of(members, *extents):
            if size or member in symbols_in:
                yield _map_line(
                    start, start + shift, size, lost, align, f"  {printable(sections.place(member))}"
                )
            for address, name in sorted(symbols_in.get(member, ())):
                yield _map_line(address, "", "", "", "", f"    {name}")
    yield from ("", "Assigned symbols")
    yield from (f"{value.number:16x}  {printable(name)}" for name, value in layout.script_values.items())
    yield from ("", "Discarded input sections")
    for member in np.flatnonzero(sections.dead & (sections.size > 0)).tolist():
        leader = sections.folded_into[member]
        note = f", folded into {printable(sections.place(leader))}" if leader else ""
        yield f"{sections.size[member]:16x}  {printable(sections.place(member))}{note}"


def _symbols_by_section(symbols: GlobalSymbols, layout: Layout) -> dict[int, list[tuple[int, str]]]:
    rows = np.flatnonzero(symbols.section[:-1] > 0)
    homes = layout.addresses.merged.leader[symbols.section[rows]]
    found: dict[int, list[tuple[int, str]]] = {}
    for row, home, address in rows_of(
        rows, homes, layout.addresses.of(symbols.section[rows], symbols.value[rows])
    ):
        found.setdefault(home, []).append((address & MASK, printable(symbols.names[row])))
    return found
