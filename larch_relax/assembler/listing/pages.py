"""The text of a listing, in the columns and pages of GNU as."""

import re
from typing import Final

from larch_relax.assembler.dwarf.loc import LineFile
from larch_relax.assembler.encoding import encode
from larch_relax.assembler.evaluator import Evaluator
from larch_relax.assembler.listing.rows import Row, Rows
from larch_relax.assembler.listing.trace import Step, Trace
from larch_relax.assembler.model import Symbol, Value
from larch_relax.assembler.options import Listing
from larch_relax.assembler.problems import Problem
from larch_relax.assembler.unit import Unit

_PAGE_LENGTH: Final = 60
_HEADING_LENGTH: Final = 3
_OBEYED_BY_TERMINALS: Final = r"[\0-\x08\x0b-\x1f\x7f-\x9f]"
_LABEL: Final = r"\s*([^\s:,\"]+)\s*:"


def write_listing(
    trace: Trace, listing: Listing, evaluator: Evaluator, line_files: dict[int, LineFile]
) -> bytes:
    unit = trace.unit
    sources = unit.reader.report.sources
    pages = _Pages(sources.files[0].name, "n" not in listing.parts)
    if "g" in listing.parts:
        pages.add(f" source : {sources.files[0].name}")
        pages.add(f" target : loongarch{unit.options.bits}, {unit.options.abi}")
        pages.add(f" relax  : {'yes' if unit.options.relax else 'no'}")
        pages.add("")
    for row in Rows(listing, line_files, sources.included_paths).make(trace.steps):
        for directive, operands in row.controls:
            pages.control(directive, operands)
        for line in _lines(row, listing):
            pages.add(line)
        if any(directive == ".eject" for directive, _ in row.controls):
            pages.eject()
    if "s" in listing.parts:
        pages.eject()
        for line in _symbol_table(unit, evaluator, trace.steps):
            pages.add(line)
    return encode("".join(pages.lines))


class _Pages:
    def __init__(self, name: str, has_headings: bool) -> None:
        self.lines: list[str] = []
        self._name = _harmless(name)
        self._has_headings = has_headings
        self._titles = {".title": "", ".sbttl": ""}
        self._length = _PAGE_LENGTH
        self._number = 0
        self._used = 0

    def control(self, directive: str, operands: str) -> None:
        if directive in self._titles:
            self._titles[directive] = _harmless(operands.strip('"'))
        elif directive == ".psize":
            found = re.match(r"[0-9]{1,9}", operands)
            self._length = int(found[0]) if found else _PAGE_LENGTH

    def eject(self) -> None:
        self._used = 0

    def add(self, line: str) -> None:
        """A length of 0 gives pages that never fill."""
        if self._has_headings and (not self._used or 0 < self._length <= self._used):
            self._number += 1
            feed = "\f" if self._number > 1 else ""
            self.lines.append(f"{feed}LARCH-RELAX LISTING {self._name} \t\t\tpage {self._number}\n")
            self.lines += [title + "\n" for title in self._titles.values()]
            self._used = _HEADING_LENGTH
        self._used += 1
        self.lines.append(_harmless(line) + "\n")


def _harmless(text: str) -> str:
    return re.sub(_OBEYED_BY_TERMINALS, lambda found: ascii(found[0])[1:-1], text)


def _words(data: bytearray) -> str:
    return data.hex(" ", -4).upper() + " "


def _lines(row: Row, listing: Listing) -> list[str]:
    text = row.text.rstrip("\r")[: listing.source_width]
    if row.high_level_file:
        return [f"{row.number:4}:{row.high_level_file:13} **** {text}"]
    text = f"{'>' * row.depth}  {text}" if row.depth else text
    first, further = 4 * listing.first_words, 4 * listing.further_words
    if not row.data:
        return [f"{row.number:4}{' ' * (5 + 9 * listing.first_words)}\t{text}"]
    address = f"{row.address:04x}"
    lines = [f"{row.number:4} {address} {_words(row.data[:first]).ljust(9 * listing.first_words)}\t{text}"]
    for start in range(first, len(row.data), further):
        lines.append(f"{row.number:4} {' ' * len(address)} {_words(row.data[start : start + further])}")
    return lines


def _symbol_table(unit: Unit, evaluator: Evaluator, steps: list[Step]) -> list[str]:
    places = _places_of_labels(steps)
    defined: list[str] = []
    undefined: list[str] = []
    for symbol in unit.symbols.named:
        if not symbol.index or not symbol.name:
            continue
        if not symbol.is_defined():
            undefined.append(symbol.name)
            continue
        try:
            section, value = _section_and_value(symbol, evaluator)
        except Problem:
            # The object leaves it out too.
            continue
        location = symbol.formula.location if symbol.formula is not None else 0
        name, line = (
            unit.reader.report.sources.origin(location) if location else places.get(symbol.name, ("", 0))
        )
        place = f"{name:>20}:{line:<5}" if name else " " * 26
        digits = f"{value % (1 << 8 * unit.word_size):x}".zfill(2 * unit.word_size)
        defined.append(f"{place}  {section}:{digits} {symbol.name}")
    return [
        *(["DEFINED SYMBOLS", *defined] if defined else ["NO DEFINED SYMBOLS"]),
        "",
        *(["UNDEFINED SYMBOLS", *undefined] if undefined else ["NO UNDEFINED SYMBOLS"]),
    ]


def _places_of_labels(steps: list[Step]) -> dict[str, tuple[str, int]]:
    places: dict[str, tuple[str, int]] = {}
    for step in steps:
        text = step.text
        while ":" in text and (found := re.match(_LABEL, text)):
            places[found[1]] = step.reading.file.origin(step.line)
            text = text[found.end() :]
    return places


def _section_and_value(symbol: Symbol, evaluator: Evaluator) -> tuple[str, int]:
    if symbol.traits is not None and symbol.traits.size is not None and symbol.is_common():
        return "*COM*", evaluator.constant(symbol.traits.size)
    value = evaluator.resolve(Value(symbol, None, 0))
    label = value.plus
    if label is not None and label.part is not None and value.minus is None:
        return label.part.section.name, label.address() + value.addend
    return "*ABS*", evaluator.constant(value)
