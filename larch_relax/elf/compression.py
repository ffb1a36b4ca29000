"""Inflating SHF_COMPRESSED sections, and packing them again."""

import zlib

from elftools.elf.enums import ENUM_ELFCOMPRESS_TYPE

from larch_relax.elf.layouts import Layouts
from larch_relax.errors import error
from larch_relax.files import Buffer

MAX_INFLATED_SIZE = 1 << 31
ZLIB = ENUM_ELFCOMPRESS_TYPE["ELFCOMPRESS_ZLIB"]
ZSTD = 2
_ZSTD_STEP = 1 << 22


def decompress(
    place: str, layouts: Layouts, data: Buffer, limit: int = MAX_INFLATED_SIZE
) -> tuple[bytes, int]:
    """Gives the contents and their alignment. Memory follows the real size, not the claimed one."""
    record = layouts.record("Chdr")
    if len(data) < record.size:
        raise error(place, "the compressed section is too short for its header")
    header = record.unpack(data)
    method, size, align = header["ch_type"], header["ch_size"], header["ch_addralign"]
    if method not in (ZLIB, ZSTD):
        raise error(place, f"unknown compression method {method}")
    if size > limit:
        raise error(place, f"the compressed section claims {size} bytes; the limit is {limit}")
    if align & (align - 1) or align >> 62:
        raise error(place, f"the compressed section's alignment, {align}, is not a usable power of two")
    inflate = _inflate_zlib if method == ZLIB else _inflate_zstd
    try:
        contents = inflate(data[record.size :], size + 1)
    except (zlib.error, ValueError) as cause:
        raise error(place, f"the compressed section is damaged: {cause}") from None
    if len(contents) != size:
        raise error(place, f"the compressed section does not hold the {size} bytes that it claims")
    return contents, align or 1


def recompress(layouts: Layouts, original: Buffer, contents: Buffer, align: int) -> bytes:
    """New contents for a compressed section, by the method that it had."""
    record = layouts.record("Chdr")
    method = record.unpack(original)["ch_type"]
    header = record.pack(ch_type=method, ch_size=len(contents), ch_addralign=align)
    if method == ZLIB:
        return header + zlib.compress(contents)
    import zstandard

    return header + zstandard.compress(bytes(contents))


def _inflate_zlib(stream: Buffer, limit: int) -> bytes:
    return zlib.decompressobj().decompress(stream, limit)


def _inflate_zstd(stream: Buffer, limit: int) -> bytes:
    import zstandard

    # A linker that compresses in parallel writes several frames.
    reader = zstandard.ZstdDecompressor().stream_reader(bytes(stream), read_across_frames=True)
    pieces = []
    try:
        while limit > 0 and (piece := reader.read(min(limit, _ZSTD_STEP))):
            pieces.append(piece)
            limit -= len(piece)
    except zstandard.ZstdError as cause:
        raise ValueError(cause) from None
    return b"".join(pieces)
