"""Looking for many names in many folders, without trying each name in each folder."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator

_MISSES_WORTH_A_LISTING = 32
_PLAIN_NAME = r"[\w.+-]*\w"
"""Whatever file system finds such a name also lists it, if in other letter case."""


class Folders:
    """A search path. A folder that is often searched in vain is listed, and from then on seldom tried.

    `folders` may grow at its end. `resolve` gives the path of one.
    """

    def __init__(self, folders: list[str], resolve: Callable[[str], str] = str) -> None:
        self._folders, self._resolve = folders, resolve
        self._misses = Counter[int]()
        self._listed = 0
        """How many are. They are the first, since every search starts with those."""
        self._holders: dict[str, list[int]] = {}
        self._unreadable: list[int] = []

    def paths(self, *names: str) -> Iterator[str]:
        """In the order of the folders. It leaves out only paths that do not exist."""
        first_unlisted = 0
        if self._listed and all(re.fullmatch(_PLAIN_NAME, name, re.ASCII) for name in names):
            first_unlisted = self._listed
            holders = (number for name in names for number in self._holders.get(name.casefold(), ()))
            for number in sorted({*holders, *self._unreadable}):
                yield from self._paths_in(number, names)
        for number in range(first_unlisted, len(self._folders)):
            yield from self._paths_in(number, names)
            self._misses[number] += 1
            if number == self._listed and self._misses[number] >= _MISSES_WORTH_A_LISTING:
                self._list(number)
                self._listed += 1

    def _paths_in(self, number: int, names: tuple[str, ...]) -> list[str]:
        folder = self._resolve(self._folders[number])
        return [os.path.join(folder, name) for name in names]

    def _list(self, number: int) -> None:
        try:
            for name in os.listdir(self._resolve(self._folders[number]) or "."):
                self._holders.setdefault(name.casefold(), []).append(number)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            pass
        except OSError:
            self._unreadable.append(number)
