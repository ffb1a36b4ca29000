"""Finding a place for each section that the script leaves out, as GNU ld does."""

from functools import cache

import numpy as np

from larch_relax.columns import Column, Mask, column, join, mask_of, rows_of, split_by, starts_of
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.match import MatchedSection, Matching, stands_apart
from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    Data,
    InputRule,
    SectionDescription,
    SectionPattern,
    Statement,
)
from larch_relax.linker.section_ids import Synthetic

_OUTPUT_NAMES = {b"COMMON": b".bss", b".dynbss": b".bss", b".tcommon": b".tbss", b".rela.iplt": b".rela.dyn"}
_STANDARD_NAMES = (b".text", b".rodata", b".data", b".bss", b".tdata", b".tbss", b".eh_frame", b".comment")
_ORPHAN_BODY = (InputRule(SectionPattern(b"*"), ()),)
_IN_NO_REGION = SectionDescription("", b"")
_KEPT_APART_BY_PARTIAL_LINKS = elf.SHF_MERGE | elf.SHF_EXCLUDE
# An orphan follows the output section that is named after its kind, or else the last one of these kinds.
_MAY_FOLLOW = {
    "note": ("note", "interp", "rodata", "text"),
    "interp": ("note", "rodata", "text"),
    "text": ("text",),
    "rodata": ("rodata", "text"),
    "tdata": ("tdata", "data", "rodata", "text"),
    "tbss": ("tbss", "tdata", "data", "rodata", "text"),
    "data": ("data", "tbss", "tdata", "rodata", "text"),
    "bss": ("bss", "data", "tbss", "tdata", "rodata", "text"),
    "writable code": (),
    "non-alloc": (),
}
_RANKS = {kind: rank for rank, kind in enumerate(_MAY_FOLLOW)}
_AT_THE_START = -1
Family = tuple[bytes, tuple[int, ...]]
"""Orphans that share an output section: its name, and under -r what sets them apart from their namesakes."""


def place_orphans(
    options: Options, sections: InputSections, matching: Matching, live: Mask
) -> list[Statement | MatchedSection]:
    """The statements, with every live section in a run and no other."""
    statements = [
        MatchedSection(item.description, [run[live[run]] for run in item.runs])
        if isinstance(item, MatchedSection)
        else item
        for item in matching.statements
    ]
    orphans = matching.orphans[live[matching.orphans]]
    families: dict[Family, int] = {}
    is_alone = stands_apart(options, sections) | _is_unique_orphan(options, sections)
    numbers = [
        families.setdefault(_family(options, sections, index, alone), len(families))
        for index, alone in rows_of(orphans, is_alone[orphans])
    ]
    # The sections of a dynamic link show what kind an output is, even when they turn out empty.
    telling = live | sections.is_synthetic & options.is_dynamic
    scripted = {
        index: members
        for index, item in enumerate(matching.statements)
        if isinstance(item, MatchedSection)
        if len(members := (every := join(item.runs))[telling[every]])
        or any(isinstance(part, Data) for part in item.description.body)
    }
    kinds = dict(zip(scripted, _kinds_of(sections, list(scripted.values())), strict=True))
    placer = _OrphanPlacer(options, sections, statements, kinds)
    groups = split_by(column(numbers), orphans, len(families))
    for family, members, kind in zip(families, groups, _kinds_of(sections, groups), strict=True):
        placer.place(family, members, kind)
    return placer.finished()


def check_orphans(
    options: Options, sections: InputSections, matching: Matching, used: Mask
) -> list[Diagnostic]:
    mode = options.orphan_handling
    if mode not in ("warn", "error") or not options.has_layout_script:
        return []
    severity = "warning" if mode == "warn" else "error"
    return [
        Diagnostic(sections.place(index), "the script does not place this section", severity=severity)
        for index in matching.orphans[used[matching.orphans]].tolist()
        if index != Synthetic.COMMENT
    ]


def _is_unique_orphan(options: Options, sections: InputSections) -> Mask:
    """For a bare --unique. What GNU ld's default script names does not count as an orphan."""
    is_unique: Mask = ~sections.is_synthetic & options.unique_orphans
    if options.unique_orphans and not options.has_layout_script:
        is_unique &= ~sections.named(*_STANDARD_NAMES, *_OUTPUT_NAMES) & ~sections.named_like(b".debug_")
    return is_unique


def _family(options: Options, sections: InputSections, index: int, is_alone: int) -> Family:
    """Under -r, whatever the final link must treat apart stays apart."""
    name = sections.names[index]
    if is_alone:
        return name, (index,)
    if sections.flags[index] & elf.SHF_GNU_MBIND:
        return name, (elf.SHF_GNU_MBIND, sections.info[index])
    if options.relocatable:
        flags = int(sections.flags[index])
        if flags & elf.SHF_LINK_ORDER:
            return name, (index,)
        if flags & _KEPT_APART_BY_PARTIAL_LINKS:
            return name, (flags, sections.entry_size[index], sections.align[index])
    return _OUTPUT_NAMES.get(name, name), ()


def _kinds_of(sections: InputSections, groups: list[Column]) -> list[str]:
    """What kind of output section each group of input sections makes."""
    counts, members = column(list(map(len, groups))), join(groups)
    owners, flags = np.repeat(np.arange(len(groups)), counts), np.zeros(len(groups), np.int64)
    np.bitwise_or.at(flags, owners, sections.flags[members])
    only_zeros, only_notes = (
        ~mask_of(len(groups), owners[sections.type[members] != kind])
        for kind in (elf.SHT_NOBITS, elf.SHT_NOTE)
    )
    tests = {
        "script data": counts == 0,
        "non-alloc": flags & elf.SHF_ALLOC == 0,
        "tbss": (flags & elf.SHF_TLS != 0) & only_zeros,
        "tdata": flags & elf.SHF_TLS != 0,
        "note": only_notes,
        "bss": only_zeros,
        "data": flags & elf.SHF_WRITE != 0,
        "text": flags & elf.SHF_EXECINSTR != 0,
        "interp": sections.named(b".interp")[np.append(members, 0)[starts_of(counts)]],
        "rodata": counts > 0,
    }
    first_to_hold = np.argmax(list(tests.values()), axis=0)
    return list(map(list(tests).__getitem__, first_to_hold.tolist()))


