"""Writing a program as a memory image."""

from larch_relax.files import Buffer
from larch_relax.images.memory import Piece
from larch_relax.images.options import ImageOptions
from larch_relax.images.writer import write_image
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.output.buffer import OutputBuffer


def write_flat(
    output_format: str, max_gap: int, layout: Layout, buffer: OutputBuffer, entry: int
) -> list[Buffer]:
    sections = [
        Piece(placed.load_address, buffer.of_output(number), output.name)
        for number, (output, placed) in enumerate(layout.outputs)
        if output.is_allocated and output.is_stored and placed.size
    ]
    return write_image("", sections, entry, ImageOptions(output_format, max_gap=max_gap)).chunks
