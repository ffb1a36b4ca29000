"""Whether the image's symbol table agrees with where the bytes are."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, mask_of, row_count, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.locate.placement import Placement
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.findings import Finding


def symbol_findings(targets: Targets, placement: Placement) -> Iterator[Finding]:
    objects, symbol_map, symbols = targets.objects, targets.symbol_map, targets.objects.symbols
    rows = _checkable_symbols(targets, placement)
    section, value, size = symbols.section[rows], symbols.value[rows], symbols.size[rows]
    base, start, end = (targets.locations.of(objects.bases[section] + at) for at in (0, value, value + size))
    is_sized = end.known & (size > 0) & (size <= objects.sections.size[section] - value)
    details = rows_of(
        rows, section, base.address, start.address, end.address - start.address, is_sized, where=start.known
    )
    for row, index, section_start, address, length, has_length in details:
        candidates = symbol_map.candidates[row]
        found = next(
            (symbol for symbol in candidates if symbol_map.addresses[symbol] == address), candidates[0]
        )
        linked_address, linked_length = int(symbol_map.addresses[found]), symbol_map.symbols.size[found]
        # A script or an option can give a name to something else altogether.
        is_this_one = (
            row in symbol_map.scoped or 0 <= linked_address - section_start < objects.sections.size[index]
        )
        if symbol_map.symbols.section[found] <= 0 or not is_this_one:
            continue
        if linked_address != address:
            fault = f"is here, but the symbol table says {hex_address(linked_address)}"
        elif has_length and linked_length != length:
            fault = f"is {length} bytes long, but the symbol table says {linked_length}"
        else:
            continue
        finding = objects.finding(
            "wrong-symbol", index, int(symbols.value[row]), f"{objects.symbol_name(row)} {fault}"
        )
        yield finding.at(address)


def _checkable_symbols(targets: Targets, placement: Placement) -> Column:
    """Strong and local symbols, in loaded sections that were found as they should be."""
    objects, symbol_map, symbols = targets.objects, targets.symbol_map, targets.objects.symbols
    sound = [section for section, walk in placement.walks.items() if not walk.mismatches]
    is_sound = (
        mask_of(row_count(objects.sections), sound) & placement.live & objects.sections.flagged(elf.SHF_ALLOC)
    )
    section = np.maximum(symbols.section, 0)
    is_own = (symbols.binding == elf.STB_GLOBAL) | mask_of(len(symbols), list(symbol_map.scoped))
    is_inside = (symbols.value >= 0) & (symbols.value <= objects.sections.size[section])
    is_matched = mask_of(len(symbols), list(symbol_map.candidates))
    return np.flatnonzero(is_sound[section] & is_own & is_inside & is_matched & ~targets.is_ifunc)
