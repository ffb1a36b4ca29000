"""From sections at their load addresses to the bytes of one memory."""

from collections.abc import Iterator
from itertools import pairwise

from larch_relax.errors import error, printable
from larch_relax.files import Buffer
from larch_relax.images.options import ADDRESSED_FORMATS, ImageOptions
from larch_relax.tuples import NamedTuple

MAX_PADDING = 1 << 30
MAX_TEXT_IMAGE = 1 << 28
_FILL_BLOCK = 1 << 13
"""As in objcopy, whose Verilog files give an address for each such block."""


class Piece(NamedTuple):
    """`name` is that of a section. Padding has none."""

    address: int
    data: Buffer
    name: bytes = b""

    @property
    def end(self) -> int:
        return self.address + len(self.data)

    def __str__(self) -> str:
        return f"{printable(self.name)} ({self.address:#x} to {self.end:#x})"


def arrange(place: str, sections: list[Piece], options: ImageOptions) -> list[Piece]:
    """By address, with the padding that the options ask for and the format needs."""
    sections = sorted(sections, key=lambda piece: piece.address)
    if not sections and options.pad_from is None:
        return []
    _refuse_overlap(place, sections)
    is_addressed = options.format in ADDRESSED_FORMATS
    start = sections[0].address if options.pad_from is None else options.pad_from
    if sections and sections[0].address < start:
        raise error(place, f"{sections[0]} lies below {start:#x}, where --pad-from starts the image")
    if not is_addressed:
        start -= start % options.word_size
    last = sections[-1].end if sections else start
    end = max(last, options.pad_to or 0)
    if not is_addressed:
        end += -end % options.word_size

    gaps = [(start, sections[0].address)] if sections else []
    if not is_addressed or options.gap_fill is not None:
        _refuse_mostly_gap(place, sections, options.max_gap)
        gaps += [(before.end, after.address) for before, after in pairwise(sections)]
    gaps.append((last, end))
    padding = sum(stop - first for first, stop in gaps)
    if padding > MAX_PADDING:
        message = f"the image from {start:#x} to {end:#x} would have {padding:,} bytes of padding"
        raise error(place, f"{message}; the limit for that is 1 GiB")
    size = padding + sum(len(piece.data) for piece in sections)
    if options.format != "binary" and size > MAX_TEXT_IMAGE:
        raise error(place, f"the image spans {size:,} bytes; the limit for {options.format} is 256 MiB")
    return sorted([*sections, *_filled(gaps, options.gap_fill or 0)], key=lambda piece: piece.address)


def _filled(gaps: list[tuple[int, int]], byte: int) -> Iterator[Piece]:
    block = memoryview(bytes([byte]) * _FILL_BLOCK)
    for start, end in gaps:
        for address in range(start, end, _FILL_BLOCK):
            yield Piece(address, block[: end - address])


def _refuse_overlap(place: str, sections: list[Piece]) -> None:
    for before, after in pairwise(sections):
        if after.address < before.end:
            raise error(
                place,
                f"{before} and {after} overlap",
                f"  give each memory its own image: `larch-relax image -j {printable(after.name)}`",
            )


def _refuse_mostly_gap(place: str, sections: list[Piece], max_gap: int) -> None:
    content = sum(len(piece.data) for piece in sections)
    gaps = [after.address - before.end for before, after in pairwise(sections)]
    if not gaps or max(gaps) <= max_gap or sum(gaps) <= content:
        return
    above = gaps.index(max(gaps)) + 1
    names = [printable(piece.name) for piece in min(sections[:above], sections[above:], key=len)]
    chosen, removed = (" ".join(f"{option} {name}" for name in names) for option in ("-j", "-R"))
    raise error(
        place,
        f"the image would be mostly a gap: {sections[above - 1]} and {sections[above]} are too far apart",
        f"  for two memories, run `larch-relax image` on the ELF file with `{chosen}`, then with `{removed}`",
        f"  for one, load them together with AT in a script, or allow the gap with --max-gap={max(gaps):#x}",
    )


def on_word_boundaries(pieces: list[Piece], word_size: int, byte: int) -> Iterator[Piece]:
    """The same bytes in runs that each start a word. Pieces that share a word become one run."""
    address, run = 0, bytearray()
    for piece in pieces:
        word = piece.address - piece.address % word_size
        if word >= address + len(run):
            if run:
                yield Piece(address, run)
            address, run = word, bytearray()
        run += bytes([byte]) * (piece.address - address - len(run))
        run += piece.data
    if run:
        yield Piece(address, run)
