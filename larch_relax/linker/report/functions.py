"""Cutting code into functions or, where it declares none, at its labels.

A function runs up to the next, and the NOPs in front of it are its own, so the sizes add up to the sections'.
"""

import numpy as np

from larch_relax.columns import (
    Column,
    Mask,
    distinct,
    find_sorted,
    join,
    join_tables,
    mask_of,
    rows_of,
    spans,
    starts_of,
    take,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import as_text
from larch_relax.inspect.report.tables import NO_FUNCTION
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import entry_names
from larch_relax.linker.symbols.table import GlobalSymbols, named_local_keys
from larch_relax.tuples import NamedTuple


class Nops(NamedTuple):
    """What each alignment reserves, by section."""

    section: Column
    offset: Column
    length: Column

    def with_folded(self, sections: InputSections) -> "Nops":
        """A section that --icf folded has its NOPs where its copy has them."""
        folded = np.flatnonzero(sections.folded_into)
        first, last = (
            np.searchsorted(self.section, sections.folded_into[folded], side) for side in ("left", "right")
        )
        copied = take(self, spans(first, last - first))._replace(section=np.repeat(folded, last - first))
        return join_tables(Nops, [self, copied])


class _Labels(NamedTuple):
    names: list[str]
    section: Column
    offset: Column
    is_local: Mask


class Functions:
    """A *key* is an offset in the sections `code`, laid end to end with a byte between them."""

    def __init__(self, sections: InputSections, symbols: GlobalSymbols, code: Column, nops: Nops) -> None:
        bases = starts_of(sections.size[code] + 1)
        self._base, self._size = np.full(len(sections), -1), sections.size
        self._base[code] = bases
        labels = _find_labels(sections, symbols, self._base >= 0)
        label_keys = self._key(labels.section, labels.offset)
        keys = distinct(join([bases, label_keys]))
        section = code[np.searchsorted(bases, keys, "right") - 1]

        nops = nops.with_folded(sections)
        starts, nop_keys = keys.copy(), self._key(nops.section, nops.offset)
        np.minimum.at(starts, np.searchsorted(keys, nop_keys + nops.length, "right") - 1, nop_keys)
        starts = np.minimum.accumulate(starts[::-1])[::-1]
        ends = np.minimum(np.append(starts[1:], 1 << 62), self._key(section, sections.size[section]))
        rows = (ends > starts) | mask_of(len(keys), np.searchsorted(keys, label_keys))

        self._keys, self.section, self.size = keys[rows], section[rows], (ends - starts)[rows]
        self.offset = self._keys - self._base[self.section]
        owners = self.at(nops.section, nops.offset + nops.length)
        self.reserved = np.bincount(owners, nops.length, len(self._keys)).astype(np.int64)
        self.names, self.aliases = _name(len(self._keys), np.searchsorted(self._keys, label_keys), labels)

    def _key(self, sections: Column, offsets: Column) -> Column:
        keys: Column = self._base[sections] + np.clip(offsets, 0, self._size[sections])
        return keys

    def at(self, sections: Column, offsets: Column) -> Column:
        """The function around each place, which must be in code."""
        return np.searchsorted(self._keys, self._key(sections, offsets), "right") - 1

    def starting_at(self, sections: Column, offsets: Column) -> Column:
        """Or -1."""
        is_inside = (self._base[sections] >= 0) & (offsets >= 0) & (offsets <= self._size[sections])
        return np.where(is_inside, find_sorted(self._keys, self._key(sections, offsets)), -1)


def _find_labels(sections: InputSections, symbols: GlobalSymbols, is_code: Mask) -> _Labels:
    entries = symbols.local_entries(sections, named_local_keys(sections, symbols))
    names = [*entry_names(sections, entries), *symbols.names]
    section = join([entries.section, _sections_before_folding(sections, symbols)])
    offset = join([entries.record["st_value"].astype(np.int64), symbols.value[:-1]])
    kind = join([entries.record["st_info"] & 0xF, symbols.type[:-1]])
    is_function = (kind == elf.STT_FUNC) | (kind == elf.STT_GNU_IFUNC)
    is_label = (kind == elf.STT_NOTYPE) & ~mask_of(len(sections), section[is_function])[section]
    rows = np.flatnonzero(is_code[section] & (is_function | is_label))
    spelled = [as_text(names[row]) for row in rows.tolist()]
    return _Labels(spelled, section[rows], offset[rows], is_local=rows < len(entries.section))


def _sections_before_folding(sections: InputSections, symbols: GlobalSymbols) -> Column:
    """Of the global symbols. --icf has moved them to the copy that it keeps."""
    now = symbols.section[:-1]
    defined_in = np.append(symbols.entries.section, 0).take(symbols.winner[: len(now)], mode="clip")
    return np.where((sections.folded_into[defined_in] == now) & (now > 0), defined_in, now)


def _name(count: int, functions: Column, labels: _Labels) -> tuple[list[str], list[list[str]]]:
    """Gives each function's last name in the symbol tables, and all its names with the best known first."""
    last = [NO_FUNCTION] * count
    ranked: list[list[tuple[bool, int, int, str]]] = [[] for _ in last]
    for name, (function, is_local) in zip(labels.names, rows_of(functions, labels.is_local), strict=True):
        last[function] = name
        ranked[function].append((is_local, len(name) - len(name.lstrip("_")), len(name), name))
    return last, [list(dict.fromkeys(rank[-1] for rank in sorted(own))) or [NO_FUNCTION] for own in ranked]
