"""The names of a link's global symbols. Each is hashed once, and from then on goes by its number."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count, repeat

import numpy as np

from larch_relax.columns import Column, column
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.names import versioned_names

NO_NAME = -1


class NameTable:
    """Any pass may add a name, since no number ever changes."""

    def __init__(self, wraps: dict[bytes, bytes]) -> None:
        self.wraps = wraps
        """What --wrap makes of an undefined symbol's name."""
        self.numbers: defaultdict[bytes, int] = defaultdict(count().__next__)
        """Indexing it adds the name."""
        self._of_file: dict[ObjectFile, list[int]] = {}
        self._names: list[bytes] = []

    def __len__(self) -> int:
        return len(self.numbers)

    def add(self, names: Iterable[bytes]) -> Column:
        return np.fromiter(map(self.numbers.__getitem__, names), np.int64)

    def add_file(self, file: ObjectFile) -> tuple[list[bytes], list[int]]:
        """The names and numbers of its global symbols."""
        names = file.wrapped_names(self.wraps)
        numbers = self._of_file[file] = list(map(self.numbers.__getitem__, names))
        file.release_names()
        return names, numbers

    def of_files(self, files: list[ObjectFile]) -> Column:
        """The numbers of their global symbols, one file after another."""
        each = (self._of_file[file] if file in self._of_file else self.add_file(file)[1] for file in files)
        return np.fromiter(chain.from_iterable(each), np.int64)

    def find(self, names: Iterable[bytes]) -> Column:
        """Each one's number, or NO_NAME."""
        return np.fromiter(map(self.numbers.get, names, repeat(NO_NAME)), np.int64)

    @property
    def names(self) -> list[bytes]:
        """By number."""
        if len(self._names) < len(self.numbers):
            self._names = list(self.numbers)
        return self._names

    def names_at(self, numbers: Column) -> list[bytes]:
        return list(map(self.names.__getitem__, numbers.data))

    def versioned(self) -> Column:
        """The numbers of the names that have an `@`."""
        return column([self.numbers[name] for name in versioned_names(self.names)])
