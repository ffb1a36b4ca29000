"""Writing a program as a memory image."""

from larch_relax.columns import flatnonzero, unsigned
from larch_relax.files import Buffer
from larch_relax.images.memory import Piece
from larch_relax.images.options import ImageOptions
from larch_relax.images.writer import write_image
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.output.buffer import OutputBuffer


def write_flat(
    output_format: str, max_gap: int, layout: Layout, buffer: OutputBuffer, entry: int
) -> list[Buffer]:
    plan, starts = layout.plan, unsigned(layout.placements.load_address)
    sections = [
        Piece(int(starts[number]), buffer.of_output(number), plan.names[number])
        for number in flatnonzero(layout.takes_room & plan.is_stored).tolist()
    ]
    return write_image("", sections, entry, ImageOptions(output_format, max_gap=max_gap)).chunks
