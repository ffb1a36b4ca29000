"""Where positions of the objects are in the image, for whole columns."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from larch_relax.columns import Column, Mask
from larch_relax.inspect.linked.image import Image
from larch_relax.objects.sites import Sites
from larch_relax.tuples import NamedTuple


class Span(NamedTuple):
    """The positions from `start` to `end` lie unbroken from `address` on."""

    start: int
    end: int
    address: int
    output: int


class Located(NamedTuple):
    """`byte` indexes the image's data where `stored`. Nothing else means anything unless `known`."""

    known: Mask
    stored: Mask
    address: Column
    byte: Column


class Locations:
    def __init__(self, image: Image, spans: Iterable[Span]) -> None:
        self.image = image
        rows = [(-1, -1, 0, 0), *spans]
        table = np.fromiter(chain.from_iterable(rows), np.int64, 4 * len(rows)).reshape(-1, 4)
        self.starts, self.ends, self.addresses, self.outputs = table[
            np.argsort(table[:, 0], kind="stable")
        ].T.copy()

    def landings(self, sites: Sites, positions: Column) -> Located:
        """Where a jump to each position must land. In a shortened sequence, that is on what is left of it."""
        start, end = sites.sequence_around(positions)
        first, last = self.of(start), self.of(end)
        address = last.address - np.minimum(end - positions, last.address - first.address)
        return last._replace(known=first.known & last.known, address=address)

    def of(self, positions: Column, widths: Column | int = 0) -> Located:
        """A position inside a site that shrank has none, since linkers disagree on which bytes went."""
        image = self.image
        span = np.maximum(np.searchsorted(self.starts, positions, "right") - 1, 0)
        known = (span > 0) & (positions + widths <= self.ends[span])
        address, output = self.addresses[span] + (positions - self.starts[span]), self.outputs[span]
        offset = address - image.addresses[output]
        stored = known & image.is_stored[output] & (offset >= 0) & (offset <= image.sizes[output] - widths)
        return Located(known, stored, image.wrap(address), (image.starts[output] + offset) * stored)
