"""A whole layout: passes over the script until what it assumed is what it found."""

import os
from functools import cached_property
from typing import NamedTuple

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, column
from larch_relax.errors import Diagnostic
from larch_relax.linker.place.evaluation import Question
from larch_relax.linker.place.grouping import headers_size
from larch_relax.linker.place.outputs import Output, Plan
from larch_relax.linker.place.packing import Addresses, Packer, Packing
from larch_relax.linker.place.placement import Pass, Placed
from larch_relax.linker.place.regions import Space
from larch_relax.linker.place.segments import Segments, build_segments
from larch_relax.linker.resolve.program import Program
from larch_relax.linker.resolve.synthetic import Made
from larch_relax.linker.script.values import ABSOLUTE, FLOATING, MASK, Value

MAX_PASSES = 40
NO_SEGMENTS = Segments([], {}, 0, [])


class Layout(NamedTuple):
    plan: Plan
    placed: list[Placed]
    addresses: Addresses
    segments: Segments
    values: dict[bytes, Value]
    regions: dict[bytes, Space]
    problems: list[Diagnostic]

    @property
    def outputs(self) -> list[tuple[Output, Placed]]:
        return list(zip(self.plan.outputs, self.placed, strict=True))

    @property
    def output_starts(self) -> Column:
        return column([sign_extend(placed.address, 64) for placed in self.placed])

    @property
    def tls_start(self) -> int:
        starts = (placed.address for output, placed in self.outputs if output.is_thread_local and placed.size)
        return int(sign_extend(next(starts, 0), 64))

    def placed_as(self, name: bytes) -> Placed:
        return next(placed for output, placed in self.outputs if output.name == name)


class Layouter:
    """Each layout starts from what the last one found, and so usually takes one pass."""

    def __init__(self, program: Program, plan: Plan, packer: Packer) -> None:
        self.program, self.plan, self.packer = program, plan, packer
        self.guesses: dict[Question, Value] = {}

    def lay_out(self, deleted: Column) -> Layout:
        packing = Packing(self.packer, deleted)
        for _ in range(MAX_PASSES):
            run = Pass(self.program, self.plan, packing.place, self.guesses)
            run.run()
            findings = _Findings(run, packing)
            answers = {question: findings.answer(question) for question in list(run.asked)}
            wrong = [question for question, answer in answers.items() if answer != run.asked[question]]
            self.guesses |= answers
            if not wrong:
                break
        addresses = findings.addresses
        stand_ins = column([self.program.assigned[name] for name in run.values])
        values = [sign_extend(value.number, 64) for value in run.values.values()]
        addresses.start[stand_ins] = addresses.origin[stand_ins] = values
        problems = (
            run.problems + findings.segments.problems + [_unsettled(question) for question in wrong[:1]]
        )
        return Layout(self.plan, run.placed, addresses, findings.segments, run.values, run.regions, problems)


class _Findings:
    """What is known once a pass is over."""

    def __init__(self, run: Pass, packing: Packing) -> None:
        self.run, self.packing = run, packing
        self.segments = NO_SEGMENTS if run.options.relocatable else build_segments(run)

    @cached_property
    def addresses(self) -> Addresses:
        return self.packing.addresses()

    def answer(self, question: Question) -> Value:
        kind, subject = question
        if kind == "SIZEOF_HEADERS":
            # It only grows, or a segment could come and go for ever.
            return Value(
                max(headers_size(self.run, len(self.segments.table)), self.run.asked[question].number)
            )
        if isinstance(subject, int) and self.run.plan.output_of[subject] >= 0:
            extent = self.packing.extent_of(subject)
            return Value(extent[kind == "END OF MADE"] & MASK, FLOATING)
        if kind == "HEADERS" or isinstance(subject, int):
            return Value(self.segments.base_address, FLOATING)
        return self._symbol(subject) if kind == "symbol" else self.run.about_section(question) or Value(0)

    def _symbol(self, name: bytes) -> Value:
        run, symbols = self.run, self.run.program.symbols
        if name in run.values and name not in symbols.shadowed:
            return run.values[name]
        row = symbols.ids[name]
        section, value = symbols.shadowed.get(name) or (symbols.section[row], symbols.value[row])
        address = int(self.addresses.of(column([section]), column([value]))[0]) & MASK
        output = int(run.plan.output_of[self.addresses.merged.holder[section]])
        return Value(address, ABSOLUTE) if output < 0 else Value(address, output, run.placed[output].address)


def _unsettled(question: Question) -> Diagnostic:
    subject = os.fsdecode(question.subject) if isinstance(question.subject, bytes) else ""
    what = f"`{subject}`" if question.kind == "symbol" else f"{question.kind}({subject})"
    return Diagnostic("", f"the script never settles: {what} depends on itself")


def constant_symbols(program: Program, plan: Plan) -> list[bytes]:
    """The assigned symbols that do not move with the program. That follows from the script alone."""
    guesses: dict[Question, Value] = {}
    for _ in range(MAX_PASSES):
        run = Pass(program, plan, lambda _, address, subalign: address, guesses)
        run.run()
        names = [name for kind, name in run.asked if kind == "symbol" and isinstance(name, bytes)]
        answers = {Question("symbol", name): _kind_of_value(run, name) for name in names}
        if all(answer == run.asked[question] for question, answer in answers.items()):
            break
        guesses |= answers
    return [name for name, value in run.values.items() if value.is_constant]


def _kind_of_value(run: Pass, name: bytes) -> Value:
    symbols = run.program.symbols
    is_absolute = symbols.section[symbols.ids[name]] == Made.ABSOLUTE
    is_constant = run.values[name].is_constant if name in run.values else is_absolute
    return Value(0, ABSOLUTE if is_constant else FLOATING)
