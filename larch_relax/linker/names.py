"""Quick questions about many symbol names."""

AT_SIGN = ord("@")
"""As a number, since `in` is many times slower for a string of one byte."""
_NAMES_AT_ONCE = 1024


def versioned_names(names: list[bytes]) -> list[bytes]:
    """Those with an `@`. They are rare, so many names are searched at once."""
    found: list[bytes] = []
    for start in range(0, len(names), _NAMES_AT_ONCE):
        if AT_SIGN in b"".join(some := names[start : start + _NAMES_AT_ONCE]):
            found += (name for name in some if AT_SIGN in name)
    return found
