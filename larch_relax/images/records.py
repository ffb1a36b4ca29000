"""Intel HEX and Motorola S-records: lines of hexadecimal bytes, each with an address and a checksum."""

import binascii
from collections.abc import Iterator

import numpy as np

from larch_relax.columns import Bytes, Column, column
from larch_relax.errors import error
from larch_relax.files import Buffer
from larch_relax.images.memory import Piece

_RECORD_BYTES = 16
_DATA, _END, _UPPER_ADDRESS, _START = 0, 1, 4, 5
_SIGN_EXTENDED = (1 << 64) - (1 << 31)


def in_32_bits(place: str, pieces: list[Piece], format_name: str) -> list[Piece]:
    """The top 2 GiB of a 64-bit address space stand for the top half of a 32-bit one."""
    narrowed = [piece._replace(address=_narrow(piece.address)) for piece in pieces]
    for piece in narrowed:
        if piece.end > 1 << 32:
            raise error(
                place,
                f"{format_name} has 32-bit addresses, but the image reaches {piece.end:#x}",
                "  lower it with AT in a script, or with `larch-relax image --change-addresses`",
            )
    return narrowed


def _narrow(address: int) -> int:
    return address & 0xFFFFFFFF if address >= _SIGN_EXTENDED else address


def intel_hex(pieces: list[Piece], entry: int) -> Iterator[Buffer]:
    def records(kind: int, addresses: Column, data: Bytes) -> Buffer:
        head = _big_endian(data.shape[1] << 24 | (addresses & 0xFFFF) << 8 | kind, 4)
        return _lines(b":", np.hstack((head, data)), total=0)

    def record(kind: int, value: int, size: int) -> Buffer:
        return records(kind, column([0]), _big_endian(column([value]), size))

    upper = 0
    for piece in pieces:
        # No record crosses from one 64 KiB to the next.
        for page in range(piece.address >> 16, (piece.end + 0xFFFF) >> 16):
            if page != upper:
                yield record(_UPPER_ADDRESS, upper := page, 2)
            start, end = max(piece.address, page << 16), page + 1 << 16
            for addresses, data in _rows(start, piece.data[start - piece.address : end - piece.address]):
                yield records(_DATA, addresses, data)
    if 0 < _narrow(entry) < 1 << 32:
        yield record(_START, _narrow(entry), 4)
    yield record(_END, 0, 0)


def s_records(pieces: list[Piece], entry: int) -> Iterator[Buffer]:
    entry = _narrow(entry) if _narrow(entry) < 1 << 32 else 0
    highest = max([0xFFFF, entry, *(piece.end - 1 for piece in pieces)])
    address_size = (highest.bit_length() + 7) // 8

    def records(kind: int, size: int, addresses: Column, data: Bytes) -> Buffer:
        head = _big_endian((size + data.shape[1] + 1) << 8 * size | addresses, size + 1)
        return _lines(b"S%d" % kind, np.hstack((head, data)), total=0xFF)

    nothing = np.zeros((1, 0), np.uint8)
    yield records(0, 2, column([0]), nothing)
    # S1, S2 and S3 hold data at addresses of 2, 3 and 4 bytes. S9, S8 and S7 end such a file.
    for piece in pieces:
        for addresses, data in _rows(piece.address, piece.data):
            yield records(address_size - 1, address_size, addresses, data)
    yield records(11 - address_size, address_size, column([entry]), nothing)


def _rows(address: int, contents: Buffer) -> Iterator[tuple[Column, Bytes]]:
    """The addresses and bytes of the full records, and then of a shorter one."""
    data = np.frombuffer(contents, np.uint8)
    if full := len(data) - len(data) % _RECORD_BYTES:
        yield np.arange(address, address + full, _RECORD_BYTES), data[:full].reshape(-1, _RECORD_BYTES)
    if full < len(data):
        yield column([address + full]), data[full:].reshape(1, -1)


def _big_endian(values: Column, size: int) -> Bytes:
    return values.astype(">u8").view(np.uint8).reshape(-1, 8)[:, 8 - size :]


def _lines(start: bytes, records: Bytes, total: int) -> Buffer:
    """Each record gets the checksum that brings the sum of its bytes to `total`."""
    checksums = np.uint8(total) - records.sum(axis=1, dtype=np.uint8, keepdims=True)
    digits = binascii.hexlify(np.hstack((records, checksums)).ravel().data).upper()
    lines = np.empty(
        len(records),
        [("start", f"S{len(start)}"), ("digits", f"V{len(digits) // len(records)}"), ("end", "S2")],
    )
    lines["start"], lines["digits"], lines["end"] = (
        start,
        np.frombuffer(digits, lines.dtype["digits"]),
        b"\r\n",
    )
    return lines.view(np.uint8).data
