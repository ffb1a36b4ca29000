"""The order of the input sections that one rule of the script takes. Nothing else reorders them.

It is that of the command line, unless the script or --sort-section sorts them, or they have SHF_LINK_ORDER.
"""

from collections.abc import Callable

import numpy as np

from larch_relax.columns import Column, join
from larch_relax.elf import constants as elf
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.script.syntax import SectionPattern
from larch_relax.linker.section_ids import NO_FILE

_LOWEST_PRIORITY = 65536


class Sorter:
    def __init__(self, options: Options, sections: InputSections) -> None:
        self.extra_key, self.sections = options.sort_section, sections
        self.file_of: list[int] = sections.file.tolist()
        self.key_functions: dict[str, Callable[[int], bytes | int]] = {
            "name": sections.names.__getitem__,
            "alignment": lambda section: -int(sections.align[section]),
            "priority": lambda section: _init_priority(sections.names[section]),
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


def in_link_order(sections: InputSections, runs: list[Column]) -> list[Column]:
    """Sections with SHF_LINK_ORDER stand in the order of the sections that they describe."""
    follows = sections.flagged(elf.SHF_LINK_ORDER)
    if not follows.any():
        return runs
    placed = join(runs)
    rank = np.full(len(sections), len(placed))
    rank[placed] = np.arange(len(placed))

    def ordered(run: Column) -> Column:
        return run[np.argsort(rank[sections.in_same_file(run, sections.link[run])], kind="stable")]

    return [ordered(run) if len(run) > 1 and follows[run].all() else run for run in runs]
