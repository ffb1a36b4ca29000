"""The input sections that a pool of islands may stand behind, its *hosts*, and who may use each pool.

A pool stays inside the script's rule that placed its host, so it is loaded, copied and overlaid with it.
"""

import re
from enum import IntEnum
from functools import cached_property
from itertools import pairwise

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, Mask, column, is_any, join, mask_of, starts_of, take
from larch_relax.elf import constants as elf
from larch_relax.linker.control_flow import entry_points, known_outside
from larch_relax.linker.globs import matches
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.islands.fall_through import Ending, Endings, Entries
from larch_relax.linker.layout.addresses import Layout, Layouter
from larch_relax.linker.layout.checks import overlapping
from larch_relax.linker.parallel import map_on_all_cores, row_batches
from larch_relax.linker.passes.orphans import OutputStatement
from larch_relax.linker.passes.output_sections import OutputSection
from larch_relax.linker.relocs import LiveRelocs
from larch_relax.linker.script.syntax import (
    DOT,
    Assignment,
    Expression,
    InputRule,
    Operation,
    SectionStatement,
)
from larch_relax.linker.symbols.table import GlobalSymbols, named_local_keys
from larch_relax.relax.types import TARGET
from larch_relax.tuples import NamedTuple

_LARGEST_TABLE_ENTRY = 64 << 10
_PIECEWISE = (b".init", b".fini")
"""Each is one function, made of pieces from several files."""
_SHORT_LIVED = re.compile(rb"(^|[._])(init|exit)($|[._])")
"""Kernels free such sections, as `.init.text`, once they have started."""


class _Run(NamedTuple):
    """What the script says of one rule's sections."""

    number: int
    is_general: bool
    """It takes the ordinary code of every file."""
    is_delimited: bool
    """A symbol or a fixed offset follows it, which islands would move."""
    follows_rule: bool
    """No statement stands between it and the rule before, so code may run on from that one."""


class Grade(IntEnum):
    """Each includes the ones before it, and is used only if they give no chain."""

    BEST = 0
    HARMLESS = 1
    PERMITTED = 2


class Hosts:
    """The masks are by section id."""

    def __init__(
        self, sections: InputSections, relocs: LiveRelocs, exported: Mask, layouter: Layouter
    ) -> None:
        self._sections, self._symbols, plan = sections, layouter.symbols, layouter.plan
        behind = {
            item.numbers[-1]: following
            for item, following in pairwise(plan.statements)
            if isinstance(item, OutputStatement)
        }
        runs = [
            run
            for output in plan.rows()
            if _holds_code(output)
            for run in _describe_runs(output, _is_measured(output, behind.get(output.number), self._symbols))
        ]
        chosen = plan.runs.take(column([run.number for run in runs]))
        sizes, members = chosen.counts, chosen.items

        def in_runs(flags: list[bool]) -> Mask:
            return mask_of(len(sections), members[np.repeat(np.array(flags, bool), sizes)])

        is_code = sections.flagged(elf.SHF_EXECINSTR) & ~sections.is_synthetic
        is_code &= layouter.packer.merged.base < 0
        has_prefix = ~np.roll(is_code[members], 1)
        opens = starts_of(sizes)[np.array([not run.follows_rule for run in runs], bool)]
        has_prefix[opens[opens < len(members)]] = True
        self._endings = Endings(
            layouter.packer.contents, members, _find_entries(sections, relocs, exported, layouter), has_prefix
        )
        self._number = np.zeros(len(sections), np.int64)
        self._number[members] = np.arange(len(members))
        ending = np.full(len(sections), Ending.FALLS)
        ending[members] = self._endings.kind

        self.needs_guard: Mask = ending == Ending.MAY_FALL
        """Should the code run on after all, the pool's first instruction jumps over it."""
        self._open: Mask = (
            is_code & (sections.size > 0) & (ending != Ending.FALLS) & ~sections.named(*_PIECEWISE)
        )
        is_delimited = in_runs([run.is_delimited for run in runs])
        # Small sections that the script picks out may be the entries of a table, such as interrupt vectors.
        self._is_outside_tables: Mask = in_runs([run.is_general for run in runs]) | (
            sections.size > _LARGEST_TABLE_ENTRY
        )
        self._is_harmless: Mask = self._is_outside_tables & ~is_delimited & ~self.needs_guard
        self._is_harmless[members[_is_spanned(members, relocs, len(sections))]] = False
        # Small sections of one file may form a table under any rule, so a pool is best off between two files.
        filled = members[sections.size[members] > 0]
        is_last_of_file = (np.diff(sections.file[filled], append=-1) != 0) | (
            np.diff(plan.output_of[filled], append=-1) != 0
        )
        self._is_apart: Mask = mask_of(len(sections), filled[is_last_of_file])
        self._is_apart |= sections.size > _LARGEST_TABLE_ENTRY
        is_final = np.diff(plan.output_of[members], append=-1) != 0
        self._is_outside_tables |= mask_of(len(sections), members[is_final]) & ~is_delimited

    def of_grade(self, grade: Grade) -> Mask:
        if grade == Grade.PERMITTED:
            return self._open & (self._is_outside_tables | self._has_function)
        return self._open & self._is_harmless & (self._is_apart | (grade == Grade.HARMLESS))

    @cached_property
    def _has_function(self) -> Mask:
        sections, symbols = self._sections, self._symbols
        entries = symbols.local_entries(sections, named_local_keys(sections, symbols))
        is_local = (entries.record["st_info"] & 0xF == elf.STT_FUNC) & (entries.record["st_size"] > 0)
        is_global = (symbols.type == elf.STT_FUNC) & (symbols.size > 0)
        return mask_of(len(sections), join([entries.section[is_local], symbols.section[is_global]]))

    def confirm(self, hosts: Column) -> bool:
        """The last test, which is too slow to give every section. Those that fail it stop being hosts."""
        failed = map_on_all_cores(self._endings.is_bypassed, self._number[hosts].tolist())
        self.rule_out(hosts[np.array(failed, bool)])
        return not any(failed)

    def rule_out(self, hosts: Column) -> None:
        self._open[hosts] = False


