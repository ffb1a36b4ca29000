"""The output sections: the script's, with a place found for each section that it leaves out."""

import os
from typing import NamedTuple

import numpy as np

from larch_relax.columns import Column, Mask, column, join, running_total, split_by
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.matching import Matched, Matching
from larch_relax.linker.resolve import Program
from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    Data,
    Evaluation,
    InputRule,
    SectionDescription,
    SectionPattern,
    Statement,
)
from larch_relax.linker.sections import Sections

_ORPHAN_NAMES = {b"COMMON": b".bss", b".dynbss": b".bss", b".tcommon": b".tbss", b".rela.iplt": b".rela.dyn"}
_ORPHAN_RULE = InputRule(SectionPattern(b"*"), ())
_NOT_LOADED = ("COPY", "DSECT", "INFO", "OVERLAY")
_INHERITED_FLAGS = elf.SHF_WRITE | elf.SHF_ALLOC | elf.SHF_EXECINSTR | elf.SHF_TLS
_FLAGS_OF_ALL = elf.SHF_MERGE | elf.SHF_STRINGS | elf.SHF_LINK_ORDER
_FLAGS_KEPT_BY_PARTIAL_LINKS = elf.SHF_GROUP | elf.SHF_GNU_RETAIN | elf.SHF_EXCLUDE
# For each kind of orphan: the section that it follows by choice, else the kinds that it may follow.
_ANCHORS = {
    "note": (b"", ("note", "interp", "rodata", "text")),
    "interp": (b"", ("note",)),
    "text": (b".text", ("text",)),
    "rodata": (b".rodata", ("rodata", "text")),
    "tdata": (b".tdata", ("tdata", "before tbss", "data", "rodata", "text")),
    "tbss": (b".tbss", ("tbss", "tdata", "data", "rodata", "text")),
    "data": (b".data", ("data", "tbss", "tdata", "rodata", "text")),
    "bss": (b".bss", ("bss", "data", "tbss", "tdata", "rodata", "text")),
    "unloaded": (b"", ()),
}


class Output(NamedTuple):
    description: SectionDescription
    runs: range
    """One of the plan's runs for each input rule."""
    type: int
    flags: int
    align: int
    entry_size: int

    @property
    def name(self) -> bytes:
        return self.description.name

    @property
    def is_allocated(self) -> bool:
        return bool(self.flags & elf.SHF_ALLOC)

    @property
    def takes_no_room(self) -> bool:
        """Zeroed thread-local data has an address only in each thread's block."""
        return self.type == elf.SHT_NOBITS and bool(self.flags & elf.SHF_TLS)


class Plan(NamedTuple):
    statements: list[Assignment | Evaluation | int]
    """A number stands for that output."""
    outputs: list[Output]
    runs: list[Column]
    output_of: Column
    """For each section, or -1."""


def adopt_orphans(program: Program, matching: Matching, live: Mask) -> list[Statement | Matched]:
    """The statements, with every live section in a run and no other."""
    statements = [
        item._replace(runs=[run[live[run]] for run in item.runs]) if isinstance(item, Matched) else item
        for item in matching.statements
    ]
    orphans = matching.orphans[live[matching.orphans]]
    homes = _Homes(program.sections, statements, program.options.section_starts)
    for key, members in _families(program, orphans):
        homes.adopt(key[0], members, stands_alone=len(key) > 1)
    return [_in_link_order(program.sections, item, homes.statements) for item in homes.finished()]


def orphan_diagnostics(program: Program, matching: Matching, used: Mask) -> list[Diagnostic]:
    mode, sections = program.options.orphan_handling, program.sections
    if mode not in ("warn", "error") or not program.inputs.script.replaces_default:
        return []
    severity = "warning" if mode == "warn" else "error"
    return [
        Diagnostic(sections.place(index), "the script does not place this section", severity=severity)
        for index in matching.orphans[used[matching.orphans]].tolist()
    ]


def _families(program: Program, orphans: Column) -> list[tuple[tuple[bytes, ...], Column]]:
    sections = program.sections
    families: dict[tuple[bytes, ...], int] = {}
    numbers = []
    for index in orphans.tolist():
        name = sections.names[index]
        key: tuple[bytes, ...] = (_ORPHAN_NAMES.get(name, name),)
        if program.options.relocatable:
            key += _partial_link_identity(program, index)
        numbers.append(families.setdefault(key, len(families)))
    return list(zip(families, split_by(column(numbers), orphans, len(families)), strict=True))


