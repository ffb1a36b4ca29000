"""`larch_relax.image`."""

from collections.abc import Iterator, Sequence

from larch_relax.elf.archive import is_archive
from larch_relax.elf.reader import ElfFile
from larch_relax.errors import Diagnostic, error, printable
from larch_relax.files import Source, open_source
from larch_relax.images.memory import Piece
from larch_relax.images.options import DEFAULT_MAX_GAP, Format, ImageOptions
from larch_relax.images.sections import load_addresses, loaded_sections, matches, refuse_unrelocated
from larch_relax.images.writer import write_image
from larch_relax.tuples import NamedTuple


class Image(NamedTuple):
    """`data` is the file's contents. `address` is that of the first byte of memory that it describes."""

    data: bytes
    address: int
    warnings: list[Diagnostic]


def image(
    program: Source,
    format: Format = "binary",
    *,
    only: str | Sequence[str] = (),
    remove: str | Sequence[str] = (),
    word_bytes: int | None = None,
    gap_fill: int | None = None,
    pad_from: int | None = None,
    pad_to: int | None = None,
    change_addresses: int = 0,
    max_gap: int = DEFAULT_MAX_GAP,
) -> Image:
    """Cuts a memory image from a linked file. `only` and `remove` are section names or shell patterns.

    Raises LarchError on bad input, and ValueError for options that make no sense.
    """
    options = ImageOptions(format, word_bytes, gap_fill, pad_from, pad_to, max_gap)
    options.validate()
    only, remove = ([patterns] if isinstance(patterns, str) else patterns for patterns in (only, remove))
    name, data = open_source(program)
    if is_archive(data):
        raise error(name, "this is an archive; link it first")
    file = ElfFile(name, data)
    loaded, names = loaded_sections(file), file.section_names
    chosen = [n for n in loaded if (not only or matches(names[n], only)) and not matches(names[n], remove)]
    refuse_unrelocated(file, chosen)
    addresses, address_space = load_addresses(file).tolist(), 1 << file.layouts.bits
    sections = [
        Piece((addresses[n] + change_addresses) % address_space, file.stored_bytes(n), names[n])
        for n in chosen
    ]
    entry = (file.header.entry + change_addresses) % address_space
    written = write_image(name, sections, entry, options)
    remarks = _remarks(sections, [names[n] for n in loaded], pad_to)
    warnings = [Diagnostic(name, remark, severity="warning") for remark in remarks]
    return Image(b"".join(written.chunks), written.address, warnings)


def _remarks(sections: list[Piece], loaded: list[bytes], pad_to: int | None) -> Iterator[str]:
    """Neither is an error, since one makefile rule may serve programs with and without data."""
    if not sections:
        others = ", ".join(map(printable, loaded)) or "none"
        yield f"no section goes into the image; those with bytes to load are: {others}"
    elif pad_to is not None and (last := max(sections, key=lambda piece: piece.end)).end > pad_to:
        yield f"{last} ends beyond {pad_to:#x}, the address given to pad to"
