"""Comparing what each reference reaches with what it should."""

from typing import NamedTuple

import numpy as np

from larch_relax.arch import fields
from larch_relax.arch import relocations as r
from larch_relax.arch.fields import sign_extend
from larch_relax.arch.relocations import Target, Use
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import Bytes, Column, Mask, is_any
from larch_relax.inspect.linked.effects import WrongEffect
from larch_relax.inspect.linked.placing import Placement
from larch_relax.inspect.linked.references import Form, Reached, References
from larch_relax.inspect.linked.results import Verdict
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import PLAIN, Kind, Value, hex_address
from larch_relax.inspect.objects import sign_of, use_of
from larch_relax.inspect.sequences import target_of
from larch_relax.relax.patching import read_uleb128, read_words

_TOMBSTONES = (0, 1, -1, -2, 0xFFFFFFFF, 0xFFFFFFFE)
"""What linkers store in debug information in place of the address of something discarded."""


class Fault(NamedTuple):
    """`beyond_doubt`: wrong even if the program has another file's copy of the section."""

    reference: int
    kind: str
    message: str
    beyond_doubt: bool = False


class Judge:
    """Gives each reference a verdict, and describes those that are wrong."""

    def __init__(self, references: References, targets: Targets, placement: Placement) -> None:
        self.references = references
        self.targets = targets
        self.placement = placement
        self.objects = targets.objects
        self.image = targets.image
        self.verdicts = np.where(references.form == Form.UNSUPPORTED, Verdict.ODD_TYPE, Verdict.PAST_FAULT)
        self.faults: list[Fault] = []

    def judge_addresses(self, reached: Reached) -> None:
        objects, targets, rows = self.objects, self.targets, self.references.row
        for index, note in reached.notes.items():
            self.verdicts[index] = Verdict.ODD_SEQUENCE
            if isinstance(note, WrongEffect):
                self._fault(index, "wrong-effect", f"the code for {self._name(index)} {note.message}")
        indices = np.flatnonzero(reached.kind != Kind.UNKNOWN)
        rows, kind, number = rows[indices], reached.kind[indices], reached.number[indices]
        symbol = objects.relocations.symbol[rows]
        section = objects.symbols.section[symbol] * targets.own[symbol]
        known, address = targets.addresses(rows)
        is_loaded = objects.sections.flagged(elf.SHF_ALLOC)[objects.relocations.section[rows]]
        is_narrow = objects.relocations.type[rows] == r.ABS_32.number
        is_there = (number == address) | (is_narrow & (sign_extend(number, 32) == address))
        is_there &= known & ~(targets.is_ifunc[symbol] & is_loaded)
        merged = np.flatnonzero(objects.merged[section] & is_any(kind, *PLAIN))
        pieces = list(targets.holds_same_piece(rows[merged], number[merged]))
        known[merged], is_there[merged] = [piece is not None for piece in pieces], list(map(bool, pieces))
        moves_rightly = targets.moves_rightly(symbol, kind)
        self.verdicts[indices] = np.where(
            np.isin(section, list(self.placement.by_hearsay)), Verdict.TARGET_UNKNOWN, Verdict.RIGHT
        )

        # What is left reaches its target by some other way, or cannot be judged, or is wrong.
        is_tombstone = ~is_loaded & is_any(number, *_TOMBSTONES)
        is_excused = ~is_there & (is_tombstone | (~known & targets.own[symbol] & ~is_loaded))
        self.verdicts[indices[is_excused]] = Verdict.TARGET_UNKNOWN
        ways: dict[tuple[object, ...], bool] = {}
        for item in np.flatnonzero(~(is_there & moves_rightly) & ~is_excused).tolist():
            index, row = int(indices[item]), int(rows[item])
            value = reached.value(index)
            key = (int(symbol[item]), int(objects.relocations.addend[row]), value)
            if key not in ways:
                ways[key] = targets.is_as_good(row, value)
            if (is_there[item] or ways[key]) and value.kind in PLAIN and not moves_rightly[item]:
                self._fault(index, "wrong-target", self._describe_movement(index, value))
            elif not ways[key]:
                self._judge_miss(index, value, int(address[item]) if known[item] else None)

    def _judge_miss(self, index: int, value: Value, address: int | None) -> None:
        objects, targets, row = self.objects, self.targets, self.references.row[index]
        symbol, addend = int(objects.relocations.symbol[row]), int(objects.relocations.addend[row])
        name, is_loaded = (
            self._name(index),
            objects.sections.flags[objects.relocations.section[row]] & elf.SHF_ALLOC,
        )
        if targets.is_missing[symbol]:
            is_zero = value.kind in PLAIN and value.number == self.image.wrap(addend)
            is_call = target_of(objects.relocations.type[row : row + 1])[0] == Target.CALL
            if is_zero and value.kind is Kind.ADDRESS and self.image.movable:
                self._fault(
                    index, "wrong-target", f"{name} is undefined, but its address here moves with the program"
                )
            elif (
                not is_zero and targets.is_imported[symbol] and not is_call and value.kind is not Kind.NUMBER
            ):
                self._fault(
                    index, "wrong-target", f"this should give 0 for the undefined {name}, but gives {value}"
                )
            elif not is_zero:
                self.verdicts[index] = Verdict.UNDEFINED_WEAK
        elif not is_loaded and (objects.symbols.type[symbol] == elf.STT_TLS or address is None):
            self.verdicts[index] = Verdict.TARGET_UNKNOWN
        elif address is not None or targets.is_imported[symbol]:
            # Another file's copy may use other functions or data, but not branch elsewhere in itself.
            if targets.own[symbol]:
                beyond_doubt = objects.symbols.section[symbol] == self.references.owner[index]
            else:
                beyond_doubt = value.kind in PLAIN and value.number - addend not in targets.symbol_addresses
            self._fault(index, "wrong-target", self._describe_miss(index, value, address), beyond_doubt)
        elif self._is_nowhere(symbol, addend, value):
            self._fault(
                index,
                "wrong-target",
                f"this should reach {name}, but reaches {value}, which is in no section",
            )
        else:
            self.verdicts[index] = Verdict.TARGET_UNKNOWN

    def _is_nowhere(self, symbol: int, addend: int, value: Value) -> bool:
        objects, section = self.objects, self.objects.symbols.section[symbol]
        if not self.targets.own[symbol] or value.kind not in PLAIN or section in self.placement.walks:
            return False
        if not objects.sections.size[section] or objects.sections.flags[section] & elf.SHF_TLS:
            return False
        near = np.array(
            [value.number, self.image.wrap(value.number - addend), self.image.wrap(value.number - addend - 1)]
        )
        return not self.image.sections.containing(near).any()

    def _describe_miss(self, index: int, value: Value, address: int | None) -> str:
        symbol = self.objects.relocations.symbol[self.references.row[index]]
        section = self.objects.symbols.section[symbol]
        if self.targets.own[symbol] and self.objects.sections.flags[section] & elf.SHF_MERGE:
            return f"this should reach the contents of {self._name(index)}, but {value} holds something else"
        if self.targets.is_ifunc[symbol]:
            return f"this should reach what the resolver {self._name(index)} returns, but reaches {value}"
        where = "in a shared library" if address is None else f"at {hex_address(address)}"
        return f"this should reach {self._name(index)} {where}, but reaches {value}"

    def _describe_movement(self, index: int, value: Value) -> str:
        if value.kind is Kind.CONSTANT:
            return (
                f"{self._name(index)} moves with the program, but this gives {value} wherever that is loaded"
            )
        return f"{self._name(index)} is absolute, but this moves with the program"

    def judge_distances(self) -> None:
        objects, relocations, targets = self.objects, self.objects.relocations, self.targets
        indices = np.flatnonzero(self.references.form == Form.DISTANCE)
        if not len(indices):
            return
        terms = np.flatnonzero(use_of(relocations.type) == Use.ACCUMULATE)
        known, address = targets.addresses(terms)
        symbol = relocations.symbol[terms]
        known &= ~targets.is_ifunc[symbol] & (objects.symbols.type[symbol] != elf.STT_TLS)
        is_sure = self.placement.trusted[objects.symbols.section[symbol]] | ~targets.own[symbol]
        firsts = np.flatnonzero(np.diff(relocations.position[terms], prepend=-1))
        group = np.searchsorted(terms[firsts], self.references.row[indices])
        all_known = np.logical_and.reduceat(known, firsts)[group]
        all_sure = np.logical_and.reduceat(is_sure, firsts)[group]
        total = np.add.reduceat(address * sign_of(relocations.type[terms]), firsts)[group]

        rows = relocations.take(self.references.row[indices])
        place = targets.locations.of(rows.position, rows.width)
        before, bits = _read_numbers(objects.data, rows.position, rows.type, np.ones(len(rows), bool))
        after, _ = _read_numbers(self.image.data, place.byte, rows.type, place.stored)
        mask = (1 << np.minimum(bits, 8 * self.image.word_size)) - 1
        wanted = (before + total) & mask
        is_wrong = place.stored & (after & mask != wanted)
        all_known &= all_sure | ~is_wrong
        self.verdicts[indices[place.stored]] = Verdict.TARGET_UNKNOWN
        self.verdicts[indices[place.stored & all_known]] = Verdict.RIGHT
        for item in np.flatnonzero(is_wrong & all_known).tolist():
            names = self._name_distance(int(self.references.row[indices[item]]))
            message = f"{names} should be {hex_address(wanted[item])}, but is {hex_address(after[item])}"
            self._fault(int(indices[item]), "wrong-distance", message)

    def _name_distance(self, first: int) -> str:
        relocations, words = self.objects.relocations, []
        rows = np.arange(first, np.searchsorted(relocations.position, relocations.position[first], "right"))[
            :8
        ]
        for row, sign in zip(rows.tolist(), sign_of(relocations.type[rows]).tolist(), strict=True):
            name = self.objects.symbol_name(relocations.symbol[row], relocations.addend[row])
            words += ["+" if sign > 0 else "-", name] if sign else []
        return " ".join(words).removeprefix("+ ")

    def _name(self, index: int) -> str:
        relocations, row = self.objects.relocations, self.references.row[index]
        return self.objects.symbol_name(relocations.symbol[row], relocations.addend[row])

    def _fault(self, index: int, kind: str, message: str, beyond_doubt: bool = False) -> None:
        self.verdicts[index] = Verdict.WRONG
        self.faults.append(Fault(index, kind, message, beyond_doubt))


def _read_numbers(data: Bytes, positions: Column, types: Column, readable: Mask) -> tuple[Column, Column]:
    """The fields of ADD and SUB relocations, and how many bits each has."""
    numbers, bits = np.zeros((2, len(positions)), np.int64)
    for number in np.flatnonzero(np.bincount(types)).tolist():
        field, rows = r.BY_NUMBER[number].field, np.flatnonzero((types == number) & readable)
        if field is fields.ULEB128:
            numbers[rows], lengths = read_uleb128(data, positions[rows])
            bits[rows] = 7 * lengths
        else:
            bits[rows] = field.slices[0].width if field.slices else 8 * field.size
            numbers[rows] = read_words(data, positions[rows], field.size) & (1 << bits[rows]) - 1
    return numbers, bits
