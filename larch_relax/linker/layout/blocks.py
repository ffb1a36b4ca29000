"""Blocks: consecutive orphans that a pass over the script places in one step, as it does one output section.

They are alike in all that chooses a region, none is empty, and none is more aligned than the first. So they
lie one behind the other, and are all loaded as far from their addresses as the first one is.
"""

import numpy as np

from larch_relax.columns import Column, Mask
from larch_relax.elf import constants as elf
from larch_relax.files import decode_name
from larch_relax.linker.input.sections import MAX_ALIGNMENT
from larch_relax.linker.layout.leaves import Leaves
from larch_relax.linker.options.model import Options
from larch_relax.linker.passes.orphans import OutputStatement
from larch_relax.linker.passes.output_sections import OutputSection, OutputSections
from larch_relax.linker.script.syntax import (
    DOT,
    RELRO_PADDING,
    Assignment,
    Evaluation,
    Expression,
    InputRule,
    Operation,
)
from larch_relax.tuples import NamedTuple

_FLAGS_THAT_PLACE = elf.SHF_ALLOC | elf.SHF_WRITE | elf.SHF_EXECINSTR
_ANY_STATEMENT = Evaluation("", 0)
"""A section in no region starts where the last statement found `.`, whatever that statement does."""


class Block(NamedTuple):
    """An output section that the script describes is a block of one."""

    first: OutputSection
    length: int
    assigned: list[bytes]
    """The symbols that its body assigns."""
    moves_dot: bool
    is_kept_if_empty: bool


class BeforeData:
    """Stands before an assignment that calls DATA_SEGMENT_ALIGN. Trials start again from the first."""


Step = Assignment | Evaluation | Block | BeforeData


class Blocks:
    def __init__(self, options: Options, plan: OutputSections, leaves: Leaves) -> None:
        self._leaves = leaves
        self._plan, self._keeps_relocs = plan, options.relocatable or options.emit_relocs
        states_align = np.array([item.description.align is not None for item in plan.outputs], bool)
        self._is_alone = plan.is_tbss | plan.named(RELRO_PADDING) | states_align[plan.statement_of]
        """The output sections that have rules of their own for where they start or end."""
        if starts := options.section_starts:
            self._is_alone |= np.array([decode_name(name) in starts for name in plan.names], bool)
        self._differs = np.zeros(len(plan), bool)
        """From the output section before."""
        for fact in (plan.statement_of, plan.flags & _FLAGS_THAT_PLACE, plan.is_stored):
            self._differs[1:] |= fact[1:] != fact[:-1]
        self._steps: dict[bytes, list[Step]] = {}

    def steps(self, is_empty: Mask) -> list[Step]:
        """The statements of the script. `is_empty` is by run; relaxation may delete all of one."""
        is_alone = self._is_alone | np.append(is_empty, True)[self._plan.run_bounds[:-1]]
        if (key := is_alone.tobytes()) not in self._steps:
            self._steps[key] = self._with_blocks_from(self._firsts(is_alone))
        return self._steps[key]

    def _firsts(self, is_alone: Mask) -> Column:
        breaks = self._differs | is_alone
        breaks[1:] |= is_alone[:-1]
        # This rises at each break, and at each alignment that is the strictest since the last break.
        strictest = np.maximum.accumulate(breaks.cumsum() * 2 * MAX_ALIGNMENT + self._plan.align)
        breaks[1:] = strictest[1:] != strictest[:-1]
        breaks[:1] = True
        return breaks.nonzero()[0]

    def _with_blocks_from(self, firsts: Column) -> list[Step]:
        plan = self._plan
        blocks = map(self._block, plan.rows(firsts), (np.append(firsts[1:], len(plan)) - firsts).tolist())
        steps: list[Step] = []
        for statement in plan.statements:
            if isinstance(statement, OutputStatement):
                for block in blocks:
                    steps.append(block)
                    if block.first.number + block.length == statement.numbers.stop:
                        break
            elif isinstance(statement, Evaluation):
                steps.append(statement)
            elif not self._leaves.is_left_out(statement):
                steps += [BeforeData(), statement] if _starts_data(statement.value) else [statement]
            elif not steps or isinstance(steps[-1], Block):
                steps.append(_ANY_STATEMENT)
        return steps

    def _block(self, first: OutputSection, length: int) -> Block:
        body, counts = first.description.body, self._plan.runs.counts
        rules = (item for item in body if isinstance(item, InputRule))
        assignments = [item for item in body if isinstance(item, Assignment)]
        moves_dot = any(map(_may_move_dot, assignments))
        is_kept = first.has_inputs and (
            self._keeps_relocs
            or any(rule.keep and counts[run] for run, rule in enumerate(rules, first.runs.start))
        )
        return Block(first, length, [item.name for item in assignments], moves_dot, moves_dot or is_kept)


def _starts_data(value: Expression) -> bool:
    return isinstance(value, Operation) and (
        value.name == "DATA_SEGMENT_ALIGN" or any(map(_starts_data, value.operands))
    )


def _may_move_dot(assignment: Assignment) -> bool:
    """An assignment to `.` keeps an empty section, except for the idioms that GNU ld exempts."""
    if assignment.name != DOT:
        return False
    match assignment.value:
        case 0 | Operation("+", (b".", 0)) | Operation("ALIGN", (Operation("?", (_, _, 1)),)):
            return False
    return True