def _partial_link_identity(program: Program, index: int) -> tuple[bytes, ...]:
    """What must stay apart for the final link to treat it rightly."""
    flags = int(program.sections.flags[index])
    if program.groups.group_of[index] >= 0 or flags & elf.SHF_LINK_ORDER:
        return (b"section %d" % index,)
    if (
        flags & (elf.SHF_MERGE | elf.SHF_EXCLUDE | elf.SHF_GNU_RETAIN)
        and program.sections.names[index] != b".comment"
    ):
        return (
            b"kind %d %d %d" % (flags, program.sections.entry_size[index], program.sections.align[index]),
        )
    return ()


def _kind(name: bytes, kind: int, flags: int) -> str:
    if not flags & elf.SHF_ALLOC:
        return "unloaded"
    if flags & elf.SHF_TLS:
        return "tbss" if kind == elf.SHT_NOBITS else "tdata"
    if kind == elf.SHT_NOTE:
        return "note"
    if kind == elf.SHT_NOBITS:
        return "bss"
    if flags & elf.SHF_EXECINSTR:
        return "text"
    return "data" if flags & elf.SHF_WRITE else "interp" if name == b".interp" else "rodata"


class _Homes:
    """Places orphans as GNU ld does: in the section of their name, else behind the most similar one."""

    def __init__(
        self, sections: Sections, statements: list[Statement | Matched], starts: dict[str, int]
    ) -> None:
        self.sections = sections
        self.starts = starts
        self.statements = statements
        self.by_name: dict[bytes, int] = {}
        self.last_of_kind: dict[str, int] = {}
        for index, item in enumerate(statements):
            if isinstance(item, Matched):
                self.by_name.setdefault(item.description.name, index)
                members = join(item.runs)
                if item.description.name in (b".text", b".data", b".bss") or len(members):
                    self.last_of_kind[self._kind_of(item.description.name, members)] = index
        self.followers: dict[int, list[tuple[int, Matched]]] = {}

    def _kind_of(self, name: bytes, members: Column) -> str:
        if not len(members):
            return name[1:].decode()
        types = self.sections.type[members]
        kind = types[0] if (types == types[0]).all() else elf.SHT_PROGBITS
        return _kind(name, kind, int(np.bitwise_or.reduce(self.sections.flags[members])))

    def adopt(self, name: bytes, members: Column, *, stands_alone: bool) -> None:
        home = self.statements[self.by_name[name]] if name in self.by_name and not stands_alone else None
        if isinstance(home, Matched):
            description = home.description._replace(body=(*home.description.body, _ORPHAN_RULE))
            self.statements[self.by_name[name]] = Matched(description, [*home.runs, members])
            return
        kind = self._kind_of(name, members)
        # With an address of its own, it must not drag the sections behind it there.
        anchor = len(self.statements) if os.fsdecode(name) in self.starts else self._anchor(kind)
        description = SectionDescription(self.sections.place(members[0]), name, (_ORPHAN_RULE,))
        neighbour = self.statements[anchor] if 0 <= anchor < len(self.statements) else None
        if isinstance(neighbour, Matched):
            model = neighbour.description
            description = description._replace(region=model.region, load_region=model.load_region)
        self.followers.setdefault(anchor, []).append(
            (list(_ANCHORS).index(kind), Matched(description, [members]))
        )

    def _anchor(self, kind: str) -> int:
        """The statement to follow: -1 for the start, and one past the last for the end."""
        favourite, kinds = _ANCHORS[kind]
        if kind == "unloaded":
            return len(self.statements)
        if favourite in self.by_name:
            return self.by_name[favourite]
        for other in kinds:
            if other == "before tbss" and "tbss" in self.last_of_kind:
                return max(
                    (index for index in self.by_name.values() if index < self.last_of_kind["tbss"]),
                    default=-1,
                )
            if other in self.last_of_kind:
                return self.last_of_kind[other]
        return -1 if kind in ("note", "interp", "text") else max(self.by_name.values(), default=-1)

    def finished(self) -> list[Statement | Matched]:
        slots: dict[int, list[Matched]] = {}
        for anchor, followers in sorted(self.followers.items()):
            slots.setdefault(self._slot_behind(anchor), []).extend(
                item for _, item in sorted(followers, key=lambda pair: pair[0])
            )
        result: list[Statement | Matched] = []
        for index in range(len(self.statements) + 1):
            result += [*slots.get(index, ()), *self.statements[index : index + 1]]
        return result

    def _slot_behind(self, anchor: int) -> int:
        """Symbols behind the anchor still mark its end, and a move of the counter still leads to the next."""
        move = None
        for index in range(anchor + 1, len(self.statements)):
            item = self.statements[index]
            if isinstance(item, Matched):
                is_loaded = self._kind_of(b".data", join(item.runs)) != "unloaded"
                return move if move is not None and is_loaded else index
            if isinstance(item, Assignment) and item.name == DOT and move is None and anchor >= 0:
                move = index
        return len(self.statements)


