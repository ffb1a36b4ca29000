"""Options, explicit relocations, messages, and the directives that leave no trace in an object."""

from typing import Final

from larch_relax.arch import relocations as r
from larch_relax.assembler import kinds
from larch_relax.assembler.encoding import decode
from larch_relax.assembler.expressions import Expressions
from larch_relax.assembler.model import ZERO, Fixup, Value
from larch_relax.assembler.problems import FatalProblem, Problem, quoted
from larch_relax.assembler.scanner import END, Scanner
from larch_relax.assembler.statements import Handler
from larch_relax.assembler.unit import Unit
from larch_relax.gnu_options import suggestion

_WITHOUT_EFFECT: Final = (
    # Every undefined symbol is external.
    *(".extern", ".xref"),
    # With no table of them, linkers take every symbol's address to be significant.
    ".addrsig",
    ".addrsig_sym",
    # A hint for ordering functions.
    ".cg_profile",
    # For the stabs format.
    *(".func", ".endfunc"),
    # A listing reads these from the source.
    *(".list", ".nolist", ".title", ".sbttl", ".psize", ".eject"),
    # For the listings of other assemblers.
    *(
        ".lflags",
        ".llen",
        ".plen",
        ".page",
        ".nopage",
        ".spc",
        ".ttl",
        ".format",
        ".noformat",
        ".name",
        ".debug",
    ),
)
_REFUSED: Final = {
    ".stabs .stabn .stabd .xstabs .desc .lsym": "stabs is obsolete, so use DWARF",
    ".mri .xcom .common.s": "the MRI syntax is for other processors",
    ".dc.x .dcb.x .ds.x .ds.p": "LoongArch has no 80-bit or packed decimal numbers",
    ".cfi_personality_id .cfi_inline_lsda .cfi_fde_data": "LoongArch has no compact unwind tables",
    ".vtable_entry .vtable_inherit .rva .nops .cfi_negate_ra_state_with_pc": "it is for other processors",
}
_LEAST_FAIL_THAT_WARNS: Final = 500
_GENERIC_TYPES: Final = {"BFD_RELOC_NONE": r.NONE, "BFD_RELOC_32": r.ABS_32, "BFD_RELOC_64": r.ABS_64}
_OPTIONS: Final = ("push", "pop", "relax", "norelax")


def refusal(directive: str) -> str:
    """Why a directive of GNU as is not supported; or nothing, for any other word."""
    reasons = [why for names, why in _REFUSED.items() if directive in names.split()]
    return f"{directive} is not supported: {reasons[0]}" if reasons else ""


class Control:
    def __init__(self, scanner: Scanner, expressions: Expressions, unit: Unit) -> None:
        self.scanner = scanner
        self.expressions = expressions
        self.unit = unit
        self.saved_options: list[bool] = []

    def directives(self) -> dict[str, Handler]:
        table: dict[str, Handler] = {
            ".option": self.option,
            ".reloc": self.relocation,
            ".fail": self.fail_by_number,
            ".line": self.set_line,
            ".linefile": self.set_line_and_file,
            ".linkonce": self.link_once,
            ".error": self.fail,
            ".err": self.fail,
            ".abort": self.abort,
            ".warning": lambda: self.unit.reader.warn(self._text("the source has a .warning")),
            ".print": lambda: self.unit.reader.message("print", self._text(""), "", -1),
            ".end": self.end,
        }
        return table | dict.fromkeys(_WITHOUT_EFFECT, self.ignore)

    def ignore(self) -> None:
        self.scanner.rest()

    def option(self) -> None:
        word = self.scanner.name()
        if word not in _OPTIONS:
            raise Problem(f"unknown .option {quoted(word)}{suggestion(word, _OPTIONS)}")
        if word == "push":
            self.saved_options.append(self.unit.relax)
        elif word != "pop":
            self.unit.relax = word == "relax"
        elif self.saved_options:
            self.unit.relax = self.saved_options.pop()
        else:
            raise Problem(".option pop has no .option push before it")

    def relocation(self) -> None:
        scanner, unit = self.scanner, self.unit
        place = self.expressions.value()
        if place.is_constant():
            place = Value(unit.part.section.symbol, None, place.addend)
        scanner.comma()
        name = scanner.name()
        row = r.BY_NAME.get(name.upper()) or _GENERIC_TYPES.get(name.upper())
        if row is None:
            raise Problem(f"unknown relocation {quoted(name)}{suggestion(name, r.BY_NAME)}")
        value = self.expressions.value() if scanner.more() else ZERO
        unit.explicit.append((place, Fixup(0, kinds.relocation(row.number), value, unit.location(), False)))

    def _text(self, default: str) -> str:
        return default if self.scanner.char == END else decode(self.scanner.string())

    def fail(self) -> None:
        start = self.scanner.operand_start
        raise Problem(self._text("the source has an .error"), start)

    def fail_by_number(self) -> None:
        code = self.expressions.constant()
        if code < _LEAST_FAIL_THAT_WARNS:
            raise Problem(f"the source has a .fail {code}")
        self.unit.reader.warn(f"the source has a .fail {code}")

    def link_once(self) -> None:
        self.scanner.rest()
        self.unit.reader.warn('.linkonce does nothing in ELF; use .section with "G" and comdat')

    def set_line(self) -> None:
        """GNU as gives the number to this line, although its manual says the next."""
        names = self.unit.symbols.source_names
        self.unit.reader.renumber(names[-1] if names else "", self._line_number() + 1)

    def set_line_and_file(self) -> None:
        """As `# 7 "a.c" 1` does."""
        line = self._line_number()
        self.unit.reader.renumber(self._text(""), line)
        self.scanner.rest()

    def _line_number(self) -> int:
        return self.expressions.ranged("a line's number", 0, 0xFFFFFFFF)

    def abort(self) -> None:
        raise FatalProblem("the source has an .abort")

    def end(self) -> None:
        self.scanner.rest()
        while self.unit.reader.outer:
            self.unit.reader.pop()
