"""Finding libraries and scripts where GNU ld would."""

import os
from collections.abc import Iterator
from itertools import chain

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import is_archive
from larch_relax.errors import error
from larch_relax.linker.input.files import InputFiles
from larch_relax.linker.input.folders import Folders
from larch_relax.linker.options.model import InputFile, Options

_CLASS, _MACHINE = 4, 18
"""Offsets in the ELF header of either class."""
_TRIPLE = "loongarch64-linux-gnu"
_SYSTEM_FOLDERS = (
    *(f"=/usr/local/lib/{_TRIPLE}", f"=/lib/{_TRIPLE}", f"=/usr/lib/{_TRIPLE}"),
    *("=/usr/local/lib64", "=/lib64", "=/usr/lib64", "=/usr/local/lib", "=/lib", "=/usr/lib"),
    f"=/usr/{_TRIPLE}/lib",
)


class FileSearch:
    def __init__(self, options: Options, files: InputFiles, script_paths: list[str]) -> None:
        self.options, self.files, self.script_paths = options, files, script_paths
        self.skipped: list[str] = []
        """The libraries for other machines that a search passed over."""
        paths = [options.library_paths, options.default_paths]
        paths += [script_paths, list(_SYSTEM_FOLDERS)] if options.default_search_paths else []
        self._folders = [Folders(folders, self.in_sysroot) for folders in paths]
        self._run_time_folders: dict[tuple[str, ...], Folders] = {}

    def script(self, name: str) -> tuple[str, bytes] | None:
        for path in chain([name], self._in_folders(name)):
            if os.path.exists(path):
                return path, self.files.open(path)[:]
        return None

    def required_script(self, name: str) -> tuple[str, bytes]:
        return self.script(name) or (name, self.files.open(name)[:])

    def candidates(self, file: InputFile) -> Iterator[str]:
        """The files that could be meant, best first."""
        if file.is_library:
            suffixes = (".a",) if file.mode.static or self.options.relocatable else (".so", ".a")
            exact = file.name.startswith(":")
            paths = self._in_folders(
                *([file.name[1:]] if exact else [f"lib{file.name}{s}" for s in suffixes])
            )
        else:
            paths = self._named_by_script(file)
        return filter(os.path.isfile, paths)

    def dependency_candidates(self, name: str, user: str, own_paths: list[str]) -> Iterator[str]:
        """Where the library `user` may find `name`, best first."""
        if "/" in name:
            return filter(os.path.isfile, [name])
        origin = os.path.dirname(os.path.abspath(user))
        if (key := (origin, *own_paths)) not in self._run_time_folders:
            folders = [folder for paths in self.options.link_paths for folder in paths.split(os.pathsep)]
            for folder in ":".join([*self.options.run_paths, *own_paths]).split(":"):
                rooted = self.in_sysroot("=" + folder) if os.path.isabs(folder) else folder
                folders.append(rooted.replace("${ORIGIN}", origin).replace("$ORIGIN", origin))
            self._run_time_folders[key] = Folders(folders)
        return filter(os.path.isfile, chain(self._run_time_folders[key].paths(name), self._in_folders(name)))

    def is_for_another_machine(self, path: str, bits: int | None) -> bool:
        """A cross linker meets the host's libraries on its way."""
        data = self.files.open(path)
        start = data[:4096]
        if is_archive(data) and (member := next(self.files.archive(path, data).members(), None)):
            start = member.data[member.start : min(member.start + 64, member.end)]
        if not start.startswith(elf.MAGIC) or len(start) < _MACHINE + 2:
            return b"OUTPUT_FORMAT" in start and b"loongarch" not in start
        machine = int.from_bytes(start[_MACHINE : _MACHINE + 2], "little")
        return machine != elf.EM_LOONGARCH or bits not in (None, 32 * start[_CLASS])

    def not_found(self, file: InputFile, skipped: list[str]) -> Exception:
        name = f"-l{file.name}" if file.is_library else file.name
        given = [*self.options.library_paths, *self.script_paths]
        details = [f"  searched {folder}" for folder in given] or ["  no -L option names a folder to search"]
        details += [f"  skipped {path}, which is for another machine" for path in skipped]
        return error(file.named_by, f"cannot find {name}", *details)

    def in_sysroot(self, path: str) -> str:
        for prefix in ("=", "$SYSROOT"):
            if path.startswith(prefix):
                return self.options.sysroot.rstrip("/") + path.removeprefix(prefix)
        return path

    def _named_by_script(self, file: InputFile) -> Iterator[str]:
        name, sysroot = self.in_sysroot(file.name), self.options.sysroot
        if not os.path.isabs(name):
            yield from (os.path.join(os.path.dirname(file.named_by), name), name)
            yield from self._in_folders(name)
        elif sysroot and name == file.name and _is_inside(file.named_by, sysroot):
            yield self.in_sysroot("=" + name)
        else:
            yield name

    def _in_folders(self, *names: str) -> Iterator[str]:
        return chain.from_iterable(folders.paths(*names) for folders in self._folders)


def _is_inside(path: str, folder: str) -> bool:
    return folder == "/" or os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), ""))
