"""Choosing the symbols that the object lists, and writing them."""

from typing import Final

from librt.strings import BytesWriter, write_u32_le

from larch_relax.assembler.encoding import encode, fits
from larch_relax.assembler.evaluator import Evaluator, in_one_section, may_change
from larch_relax.assembler.model import ZERO, Formula, Section, Symbol, Traits, Value
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.records import Table
from larch_relax.assembler.report import Message
from larch_relax.assembler.symbols import Version, describe
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import layouts_for

_PLAIN: Final = Traits()
_OTHER_TEMPORARIES: Final = ("..", "_.L_")
_NAMELESS: Final = ".L0"
_ABSOLUTE: Final = -1
_COMMON: Final = -2
_ALIAS_DEPTH: Final = 16
_RESERVED_INDICES: Final[dict[int, int]] = {_ABSOLUTE: elf.SHN_ABS, _COMMON: elf.SHN_COMMON}
_FIRST_RESERVED: Final[int] = elf.SHN_LORESERVE
_STT_COMMON: Final = 5
_SHF_TLS: Final[int] = elf.SHF_TLS


def name_sections(unit: Unit) -> None:
    """A section's name stands for its start, unless a symbol has that name."""
    for section in unit.sections.values():
        if section.linked_to:
            unit.symbols.get(section.linked_to)
    for section in unit.sections.values():
        symbol = unit.symbols.find(section.name)
        if symbol is not None and not symbol.is_defined() and not symbol.is_exported():
            symbol.formula = Formula("", Value(section.symbol, None, 0), ZERO, section.location)
            symbol.stem, symbol.slot = "", 0


def _is_only_a_spelling(symbol: Symbol, value: Value) -> bool:
    """No entry can hold this value, but the relocations that used it name its parts."""
    if value.is_constant() or in_one_section(value.plus, value.minus):
        return False
    renames_an_import = value.plus is not None and value.minus is None and not value.plus.is_defined()
    return renames_an_import or not symbol.is_exported()


