"""What every synthetic section offers: its size before layout, and its bytes after."""

from collections.abc import Callable

from larch_relax.columns import Column
from larch_relax.elf.layouts import Layouts
from larch_relax.files import Buffer
from larch_relax.linker.layout.addresses import Layout
from larch_relax.tuples import NamedTuple


class SyntheticSection(NamedTuple):
    """An empty one is left out of the output."""

    size: int
    write: Callable[[Layout], Buffer] = lambda layout: b""
    """Gives the contents. If they are shorter than `size`, the rest is zeros."""
    align: int = 1
    """If more than its header says."""
    info: int = 0


SyntheticSections = dict[int, SyntheticSection]
"""By section id."""


def fixed(data: bytes, info: int = 0) -> SyntheticSection:
    return SyntheticSection(len(data), lambda layout: data, info=info)


def pack_words(layouts: Layouts, numbers: Column) -> bytes:
    return numbers.astype(f"<u{layouts.word_size}").tobytes()
