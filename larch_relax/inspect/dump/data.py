"""The bytes of data sections in rows, which break at labels. A run of zeros is one row."""

from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Bytes, Column, distinct, spans, take
from larch_relax.inspect.dump.code import Labels
from larch_relax.inspect.dump.listing import BATCH_ROWS, Listing
from larch_relax.tuples import NamedTuple

ROW_BYTES = 16


class DataRows(NamedTuple):
    """A row with a `size` over ROW_BYTES is all zeros."""

    position: Column
    section: Column
    offset: Column
    size: Column


def find_data_rows(listing: Listing, labels: Labels) -> DataRows:
    sections, chosen = listing.file.sections, listing.data_sections
    bases, sizes = listing.bases[chosen], sections.size[chosen]
    # Rows end at multiples of their length, as addresses go.
    skew = listing.origins[chosen] % ROW_BYTES
    counts = (skew + sizes + ROW_BYTES - 1) // ROW_BYTES
    grid = np.repeat(bases, counts) + np.maximum(
        ROW_BYTES * spans(0 * counts, counts) - np.repeat(skew, counts), 0
    )
    position = distinct(np.concatenate((grid, labels.position[np.isin(labels.section, chosen)])))
    section = np.searchsorted(listing.bases, position, "right") - 1
    offset = position - listing.bases[section]
    size = np.minimum(np.diff(position, append=position[-1:] + ROW_BYTES), sections.size[section] - offset)
    rows = take(DataRows(position, section, offset + listing.origins[section], size), size > 0)

    is_zero = np.concatenate(
        [np.zeros(0, bool), *(~data.any(axis=1) for _, data in data_batches(listing, rows))]
    )
    continues = is_zero & np.roll(is_zero, 1) & (np.diff(rows.section, prepend=0) == 0)
    firsts = np.flatnonzero(~continues | np.isin(rows.position, labels.position))
    return take(rows, firsts)._replace(size=np.add.reduceat(rows.size, firsts) if len(firsts) else firsts)


def data_batches(listing: Listing, rows: DataRows) -> Iterator[tuple[DataRows, Bytes]]:
    """Some rows at a time, with ROW_BYTES bytes for each. Those beyond a row's size are zero."""
    data, steps = np.frombuffer(listing.file.view, np.uint8), np.arange(ROW_BYTES)
    for start in range(0, len(rows.size), BATCH_ROWS):
        batch = take(rows, slice(start, start + BATCH_ROWS))
        starts = listing.file.sections.offset[batch.section] + batch.position - listing.bases[batch.section]
        yield batch, data.take(starts[:, None] + steps, mode="clip") * (steps < batch.size[:, None])
