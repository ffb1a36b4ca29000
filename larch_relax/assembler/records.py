"""Packing tables of ELF records, whose layouts come from pyelftools."""

from librt.strings import BytesWriter

from larch_relax.elf.layouts import Record


def pack_columns(record: Record, columns: dict[str, list[int]]) -> bytes:
    """`columns` has a list for each member of the record, by its name in the ELF specification."""
    out = BytesWriter()
    for row in map(record.codec.pack, *[columns[name] for name in record.names]):
        out.write(row)
    return out.getvalue()
