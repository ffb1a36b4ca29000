"""Noticing that larch-relax, a library of its, or Python has been upgraded or edited."""

import ctypes
import os
import sys
from collections.abc import Iterable

import larch_relax

_ANY_CHANGE = 0xFCE
"""inotify's IN_MODIFY, IN_ATTRIB and IN_CLOSE_WRITE, and its events for creating, moving and deleting."""


def _stamp(path: str) -> tuple[int, int, int] | None:
    """No program can set the time of the last change, as it can the time of the last modification."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class _Stamps:
    def __init__(self, paths: Iterable[str]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}

    def have_changed(self) -> bool:
        return list(map(_stamp, self._stamps)) != list(self._stamps.values())


class _Watch:
    """Saves looking at hundreds of files for each request. The kernel may refuse, as it has few to give."""

    def __init__(self, folders: list[str]) -> None:
        libc = ctypes.CDLL(None)
        self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._works = all(
            libc.inotify_add_watch(self._events, os.fsencode(folder), _ANY_CHANGE) >= 0 for folder in folders
        )

    def is_quiet(self) -> bool:
        """Whether nothing has happened since the last call."""
        if self._works:
            try:
                os.read(self._events, 1 << 16)
            except BlockingIOError:
                return True
        return False


class Installation:
    """To be made before the package is loaded, so that a change during the loading counts too."""

    def __init__(self) -> None:
        folders, files = [], list[str]()
        for folder, subfolders, names in os.walk(larch_relax.__path__[0]):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            folders.append(folder)
            files += (os.path.join(folder, name) for name in names)
        self._watch = _Watch(folders)
        self._files = _Stamps(files)
        self._packages = [_Stamps([sys.executable, larch_relax.__file__])]

    def add_libraries(self) -> None:
        """An installer replaces all the files of a package, so one of each will do."""
        names = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
        paths = (getattr(sys.modules.get(name), "__file__", None) for name in names)
        self._packages.append(_Stamps(filter(None, paths)))

    def has_changed(self) -> bool:
        if any(stamps.have_changed() for stamps in self._packages):
            return True
        return not self._watch.is_quiet() and self._files.have_changed()
