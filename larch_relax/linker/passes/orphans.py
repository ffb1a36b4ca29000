"""Finding a place for each section that the script leaves out, as GNU ld does."""

from collections.abc import Iterator
from enum import IntEnum, auto
from itertools import pairwise

import numpy as np

from larch_relax.columns import (
    Column,
    Lists,
    Mask,
    column,
    distinct,
    join,
    mask_of,
    running_total,
    stretch_bounds,
)
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.families import Families, find_families
from larch_relax.linker.passes.match import MatchedSection, Matching
from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    Data,
    Evaluation,
    InputRule,
    SectionDescription,
    SectionPattern,
)
from larch_relax.linker.section_ids import Synthetic
from larch_relax.tuples import NamedTuple

_ORPHAN_BODY = (InputRule(SectionPattern(b"*"), ()),)
_IN_NO_REGION = SectionDescription("", b"")
_AT_THE_START = -1


class Kind(IntEnum):
    """Of an output section. Orphans that follow the same statement stand in this order."""

    NOTE = 0
    INTERP = auto()
    TEXT = auto()
    RODATA = auto()
    TDATA = auto()
    TBSS = auto()
    DATA = auto()
    BSS = auto()
    WRITABLE_CODE = auto()
    NON_ALLOC = auto()
    NO_INPUTS = auto()


# An orphan follows the output section that is named after its kind, or else the last one of these kinds.
_MAY_FOLLOW = {
    Kind.NOTE: (Kind.NOTE, Kind.INTERP, Kind.RODATA, Kind.TEXT),
    Kind.INTERP: (Kind.NOTE, Kind.RODATA, Kind.TEXT),
    Kind.TEXT: (Kind.TEXT,),
    Kind.RODATA: (Kind.RODATA, Kind.TEXT),
    Kind.TDATA: (Kind.TDATA, Kind.DATA, Kind.RODATA, Kind.TEXT),
    Kind.TBSS: (Kind.TBSS, Kind.TDATA, Kind.DATA, Kind.RODATA, Kind.TEXT),
    Kind.DATA: (Kind.DATA, Kind.TBSS, Kind.TDATA, Kind.RODATA, Kind.TEXT),
    Kind.BSS: (Kind.BSS, Kind.DATA, Kind.TBSS, Kind.TDATA, Kind.RODATA, Kind.TEXT),
}


class OutputStatement(NamedTuple):
    """One output section of the script, or consecutive orphans. Their description has no name or place."""

    description: SectionDescription
    numbers: range


class Arrangement(NamedTuple):
    """The script with the orphans in it, so that every live section is in a run and no other."""

    statements: list[Assignment | Evaluation | OutputStatement]
    outputs: list[OutputStatement]
    """Those of the statements that make output sections."""
    names: list[bytes]
    runs: Lists
    run_bounds: Column
    """Output section n has the runs from `run_bounds[n]` up to `run_bounds[n + 1]`, one for each rule."""


class _Source(NamedTuple):
    """An output statement, before its sections have numbers."""

    description: SectionDescription
    names: list[bytes]
    runs: Column
    """Among the script's runs, which the families follow."""


def place_orphans(options: Options, sections: InputSections, matching: Matching, live: Mask) -> Arrangement:
    matched = matching.outputs
    runs, run_bounds = matching.runs, running_total(column([len(item.runs) for item in matched.values()]))
    families = find_families(options, sections, matching.orphans[live[matching.orphans]])
    # The sections of a dynamic link show what kind an output is, even when they turn out empty.
    telling = runs.only(live | sections.is_synthetic & options.is_dynamic).joined(run_bounds)
    kinds = _kinds_of(sections, telling.followed_by(families.members))
    placer = _OrphanPlacer(options, matching, kinds[: len(matched)].tolist())

    every_run, is_placed = np.arange(len(runs)), np.zeros(len(families.names), bool)
    sources: dict[int, _Source] = {}
    for (index, item), start, end in zip(matched.items(), run_bounds.data, run_bounds.data[1:], strict=False):
        description, own = item.description, every_run[start:end]
        if description.name in families.by_name and placer.by_name.get(description.name) == index:
            family = families.number_of[[families.by_name[description.name]]]
            description = description._replace(body=description.body + _ORPHAN_BODY)
            own, is_placed[family] = join([own, len(runs) + family]), True
        sources[index] = _Source(description, [description.name], own)

    added: dict[int, list[_Source]] = {}
    for slot, description, chosen in placer.place(sections, families, kinds[len(matched) :], ~is_placed):
        names = list(map(families.names.__getitem__, chosen.tolist()))
        added.setdefault(slot, []).append(_Source(description, names, len(runs) + chosen))
    return _arrange(matching, sources, added, runs.only(live).followed_by(families.members))