class _OrphanPlacer:
    """An anchor is the index of the statement that an orphan follows."""

    def __init__(
        self,
        options: Options,
        sections: InputSections,
        statements: list[Statement | MatchedSection],
        kinds: dict[int, str],
    ) -> None:
        self.options, self.sections = options, sections
        self.statements, self.kinds = statements, kinds
        self.by_name: dict[bytes, int] = {}
        for index, item in enumerate(statements):
            if isinstance(item, MatchedSection) and item.description.constraint != "SPECIAL":
                self.by_name.setdefault(item.description.name, index)
        self.last_of_kind = {kind: index for index, kind in self.kinds.items()}
        self.anchor_of = cache(self._anchor)
        self.followers: dict[tuple[int, int], list[MatchedSection]] = {}
        """By anchor, and then by the rank of their kind."""

    def place(self, family: Family, members: Column, kind: str) -> None:
        name, apart = family
        if not apart and (existing := self._section_at(self.by_name.get(name, _AT_THE_START))):
            description = existing.description._replace(body=existing.description.body + _ORPHAN_BODY)
            self.statements[self.by_name[name]] = MatchedSection(description, [*existing.runs, members])
            return
        # An orphan with a --section-start goes last, so that it does not move `.` for other sections.
        is_last = kind == "non-alloc" or decode_name(name) in self.options.section_starts
        # GNU ld makes a .bss at the very end for common symbols alone.
        is_last |= self.options.has_layout_script and all(
            self.sections.names[index] == b"COMMON" for index in members
        )
        anchor = len(self.statements) if is_last else self.anchor_of(kind)
        align = None
        is_writable_code = kind == "data" and (self.sections.flags[members] & elf.SHF_EXECINSTR).any()
        if (
            is_writable_code
            and self.options.separate_code
            and not self.options.has_layout_script
            and not is_last
        ):
            kind, anchor, align = "writable code", self.anchor_of("bss"), self.options.page_size
        if self.sections.flags[members[0]] & elf.SHF_GNU_MBIND and not self.options.relocatable:
            # The system binds whole pages.
            align = self.options.common_page_size
        model = neighbour.description if (neighbour := self._section_at(anchor)) else _IN_NO_REGION
        description = SectionDescription(
            self.sections.place(members[0]),
            name,
            _ORPHAN_BODY,
            align=align,
            region=model.region,
            load_region=model.load_region,
            is_orphan=True,
        )
        self.followers.setdefault((anchor, _RANKS[kind]), []).append(MatchedSection(description, [members]))

    def finished(self) -> list[Statement | MatchedSection]:
        slots: dict[int, list[MatchedSection]] = {}
        for anchor, rank in sorted(self.followers):
            slots.setdefault(self._slot_behind(anchor), []).extend(self.followers[anchor, rank])
        result: list[Statement | MatchedSection] = []
        for index in range(len(self.statements) + 1):
            result += [*slots.get(index, ()), *self.statements[index : index + 1]]
        return result

    def _section_at(self, index: int) -> MatchedSection | None:
        item = self.statements[index] if 0 <= index < len(self.statements) else None
        return item if isinstance(item, MatchedSection) else None

    def _anchor(self, kind: str) -> int:
        if kind not in ("note", "interp") and (namesake := f".{kind}".encode()) in self.by_name:
            return self.by_name[namesake]
        if kind == "note" and not self.options.has_layout_script and not self.options.relocatable:
            return self.by_name[b".note.gnu.build-id"]
        if kind == "tdata" and "tbss" in self.last_of_kind and "tdata" not in self.last_of_kind:
            earlier = (index for index in self.by_name.values() if index < self.last_of_kind["tbss"])
            return max(earlier, default=_AT_THE_START)
        for other in _MAY_FOLLOW[kind]:
            if other == "rodata" and "data" in _MAY_FOLLOW[kind]:
                return self._anchor_without_writable_inputs()
            if other in self.last_of_kind:
                return self.last_of_kind[other]
        goes_first = kind in ("note", "interp", "text", "rodata")
        return _AT_THE_START if goes_first else max(self.by_name.values(), default=_AT_THE_START)

    def _anchor_without_writable_inputs(self) -> int:
        """Where the script expects variables, so that they do not make the code writable."""
        named = [self.by_name[name] for name in (b".data", b".bss") if name in self.by_name]
        in_segments = [
            index
            for index, item in enumerate(self.statements)
            if isinstance(item, MatchedSection) and item.description.segments
        ]
        allocated = [index for index, kind in self.kinds.items() if kind != "non-alloc"]
        return (
            named[0]
            if named
            else max(in_segments + allocated or self.by_name.values(), default=_AT_THE_START)
        )

    def _slot_behind(self, anchor: int) -> int:
        """After the symbols that mark the anchor's end, but before a move of `.` for the next section."""
        move = None
        for index in range(anchor + 1, len(self.statements)):
            item = self.statements[index]
            if isinstance(item, MatchedSection):
                return index if move is None or self.kinds.get(index) == "non-alloc" else move
            if isinstance(item, Assignment) and item.name == DOT and move is None and anchor >= 0:
                move = index
        # The default script's `_end` is behind everything.
        return len(self.statements) if move is None or self.options.has_layout_script else move
