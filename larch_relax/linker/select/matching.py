"""Which rule of the script takes each input section, and in what order."""

import os
from collections.abc import Callable
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, column, join, mask_of
from larch_relax.elf import constants as elf
from larch_relax.linker.resolve.globs import NameIndex, matches
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import NO_FILE
from larch_relax.linker.script.syntax import DISCARD, InputRule, SectionDescription, SectionPattern, Statement

_LOWEST_PRIORITY = 65536


class Matched(NamedTuple):
    description: SectionDescription
    runs: list[Column]
    """The sections of each of its input rules."""


class Matching(NamedTuple):
    statements: list[Statement | Matched]
    """The script without /DISCARD/, and without the descriptions whose constraint fails."""
    orphans: Column
    kept: Mask
    discarded: Mask

    def placed_in(self, *names: bytes) -> Column:
        chosen = (
            item for item in self.statements if isinstance(item, Matched) and item.description.name in names
        )
        return join(run for item in chosen for run in item.runs)


def match_sections(program: Program) -> Matching:
    matcher, count = _Matcher(program), len(program.sections)
    statements: list[Statement | Matched | None] = list(program.statements)
    descriptions = [(n, item) for n, item in enumerate(statements) if isinstance(item, SectionDescription)]
    kept, discarded = [], []
    for number, description in sorted(descriptions, key=lambda pair: not pair[1].inserted):
        rules = [item for item in description.body if isinstance(item, InputRule)]
        runs = [column(matcher.take(rule)) for rule in rules]
        statements[number] = None
        if description.name == DISCARD:
            discarded += runs
        elif matcher.meets(description.constraint, runs):
            statements[number] = Matched(description, runs)
            kept += [run for rule, run in zip(rules, runs, strict=True) if rule.keep]
    orphans = np.flatnonzero(matcher.free)
    if program.options.orphan_handling == "discard":
        discarded.append(orphans[program.sections.file[orphans] != NO_FILE])
    remaining = [item for item in statements if item is not None]
    return Matching(remaining, orphans, mask_of(count, join(kept)), mask_of(count, join(discarded)))


class _Matcher:
    def __init__(self, program: Program) -> None:
        self.sections = program.sections
        self.options = program.options
        self.file_of: list[int] = self.sections.file.tolist()
        # Under -r a group stays whole, so that the final link can still drop it.
        grouped = (program.groups.group_of >= 0) & program.options.relocatable
        self.free: list[bool] = program.wanted.tolist()
        self.grouped = frozenset(np.flatnonzero(grouped).tolist())
        self.files_matching = cache(self._files_matching)

    def take(self, rule: InputRule) -> list[int]:
        taken: list[int] = []
        for keys, patterns in groupby(rule.sections, key=self._sort_keys):
            found = sorted({index for pattern in patterns for index in self._candidates(rule, pattern)})
            # A file's common symbols go with its sections, though their rows come last.
            found.sort(key=self.file_of.__getitem__)
            for key in reversed(("name",) if keys == ("reverse",) else keys):
                if key in self._sorters:
                    found.sort(key=self._sorters[key], reverse="reverse" in keys)
            for index in found:
                self.free[index] = False
            taken += found
        if set(rule.files.sort_keys) - {"none"}:
            taken.sort(key=self._file_name, reverse="reverse" in rule.files.sort_keys)
        return taken

    def meets(self, constraint: str, runs: list[Column]) -> bool:
        """Gives the sections back if they fail ONLY_IF_RO or ONLY_IF_RW."""
        if not constraint.startswith("ONLY_IF"):
            return True
        members = join(runs)
        if (self.sections.flags[members] & elf.SHF_WRITE).any() == (constraint == "ONLY_IF_RW"):
            return True
        for index in members.tolist():
            self.free[index] = True
        return False

    def _sort_keys(self, pattern: SectionPattern) -> tuple[str, ...]:
        extra = self.options.sort_section
        if extra and "none" not in pattern.sort_keys and pattern.glob not in (b".init", b".fini"):
            return (*pattern.sort_keys, extra)
        return pattern.sort_keys

    @cached_property
    def _sorters(self) -> dict[str, Callable[[int], bytes | int]]:
        names = self.sections.names
        return {
            "name": names.__getitem__,
            "alignment": lambda index: -int(self.sections.align[index]),
            "priority": lambda index: _priority(names[index]),
        }

    def _file_name(self, index: int) -> tuple[str, str]:
        if self.file_of[index] == NO_FILE:
            return "", ""
        origin = self.sections.objects[self.file_of[index]].origin
        return origin.archive or origin.name, origin.name

    def _candidates(self, rule: InputRule, pattern: SectionPattern) -> list[int]:
        free, sections = self.free, self.sections
        if rule.files.glob == b"*":
            names = sections.name_index.matching(pattern.glob)
            found = [index for name in names for index in sections.by_name[name] if free[index]]
        else:
            files = self.files_matching(rule.files.glob)
            owned = (index for file in files for index in self._sections_of_file[file])
            found = [index for index in owned if free[index] and matches(sections.names[index], pattern.glob)]
        for glob in (*rule.files.excluded_files, *pattern.excluded_files) if found else ():
            excluded = self.files_matching(glob, or_archive=True)
            found = [index for index in found if self.file_of[index] not in excluded]
        if tested := rule.required_flags | rule.forbidden_flags:
            found = [index for index in found if sections.flags[index] & tested == rule.required_flags]
        return [index for index in found if index not in self.grouped] if self.grouped else found

    @cached_property
    def _sections_of_file(self) -> list[list[int]]:
        owned: list[list[int]] = [[] for _ in range(len(self.sections.objects) + 1)]
        for index in np.flatnonzero(self.sections.has_contents).tolist():
            owned[self.file_of[index]].append(index)
        return owned

    @cached_property
    def _file_indexes(self) -> list[tuple[NameIndex, dict[bytes, list[int]]]]:
        """By the file's own name, and by that of its archive, which is empty for a loose file."""
        indexes = []
        for attribute in ("name", "archive"):
            files: dict[bytes, list[int]] = {}
            for number, file in enumerate(self.sections.objects):
                files.setdefault(os.fsencode(getattr(file.origin, attribute)), []).append(number)
            indexes.append((NameIndex(files), files))
        return indexes

    def _files_matching(self, glob: bytes, *, or_archive: bool = False) -> set[int]:
        def find(part: int, pattern: bytes) -> set[int]:
            index, files = self._file_indexes[part]
            return {file for name in index.matching(pattern) if name or not pattern for file in files[name]}

        archive, colon, member = glob.partition(b":")
        if colon:
            return find(1, archive) & find(0, member or b"*")
        return find(0, glob) | (find(1, glob) if or_archive or b"*" not in glob else set())


def _priority(name: bytes) -> int:
    stem, _, digits = name.rpartition(b".")
    if not digits.isdigit() or len(digits) > 9:
        return _LOWEST_PRIORITY
    return 65535 - int(digits) if stem in (b".ctors", b".dtors") else int(digits)
