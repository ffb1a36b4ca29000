"""A C++ or Rust symbol's name as its source spells it."""

import re

MAX_MANGLED_LENGTH = 1 << 13
"""The demangler recurses for each level of a type, and a much longer name can overflow the stack."""
_RUST_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}


def demangle(name: bytes) -> bytes:
    if not (name.startswith((b"_Z", b"_R")) and name.isascii() and len(name) <= MAX_MANGLED_LENGTH):
        return name
    import pycxxfilt

    try:
        text = pycxxfilt.demangle(name.decode()) or name.decode()
    except ValueError:
        return name
    return (_legacy_rust(text) if b"17h" in name else text).encode()


def _legacy_rust(text: str) -> str:
    """Rust's older scheme is a C++ name whose parts have escapes, and whose last part is a hash."""
    match = re.fullmatch(r"([\w$.:]+)::h[0-9a-f]{16}( \(\..*\))?", text)
    if not match:
        return text
    path = re.sub(r"(^|::)_\$", r"\1$", match[1]).replace("..", "::")
    path = re.sub(r"\$u([2-7][0-9a-f])\$", lambda escape: chr(int(escape[1], 16)), path)
    return re.sub(r"\$([A-Z]+)\$", lambda escape: _RUST_ESCAPES.get(escape[1], escape[0]), path)
