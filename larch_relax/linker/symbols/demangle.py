"""Symbol names as messages and the map show them."""

from contextvars import ContextVar

from larch_relax.elf.demangle import demangle
from larch_relax.errors import printable
from larch_relax.files import decode_name

DEMANGLES = ContextVar("demangles", default=True)
"""Whether the current link spells C++ and Rust names out."""


def readable_name(name: bytes) -> str:
    return printable(demangle(name) if DEMANGLES.get() else name)


def display_name(name: bytes) -> str:
    """For a message: quoted, and followed by its spelling in the source if that differs."""
    text, readable = decode_name(name), demangle(name) if DEMANGLES.get() else name
    return f"`{text}`" if readable == name else f"`{text}` ({decode_name(readable)})"
