"""Reading the CIEs and FDEs of `.eh_frame`."""

import struct
from collections.abc import Iterator

from larch_relax.files import Buffer
from larch_relax.inspect.linked.image import Image
from larch_relax.tuples import NamedTuple

EH_FRAME = b".eh_frame"
HEAD = struct.Struct("<II")
"""A record's length, and how far back its CIE is."""
PCREL_SDATA4 = 0x1B
_PCREL = 0x10
_POINTER_CODES = {0x02: "H", 0x03: "I", 0x04: "Q", 0x0A: "h", 0x0B: "i", 0x0C: "q"}
"""By the low bits of a DW_EH_PE encoding."""


class Record(NamedTuple):
    start: int
    end: int


class Fde(NamedTuple):
    record: Record
    cie: Record


class LinkedFde(NamedTuple):
    """Its records are given as indices into the image's bytes."""

    function: int
    length: int
    address: int
    fde: Fde


def read_fdes(data: Buffer, start: int, end: int) -> Iterator[Fde]:
    """Stops at the first record that makes no sense."""
    cies = {}
    while start + HEAD.size <= end:
        length, back = HEAD.unpack_from(data, start)
        record = Record(start, start + 4 + length)
        if record.end > end or 0 < length < 8:
            return
        if length and not back:
            cies[start] = record
        elif length and start + 4 - back in cies:
            yield Fde(record, cies[start + 4 - back])
        start = record.end


def read_linked_fdes(image: Image) -> list[LinkedFde]:
    """Leaves out those whose CIE does not say in a known way where the function is."""
    index = image.section_named(EH_FRAME)
    start, size = int(image.starts[index]), int(image.sizes[index] * image.sections.stored[index])
    bias = int(image.addresses[index]) - start
    codecs: dict[Record, tuple[struct.Struct, bool] | None] = {}
    found = []
    for fde in read_fdes(image.bytes, start, start + size):
        if fde.cie not in codecs:
            codecs[fde.cie] = _range_codec(bytes(image.bytes[slice(*fde.cie)]), image.word_size)
        field, codec = fde.record.start + HEAD.size, codecs[fde.cie]
        if codec and field + codec[0].size <= fde.record.end:
            pointer, length = codec[0].unpack_from(image.bytes, field)
            function = image.wrap(pointer + (field + bias) * codec[1])
            found.append(LinkedFde(function, length, fde.record.start + bias, fde))
    return found


def _range_codec(cie: bytes, word_size: int) -> tuple[struct.Struct, bool] | None:
    """How its FDEs store a function's start and length, and whether the start is relative."""
    codes = _POINTER_CODES | {0: "q" if word_size == 8 else "I"}
    augmentation, _, rest = cie[HEAD.size + 1 :].partition(b"\0")
    encoding = 0
    if augmentation.startswith(b"z"):
        # Skips the code and data alignments, the return register and the length of the augmentation.
        ends = [at for at, byte in enumerate(rest[:40]) if byte < 0x80]
        rest = rest[ends[3] + 1 :] if len(ends) > 3 else b""
        for letter in augmentation[1:].decode("latin-1"):
            if letter in "RPL" and (not rest or (letter == "P" and rest[0] & 0xF not in codes)):
                return None
            if letter == "R":
                encoding = rest[0]
            skipped = struct.calcsize("<" + codes[rest[0] & 0xF]) if letter == "P" else 0
            rest = rest[(letter in "RPL") + skipped :]
    if encoding & ~_PCREL not in codes:
        return None
    return struct.Struct("<" + 2 * codes[encoding & 0xF]), bool(encoding & _PCREL)
