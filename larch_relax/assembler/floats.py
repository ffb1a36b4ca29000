"""Floating-point literals, as GNU as spells them."""

import struct

from larch_relax.assembler.problems import Problem, quoted


def pack_float(literal: str, size: int) -> bytes:
    """A single in 4 bytes, or a double in 8."""
    try:
        return _pack(literal.replace(" ", "").lower(), size)
    except ValueError:
        raise Problem(f"{quoted(literal)} is not a floating-point number") from None
    except OverflowError:
        raise Problem(f"{quoted(literal)} is too large for this type") from None


def _pack(text: str, size: int) -> bytes:
    layout = "<f" if size == 4 else "<d"
    if "0x" in text and "p" in text:
        return struct.pack(layout, float.fromhex(text))
    if text.startswith(("0r", "0s", "0f", "0d", "0h", "0p", "0x:")) or (text[:2] == "0e" and "." in text):
        text = text[2:]
    if text.startswith(":"):
        # The bits themselves in hexadecimal, from the top; those left out are zero.
        digits = text[1:].replace("_", "")
        if len(digits) > 2 * size:
            raise OverflowError
        return bytes.fromhex(digits.ljust(2 * size, "0"))[::-1]
    if text.lstrip("+-") in ("nan", "qnan", "snan"):
        return _not_a_number(text, size)
    # Python would skip an underscore.
    value = float(text.replace("_", "?"))
    if abs(value) == float("inf") and "inf" not in text:
        raise OverflowError
    return struct.pack(layout, _rounded_to_odd(text, value) if size == 4 else value)


def _not_a_number(text: str, size: int) -> bytes:
    """GNU as and llvm-mc set every bit of the payload."""
    sign, quiet = 1 << 8 * size - 1, 1 << (22 if size == 4 else 51)
    bits = sign - 1 - (quiet if "s" in text else 0)
    return (bits | (sign if text.startswith("-") else 0)).to_bytes(size, "little")


def _rounded_to_odd(text: str, value: float) -> float:
    """Rounding to a double and then to a single is wrong where the double is a tie that the text is not."""
    import math

    if not math.isfinite(value) or not value or struct.unpack("<Q", struct.pack("<d", value))[0] & 0xFFFFFFF:
        return value
    from decimal import Decimal

    exact, rounded = Decimal(text), Decimal(value)
    return value if exact == rounded else math.nextafter(value, math.inf if exact > rounded else -math.inf)
