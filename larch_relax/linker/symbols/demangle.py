"""C++ names, for messages."""

import os

from larch_relax.elf.demangle import demangle


def display_name(name: bytes) -> str:
    """For a message: quoted, and followed by its C++ spelling if it has one."""
    text, readable = os.fsdecode(name), demangle(name)
    return f"`{text}`" if readable == name else f"`{text}` ({os.fsdecode(readable)})"
