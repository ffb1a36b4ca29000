"""The texts that options ask for: the link map, memory usage, dropped sections and the make rule."""

import os
from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Mask, join, rows_of
from larch_relax.errors import printable
from larch_relax.linker.layout import Layout
from larch_relax.linker.resolve import Program
from larch_relax.linker.script.values import MASK
from larch_relax.linker.selection import gone_sections


def link_map(program: Program, layout: Layout, live: Mask) -> Iterator[str]:
    sections, addresses = program.sections, layout.addresses
    symbols_in = _symbols_by_section(program, layout)
    yield f"{'Address':>16} {'Load address':>16} {'Size':>8} {'Deleted':>8} {'Align':>6}  Output / input / symbol"
    for output, placed in zip(layout.plan.outputs, layout.placed, strict=True):
        if not placed.is_kept:
            continue
        members = join(layout.plan.runs[run] for run in output.runs)
        deleted = np.maximum(addresses.stage.size[members] - addresses.size[members], 0) * (
            addresses.merged.base[members] < 0
        )
        yield f"{placed.address:16x} {placed.load_address:16x} {placed.size:8x} {deleted.sum():8x} {placed.align:6}  {printable(output.name)}"
        for member, start, size, lost, align in rows_of(
            members, addresses.start[members], addresses.size[members], deleted, sections.align[members]
        ):
            if size or member in symbols_in:
                load_address = (start + placed.load_address - placed.address) & MASK
                yield f"{start & MASK:16x} {load_address:16x} {size:8x} {lost:8x} {align:6}    {printable(sections.place(member))}"
            yield from (
                f"{address:16x} {'':41}      {name}" for address, name in sorted(symbols_in.get(member, ()))
            )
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
        yield f"{printable(name):>16}: {_size(used):>13} {_size(space.length):>12} {used / max(space.length, 1):10.2%}"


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
