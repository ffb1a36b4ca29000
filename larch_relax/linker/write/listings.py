"""The texts that options ask for: the link map, memory usage, dropped sections and the make rule."""

import os
from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Mask, rows_of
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


def memory_usage(layout: Layout) -> Iterator[str]:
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


def collected_sections(program: Program, collected: Mask) -> Iterator[str]:
    for member in np.flatnonzero(collected & (program.sections.size > 0)).tolist():
        yield f"removing unused section {printable(program.sections.place(member))}"


def make_rule(target: str, paths: list[str]) -> bytes:
    def escaped(path: str) -> str:
        return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")

    rule = " \\\n  ".join([f"{escaped(target)}:", *map(escaped, paths)])
    return os.fsencode("\n\n".join([rule, *(f"{escaped(path)}:" for path in paths)]) + "\n")
