"""Noticing that larch-relax, a library of its, or Python has been upgraded or edited."""

import os
import sys
from collections.abc import Iterable

import larch_relax


def _stamp(path: bytes) -> tuple[int, int, int] | None:
    """No program can set the time of the last change, as it can the time of the last modification."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class Installation:
    """To be made before the package is loaded, so that a change during the loading counts too."""

    def __init__(self) -> None:
        self._stamps: dict[bytes, object] = {}
        self._add([sys.executable])
        for folder, subfolders, names in os.walk(larch_relax.__path__[0]):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            self._add(os.path.join(folder, name) for name in names)

    def add_libraries(self) -> None:
        """An installer replaces all the files of a package, so one of each will do."""
        names = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
        self._add(filter(None, (getattr(sys.modules.get(name), "__file__", None) for name in names)))

    def _add(self, paths: Iterable[str]) -> None:
        for path in map(os.fsencode, paths):
            self._stamps.setdefault(path, _stamp(path))

    def has_changed(self) -> bool:
        return list(map(_stamp, self._stamps)) != list(self._stamps.values())
