"""Whether the image's symbol table agrees with where the bytes are."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, mask_of
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import each_row
from larch_relax.inspect.findings import Finding
from larch_relax.inspect.linked.placing import Placement
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import hex_address


def symbol_findings(targets: Targets, placement: Placement) -> Iterator[Finding]:
    objects, matches, symbols = targets.objects, targets.matches, targets.objects.symbols
    rows = _checkable_symbols(targets, placement)
    section, value, size = symbols.section[rows], symbols.value[rows], symbols.size[rows]
    base, start, end = (targets.locations.of(objects.bases[section] + at) for at in (0, value, value + size))
    is_sized = end.known & (size > 0) & (size <= objects.sections.size[section] - value)
    details = each_row(
        rows, section, base.address, start.address, end.address - start.address, is_sized, where=start.known
    )
    for row, index, section_start, address, length, has_length in details:
        candidates = matches.candidates[row]
        found = next((symbol for symbol in candidates if matches.addresses[symbol] == address), candidates[0])
        linked_address, linked_length = int(matches.addresses[found]), matches.symbols.size[found]
        # A script or an option can give a name to something else altogether.
        is_this_one = (
            row in matches.scoped or 0 <= linked_address - section_start < objects.sections.size[index]
        )
        if matches.symbols.section[found] <= 0 or not is_this_one:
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
    objects, matches, symbols = targets.objects, targets.matches, targets.objects.symbols
    sound = [section for section, walk in placement.walks.items() if not walk.mismatches]
    is_sound = (
        mask_of(len(objects.sections), sound) & placement.trusted & objects.sections.flagged(elf.SHF_ALLOC)
    )
    section = np.maximum(symbols.section, 0)
    is_own = (symbols.binding == elf.STB_GLOBAL) | mask_of(len(symbols), list(matches.scoped))
    is_inside = (symbols.value >= 0) & (symbols.value <= objects.sections.size[section])
    is_matched = mask_of(len(symbols), list(matches.candidates))
    return np.flatnonzero(is_sound[section] & is_own & is_inside & is_matched & ~targets.is_ifunc)
