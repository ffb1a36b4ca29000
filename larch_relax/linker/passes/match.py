"""Which rule of the script takes each input section."""

from collections.abc import Callable
from functools import cache, cached_property
from itertools import chain, groupby
from operator import attrgetter

import numpy as np

from larch_relax.columns import (
    NO_ROWS,
    Column,
    Lists,
    Mask,
    column,
    flatnonzero,
    join,
    mask_of,
    rows_of,
    unsigned,
)
from larch_relax.elf import constants as elf
from larch_relax.files import encode_name, with_slashes
from larch_relax.linker.globs import NameIndex, matches
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.order import Sorter
from larch_relax.linker.script.syntax import (
    DISCARD,
    InputRule,
    Script,
    SectionDescription,
    SectionPattern,
    Statement,
)
from larch_relax.linker.section_ids import Synthetic
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple


class MatchedSection(NamedTuple):
    description: SectionDescription
    runs: list[Column]
    """A *run* is the input sections that one rule takes, in their order."""


class Matching:
    def __init__(self, statements: list[Statement | MatchedSection], orphans: Column, kept: Mask) -> None:
        self.statements = statements
        """The script, but for /DISCARD/ and the output sections whose ONLY_IF_RO or ONLY_IF_RW fails."""
        self.orphans = orphans
        self.kept = kept
        """The sections under KEEP."""
        self.outputs = {n: item for n, item in enumerate(statements) if type(item) is MatchedSection}
        """By the index of the statement."""
        self.runs = Lists.of([run for item in self.outputs.values() for run in item.runs])

    def placed_in(self, *names: bytes) -> Mask:
        return self.placed_where(lambda description: description.name in names)

    def placed_where(self, test: Callable[[SectionDescription], bool]) -> Mask:
        chosen = (item for item in self.outputs.values() if test(item.description))
        return mask_of(len(self.kept), join(run for item in chosen for run in item.runs))


def match_sections(
    options: Options, script: Script, sections: InputSections
) -> tuple[InputSections, Matching]:
    matcher = _Matcher(options, sections)
    statements: list[Statement | MatchedSection | None] = list(script.statements)
    descriptions = [(n, item) for n, item in enumerate(statements) if isinstance(item, SectionDescription)]
    kept, discarded = [], []
    descriptions.sort(key=lambda pair: not pair[1].inserted)
    claimant = _rule_for_dynamic_relocs(options, sections, [item for _, item in descriptions])
    matcher.free[Synthetic.RELA_DYN] &= claimant is None
    for number, description in descriptions:
        rules = [item for item in description.body if isinstance(item, InputRule)]
        runs = [matcher.take(rule, discards=description.name == DISCARD) for rule in rules]
        for index in (index for index, rule in enumerate(rules) if rule is claimant):
            runs[index] = np.append(Synthetic.RELA_DYN, runs[index])
        statements[number] = None
        if description.name == DISCARD:
            discarded += runs
        elif matcher.meets(description.constraint, runs):
            statements[number] = MatchedSection(description, runs)
            kept += [run for rule, run in zip(rules, runs, strict=True) if rule.keep]
    orphans = flatnonzero(matcher.free)
    if options.orphan_handling == "discard":
        discarded.append(orphans[~sections.is_synthetic[orphans]])
    remaining = [item for item in statements if item is not None]
    live = sections.live & ~mask_of(len(sections), join(discarded))
    matching = Matching(remaining, orphans, mask_of(len(sections), join(kept)))
    return sections.updated(live=live).without_stranded_followers(), matching


def stands_apart(options: Options, sections: InputSections) -> Mask:
    """The sections that each get an output section of their own, unless the script discards them.

    Under -r a group stays whole, so that the final link can still drop it.
    """
    unique = sections.matching(*options.unique_sections) & ~sections.is_synthetic
    apart: Mask = (sections.group > 0) & options.relocatable | unique
    return apart


def output_section_names(
    options: Options, script: Script, sections: InputSections, *, dotted: bool = False
) -> set[bytes]:
    """Those that are C identifiers are exact, or all with `dotted`. A script may drop or rename a section."""
    names = {item.name for item in script.statements if isinstance(item, SectionDescription)}
    if not (options.has_layout_script or script.insertions or dotted):
        # The default script takes none of them.
        return names | sections.undotted_names(sections.without_stranded_followers().live)
    matched, matching = match_sections(options, script, sections)
    return names.union(sections.names.take(matching.orphans[matched.live[matching.orphans]]))


