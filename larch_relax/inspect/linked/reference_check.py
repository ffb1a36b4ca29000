"""Comparing what each reference reaches with what it should."""

import numpy as np

from larch_relax.arch.relocations import Target
from larch_relax.columns import is_any, mask_of, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.distances import measure_distances, name_distance
from larch_relax.inspect.linked.evaluate import WrongEffect
from larch_relax.inspect.linked.folded import maybe_folded
from larch_relax.inspect.linked.locate.placement import Placement
from larch_relax.inspect.linked.references import Form, Reached, References
from larch_relax.inspect.linked.results import Verdict
from larch_relax.inspect.linked.targets import Targets
from larch_relax.inspect.linked.values import PLAIN, Kind, RuntimeValue, hex_address
from larch_relax.objects.sequences import target_of
from larch_relax.tuples import NamedTuple

_TOMBSTONES = (0, 1, -1, -2, 0xFFFFFFFF, 0xFFFFFFFE)
"""What linkers store in debug information in place of the address of something discarded."""


class Fault(NamedTuple):
    """`in_any_copy`: wrong even if the program has another file's copy of the section."""

    reference: int
    kind: str
    message: str
    in_any_copy: bool = False


class ReferenceChecker:
    """Gives each reference a verdict, and describes those that are wrong."""

    def __init__(self, references: References, targets: Targets, placement: Placement) -> None:
        self.references = references
        self.targets = targets
        self.placement = placement
        self.objects = targets.objects
        self.image = targets.image
        self.verdicts = np.where(references.form == Form.UNSUPPORTED, Verdict.ODD_TYPE, Verdict.OUT_OF_STEP)
        self.faults: list[Fault] = []

    def check_addresses(self, reached: Reached) -> None:
        for index, note in reached.notes.items():
            self.verdicts[index] = Verdict.ODD_SEQUENCE
            if isinstance(note, WrongEffect):
                self._fault(index, f"the code for {self._name(index)} {note.message}", kind="wrong-effect")
        objects, targets = self.objects, self.targets
        indices = np.flatnonzero(reached.kind != Kind.UNKNOWN)
        rows, kind, number = self.references.row[indices], reached.kind[indices], reached.number[indices]
        symbol = objects.relocations.symbol[rows]
        known, address, is_there = targets.compare(rows, kind, number)
        survives_rebase = targets.survives_rebase(symbol, kind)
        is_unconfirmed = mask_of(len(objects.bases), list(self.placement.unconfirmed))[
            np.maximum(objects.symbols.section[symbol], 0)
        ]
        is_unconfirmed &= targets.is_local[symbol]
        is_tombstone = ~is_there & ~objects.is_alloc(rows) & (~known | is_any(number, *_TOMBSTONES))
        self.verdicts[indices] = np.where(
            is_unconfirmed | is_tombstone, Verdict.TARGET_UNKNOWN, Verdict.RIGHT
        )

        # The rest reach their targets by some other way, or cannot be checked, or are wrong.
        rest = ~(is_there & survives_rebase) & ~is_tombstone
        for index, row, there, moves, is_known, wanted in rows_of(
            indices, rows, is_there, survives_rebase, known, address, where=rest
        ):
            value = reached.value(index)
            if not (there or targets.is_equivalent(row, value)):
                self._check_miss(index, value, wanted if is_known else None)
            elif value.kind is Kind.CONSTANT and not moves:
                self._fault(index, f"{self._name(index)} moves with the program, but this stays {value}")
            elif value.kind is Kind.ADDRESS and not moves:
                self._fault(index, f"{self._name(index)} is absolute, but this moves with the program")

    def _check_miss(self, index: int, value: RuntimeValue, address: int | None) -> None:
        objects, targets, row = self.objects, self.targets, self.references.row[index]
        symbol, addend = int(objects.relocations.symbol[row]), int(objects.relocations.addend[row])
        if targets.is_missing[symbol]:
            self._check_undefined_weak(index, value)
        elif objects.symbols.type[symbol] == elf.STT_TLS and not objects.is_alloc(row):
            # Debug information may give a thread-local variable as an address or as an offset.
            self.verdicts[index] = Verdict.TARGET_UNKNOWN
        elif (
            address is not None
            or targets.is_imported[symbol]
            or self._is_outside_image(symbol, addend, value)
        ):
            # Another file's copy may use other functions or data, but not branch elsewhere in itself.
            if targets.is_local[symbol]:
                in_any_copy = objects.symbols.section[symbol] == self.references.owner[index]
            else:
                in_any_copy = value.kind in PLAIN and value.number - addend not in targets.symbol_addresses
            self._fault(index, self._describe_miss(index, value, address), in_any_copy=in_any_copy)
        else:
            self.verdicts[index] = Verdict.TARGET_UNKNOWN

    def _check_undefined_weak(self, index: int, value: RuntimeValue) -> None:
        """Linkers agree only that a pointer to it is null. Calls and offsets from $tp are never used."""
        relocations, row = self.objects.relocations, self.references.row[index]
        is_null = value.kind in PLAIN and value.number == self.image.wrap(int(relocations.addend[row]))
        is_pointer = value.kind is not Kind.NUMBER and target_of(relocations.type[row]) != Target.CALL
        if is_null and value.kind is Kind.ADDRESS and self.image.is_pic:
            self._fault(index, f"{self._name(index)} is undefined, but this moves with the program")
        elif not is_null and is_pointer and self.targets.is_imported[relocations.symbol[row]]:
            self._fault(index, f"this should give 0 for the undefined {self._name(index)}, but gives {value}")
        elif not is_null:
            self.verdicts[index] = Verdict.UNDEFINED_WEAK

    def _is_outside_image(self, symbol: int, addend: int, value: RuntimeValue) -> bool:
        """Whether a reference to a section that could not be placed leads outside the program."""
        sections, section = self.objects.sections, self.objects.symbols.section[symbol]
        if not self.targets.is_local[symbol] or value.kind not in PLAIN or section in self.placement.walks:
            return False
        if not sections.size[section] or sections.flags[section] & elf.SHF_TLS:
            return False
        near = [self.image.wrap(value.number - back) for back in (0, addend, addend + 1)]
        return not self.image.sections.containing(np.array(near)).any()

    def _describe_miss(self, index: int, value: RuntimeValue, address: int | None) -> str:
        name, symbol = self._name(index), self.objects.relocations.symbol[self.references.row[index]]
        if self.targets.is_local[symbol] and self.objects.merged[self.objects.symbols.section[symbol]]:
            return f"this should reach the contents of {name}, but {value} holds something else"
        if self.targets.is_ifunc[symbol]:
            return f"this should reach what the resolver {name} returns, but reaches {value}"
        if address is not None:
            return f"this should reach {name} at {hex_address(address)}, but reaches {value}"
        if self.targets.is_imported[symbol]:
            return f"this should reach {name} in a shared library, but reaches {value}"
        return f"this should reach {name}, but reaches {value}, which is in no section"

    def check_distances(self) -> None:
        indices = np.flatnonzero(self.references.form == Form.DISTANCE)
        if not len(indices):
            return
        rows = self.references.row[indices]
        stored, known, is_live, wanted, found = measure_distances(self.targets, self.placement.live, rows)
        self.verdicts[indices[stored]] = Verdict.TARGET_UNKNOWN
        self.verdicts[indices[stored & known & (found == wanted)]] = Verdict.RIGHT
        is_wrong = stored & known & is_live & (found != wanted)
        # Debug data may describe folded code as it does discarded code.
        if (is_empty := is_wrong & (found == 0) & ~self.objects.is_alloc(rows)).any():
            homes = self.objects.symbols.section[self.objects.relocations.symbol[rows]]
            is_wrong &= ~(is_empty & maybe_folded(self.targets)[np.maximum(homes, 0)])
        for index, row, right, wrong in rows_of(indices, rows, wanted, found, where=is_wrong):
            message = f"should be {hex_address(right)}, but is {hex_address(wrong)}"
            self._fault(index, f"{name_distance(self.objects, row)} {message}", kind="wrong-distance")

    def _name(self, index: int) -> str:
        return self.objects.target_name(self.references.row[index])

    def _fault(
        self, index: int, message: str, *, kind: str = "wrong-target", in_any_copy: bool = False
    ) -> None:
        self.verdicts[index] = Verdict.WRONG
        self.faults.append(Fault(index, kind, message, in_any_copy))
