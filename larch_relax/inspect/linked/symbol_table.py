"""Whether the image's symbol table agrees with where the bytes are."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Column, mask_of, row_count, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import as_text
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locate.placement import Placement
from larch_relax.inspect.linked.symbol_map import SymbolMap
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.findings import Finding

_LEAST_TELLING_SIZE = 16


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


def start_stop_findings(targets: Targets, placement: Placement) -> Iterator[Finding]:
    """`__start_NAME` and `__stop_NAME` enclose every input section of that name."""
    objects, symbols = targets.objects, targets.objects.symbols
    undefined = np.flatnonzero((symbols.section == 0) & (symbols.binding != elf.STB_LOCAL))
    names = set(symbols.names(undefined))
    wanted = {name[8:] for name in names if name.startswith(b"__start_") and b"__stop_" + name[8:] in names}
    if not wanted:
        return
    is_candidate = objects.named(*wanted) & (objects.sections.size > 0) & (objects.groups == 0)
    for section in np.flatnonzero(is_candidate).tolist():
        name, walk = objects.section_names[section], placement.walks.get(section)
        start, stop = (targets.symbol_map.address_of(prefix + name) for prefix in (b"__start_", b"__stop_"))
        if start is None or stop is None:
            continue
        if walk and placement.live[section]:
            is_outside = not start <= walk.spans[0].address < stop
        else:
            is_outside = start == stop and _is_somewhere(targets, section)
        if is_outside:
            bounds = f"{hex_address(start)} and {hex_address(stop)}"
            message = f"the section is not between its __start_ and __stop_ symbols, {bounds}"
            yield objects.finding("wrong-symbol", section, 0, message)


def _is_somewhere(targets: Targets, section: int) -> bool:
    """Whether the bytes of a section that nothing refers to are in the image, and in no other input."""
    objects, image = targets.objects, targets.image
    start, size = int(objects.bases[section]), int(objects.sections.size[section])
    contents = objects.data[start : start + size].tobytes()
    is_telling = size >= _LEAST_TELLING_SIZE and any(contents) and targets.symbol_map.has_all_objects
    if not is_telling or objects.data.tobytes().count(contents) != 1:
        return False
    is_data = (image.sections.type == elf.SHT_PROGBITS) & image.sections.flagged(elf.SHF_ALLOC)
    return any(
        image.bytes.find(contents, at, at + count) >= 0
        for at, count in rows_of(image.starts, image.sizes, where=is_data)
    )


def dynamic_symbol_findings(image: Image, symbol_map: SymbolMap) -> Iterator[Finding]:
    """`.dynsym` agrees with `.symtab`, which was compared with the objects."""
    dynamic, linked, index = (
        image.file.dynamic_symbols,
        symbol_map.symbols,
        image.file.find_section(elf.SHT_DYNSYM),
    )
    is_local = dynamic.binding == elf.STB_LOCAL
    if index and (is_local != (np.arange(len(dynamic)) < image.sections.info[index])).any():
        yield image.finding("wrong-symbol", index, "its local symbols are not those before sh_info")
    is_defined = ~is_local & (dynamic.section > 0)
    details = rows_of(dynamic.value, dynamic.size, dynamic.type, where=is_defined)
    values, sizes = linked.value, linked.size
    for name, (value, size, kind) in zip(dynamic.names(is_defined), details, strict=True):
        # A linker may export an IFUNC as its PLT entry.
        rows = [
            row
            for row in symbol_map.globals_named(name)
            if linked.type[row] == kind and linked.section[row] > 0
        ]
        if rows and not any(values[row] == value and sizes[row] == size for row in rows):
            message = f"{as_text(name)} has another address or size than in the symbol table"
            yield image.finding("wrong-symbol", index, message)
