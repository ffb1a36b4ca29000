"""The formats, and what can be asked of an image. Command lines import this, so it needs no NumPy."""

from typing import Literal, get_args

from larch_relax.tuples import NamedTuple

Format = Literal["binary", "ihex", "srec", "verilog", "hex", "coe", "mif", "quartus-mif"]
FORMATS: tuple[Format, ...] = get_args(Format)
ADDRESSED_FORMATS = ("ihex", "srec", "verilog")
"""These give an address with their data, so a gap takes no room."""
DEFAULT_WORD_BYTES = {"verilog": 1, "hex": 4, "coe": 4, "mif": 4, "quartus-mif": 4}
"""The other formats have no words."""
WORD_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
DEFAULT_MAX_GAP = 1 << 20


class ImageOptions(NamedTuple):
    format: str
    word_bytes: int | None = None
    gap_fill: int | None = None
    pad_from: int | None = None
    pad_to: int | None = None
    max_gap: int = DEFAULT_MAX_GAP

    @property
    def word_size(self) -> int:
        return self.word_bytes or DEFAULT_WORD_BYTES.get(self.format, 1)

    def validate(self) -> None:
        """Raises ValueError."""
        if self.format not in FORMATS:
            raise ValueError(f"the format must be one of {', '.join(FORMATS)}, not {self.format!r}")
        if self.word_bytes is not None and self.format not in DEFAULT_WORD_BYTES:
            raise ValueError(f"{self.format} has no words; these have: {', '.join(DEFAULT_WORD_BYTES)}")
        if self.word_bytes is not None and self.word_bytes not in WORD_SIZES:
            raise ValueError(f"a word has a power of two of bytes, up to 128, not {self.word_bytes}")
        if not 0 <= (self.gap_fill or 0) <= 0xFF:
            raise ValueError("gaps are filled with one byte, from 0 to 0xff")
        if not all(0 <= (address or 0) <= 1 << 64 for address in (self.pad_from, self.pad_to)):
            raise ValueError("an address to pad from or to lies between 0 and 2^64")
        if self.max_gap < 0:
            raise ValueError("the largest gap cannot be negative")
