"""The references of the objects, and what each one reaches in the image. Nothing here knows what is right."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.arch import relocations as r
from larch_relax.arch.fields import sign_extend
from larch_relax.arch.relocations import Use
from larch_relax.columns import Column, find_sorted, is_any, join_tables, row_count, rows_of, spans, take
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.emulator import JUMP, Emulator
from larch_relax.inspect.linked.evaluate import Step, Unmodelled, WrongEffect, run_sequence
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.islands import Islands
from larch_relax.inspect.linked.locations import Locations
from larch_relax.inspect.linked.values import UNKNOWN, Kind, RuntimeValue
from larch_relax.objects import decode
from larch_relax.objects.branches import BRANCHES
from larch_relax.objects.model import Objects, per_type
from larch_relax.objects.sequences import Part, part_of, target_of
from larch_relax.objects.sites import Sites
from larch_relax.relax.patching import read_words
from larch_relax.tuples import NamedTuple


class Form(IntEnum):
    NONE = 0
    WORD = 1
    BRANCH = 2
    DISTANCE = 3  # all the ADDs and SUBs at one position
    SEQUENCE = 4
    UNSUPPORTED = 5


def _form(row: r.Reloc) -> Form:
    if row.use is not Use.REPLACE:
        return Form.DISTANCE if row.use is Use.ACCUMULATE else Form.UNSUPPORTED
    if row.field.size and not row.field.slices:
        return Form.WORD
    return Form.BRANCH if row in BRANCHES else Form.NONE


_form_of = per_type(_form, unknown=Form.UNSUPPORTED)


class References(NamedTuple):
    """Sorted by `owner`, the section that it goes with. `row` is the relocation that names the target."""

    row: Column
    owner: Column
    form: Column
    chain: Column


class Reached(NamedTuple):
    """Columns by reference. `kind` is UNKNOWN for one that was not decoded; `notes` may say why.

    `names` has the name of each SYMBOL. A thread-local offset is given as the address in the initial block.
    """

    kind: Column
    number: Column
    names: dict[int, bytes]
    notes: dict[int, WrongEffect | Unmodelled]

    def value(self, index: int) -> RuntimeValue:
        return RuntimeValue(Kind(self.kind[index]), int(self.number[index]), self.names.get(index, b""))

    def record(self, index: int, value: RuntimeValue) -> None:
        self.kind[index], self.number[index] = value.kind, value.number
        if value.name:
            self.names[index] = value.name


def list_references(objects: Objects, chains: list[list[int]], owners: Column) -> References:
    relocations = objects.relocations
    form = _form_of(relocations.type)
    distances = np.flatnonzero(form == Form.DISTANCE)
    form[distances[np.diff(relocations.position[distances], prepend=-1) == 0]] = Form.NONE
    rows = np.flatnonzero(form)
    firsts, lasts = (np.array([chain[end] for chain in chains], np.int64) for end in (0, -1))
    single = References(rows, owners[rows], form[rows], 0 * rows)
    # A low part may use the page of another target. A `%pcadd_lo12` names only its high part.
    differs = (relocations.symbol[firsts] != relocations.symbol[lasts]) | (
        relocations.addend[firsts] != relocations.addend[lasts]
    )
    named = np.where(differs & (target_of(relocations.type[lasts]) != r.Target.PARTNER), lasts, firsts)
    sequences = References(named, owners[lasts], 0 * firsts + Form.SEQUENCE, np.arange(len(firsts)))
    references = join_tables(References, [single, sequences])
    return take(references, np.argsort(references.owner, kind="stable"))


class Decoder:
    def __init__(
        self, objects: Objects, image: Image, sites: Sites, references: References, chains: list[list[int]]
    ) -> None:
        self.objects = objects
        self.image = image
        self.sites = sites
        self.references = references
        self.chains = chains
        self.islands = Islands(image)

    def owned_by(self, sections: Column) -> References:
        starts, ends = (np.searchsorted(self.references.owner, sections, side) for side in ("left", "right"))
        return take(self.references, spans(starts, ends - starts))

    def decode(self, references: References, locations: Locations) -> Reached:
        """Distances are left out, since they have no one target."""
        reached = Reached(np.zeros_like(references.row), np.zeros_like(references.row), {}, {})
        for form, read in (
            (Form.WORD, self._decode_words),
            (Form.BRANCH, self._decode_branches),
            (Form.SEQUENCE, self._decode_sequences),
        ):
            if len(indices := np.flatnonzero(references.form == form)):
                read(take(references, indices), indices, locations, reached)
        return reached

    def _decode_words(
        self, references: References, indices: Column, locations: Locations, reached: Reached
    ) -> None:
        image, rows = self.image, take(self.objects.relocations, references.row)
        place = locations.of(rows.position, rows.width)
        number = np.zeros(row_count(rows), np.int64)
        for width in (4, 8):
            chosen = place.stored & (rows.width == width)
            number[chosen] = read_words(image.data, place.byte[chosen], width)
        is_relative = is_any(rows.type, r.PCREL_32.number, r.PCREL_64.number)
        is_offset = is_any(rows.type, r.TLS_DTPREL32.number, r.TLS_DTPREL64.number)
        number = np.where(rows.type == r.PCREL_32.number, sign_extend(number, 32), number)
        reached.number[indices] = image.wrap(
            number + place.address * is_relative + image.thread_start * is_offset
        )

        is_alloc = self.objects.is_alloc(references.row)
        pointer_kind = np.where(image.is_relative(place.address), Kind.ADDRESS, Kind.CONSTANT)
        is_pointer = is_alloc & ~is_relative & ~is_offset
        reached.kind[indices] = np.where(is_pointer, pointer_kind, Kind.NUMBER) * place.stored
        is_dynamic = place.stored & is_alloc
        dynamic_places = np.sort(np.fromiter(image.dynamic_relocs, np.int64))
        is_dynamic[is_dynamic.copy()] = find_sorted(dynamic_places, place.address[is_dynamic]) >= 0
        for index, address in rows_of(indices[is_dynamic], place.address[is_dynamic]):
            value = image.dynamic_relocs[address]
            reached.record(
                index, value._replace(kind=Kind.SYMBOL) if value.kind is Kind.MODULE_OFFSET else value
            )

    def _decode_branches(
        self, references: References, indices: Column, locations: Locations, reached: Reached
    ) -> None:
        objects, image = self.objects, self.image
        positions = objects.relocations.position[references.row]
        place = locations.of(positions, 4)
        word, wanted = read_words(image.data, place.byte), objects.words(positions)
        reached.number[indices] = image.wrap(place.address + decode.branch_distance(word))
        calls = np.flatnonzero(place.stored & (decode.branch_offset_bits(word) == 26))
        reached.number[indices[calls]] = self.islands.follow(
            place.address[calls], place.byte[calls], reached.number[indices[calls]], locations
        )
        reached.kind[indices] = Kind.NUMBER * (place.stored & (decode.branch_offset_bits(wanted) > 0))
        # The walk has compared the other bits of every branch but these.
        for row in np.flatnonzero(place.stored & objects.is_undefined_weak(references.row)).tolist():
            if not decode.is_same_branch(int(word[row]), int(wanted[row])):
                effect = Emulator(image).run(int(word[row]), int(place.address[row]))
                keeps_link = effect and effect[:2] == (JUMP, op.RA * bool(op.BL.matches(wanted[row])))
                reached.record(int(indices[row]), effect.value if effect and keeps_link else UNKNOWN)
                if not keeps_link:
                    reached.notes[int(indices[row])] = WrongEffect("is no longer the same branch")

    def _decode_sequences(
        self, references: References, indices: Column, locations: Locations, reached: Reached
    ) -> None:
        image = self.image
        chains = [self.chains[chain] for chain in references.chain.tolist()]
        steps = self._steps(np.array([row for chain in chains for row in chain], np.int64), locations)
        symbols = self.objects.relocations.symbol[references.row]
        is_thread_local = (self.objects.symbols.type[symbols] == elf.STT_TLS).tolist()
        effect_of = cache(lambda word: Emulator(image).run(word, 0))
        for index, chain, thread_local in zip(indices.tolist(), chains, is_thread_local, strict=True):
            sequence = [step for _ in chain if (step := next(steps))]
            if len(sequence) == len(chain):
                outcome = run_sequence(image, sequence, effect_of(sequence[-1].last_word), thread_local)
                if isinstance(outcome, RuntimeValue):
                    reached.record(index, outcome)
                else:
                    reached.notes[index] = outcome

    def _steps(self, rows: Column, locations: Locations) -> Iterator[Step | None]:
        """What stands for each row in the image. What is left of a site goes to its last instructions."""
        objects, sites, image = self.objects, self.sites, self.image
        types, position = objects.relocations.type[rows], objects.relocations.position[rows]
        part = part_of(types)
        size = 4 + 4 * (part == Part.CALL)
        site_start, site_end = sites.sequence_around(position, size)
        first, last = locations.of(site_start), locations.of(site_end)
        kept = last.byte - first.byte
        known = first.stored & last.stored & (kept >= 0) & (kept <= site_end - site_start)
        end = np.maximum(kept - (site_end - position - size), 0) * known
        start = np.maximum(end - size, 0)
        found = (image.words(first.byte + start), image.words(first.byte + start + 4))
        wanted = (objects.words(position), objects.words(position + size - 4))
        details = rows_of(known, types, part, *wanted, first.address + start, (end - start) // 4, *found)
        for is_known, number, kind, word, last_word, address, count, *linked in details:
            yield (
                Step(r.BY_NUMBER[number], kind, word, last_word, address, linked[:count])
                if is_known
                else None
            )
