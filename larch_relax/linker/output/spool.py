"""Writing the sections that are not loaded while they are being made, so that they never fill memory."""

from larch_relax.columns import Bytes, Column, rows_of
from larch_relax.files import EarlyOutput, start_output
from larch_relax.linker.input.sections import InputSections
from larch_relax.linker.layout.addresses import Layout
from larch_relax.linker.options.model import Options
from larch_relax.linker.output.buffer import OutputBuffer
from larch_relax.linker.output.elf_file import SectionTable
from larch_relax.linker.output.executable import section_offsets
from larch_relax.linker.section_ids import Synthetic
from larch_relax.tuples import NamedTuple


class Spool(NamedTuple):
    """Takes the output buffer behind its loaded part, in any order."""

    file: EarlyOutput
    start: Column
    end: Column
    offset: Column
    """For each of those sections: where it starts and ends in the buffer, and its offset in the file."""

    def write(self, position: int, data: Bytes) -> None:
        rows = slice(self.end.searchsorted(position, "right"), self.start.searchsorted(position + len(data)))
        for start, end, offset in rows_of(self.start[rows], self.end[rows], self.offset[rows]):
            first = max(start, position)
            self.file.write(offset + first - start, data.data[first - position : end - position])

    def read_back(self, described: SectionTable) -> list[SectionTable]:
        """The same sections, with the data that is now in the file."""
        first = len(described.names) - len(self.offset)
        unloaded = described.take(slice(first, None))
        in_file = unloaded._replace(data=self.file.view, start=self.offset, padding=0)
        return [described.take(slice(first)), in_file]


def open_spool(
    options: Options, sections: InputSections, layout: Layout, buffer: OutputBuffer
) -> Spool | None:
    """None if they must stay in memory, or if no input brings any."""
    if options.output in (None, "-") or options.compress_debug or not options.section_headers:
        return None
    is_spooled = buffer.position >= buffer.loaded
    # The build id is filled in last.
    if not is_spooled[buffer.uncopied].any() or (options.build_id and is_spooled[Synthetic.BUILD_ID]):
        return None
    is_unloaded = ~layout.plan.is_allocated[layout.header_order]
    numbers, offsets = (
        layout.header_order[is_unloaded],
        section_offsets(sections, layout, buffer)[is_unloaded],
    )
    starts, sizes = buffer.start[numbers], buffer.size[numbers]
    file = start_output(str(options.output), int(offsets[-1] + sizes[-1]), executable=True)
    return file and Spool(file, starts, starts + sizes, offsets)
