"""The formats that simulators and FPGA tools load: little-endian words, spelled out."""

import binascii
from collections.abc import Iterable, Iterator

import numpy as np

from larch_relax.columns import Bytes
from larch_relax.files import Buffer
from larch_relax.images.memory import Piece

_VERILOG_LINE_BYTES = 16


def hex_words(memory: Buffer, word_size: int) -> Iterator[Buffer]:
    yield _each_followed_by(_hexadecimal(memory, word_size), b"\n")


def coe(memory: Buffer, word_size: int) -> Iterator[Buffer]:
    yield b"memory_initialization_radix=16;\nmemory_initialization_vector=\n"
    yield _each_followed_by(_hexadecimal(memory, word_size), b",\n")[:-2]
    yield b";\n"


def mif(memory: Buffer, word_size: int) -> Iterator[Buffer]:
    bits = np.unpackbits(_most_significant_first(memory, word_size), axis=1)
    bits += ord("0")
    yield _each_followed_by(bits, b"\n")


def quartus_mif(memory: Buffer, word_size: int) -> Iterator[Buffer]:
    depth = len(memory) // word_size
    yield b"DEPTH = %d;\nWIDTH = %d;\n" % (depth, 8 * word_size)
    yield b"ADDRESS_RADIX = HEX;\nDATA_RADIX = HEX;\nCONTENT\nBEGIN\n"
    addresses = _hexadecimal(np.arange(depth, dtype="<u4").view(np.uint8).data, 4)
    colons = np.broadcast_to(np.frombuffer(b" : ", np.uint8), (depth, 3))
    yield _each_followed_by(np.hstack((addresses, colons, _hexadecimal(memory, word_size))), b";\n")
    yield b"END;\n"


def verilog(runs: Iterable[Piece], word_size: int) -> Iterator[Buffer]:
    """Each run starts a word, and its address counts words."""
    line_size = max(_VERILOG_LINE_BYTES, word_size)
    for address, data, _ in runs:
        index = address // word_size
        yield b"@%0*X\r\n" % (16 if index >> 32 else 8, index)
        full = len(data) - len(data) % line_size
        if full:
            words = bytes(_each_followed_by(_hexadecimal(data[:full], word_size), b" ")).upper()
            lines = np.frombuffer(words, np.uint8).reshape(full // line_size, -1)
            yield _each_followed_by(lines[:, :-1], b"\r\n")
        if rest := [bytes(data[at : at + word_size])[::-1] for at in range(full, len(data), word_size)]:
            yield b" ".join(map(binascii.hexlify, rest)).upper() + b"\r\n"


def _most_significant_first(memory: Buffer, word_size: int) -> Bytes:
    return np.frombuffer(memory, np.uint8).reshape(-1, word_size)[:, ::-1]


def _hexadecimal(memory: Buffer, word_size: int) -> Bytes:
    """A row of digits for each word."""
    digits = binascii.hexlify(_most_significant_first(memory, word_size).tobytes())
    return np.frombuffer(digits, np.uint8).reshape(-1, 2 * word_size)


def _each_followed_by(rows: Bytes, ending: bytes) -> memoryview:
    lines = np.empty((len(rows), rows.shape[1] + len(ending)), np.uint8)
    lines[:, : rows.shape[1]], lines[:, rows.shape[1] :] = rows, list(ending)
    return lines.ravel().data