class SymbolWriter:
    def __init__(self, unit: Unit, evaluator: Evaluator) -> None:
        self.unit = unit
        self.evaluator = evaluator
        self.options = unit.options
        self.report = unit.reader.report
        self.strings = BytesWriter()
        self.extended_indices = BytesWriter()
        self.needs_extended_indices = False
        self.needs_gnu_abi = False
        self.first_global = 0
        self._count = 0
        self.table = Table(layouts_for(unit.options.bits).symbol)
        members = self.table.members
        self._name, self._info, self._visibility = members["st_name"], members["st_info"], members["st_other"]
        self._section, self._value, self._size = members["st_shndx"], members["st_value"], members["st_size"]
        self._used_unnamed: list[Symbol] = []
        self._strongly_used: set[Symbol] = set()
        self._versioned: dict[Symbol, Symbol] = {}
        """Symbols that are left out, each with the versioned one that takes its references."""
        self._versioned_imports: set[Symbol] = set()
        for version in unit.symbols.versions:
            try:
                self._add_version(version)
            except Problem as problem:
                self.report.error(version.location, problem)
        # Every version copies the symbol as it was declared. Then the last action, if any, changes it.
        actions = {version.symbol: version.action for version in unit.symbols.versions if version.action}
        for symbol, action in actions.items():
            traits = symbol.traits
            if traits is not None and action == "local" and traits.binding != elf.STB_WEAK:
                traits.binding = elf.STB_LOCAL
            elif traits is not None and action == "hidden":
                traits.visibility = elf.STV_HIDDEN

    def _add_version(self, version: Version) -> None:
        symbol = version.symbol
        name = version.name.replace("@@@", "@@" if symbol.is_defined() else "@")
        if "@@" in name and not symbol.is_defined():
            raise Problem(f"a default version needs a definition, and {quoted(symbol.name)} has none")
        if symbol.is_common():
            raise Problem(f"the common symbol {quoted(symbol.name)} cannot have a version")
        alias = self.unit.symbols.get(name)
        if self._versioned.get(symbol) is alias or (
            alias.formula is not None and alias.formula.left.plus is symbol
        ):
            return
        if not alias.name:
            raise Problem(f"{quoted(name)} already stands for the section of that name")
        alias = self.unit.symbols.to_define(alias, False)
        own = symbol.declare(version.location)
        traits = alias.declare(version.location)
        traits.binding, traits.visibility, traits.type = own.binding, own.visibility, own.type
        if symbol.is_defined():
            alias.formula = Formula("", Value(symbol, None, 0), ZERO, version.location)
        else:
            self._versioned_imports.add(alias)
        if not symbol.is_defined() or version.action == "remove" or "@@@" in version.name:
            first = self._versioned.setdefault(symbol, alias)
            if first is not alias and (not symbol.is_defined() or "@@@" in version.name):
                raise Problem(f"{quoted(symbol.name)} already stands for {quoted(first.name)}")

    def use(self, symbol: Symbol, weakly: bool, as_thread_local: bool) -> Symbol:
        """Notes that a relocation names the symbol, and gives the one to name."""
        if self._versioned:
            symbol = self._versioned.get(symbol, symbol)
        if not symbol.is_defined():
            if symbol.stem.startswith(".L") and not symbol.is_exported():
                raise Problem(f"the label {describe(symbol)} is not defined")
            if not weakly:
                self._strongly_used.add(symbol)
            if as_thread_local:
                symbol.declare(0 if symbol.traits is None else symbol.traits.location).type = elf.STT_TLS
        return self.keep(symbol)

    def keep(self, symbol: Symbol) -> Symbol:
        if not symbol.used:
            symbol.used = True
            if not self.unit.symbols.holds(symbol):
                self._used_unnamed.append(symbol)
        return symbol

    def check_addend(self, addend: int) -> None:
        if not fits(addend, self.unit.word_size):
            raise Problem(f"the addend {addend} does not fit in {8 * self.unit.word_size} bits")

    def write(self) -> None:
        """Needs the sections' indices, and gives each listed symbol its own."""
        self.strings.write(b"\0" + encode(_NAMELESS) + b"\0")
        self._write_record(0, 0, 0, 0, 0, 0)
        for name in dict.fromkeys(self.unit.symbols.source_names):
            self._write_record(self._string(name), elf.STT_FILE, 0, _ABSOLUTE, 0, 0)
        named = self.unit.symbols.named
        listed = [symbol for symbol in named if symbol.used or self._is_listed(symbol)]
        exported: list[Symbol] = []
        for symbol in listed + self._used_unnamed:
            if symbol.is_exported() or not symbol.is_defined():
                exported.append(symbol)
            else:
                self._write_symbol(symbol)
        self.first_global = self._count
        for symbol in exported:
            self._write_symbol(symbol)

    def _is_listed(self, symbol: Symbol) -> bool:
        """For a symbol that nothing refers to."""
        traits = symbol.traits
        if traits is not None and (traits.weak_reference or symbol in self._versioned):
            return False
        if symbol.is_defined():
            stem = symbol.stem
            # Compilers' labels, by far the most, take the quick test.
            is_temporary = stem.startswith(".L") or stem.startswith(_OTHER_TEMPORARIES)
            return bool(stem) and (symbol.is_exported() or not is_temporary or self.options.keep_locals)
        if traits is None or traits.binding == elf.STB_WEAK or symbol in self._versioned_imports:
            return False
        return symbol.is_exported() or not symbol.stem.startswith(".L")

    def _write_symbol(self, symbol: Symbol) -> None:
        part = symbol.part
        symbol.index = self._count
        if part is not None and symbol is part.section.symbol:
            self._write_record(0, elf.STT_SECTION, 0, part.section.index, 0, 0)
        elif part is not None and symbol.traits is None and not part.section.flags & _SHF_TLS:
            self._write_record(self._string(symbol.name), 0, 0, part.section.index, symbol.address(), 0)
        else:
            try:
                self._write_declared(symbol)
            except Problem as problem:
                location = symbol.formula.location if symbol.formula else (symbol.traits or _PLAIN).location
                self.report.error(location, problem)

    def _write_declared(self, symbol: Symbol) -> None:
        traits = symbol.traits or _PLAIN
        value = self.evaluator.resolve(Value(symbol, None, 0))
        label, section = value.plus, None
        if label is not None and label.part is not None and value.minus is None:
            section = label.part.section
            index, address = section.index, label.address() + value.addend
        elif symbol.formula is None:
            index, address = _COMMON if symbol.is_common() else 0, traits.common_alignment
        elif _is_only_a_spelling(symbol, value) or self._is_left_out(symbol, value):
            return
        else:
            index, address = _ABSOLUTE, self.evaluator.constant(value)
        type, size = self._type_and_size(symbol, section)
        if index == _COMMON and type == elf.STT_OBJECT and self.options.stt_common:
            type = _STT_COMMON
        binding = self._binding(symbol)
        self.needs_gnu_abi |= type == elf.STT_GNU_IFUNC or binding == elf.STB_GNU_UNIQUE
        name = self._string(symbol.name)
        self._write_record(name, binding << 4 | type, traits.visibility, index, address, size)

    def _is_left_out(self, symbol: Symbol, value: Value) -> bool:
        """For a name of a number. A distance that relaxation may change would be stale in the program."""
        if symbol.is_exported() or symbol.used:
            return False
        return self.options.strip_local_absolute or may_change(value)

    def _binding(self, symbol: Symbol) -> int:
        if symbol.traits is not None and symbol.is_exported():
            return symbol.traits.binding
        if symbol.is_defined():
            return elf.STB_LOCAL
        return elf.STB_WEAK if symbol.used and symbol not in self._strongly_used else elf.STB_GLOBAL

    def _type_and_size(self, symbol: Symbol, section: Section | None) -> tuple[int, int]:
        """An alias takes what it does not declare from the symbol that it names."""
        type, sized = 0, _PLAIN
        source: Symbol | None = symbol
        for _ in range(_ALIAS_DEPTH):
            if source is None:
                break
            traits = source.traits or _PLAIN
            type, sized = type or traits.type, traits if sized.size is None else sized
            source = None if source.formula is None or section is None else source.formula.left.plus
        if section is not None and section.flags & _SHF_TLS:
            type = elf.STT_TLS
        try:
            return type, 0 if sized.size is None else self.evaluator.constant(sized.size)
        except Problem as problem:
            text = f"in the size of {quoted(symbol.name)}: {problem.message}"
            self.report.add(Message(self.options.size_check, text, sized.size_location))
            return type, 0

    def _string(self, name: str) -> int:
        if not name:
            return 1
        offset = len(self.strings)
        self.strings.write(encode(name))
        self.strings.append(0)
        return offset

    def _write_record(
        self, name: int, info: int, visibility: int, section: int, value: int, size: int
    ) -> None:
        is_extended = section >= _FIRST_RESERVED
        self.needs_extended_indices |= is_extended
        write_u32_le(self.extended_indices, section if is_extended else 0)
        self._name.value, self._info.value, self._visibility.value = name, info, visibility
        self._section.value = (
            elf.SHN_XINDEX if is_extended else _RESERVED_INDICES[section] if section < 0 else section
        )
        self._value.value, self._size.value = value, size
        self.table.add_record()
        self._count += 1
