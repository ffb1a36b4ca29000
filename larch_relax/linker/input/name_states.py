"""What is known of each name while the command line is read, which decides what archives must give."""

from collections.abc import Iterable
from itertools import chain, compress, filterfalse, repeat
from operator import contains, gt

from larch_relax.elf import constants as elf
from larch_relax.linker.input.archives import with_version_aliases
from larch_relax.linker.input.name_table import NameTable
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.names import AT_SIGN

_VISIBILITY = bytes(other & 3 for other in range(256))
_IS_STRONG = bytes(info >> 4 != elf.STB_WEAK for info in range(256))
"""For `translate`, by `st_other` and by `st_info`. On a few symbols that is quicker than NumPy."""


class NameStates:
    """Which names are defined, undefined or common at this point of the command line."""

    def __init__(self, table: NameTable) -> None:
        self.table = table
        self.undefined: set[bytes] = set()
        """What no object defines. `is_missing` tells whether a library does."""
        self.common: set[bytes] = set()
        self.log: list[bytes] = []
        """Each name as it became undefined or common. An archive searched again reads only new ones."""
        self._is_defined, self._is_restricted = bytearray(), bytearray()
        """By number. A name is restricted if an object gives it a visibility that rules libraries out."""
        self._libraries: list[SharedFile] = []
        self._exports: list[dict[bytes, int]] = []
        """Those of `_libraries`, to be searched without a loop in Python."""
        self._imported: set[bytes] = set()
        """The undefined names that were looked for in the libraries, and found."""
        self._commons_extract = True

    def is_defined(self, name: bytes) -> bool:
        return self._has_flag(self._is_defined, name)

    def is_missing(self, name: bytes) -> bool:
        """Whether something needs the name, and neither an object nor a library has it so far."""
        if name not in self.undefined:
            return False
        if not self._libraries or not self._is_importable(name):
            return True
        if name not in self._imported and self._is_in_a_library(name):
            self._imported.add(name)
        return name not in self._imported

    def define(self, names: Iterable[bytes]) -> None:
        names = list(names)
        self._define(names, self._numbers_of(names))

    def reference(self, names: list[bytes]) -> None:
        self._reference(zip(names, self._numbers_of(names), strict=True))

    def add_object(self, file: ObjectFile) -> None:
        (names, numbers), records = self.table.add_file(file), file.global_records
        self._make_room()
        sections = records["st_shndx"].tolist()
        is_definition = sections
        if elf.SHN_COMMON in sections:
            commons = {name for name, shndx in zip(names, sections, strict=True) if shndx == elf.SHN_COMMON}
            is_definition = [
                shndx and name not in commons for name, shndx in zip(names, sections, strict=True)
            ]
            self._add_commons(commons)
        if file.may_have_versions:
            self.define(with_version_aliases(list(compress(names, is_definition))))
        else:
            self._define(compress(names, is_definition), compress(numbers, is_definition))
        if any(visibilities := records["st_other"].tobytes().translate(_VISIBILITY)):
            self._restrict(compress(names, visibilities), compress(numbers, visibilities))
        if elf.SHN_UNDEF in sections:
            is_strong = records["st_info"].tobytes().translate(_IS_STRONG)
            is_reference = map(gt, is_strong, sections)  # Strong, and in section 0.
            self._reference(compress(zip(names, numbers, strict=True), is_reference))

    def add_library(self, file: SharedFile, as_needed: bool) -> bool:
        """Says whether the library is needed so far."""
        overridden = {
            name
            for name in file.exports.keys() & self.common
            if self._is_importable(name) and file.overrides_common(name)
        }
        self.common -= overridden
        is_used = not as_needed or bool(overridden) or self._supplies_a_missing_name(file)
        self._libraries.append(file)
        self._exports.append(file.exports)
        if is_used:
            self.reference(file.required_imports)
        return is_used

    def settle_commons(self) -> None:
        """From here on, no member is extracted for a common symbol."""
        self.common.clear()
        self._commons_extract = False

    def _numbers_of(self, names: list[bytes]) -> list[int]:
        numbers = self.table.add_list(names)
        self._make_room()
        return numbers

    def _make_room(self) -> None:
        if len(self.table) > len(self._is_defined):
            self._is_defined += bytes(len(self.table))
            self._is_restricted += bytes(len(self.table))

    def _define(self, names: Iterable[bytes], numbers: Iterable[int]) -> None:
        is_defined = self._is_defined
        for number in numbers:
            is_defined[number] = True
        if self.common:
            self.common.difference_update(names := list(names))
        if self.undefined:
            self.undefined.difference_update(names)

    def _reference(self, mentions: Iterable[tuple[bytes, int]]) -> None:
        is_defined, undefined = self._is_defined, self.undefined
        fresh = [name for name, number in mentions if not is_defined[number] and name not in undefined]
        undefined.update(fresh)
        self.log += fresh

    def _restrict(self, names: Iterable[bytes], numbers: Iterable[int]) -> None:
        is_restricted = self._is_restricted
        for number in numbers:
            is_restricted[number] = True
        # Archives that passed over such a name must look again.
        if self._imported and (lost := self._imported.intersection(names)):
            self._imported -= lost
            self.log += lost

    def _add_commons(self, names: set[bytes]) -> None:
        fresh = set(filterfalse(self.is_defined, names))
        self.define(fresh)
        if self._commons_extract:
            self.common |= fresh
            self.log += fresh

    def _is_importable(self, name: bytes) -> bool:
        return not self._has_flag(self._is_restricted, name)

    def _has_flag(self, flags: bytearray, name: bytes) -> bool:
        number = self.table.number_of(name, len(flags))
        return number < len(flags) and bool(flags[number])

    def _is_in_a_library(self, name: bytes) -> bool:
        is_exported = any(map(contains, self._exports, repeat(name)))
        return is_exported or (
            AT_SIGN in name and any(file.find(name) is not None for file in self._libraries)
        )

    def _supplies_a_missing_name(self, file: SharedFile) -> bool:
        versioned = self.table.versioned.keys() & self.undefined
        fewer, more = sorted([file.exports.keys(), self.undefined], key=len)
        offered = chain(
            filter(more.__contains__, fewer),
            (name for name in versioned if file.find(name) is not None),
        )
        return any(self._is_importable(name) and self.is_missing(name) for name in offered)
