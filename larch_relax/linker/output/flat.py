"""Outputs without ELF around them: raw bytes, Intel HEX, and the text images that FPGA tools load."""

from collections.abc import Iterator

import numpy as np

from larch_relax.elf import constants as elf
from larch_relax.errors import error
from larch_relax.files import Buffer
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.output.buffer import OutputBuffer, refuse_huge

MAX_TEXT_IMAGE = 1 << 28
_DATA, _END, _UPPER_ADDRESS, _START = 0, 1, 4, 5
_COE_HEADER = b"memory_initialization_radix=16;\nmemory_initialization_vector=\n"
Piece = tuple[int, memoryview]


def write_flat(
    output_format: str, sections: InputSections, layout: Layout, buffer: OutputBuffer, entry: int
) -> list[Buffer]:
    pieces = [
        (placed.load_address, buffer.of_output(number))
        for number, (output, placed) in enumerate(layout.outputs)
        if output.is_allocated and output.type != elf.SHT_NOBITS and placed.size
    ]
    pieces.sort(key=lambda piece: piece[0])
    if output_format == "ihex":
        return [b"".join(_intel_hex(pieces, entry))]
    image = _contiguous(sections, pieces)
    if output_format == "binary":
        return [image]
    if len(image) > MAX_TEXT_IMAGE:
        raise error(
            "", f"the image spans {len(image)} bytes; the limit for {output_format} is {MAX_TEXT_IMAGE}"
        )
    words = np.frombuffer(image + bytes(-len(image) % 4), "<u4").astype(">u4").tobytes().hex("\n", 4).encode()
    return (
        [words, b"\n" * bool(words)]
        if output_format == "hex"
        else [_COE_HEADER, words.replace(b"\n", b",\n"), b";\n"]
    )


def _contiguous(sections: InputSections, pieces: list[Piece]) -> bytearray:
    base = pieces[0][0] if pieces else 0
    size = max((address + len(data) - base for address, data in pieces), default=0)
    refuse_huge(sections, size)
    image = bytearray(size)
    for address, data in pieces:
        image[address - base : address - base + len(data)] = data
    return image


def _intel_hex(pieces: list[Piece], entry: int) -> Iterator[bytes]:
    upper = 0
    for start, data in pieces:
        if start + len(data) > 1 << 32:
            raise error(
                "",
                f"Intel HEX has 32-bit addresses, but a section is loaded at {start:#x}; lower that with AT",
            )
        offset = 0
        while offset < len(data):
            address = start + offset
            if address >> 16 != upper:
                upper = address >> 16
                yield _record(_UPPER_ADDRESS, 0, upper.to_bytes(2, "big"))
            length = min(16, 0x10000 - (address & 0xFFFF))
            yield _record(_DATA, address & 0xFFFF, data[offset : offset + length])
            offset += length
    if 0 < entry < 1 << 32:
        yield _record(_START, 0, entry.to_bytes(4, "big"))
    yield _record(_END, 0, b"")


def _record(kind: int, address: int, data: Buffer) -> bytes:
    record = bytes([len(data), address >> 8, address & 0xFF, kind]) + data
    return b":%s%02X\r\n" % (record.hex().upper().encode(), -sum(record) & 0xFF)
