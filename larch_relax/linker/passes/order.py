"""The order of the input sections that one rule of the script takes. Nothing else reorders them.

It is that of the command line, unless the script or --sort-section sorts them, an ordering file lists them,
or they have SHF_LINK_ORDER.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from larch_relax.columns import Column, Lists, column, join, take
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.input.symbols import entry_names
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import SectionPattern
from larch_relax.linker.section_ids import NO_FILE
from larch_relax.linker.symbols.table import GlobalSymbols, named_local_keys

UNRANKED = 1 << 62
_LOWEST_PRIORITY = 65536


class Sorter:
    def __init__(self, options: Options, sections: InputSections) -> None:
        self.extra_key, self.sections = options.sort_section, sections

    def keys_of(self, pattern: SectionPattern) -> tuple[str, ...]:
        if self.extra_key and "none" not in pattern.sort_keys and pattern.glob not in (b".init", b".fini"):
            return (*pattern.sort_keys, self.extra_key)
        return pattern.sort_keys

    def by_section(self, matched: Column, keys: tuple[str, ...]) -> Column:
        if len(matched) == 1:
            return matched
        # A file's common symbols go with its sections, though their ids come last.
        ordered = np.sort(matched)
        ordered = ordered[self.sections.file[ordered].argsort(kind="stable")]
        for key in reversed(("name",) if keys == ("reverse",) else keys):
            if key in ("name", "alignment", "priority"):
                ordered = _sorted(ordered, self._values(key, ordered), "reverse" in keys)
        return ordered

    def by_file(self, matched: Column, keys: tuple[str, ...]) -> Column:
        if not keys or set(keys) == {"none"}:
            return matched
        return _sorted(
            matched, list(map(self._file_name, self.sections.file[matched].data)), "reverse" in keys
        )

    def _values(self, key: str, ids: Column) -> Sequence[Any]:
        if key == "alignment":
            return (-self.sections.align[ids]).data
        names = self.sections.names.take(ids)
        return list(names) if key == "name" else [(_init_priority(name), name) for name in names]

    def _file_name(self, number: int) -> tuple[str, str]:
        if number == NO_FILE:
            return "", ""
        file = self.sections.objects[number]
        return file.archive or file.member, file.member


def _sorted(ids: Column, values: Sequence[Any], reverse: bool) -> Column:
    return ids[sorted(range(len(ids)), key=values.__getitem__, reverse=reverse)]


def _init_priority(name: bytes) -> int:
    stem, _, digits = name.rpartition(b".")
    if not digits.isdigit() or len(digits) > 9:
        return _LOWEST_PRIORITY
    return 65535 - int(digits) if stem in (b".ctors", b".dtors") else int(digits)


def in_link_order(sections: InputSections, runs: Lists) -> Lists:
    """Sections with SHF_LINK_ORDER come last, in the order of the sections that they describe."""
    followers = sections.followers
    if not len(followers):
        return runs
    placed = runs.items
    rank = np.full(len(sections), len(placed))
    rank[placed] = np.arange(len(placed))
    key = np.full(len(sections), -1)
    key[followers] = rank[sections.in_same_file(followers, sections.link[followers])]
    return Lists(placed[np.lexsort((key[placed], runs.owners))], runs.counts)


def rank_sections(
    options: Options, sections: InputSections, symbols: GlobalSymbols, names: list[bytes], globs: list[bytes]
) -> tuple[Column, list[Diagnostic]]:
    """Each section's place in the ordering files, or UNRANKED. Symbols go before section names."""
    rank, first_line = (
        np.full(len(sections), UNRANKED),
        {name: n for n, name in reversed([*enumerate(names)])},
    )
    for number, glob in reversed([*enumerate(globs, start=len(names))]):
        rank[sections.name_index.matching(glob)] = number
    found: list[tuple[bytes, int]] = []
    if names:
        entries = symbols.local_entries(sections, named_local_keys(sections, symbols))
        entries = take(entries, entries.record["st_info"] & 0xF != elf.STT_SECTION)
        homes = join([entries.section, symbols.section[:-1]])
        is_placed = (sections.live & ~sections.is_synthetic)[homes].tolist()
        every = zip([*entry_names(sections, entries), *symbols.names], homes.tolist(), is_placed, strict=True)
        found = [(name, home) for name, home, placed in every if placed and name in first_line]
        np.minimum.at(
            rank, column([home for _, home in found]), column([first_line[name] for name, _ in found])
        )
    # The order of these is what the program does.
    is_fixed = sections.named(b".init", b".fini", b".eh_frame") | sections.flagged(elf.SHF_LINK_ORDER)
    is_fixed |= sections.named_like(b".init_array", b".fini_array", b".preinit_array", b".ctors", b".dtors")
    rank[is_fixed] = UNRANKED
    known = {name for name, _ in found}
    return rank, [
        Diagnostic(
            str(options.symbol_ordering_file), f"no section defines `{decode_name(name)}`", (), "warning"
        )
        for name in dict.fromkeys(names)
        if name not in known and options.warn_symbol_ordering
    ]


def in_ranked_order(options: Options, runs: list[Column], rank: Column) -> list[Column]:
    """For the runs of one output section. A user's script may count on what each of its rules takes."""
    if runs and not options.has_layout_script:
        ranked = join(run[rank[run] < UNRANKED] for run in runs)
        runs = [run[rank[run] == UNRANKED] for run in runs]
        runs[0] = join([ranked, runs[0]])
    return [run[np.argsort(rank[run], kind="stable")] for run in runs]


def orphans_in_ranked_order(sections: InputSections, orphans: Column, rank: Column) -> Column:
    """Sections of one name trade places, so that the output sections stay in their order."""
    numbers: dict[bytes, int] = {}
    name = column([numbers.setdefault(sections.names[section], len(numbers)) for section in orphans.tolist()])
    ordered = orphans.copy()
    ordered[np.argsort(name, kind="stable")] = orphans[np.lexsort((rank[orphans], name))]
    return ordered
