"""The C++ spelling of a symbol's name."""

MAX_MANGLED_LENGTH = 1 << 13
"""The demangler recurses for each level of a type, and a much longer name can overflow the stack."""


def demangle(name: bytes) -> bytes:
    if not (name.startswith(b"_Z") and name.isascii() and len(name) <= MAX_MANGLED_LENGTH):
        return name
    import pycxxfilt

    try:
        return (pycxxfilt.demangle(name.decode()) or name.decode()).encode()
    except ValueError:
        return name
