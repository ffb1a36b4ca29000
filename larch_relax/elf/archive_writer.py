"""Writing an `ar` archive in the GNU format, with a symbol index. Dates and owners are zero."""

from collections.abc import Sequence

from larch_relax.elf.archive import MAGIC, MEMBER_HEADER
from larch_relax.tuples import NamedTuple

_LONGEST_SHORT_NAME = 15


class NewMember(NamedTuple):
    name: bytes
    data: bytes
    definitions: Sequence[bytes]


def write_archive(members: Sequence[NewMember]) -> bytes:
    long_names = bytearray()
    entries = []
    for name, data, _ in members:
        if 0 < len(name) <= _LONGEST_SHORT_NAME:
            entries.append(_entry(name + b"/", data))
        else:
            entries.append(_entry(b"/%d" % len(long_names), data))
            long_names += name + b"/\n"
    table = _entry(b"//", bytes(long_names)) if long_names else b""
    return b"".join((MAGIC, _index(members, entries, len(table)), table, *entries)) if members else MAGIC


def _index(members: Sequence[NewMember], entries: Sequence[bytes], table_size: int) -> bytes:
    names = [name + b"\0" for member in members for name in member.definitions]
    text = b"".join(names)
    text += bytes(len(text) % 2)
    # Offsets past 4 GiB need the wide form.
    is_wide = (sum(map(len, entries)) + table_size + len(text) + 8 * len(names) + 128) >> 32
    title, width = (b"/SYM64/", 8) if is_wide else (b"/", 4)
    offset = len(MAGIC) + MEMBER_HEADER.size + width * (1 + len(names)) + len(text) + table_size
    words = [len(names).to_bytes(width, "big")]
    for member, entry in zip(members, entries, strict=True):
        words.append(offset.to_bytes(width, "big") * len(member.definitions))
        offset += len(entry)
    return _entry(title, b"".join(words) + text)


def _entry(name: bytes, data: bytes) -> bytes:
    header = b"%-16b%-12d%-6d%-6d%-8o%-10d`\n" % (name, 0, 0, 0, 0o644, len(data))
    return b"".join((header, data, b"\n" * (len(data) % 2)))
