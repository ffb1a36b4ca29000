"""-Map, with GNU ld's headings and columns, which tools parse."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from larch_relax.columns import join, rows_of
from larch_relax.elf import constants as elf
from larch_relax.errors import printable
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import entry_names
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.relaxation import Relaxation
from larch_relax.linker.report.listings import cross_references
from larch_relax.linker.report.memory_map import Labels, MemoryMap
from larch_relax.linker.script.values import MASK
from larch_relax.linker.section_ids import ABS, COMMON, UNDEF
from larch_relax.linker.symbols.demangle import readable_name
from larch_relax.linker.symbols.table import GlobalSymbols, named_local_keys


def link_map(
    options: Options,
    loaded: list[str],
    sections: InputSections,
    symbols: GlobalSymbols,
    layout: Layout,
    relaxation: Relaxation | None,
) -> str:
    """`loaded` are the lines that name the input files and groups."""
    labels = _labels(options, sections, symbols, layout)
    if relaxation and (islands := relaxation.attempt.relaxed.islands):
        _, names = islands.labels(symbols, relaxation.references.relocs)
        places = rows_of(islands.section, layout.addresses.of(islands.section, islands.offset))
        for (pool, address), name in zip(places, names, strict=True):
            labels.setdefault(pool, []).append((address & MASK, printable(name)))
    body, output_format = MemoryMap(sections, layout, labels), f"elf{sections.layouts.bits}-loongarch"
    lines = chain(
        _titled(
            ["Archive member included to satisfy reference by file (symbol)"], _members(sections, symbols)
        ),
        _titled(
            ["", "Allocating common symbols", f"{'Common symbol':20}{'size':18}file"],
            _commons(sections, symbols),
        ),
        _titled(
            ["", "Discarded input sections"],
            _discarded(sections, body) if options.map_discarded else iter(()),
        ),
        ["", "Memory Configuration", "", f"{'Name':17}{'Origin':19}{'Length':19}Attributes"],
        _regions(layout, body),
        ["", "Linker script and memory map", "", *map(printable, loaded)],
        body.lines(),
        [f"OUTPUT({printable(options.output or 'a.out')} {options.output_format or output_format})"],
        cross_references(sections, symbols) if options.cross_references else (),
    )
    return "".join(f"{line}\n" for line in lines)


def _titled(title: list[str], rows: Iterator[str]) -> list[str]:
    return [*title, "", *found] if (found := list(rows)) else []


def _in_column(text: str, width: int) -> str:
    return f"{text:{width}}" if len(text) < width - 1 else f"{text}\n{'':{width}}"


def _members(sections: InputSections, symbols: GlobalSymbols) -> Iterator[str]:
    """Each archive member, with the earliest reference that it satisfies."""
    entries, objects = symbols.entries, sections.objects
    is_use = ((entries.section == UNDEF) | (entries.section == COMMON)) & (entries.binding != elf.STB_WEAK)
    first_user = np.full(symbols.local + 1, len(objects))
    np.minimum.at(first_user, symbols.of_entry[is_use], entries.file[is_use])
    user = np.where(symbols.is_root, -1, first_user)[symbols.of_entry]
    causes: dict[int, tuple[int, int]] = {}
    for file, *cause in rows_of(
        entries.file, user, symbols.of_entry, where=(entries.section != UNDEF) & (user < entries.file)
    ):
        causes.setdefault(file, (cause[0], cause[1]))
    for number, file in enumerate(objects):
        if file.archive and number in causes:
            by, row = causes[number]
            referrer = f"{printable(objects[by].name)} " if by >= 0 else ""
            yield f"{_in_column(printable(file.name), 30)}{referrer}({readable_name(symbols.names[row])})"
        elif file.archive:
            yield f"{_in_column(printable(file.name), 30)}(--whole-archive)"


def _commons(sections: InputSections, symbols: GlobalSymbols) -> Iterator[str]:
    is_allocated = (sections.named(b"COMMON", b".tcommon") & sections.live)[symbols.section] & (
        symbols.section > ABS
    )
    for row, size, section in rows_of(
        np.arange(symbols.local + 1), symbols.size, symbols.section, where=is_allocated
    ):
        name = _in_column(readable_name(symbols.names[row]), 20)
        yield f"{name}{size:<#18x}{printable(sections.file_name(section))}"


def _discarded(sections: InputSections, body: MemoryMap) -> Iterator[str]:
    for section, size in rows_of(np.arange(len(sections)), sections.size, where=sections.dead):
        name, file = printable(sections.names[section]), printable(sections.file_name(section))
        leader = sections.folded_into[section]
        note = f", folded into {printable(sections.place(leader))}" if leader else ""
        yield from body.extent(f" {name}", 0, size, f" {file}{note}")


def _regions(layout: Layout, body: MemoryMap) -> Iterator[str]:
    rows = [
        (printable(name), item.origin, item.length, item.attributes) for name, item in layout.regions.items()
    ]
    for name, origin, length, attributes in (*rows, ("*default*", 0, -1, "")):
        extent = f"{body.address(origin):18} {body.address(length):18}"
        yield f"{name:16} {extent} {_in_gnus_order(attributes)}".rstrip()


def _in_gnus_order(attributes: str) -> str:
    halves = attributes.replace("i", "l").split("!")
    return " !".join("".join(letter for letter in "axrwl" if letter in half) for half in halves)


def _labels(options: Options, sections: InputSections, symbols: GlobalSymbols, layout: Layout) -> Labels:
    rows = np.flatnonzero(symbols.section[:-1] > ABS)
    homes, values, names = (
        symbols.section[rows],
        symbols.value[rows],
        [symbols.names[row] for row in rows.tolist()],
    )
    if options.map_locals:
        local = symbols.local_entries(sections, named_local_keys(sections, symbols))
        kept = np.flatnonzero(local.record["st_info"] & 0xF != elf.STT_SECTION)
        homes, values = join([homes, local.section[kept]]), join([values, local.record["st_value"][kept]])
        names += entry_names(sections, local).take(kept)
    labels: Labels = {}
    places = rows_of(layout.addresses.merged.leader[homes], layout.addresses.of(homes, values))
    for (home, address), name in zip(places, names, strict=True):
        labels.setdefault(home, []).append((address & MASK, readable_name(name)))
    return labels
