"""What each reference should reach, and what else would be equivalent."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.arch.align import NOP
from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, Mask, find_sorted, is_any
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import ABSOLUTE
from larch_relax.inspect.linked.emulator import follow_plt
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locations import Locations
from larch_relax.inspect.linked.merged import compare_pieces
from larch_relax.inspect.linked.symbol_map import SymbolMap
from larch_relax.inspect.linked.values import PLAIN, Kind, RuntimeValue
from larch_relax.objects.branches import is_branch
from larch_relax.objects.model import Objects
from larch_relax.objects.sites import Sites

_MAX_CANDIDATES = 256


def locally_bound(objects: Objects, symbol_map: SymbolMap) -> Mask:
    """Symbols whose address follows from their input section: locals, and globals that were stripped."""
    symbols = objects.symbols
    is_strong = (symbols.binding == elf.STB_GLOBAL) & (objects.groups[np.maximum(symbols.section, 0)] == 0)
    is_strong[np.fromiter(symbol_map.candidates, np.int64)] = False
    is_local: Mask = (symbols.section > 0) & ((symbols.binding == elf.STB_LOCAL) | is_strong)
    return is_local


class Targets:
    def __init__(
        self, objects: Objects, image: Image, symbol_map: SymbolMap, locations: Locations, sites: Sites
    ) -> None:
        self.objects = objects
        self.image = image
        self.symbol_map = symbol_map
        self.locations = locations
        self.sites = sites
        self._equivalent: dict[tuple[int, int, RuntimeValue], bool] = {}
        self.is_local = locally_bound(objects, symbol_map)
        symbols, linked = objects.symbols, symbol_map.symbols
        first = np.zeros(len(symbols), np.int64)
        first[list(symbol_map.candidates)] = [found[0] for found in symbol_map.candidates.values()]
        first *= symbols.binding != elf.STB_LOCAL
        is_absolute = ((symbols.section == ABSOLUTE) & (first == 0)) | (np.arange(len(symbols)) == 0)
        self._known = is_absolute | (linked.section[first] != 0)
        self._addresses = np.where(is_absolute, symbols.value, symbol_map.addresses[first])
        self.is_ifunc = (symbols.type == elf.STT_GNU_IFUNC) | (linked.type[first] == elf.STT_GNU_IFUNC)
        self.is_function = (
            self.is_ifunc | (symbols.type == elf.STT_FUNC) | (linked.type[first] == elf.STT_FUNC)
        )
        self.is_tls = np.where(first > 0, linked.type[first], symbols.type) == elf.STT_TLS
        self.is_unique = (linked.binding[first] == elf.STB_GNU_UNIQUE) & (first > 0)
        self.is_imported = (first > 0) & (linked.section[first] == 0)
        self.is_missing = (symbols.binding == elf.STB_WEAK) & (symbols.section == 0) & ~self._known
        # Linkers also call some of their own symbols absolute, although those move with the program.
        self.may_be_fixed = is_absolute | (linked.section[first] == ABSOLUTE) | self.is_missing
        self.is_fixed = (self.may_be_fixed & (symbols.section == ABSOLUTE)) | is_absolute

    def at(self, locations: Locations) -> "Targets":
        """The same symbols, once more sections have been placed."""
        targets = copy(self)
        targets.locations, targets._equivalent = locations, {}
        return targets

    def addresses(self, rows: Column) -> tuple[Mask, Column]:
        """Whether the address of each relocation's target is known, and what it is."""
        symbol, addend = self.objects.relocations.symbol[rows], self.objects.relocations.addend[rows]
        position, beyond = self.objects.target_places(rows)
        located, is_local = self.locations.of(position), self.is_local[symbol]
        ambiguous = np.flatnonzero(
            located.stored & (find_sorted(self.sites.padding_after_tls(), position) >= 0)
        )
        located.known[ambiguous] = self.image.words(located.byte[ambiguous]) != NOP
        inside = np.flatnonzero(is_local & ~located.known)
        jumps = inside[
            is_branch(self.objects.relocations.type[rows[inside]]) & (find_sorted(ambiguous, inside) < 0)
        ]
        landings = self.locations.landings(self.sites, position[jumps])
        located.known[jumps], located.address[jumps] = landings.known, landings.address
        address = np.where(is_local, located.address + beyond, self._addresses[symbol] + addend)
        return np.where(is_local, located.known, self._known[symbol]), self.image.wrap(address)

    def compare(self, rows: Column, kinds: Column, numbers: Column) -> tuple[Mask, Column, Mask]:
        """As `addresses`, and also which of the values are plainly the target."""
        objects, symbol = self.objects, self.objects.relocations.symbol[rows]
        known, address = self.addresses(rows)
        is_narrow = objects.relocations.type[rows] == r.ABS_32.number
        is_there = known & ((numbers == address) | (is_narrow & (sign_extend(numbers, 32) == address)))
        is_plain = is_any(kinds, *PLAIN)
        is_there &= is_plain & ~(self.is_ifunc[symbol] & objects.is_alloc(rows))
        merged = np.flatnonzero((objects.merged[objects.symbols.section] & self.is_local)[symbol] & is_plain)
        known[merged], is_there[merged] = compare_pieces(objects, self.image, rows[merged], numbers[merged])
        return known, address, is_there

    def survives_rebase(self, symbols: Column, kinds: Column) -> Mask:
        """Whether an address would still be right with the program loaded somewhere else."""
        stays = (kinds == Kind.CONSTANT) & (self.may_be_fixed[symbols] | (not self.image.is_pic))
        moves = (kinds == Kind.ADDRESS) & ~(self.is_fixed[symbols] & self.image.is_pic)
        is_right: Mask = stays | moves | (kinds == Kind.NUMBER)
        return is_right

    def is_equivalent(self, row: int, reached: RuntimeValue) -> bool:
        """Whether it reaches the target indirectly: by a dynamic relocation, the PLT or a resolver."""
        relocations = self.objects.relocations
        key = (int(relocations.symbol[row]), int(relocations.addend[row]), reached)
        if key not in self._equivalent:
            ways = {reached, follow_plt(self.image, reached)}
            ways = {value._replace(kind=Kind.NUMBER) if value.kind in PLAIN else value for value in ways}
            self._equivalent[key] = any(value in ways for value in self._equivalents(row))
        return self._equivalent[key]

    def _equivalents(self, row: int) -> Iterator[RuntimeValue]:
        objects, symbol_map, image = self.objects, self.symbol_map, self.image
        symbol, addend = int(objects.relocations.symbol[row]), int(objects.relocations.addend[row])
        if objects.symbols.section[symbol] > 0 and (self.is_local[symbol] or self.is_ifunc[symbol]):
            position, beyond = objects.target_places(np.array([row]))
            located = self.locations.of(position)
            kind = Kind.RESOLVED if objects.symbols.type[symbol] == elf.STT_GNU_IFUNC else Kind.NUMBER
            if located.known[0]:
                yield RuntimeValue(kind, image.wrap(int((located.address + beyond)[0])))
        is_local = objects.symbols.binding[symbol] == elf.STB_LOCAL
        if is_local and not self.is_ifunc[symbol]:
            return
        names = self._names_for(symbol)
        yield from (RuntimeValue(Kind.SYMBOL, addend, name) for name in names)
        copies = [self.image.copies[name] for name in names if name in self.image.copies]
        yield from (RuntimeValue(Kind.NUMBER, image.wrap(address + addend)) for address in copies)
        for found in [found for name in names for found in symbol_map.named(name)[:_MAX_CANDIDATES]]:
            address = int(symbol_map.addresses[found])
            if symbol_map.symbols.type[found] == elf.STT_GNU_IFUNC and symbol_map.symbols.section[found]:
                yield RuntimeValue(Kind.RESOLVED, address)
            elif address or symbol_map.symbols.section[found]:
                yield RuntimeValue(Kind.NUMBER, image.wrap(address + addend))
            # The symbol may stand at the canonical PLT entry of an IFUNC.
            behind = follow_plt(image, RuntimeValue(Kind.NUMBER, address))
            if behind.kind is Kind.RESOLVED and not addend:
                yield behind

    def _names_for(self, symbol: int) -> list[bytes]:
        """Its own, without a version, and what `--wrap` may have turned it into."""
        name = self.objects.symbols.name_of(symbol).partition(b"@")[0]
        return [name, b"__wrap_" + name, name.removeprefix(b"__real_")]

    @cached_property
    def symbol_addresses(self) -> set[int]:
        """Those of the image's functions and variables."""
        is_named = self.symbol_map.symbols.type != elf.STT_NOTYPE
        return set(self.symbol_map.addresses[is_named].tolist())
