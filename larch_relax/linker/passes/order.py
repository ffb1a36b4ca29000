"""The order of the input sections that one rule of the script takes. Nothing else reorders them.

It is that of the command line, unless the script or --sort-section sorts them, an ordering file lists them,
or they have SHF_LINK_ORDER.
"""

from collections.abc import Callable, Sequence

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
        self.file_of: Sequence[int] = sections.file.data
        self.key_functions: dict[str, Callable[[int], bytes | int | tuple[int, bytes]]] = {
            "name": sections.names.__getitem__,
            "alignment": lambda section: -int(sections.align[section]),
            "priority": lambda section: (_init_priority(sections.names[section]), sections.names[section]),
        }

    def keys_of(self, pattern: SectionPattern) -> tuple[str, ...]:
        if self.extra_key and "none" not in pattern.sort_keys and pattern.glob not in (b".init", b".fini"):
            return (*pattern.sort_keys, self.extra_key)
        return pattern.sort_keys

    def by_section(self, matched: set[int], keys: tuple[str, ...]) -> list[int]:
        # A file's common symbols go with its sections, though their ids come last.
        ordered = sorted(sorted(matched), key=self.file_of.__getitem__)
        for key in reversed(("name",) if keys == ("reverse",) else keys):
            if key in self.key_functions:
                ordered.sort(key=self.key_functions[key], reverse="reverse" in keys)
        return ordered

    def by_file(self, matched: list[int], keys: tuple[str, ...]) -> list[int]:
        return (
            sorted(matched, key=self._file_name, reverse="reverse" in keys)
            if set(keys) - {"none"}
            else matched
        )

    def _file_name(self, section: int) -> tuple[str, str]:
        if self.file_of[section] == NO_FILE:
            return "", ""
        file = self.sections.objects[self.file_of[section]]
        return file.archive or file.member, file.member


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
