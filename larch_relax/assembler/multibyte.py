"""`--multibyte-handling`, which points out characters that can hide or mimic others."""

import re

from larch_relax.assembler.problems import quoted
from larch_relax.assembler.sources import lines_of
from larch_relax.assembler.unit import Unit


def warn_of_multibyte_characters(unit: Unit, only_symbols: bool) -> None:
    """Reads the sources again. A symbol that a macro puts together is reported at the first line."""
    report = unit.reader.report
    unreported = {symbol.name for symbol in unit.symbols.named if not symbol.name.isascii()}
    for file in report.sources.files:
        # The files of .incbin have no lines.
        lines = (line for chunk in file.chunks() for line in lines_of(chunk)) if file.lines_read else iter(())
        for location, line in enumerate(lines, file.base + 1):
            if line.isascii():
                continue
            if not only_symbols:
                report.warn(location, "this line has a character outside ASCII")
                continue
            for name in re.findall(r"(?:[\w.$]|[^\0-\x7f])+", line):
                if name in unreported:
                    unreported.remove(name)
                    report.warn(location, _about_symbol(name))
    if only_symbols:
        for name in sorted(unreported):
            report.warn(report.sources.files[0].base + 1, _about_symbol(name))


def _about_symbol(name: str) -> str:
    return f"the symbol {quoted(name)} has a character outside ASCII"