def _holds_code(output: OutputSection) -> bool:
    is_executable = output.is_allocated and output.is_stored and bool(output.flags & elf.SHF_EXECINSTR)
    return is_executable and output.name not in _PIECEWISE


def _is_measured(output: OutputSection, following: object, symbols: GlobalSymbols) -> bool:
    """Whether a symbol outside the output section marks its end."""
    if isinstance(following, Assignment) and following.name in symbols.script_sections:
        is_used = not following.provide or following.name in symbols.provided
        if is_used and _depends_on_layout(following.value):
            return True
    return b"__stop_" + output.name in symbols.ids


def _depends_on_layout(value: Expression) -> bool:
    if isinstance(value, Operation):
        return value.name in ("SIZEOF", "ALIGN") or any(map(_depends_on_layout, value.operands))
    return value == DOT


def _describe_runs(output: OutputSection, is_delimited: bool) -> list[_Run]:
    body, numbers, runs = output.description.body, reversed(output.runs), list[_Run]()
    for index, item in reversed(list(enumerate(body))):
        if isinstance(item, InputRule):
            follows_rule = index > 0 and isinstance(body[index - 1], InputRule)
            runs.append(_Run(next(numbers), _takes_all_text(item), is_delimited, follows_rule))
        else:
            is_delimited |= _pins(item)
    return runs[::-1]


def _takes_all_text(rule: InputRule) -> bool:
    names = (b".text", b".text.function", b".text.unlikely.function", b".text.hot.function")
    return rule.files.glob == b"*" and any(
        matches(name, pattern.glob) for pattern in rule.sections for name in names
    )


def _pins(item: SectionStatement) -> bool:
    """Whether it sets a symbol or an offset, so that the size of what comes before may matter."""
    if not isinstance(item, Assignment):
        return False
    return not (item.name == DOT and isinstance(item.value, Operation) and item.value.name == "ALIGN")


def _find_entries(sections: InputSections, relocs: LiveRelocs, exported: Mask, layouter: Layouter) -> Entries:
    options, symbols = layouter.options, layouter.symbols
    roots = np.flatnonzero(symbols.mask(known_outside(options, symbols, exported)) & (symbols.section > 0))
    is_entry_point = symbols.mask(entry_points(options, symbols))
    entries = Entries(np.full(len(sections), -1), np.zeros(len(sections), bool))

    def note(section: Column, offset: Column, is_jump: Mask, counts: Mask | bool = True) -> None:
        offset = np.maximum(offset, 0)
        is_end_marker = ~is_jump & (offset >= sections.size.take(section))
        np.maximum.at(entries.last, section, np.where(counts & ~is_end_marker, offset, -1))
        entries.has_end_marker[section[counts & is_end_marker]] = True

    note(symbols.section[roots], symbols.value[roots], is_entry_point[roots])
    for rows in row_batches(len(relocs.type)):
        batch = take(relocs, rows)
        is_jump = TARGET.take(batch.type) == r.Target.CALL.value
        note(batch.target, batch.value + batch.addend, is_jump, ~sections.is_eh_frame.take(batch.section))
    return entries


def _is_spanned(members: Column, relocs: LiveRelocs, section_count: int) -> Mask:
    """Whether a reference of short reach crosses the end of each member. A pool there might break it."""
    number = np.full(section_count, -1)
    number[members] = np.arange(len(members))
    rows = np.flatnonzero(is_any(relocs.type, r.B16.number, r.B21.number, r.PCREL20_S2.number))
    ends = number[relocs.section[rows]], number[relocs.target[rows]]
    low, high = np.minimum(*ends), np.maximum(*ends)
    opened, closed = (np.bincount(end[low >= 0], minlength=len(members)) for end in (low, high))
    return np.cumsum(opened - closed) > 0


class Residence:
    """Which output sections are in memory whenever another one's code runs."""

    def __init__(self, layout: Layout) -> None:
        placed = layout.placements
        self._load_offsets = placed.load_address - placed.address
        self._stays = np.array(
            [
                not (output.description.overlay or _SHORT_LIVED.search(output.name))
                for output in layout.plan.rows()
            ]
        )
        self._stays[join(overlapping(placed.address, placed.size, layout.takes_room))] = False

    def beside(self, caller: int) -> Mask:
        """Not those that start-up code has yet to copy into place, unless the caller moves with them."""
        offsets = self._load_offsets
        present: Mask = self._stays & ((offsets == 0) | (offsets == offsets[caller]))
        return present
