"""Finding the records of `.eh_frame`, which linkers drop, share and move one by one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from larch_relax.arch import relocations as r
from larch_relax.columns import Bytes, Column, is_any, rows_of
from larch_relax.inspect.linked.frame_records import EH_FRAME, HEAD, Fde, LinkedFde, Record, read_fdes
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.locate.walk import Mismatch
from larch_relax.inspect.linked.locations import Locations, Span
from larch_relax.objects.model import Objects
from larch_relax.tuples import NamedTuple


class LinkedFrame(NamedTuple):
    """The FDE of the image for a function that seems to be in that section of the objects."""

    section: int
    start: int
    end: int


class InputFrames:
    """The FDEs of the objects, by the section of the function that each describes."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.is_unwind = objects.named(EH_FRAME) & objects.has_bytes
        self.by_function: dict[int, list[tuple[Fde, int, int]]] = defaultdict(list)
        """With the positions at which each one's function starts and ends."""
        self.owners = self._read_objects()
        """For each relocation, the section without which it is not in the link."""

    def _read_objects(self) -> Column:
        objects, relocations, symbols = self.objects, self.objects.relocations, self.objects.symbols
        owners = relocations.section.copy()
        rows = np.flatnonzero(
            self.is_unwind[owners] & is_any(relocations.type, r.PCREL_32.number, r.ADD32.number)
        )
        symbol = relocations.symbol[rows]
        sections = np.maximum(symbols.section[symbol], 0)
        positions = objects.bases[sections] + symbols.value[symbol] + relocations.addend[rows]
        targets = rows_of(sections, positions)
        target_at = dict(zip(relocations.position[rows].tolist(), targets, strict=True))
        for section in np.flatnonzero(self.is_unwind).tolist():
            start = int(objects.bases[section])
            for fde in read_fdes(objects.data.data, start, start + int(objects.sections.size[section])):
                field = fde.record.start + HEAD.size
                function, position = target_at.get(field, (0, 0))
                if function:
                    stored_end = position + int.from_bytes(objects.data.data[field + 4 : field + 8], "little")
                    end = target_at[field + 4][1] if field + 4 in target_at else stored_end
                    self.by_function[function].append((fde, position, end))
                    owners[slice(*relocations.position.searchsorted(fde.record))] = function
        return owners


class EhFrames:
    """Pairs the FDEs of the objects with those of the image."""

    def __init__(self, inputs: InputFrames, image: Image, linked: list[LinkedFde], mask: Bytes) -> None:
        self.objects = inputs.objects
        self.is_unwind, self.by_function, self.owners = inputs.is_unwind, inputs.by_function, inputs.owners
        self.image = image
        self.mask = mask.data
        self.output = image.section_named(EH_FRAME)
        self.bias = int(image.addresses[self.output]) - int(image.starts[self.output])
        self.linked: dict[int, list[tuple[int, Fde]]] = {}
        """By the address of each function, with its length."""
        for function, length, _, fde in linked:
            self.linked.setdefault(function, []).append((length, fde))

    def in_input_order(self, sections: Iterable[int], locations: Locations) -> Iterator[LinkedFrame]:
        entries = sorted(
            (*entry, section) for section in sections for entry in self.by_function.get(section, ())
        )
        located = locations.of(np.array([start for _, start, _, _ in entries], np.int64))
        for (*_, section), known, address in zip(
            entries, located.known, located.address.tolist(), strict=True
        ):
            if known and address in self.linked:
                yield LinkedFrame(section, *max(self.linked[address])[1].record)

    def find(self, sections: list[int], locations: Locations) -> Iterator[tuple[int, list[Span] | Mismatch]]:
        """For each FDE of those sections: the section, and where the FDE and its CIE are or what is wrong."""
        entries = [(section, *entry) for section in sections for entry in self.by_function.get(section, ())]
        start, end = (locations.of(np.array([entry[n] for entry in entries], np.int64)) for n in (2, 3))
        ranges = rows_of(start.known, start.address, end.address - start.address)
        for (section, fde, _, _), (known, address, length) in zip(entries, ranges, strict=True):
            if known and length and self.linked:
                yield section, self._find_one(fde, address, length)

    def _find_one(self, fde: Fde, function: int, length: int) -> list[Span] | Mismatch:
        # An empty function shares its address with the next.
        by_fit = sorted(self.linked.get(function, ()), key=lambda entry: entry[0] != length)
        candidates = [linked for _, linked in by_fit]
        if not candidates:
            return Mismatch(
                "lost-unwind", fde.record.start, function, "no FDE of the program starts at its function"
            )
        # A linker that changes a CIE's pointer encodings changes its FDEs too, in ways that are not followed.
        candidates = [linked for linked in candidates if self._is_same(fde.cie, linked.cie)]
        for linked in candidates:
            if self._is_same(fde.record, linked.record):
                return [self._span(fde.record, linked.record), self._span(fde.cie, linked.cie)]
        if not candidates:
            return []
        return Mismatch(
            "changed-unwind", fde.record.start, candidates[0].record.start + self.bias, "this FDE was changed"
        )

    def _is_same(self, record: Record, linked: Record) -> bool:
        """But for the head, and for zeros at the end, which linkers add and trim."""
        body = slice(record.start + HEAD.size, record.end)
        wanted, mask = (int.from_bytes(data[body], "little") for data in (self.objects.data.data, self.mask))
        found = int.from_bytes(self.image.bytes[linked.start + HEAD.size : linked.end], "little")
        return (wanted ^ found) & (mask | -1 << 8 * (body.stop - body.start)) == 0

    def _span(self, record: Record, linked: Record) -> Span:
        return Span(record.start, record.end, self.image.wrap(linked.start + self.bias), self.output)
