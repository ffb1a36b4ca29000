"""Inflating SHF_COMPRESSED sections, and packing them again."""

import zlib

from elftools.elf.enums import ENUM_ELFCOMPRESS_TYPE

from larch_relax.elf.layouts import Layouts
from larch_relax.errors import error
from larch_relax.files import Buffer

MAX_INFLATED_SIZE = 1 << 31
MAX_INFLATION = 256
ZLIB = ENUM_ELFCOMPRESS_TYPE["ELFCOMPRESS_ZLIB"]
ZSTD = 2
METHODS = {"zlib": ZLIB, "zlib-gabi": ZLIB, "zstd": ZSTD}
_ZDEBUG_MAGIC = b"ZLIB"
"""A .zdebug section, which is older than SHF_COMPRESSED, starts with this and a big-endian size."""
_ZSTD_STEP = 1 << 22


class Inflater:
    """Bounds what the sections of one file inflate to, all together."""

    def __init__(self, layouts: Layouts, file_size: int) -> None:
        self.layouts = layouts
        self.room = MAX_INFLATION * max(file_size, 1 << 18)

    def inflate(self, place: str, data: Buffer) -> tuple[bytes, int]:
        contents, align = _decompress(place, self.layouts, data, min(self.room, MAX_INFLATED_SIZE))
        self.room -= len(contents)
        return contents, align


def _decompress(place: str, layouts: Layouts, data: Buffer, limit: int) -> tuple[bytes, int]:
    """Gives the contents and their alignment. Memory follows the real size, not the claimed one."""
    record = layouts.record("Chdr")
    if data[:4] == _ZDEBUG_MAGIC:
        claimed = min(int.from_bytes(data[4:12], "big"), 0xFFFFFFFF)
        data = record.pack(ch_type=ZLIB, ch_size=claimed, ch_addralign=1) + bytes(data[12:])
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


def method_of(layouts: Layouts, data: Buffer) -> int:
    return int(layouts.record("Chdr").unpack(data)["ch_type"])


def compress(layouts: Layouts, method: int, contents: Buffer, align: int) -> bytes:
    header = layouts.record("Chdr").pack(ch_type=method, ch_size=len(contents), ch_addralign=align)
    if method == ZLIB:
        return header + zlib.compress(contents, level=1)
    import zstandard

    return header + zstandard.ZstdCompressor().compress(contents)


def compress_as_zdebug(contents: Buffer) -> bytes:
    return _ZDEBUG_MAGIC + len(contents).to_bytes(8, "big") + zlib.compress(contents, level=1)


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
