"""The preprocessed text, with the markers that say which file and line it came from."""

from typing import Final

from larch_relax.preprocessor.tokens import escaped

ENTERS: Final = " 1"
RETURNS: Final = " 2"
_MOST_BLANK_LINES: Final = 7


class Output:
    def __init__(self, with_markers: bool) -> None:
        self.lines: list[str] = []
        self._with_markers = with_markers
        self._name = ""
        self._number = 0
        """What a reader takes the next line's number to be."""

    def mark(self, name: str, number: int, flag: str = "") -> None:
        self._name, self._number = name, number
        if self._with_markers:
            self.lines.append(f'# {number} "{escaped(name)}"{flag}')

    def write(self, number: int, text: str) -> None:
        if self._with_markers and number != self._number:
            if 0 < number - self._number <= _MOST_BLANK_LINES:
                self.lines += [""] * (number - self._number)
            else:
                self.mark(self._name, number)
        self.lines.append(text)
        self._number = number + 1

    def text(self) -> str:
        return "\n".join([*self.lines, ""])