def _in_link_order(
    sections: Sections, item: Statement | Matched, statements: list[Statement | Matched]
) -> Statement | Matched:
    """Sections with SHF_LINK_ORDER stand in the order of the sections that they describe."""
    if not isinstance(item, Matched) or not any(
        len(run) > 1 and sections.flags[run[0]] & elf.SHF_LINK_ORDER for run in item.runs
    ):
        return item
    placed = join(run for other in statements if isinstance(other, Matched) for run in other.runs)
    rank = len(placed) + np.arange(len(sections))
    rank[placed] = np.arange(len(placed))
    runs = []
    for run in item.runs:
        ordered = (sections.flags[run] & elf.SHF_LINK_ORDER).all()
        runs.append(
            run[np.argsort(rank[sections.in_same_file(run, sections.link[run])], kind="stable")]
            if ordered
            else run
        )
    return item._replace(runs=runs)


def plan_outputs(program: Program, statements: list[Statement | Matched], aligns: Column) -> Plan:
    sections = program.sections
    matched = [item for item in statements if isinstance(item, Matched)]
    runs = [run for item in matched for run in item.runs]
    first_runs = running_total(column([len(item.runs) for item in matched])).tolist()
    members = join(runs)
    owners = np.repeat(np.arange(len(matched)), [sum(map(len, item.runs)) for item in matched])
    output_of = np.full(len(sections), -1)
    output_of[members] = owners

    def combined(operation: np.ufunc, values: Column, start: int) -> list[int]:
        results = np.full(len(matched), start)
        operation.at(results, owners, values[members])
        listed: list[int] = results.tolist()
        return listed

    stored_types = np.where(sections.type == elf.SHT_NOBITS, 0, sections.type)
    summaries = zip(
        combined(np.maximum, stored_types, 0), combined(np.minimum, np.where(stored_types, stored_types, 1 << 32), 1 << 32),
        combined(np.bitwise_or, sections.flags, 0), combined(np.bitwise_and, sections.flags, -1),
        combined(np.maximum, sections.entry_size, 0), combined(np.minimum, sections.entry_size, 1 << 62),
        combined(np.maximum, aligns, 1), strict=True,
    )  # fmt: skip
    outputs = [
        _describe(
            program, item.description, range(first_runs[number], first_runs[number + 1]), _Members(*summary)
        )
        for number, (item, summary) in enumerate(zip(matched, summaries, strict=True))
    ]
    _align_thread_local_block(outputs)
    numbers = iter(range(len(outputs)))
    plain = [next(numbers) if isinstance(item, Matched | SectionDescription) else item for item in statements]
    return Plan(plain, outputs, runs, output_of)


class _Members(NamedTuple):
    """What the sections of one output have in common. Types leave NOBITS out."""

    highest_type: int
    lowest_type: int
    any_flags: int
    all_flags: int
    highest_entry_size: int
    lowest_entry_size: int
    align: int


def _describe(program: Program, description: SectionDescription, runs: range, members: _Members) -> Output:
    is_empty = members.all_flags == -1
    has_data = any(isinstance(item, Data) for item in description.body)
    uniform = members.highest_entry_size == members.lowest_entry_size and not has_data
    flags = members.any_flags & (
        _INHERITED_FLAGS | _FLAGS_KEPT_BY_PARTIAL_LINKS * program.options.relocatable
    )
    flags |= members.all_flags & _FLAGS_OF_ALL * uniform
    if is_empty:
        flags = elf.SHF_ALLOC | elf.SHF_WRITE * (not has_data)
        flags *= not description.name.startswith((b".debug", b".stab", b".comment"))
    if program.options.writable_text and flags & elf.SHF_EXECINSTR:
        flags |= elf.SHF_WRITE
    flags &= ~(
        elf.SHF_ALLOC * (description.kind in _NOT_LOADED) | elf.SHF_WRITE * (description.kind == "READONLY")
    )

    kind = members.highest_type if members.highest_type == members.lowest_type else elf.SHT_PROGBITS
    if description.kind == "NOLOAD" or not (members.highest_type or has_data):
        kind = elf.SHT_NOBITS
    if description.name in (b".init_array", b".fini_array") and kind == elf.SHT_PROGBITS:
        kind = elf.SHT_INIT_ARRAY if description.name == b".init_array" else elf.SHT_FINI_ARRAY
    if isinstance(description.type, int):
        kind = description.type
    return Output(description, runs, kind, flags, members.align, members.highest_entry_size * uniform)


def _align_thread_local_block(outputs: list[Output]) -> None:
    """Offsets from $tp hold only if the block starts as aligned as its strictest part."""
    block = [index for index, output in enumerate(outputs) if output.flags & elf.SHF_TLS]
    if block:
        outputs[block[0]] = outputs[block[0]]._replace(align=max(outputs[index].align for index in block))
