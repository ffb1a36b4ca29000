"""A whole layout: passes over the script until what it assumed is what it found."""

import os
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from larch_relax.arch.fields import sign_extend
from larch_relax.columns import Column, column
from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.linker.evaluation import Question
from larch_relax.linker.outputs import Plan
from larch_relax.linker.packing import Addresses, Packer, Packing
from larch_relax.linker.placement import Pass, Placed, Space
from larch_relax.linker.resolve import Program
from larch_relax.linker.script.values import ABSOLUTE, FLOATING, MASK, Value
from larch_relax.linker.segments import Segments, build_segments, headers_size
from larch_relax.linker.synthetic import Made

MAX_PASSES = 40
NO_SEGMENTS = Segments([], {}, None, [])


class Layout(NamedTuple):
    plan: Plan
    placed: list[Placed]
    addresses: Addresses
    segments: Segments
    values: dict[bytes, Value]
    regions: dict[bytes, Space]
    tls_start: int
    problems: list[Diagnostic]

    def placed_as(self, name: bytes) -> Placed:
        return self.placed[[output.name for output in self.plan.outputs].index(name)]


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
            segments = NO_SEGMENTS if self.program.options.relocatable else build_segments(run, self.plan)
            addresses = packing.addresses()
            answers = {
                question: self._answer(question, run, segments, addresses) for question in list(run.asked)
            }
            wrong = [question for question, answer in answers.items() if answer != run.asked[question]]
            self.guesses |= answers
            if not wrong:
                break
        problems = run.problems + segments.problems + [_unsettled(question) for question in wrong[:1]]
        stand_ins = column([self.program.assigned[name] for name in run.values])
        addresses.start[stand_ins] = addresses.origin[stand_ins] = [
            sign_extend(v.number, 64) for v in run.values.values()
        ]
        thread_local = (
            placed.address
            for placed, output in zip(run.placed, self.plan.outputs, strict=True)
            if output.flags & elf.SHF_TLS and placed.size
        )
        tls_start = sign_extend(next(thread_local, 0), 64)
        return Layout(
            self.plan, run.placed, addresses, segments, run.values, run.regions, tls_start, problems
        )

    def _answer(self, question: Question, run: Pass, segments: Segments, addresses: Addresses) -> Value:
        kind, subject = question
        if kind == "SIZEOF_HEADERS":
            # It only grows, or a segment could come and go for ever.
            return Value(max(headers_size(run, len(segments.table)), run.asked[question].number))
        if kind == "HEADERS":
            loads = (segment.address for segment in segments.table if segment.type == elf.PT_LOAD)
            return Value(
                next(loads, 0) if segments.headers_address is None else segments.headers_address, FLOATING
            )
        if isinstance(subject, int):
            end = addresses.start[subject] + addresses.size[subject] * (kind == "END OF MADE")
            is_placed = self.plan.output_of[subject] >= 0
            return (
                Value(int(end) & MASK, FLOATING)
                if is_placed
                else self._answer(Question("HEADERS"), run, segments, addresses)
            )
        if kind != "symbol":
            return run.about_section(question) or Value(0)
        symbols = self.program.symbols
        if subject in run.values and subject not in symbols.shadowed:
            return run.values[subject]
        row = symbols.ids[subject]
        section, value = symbols.shadowed.get(subject) or (symbols.section[row], symbols.value[row])
        address = int(addresses.of(column([section]), column([value]))[0]) & MASK
        output = int(self.plan.output_of[addresses.merged.holder[section]])
        return Value(address, ABSOLUTE) if output < 0 else Value(address, output, run.placed[output].address)


def _unsettled(question: Question) -> Diagnostic:
    subject = os.fsdecode(question.subject) if isinstance(question.subject, bytes) else ""
    what = f"`{subject}`" if question.kind == "symbol" else f"{question.kind}({subject})"
    return Diagnostic("", f"the script never settles: {what} depends on itself")


def constant_symbols(program: Program, plan: Plan) -> list[bytes]:
    """The assigned symbols that do not move with the program. That follows from the script alone."""
    guesses: dict[Question, Value] = {}
    symbols = program.symbols
    for _ in range(MAX_PASSES):
        run = Pass(program, plan, lambda _, address, subalign: address, guesses)
        run.run()
        changed = False
        for question, guess in run.asked.items():
            if question.kind == "symbol" and isinstance(name := question.subject, bytes):
                known = (
                    run.values[name].is_constant
                    if name in run.values
                    else symbols.section[symbols.ids[name]] == Made.ABSOLUTE
                )
                changed |= known != guess.is_constant
                guesses[question] = Value(0, ABSOLUTE if known else FLOATING)
        if not changed:
            break
    return [name for name, value in run.values.items() if value.is_constant]


def faults_of(program: Program, layout: Layout, packer: Packer) -> list[Diagnostic]:
    """What makes a finished layout unusable."""
    paddings, kept = packer.paddings, layout.addresses.kept_padding
    problems = layout.problems + [
        Diagnostic(
            program.sections.place(
                paddings.section[row], int(paddings.position[row] - packer.stage.start[paddings.section[row]])
            ),
            f"R_LARCH_ALIGN needs {kept[row]} bytes to reach a boundary of {paddings.boundary[row]}, but has "
            f"{paddings.reserved[row]}; what comes before it is not a multiple of 4 bytes",
        )
        for row in np.flatnonzero(kept > paddings.reserved).tolist()
    ]
    if program.options.check_sections and not program.options.relocatable:
        problems += _overlaps(layout)
    return problems


def _overlaps(layout: Layout) -> list[Diagnostic]:
    pairs = [
        (output, placed)
        for output, placed in zip(layout.plan.outputs, layout.placed, strict=True)
        if output.is_allocated and placed.size and not output.takes_no_room
    ]
    in_memory = [(placed.address, placed.size, output) for output, placed in pairs]
    in_image = [
        (placed.load_address, placed.size, output)
        for output, placed in pairs
        if output.type != elf.SHT_NOBITS
    ]
    for verb, extents in (("is loaded at", in_image), ("runs at", in_memory)):
        extents.sort(key=lambda extent: extent[0])
        problems = [
            Diagnostic(
                later.description.place,
                f"{os.fsdecode(later.name)} {verb} {start:#x}..{start + size:#x}, which overlaps "
                f"{os.fsdecode(earlier.name)} at {first:#x}..{first + first_size:#x}",
            )
            for (first, first_size, earlier), (start, size, later) in pairwise(extents)
            # Sections that are loaded apart may share the addresses that they run at.
            if first + first_size > start
            and not (
                extents is in_memory
                and (first == start or later.description.overlaid)
                and earlier.type != elf.SHT_NOBITS != later.type
            )
        ]
        if problems:
            return problems
    return []