def _rule_for_dynamic_relocs(
    options: Options, sections: InputSections, descriptions: list[SectionDescription]
) -> InputRule | None:
    """GNU ld names a table after each section that it relocates, such as .rela.data, and so do its scripts.

    There is one table here. Unless the script keeps .rela.dyn by that name, the likeliest such rule takes it.
    """
    if not (options.is_dynamic and options.has_layout_script):
        return None
    globs = [
        (pattern.glob, rule)
        for description in descriptions
        for rule in description.body
        if isinstance(rule, InputRule) and description.name != DISCARD and rule.files.glob == b"*"
        for pattern in rule.sections
        if pattern.glob.startswith(b".rel")
    ]
    if exact := [rule for glob, rule in globs if matches(b".rela.dyn", glob)]:
        return exact[0]
    tables = flatnonzero((sections.type == elf.SHT_RELA) & ~sections.is_synthetic)
    relocated = sections.in_same_file(tables, sections.info[tables])
    relocated = relocated[(sections.flagged(elf.SHF_ALLOC) & sections.live)[relocated]]
    writable = relocated[sections.flagged(elf.SHF_WRITE)[relocated]]
    for ids in (writable, column([Synthetic.GOT]), relocated if options.text_relocations else writable):
        names = {b".rela" + name for name in sections.names.take(ids)}
        for glob, rule in globs:
            if any(matches(name, glob) for name in names):
                return rule
    return None


class _Matcher:
    def __init__(self, options: Options, sections: InputSections) -> None:
        self.sections, self.sorter = sections, Sorter(options, sections)
        self.free, self.apart = sections.live.copy(), stands_apart(options, sections)
        self.has_apart = bool(self.apart.any())
        self.files_matching, self.files_named = cache(self._files_matching), cache(self._files_named)
        self.in_files, self.named = cache(self._in_files), cache(self._named)
        self.excluded = cache(self._excluded)

    def take(self, rule: InputRule, *, discards: bool) -> Column:
        taken = []
        for keys, patterns in groupby(rule.sections, key=self.sorter.keys_of):
            found = [ids for pattern in patterns if len(ids := self._take(rule, pattern, discards))]
            if found:
                taken.append(self.sorter.by_section(join(found), keys))
        return self.sorter.by_file(join(taken), rule.files.sort_keys) if taken else NO_ROWS

    def meets(self, constraint: str, runs: list[Column]) -> bool:
        """Gives the sections back if they fail ONLY_IF_RO or ONLY_IF_RW."""
        if not constraint.startswith("ONLY_IF"):
            return True
        members = join(runs)
        if (self.sections.flags[members] & elf.SHF_WRITE).any() == (constraint == "ONLY_IF_RW"):
            return True
        self.free[members] = True
        return False

    def _take(self, rule: InputRule, pattern: SectionPattern, discards: bool) -> Column:
        sections = self.sections
        if rule.files.glob == b"*":
            found = sections.name_index.matching(pattern.glob)
        else:
            found = column(list(self.in_files(rule.files.glob) & self.named(pattern.glob)))
        if not len(found) or not len(found := found[self.free[found]]):
            return found
        for glob in (*rule.files.excluded_files, *pattern.excluded_files):
            found = found[~self.excluded(glob)[sections.file[found]]]
        if tested := rule.required_flags | rule.forbidden_flags:
            found = found[unsigned(sections.flags[found]) & tested == rule.required_flags]
        if self.has_apart and not discards:
            found = found[~self.apart[found]]
        self.free[found] = False
        return found

    def _excluded(self, glob: bytes) -> Mask:
        """By file, and one more row for the linker's own sections."""
        return mask_of(len(self.sections.objects) + 1, list(self.files_matching(glob, or_archive=True)))

    def _named(self, glob: bytes) -> set[int]:
        return set(self.sections.name_index.matching(glob).tolist())

    def _in_files(self, glob: bytes) -> set[int]:
        return set(chain.from_iterable(map(self._sections_of_file.__getitem__, self.files_matching(glob))))

    @cached_property
    def _sections_of_file(self) -> list[list[int]]:
        owned: list[list[int]] = [[] for _ in range(len(self.sections.objects) + 1)]
        ids = flatnonzero(self.sections.has_contents)
        for index, file in rows_of(ids, self.sections.file[ids]):
            owned[file].append(index)
        return owned

    @cached_property
    def _file_indexes(self) -> list[NameIndex]:
        """By the file's own name, and by that of its archive, which is empty for a loose file."""
        paths = (map(attrgetter(part), self.sections.objects) for part in ("member", "archive"))
        return [NameIndex(Strings.of([encode_name(with_slashes(path)) for path in own])) for own in paths]

    def _files_named(self, part: int, glob: bytes) -> set[int]:
        index = self._file_indexes[part]
        files = index.matching(glob)
        return set((files[index.names.length[files] > 0] if glob else files).tolist())

    def _files_matching(self, glob: bytes, *, or_archive: bool = False) -> set[int]:
        find = self.files_named
        archive, colon, member = glob.partition(b":")
        if colon:
            return find(1, archive) & find(0, member or b"*")
        return find(0, glob) | (find(1, glob) if or_archive or b"*" not in glob else set())
