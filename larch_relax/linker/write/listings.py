"""The texts that options ask for: the link map, cross references, memory usage and dropped sections."""

import os
from collections.abc import Iterator
from itertools import chain

import numpy as np

from larch_relax.columns import Column, Mask, mask_of, rows_of
from larch_relax.errors import printable
from larch_relax.linker.place.layout import Layout
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.script.values import MASK
from larch_relax.linker.select.selection import gone_sections


def _map_line(
    address: object, load_address: object, size: object, deleted: object, align: object, text: str
) -> str:
    cells = [
        f"{cell & MASK:x}" if isinstance(cell, int) else cell
        for cell in (address, load_address, size, deleted)
    ]
    return "{:>16} {:>16} {:>8} {:>8} {:>6}  {}".format(*cells, align, text)


def link_map(program: Program, layout: Layout, live: Mask) -> Iterator[str]:
    lines = chain(
        _map_lines(program, layout, live),
        _cross_references(program) if program.options.cross_references else (),
    )
    return (f"{line}\n" for line in lines)


def listings(program: Program, layout: Layout, collected: Mask) -> Iterator[str]:
    """What is printed, other than the map."""
    options, lines = program.options, list[str]()
    if options.trace:
        lines += [printable(file.label) for file in program.inputs.objects]
        lines += [printable(library.label) for library in program.inputs.libraries]
    for name in options.traced_symbols:
        mentions = _mentions(program, program.symbols.find([os.fsencode(name)]))
        lines += [
            f"{label}: {'definition of' if defines else 'reference to'} {printable(name)}"
            for _, label, defines in mentions
        ]
    if options.cross_references and options.map_file is None:
        lines += _cross_references(program)
    lines += _collected_sections(program, collected) if options.print_gc_sections else ()
    lines += _memory_usage(layout) if options.print_memory_usage else ()
    return (f"{line}\n" for line in lines)


def _mentions(program: Program, chosen: Column) -> list[tuple[bytes, str, bool]]:
    """By name, with the definition that won first."""
    symbols, objects = program.symbols, program.inputs.objects
    entries = np.flatnonzero(mask_of(len(symbols), chosen)[symbols.of_entry])
    entries = entries[np.argsort(symbols.winner[symbols.of_entry[entries]] != entries, kind="stable")]
    rows = rows_of(symbols.of_entry[entries], symbols.entries.file[entries], symbols.rank[entries] > 0)
    mentions = [(symbols.names[row], printable(objects[file].label), defines) for row, file, defines in rows]
    return sorted(mentions, key=lambda mention: mention[0])


def _cross_references(program: Program) -> Iterator[str]:
    yield from ("", "Cross references", f"{'Symbol':49} File")
    last = None
    for name, label, _ in _mentions(program, np.arange(len(program.symbols))):
        yield f"{printable(name) if name != last else '':49} {label}"
        last = name


def _map_lines(program: Program, layout: Layout, live: Mask) -> Iterator[str]:
    sections, addresses = program.sections, layout.addresses
    symbols_in = _symbols_by_section(program, layout)
    deleted = np.maximum(addresses.stage.size - addresses.size, 0) * (addresses.merged.base < 0)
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
    yield from (f"{value.number:16x}  {printable(name)}" for name, value in layout.values.items())
    yield from ("", "Discarded input sections")
    for member in np.flatnonzero(gone_sections(program, live) & (sections.size > 0)).tolist():
        yield f"{sections.size[member]:16x}  {printable(sections.place(member))}"


def _symbols_by_section(program: Program, layout: Layout) -> dict[int, list[tuple[int, str]]]:
    symbols = program.symbols
    rows = np.flatnonzero(symbols.section[:-1] > 0)
    homes = layout.addresses.merged.holder[symbols.section[rows]]
    found: dict[int, list[tuple[int, str]]] = {}
    for row, home, address in rows_of(
        rows, homes, layout.addresses.of(symbols.section[rows], symbols.value[rows])
    ):
        found.setdefault(home, []).append((address & MASK, printable(symbols.names[row])))
    return found


def _memory_usage(layout: Layout) -> Iterator[str]:
    yield "Memory region         Used Size  Region Size  %age Used"
    for name, space in layout.regions.items():
        used = space.current - space.origin
        share = used / max(space.length, 1)
        yield f"{printable(name):>16}: {_size(used):>13} {_size(space.length):>12} {share:10.2%}"


def _size(count: int) -> str:
    for shift, unit in ((30, "GB"), (20, "MB"), (10, "KB")):
        if count and not count % (1 << shift):
            return f"{count >> shift} {unit}"
    return f"{count} B"


def _collected_sections(program: Program, collected: Mask) -> Iterator[str]:
    for member in np.flatnonzero(collected & (program.sections.size > 0)).tolist():
        yield f"removing unused section {printable(program.sections.place(member))}"
