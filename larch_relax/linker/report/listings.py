"""The texts that options ask for: traces, cross references, memory usage and dropped sections."""

import os
from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, Mask, rows_of
from larch_relax.errors import printable
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.shared import Library
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.section_ids import UNDEF
from larch_relax.linker.symbols.demangle import readable_name
from larch_relax.linker.symbols.table import GlobalSymbols


def listings(
    options: Options,
    libraries: list[Library],
    sections: InputSections,
    symbols: GlobalSymbols,
    collected: Mask,
    layout: Layout,
) -> Iterator[str]:
    """What is printed, other than the map."""
    lines = list[str]()
    if options.trace:
        lines += [printable(file.name) for file in sections.objects]
        lines += [printable(library.file.name) for library in libraries]
    for name in options.traced_symbols:
        mentions = _mentions(sections, symbols, symbols.find([os.fsencode(name)]))
        lines += [
            f"{label}: {'definition of' if defines else 'reference to'} {printable(name)}"
            for _, label, defines in mentions
        ]
    if options.cross_references and options.map_file is None:
        lines += cross_references(sections, symbols)
    lines += _collected_sections(sections, collected) if options.print_gc_sections else ()
    lines += _folded_sections(sections) if options.print_icf_sections else ()
    lines += _memory_usage(layout) if options.print_memory_usage else ()
    return (f"{line}\n" for line in lines)


def _mentions(
    sections: InputSections, symbols: GlobalSymbols, chosen: Column
) -> list[tuple[bytes, str, bool]]:
    """By name, with the definition that won first."""
    objects = sections.objects
    entries = np.flatnonzero(symbols.mask(chosen)[symbols.of_entry])
    entries = entries[np.argsort(symbols.winner[symbols.of_entry[entries]] != entries, kind="stable")]
    rows = rows_of(
        symbols.of_entry[entries], symbols.entries.file[entries], symbols.entries.section[entries] != UNDEF
    )
    mentions = [(symbols.names[row], printable(objects[file].name), defines) for row, file, defines in rows]
    return sorted(mentions, key=lambda mention: mention[0])


def cross_references(sections: InputSections, symbols: GlobalSymbols) -> Iterator[str]:
    yield from ("", "Cross Reference Table", "", f"{'Symbol':49} File")
    last = None
    for name, label, _ in _mentions(sections, symbols, np.arange(symbols.local)):
        yield f"{readable_name(name) if name != last else '':49} {label}"
        last = name


def _memory_usage(layout: Layout) -> Iterator[str]:
    yield "Memory region         Used Size  Region Size  %age Used"
    for name, region in layout.regions.items():
        used = region.current - region.origin
        share = used / max(region.length, 1)
        yield f"{printable(name):>16}: {_size(used):>13} {_size(region.length):>12} {share:10.2%}"


def _size(count: int) -> str:
    for shift, unit in ((30, "GB"), (20, "MB"), (10, "KB")):
        if count and not count % (1 << shift):
            return f"{count >> shift} {unit}"
    return f"{count} B"


def _collected_sections(sections: InputSections, collected: Mask) -> Iterator[str]:
    for member in np.flatnonzero(collected & (sections.size[: len(collected)] > 0)).tolist():
        yield f"removing unused section {printable(sections.place(member))}"


def _folded_sections(sections: InputSections) -> Iterator[str]:
    folded, last = np.flatnonzero(sections.folded_into), None
    for leader, member in sorted(rows_of(sections.folded_into[folded], folded)):
        if leader != last:
            yield f"selected section {printable(sections.place(leader))}"
        yield f"  removing identical section {printable(sections.place(member))}"
        last = leader
