"""C++ names, for messages and version scripts."""

import os


def display_name(name: bytes) -> str:
    """For a message: quoted, and followed by its C++ spelling if it has one."""
    text, readable = os.fsdecode(name), demangle(name)
    return f"`{text}`" if readable == name else f"`{text}` ({os.fsdecode(readable)})"


def demangle(name: bytes) -> bytes:
    if not (name.startswith(b"_Z") and name.isascii()):
        return name
    import pycxxfilt

    try:
        return (pycxxfilt.demangle(name.decode()) or name.decode()).encode()
    except ValueError:
        return name
