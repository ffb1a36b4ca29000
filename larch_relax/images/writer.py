"""Writing sections in any of the formats, for `image` and for `link --oformat`."""

from larch_relax.files import Buffer
from larch_relax.images import records, words
from larch_relax.images.memory import Piece, arrange, on_word_boundaries
from larch_relax.images.options import ImageOptions
from larch_relax.tuples import NamedTuple

_WORD_LISTS = {"hex": words.hex_words, "coe": words.coe, "mif": words.mif, "quartus-mif": words.quartus_mif}


class WrittenImage(NamedTuple):
    chunks: list[Buffer]
    address: int


def write_image(place: str, sections: list[Piece], entry: int, options: ImageOptions) -> WrittenImage:
    """`place` is for messages. No section is empty."""
    pieces = arrange(place, sections, options)
    contents = [piece.data for piece in pieces]
    match options.format:
        case "binary":
            chunks = iter(contents)
        case "ihex":
            chunks = records.intel_hex(records.in_32_bits(place, pieces, "Intel HEX"), entry)
        case "srec":
            chunks = records.s_records(records.in_32_bits(place, pieces, "an S-record"), entry)
        case "verilog":
            runs = on_word_boundaries(pieces, options.word_size, options.gap_fill or 0)
            chunks = words.verilog(runs, options.word_size)
        case name:
            chunks = _WORD_LISTS[name](b"".join(contents), options.word_size)
    return WrittenImage(list(chunks), pieces[0].address if pieces else 0)
