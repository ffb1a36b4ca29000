"""The names of a link's global symbols. Each is hashed once, and from then on goes by its number."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, count, repeat

import numpy as np

from larch_relax.columns import NO_ROWS, Column, column
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.names import versioned_names

NO_NAME = -1


class NameTable:
    """Any pass may add a name, since no number ever changes."""

    def __init__(self, wraps: dict[bytes, bytes]) -> None:
        self.wraps = wraps
        """What --wrap makes of an undefined symbol's name."""
        self._numbers: defaultdict[bytes, int] = defaultdict(count().__next__)
        self.number_of: Callable[[bytes, int], int] = self._numbers.get
        """Takes a name, and what to give if it has no number."""
        self._of_file: dict[ObjectFile, list[int]] = {}
        self._last_files, self._of_last_files = list[ObjectFile](), NO_ROWS
        """The last question to `of_files`, and its answer. A link asks for its groups and for its symbols."""
        self._names: list[bytes] = []
        self.versioned: dict[bytes, None] = {}
        """The names that have an `@`."""

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, names: Iterable[bytes]) -> Column:
        return column(self.add_list(list(names)))

    def add_list(self, names: list[bytes], *, may_have_versions: bool = True) -> list[int]:
        if may_have_versions:
            self.versioned |= dict.fromkeys(versioned_names(names))
        return list(map(self._numbers.__getitem__, names))

    def add_file(self, file: ObjectFile) -> tuple[list[bytes], list[int]]:
        """The names and numbers of its global symbols."""
        names = file.wrapped_names(self.wraps)
        may_have_versions = file.may_have_versions or bool(self.wraps)
        numbers = self._of_file[file] = self.add_list(names, may_have_versions=may_have_versions)
        file.release_names()
        return names, numbers

    def of_files(self, files: list[ObjectFile]) -> Column:
        """The numbers of their global symbols, one file after another."""
        if files != self._last_files:
            each = (
                self._of_file[file] if file in self._of_file else self.add_file(file)[1] for file in files
            )
            self._of_last_files = np.fromiter(chain.from_iterable(each), np.int64)
            self._last_files = files.copy()
        return self._of_last_files

    def find(self, names: Iterable[bytes]) -> Column:
        """Each one's number, or NO_NAME."""
        return np.fromiter(map(self.number_of, names, repeat(NO_NAME)), np.int64)

    @property
    def names(self) -> list[bytes]:
        """By number."""
        if len(self._names) < len(self._numbers):
            self._names = list(self._numbers)
        return self._names

    def names_at(self, numbers: Column) -> list[bytes]:
        return list(map(self.names.__getitem__, numbers.data))