def _arrange(
    matching: Matching, sources: dict[int, _Source], added: dict[int, list[_Source]], runs: Lists
) -> Arrangement:
    """`sources` replace the statements at their indices, and `added` go in front of them."""
    statements: list[Assignment | Evaluation | OutputStatement] = []
    outputs, names, chosen, copied = [], list[bytes](), [], 0
    for index in sorted({*sources, *added, len(matching.statements)}):
        statements += matching.statements[copied:index]  # type: ignore[arg-type]
        for description, own_names, own_runs in (*added.get(index, ()), *filter(None, [sources.get(index)])):
            outputs.append(OutputStatement(description, range(len(names), len(names) + len(own_names))))
            statements.append(outputs[-1])
            names += own_names
            chosen.append(own_runs)
        copied = index + (index in sources)
    counts = column([len(item.numbers) for item in outputs])
    run_counts = (column(list(map(len, chosen))) // counts).repeat(counts)
    return Arrangement(statements, outputs, names, runs.take(join(chosen)), running_total(run_counts))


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


def _kinds_of(sections: InputSections, groups: Lists) -> Column:
    """What kind of output section each group of input sections makes."""
    flags, types = groups.reduce(np.bitwise_or, sections.flags[groups.items]), sections.type[groups.items]
    only_zeros = groups.reduce(np.logical_and, types == elf.SHT_NOBITS)
    is_thread_local = flags & elf.SHF_TLS != 0
    tests = {
        Kind.NO_INPUTS: groups.counts == 0,
        Kind.NON_ALLOC: flags & elf.SHF_ALLOC == 0,
        Kind.TBSS: is_thread_local & only_zeros,
        Kind.TDATA: is_thread_local,
        Kind.NOTE: groups.reduce(np.logical_and, types == elf.SHT_NOTE),
        Kind.BSS: only_zeros,
        Kind.DATA: flags & elf.SHF_WRITE != 0,
        Kind.TEXT: flags & elf.SHF_EXECINSTR != 0,
        Kind.INTERP: mask_of(len(groups), groups.filled[sections.named(b".interp")[groups.firsts]]),
    }
    kinds = np.full(len(groups), Kind.RODATA)
    for kind, holds in reversed(tests.items()):
        kinds[holds] = kind
    return kinds


class _OrphanPlacer:
    """An anchor is the index of the statement that an orphan follows."""

    def __init__(self, options: Options, matching: Matching, kinds: list[int]) -> None:
        self.options, self.statements, self.outputs = options, matching.statements, matching.outputs
        self.kinds = {
            index: kind
            for (index, item), kind in zip(self.outputs.items(), kinds, strict=True)
            if kind != Kind.NO_INPUTS or Data in map(type, item.description.body)
        }
        self.by_name: dict[bytes, int] = {}
        for index, item in self.outputs.items():
            if item.description.constraint != "SPECIAL":
                self.by_name.setdefault(item.description.name, index)
        self.last_of_kind = {kind: index for index, kind in self.kinds.items()}

    def place(
        self, sections: InputSections, families: Families, kinds: Column, wanted: Mask
    ) -> Iterator[tuple[int, SectionDescription, Column]]:
        """Gives the index of a statement, and a description for the families that go in front of it."""
        options, members = self.options, families.members
        is_last = self._goes_last(sections, families, kinds)
        kinds, aligns = kinds.copy(), np.zeros(len(kinds), np.int64)
        if options.separate_code and not options.has_layout_script:
            has_code = members.reduce(np.logical_or, sections.flags[members.items] & elf.SHF_EXECINSTR != 0)
            is_writable_code = (kinds == Kind.DATA) & has_code & ~is_last
            kinds[is_writable_code], aligns[is_writable_code] = Kind.WRITABLE_CODE, options.page_size
        if not options.relocatable:
            # The system binds whole pages.
            aligns[sections.flags[members.firsts] & elf.SHF_GNU_MBIND != 0] = options.common_page_size
        anchors = np.full(len(kinds), len(self.statements))
        for kind in distinct(kinds[wanted & ~is_last]).tolist():
            anchors[(kinds == kind) & ~is_last] = self._anchor(Kind(kind))

        keys, order = anchors * len(Kind) + kinds, wanted.nonzero()[0]
        order = order[keys[order].argsort(kind="stable")]
        for start, end in pairwise(stretch_bounds(keys[order], aligns[order])):
            anchor, align = int(anchors[order[start]]), int(aligns[order[start]])
            model = self.outputs[anchor].description if anchor in self.outputs else _IN_NO_REGION
            description = SectionDescription(
                "",
                b"",
                _ORPHAN_BODY,
                align=align or None,
                region=model.region,
                load_region=model.load_region,
                is_orphan=True,
            )
            yield self._slot_behind(anchor), description, order[start:end]

    def _goes_last(self, sections: InputSections, families: Families, kinds: Column) -> Mask:
        is_last: Mask = kinds == Kind.NON_ALLOC
        if starts := self.options.section_starts:
            # So that it does not move `.` for other sections.
            is_last |= np.array([decode_name(name) in starts for name in families.names], bool)
        if self.options.has_layout_script:
            # GNU ld makes a .bss at the very end for common symbols alone.
            is_last |= families.members.reduce(
                np.logical_and, sections.named(b"COMMON")[families.members.items]
            )
        return is_last

    def _anchor(self, kind: Kind) -> int:
        kind = Kind.BSS if kind == Kind.WRITABLE_CODE else kind
        namesake = f".{kind.name.lower()}".encode()
        if kind not in (Kind.NOTE, Kind.INTERP) and namesake in self.by_name:
            return self.by_name[namesake]
        if kind == Kind.NOTE and not self.options.has_layout_script and not self.options.relocatable:
            return self.by_name[b".note.gnu.build-id"]
        if kind == Kind.TDATA and Kind.TBSS in self.last_of_kind and Kind.TDATA not in self.last_of_kind:
            earlier = (index for index in self.by_name.values() if index < self.last_of_kind[Kind.TBSS])
            return max(earlier, default=_AT_THE_START)
        for other in _MAY_FOLLOW[kind]:
            if other == Kind.RODATA and Kind.DATA in _MAY_FOLLOW[kind]:
                return self._anchor_without_writable_inputs()
            if other in self.last_of_kind:
                return self.last_of_kind[other]
        goes_first = kind in (Kind.NOTE, Kind.INTERP, Kind.TEXT, Kind.RODATA)
        return _AT_THE_START if goes_first else max(self.by_name.values(), default=_AT_THE_START)

    def _anchor_without_writable_inputs(self) -> int:
        """Where the script expects variables, so that they do not make the code writable."""
        named = [self.by_name[name] for name in (b".data", b".bss") if name in self.by_name]
        in_segments = [index for index, item in self.outputs.items() if item.description.segments]
        allocated = [index for index, kind in self.kinds.items() if kind != Kind.NON_ALLOC]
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
                return index if move is None or self.kinds.get(index) == Kind.NON_ALLOC else move
            if isinstance(item, Assignment) and item.name == DOT and move is None and anchor >= 0:
                move = index
        # The default script's `_end` is behind everything.
        return len(self.statements) if move is None or self.options.has_layout_script else move
