"""Finding a place for each section that the script leaves out, as GNU ld does."""

import os

import numpy as np

from larch_relax.columns import Column, Mask, column, join, split_by
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.sections import Sections
from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    InputRule,
    SectionDescription,
    SectionPattern,
    Statement,
)
from larch_relax.linker.select.matching import Matched, Matching

_OUTPUT_NAMES = {b"COMMON": b".bss", b".dynbss": b".bss", b".tcommon": b".tbss", b".rela.iplt": b".rela.dyn"}
_ORPHAN_RULE = InputRule(SectionPattern(b"*"), ())
_KEPT_APART_BY_PARTIAL_LINKS = elf.SHF_MERGE | elf.SHF_EXCLUDE | elf.SHF_GNU_RETAIN
# An orphan follows the section that is named like its kind, else the last one of these kinds.
_MAY_FOLLOW = {
    "note": ("note", "interp", "rodata", "text"),
    "interp": ("note",),
    "text": ("text",),
    "rodata": ("rodata", "text"),
    "tdata": ("tdata", "data", "rodata", "text"),
    "tbss": ("tbss", "tdata", "data", "rodata", "text"),
    "data": ("data", "tbss", "tdata", "rodata", "text"),
    "bss": ("bss", "data", "tbss", "tdata", "rodata", "text"),
    "unloaded": (),
}
_AT_THE_START = -1
Family = tuple[bytes, tuple[int, ...]]
"""An output's name, and what keeps these sections from others of that name."""


def adopt_orphans(program: Program, matching: Matching, live: Mask) -> list[Statement | Matched]:
    """The statements, with every live section in a run and no other."""
    statements = [
        item._replace(runs=[run[live[run]] for run in item.runs]) if isinstance(item, Matched) else item
        for item in matching.statements
    ]
    orphans = matching.orphans[live[matching.orphans]]
    families: dict[Family, int] = {}
    numbers = [families.setdefault(_family(program, index), len(families)) for index in orphans.tolist()]
    homes = _Homes(program, statements)
    for family, members in zip(families, split_by(column(numbers), orphans, len(families)), strict=True):
        homes.adopt(family, members)
    return homes.finished()


def orphan_diagnostics(program: Program, matching: Matching, used: Mask) -> list[Diagnostic]:
    mode, sections = program.options.orphan_handling, program.sections
    if mode not in ("warn", "error") or not program.inputs.script.replaces_default:
        return []
    severity = "warning" if mode == "warn" else "error"
    return [
        Diagnostic(sections.place(index), "the script does not place this section", severity=severity)
        for index in matching.orphans[used[matching.orphans]].tolist()
    ]


def _family(program: Program, index: int) -> Family:
    """Under -r, whatever the final link must treat apart stays apart."""
    sections, name = program.sections, program.sections.names[index]
    if program.options.relocatable:
        flags = int(sections.flags[index])
        if program.groups.group_of[index] >= 0 or flags & elf.SHF_LINK_ORDER:
            return name, (index,)
        if flags & _KEPT_APART_BY_PARTIAL_LINKS:
            return name, (flags, sections.entry_size[index], sections.align[index])
    return _OUTPUT_NAMES.get(name, name), ()


def _kind_of(sections: Sections, members: Column) -> str:
    flags, types = int(np.bitwise_or.reduce(sections.flags[members])), set(sections.type[members].tolist())
    if not flags & elf.SHF_ALLOC:
        return "unloaded"
    if flags & elf.SHF_TLS:
        return "tbss" if types == {elf.SHT_NOBITS} else "tdata"
    if types == {elf.SHT_NOTE}:
        return "note"
    if types == {elf.SHT_NOBITS}:
        return "bss"
    if flags & elf.SHF_EXECINSTR:
        return "text"
    if flags & elf.SHF_WRITE:
        return "data"
    return "interp" if sections.names[members[0]] == b".interp" else "rodata"


class _Homes:
    """An anchor is the index of the statement that an orphan follows."""

    def __init__(self, program: Program, statements: list[Statement | Matched]) -> None:
        self.program = program
        self.statements = statements
        self.by_name: dict[bytes, int] = {}
        self.kinds: dict[int, str] = {}
        for index, item in enumerate(statements):
            if isinstance(item, Matched):
                self.by_name.setdefault(item.description.name, index)
                if len(members := join(item.runs)):
                    self.kinds[index] = _kind_of(program.sections, members)
        self.last_of_kind = {kind: index for index, kind in self.kinds.items()}
        self.followers: dict[tuple[int, int], list[Matched]] = {}
        """By anchor, and then by the rank of their kind."""

    def adopt(self, family: Family, members: Column) -> None:
        name, apart = family
        if not apart and (home := self._section_at(self.by_name.get(name, _AT_THE_START))):
            description = home.description._replace(body=(*home.description.body, _ORPHAN_RULE))
            self.statements[self.by_name[name]] = Matched(description, [*home.runs, members])
            return
        kind = _kind_of(self.program.sections, members)
        # With an address of its own, it must not drag the sections behind it there.
        is_last = kind == "unloaded" or os.fsdecode(name) in self.program.options.section_starts
        anchor = len(self.statements) if is_last else self._anchor(kind)
        description = SectionDescription(
            self.program.sections.place(members[0]), name, (_ORPHAN_RULE,), is_orphan=True
        )
        if neighbour := self._section_at(anchor):
            model = neighbour.description
            description = description._replace(region=model.region, load_region=model.load_region)
        rank = list(_MAY_FOLLOW).index(kind)
        self.followers.setdefault((anchor, rank), []).append(Matched(description, [members]))

    def finished(self) -> list[Statement | Matched]:
        slots: dict[int, list[Matched]] = {}
        for anchor, rank in sorted(self.followers):
            slots.setdefault(self._slot_behind(anchor), []).extend(self.followers[anchor, rank])
        result: list[Statement | Matched] = []
        for index in range(len(self.statements) + 1):
            result += [*slots.get(index, ()), *self.statements[index : index + 1]]
        return result

    def _section_at(self, index: int) -> Matched | None:
        item = self.statements[index] if 0 <= index < len(self.statements) else None
        return item if isinstance(item, Matched) else None

    def _anchor(self, kind: str) -> int:
        if kind not in ("note", "interp") and (namesake := f".{kind}".encode()) in self.by_name:
            return self.by_name[namesake]
        if kind == "tdata" and "tbss" in self.last_of_kind and "tdata" not in self.last_of_kind:
            earlier = (index for index in self.by_name.values() if index < self.last_of_kind["tbss"])
            return max(earlier, default=_AT_THE_START)
        for other in _MAY_FOLLOW[kind]:
            if other in self.last_of_kind:
                return self.last_of_kind[other]
        goes_first = kind in ("note", "interp", "text")
        return _AT_THE_START if goes_first else max(self.by_name.values(), default=_AT_THE_START)

    def _slot_behind(self, anchor: int) -> int:
        """Symbols behind the anchor still mark its end, and a move of the counter still leads to the next."""
        move = None
        for index in range(anchor + 1, len(self.statements)):
            item = self.statements[index]
            if isinstance(item, Matched):
                return index if move is None or self.kinds.get(index) == "unloaded" else move
            if isinstance(item, Assignment) and item.name == DOT and move is None and anchor >= 0:
                move = index
        # The default script's `_end` is behind everything.
        return len(self.statements) if move is None or self.program.inputs.script.replaces_default else move
