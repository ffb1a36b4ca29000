"""While parsing for a listing: where each statement stood, and which bytes it wrote."""

from larch_relax.assembler.model import Part
from larch_relax.assembler.reader import Expansion, FileFrame
from larch_relax.assembler.sources import SourceFile
from larch_relax.assembler.unit import Unit


class Reading:
    """One pass through a file. A file that is included twice has two."""

    def __init__(self, file: SourceFile, is_included: bool) -> None:
        self.file = file
        self.is_included = is_included


class Step:
    """One statement. `line` is that of the file, which in a macro is the line of the outermost call."""

    def __init__(self, reading: Reading, line: int, depth: int, text: str, part: Part) -> None:
        self.reading = reading
        self.line = line
        self.depth = depth
        """How many macros and repeats it lies within."""
        self.text = text
        self.part = part
        self.start = self.end = len(part.data)


class Trace:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.steps: list[Step] = []
        self._readings: dict[FileFrame, Reading] = {}

    def begin(self, text: str) -> None:
        self.end()
        reader = self.unit.reader
        frame, index, depth = reader.frame, len(reader.outer), 0
        while not isinstance(frame, FileFrame):
            depth += isinstance(frame, Expansion)
            index -= 1
            frame = reader.outer[index]
        if frame not in self._readings:
            self._readings[frame] = Reading(frame.file, index > 1)
        line = frame.location() - frame.file.base
        self.steps.append(Step(self._readings[frame], line, depth, text, self.unit.part))

    def end(self) -> None:
        if self.steps:
            self.steps[-1].end = len(self.steps[-1].part.data)
