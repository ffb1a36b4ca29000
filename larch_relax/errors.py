"""The one exception that bad input raises, and safe display of users' text."""

from collections.abc import Iterable

from larch_relax.tuples import NamedTuple


def printable(text: str | bytes) -> str:
    """Escapes what a terminal would obey or cannot show."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Diagnostic(NamedTuple):
    """`place` is a file, with a line and column or a section and offset where one is known."""

    place: str
    message: str
    details: tuple[str, ...] = ()
    severity: str = "error"

    def __str__(self) -> str:
        headline = ": ".join(filter(None, (self.place, self.severity, self.message)))
        return "\n".join(map(printable, (headline, *self.details)))


class LarchError(Exception):
    """Bad input. Holds everything that the run found."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def error(place: str, message: str, *details: str) -> LarchError:
    return LarchError([Diagnostic(place, message, details)])


def warnings_or_raise(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    if any(diagnostic.severity == "error" for diagnostic in diagnostics):
        raise LarchError(diagnostics)
    return diagnostics


def raise_any(diagnostics: Iterable[Diagnostic]) -> None:
    if found := list(diagnostics):
        raise LarchError(found)
