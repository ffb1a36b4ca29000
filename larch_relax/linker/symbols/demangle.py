"""C++ names, for messages."""

import os
from contextvars import ContextVar

from larch_relax.elf.demangle import demangle

DEMANGLES = ContextVar("demangles", default=True)
"""Whether the messages of the current link spell C++ names out."""


def display_name(name: bytes) -> str:
    """For a message: quoted, and followed by its C++ spelling if it has one."""
    text, readable = os.fsdecode(name), demangle(name) if DEMANGLES.get() else name
    return f"`{text}`" if readable == name else f"`{text}` ({os.fsdecode(readable)})"
