"""Code cut into *blocks*: the sized functions, and the stretches that are neither in one nor padding."""

import numpy as np

from larch_relax.columns import Column, Mask, column, find_sorted, join, take
from larch_relax.linker.passes.alignments import AlignRelocs
from larch_relax.linker.shrink.code import CodeScan, Ranges, marked

MAX_BOUNDARY = 32
"""The largest that compilers ask for to gain speed."""


def join_neighbours(code: CodeScan, aligns: AlignRelocs) -> tuple[Ranges, Column]:
    """Directives in a row make one padding, but not across a function's edge. Also gives each one's."""
    start, end = aligns.position, aligns.position + aligns.reserved
    is_edge = (find_sorted(code.functions.start, start) >= 0) | (find_sorted(code.functions.end, start) >= 0)
    is_first = (start != np.roll(end, 1)) | is_edge
    return Ranges(start[is_first], end[np.roll(is_first, -1)]), np.cumsum(is_first) - 1


def slot_width(size: Column) -> Column:
    """Equal for all pieces of code that padding could bring to one stride."""
    return (size + MAX_BOUNDARY - 1) // MAX_BOUNDARY


class Blocks:
    def __init__(self, code: CodeScan, paddings: Ranges) -> None:
        functions, extents = code.functions, code.extents
        # What lies between sections, functions and paddings is outside any function.
        starts = join([column([0]), extents.end, functions.start, paddings.start])
        ends = join([extents.start, column([1 << 62]), functions.end, paddings.end])
        order = np.argsort(starts, kind="stable")
        gaps = Ranges(np.maximum.accumulate(ends[order])[:-1], starts[order][1:])
        gaps = take(gaps, gaps.end > gaps.start)
        order = np.argsort(join([functions.start, gaps.start]))
        self.ranges = take(
            Ranges(join([functions.start, gaps.start]), join([functions.end, gaps.end])), order
        )
        self.count, self.is_function = len(order), order < len(functions.start)
        self.section = code.section_at(self.ranges.start)
        self.paddings = paddings
        self.around_padding = self.ranges.find(paddings.start)
        self.behind_padding = find_sorted(self.ranges.start, paddings.end)
        """For each padding, the block that it is in, and the one that starts at its end; or -1."""

    def holding(self, positions: Column) -> Mask:
        return marked(self.count, self.ranges.find(positions))

    def led_to(self, labels: Column) -> Column:
        """The block of each label. One on the padding before a block counts as at its start."""
        found = self.ranges.find(labels)
        return np.where(found >= 0, found, np.append(self.behind_padding, -1)[self.paddings.find(labels)])

    def is_inside(self, labels: Column) -> Mask:
        """Whether each is in a block, and not at its start."""
        found = self.ranges.find(labels)
        is_inside: Mask = (found >= 0) & (np.append(self.ranges.start, 0)[found] != labels)
        return is_inside
